//! The chaos run: every client format at once against providers that misbehave, while the config
//! is reloaded and the process is replaced. `scripts/chaos` runs it for longer.

mod agents;
mod books;
mod caps;
mod client;
mod config;
mod dialect;
mod judge;
mod provider;
mod rest;
mod run;
mod templates;
mod ticket;

/// The wire tests' strict reader of each format, which shares no code with the gateway.
#[allow(dead_code, reason = "only replies are read here")]
#[path = "../../../src/wire/tests/formats/mod.rs"]
mod formats;

mod kit {
    pub fn parse(json: &str) -> serde_json::Value {
        serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json}"))
    }
}

use std::env;
use std::time::Duration;

use books::Breach;
use dialect::Format;
use run::{Options, Run};

fn option(name: &str) -> Option<String> {
    env::var(format!("KEYWEIR_CHAOS_{name}")).ok()
}

#[test]
fn every_request_ends_well_and_nothing_is_left() {
    let number = |name, usual| option(name).map_or(usual, |text| text.parse().unwrap());
    let mut run = Run::start(Options {
        seed: number("SEED", 1),
        requests: number("REQUESTS", 1800),
        duration: Duration::from_secs(number("SECONDS", 0)),
        binary: option("BINARY").map(Into::into),
        rigged: false,
    });
    run.all();
    let books = run.world.books.lock();
    println!("{books}");
    assert!(books.breaches.is_empty(), "{books}");
}

/// The providers give wrong answers, the gateway has higher caps than the providers expect, a
/// request is left running, and rows are lost.
#[test]
fn each_check_can_fail() {
    let options = Options {
        seed: 1,
        requests: 400,
        duration: Duration::ZERO,
        binary: None,
        rigged: true,
    };
    let mut run = Run::start(options);
    run.traffic(0..400);
    run.leave_a_mess();
    let books = run.world.books.lock();
    let found: Vec<_> = books.breaches.keys().copied().collect();
    assert_eq!(found, Breach::ALL, "{books}");
}
