//! The SQLite file as a [`Coordinator`]: snapshots are saved as rows, and restored at the next
//! start.
//!
//! [`providers`] and [`clients`] are its tables of snapshots, which the store's thread writes.
//! [`open_calls`] keeps the clients' spend equal to the ledger's rows across a kill.

mod clients;
mod open_calls;
mod providers;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use clients::ClientTable;
use providers::ProviderTable;

use super::coordinator::{Coordinator, Limiters};
use crate::config::DAY;
use crate::ledger::Ledger;
use crate::limits::{
    Learned, LockedLimiter, Owner, ScopeId, ScopeSnapshot, SharedScopes, Time, Update,
};
use crate::store::StoreTable;

pub type Snapshots = Vec<(ScopeId, ScopeSnapshot)>;

pub struct FileCoordinator {
    limiters: Limiters,
    /// In an upgrade only the leader saves, as only it has all the counts.
    saves_providers: AtomicBool,
    saves_clients: AtomicBool,
    /// Rows whose provider or key isn't configured yet, by provider.
    unclaimed: Mutex<HashMap<Arc<str>, Snapshots>>,
    /// What a leader of schema 3 had the file count as spent for each client's calls in flight, and
    /// since when. The next write takes it back.
    reserved: Mutex<HashMap<Arc<str>, (u64, Time)>>,
}

impl FileCoordinator {
    pub fn new(limiters: Limiters) -> Arc<Self> {
        let file = Arc::new(Self {
            limiters,
            saves_providers: AtomicBool::new(true),
            saves_clients: AtomicBool::new(true),
            unclaimed: Mutex::default(),
            reserved: Mutex::default(),
        });
        let weak = Arc::downgrade(&file);
        file.limiters.admission.on_configure(move |limiter| {
            weak.upgrade()
                .inspect(|file| file.restore_unclaimed(limiter));
        });
        file
    }

    /// What the store is to write, after the table of `ledger`: no row may be collected whose cost
    /// the spend still lacks.
    pub fn tables(self: &Arc<Self>, ledger: Arc<Ledger>) -> Vec<Box<dyn StoreTable>> {
        vec![
            Box::new(ClientTable::new(self.clone(), ledger)),
            Box::new(ProviderTable::new(self.clone())),
        ]
    }

    pub fn set_saving_providers(&self, is_saving: bool) {
        self.saves_providers.store(is_saving, Relaxed);
    }

    pub fn set_saving_clients(&self, is_saving: bool) {
        self.saves_clients.store(is_saving, Relaxed);
    }

    pub fn reserved(&self, client: &str) -> (u64, Time) {
        self.reserved
            .lock()
            .get(client)
            .copied()
            .unwrap_or_default()
    }

    pub fn set_reserved(&self, client: &Arc<str>, reserved: (u64, Time)) {
        let mut all = self.reserved.lock();
        match reserved {
            (0, _) => all.remove(client),
            _ => all.insert(client.clone(), reserved),
        };
    }

    /// Applies the rows that have waited for this provider, or for one of its keys.
    fn restore_unclaimed(&self, limiter: &mut dyn LockedLimiter) {
        let Owner::Provider(name) = limiter.scopes().owner() else {
            return;
        };
        let mut unclaimed = self.unclaimed.lock();
        let Some(rows) = unclaimed.get_mut(&name) else {
            return;
        };
        let scopes = limiter.scopes();
        let is_configured = |(id, _): &mut (ScopeId, _)| {
            // Leaving the model out keeps the search from adding one.
            scopes
                .find(&ScopeId {
                    model: None,
                    ..id.clone()
                })
                .is_some()
        };
        let claimed = rows.extract_if(.., is_configured).collect();
        self.apply(limiter, &claimed);
    }
}

impl Coordinator for FileCoordinator {
    type Message = Snapshots;

    fn publish(&self, limiter: &mut dyn LockedLimiter) -> Option<Snapshots> {
        let scopes = limiter.scopes();
        let changed = scopes.take_changed().into_iter().filter_map(|id| {
            let snapshot = scopes.snapshot(&id)?;
            Some((id, snapshot))
        });
        Some(changed.collect()).filter(|snapshots: &Snapshots| !snapshots.is_empty())
    }

    /// The file may become readable only after calls have been made. The counts of both then add
    /// up, and what has been learned since is the later word.
    fn apply(&self, limiter: &mut dyn LockedLimiter, rows: &Snapshots) {
        let now = limiter.now();
        let scopes = limiter.scopes();
        for (id, mut after) in fullest_of_each(rows, scopes, now) {
            let Some(own) = scopes.snapshot(&id) else {
                continue;
            };
            if after.origin != own.origin {
                // The provider has moved. Only a long quota is likely to be the same one.
                after.windows.retain(|window| window.span >= DAY);
            }
            after.cooldown.take_if(|_| own.cooldown.is_some());
            if !own.learned.is_empty() {
                after.learned = Learned::default();
            }
            scopes.apply(Update {
                id: &id,
                before: &ScopeSnapshot::default(),
                after: &after,
            });
        }
    }
}

/// A model may have rows under several spellings, of which the later include the earlier's counts.
fn fullest_of_each(
    rows: &Snapshots,
    scopes: &dyn SharedScopes,
    now: Time,
) -> HashMap<ScopeId, ScopeSnapshot> {
    let mut rows = rows.clone();
    let used = |it: &ScopeSnapshot| {
        it.windows
            .iter()
            .map(|window| window.clone().used(now))
            .max()
    };
    rows.sort_by_cached_key(|(_, snapshot)| (used(snapshot), snapshot.expires()));
    rows.into_iter()
        .map(|(id, snapshot)| (scopes.canonical(&id), snapshot))
        .collect()
}
