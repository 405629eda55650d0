//! Bytes in, bytes out: the wire formats and the neutral model between them. No I/O.

mod fault;
mod format;
mod quirks;
mod usage;

pub use fault::{Fault, FaultKind};
pub use format::Format;
pub use quirks::Quirks;
pub use usage::Usage;
