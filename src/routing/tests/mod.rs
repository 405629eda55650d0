//! Admission and routing together, driven as the proxy drives them, on a clock that is set by hand.

mod cache;
mod evidence;
mod failover;
mod fairness;
mod keys;
mod learning;
mod limits;
mod names;
mod queue;
mod rig;

pub use rig::*;
