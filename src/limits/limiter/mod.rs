//! The limiter: one owner's scopes and the requests that wait for them, behind one lock.
//!
//! A call is reserved, sent and settled. [`dispatch`] decides whose turn it is, and [`accounting`]
//! counts each of those steps in every scope of the call.

mod accounting;
mod dispatch;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use parking_lot::Mutex;

use super::arbiter::Arbiter;
use super::blocked::Blocked;
use super::queue::{FairQueue, LineStatus, QueueEntry, Ticket};
use super::scope_set::{Reservation, ScopeSet};
use super::shared::{LockedLimiter, Peer, SharedScopes};
use super::time::{Clock, Time};

/// What all of a process's limiters have in common.
pub struct LimiterContext {
    /// Lets a guard settle when it is dropped, where no caller can hand it the time.
    pub clock: Arc<dyn Clock>,
    /// Set, if at all, before the first request.
    pub arbiter: OnceLock<Arc<dyn Arbiter>>,
}

pub struct Limiter<S: ScopeSet> {
    state: Mutex<LimiterState<S>>,
    clock: Arc<dyn Clock>,
}

/// What a [`Limiter`]'s lock guards.
pub struct LimiterState<S: ScopeSet> {
    pub scopes: S,
    context: Arc<LimiterContext>,
    /// The way back in, for an arbiter's answer.
    limiter: Weak<Limiter<S>>,
    queue: FairQueue,
    /// The requests in `queue`.
    waiters: HashMap<Ticket, QueuedRequest<S>>,
    /// Requests that have left the queue with room, which the arbiter has yet to grant.
    claiming: HashMap<Ticket, (QueuedRequest<S>, Reservation<S::Choice>)>,
    /// For requests that have left the queue, and have yet to be polled.
    answers: HashMap<Ticket, Result<Reservation<S::Choice>, Blocked>>,
    /// Called once the lock is released.
    to_wake: Vec<Waker>,
    paused_for: Vec<Peer>,
    /// The number of the last call.
    serial: u64,
    /// The latest time seen. Threads read the clock before they get the lock, so out of order.
    now: Time,
}

struct QueuedRequest<S: ScopeSet> {
    entry: QueueEntry,
    demand: S::Demand,
    /// What it was last told: when to ask again, and until when it is certain to be blocked.
    told: Option<(Time, Option<Time>)>,
    /// `None` while the request is awake.
    waker: Option<Waker>,
}

impl<S: ScopeSet> Limiter<S> {
    pub fn new(scopes: S, context: &Arc<LimiterContext>) -> Arc<Self> {
        Arc::new_cyclic(|limiter| Self {
            state: Mutex::new(LimiterState {
                scopes,
                context: context.clone(),
                limiter: limiter.clone(),
                queue: FairQueue::default(),
                waiters: HashMap::new(),
                claiming: HashMap::new(),
                answers: HashMap::new(),
                to_wake: Vec::new(),
                paused_for: Vec::new(),
                serial: 0,
                now: Time::default(),
            }),
            clock: context.clock.clone(),
        })
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Changes the state, and hands any room that this makes to the requests that wait.
    pub fn change<T>(&self, now: Time, change: impl FnOnce(&mut LimiterState<S>) -> T) -> T {
        self.lock(now, |state| {
            let result = change(state);
            state.announce();
            state.dispatch();
            result
        })
    }

    pub fn change_now<T>(&self, change: impl FnOnce(&mut LimiterState<S>) -> T) -> T {
        self.change(self.now(), change)
    }

    pub(super) fn lock<T>(&self, now: Time, act: impl FnOnce(&mut LimiterState<S>) -> T) -> T {
        let mut state = self.state.lock();
        let now = state.now.max(now);
        state.now = now;
        state.scopes.on_time(now);
        let result = act(&mut state);
        let wakers = std::mem::take(&mut state.to_wake);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        result
    }
}

impl<S: ScopeSet> LimiterState<S> {
    pub fn lines(&self) -> impl Iterator<Item = LineStatus> {
        self.queue.lines()
    }

    /// Has every request that waits be polled again, as its terms may have changed.
    pub fn wake_all(&mut self) {
        let wakers = self.waiters.values_mut().filter_map(|it| it.waker.take());
        self.to_wake.extend(wakers);
    }

    fn announce(&mut self) {
        if self.scopes.has_announcements()
            && let Some(arbiter) = self.context.arbiter.get().cloned()
        {
            arbiter.announce(self);
        }
    }
}

impl<S: ScopeSet> LockedLimiter for LimiterState<S> {
    fn scopes(&mut self) -> &mut dyn SharedScopes {
        &mut self.scopes
    }

    fn now(&self) -> Time {
        self.now
    }

    fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    fn pause_for(&mut self, peer: Peer, is_paused: bool) {
        self.paused_for.retain(|other| *other != peer);
        self.paused_for.extend(is_paused.then_some(peer));
    }

    fn take_turn(&mut self) {
        let paused_for = std::mem::take(&mut self.paused_for);
        self.dispatch();
        self.paused_for = paused_for;
    }
}
