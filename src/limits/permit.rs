//! The two guards through which a request uses a limiter. Dropping either gives back what it holds,
//! so a client that hangs up leaks nothing.

use std::sync::Arc;
use std::task::Waker;

use super::blocked::Blocked;
use super::limiter::Limiter;
use super::queue::Ticket;
use super::scope_set::{Reservation, ScopeSet};
use super::time::Time;

/// One request's place in a limiter's queue, which it takes only if it has to wait.
pub struct QueueSlot<S: ScopeSet> {
    limiter: Arc<Limiter<S>>,
    ticket: Ticket,
    is_queued: bool,
}

impl<S: ScopeSet> QueueSlot<S> {
    pub fn new(limiter: Arc<Limiter<S>>, ticket: Ticket) -> Self {
        Self {
            limiter,
            ticket,
            is_queued: false,
        }
    }

    /// Asks for room. After a waitable block the request is queued with this `demand`, and should
    /// ask again at the block's `recheck`, or when `waker` fires.
    pub fn acquire(
        &mut self,
        demand: &S::Demand,
        waker: &Waker,
        now: Time,
    ) -> Result<Permit<S>, Blocked> {
        let answer = self.limiter.lock(now, |state| {
            let mut call = if self.is_queued {
                state.poll(self.ticket, waker)?
            } else {
                state.arrive(self.ticket, demand, waker)?
            };
            if S::IS_FIRST_STAGE {
                state.send(&mut call);
                state.dispatch();
            }
            Ok(call)
        });
        self.is_queued = answer.as_ref().is_err_and(Blocked::is_waitable);
        answer.map(|call| Permit {
            limiter: self.limiter.clone(),
            call,
            is_settled: false,
        })
    }

    pub fn is_queued(&self) -> bool {
        self.is_queued
    }

    /// Changes what the request asks for while it waits, and keeps its place.
    pub fn replace_demand(&self, demand: &S::Demand, now: Time) {
        self.limiter
            .lock(now, |state| state.replace_demand(self.ticket, demand));
    }

    pub fn leave(&mut self, now: Time) {
        if std::mem::take(&mut self.is_queued) {
            self.limiter.change(now, |state| state.leave(self.ticket));
        }
    }
}

impl<S: ScopeSet> Drop for QueueSlot<S> {
    fn drop(&mut self) {
        if self.is_queued {
            self.leave(self.limiter.now());
        }
    }
}

/// The room for one call. Dropping it settles the call as cancelled.
pub struct Permit<S: ScopeSet> {
    limiter: Arc<Limiter<S>>,
    call: Reservation<S::Choice>,
    is_settled: bool,
}

impl<S: ScopeSet> Permit<S> {
    pub fn choice(&self) -> &S::Choice {
        &self.call.choice
    }

    pub fn choice_mut(&mut self) -> &mut S::Choice {
        &mut self.call.choice
    }

    /// The connection is up, and the call leaves now.
    pub fn sent(&mut self, now: Time) {
        self.progress(now, |_, _| {});
    }

    /// Tells the scope set of a step that the call has made, which shows that it was sent.
    pub fn progress(&mut self, now: Time, step: impl FnOnce(&mut S, &mut Reservation<S::Choice>)) {
        if !self.is_settled {
            self.limiter.change(now, |state| {
                state.send(&mut self.call);
                step(&mut state.scopes, &mut self.call);
            });
        }
    }

    /// Replaces what was reserved by what the call used. Only the first settlement counts.
    pub fn settle(&mut self, outcome: S::Outcome<'_>, now: Time) {
        if !std::mem::replace(&mut self.is_settled, true) {
            self.limiter
                .change(now, |state| state.settle(&mut self.call, outcome));
        }
    }
}

impl<S: ScopeSet> Drop for Permit<S> {
    fn drop(&mut self) {
        if !self.is_settled {
            self.settle(S::CANCELLED, self.limiter.now());
        }
    }
}
