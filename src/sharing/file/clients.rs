//! The table `client_state`: each client's and team's last use, spend and counts.
//!
//! Spend is added to the file's and never replaces it, as another process may be adding too. The
//! file counts what calls in flight have reserved as spent, so a kill forgives nothing.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::{Connection, Transaction};

use super::FileCoordinator;
use crate::limits::{Owner, ScopeId, ScopeSnapshot, Spend, Time, Update};
use crate::store::{StoreTable, read_client_state, read_client_states, write_client_state};

pub struct ClientTable {
    file: Arc<FileCoordinator>,
    waiting: HashMap<Arc<str>, PendingClient>,
    now: Time,
}

struct PendingClient {
    snapshot: ScopeSnapshot,
    /// The file's spend as it was written, without what is reserved.
    merged: Cell<Spend>,
}

impl ClientTable {
    pub fn new(file: Arc<FileCoordinator>) -> Self {
        Self {
            file,
            waiting: HashMap::new(),
            now: Time::default(),
        }
    }
}

impl FileCoordinator {
    /// Gives each client and team what it had used before this process started, once.
    pub fn restore_clients(&self, connection: &Connection) -> rusqlite::Result<()> {
        let clients = self.limiters.keys.limiters();
        if !clients.is_restored() {
            for (name, snapshot) in read_client_states(connection)? {
                let snapshots = vec![(ScopeId::default(), snapshot)];
                self.limiters.apply(self, &Owner::Client(name), &snapshots);
            }
            clients.set_restored();
        }
        Ok(())
    }
}

impl StoreTable for ClientTable {
    fn opened(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        self.file.restore_clients(connection)
    }

    fn found_no_file(&mut self) {
        self.file.limiters.keys.limiters().set_restored();
    }

    fn gather(&mut self) -> bool {
        let limiters = &self.file.limiters;
        // Until the file's counts have been read, saving would overwrite them. Saying that
        // something waits has the store try to open the file again.
        if !limiters.keys.limiters().is_restored() {
            return true;
        }
        if !self.file.saves_clients.load(Relaxed) {
            for (name, _) in self.waiting.drain() {
                limiters.with(&Owner::Client(name), |it| {
                    it.scopes().mark_changed(&ScopeId::default())
                });
            }
            return false;
        }
        self.now = limiters.admission.now();
        let changed = limiters.keys.limiters().take_changed().into_iter();
        for (owner, snapshots) in limiters.publish(&*self.file, changed.map(Owner::Client)) {
            for (_, snapshot) in snapshots {
                self.waiting.insert(
                    owner.name().clone(),
                    PendingClient {
                        snapshot,
                        merged: Cell::default(),
                    },
                );
            }
        }
        !self.waiting.is_empty()
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        for (name, PendingClient { snapshot, merged }) in &self.waiting {
            let stored = read_client_state(transaction, name)?.unwrap_or_default();
            let own = &snapshot.spending;
            let mut total = stored.spending.total.unwrap_or_default();
            let (reserved_before, since) = self.file.reserved(name);
            total.take_back(reserved_before, since);
            total.add_from(own.total.unwrap_or_default(), own.unpublished, self.now);
            merged.set(total);
            total.add(snapshot.in_flight.dollars(), self.now);

            let mut row = snapshot.clone();
            row.spending.total = Some(total);
            row.last_sent = None;
            // A date that is still to come was saved under a wrong clock.
            let last_used = stored.last_used.filter(|it| *it <= self.now.unix_second());
            row.last_used = row.last_used.max(last_used);
            write_client_state(transaction, name, &row)?;
        }
        Ok(())
    }

    fn committed(&mut self) {
        for (name, PendingClient { snapshot, merged }) in self.waiting.drain() {
            self.file
                .set_reserved(&name, (snapshot.in_flight.dollars(), self.now));
            let mut before = ScopeSnapshot::default();
            before.spending.unpublished = snapshot.spending.unpublished;
            let mut after = ScopeSnapshot::default();
            after.spending.total = Some(merged.get());
            let update = Update {
                id: &ScopeId::default(),
                before: &before,
                after: &after,
            };
            self.file
                .limiters
                .with(&Owner::Client(name), |it| it.scopes().apply(update));
        }
    }

    fn forget_counts(&mut self) {
        let limiters = &self.file.limiters;
        for name in limiters.keys.limiters().names() {
            limiters.with(&Owner::Client(name), |it| it.scopes().forget_counts());
        }
    }
}
