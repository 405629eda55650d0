//! keyweir is an LLM API gateway. It is used as a program: see the README.
//!
//! The modules are layers, listed here from the top. Each imports only from those below it.

mod cli;

mod admin;
mod demo;
mod handover;
mod proxy;

mod clients;
mod providers;

mod fleet;
mod ledger;

mod store;

mod routing;

mod admission;

mod config;

mod wire;

mod heap;

pub use cli::run;

/// What the benchmarks measure. It is no part of the crate's interface.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::admission::{Admission, Clock, Lease, Time};
    pub use crate::config::{Config, Source};
    pub use crate::routing::{Demand, Journey, Step, resolve};
    pub use crate::wire::*;
}
