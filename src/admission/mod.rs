//! Key pools, limits, the queue, breakers, and the verdict on a reply.
//!
//! Nothing here does I/O or reads a clock: the time is an argument.

mod classify;
mod verdict;

pub use classify::{classify, read_quotas, scrub};
pub use verdict::*;
