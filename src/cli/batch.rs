//! `keyweir batch`.

use crate::config::Source;
use crate::server::CommandResult;

#[derive(clap::Args)]
pub struct BatchArgs {}

pub fn batch(_: BatchArgs, _: Source) -> CommandResult {
    Err("this command isn't built yet".into())
}
