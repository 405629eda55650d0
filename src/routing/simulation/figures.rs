//! How much of a pool is used and how often it refuses, beside plain round robin.
//!
//! The tables in `docs/limits.md` are what these tests print. `KEYWEIR_SIM_HOURS` makes them
//! longer.

use super::scenario::{Caps, Configured, GatewayKind, OUTPUT, ROUTED, Scenario};
use super::upstream::{LimitRule, Trouble};
use super::world::{RunReport, measure};
use super::{HOUR, MINUTE, Millis, SECOND, day};

pub const MEAN_TOKENS: u64 = 1050 + OUTPUT;

/// For what no header tells of, so that each key is refused a few times in its first hour.
const TIME_TO_LEARN: Millis = 6 * HOUR;

fn length() -> Millis {
    std::env::var("KEYWEIR_SIM_HOURS").map_or(1, |hours| hours.parse().unwrap()) * HOUR
}

/// The rule as it is written in a config.
pub fn caps(rule: LimitRule) -> Caps {
    let none = Caps::default();
    match rule {
        LimitRule::Fixed(rpm)
        | LimitRule::Sliding(rpm)
        | LimitRule::SlidingByOldest(rpm)
        | LimitRule::Bucket(rpm) => Caps {
            rpm: Some(rpm),
            ..none
        },
        LimitRule::SlidingTokens(tpm) => Caps {
            tpm: Some(tpm),
            ..none
        },
        LimitRule::Concurrent(slots) => Caps {
            concurrent: Some(slots),
            ..none
        },
        LimitRule::Daily(rpd) => Caps {
            rpd: Some(rpd),
            ..none
        },
    }
}

/// What an account allows over a run, in the unit of its rule, and how much a request takes.
fn capacity(rule: LimitRule, length: Millis) -> (u64, u64) {
    match rule {
        LimitRule::Fixed(rpm) | LimitRule::Sliding(rpm) | LimitRule::SlidingByOldest(rpm) => {
            (rpm * length / MINUTE, 1)
        }
        LimitRule::Bucket(rpm) => (rpm * length / MINUTE + rpm, 1),
        LimitRule::SlidingTokens(tpm) => (tpm * length / MINUTE, MEAN_TOKENS),
        LimitRule::Concurrent(slots) => (slots * length, 20 * SECOND),
        // The first day is only minutes long, so its quota can't be used up.
        LimitRule::Daily(rpd) => (rpd * day(length), 1),
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

/// Returns the share of the capacity that was used and of the calls that were refused.
fn overload(scenario: Scenario, rule: LimitRule) -> (f64, f64) {
    let accounts = (scenario.keys - scenario.shared.saturating_sub(1)) as u64;
    let length = length().max(scenario.length);
    let (each, per_request) = capacity(rule, length);
    let demand = 2.0 * (accounts * each * MINUTE) as f64 / (per_request * length) as f64;
    let report = measure(&Scenario {
        length,
        rule: Some(rule),
        has_rivals: true,
        demand,
        answer: 10 * SECOND..30 * SECOND,
        ..scenario
    });
    let used = match rule {
        LimitRule::SlidingTokens(_) => report.accepted_tokens,
        LimitRule::Concurrent(_) => report.busy,
        LimitRule::Daily(_) => report.accepted - report.accepted_before_midnight,
        _ => report.accepted,
    };
    (
        percent(used, accounts * each),
        percent(report.refused_calls, report.calls),
    )
}

#[test]
fn at_twice_the_capacity_the_pool_is_used_and_not_refused() {
    println!("| provider | limits configured | limits learned | round robin |\n|-|-|-|-|");
    let mut misses = Vec::new();
    for (name, rule, shared) in [
        ("fixed window", LimitRule::Fixed(10), 0),
        ("sliding window", LimitRule::Sliding(10), 0),
        (
            "sliding window, reset of the oldest call",
            LimitRule::SlidingByOldest(10),
            0,
        ),
        (
            "sliding window of tokens",
            LimitRule::SlidingTokens(60_000),
            3,
        ),
        ("token bucket", LimitRule::Bucket(10), 0),
        ("daily quota", LimitRule::Daily(500), 0),
        ("shared account", LimitRule::Sliding(30), 3),
        ("concurrency cap", LimitRule::Concurrent(3), 0),
    ] {
        let base = Scenario {
            shared,
            ..Scenario::default()
        };
        let configured = Configured {
            key: caps(rule),
            ..Configured::default()
        };
        let is_hidden = matches!(
            rule,
            LimitRule::Concurrent(_) | LimitRule::SlidingByOldest(_)
        );
        let length = if is_hidden { TIME_TO_LEARN } else { 0 };
        let runs = [
            Scenario {
                configured,
                ..base.clone()
            },
            Scenario {
                headers: true,
                length,
                ..base.clone()
            },
            Scenario {
                gateway: GatewayKind::RoundRobin,
                ..base
            },
        ]
        .map(|scenario| overload(scenario, rule));
        let cells = runs.map(|(used, refused)| format!("{used:.1}% / {refused:.2}%"));
        println!("| {name} | {} |", cells.join(" | "));
        let [configured, learned, _] = runs;
        // Of these limits, only that on tokens is large enough for room to be kept.
        let least = if matches!(rule, LimitRule::SlidingTokens(_)) {
            95.0
        } else {
            97.0
        };
        if configured.0 < least || configured.1 > 0.0 || learned.0 < least || learned.1 >= 0.5 {
            misses.push(name);
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn a_provider_in_trouble_loses_no_request_and_is_left_in_peace() {
    println!("| trouble | keyweir | round robin |\n|-|-|-|");
    for (name, trouble) in [
        ("throttled address", Trouble::Throttled),
        ("outage", Trouble::Outage),
        ("flapping", Trouble::Flapping),
    ] {
        let base = Scenario {
            length: length(),
            trouble: Some(trouble),
            demand: 60.0,
            models: ROUTED..ROUTED + 1,
            ..Scenario::default()
        };
        let [ours, plain] = [GatewayKind::Keyweir, GatewayKind::RoundRobin].map(|gateway| {
            measure(&Scenario {
                gateway,
                ..base.clone()
            })
        });
        let cell = |it: &RunReport| {
            format!(
                "{:.1}% / {}",
                percent(it.answered, it.requests),
                it.refused_calls
            )
        };
        println!("| {name} | {} | {} |", cell(&ours), cell(&plain));
        assert_eq!(ours.answered, ours.requests);
        assert!(ours.refused_calls * 2 < plain.refused_calls, "{ours:?}");
    }
}
