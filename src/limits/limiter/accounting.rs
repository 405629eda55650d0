//! Counting each step of a call in all of its scopes at once, and at the arbiter.

use super::LimiterState;
use crate::limits::blocked::{Blocked, Cause, Check};
use crate::limits::queue::Ticket;
use crate::limits::scope_set::{Earmarks, Reservation, ScopeSet};
use crate::limits::totals::ScopeClaim;

impl<S: ScopeSet> LimiterState<S> {
    /// Takes room for `demand` from every limit, or from none.
    pub(super) fn reserve(
        &mut self,
        line: usize,
        demand: &S::Demand,
        earmarks: &mut Earmarks,
    ) -> Result<Reservation<S::Choice>, Blocked> {
        let turn = self.check_pause(line);
        let (choice, cost) = self.scopes.choose(line, demand, earmarks, turn)?;
        self.serial += 1;
        for limited in self.scopes.limited(&choice) {
            limited.scope.reserve(self.serial, cost, self.now);
        }
        let call = Reservation {
            serial: self.serial,
            cost,
            sent: None,
            claim: None,
            choice,
        };
        self.scopes.on_reserved(&call, demand);
        Ok(call)
    }

    fn check_pause(&mut self, line: usize) -> Check {
        let is_paused = !self.paused_for.is_empty() && self.context.arbiter.get().is_none();
        if is_paused && self.scopes.is_limited(line) {
            return Err(Blocked::busy(Cause::Turn));
        }
        Ok(())
    }

    /// Asks the arbiter for the call's room, if it is under a shared limit. Returns whether it did.
    /// A claim that `may_wait` goes out with the next one.
    pub(super) fn claim(
        &mut self,
        call: &mut Reservation<S::Choice>,
        ticket: Ticket,
        may_wait: bool,
    ) -> bool {
        let Some(arbiter) = self.context.arbiter.get() else {
            return false;
        };
        let calendar = S::calendar(&call.choice);
        let claims: Vec<_> = self
            .scopes
            .limited(&call.choice)
            .map(|limited| (limited.level, limited.claim(call.cost, calendar, self.now)))
            .filter(|(_, claim)| !claim.is_empty())
            .collect();
        if claims.is_empty() {
            return false;
        }
        let owner = self.scopes.owner();
        let named = claims.into_iter().map(|(level, claim)| ScopeClaim {
            scope: arbiter.scope_name(&owner, &self.scopes.scope_id(&call.choice, level)),
            ..claim
        });
        let limiter = self.limiter.clone();
        let serial = call.serial;
        let answer = Box::new(move |is_granted| {
            if let Some(limiter) = limiter.upgrade() {
                limiter.change_now(|state| state.answer_claim(ticket, serial, is_granted));
            }
        });
        call.claim = Some(if may_wait {
            arbiter.claim_with_next(named.collect(), answer)
        } else {
            arbiter.claim(named.collect(), answer)
        });
        true
    }

    /// The call leaves now, unless it already has.
    pub fn send(&mut self, call: &mut Reservation<S::Choice>) {
        if call.sent.is_some() {
            return;
        }
        call.sent = Some(self.now);
        let calendar = S::calendar(&call.choice);
        for limited in self.scopes.limited(&call.choice) {
            limited.scope.meter.send(call.cost, calendar, self.now);
        }
        if let Some((arbiter, claim)) = self.context.arbiter.get().zip(call.claim) {
            arbiter.sent(claim);
        }
        self.scopes.on_sent(call);
    }

    /// Replaces what was reserved by what the call used. A call that was never sent used nothing.
    pub fn settle(&mut self, call: &mut Reservation<S::Choice>, outcome: S::Outcome<'_>) {
        if S::is_success(&outcome) {
            self.send(call);
        }
        let used = self.scopes.used(call, &outcome);
        let calendar = S::calendar(&call.choice);
        for limited in self.scopes.limited(&call.choice) {
            let counts_spend = limited.counts_spend();
            let scope = limited.scope;
            match call.sent {
                Some(sent) => scope
                    .meter
                    .settle(call.cost, used, sent, calendar, self.now),
                None => scope.meter.refund(call.cost),
            }
            if counts_spend {
                scope.add_spend(used.dollars, self.now);
            }
            scope.end_call(call.serial);
        }
        self.scopes.on_settled(call, outcome);
        // Others must learn of a cooldown before they learn that the slot is free.
        self.announce();
        if let Some((arbiter, claim)) = self.context.arbiter.get().zip(call.claim) {
            arbiter.settle(claim, &|count| used.counted(count));
        }
    }
}
