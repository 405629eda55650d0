//! Gateways that share their limits through a real Valkey.

mod capacity;
mod conformance;
mod connecting;
mod coordinators;
mod fairness;
mod gateway_keys;
mod ledgers;
mod outages;
pub mod valkey;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use valkey::Valkey;

use crate::support::*;

/// Makes a stream that waits say so, with its 200.
const SHORT_HOLD: &str = "timeouts.hold = '20ms'";
/// The key of the config's client `ci`, where there is one.
const KEY: &str = "made-up-key-of-ci";

/// Gateways behind a load balancer that takes them in turn.
struct Site {
    gateways: Vec<Gateway>,
    next: AtomicUsize,
}

impl Site {
    fn of(gateways: Vec<Gateway>) -> Self {
        Self {
            gateways,
            next: AtomicUsize::new(0),
        }
    }

    /// Three gateways, which have all joined.
    fn fleet(valkey: &Valkey, providers: &[&Provider], config: &str) -> Self {
        let site = Self::of(
            (0..3)
                .map(|_| member(valkey, providers).with(config).start())
                .collect(),
        );
        site.wait_until_joined();
        site
    }

    fn ask(&self) -> Call {
        let next = self.next.fetch_add(1, Ordering::Relaxed);
        self.gateways[next % self.gateways.len()].ask(Chat).key(KEY)
    }

    fn serve(&self, requests: usize) {
        (0..requests).for_each(|_| _ = self.ask().send().assert_answered());
    }

    /// Sends `requests` at once, and says how many were answered. The rest must name `limit`.
    fn burst(&self, requests: usize, limit: &str) -> usize {
        let all: Vec<_> = (0..requests).map(|_| self.ask().start()).collect();
        let replies = all.into_iter().map(|mut connection| connection.finish());
        let (answered, refused): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.status == 200);
        refused
            .iter()
            .for_each(|reply| assert_contains(&reply.error(429), limit));
        answered.iter().map(Reply::assert_answered).count()
    }

    /// Waits until each gateway's status has `value` at a JSON pointer.
    #[track_caller]
    fn wait_for_status(&self, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        for gateway in &self.gateways {
            let has_it = || (status(gateway).pointer(pointer) == Some(&value)).then_some(());
            wait_for(&format!("{pointer} to be {value}"), has_it);
        }
    }

    /// Waits until each gateway has heard of all that the others have done. Its first two round
    /// trips may be a refund that was under way, and a beat that began before another's refund.
    fn wait_for_fresh_copies(&self) {
        let trips = |gateway| status(gateway)["fleet"]["round_trips"].as_u64().unwrap();
        let before: Vec<_> = self.gateways.iter().map(trips).collect();
        for (gateway, before) in self.gateways.iter().zip(before) {
            wait_for("a beat", || (trips(gateway) > before + 2).then_some(()));
        }
    }

    #[track_caller]
    fn wait_until_joined(&self) {
        self.wait_for_status("/fleet/joined", true);
        self.wait_for_status("/fleet/gateways", self.gateways.len());
    }
}

/// The long timeout keeps a busy machine from looking like an outage.
fn member(valkey: &Valkey, providers: &[&Provider]) -> Setup {
    Setup::new(providers).with(&format!(
        "fleet = {{ redis_url = '{}', timeout = '5s' }}",
        valkey.url()
    ))
}

fn status(gateway: &Gateway) -> Value {
    gateway.admin("/api/status").send().json()
}

/// A provider that holds every answer until the gate opens.
fn held() -> (Provider, Gate) {
    let gate = Gate::default();
    (
        Provider::start(Chat, [Script::begun().wait(&gate).text(TAIL).done()]),
        gate,
    )
}

/// An answer whose headers say that so many requests are left.
fn leaving(requests: u32) -> Script {
    Script::answer()
        .header("x-ratelimit-limit-requests", &(requests + 1).to_string())
        .header("x-ratelimit-remaining-requests", &requests.to_string())
        .header("x-ratelimit-reset-requests", "30m")
}

/// The client `ci` with a budget of so many answers.
fn budget(answers: u32) -> String {
    format!(
        "clients.ci = {{ key = '{KEY}', budget = {{ usd = {answers}, per = 'total' }} }}
        providers.a.models.model-a = {{ max_output = {}, price = {{ input = 0, output = {} }} }}",
        2 * Format::OUTPUT_TOKENS,
        1e6 / Format::OUTPUT_TOKENS as f64,
    )
}
