//! One request's failover: where to go next, when to wait, and when to give up.

mod outcomes;
mod parts;

use std::collections::HashSet;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::search::{Round, Search};
use super::strategy::Learner;
use super::target_state::TargetState;
use super::waiting::{NoWait, Wait, Waiting};
use super::{Demand, Plan, Target, explain, fit};
use crate::config::{Config, Provider, RoutePolicy, Timeouts};
use crate::limits::{AWAIT_CLAIM, Blocked, Party, Time, WaitReason};
use crate::pool::{Admission, AdmissionTotals, KeyPermit, Requester, TargetDemand};
use crate::wire::{Complaint, Diagnosis, Fault, Rule};

pub enum NextStep {
    Go(Go),
    /// Poll again then, or when the waker fires.
    Wait(Time),
    Refuse(Fault),
}

pub struct Go {
    pub target: Target,
    pub permit: KeyPermit,
    /// No target is left to fall back on.
    pub last_target: bool,
    /// To be applied to the request for this target.
    pub repairs: Vec<Rule>,
}

/// What was made of an error that may be about the request.
#[derive(Default)]
pub struct ErrorDiagnosis {
    pub complaint: Complaint,
    pub diagnosis: Diagnosis,
    /// keyweir wrote the request, so the fault may be keyweir's.
    pub was_translated: bool,
}

/// Dropping it leaves the queue.
pub struct Failover {
    admission: Arc<Admission>,
    policy: RoutePolicy,
    /// In order of preference.
    states: Vec<TargetState>,
    /// The target of the latest attempt.
    current: usize,
    attempts: u32,
    /// The provider of each send whose connection was closed without a reply.
    unanswered: Vec<Arc<str>>,
    /// After an empty answer: the number of the one attempt that may follow it.
    last_attempt: Option<u32>,
    /// A 400 after which one further target is tried. The client gets it if that fails too.
    first_invalid: Option<Box<Fault>>,
    /// What ends the request, once that is certain.
    refusal: Option<Fault>,
    /// A target, and the room that a look ahead found on it.
    early: Option<Box<(usize, KeyPermit)>>,
    waiting: Waiting,
    /// Only on a route that chooses its order.
    learner: Option<Box<Learner>>,
    counted: AdmissionTotals,
}

impl Failover {
    pub fn new(
        admission: Arc<Admission>,
        config: &Config,
        plan: Plan,
        demand: Demand,
        now: Time,
    ) -> Self {
        let ticket = admission.tickets(plan.targets.len());
        let conversation = demand.cached_conversation();
        // Among equals, a conversation draws the same lot each turn, and so finds its cache.
        let seed = conversation.unwrap_or(ticket ^ now.unix().as_secs().rotate_left(32));
        let requester = Requester::new(&demand.client, demand.conversation.unwrap_or(ticket));
        let party = Party {
            client: demand.client.clone(),
            class: demand.class,
        };
        let mut states = Vec::with_capacity(plan.targets.len());
        for (index, target) in plan.targets.iter().enumerate() {
            let worst_cost = target
                .provider
                .has_budget()
                .then(|| target.worst_cost(&demand));
            let demand = TargetDemand {
                party: party.clone(),
                has_rivals: demand.has_rivals,
                requester,
                model: target.model.clone(),
                input_tokens: demand.input_tokens,
                max_output: demand.max_output.map(|it| demand.for_all_choices(it)),
                worst_cost: worst_cost.flatten().unwrap_or(0),
                conversation,
                prefer_key: demand.prefer_key,
                avoid: Default::default(),
                pin: None,
                oversize: false,
                last_resort: false,
                any_key: false,
            };
            let slot = admission.queue_slot(&target.provider, ticket + index as u64);
            states.push(TargetState::new(
                index,
                plan.standing(index, seed).0,
                target.clone(),
                demand,
                slot,
            ));
            if let (Some(None), Some(state)) = (worst_cost, states.last_mut()) {
                state.rule_out(explain::unpriced(target));
            }
        }
        if let Some(prompt) = &demand.prompt {
            fit::screen(&mut states, prompt, demand.max_output);
        }
        let lot = |state: &TargetState| plan.standing(state.index, seed).1;
        states.sort_by(|a, b| a.rank.cmp(&b.rank).then_with(|| lot(a).total_cmp(&lot(b))));
        Self {
            admission,
            learner: Learner::new(&plan, &demand),
            policy: plan.policy,
            states,
            current: 0,
            attempts: 0,
            unanswered: Vec::new(),
            last_attempt: None,
            first_invalid: None,
            refusal: None,
            early: None,
            waiting: Waiting::new(config, party, demand.body_bytes, demand.is_stream, now),
            counted: AdmissionTotals::default(),
        }
    }

    /// Keeps the request from the keys that lack its stored state, whose fingerprints `unfit` gives.
    pub fn pin(&mut self, unfit: impl Fn(&Provider) -> HashSet<u64>) {
        for state in &mut self.states {
            let unfit = unfit(&state.target.provider);
            state.demand.pin = unfit.iter().copied().reduce(u64::wrapping_add);
            state.demand.avoid.extend(unfit);
        }
    }

    /// Those that count toward `max_attempts`.
    #[cfg(test)]
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    pub fn has_attempts_left(&self) -> bool {
        self.attempts_left() > 0
    }

    fn attempts_left(&self) -> u32 {
        self.last_attempt
            .unwrap_or(self.policy.max_attempts)
            .saturating_sub(self.attempts)
    }

    /// How long it has waited in all.
    pub fn queued(&self, now: Time) -> Duration {
        self.waiting.total(now)
    }

    /// What it has waited for. Call this once no attempt can follow.
    pub fn take_waits(&mut self, now: Time) -> Vec<Wait> {
        self.waiting.take_log(now)
    }

    /// Has the request wait for a limit of its own client or team, which is named `owner`. Says when
    /// to ask again.
    pub fn wait_for_client(
        &mut self,
        blocked: &Blocked,
        owner: &Arc<str>,
        timeouts: &Timeouts,
        now: Time,
        waker: &Waker,
    ) -> Result<Time, NoWait> {
        self.waiting.count(now);
        let deadline = self.waiting.deadline(timeouts, now);
        if !blocked.is_waitable() || blocked.outlasts(deadline) || now >= deadline {
            self.waiting.end(now);
            return Err(NoWait::TooLong);
        }
        let reason = WaitReason::new(blocked, owner, None);
        let until = blocked.recheck.min(deadline);
        let wake = self
            .waiting
            .wait(&self.admission, reason, until, now, waker)?;
        self.count(true, false, false);
        Ok(wake)
    }

    /// Asks for room before the request may use it. The next poll has the answer.
    pub fn look_ahead(&mut self, now: Time, waker: &Waker) {
        if self.early.is_none() {
            match self.search(self.policy.patience, now, waker) {
                Round::Go(index, permit) => self.early = Some(Box::new((index, permit))),
                Round::Claiming => {}
                Round::Wait(..) | Round::Hopeless => self.leave_queues(now),
            }
        }
    }

    /// Gives back what [`Self::look_ahead`] found, as the request may not go after all.
    pub fn stand_back(&mut self, now: Time) {
        self.early = None;
        self.leave_queues(now);
    }

    /// Says what to do next. After `Go`, report how the permit ended before polling again.
    pub fn poll(&mut self, now: Time, waker: &Waker) -> NextStep {
        if let Some(fault) = &self.refusal {
            return NextStep::Refuse(fault.clone());
        }
        if let Some((index, permit)) = self.early.take().map(|early| *early) {
            return self.go(index, permit, now);
        }
        let fault = match self.search(self.policy.patience, now, waker) {
            Round::Go(index, permit) => return self.go(index, permit, now),
            Round::Claiming => return NextStep::Wait(now + AWAIT_CLAIM),
            Round::Hopeless => explain::give_up(&self.states, now),
            Round::Wait(until, reason) => {
                if let Ok(wake) = self
                    .waiting
                    .wait(&self.admission, reason, until, now, waker)
                {
                    let paced = self
                        .states
                        .iter()
                        .any(|state| state.blocked.is_some_and(|it| it.is_waitable()));
                    self.count(paced, false, false);
                    return NextStep::Wait(wake);
                }
                // With no room in the queue, a target that is free now is better than none.
                match self.search(Duration::ZERO, now, waker) {
                    Round::Go(index, permit) => return self.go(index, permit, now),
                    Round::Claiming => {
                        self.policy.patience = Duration::ZERO;
                        return NextStep::Wait(now + AWAIT_CLAIM);
                    }
                    _ => explain::queue_is_full(explain::give_up(&self.states, now)),
                }
            }
        };
        self.leave_queues(now);
        self.waiting.end(now);
        let fault = self.first_invalid.take().map_or(fault, |first| *first);
        NextStep::Refuse(self.refusal.insert(fault).clone())
    }

    fn search(&mut self, patience: Duration, now: Time, waker: &Waker) -> Round {
        self.waiting.count(now);
        let attempts_left = self.attempts_left() as usize;
        Search {
            attempts_left,
            waiting: &self.waiting,
            patient_until: self.waiting.patient_until(patience, now),
            now,
            waker,
        }
        .run(&mut self.states)
    }

    fn go(&mut self, index: usize, permit: KeyPermit, now: Time) -> NextStep {
        self.leave_queues(now);
        self.waiting.end(now);
        self.waiting.note_attempt();
        let first_rank = self
            .states
            .iter()
            .find(|state| state.unsuitable.is_none())
            .map(|state| state.rank);
        let moved = self.attempts > 0 && index != self.current;
        let last_target = self.is_last(index) || self.attempts_left() <= 1;
        if self.first_invalid.is_some() {
            let others = self
                .states
                .iter_mut()
                .enumerate()
                .filter(|(other, _)| *other != index);
            others.for_each(|(_, state)| state.closed = true);
        }
        self.current = index;
        self.attempts += 1;
        let state = &mut self.states[index];
        state.attempts += 1;
        state.blocked = None;
        state.pause = None;
        if !Arc::ptr_eq(&state.target.provider, permit.provider()) {
            state.target = Target::new(permit.provider(), state.target.model.clone());
        }
        let new_key = state
            .failure
            .as_ref()
            .is_some_and(|(_, key)| *key != permit.key().fingerprint);
        let rotated = new_key || permit.is_rotated();
        let failed_over = moved || first_rank != Some(state.rank);
        let go = Go {
            target: state.target.clone(),
            permit,
            last_target,
            repairs: state.repairs.rules(),
        };
        self.count(false, rotated, failed_over);
        NextStep::Go(go)
    }

    fn is_last(&self, index: usize) -> bool {
        self.states.iter().skip(index + 1).all(|state| state.closed)
    }

    fn leave_queues(&mut self, now: Time) {
        self.states
            .iter_mut()
            .for_each(|state| state.slot.leave(now));
    }

    /// Adds to the totals, in each of which a request counts once.
    fn count(&mut self, paced: bool, rotated: bool, failed_over: bool) {
        let once = |happened: bool, counted: &mut u64| {
            u64::from(happened && std::mem::replace(counted, 1) == 0)
        };
        self.admission.count(AdmissionTotals {
            paced: once(paced, &mut self.counted.paced),
            rotated: once(rotated, &mut self.counted.rotated),
            failed_over: once(failed_over, &mut self.counted.failed_over),
        });
    }
}
