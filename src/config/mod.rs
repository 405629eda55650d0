//! File, environment and presets, resolved into one valid, immutable snapshot.

mod limits;
mod provider;
mod snapshot;

pub use limits::*;
pub use provider::*;
pub use snapshot::*;
