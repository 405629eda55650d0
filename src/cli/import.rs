//! `keyweir import`.

use crate::config::Source;
use crate::server::CommandResult;

#[derive(clap::Args)]
pub struct ImportArgs {}

pub fn import(_: ImportArgs, _: Source) -> CommandResult {
    Err("this command isn't built yet".into())
}
