//! A request's way through one limiter: its client's, or its team's.

use std::sync::Arc;
use std::task::Waker;

use super::keys::Keys;
use super::limiter::{ClientDemand, ClientLimiter, ClientScope, Consumed};
use crate::config::{Client, Limits, Terms};
use crate::limits::{Blocked, Permit, QueueSlot, ScopeLevel, Ticket, Time};

pub struct Stage {
    pub level: ScopeLevel,
    pub limits: ClientLimiter,
    pub demand: ClientDemand,
    progress: PermitProgress,
    /// Its place in the queue, if there are limits to wait for.
    ticket: Option<Ticket>,
    /// An earlier permit has counted the request.
    is_renewed: bool,
}

enum PermitProgress {
    Acquiring(QueueSlot<ClientScope>),
    Admitted(Permit<ClientScope>),
    /// There are neither limits nor a budget, so only the spend is recorded.
    Unlimited,
    Settled,
}

impl Stage {
    pub fn new(
        level: ScopeLevel,
        limits: &ClientLimiter,
        demand: ClientDemand,
        keys: &Keys,
    ) -> Self {
        let terms = &demand.client.terms;
        let is_limited = terms.budget.is_some() || terms.limits != Limits::NONE;
        let ticket = is_limited.then(|| keys.admission.tickets(1));
        let progress = ticket.map_or(PermitProgress::Unlimited, |ticket| {
            PermitProgress::Acquiring(QueueSlot::new(limits.limiter.clone(), ticket))
        });
        Self {
            level,
            limits: limits.clone(),
            demand,
            progress,
            ticket,
            is_renewed: false,
        }
    }

    /// Whether there is a limit or a budget to wait for.
    pub fn is_limited(&self) -> bool {
        self.ticket.is_some()
    }

    /// `None` unless it has yet to get its permit.
    pub fn slot(&self) -> Option<&QueueSlot<ClientScope>> {
        match &self.progress {
            PermitProgress::Acquiring(slot) => Some(slot),
            _ => None,
        }
    }

    pub fn acquire(&mut self, now: Time, waker: &Waker) -> Result<(), Blocked> {
        if let PermitProgress::Acquiring(slot) = &mut self.progress {
            self.progress = PermitProgress::Admitted(slot.acquire(&self.demand, waker, now)?);
        }
        Ok(())
    }

    /// Goes by the terms of `client` from now on, and keeps its place in the queue.
    pub fn follow(&mut self, client: &Arc<Client>, now: Time) {
        let old = &self.demand.client;
        if client.name == old.name && !self.is_renewed && !Arc::ptr_eq(client, old) {
            self.demand.client = client.clone();
            self.slot()
                .inspect(|slot| slot.replace_demand(&self.demand, now));
        }
    }

    pub fn settle(&mut self, mut consumed: Consumed, now: Time) {
        consumed.is_request &= !self.is_renewed;
        match std::mem::replace(&mut self.progress, PermitProgress::Settled) {
            PermitProgress::Acquiring(mut slot) => slot.leave(now),
            PermitProgress::Admitted(mut permit) => permit.settle(consumed, now),
            PermitProgress::Unlimited if consumed.dollars > 0 => {
                self.limits.add_unlimited(&self.demand, consumed, now)
            }
            PermitProgress::Unlimited | PermitProgress::Settled => {}
        }
    }

    /// Settles what has been `consumed`, and starts to acquire a permit for one more call. If it
    /// `keeps_place`, it asks first, so that the room which it gives back is its own again.
    pub fn renew(&mut self, consumed: Consumed, keeps_place: bool, now: Time) {
        let Some(ticket) = self.ticket else {
            return self.limits.add_unlimited(&self.demand, consumed, now);
        };
        let slot = QueueSlot::new(self.limits.limiter.clone(), ticket);
        let mut next = Self {
            limits: self.limits.clone(),
            demand: further_call(&self.demand, consumed.dollars),
            progress: PermitProgress::Acquiring(slot),
            is_renewed: true,
            ..*self
        };
        if keeps_place {
            _ = next.acquire(now, Waker::noop());
        }
        std::mem::replace(self, next).settle(consumed, now);
    }
}

/// What a request asks for its next call, after one that cost `dollars`. It needs a slot and money.
/// It waits for no limit on requests, and its tokens are counted when they are known.
fn further_call(first: &ClientDemand, dollars: u64) -> ClientDemand {
    let Client { name, terms, .. } = &*first.client;
    let limits = Limits {
        max_concurrent: terms.limits.max_concurrent,
        tpm: terms.limits.tpm,
        tpd: terms.limits.tpd,
        ..Limits::NONE
    };
    let client = Client {
        name: name.clone(),
        terms: Terms {
            limits,
            ..terms.clone()
        },
        expires: None,
    };
    ClientDemand {
        client: Arc::new(client),
        input_tokens: 0,
        max_output: Some(0),
        // A resumed call is sent what has been written, which costs less to read than to write.
        worst_cost: first.worst_cost.saturating_add(dollars),
        ..first.clone()
    }
}
