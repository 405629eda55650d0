//! The bounds on how many requests wait, for whatever reason, and who gives way when they are met.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::limits::{Party, WaitReason};

#[derive(Clone, Copy)]
pub struct QueueBounds {
    pub requests: usize,
    pub bytes: usize,
}

/// Every request that waits.
#[derive(Default)]
pub struct Waiters(Mutex<Holdings>);

#[derive(Default)]
struct Holdings {
    by_party: HashMap<Party, Holding>,
    requests: usize,
    bytes: usize,
    serial: u64,
}

/// What one party has waiting.
#[derive(Default)]
struct Holding {
    /// From the oldest.
    waiters: BTreeMap<u64, Waiter>,
    bytes: usize,
}

struct Waiter {
    bytes: usize,
    reason: WaitReason,
    waker: Waker,
}

/// How many of a party's requests wait for one reason.
pub struct WaitCount {
    pub party: Party,
    pub reason: WaitReason,
    pub waiting: usize,
}

/// A request's place within the bounds. Dropping it gives that back.
pub struct QueuePlace {
    waiters: Arc<Waiters>,
    party: Party,
    serial: u64,
}

impl Waiters {
    /// Finds a place for a request. If the queue is full, the party that holds most of it loses its
    /// newest, unless that is this request.
    pub fn join(
        self: &Arc<Self>,
        party: &Party,
        bytes: usize,
        bounds: QueueBounds,
        reason: &WaitReason,
        waker: &Waker,
    ) -> Option<QueuePlace> {
        let mut shed = Vec::new();
        let mut holdings = self.0.lock();
        let serial = holdings
            .make_room(party, bytes, bounds, &mut shed)
            .then(|| {
                let waiter = Waiter {
                    bytes,
                    reason: reason.clone(),
                    waker: waker.clone(),
                };
                holdings.add(party, waiter)
            });
        drop(holdings);
        shed.into_iter().for_each(Waker::wake);
        serial.map(|serial| QueuePlace {
            waiters: self.clone(),
            party: party.clone(),
            serial,
        })
    }

    pub fn count(&self) -> usize {
        self.0.lock().requests
    }

    /// The largest groups first.
    pub fn by_reason(&self) -> Vec<WaitCount> {
        let mut counts = Vec::new();
        for (party, holding) in &self.0.lock().by_party {
            let mut reasons: HashMap<&WaitReason, usize> = HashMap::new();
            for waiter in holding.waiters.values() {
                *reasons.entry(&waiter.reason).or_default() += 1;
            }
            counts.extend(reasons.into_iter().map(|(reason, waiting)| WaitCount {
                party: party.clone(),
                reason: reason.clone(),
                waiting,
            }));
        }
        counts.sort_by(|a, b| (b.waiting, &a.party.client).cmp(&(a.waiting, &b.party.client)));
        counts
    }
}

impl Holdings {
    /// Returns whether there is room now. The wakers of the requests that gave way go to `shed`.
    fn make_room(
        &mut self,
        party: &Party,
        bytes: usize,
        bounds: QueueBounds,
        shed: &mut Vec<Waker>,
    ) -> bool {
        loop {
            let (held, wanted): (fn(&Holding) -> usize, _) = if self.requests >= bounds.requests {
                (|holding| holding.waiters.len(), 1)
            } else if self.bytes.saturating_add(bytes) > bounds.bytes {
                (|holding| holding.bytes, bytes)
            } else {
                return true;
            };
            let own = self.by_party.get(party).map_or(0, held) + wanted;
            let largest = self.by_party.iter().max_by_key(|(_, it)| held(it));
            let newest = largest
                .filter(|(_, it)| held(it) > own)
                .and_then(|(party, it)| Some((party.clone(), *it.waiters.keys().next_back()?)));
            let Some((other, serial)) = newest else {
                return false;
            };
            shed.extend(self.remove(&other, serial).map(|waiter| waiter.waker));
        }
    }

    fn add(&mut self, party: &Party, waiter: Waiter) -> u64 {
        self.serial += 1;
        self.requests += 1;
        self.bytes += waiter.bytes;
        let holding = self.by_party.entry(party.clone()).or_default();
        holding.bytes += waiter.bytes;
        holding.waiters.insert(self.serial, waiter);
        self.serial
    }

    fn remove(&mut self, party: &Party, serial: u64) -> Option<Waiter> {
        let holding = self.by_party.get_mut(party)?;
        let waiter = holding.waiters.remove(&serial)?;
        holding.bytes -= waiter.bytes;
        if holding.waiters.is_empty() {
            self.by_party.remove(party);
        }
        self.requests -= 1;
        self.bytes -= waiter.bytes;
        Some(waiter)
    }
}

impl QueuePlace {
    /// Notes what the request now waits for. Returns false if it has lost its place.
    pub fn keep(&self, reason: &WaitReason, waker: &Waker) -> bool {
        let mut holdings = self.waiters.0.lock();
        let holding = holdings.by_party.get_mut(&self.party);
        let Some(waiter) = holding.and_then(|it| it.waiters.get_mut(&self.serial)) else {
            return false;
        };
        waiter.reason.clone_from(reason);
        waiter.waker.clone_from(waker);
        true
    }
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        self.waiters.0.lock().remove(&self.party, self.serial);
    }
}
