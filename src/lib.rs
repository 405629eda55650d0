//! keyweir is an LLM API gateway. It is used as a program: see the README.
//!
//! The modules are layers, listed here from the top. Each imports only from those below it.

mod cli;

mod demo;
mod proxy;

mod clients;
mod providers;

mod routing;

mod admission;

mod config;

mod wire;

pub use cli::run;
