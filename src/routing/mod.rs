//! From a model name to ordered targets, and what to try next. No I/O.

mod explain;
mod failover;
mod fit;
mod plan;
mod repairs;
mod search;
#[cfg(test)]
mod simulation;
mod target_state;
#[cfg(test)]
pub mod tests;
mod waiting;

pub use explain::{describe, name_limit, note_share, queue_is_full, try_again};
pub use failover::{Demand, ErrorDiagnosis, Failover, Go, NextStep};
pub use plan::{Plan, Target, listed, resolve, untagged};
pub use repairs::rule_for;
pub use waiting::{NoWait, Wait};
