//! `keyweir teams`.

use crate::config::Source;
use crate::server::CommandResult;

#[derive(clap::Args)]
pub struct TeamsArgs {}

pub fn teams(_: TeamsArgs, _: Source) -> CommandResult {
    Err("this command isn't built yet".into())
}
