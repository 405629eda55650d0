//! `keyweir requests`.

use crate::config::Source;
use crate::server::CommandResult;

#[derive(clap::Args)]
pub struct RequestsArgs {}

pub fn requests(_: RequestsArgs, _: Source) -> CommandResult {
    Err("this command isn't built yet".into())
}
