//! Limits that gateways share through Valkey or Redis.
//!
//! Requests only write in the [`replica`]. The [`driver`] takes batches from it to `exchange.lua`
//! on the server, over the [`connection`], and hands the answers to the [`listener`].

mod client_keys;
mod connection;
mod driver;
mod listener;
mod membership;
mod notes;
mod protocol;
mod records;
mod replica;
mod roster;
mod scope_replica;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use parking_lot::Mutex;
use tokio::sync::Notify;

use client_keys::FleetKeys;
use driver::Driver;
use listener::{FleetListener, offer_client_counts, offer_windows};
pub use membership::Membership;
use protocol::{SumsByEnd, count_name, millis, scope_name};
pub use records::{FleetRecords, RecordChange};
use replica::Replica;
use roster::Roster;
pub use roster::{MissingLedgers, missing_ledgers};

use super::coordinator::{Coordinator, Limiters};
use crate::config::{Config, Live};
use crate::heap;
use crate::limits::{
    Arbiter, ClaimCallback, ClaimId, Clock, CountKind, LockedLimiter, Owner, ScopeClaim, ScopeId,
    ScopeTotals, Time, TimedAmounts,
};
use crate::providers::{NoteDraft, PeerNote, Peers};

/// In `data_dir`: the last known number of gateways.
const SIZE_FILE: &str = "fleet-size";
const LAST_MOMENT: Duration = Duration::from_secs(2);

pub struct FleetCoordinator {
    replica: Mutex<Replica>,
    /// Wakes the driver.
    work: Notify,
    clock: Arc<dyn Clock>,
    /// By how many milliseconds the server's clock is ahead.
    skew: AtomicI64,
    membership: Mutex<Membership>,
    /// In this run or an earlier one, so the gateway has been told of the fleet's keys.
    has_ever_joined: AtomicBool,
    leaving: AtomicBool,
}

/// A gateway's membership. Dropping it sends the last changes to the server, and leaves the fleet.
pub struct Enrolment {
    fleet: Arc<FleetCoordinator>,
    ended: mpsc::Receiver<Infallible>,
}

impl FleetCoordinator {
    /// `None` for a gateway by itself. Nothing is contacted yet.
    pub fn new(config: &Config, clock: Arc<dyn Clock>) -> Option<Arc<Self>> {
        let server = config.fleet.as_ref()?.server.clone();
        let saved = fs::read_to_string(config.server.data_dir.join(SIZE_FILE)).ok();
        let saved = saved.and_then(|text| text.trim().parse::<u16>().ok());
        let gateways = u64::from(saved.unwrap_or(1).max(1));
        let member = format!("{:016x}", fastrand::u64(..));
        Some(Arc::new(Self {
            replica: Mutex::new(Replica::new(member.into(), gateways - 1)),
            work: Notify::new(),
            clock,
            skew: AtomicI64::new(0),
            membership: Mutex::new(Membership {
                server,
                gateways,
                ..Membership::default()
            }),
            has_ever_joined: AtomicBool::new(saved.is_some()),
            leaving: AtomicBool::new(false),
        }))
    }

    /// Shares `limiters` and the clients' keys from now on. Call it before the first request, and
    /// after the limiters have been set to follow reloads. It blocks like [`Self::start`].
    pub fn share(self: &Arc<Self>, limiters: &Limiters, live: &Arc<Live>) -> io::Result<Enrolment> {
        _ = limiters.admission.context().arbiter.set(self.clone());
        let keys = Arc::new(FleetKeys::new(self.clone()));
        let listener = FleetListener {
            fleet: self.clone(),
            limiters: limiters.clone(),
            keys: keys.clone(),
        };
        let enrolment = self.clone().start(live.clone(), Some(listener))?;
        limiters.keys.join(keys, &live.current());
        let fleet = self.clone();
        let limiters = limiters.clone();
        live.on_reload(move |_| {
            // The server may know of keys that are new here, and lack the spend under a new budget.
            fleet.repeat();
            offer_client_counts(&fleet, &limiters);
        });
        Ok(enrolment)
    }

    /// Offers the server what has been used here, for counts that it has yet to start.
    pub fn offer_counts(&self, limiters: &Limiters) {
        for owner in limiters.providers() {
            offer_windows(self, limiters, &owner);
        }
        offer_client_counts(self, limiters);
    }

    pub fn membership(&self) -> Membership {
        self.membership.lock().clone()
    }

    /// Starts the driver, and blocks until its first attempt to join has succeeded or failed.
    pub fn start(
        self: Arc<Self>,
        live: Arc<Live>,
        listener: Option<FleetListener>,
    ) -> io::Result<Enrolment> {
        pingora::tls::install_default_crypto_provider();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (first_attempt, attempted) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let fleet = self.clone();
        let size_file = live.current().server.data_dir.join(SIZE_FILE);
        let roster = Roster::new(&live.current().server.data_dir);
        let driver = Driver {
            roster,
            fleet,
            live,
            listener,
            size_file,
            first_attempt: Some(first_attempt),
        };
        runtime.spawn(heap::keep_tidy(|| false));
        thread::Builder::new().name("fleet".into()).spawn(move || {
            runtime.block_on(driver.run());
            drop(running);
        })?;
        _ = attempted.recv();
        Ok(Enrolment { fleet: self, ended })
    }

    /// In milliseconds, by the server's clock.
    fn now(&self) -> u64 {
        millis(self.clock.now().shifted(self.skew()))
    }

    /// The server read its clock between `asked` and now. The skew moves only as far as that needs.
    fn set_clock(&self, asked: Time, server_micros: u64) {
        let ahead_of = |time| (server_micros / 1000).cast_signed() - millis(time).cast_signed();
        let least = ahead_of(self.clock.now());
        self.skew
            .store(self.skew().max(least).min(ahead_of(asked)), Relaxed);
    }

    fn totals(&self, scope: &str) -> Option<ScopeTotals> {
        self.replica.lock().totals(scope, self.skew(), self.now())
    }

    fn offer(&self, scope: &str, count: CountKind, sums: TimedAmounts) {
        let mut live = SumsByEnd::new();
        for (ends, amount) in sums
            .into_iter()
            .filter(|it| it.0 > self.clock.now() && it.1 > 0)
        {
            let sum = live.entry(millis(ends.shifted(self.skew()))).or_default();
            *sum = sum.saturating_add(amount);
        }
        if !live.is_empty() {
            self.write(|replica, _| replica.offer(scope, count_name(count), &live));
        }
    }

    /// Has the listener told of every scope again.
    fn repeat(&self) {
        self.write(|replica, _| replica.repeat());
    }

    fn is_leaving(&self) -> bool {
        self.leaving.load(Relaxed)
    }

    /// Wakes the driver only if this leaves it something to do.
    fn write<T>(&self, change: impl FnOnce(&mut Replica, u64) -> T) -> T {
        let now = self.now();
        let mut replica = self.replica.lock();
        let result = change(&mut replica, now);
        let has_work = replica.has_batch() || replica.has_changes();
        drop(replica);
        if has_work {
            self.work.notify_one();
        }
        result
    }
}

impl Arbiter for FleetCoordinator {
    fn scope_name(&self, owner: &Owner, id: &ScopeId) -> String {
        scope_name(owner, id)
    }

    fn claim(&self, parts: Vec<ScopeClaim>, answer: ClaimCallback) -> ClaimId {
        self.write(|replica, now| replica.claim(parts, answer, now))
    }

    fn claim_with_next(&self, parts: Vec<ScopeClaim>, answer: ClaimCallback) -> ClaimId {
        self.replica.lock().claim(parts, answer, self.now())
    }

    fn flush(&self) {
        self.write(|_, _| {});
    }

    fn sent(&self, claim: ClaimId) {
        self.write(|replica, now| replica.sent(claim, now));
    }

    fn settle(&self, claim: ClaimId, used: &dyn Fn(CountKind) -> Option<u64>) {
        self.write(|replica, now| replica.settle(claim, used, now));
    }

    fn announce(&self, limiter: &mut dyn LockedLimiter) {
        let owner = limiter.scopes().owner();
        for note in self.publish(limiter).into_iter().flatten() {
            if let Some(draft) = note.draft() {
                self.post(&scope_name(&owner, &note.id), draft);
            }
        }
    }

    fn is_reachable(&self) -> bool {
        self.membership.lock().joined
    }
}

impl Peers for FleetCoordinator {
    fn note(&self, scope: &str, topic: &str) -> Option<PeerNote> {
        self.replica.lock().note(scope, topic, self.now())
    }

    fn post(&self, scope: &str, note: NoteDraft) {
        let ends = millis(note.ends.shifted(self.skew()));
        self.write(|replica, now| {
            replica.post(scope, (note.topic, note.text, ends), note.urgent, now)
        });
    }

    fn skew(&self) -> i64 {
        self.skew.load(Relaxed)
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.fleet.leaving.store(true, Relaxed);
        self.fleet.work.notify_one();
        _ = self.ended.recv_timeout(LAST_MOMENT);
    }
}
