//! File, environment and presets, resolved into one valid, immutable snapshot.

mod context;
mod document;
mod dotenv;
mod environment;
mod error;
mod inputs;
mod limits;
mod live;
mod provider;
mod reader;
mod resolve;
mod rules;
mod schema;
mod snapshot;
mod source;
mod summary;
mod units;

pub use environment::CLIENT_KEY;
pub use error::ConfigError;
use inputs::Inputs;
pub use limits::*;
pub use live::Live;
pub use provider::*;
pub use rules::*;
pub use snapshot::*;
pub use source::{Env, Source};

#[cfg(test)]
mod tests;
