//! From a model name to ordered targets, and what to try next. No I/O.

mod advice;
mod demand;
mod explain;
mod failover;
mod fit;
mod plan;
mod repairs;
mod search;
#[cfg(test)]
mod simulation;
mod strategy;
mod target_state;
#[cfg(test)]
pub mod tests;
mod waiting;

pub use demand::Demand;
pub use explain::{describe, name_limit, note_share, queue_is_full, try_again, until_renewal};
pub use failover::{ErrorDiagnosis, Failover, Go, NextStep};
pub use plan::{Match, Plan, Target, listed, resolve, untagged};
pub use repairs::rule_for;
pub use waiting::{NoWait, Wait};
