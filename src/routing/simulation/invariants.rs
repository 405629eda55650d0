//! Random configs and traffic, judged by the oracle.

use super::oracle::Violation;
use super::scenario::{Caps, Configured, Sabotage, Scenario};
use super::upstream::Trouble;
use super::world::judge;
use super::{DAY, MINUTE};

fn random_caps(random: &mut fastrand::Rng, scale: u64) -> Caps {
    let mut sometimes = |range| (random.u8(0..5) == 0).then(|| random.u64(range));
    Caps {
        concurrent: sometimes(1..1 + 2 * scale),
        interval: sometimes(50..4000).map(|gap| gap / scale),
        rpm: sometimes(1..8 * scale),
        tpm: sometimes(2400..8000 * scale),
        rpd: sometimes(10..80 * scale),
    }
}

fn random_scenario(seed: u64) -> Scenario {
    let mut random = fastrand::Rng::with_seed(seed);
    let [provider, model, key, key_model] =
        [4, 3, 1, 1].map(|scale| random_caps(&mut random, scale));
    let keys = random.usize(1..9);
    let troubles = [Trouble::Throttled, Trouble::Outage, Trouble::Flapping];
    Scenario {
        seed,
        length: 14 * MINUTE,
        keys,
        shared: random.usize(0..=keys),
        sequential: random.bool(),
        configured: Configured {
            provider,
            model,
            key,
            key_model,
        },
        trouble: troubles.get(random.usize(0..9)).copied(),
        demand: random.u32(5..50).into(),
        models: 0..random.usize(1..4),
        leaving: 0.1,
        has_rivals: seed % 4 == 3,
        ..Scenario::default()
    }
}

fn crowded() -> Scenario {
    let key = Caps {
        concurrent: Some(1),
        rpm: Some(3),
        tpm: Some(4000),
        ..Caps::default()
    };
    let configured = Configured {
        key,
        ..Configured::default()
    };
    Scenario {
        length: 10 * MINUTE,
        configured,
        demand: 16.0,
        models: 0..3,
        leaving: 0.1,
        ..Scenario::default()
    }
}

/// `KEYWEIR_SIM_SEEDS` asks for more seeds.
#[test]
fn the_invariants_hold_for_many_seeds() {
    let seeds = std::env::var("KEYWEIR_SIM_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    for scenario in (0..seeds).map(random_scenario) {
        let report = judge(&scenario);
        assert!(
            report.calls > 0 && report.violations.is_empty(),
            "{report:?} in {scenario:?}"
        );
    }
}

#[test]
fn the_invariants_hold_through_a_day() {
    let key = Caps {
        concurrent: Some(1),
        rpm: Some(2),
        rpd: Some(1500),
        ..Caps::default()
    };
    let configured = Configured {
        key,
        ..Configured::default()
    };
    let day = Scenario {
        length: DAY,
        keys: 2,
        configured,
        demand: 4.0,
        ..crowded()
    };
    let report = judge(&Scenario {
        trouble: Some(Trouble::Outage),
        ..day
    });
    assert!(
        report.answered > 2500 && report.violations.is_empty(),
        "{report:?}"
    );
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let scenario = Scenario {
        trouble: Some(Trouble::Flapping),
        ..crowded()
    };
    assert_eq!(judge(&scenario), judge(&scenario));
}

#[test]
fn each_invariant_fails_when_it_is_broken_on_purpose() {
    assert_eq!(judge(&crowded()).violations, [].into());
    for (sabotage, violation) in [
        (Sabotage::OneMorePerMinute, Violation::LimitExceeded),
        (Sabotage::LeakALease, Violation::SlotLeaked),
        (Sabotage::ForgetWhoAsks, Violation::WaiterStarved),
        (Sabotage::LoseWakeUps, Violation::RoomUnused),
    ] {
        let mut scenario = Scenario {
            sabotage: Some(sabotage),
            ..crowded()
        };
        // Turns that are measured in tokens would hide the fault.
        if sabotage == Sabotage::ForgetWhoAsks {
            scenario.configured.key.tpm = None;
        }
        let report = judge(&scenario);
        assert!(
            report.violations.contains_key(&violation),
            "{sabotage:?}: {report:?}"
        );
    }
}
