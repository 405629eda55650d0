//! `keyweir batch`: a client of the Batch API, for a terminal.

mod client;
mod job;
mod run;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use self::client::BatchClient;
use self::job::Job;
use super::{CommandResult, say};
use crate::config::Source;

#[derive(Args)]
pub struct BatchArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a JSON Lines file of requests, and save the results
    ///
    /// Run it again to go on after an interruption, or to send the lines that failed once more.
    /// Here --listen is the gateway's address or URL. The key is taken from PROXY_API_KEY.
    Run {
        file: PathBuf,
        /// Where the results go [default: beside FILE, as NAME.results.jsonl]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// How long the batch may take, up to 30d
        #[arg(long, default_value = "7d", value_name = "DURATION")]
        window: String,
    },
    /// Stop a batch, and keep its results so far
    Cancel { id: String },
}

pub fn batch(args: BatchArgs, source: Source) -> CommandResult {
    let client = BatchClient::find(source)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    match args.command {
        Command::Run {
            file,
            output,
            window,
        } => runtime.block_on(run::run(&client, Job::open(file, output)?, &window)),
        Command::Cancel { id } => {
            let path = format!("/batches/{}/cancel", id.trim());
            runtime.block_on(client.post(&path, &serde_json::json!({})))?;
            say("Cancelled. The calls in flight finish, and the results so far are kept.");
            Ok(())
        }
    }
}
