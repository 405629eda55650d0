//! The commands: each parses its arguments, calls the layers below, and prints.

mod admin_api;
mod batch;
mod connect;
mod demo;
mod forget;
mod import;
mod init;
mod keys;
mod locate;
mod log;
mod probe;
mod requests;
mod route;
mod serve;
mod status;
mod table;
mod teams;
mod usage;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{Config, Source};
use crate::console::{say, warn};
use crate::server::CommandResult;

/// An LLM API gateway: any client reaches any provider, through pooled keys, within every limit.
#[derive(Parser)]
#[command(name = "keyweir", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Serve {
        /// Take over from the gateway that runs on this data_dir, which finishes its requests
        #[arg(long)]
        upgrade: bool,
    },
    /// Run the gateway against simulated providers, with no key and no network
    Demo,
    /// Write a config file that says what the environment and .env say
    Init,
    /// Print the config that stands for another gateway's
    #[command(subcommand)]
    Import(import::Command),
    /// Check the config, and print what it sets up
    Check {
        /// Also try each key with a request for a few tokens
        #[arg(long)]
        probe: bool,
        /// Show where a request for this model goes, and why
        #[arg(long, value_name = "NAME", conflicts_with = "probe")]
        route: Option<String>,
    },
    /// Show how a running gateway's providers and keys stand
    Status {
        /// Print JSON in place of text
        #[arg(long)]
        json: bool,
    },
    /// Print the shell settings that point a client at the gateway
    ///
    /// Use it as: eval "$(keyweir connect claude)". Here --listen is the gateway's address or URL,
    /// and --model is the route or provider/model that the client should ask for.
    Connect { client: connect::ClientProgram },
    /// Make, list, change, rotate and revoke the keys that clients send, whether or not the gateway runs
    #[command(subcommand)]
    Keys(keys::Command),
    /// Make, list, change and delete the teams that share limits and a budget
    Teams(teams::TeamsArgs),
    /// Run a file of requests through a gateway's Batch API
    Batch(batch::BatchArgs),
    /// Search the ledger for requests, whether or not the gateway runs
    Requests(requests::RequestsArgs),
    /// Show who used and spent what, whether or not the gateway runs
    Usage(usage::UsageArgs),
    /// Forget the counts against limits, cooldowns and learned limits, whether or not the gateway runs
    ///
    /// Keys, spend, switches and the ledger are kept.
    ForgetCounts,
    /// Make a running gateway forget the rules that it learned from providers' refusals
    ForgetRules {
        /// Only those of this provider, or of this provider/model
        target: Option<String>,
    },
    /// Print the token that the dashboard and the admin API ask for
    AdminToken,
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Options {
    /// The config file [default: keyweir.toml here, else the environment and .env]
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1:8787]
    #[arg(long, global = true, value_name = "ADDRESS")]
    listen: Option<String>,
    /// The address of the dashboard, the admin API and the metrics [default: 127.0.0.1:8788]
    #[arg(long, global = true, value_name = "ADDRESS")]
    admin_listen: Option<String>,
    /// Where to send a model name that no route has [env: KEYWEIR_MODEL]
    #[arg(long, global = true, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
}

impl Options {
    fn source(self) -> CommandResult<Source> {
        let is_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let env = std::env::vars_os().filter_map(is_text).collect();
        let Self {
            config: file,
            listen,
            admin_listen,
            model,
        } = self;
        let keys_were_made = Some(crate::store::keys_were_made as _);
        Ok(Source {
            file,
            listen,
            admin_listen,
            model,
            env,
            dir: std::env::current_dir()?,
            skip_secrets: false,
            keys_were_made,
        })
    }
}

/// Runs the `keyweir` command with the process's arguments.
pub fn run() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let outcome = execute(
        command.unwrap_or(Command::Serve { upgrade: false }),
        options,
    );
    log::flush();
    outcome.map_or_else(
        |error| {
            _ = writeln!(std::io::stderr(), "keyweir: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn execute(command: Command, options: Options) -> CommandResult {
    match command {
        Command::Serve { upgrade } => serve::serve(options.source()?, upgrade),
        Command::Demo => demo::demo(options.listen, options.admin_listen),
        Command::Check {
            route: Some(name), ..
        } => route::explain_route(&load(&options.source()?)?, &name),
        Command::Check { probe, .. } => check(&options.source()?, probe),
        Command::Status { json } => status::status(options.source()?, json),
        Command::Connect { client } => connect::connect(client, options.source()?),
        Command::Keys(command) => keys::keys(command, options.source()?),
        Command::Init => init::init(options.source()?),
        Command::Import(command) => import::import(command, options.source()?),
        Command::Teams(args) => teams::teams(args, options.source()?),
        Command::Batch(args) => batch::batch(args, options.source()?),
        // Here `--model` is a filter of the search, and no part of the config.
        Command::Requests(args) => requests::requests(
            args,
            Options {
                model: None,
                ..options
            }
            .source()?,
        ),
        Command::Usage(args) => usage::usage(args, options.source()?),
        Command::ForgetCounts => forget::forget_counts(options.source()?),
        Command::ForgetRules { target } => {
            forget::forget_rules(options.source()?, target.as_deref())
        }
        Command::AdminToken => status::admin_token(options.source()?),
        Command::Completions { shell } => completions(shell),
    }
}

fn check(source: &Source, probe: bool) -> CommandResult {
    let config = load(source)?;
    let listen: Vec<_> = config
        .server
        .listen
        .iter()
        .map(ToString::to_string)
        .collect();
    let tls = config
        .server
        .tls
        .as_ref()
        .map(|tls| format!(", with {tls}"))
        .unwrap_or_default();
    say(format_args!(
        "listen    {}{tls}\n{config}\nThe config is valid.",
        listen.join(", ")
    ));
    if probe { probe::probe(config) } else { Ok(()) }
}

fn completions(shell: clap_complete::Shell) -> CommandResult {
    // It would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "keyweir", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(())
}

fn load(source: &Source) -> CommandResult<Config> {
    let config = source.load()?;
    config.warnings.iter().for_each(warn);
    Ok(config)
}
