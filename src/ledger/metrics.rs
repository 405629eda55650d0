//! Prometheus's counters and histograms. They follow from the rows, saved or not.

use std::collections::HashSet;
use std::sync::Arc;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
    Result,
};
use serde::Serialize;

use super::row::Target;
use super::{AttemptRow, Row, Used};
use crate::classify::Verdict;

const SECONDS: [f64; 16] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0,
];
/// Callers choose model names, so only so many get labels of their own.
const MOST_MODELS: usize = 200;
/// Likewise for the combinations of a client with a provider's model.
const MOST_PAIRS: usize = 2000;
/// The name of all that is beyond such a bound.
pub(super) const OTHER: &str = "(other)";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LedgerHealth {
    /// How many rows never reached the file. The metrics count them all the same.
    pub dropped: u64,
    /// Why the file isn't being written, while that lasts.
    pub error: Option<String>,
}

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    attempts: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    unpriced: IntCounterVec,
    queued: HistogramVec,
    first_token: HistogramVec,
    duration: HistogramVec,
    strangers: IntCounter,
    dropped: IntCounter,
    failing: IntGauge,
    models: HashSet<Arc<str>>,
    /// Hashes of the client, provider and model.
    pairs: HashSet<u64>,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("keyweir".into()), None)?;
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let histogram = |name, help| {
            let options = HistogramOpts::new(name, help).buckets(SECONDS.into());
            register(
                &registry,
                HistogramVec::new(options, &["provider", "model"]),
            )
        };
        let cost = Opts::new(
            "cost_usd_total",
            "US dollars spent on calls that have a price.",
        );
        let dropped = IntCounter::new("ledger_dropped_rows_total", "Rows that were never saved.");
        let strangers = IntCounter::new(
            "stranger_requests_total",
            "Requests that ended with no known caller.",
        );
        let failing = IntGauge::new("ledger_failing", "1 while the ledger can't be written.");
        Ok(Self {
            requests: counter(
                "requests_total",
                "Requests that have ended.",
                &["client", "provider", "model", "status"],
            )?,
            attempts: counter(
                "attempts_total",
                "Calls to providers, by how they went.",
                &["provider", "model", "key", "verdict"],
            )?,
            tokens: counter(
                "tokens_total",
                "Tokens used. Each is of one kind only.",
                &["client", "provider", "model", "kind"],
            )?,
            cost: register(
                &registry,
                CounterVec::new(cost, &["client", "provider", "model"]),
            )?,
            unpriced: counter(
                "unpriced_calls_total",
                "Calls that are missing from the cost, as their model has no price.",
                &["client", "provider", "model"],
            )?,
            queued: histogram("queue_wait_seconds", "How long requests waited for room.")?,
            first_token: histogram("first_token_seconds", "Time to an answer's first content.")?,
            duration: histogram(
                "request_duration_seconds",
                "Time to the end of a good answer.",
            )?,
            strangers: register(&registry, strangers)?,
            dropped: register(&registry, dropped)?,
            failing: register(&registry, failing)?,
            models: HashSet::new(),
            pairs: HashSet::new(),
            registry,
        })
    }

    pub fn count(&mut self, row: &Row) {
        if row.client.is_none() {
            self.strangers.inc();
        }
        row.attempt_log
            .iter()
            .for_each(|attempt| self.count_attempt(attempt));
        for (target, used) in row.shares() {
            let labels = self.labels(row, target);
            self.count_used(labels, used);
        }
        let [client, provider, model] = self.labels(row, row.target());
        let mut status = itoa::Buffer::new();
        self.requests
            .with_label_values(&[client, provider, model, status.format(row.status)])
            .inc();

        let observe = |histogram: &HistogramVec, millis: Option<u32>| {
            if let Some(millis) = millis {
                histogram
                    .with_label_values(&[provider, model])
                    .observe(f64::from(millis) / 1e3);
            }
        };
        observe(&self.queued, row.route.is_some().then_some(row.queued_ms));
        observe(&self.first_token, row.first_token_ms);
        observe(
            &self.duration,
            row.was_answered().then_some(row.duration_ms),
        );
    }

    /// Everything, up to date, for rendering without holding up the counting.
    pub fn with_health(&self, health: &LedgerHealth) -> Registry {
        self.dropped
            .inc_by(health.dropped.saturating_sub(self.dropped.get()));
        self.failing.set(health.error.is_some().into());
        self.registry.clone()
    }

    fn count_attempt(
        &mut self,
        AttemptRow {
            provider,
            model,
            key,
            verdict,
            ..
        }: &AttemptRow,
    ) {
        // A mistyped name must not take a real model's place.
        let may_exist = ![Verdict::NoSuchModel, Verdict::Invalid]
            .iter()
            .any(|it| it.name() == verdict);
        if may_exist && self.models.len() < MOST_MODELS && !self.models.contains(model) {
            self.models.insert(model.clone());
        }
        self.attempts
            .with_label_values(&[&**provider, self.model(model), key, verdict])
            .inc();
    }

    fn count_used(&self, [client, provider, model]: [&str; 3], used: &Used) {
        let kinds = [
            (
                "input",
                used.input_tokens - used.cached_tokens - used.cache_write_tokens,
            ),
            ("cache_read", used.cached_tokens),
            ("cache_write", used.cache_write_tokens),
            ("output", used.output_tokens - used.reasoning_tokens),
            ("reasoning", used.reasoning_tokens),
        ];
        for (kind, tokens) in kinds.into_iter().filter(|(_, tokens)| *tokens > 0) {
            let counter = self
                .tokens
                .with_label_values(&[client, provider, model, kind]);
            counter.inc_by(tokens.unsigned_abs());
        }
        if used.is_unpriced() {
            self.unpriced
                .with_label_values(&[client, provider, model])
                .inc();
        }
        if let Some(cost) = used.cost_usd {
            self.cost
                .with_label_values(&[client, provider, model])
                .inc_by(cost);
        }
    }

    fn model<'a>(&self, name: &'a str) -> &'a str {
        if name.is_empty() || self.models.contains(name) {
            name
        } else {
            OTHER
        }
    }

    /// The client, the provider and the model. An empty label is how Prometheus says "none".
    fn labels<'a>(&mut self, row: &'a Row, target: Target<'a>) -> [&'a str; 3] {
        let client = row.client.as_deref().unwrap_or_default();
        let provider = target.provider;
        let model = self.model(target.model);
        let hash = |seed, name: &&str| xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), seed);
        let pair = [client, provider, model].iter().fold(0, hash);
        let fits = self.pairs.contains(&pair)
            || (self.pairs.len() < MOST_PAIRS && self.pairs.insert(pair));
        [if fits { client } else { OTHER }, provider, model]
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: Result<C>) -> Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}
