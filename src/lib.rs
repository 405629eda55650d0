//! keyweir is an LLM API gateway. It is used as a program: see the README.
//!
//! The modules are layers, listed here from the top. Each imports only from those below it.

mod cli;

mod server;

mod admin;
mod demo;

mod proxy;

mod batches;
mod conversations;
mod telemetry;

mod sharing;

mod clients;
mod providers;

mod ledger;

mod store;

mod routing;

mod pool;

mod limits;

mod classify;

mod config;

mod wire;

mod console;
mod heap;

pub use cli::run;

/// What the benchmarks measure. It is no part of the crate's interface.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::config::{Config, Source};
    pub use crate::limits::{Clock, Time};
    pub use crate::pool::{Admission, KeyPermit};
    pub use crate::routing::{Demand, Failover, NextStep, resolve};
    pub use crate::wire::*;
}
