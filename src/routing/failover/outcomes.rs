//! What the end of an attempt leaves of a request's options.

use std::time::Duration;

use super::{ErrorDiagnosis, Failover};
use crate::classify::{Failure, Verdict};
use crate::limits::Time;
use crate::pool::{CallOutcome, KeyPermit};
use crate::routing::explain;
use crate::routing::repairs::rule_for;
use crate::routing::target_state::TargetState;
use crate::wire::{Diagnosis, Fault, Usage};

/// How often one provider is sent a request to which it gives no reply. Each send may be billed.
const MOST_UNANSWERED: usize = 3;

impl Failover {
    /// Notes how long the latest call took to begin its answer. `None` if it failed first, or hung.
    pub fn note_latency(&self, latency: Option<Duration>, now: Time) {
        if let Some((learner, state)) = self.learner.as_ref().zip(self.states.get(self.current)) {
            learner.note(self.admission.routes(), &state.target, latency, now);
        }
    }

    pub fn succeeded(&mut self, mut permit: KeyPermit, usage: Option<Usage>, now: Time) {
        permit.settle(
            CallOutcome {
                verdict: Verdict::Success,
                usage,
                ..CallOutcome::CANCELLED
            },
            now,
        );
        if let Some(state) = self.states.get(self.current) {
            state.repairs.remember(&state.target, now);
        }
    }

    /// The answer had no content, which is nobody's fault. One more attempt may follow, on another
    /// target if there is one.
    pub fn answered_empty(&mut self, permit: KeyPermit, usage: Option<Usage>, now: Time) {
        self.succeeded(permit, usage, now);
        self.last_attempt = Some(self.attempts + 1);
        self.prefer_other_targets(now);
    }

    /// Frees the permit. The next poll says whether there is another attempt.
    pub fn failed(&mut self, permit: KeyPermit, failure: Failure, usage: Option<Usage>, now: Time) {
        let mut reading = ErrorDiagnosis::default();
        if let Verdict::Repairable(repair) = failure.verdict {
            let has_limit = self
                .states
                .iter()
                .any(|state| state.demand.max_output.is_some());
            reading.diagnosis = Diagnosis::for_this_request(rule_for(repair, has_limit));
        }
        self.failed_with_diagnosis(permit, failure, reading, usage, now);
    }

    /// As [`Self::failed`], for an error that has been read beside the request.
    pub fn failed_with_diagnosis(
        &mut self,
        permit: KeyPermit,
        failure: Failure,
        reading: ErrorDiagnosis,
        usage: Option<Usage>,
        now: Time,
    ) {
        let ErrorDiagnosis {
            complaint,
            diagnosis,
            was_translated,
        } = reading;
        let lacks = diagnosis == Diagnosis::Lacks;
        let Some(state) = self.states.get_mut(self.current) else {
            return;
        };
        // A repair is nobody's fault, and uses up none of `max_attempts`.
        if let Diagnosis::Repair(repairs) = diagnosis
            && state.repairs.add(complaint, repairs)
        {
            state.demand.prefer_key = Some(permit.key().fingerprint);
            state.note_failure(failure, permit.key());
            settle_as_invalid(permit, usage, now);
            return self.uncount_attempt();
        }
        let is_invalid = matches!(failure.verdict, Verdict::Invalid | Verdict::Repairable(_));
        let is_outage = matches!(
            failure.verdict,
            Verdict::Transient { .. } | Verdict::Timeout
        );
        let may_be_ours = was_translated || self.counted.failed_over > 0 || self.current > 0;
        if let Some(first) = self.first_invalid.take_if(|_| is_invalid || is_outage) {
            self.refusal = Some(*first);
        } else if is_invalid && lacks {
            self.states[self.current].rule_out(failure.fault);
        } else if is_invalid && may_be_ours {
            self.states[self.current].closed = true;
            self.first_invalid = Some(failure.fault.into());
        } else {
            return self.plan_after(permit, failure, usage, now);
        }
        settle_as_invalid(permit, usage, now);
    }

    fn plan_after(
        &mut self,
        mut permit: KeyPermit,
        failure: Failure,
        usage: Option<Usage>,
        now: Time,
    ) {
        let is_last = self.is_last(self.current);
        let Some(state) = self.states.get_mut(self.current) else {
            return;
        };
        let Failure { verdict, ref fault } = failure;
        permit.settle(
            CallOutcome {
                verdict,
                usage,
                fault: Some(fault),
                repeat: state.faults > 0,
            },
            now,
        );
        if !state.plan_after(verdict, permit.key(), is_last, now) {
            self.refusal = Some(fault.clone());
        }
        state.note_failure(failure, permit.key());
    }

    /// A pooled connection was dead. That is nobody's fault, and uses up none of `max_attempts`.
    /// It still counts against the limits, since the provider may have seen the request.
    pub fn stale(&mut self, permit: KeyPermit, now: Time) {
        if self.note_unanswered() {
            return self.take_back(permit, now);
        }
        let fault = explain::always_stale(&permit.provider().name);
        self.failed(
            permit,
            Failure {
                verdict: Verdict::Transient { wait: None },
                fault,
            },
            None,
            now,
        );
        self.close_unanswering();
    }

    /// The latest attempt's connection was closed without a reply. Returns whether its target may
    /// be sent the request again.
    pub fn note_unanswered(&mut self) -> bool {
        let provider = self
            .states
            .get(self.current)
            .map(|state| state.target.provider.name.clone());
        self.unanswered.extend(provider);
        !self.close_unanswering()
    }

    /// Closes the targets that may not be sent the request again, as their provider has left it
    /// unanswered too often. Returns whether the current one is among them.
    fn close_unanswering(&mut self) -> bool {
        let Some(provider) = self.unanswered.last() else {
            return false;
        };
        let sends = self
            .unanswered
            .iter()
            .filter(|name| *name == provider)
            .count();
        let is_its = |state: &TargetState| state.target.provider.name == *provider;
        // The last send is kept for another of its models, as only this one may be broken.
        let is_kept = sends + 1 == MOST_UNANSWERED
            && self
                .states
                .iter()
                .any(|state| is_its(state) && state.is_untried());
        for (index, state) in self
            .states
            .iter_mut()
            .enumerate()
            .filter(|(_, state)| is_its(state))
        {
            state.closed |= sends >= MOST_UNANSWERED || (is_kept && index == self.current);
        }
        sends >= MOST_UNANSWERED || is_kept
    }

    /// Whether the permit's key may still get a new access token: each gets one. In a fleet it gets
    /// two, as the first may be another gateway's, and revoked as well.
    pub fn may_renew(&self, permit: &KeyPermit) -> bool {
        let state = self.states.get(self.current);
        let key = permit.key().fingerprint;
        let most = if self.admission.arbiter().is_some() {
            2
        } else {
            1
        };
        state.is_some_and(|state| state.renewed.iter().filter(|it| **it == key).count() < most)
    }

    /// The key's access token was refused, and it is to be tried with a new one. That uses up
    /// none of `max_attempts`.
    pub fn renewed(&mut self, permit: KeyPermit, now: Time) {
        if let Some(state) = self.states.get_mut(self.current) {
            state.renewed.push(permit.key().fingerprint);
            state.demand.prefer_key = Some(permit.key().fingerprint);
        }
        self.take_back(permit, now);
    }

    /// The permit's key has no access token just now, so a retry takes another key, if one is left.
    pub fn try_other_keys(&mut self, permit: &KeyPermit) {
        if let Some(state) = self.states.get_mut(self.current)
            && state.demand.avoid.len() + 1 < permit.provider().keys.len()
        {
            state.demand.avoid.insert(permit.key().fingerprint);
        }
    }

    /// Rules out the target of a permit with which nothing was sent.
    pub fn unsuitable(&mut self, permit: KeyPermit, why: Fault, now: Time) {
        self.take_back(permit, now);
        if let Some(state) = self.states.get_mut(self.current) {
            state.rule_out(why);
        }
    }

    /// After a failure in mid-answer: looks for a target for the rest, another one if it can.
    pub fn resume(&mut self, demand_tokens: u64, now: Time) {
        self.waiting.resume(now);
        self.last_attempt = None;
        if let Some(state) = self.states.get_mut(self.current) {
            // A stall closes a target to retries, but it is still the last hope for a resume.
            let stalled = state
                .failure
                .as_ref()
                .is_some_and(|(it, _)| it.verdict == Verdict::Timeout);
            if stalled && state.faults == 0 {
                state.closed = false;
                state.faults = 1;
            }
        }
        self.prefer_other_targets(now);
        self.states
            .iter_mut()
            .for_each(|state| state.demand.input_tokens = demand_tokens);
    }

    fn prefer_other_targets(&mut self, now: Time) {
        let last_rank = self.states.last().map_or(0, |state| state.rank);
        if let Some(state) = self.states.get_mut(self.current) {
            state.rank = last_rank + 1;
        }
        self.states.sort_by_key(|state| state.rank);
        self.current = self.states.len().saturating_sub(1);
        self.leave_queues(now);
    }

    fn take_back(&mut self, mut permit: KeyPermit, now: Time) {
        permit.settle(CallOutcome::CANCELLED, now);
        self.uncount_attempt();
    }

    fn uncount_attempt(&mut self) {
        self.attempts = self.attempts.saturating_sub(1);
        if let Some(state) = self.states.get_mut(self.current) {
            state.attempts = state.attempts.saturating_sub(1);
        }
    }
}

/// Settles a call whose request may be at fault, so that it counts toward no breaker.
fn settle_as_invalid(mut permit: KeyPermit, usage: Option<Usage>, now: Time) {
    let outcome = CallOutcome {
        verdict: Verdict::Invalid,
        usage,
        ..CallOutcome::CANCELLED
    };
    permit.settle(outcome, now);
}
