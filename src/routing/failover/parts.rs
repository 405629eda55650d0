//! A request that takes several calls, such as a long list to embed.

use super::Failover;
use crate::classify::Verdict;
use crate::limits::Time;
use crate::pool::{CallOutcome, KeyPermit};
use crate::routing::{Demand, Target};
use crate::wire::Usage;

impl Failover {
    /// Has the next call ask for room for its own `tokens` of input, not for the whole request's.
    pub fn size_part(&mut self, tokens: impl Fn(&Target) -> u64) {
        for state in &mut self.states {
            let part = Demand {
                input_tokens: tokens(&state.target),
                max_output: Some(0),
                ..Demand::default()
            };
            state.demand.input_tokens = part.input_tokens;
            if state.target.provider.has_budget() {
                state.demand.worst_cost = state.target.worst_cost(&part).unwrap_or(0);
            }
        }
    }

    /// A part before the last has been answered. The next has its own attempts, and its own time to
    /// wait. No repair is remembered yet, as a refusal may have been about an input still to come.
    pub fn part_succeeded(&mut self, mut permit: KeyPermit, usage: Option<Usage>, now: Time) {
        let outcome = CallOutcome {
            verdict: Verdict::Success,
            usage,
            ..CallOutcome::CANCELLED
        };
        permit.settle(outcome, now);
        self.attempts = 0;
        self.unanswered.clear();
        self.first_invalid = None;
        self.waiting.start_afresh();
        for state in &mut self.states {
            // Each part would wait out the same timeout.
            let failure = state.failure.as_ref();
            let has_hung = failure.is_some_and(|(it, _)| it.verdict == Verdict::Timeout);
            if state.unsuitable.is_none() && !has_hung {
                state.closed = false;
                state.attempts = 0;
                state.faults = 0;
                state.failure = None;
                state.renewed.clear();
            }
        }
    }
}
