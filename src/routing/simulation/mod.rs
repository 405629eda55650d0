//! A seeded simulation of the real admission and routing code against modelled providers.
//!
//! `world` plays the clients and the proxy on a clock that jumps from event to event. `oracle`
//! watches, and shares no code with what it watches. `figures` measures throughput and refusals,
//! `fairness` a person's waits beside jobs, and `invariants` runs random configs past the oracle.

mod fairness;
mod figures;
mod invariants;
mod oracle;
mod scenario;
mod upstream;
mod world;

use std::time::Duration;

use crate::limits::Time;
use crate::routing::tests::START;

/// The simulation counts in milliseconds from its start.
type Millis = u64;

const SECOND: Millis = 1000;
const MINUTE: Millis = 60 * SECOND;
const HOUR: Millis = 60 * MINUTE;
const DAY: Millis = 24 * HOUR;
/// The providers' first midnight. It comes soon, so that short runs cross it too.
const MIDNIGHT: Millis = 10 * MINUTE;

fn time(at: Millis) -> Time {
    Time::from_unix(START + Duration::from_millis(16 * HOUR - MIDNIGHT + at))
}

/// Rounds up, as a timer does.
fn millis(moment: Time) -> Millis {
    moment.since(time(0)).as_nanos().div_ceil(1_000_000) as u64
}

/// The provider's day, from 0.
fn day(at: Millis) -> u64 {
    (at + DAY - MIDNIGHT) / DAY
}
