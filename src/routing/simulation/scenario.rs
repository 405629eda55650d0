//! What a run is made of, and the config that tells the gateway of it.

use std::ops::Range;

use super::upstream::{LimitRule, Trouble};
use super::{Millis, SECOND};
use crate::routing::tests::{keyed, provider};

/// The models of the provider `main`. The last is asked for by a route with a fallback.
pub const MODELS: [&str; 3] = ["main/m0", "main/m1", "routed"];
pub const ROUTED: usize = 2;
/// Every answer is this long, and says so in `max_output`.
pub const OUTPUT: u64 = 100;
/// The usual sizes of prompts.
pub const INPUT: Range<u64> = 100..2000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub concurrent: Option<u64>,
    pub interval: Option<Millis>,
    pub rpm: Option<u64>,
    pub tpm: Option<u64>,
    pub rpd: Option<u64>,
}

/// The limits in the gateway's config for `main`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Configured {
    pub provider: Caps,
    pub model: Caps,
    /// These two hold for each account.
    pub key: Caps,
    pub key_model: Caps,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GatewayKind {
    Keyweir,
    /// The next key for each attempt, and up to 8 attempts with a pause that doubles.
    RoundRobin,
}

/// A fault put into the gateway on purpose, which the oracle must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    OneMorePerMinute,
    LeakALease,
    ForgetWhoAsks,
    LoseWakeUps,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub length: Millis,
    pub gateway: GatewayKind,
    pub sabotage: Option<Sabotage>,
    pub keys: usize,
    /// So many of the first keys share an account.
    pub shared: usize,
    pub sequential: bool,
    pub configured: Configured,
    /// What the provider enforces for each account.
    pub rule: Option<LimitRule>,
    /// Whether its replies say what is left.
    pub headers: bool,
    pub trouble: Option<Trouble>,
    /// Requests a minute.
    pub demand: f64,
    /// Which of `MODELS` are asked for.
    pub models: Range<usize>,
    /// How long an answer takes.
    pub answer: Range<Millis>,
    /// The share of clients that hang up, at any stage.
    pub leaving: f64,
    /// Whether the gateway knows that it has several clients, and so keeps room for a newcomer.
    pub has_rivals: bool,
    /// With any jobs, the requests of `demand` are one person's.
    pub jobs: Vec<Job>,
}

/// A client whose workers each send a request as soon as their last has ended.
#[derive(Clone, Debug)]
pub struct Job {
    pub workers: usize,
    /// The sizes of its prompts.
    pub input: Range<u64>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            seed: 1,
            length: 0,
            gateway: GatewayKind::Keyweir,
            sabotage: None,
            keys: 3,
            shared: 0,
            sequential: false,
            configured: Configured::default(),
            rule: None,
            headers: false,
            trouble: None,
            demand: 0.0,
            models: 0..1,
            answer: SECOND..10 * SECOND,
            leaving: 0.0,
            has_rivals: false,
            jobs: Vec::new(),
        }
    }
}

impl Scenario {
    pub fn account(&self, key: usize) -> usize {
        if key < self.shared { 0 } else { key }
    }

    pub fn toml(&self) -> String {
        let Configured {
            provider: whole,
            model,
            key,
            key_model,
        } = self.configured;
        let [whole, model, key, key_model] =
            [whole, model, key, key_model].map(|caps| self.table(caps));
        let rotation = if self.sequential {
            "sequential"
        } else {
            "balanced"
        };
        let settings = format!(
            "rotation = '{rotation}'\nreset_zone = 'UTC'\nlimits = {whole}\nkey_limits = {key}\n\
             models.'*' = {{ limits = {model}, key_limits = {key_model} }}\n"
        );
        let keys: Vec<_> = (0..self.keys)
            .map(|key| {
                if key < self.shared {
                    "account = 'shared'"
                } else {
                    ""
                }
            })
            .collect();
        keyed("main", &keys, &settings)
            + &provider("spare", 1, "[routes]\nrouted = ['main/m2', 'spare/m2']")
    }

    fn table(&self, caps: Caps) -> String {
        let extra = u64::from(self.sabotage == Some(Sabotage::OneMorePerMinute));
        let entries = [
            caps.concurrent.map(|n| format!("max_concurrent = {n}")),
            caps.interval.map(|n| format!("min_interval = '{n}ms'")),
            caps.rpm.map(|n| format!("rpm = {}", n + extra)),
            caps.tpm.map(|n| format!("tpm = {n}")),
            caps.rpd.map(|n| format!("rpd = {n}")),
        ];
        format!(
            "{{ {} }}",
            entries.into_iter().flatten().collect::<Vec<_>>().join(", ")
        )
    }
}
