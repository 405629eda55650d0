//! File, environment and presets, resolved into one valid, immutable snapshot.

mod limits;
mod provider;
mod rules;
mod snapshot;

pub use limits::*;
pub use provider::*;
pub use rules::*;
pub use snapshot::*;
