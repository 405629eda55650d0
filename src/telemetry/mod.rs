//! What is sent to other tools: traces and alerts. No request waits for either.

mod alerts;
mod collector;
mod conditions;
mod spans;
mod webhook;

pub use alerts::Alerts;
pub use collector::Traces;
pub use conditions::Watched;
pub use spans::TraceStart;
