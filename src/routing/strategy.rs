//! Which of a route's targets take a request, and in which order.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use super::demand::Demand;
use super::plan::{Plan, Target};
use crate::config::{Strategy, When};
use crate::limits::{Time, chance};
use crate::pool::RouteMemory;
use crate::wire::{Fault, FaultKind, Prompt};

/// The part of a `fastest` route's requests that go first to another target, to measure it again.
const EXPLORED: f64 = 0.05;
/// A call that fails counts as this slow.
const FAILURE: Duration = Duration::from_secs(30);

impl Plan {
    /// Keeps the targets whose `when` the request meets, and puts them in the strategy's order.
    pub fn choose(
        &mut self,
        demand: &Demand,
        memory: &RouteMemory,
        now: Time,
    ) -> Result<(), Fault> {
        if !self.keep_entries(|entry| holds(&entry.when, demand)) {
            return Err(self.no_target_for(demand));
        }
        match self.policy.strategy {
            Strategy::Ordered => return Ok(()),
            Strategy::Cheapest => {
                let cost = |target: &Target| target.expected_cost(demand).unwrap_or(f64::INFINITY);
                self.targets.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
            }
            Strategy::Fastest => self.sort_by_latency(demand, memory, now),
        }
        let warm = conversation_id(self, demand).and_then(|id| memory.warm_target(id, now));
        let is_warm = |target: &Target| Some(target_id(target, ())) == warm;
        if let Some(index) = self.targets.iter().position(is_warm) {
            self.put_first(index);
        }
        Ok(())
    }

    /// A target that has yet to be measured comes first.
    fn sort_by_latency(&mut self, demand: &Demand, memory: &RouteMemory, now: Time) {
        self.targets
            .sort_by_cached_key(|target| memory.latency(target_id(target, demand.is_stream)));
        let draw = chance(hash(now.unix()), demand.conversation.unwrap_or(0)) / EXPLORED;
        if draw < 1.0 {
            let others = self.targets.len().saturating_sub(1);
            self.put_first(1 + (draw * others as f64) as usize);
        }
    }

    fn put_first(&mut self, index: usize) {
        if let Some(targets) = self.targets.get_mut(..=index) {
            targets.rotate_right(1);
        }
    }

    fn no_target_for(&self, demand: &Demand) -> Fault {
        let takes = self.targets.iter().zip(self.conditions());
        let takes: Vec<_> = takes
            .map(|(target, when)| format!("{target} takes requests with {when}"))
            .collect();
        let message = format!(
            "No target of the route `{}` takes this request, whose prompt has about {} tokens: {}. \
             Change the request, or add a target without `when`.",
            self.route,
            demand.input_tokens,
            takes.join("; ")
        );
        Fault::new(FaultKind::Invalid, message)
    }
}

fn holds(when: &When, demand: &Demand) -> bool {
    let has = |wanted: Option<bool>, feature: fn(&Prompt) -> bool| {
        wanted.is_none_or(|wanted| wanted == demand.prompt.as_ref().is_some_and(feature))
    };
    has(when.images, Prompt::has_images)
        && has(when.tools, Prompt::has_tools)
        && has(when.reasoning, Prompt::asks_for_reasoning)
        && when
            .min_prompt_tokens
            .is_none_or(|least| demand.input_tokens >= least)
        && when
            .max_prompt_tokens
            .is_none_or(|most| demand.input_tokens <= most)
}

/// Tells the [`RouteMemory`] how one request's calls went.
pub struct Learner {
    conversation: Option<u64>,
    /// A whole reply's first token comes with its last, so streams are timed apart.
    is_stream: bool,
}

impl Learner {
    /// `None` if the route's order is fixed.
    pub fn new(plan: &Plan, demand: &Demand) -> Option<Box<Self>> {
        let learner = || Self {
            conversation: conversation_id(plan, demand),
            is_stream: demand.is_stream,
        };
        (plan.policy.strategy != Strategy::Ordered).then(|| Box::new(learner()))
    }

    /// Without a `latency`, the call failed.
    pub fn note(
        &self,
        memory: &RouteMemory,
        target: &Target,
        latency: Option<Duration>,
        now: Time,
    ) {
        memory.note_latency(
            target_id(target, self.is_stream),
            latency.unwrap_or(FAILURE),
            now,
        );
        if let Some(conversation) = self.conversation.filter(|_| latency.is_some()) {
            memory.note_target(conversation, target_id(target, ()), now);
        }
    }
}

fn conversation_id(plan: &Plan, demand: &Demand) -> Option<u64> {
    Some(hash((
        &plan.route,
        &demand.client,
        demand.cached_conversation()?,
    )))
}

/// `kind` tells apart what is kept of one target.
fn target_id(target: &Target, kind: impl Hash) -> u64 {
    hash((&target.provider.name, &target.model, kind))
}

fn hash(value: impl Hash) -> u64 {
    Xxh3DefaultBuilder.hash_one(value)
}
