//! `keyweir import`: prints the config that stands for another gateway's.

use std::io::Write;
use std::path::PathBuf;

use super::{CommandResult, say};
use crate::config::{Import, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// From LiteLLM's config.yaml
    ///
    /// Use it as: keyweir import litellm config.yaml > keyweir.toml. Secrets become variables, and
    /// whatever can't be carried is listed.
    Litellm { file: PathBuf },
}

pub fn import(Command::Litellm { file }: Command, source: Source) -> CommandResult {
    let import = Import::from_litellm(&file, &source)?;
    say(import.config.trim_end());
    for line in &import.notes {
        _ = writeln!(std::io::stderr(), "{line}");
    }
    Ok(())
}
