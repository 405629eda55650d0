//! `keyweir init`.

use crate::config::Source;
use crate::server::CommandResult;

#[derive(clap::Args)]
pub struct InitArgs {}

pub fn init(_: InitArgs, _: Source) -> CommandResult {
    Err("this command isn't built yet".into())
}
