//! How long a person waits beside jobs that would take every key's quota, and what the jobs get.
//!
//! The table in `docs/bulk.md` is what the first test prints.

use super::figures::{MEAN_TOKENS, caps, percent};
use super::scenario::{Configured, INPUT, Job, Scenario};
use super::upstream::LimitRule;
use super::world::measure;
use super::{MINUTE, SECOND};

const KEYS: u64 = 3;
const RPM: u64 = 100;
const TPM: u64 = RPM * MEAN_TOKENS;

/// `KEYWEIR_SIM_MINUTES` asks for a longer run.
fn minutes() -> u64 {
    std::env::var("KEYWEIR_SIM_MINUTES").map_or(3, |minutes| minutes.parse().unwrap())
}

/// 32 workers, split among so many jobs, and a person who sends five requests a minute.
fn beside(jobs: usize, rule: LimitRule, is_learned: bool) -> Scenario {
    let job = Job {
        workers: 32_usize.div_ceil(jobs),
        input: INPUT,
    };
    let configured = Configured {
        key: caps(rule),
        ..Configured::default()
    };
    Scenario {
        length: minutes() * MINUTE,
        rule: Some(rule),
        configured: if is_learned {
            Configured::default()
        } else {
            configured
        },
        headers: is_learned,
        has_rivals: true,
        jobs: vec![job; jobs],
        demand: 5.0,
        answer: 100..SECOND,
        ..Scenario::default()
    }
}

#[test]
fn a_person_hardly_waits_beside_jobs_that_get_nearly_all() {
    use LimitRule::{Bucket, Fixed, Sliding, SlidingTokens};
    println!(
        "| limit | jobs | median wait | longest wait | the jobs' part | 429s |\n|-|-|-|-|-|-|"
    );
    let mut misses = Vec::new();
    for (name, rule, is_learned, jobs) in [
        ("requests, configured", Sliding(RPM), false, 1),
        ("requests, configured", Sliding(RPM), false, 10),
        ("tokens, configured", SlidingTokens(TPM), false, 1),
        ("tokens, configured", SlidingTokens(TPM), false, 10),
        ("requests, learned: sliding window", Sliding(RPM), true, 1),
        ("requests, learned: fixed window", Fixed(RPM), true, 1),
        ("requests, learned: token bucket", Bucket(RPM), true, 1),
        ("tokens, learned", SlidingTokens(TPM), true, 1),
        ("requests, learned: sliding window", Sliding(RPM), true, 10),
    ] {
        let mut report = measure(&beside(jobs, rule, is_learned));
        let used = report.by_job.values();
        let part = match rule {
            SlidingTokens(_) => percent(used.map(|it| it.1).sum(), KEYS * TPM * minutes()),
            // A bucket is full at the start.
            Bucket(_) => percent(used.map(|it| it.0).sum(), KEYS * RPM * (minutes() + 1)),
            _ => percent(used.map(|it| it.0).sum(), KEYS * RPM * minutes()),
        };
        report.waits.sort_unstable();
        let [median, longest] = [report.waits.len() / 2, report.waits.len() - 1]
            .map(|at| report.waits[at] as f64 / SECOND as f64);
        let refused = report.refused_calls;
        println!("| {name} | {jobs} | {median:.1} s | {longest:.1} s | {part:.1}% | {refused} |");
        assert_eq!(report.answered, report.requests, "{name}");
        if median > 2.0 || longest > 5.0 || part < 95.0 || refused > 0 {
            misses.push((name, jobs));
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[test]
fn without_kept_room_the_person_would_wait_long() {
    let report = measure(&Scenario {
        has_rivals: false,
        ..beside(1, LimitRule::Sliding(RPM), false)
    });
    assert!(report.waits.iter().any(|wait| *wait > 30 * SECOND));
}

#[test]
fn shares_are_measured_in_the_unit_of_the_limit() {
    let job = |input| Job { workers: 32, input };
    let shares = |rule| {
        let run = |length| {
            let jobs = vec![job(100..300), job(4000..6000)];
            measure(&Scenario {
                jobs,
                length,
                ..beside(1, rule, false)
            })
            .by_job
        };
        // In the first minute there is room for both, and nobody has to share.
        let [first, all] = [MINUTE, 3 * MINUTE].map(run);
        let [small, large] =
            [0, 1].map(|job| (all[&job].0 - first[&job].0, all[&job].1 - first[&job].1));
        (
            percent(small.0, small.0 + large.0),
            percent(small.1, small.1 + large.1),
        )
    };
    let (of_calls, _) = shares(LimitRule::Sliding(RPM));
    let (_, of_tokens) = shares(LimitRule::SlidingTokens(TPM));
    assert!((48.0..52.0).contains(&of_calls), "{of_calls}");
    assert!((44.0..56.0).contains(&of_tokens), "{of_tokens}");
}
