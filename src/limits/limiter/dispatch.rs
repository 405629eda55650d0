//! Handing room to the requests that wait.
//!
//! Room is reserved for a waiter before it is woken, so no newcomer can slip in ahead of it. Only
//! the first of each line keeps a timer. The others sleep until they are served or come first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;
use std::task::Waker;

use super::{LimiterState, QueuedRequest};
use crate::limits::blocked::{Blocked, Cause};
use crate::limits::queue::{FairQueue, LineId, QueueEntry, Ticket};
use crate::limits::scope_set::{Earmarks, Reservation, ScopeSet};
use crate::limits::time::Time;

type Attempted<S> = Result<Reservation<<S as ScopeSet>::Choice>, Blocked>;

impl<S: ScopeSet> LimiterState<S> {
    /// Finds room for a request that isn't queued. After a waitable block, it is.
    pub fn arrive(&mut self, ticket: Ticket, demand: &S::Demand, waker: &Waker) -> Attempted<S> {
        let line = self.scopes.line(demand)?;
        let tried = if self.queue.is_empty() {
            self.reserve(line, demand, &mut Earmarks::default())
                .map(Some)
        } else {
            self.scopes.precheck(line, demand).map(|()| None)
        };
        match tried {
            Ok(Some(mut call)) => {
                if !self.claim(&mut call, ticket, S::IS_FIRST_STAGE) {
                    return Ok(call);
                }
                let waiter = self.new_waiter(line, ticket, demand);
                self.claiming.insert(ticket, (waiter, call));
            }
            Err(blocked) if !blocked.is_waitable() => return Err(blocked),
            _ => self.add_waiter(self.new_waiter(line, ticket, demand), FairQueue::join),
        }
        self.poll(ticket, waker)
    }

    /// Finds room for a queued request, which stays queued after a waitable block.
    pub fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Attempted<S> {
        if let Some(waiter) = self.waiters.get_mut(&ticket) {
            waiter.waker = None;
            self.dispatch();
        }
        if let Some(answer) = self.answers.remove(&ticket) {
            return answer;
        }
        if let Some((waiter, _)) = self.claiming.get_mut(&ticket) {
            waiter.waker = Some(waker.clone());
            return Err(Blocked::busy(Cause::Claiming));
        }
        let blocked = self.what_blocks(ticket);
        let blocked = blocked.unwrap_or(Blocked::busy(Cause::Turn));
        if let Some(waiter) = self.waiters.get_mut(&ticket) {
            waiter.waker = Some(waker.clone());
            waiter.told = Some(timer(&blocked));
        }
        Err(blocked)
    }

    /// Changes what a queued request asks for, and keeps its place.
    pub fn replace_demand(&mut self, ticket: Ticket, demand: &S::Demand) {
        let claiming = self.claiming.get_mut(&ticket).map(|(waiter, _)| waiter);
        if let Some(waiter) = self.waiters.get_mut(&ticket).or(claiming) {
            waiter.demand.clone_from(demand);
        }
    }

    /// Takes a request out of the queue, and gives back any room that was reserved for it.
    pub fn leave(&mut self, ticket: Ticket) {
        let claimed = self.claiming.remove(&ticket).map(|(_, call)| Ok(call));
        if let Some(Ok(mut call)) = self.answers.remove(&ticket).or(claimed) {
            self.settle(&mut call, S::CANCELLED);
        }
        self.remove_waiter(ticket, false);
    }

    /// The arbiter has answered the claim for call `serial`.
    pub(super) fn answer_claim(&mut self, ticket: Ticket, serial: u64, is_granted: bool) {
        let Entry::Occupied(entry) = self.claiming.entry(ticket) else {
            return;
        };
        // The request may have left, and come again with another claim.
        if entry.get().1.serial != serial {
            return;
        }
        let (mut waiter, mut call) = entry.remove();
        self.to_wake.extend(waiter.waker.take());
        if is_granted {
            self.answers.insert(ticket, Ok(call));
        } else {
            self.settle(&mut call, S::CANCELLED);
            self.add_waiter(waiter, FairQueue::put_back);
        }
    }

    /// Serves every waiter for which there is room, in turn.
    pub fn dispatch(&mut self) {
        if self.queue.is_empty() {
            return;
        }
        self.queue.begin_round();
        let mut earmarks = Earmarks::default();
        let mut heads: BinaryHeap<_> = self.queue.heads().map(Reverse).collect();
        while let Some(Reverse((turn, ticket))) = heads.pop() {
            let Some(waiter) = self.waiters.get(&ticket) else {
                continue;
            };
            let line = waiter.entry.line;
            let demand = waiter.demand.clone();
            // If its party has just been served in another line, it ranks lower now.
            if self.queue.head(line) == Some((turn, ticket)) {
                match self.reserve(line.number, &demand, &mut earmarks) {
                    Err(blocked) if blocked.is_waitable() => {
                        self.block_head(ticket, blocked);
                        if !blocked.is_share() {
                            continue;
                        }
                    }
                    answer => self.serve(ticket, answer),
                }
            }
            heads.extend(self.queue.head(line).map(Reverse));
        }
    }

    fn serve(&mut self, ticket: Ticket, mut answer: Attempted<S>) {
        let is_claimed = answer
            .as_mut()
            .is_ok_and(|call| self.claim(call, ticket, false));
        match (self.remove_waiter(ticket, answer.is_ok()), answer) {
            (Some(waiter), Ok(call)) if is_claimed => {
                self.claiming.insert(ticket, (waiter, call));
            }
            (waiter, answer) => {
                self.to_wake.extend(waiter.and_then(|waiter| waiter.waker));
                self.answers.insert(ticket, answer);
            }
        }
    }

    /// Records what blocks the first of a line, and wakes it if it must set its timer anew.
    fn block_head(&mut self, ticket: Ticket, blocked: Blocked) {
        let Some(waiter) = self.waiters.get_mut(&ticket) else {
            return;
        };
        self.queue.block(&waiter.entry, blocked);
        if waiter.told != Some(timer(&blocked)) {
            self.to_wake.extend(waiter.waker.take());
        }
    }

    fn what_blocks(&mut self, ticket: Ticket) -> Option<Blocked> {
        let QueuedRequest { entry, demand, .. } = self.waiters.get(&ticket)?;
        let (first, blocked) = self.queue.what_blocks(entry)?;
        if first == ticket {
            return Some(blocked);
        }
        let first = &self.waiters.get(&first)?.demand;
        let blocked = self.scopes.blocked_behind(demand, first, blocked);
        let ahead = self.queue.ahead_of(entry);
        Some(Blocked {
            recheck: Time::NEVER,
            backlog: self.scopes.drain_time(entry.line.number, &blocked, ahead),
            ..blocked
        })
    }

    fn new_waiter(&self, line: usize, ticket: Ticket, demand: &S::Demand) -> QueuedRequest<S> {
        QueuedRequest {
            entry: QueueEntry {
                line: LineId {
                    number: line,
                    pin: S::pin(demand),
                },
                party: S::party(demand),
                ticket,
                cost: self.scopes.expected(line, demand),
            },
            demand: demand.clone(),
            told: None,
            waker: None,
        }
    }

    fn add_waiter(&mut self, waiter: QueuedRequest<S>, enqueue: fn(&mut FairQueue, &QueueEntry)) {
        enqueue(&mut self.queue, &waiter.entry);
        self.scopes.on_line(waiter.entry.line.number, true);
        self.waiters.insert(waiter.entry.ticket, waiter);
    }

    fn remove_waiter(&mut self, ticket: Ticket, is_served: bool) -> Option<QueuedRequest<S>> {
        let waiter = self.waiters.remove(&ticket)?;
        let line = waiter.entry.line.number;
        self.queue.remove(&waiter.entry, is_served);
        self.scopes.on_line(line, self.queue.has_line(line));
        Some(waiter)
    }
}

/// What of a block decides when its request must wake.
fn timer(blocked: &Blocked) -> (Time, Option<Time>) {
    (blocked.recheck, blocked.firm.then_some(blocked.until))
}
