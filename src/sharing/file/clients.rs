//! The table `client_state`: each client's and team's last use, spend and counts.
//!
//! Spend is added to the file's and never replaces it, as another process may be adding too. Calls
//! in flight aren't in it: [`OpenCallTable`] accounts for those.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::{Connection, Transaction};

use super::FileCoordinator;
use super::open_calls::OpenCallTable;
use crate::ledger::Ledger;
use crate::limits::{Owner, ScopeId, ScopeSnapshot, Spend, Time, Update};
use crate::store::{StoreTable, read_client_state, read_client_states, write_client_state};

pub struct ClientTable {
    file: Arc<FileCoordinator>,
    waiting: HashMap<Arc<str>, PendingClient>,
    open_calls: OpenCallTable,
    now: Time,
}

struct PendingClient {
    snapshot: ScopeSnapshot,
    /// The file's spend as it was written.
    merged: Cell<Spend>,
}

impl ClientTable {
    pub fn new(file: Arc<FileCoordinator>, ledger: Arc<Ledger>) -> Self {
        Self {
            open_calls: OpenCallTable::new(file.limiters.keys.clone(), ledger),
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
        self.file.restore_clients(connection)?;
        self.open_calls.find_abandoned(connection)
    }

    fn found_no_file(&mut self) {
        self.file.limiters.keys.limiters().set_restored();
    }

    fn before_gather(&mut self) {
        self.now = self.file.limiters.admission.now();
        self.open_calls.settle_abandoned(self.now);
        self.open_calls.begin_collecting();
    }

    fn gather(&mut self) -> bool {
        let copy_spend = || copy_changed(&self.file, &mut self.waiting);
        let has_notes = self.open_calls.collect(copy_spend, self.now);
        // Saying that something waits has the store try again to open a file that it couldn't read.
        has_notes || !self.waiting.is_empty() || !self.file.limiters.keys.limiters().is_restored()
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        self.open_calls.write(transaction)?;
        // A process that was still draining may have been killed since the start.
        if self.file.saves_clients.load(Relaxed) {
            self.open_calls.find_abandoned(transaction)?;
        }
        for (name, PendingClient { snapshot, merged }) in &self.waiting {
            let stored = read_client_state(transaction, name)?.unwrap_or_default();
            let own = &snapshot.spending;
            let mut total = stored.spending.total.unwrap_or_default();
            let (reserved_before, since) = self.file.reserved(name);
            total.take_back(reserved_before, since);
            total.add_from(own.total.unwrap_or_default(), own.unpublished, self.now);
            merged.set(total);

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
        self.open_calls.committed();
        for (name, PendingClient { snapshot, merged }) in self.waiting.drain() {
            self.file.set_reserved(&name, Default::default());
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

fn copy_changed(file: &FileCoordinator, waiting: &mut HashMap<Arc<str>, PendingClient>) {
    let limiters = &file.limiters;
    let clients = limiters.keys.limiters();
    // Until the file's counts have been read, saving would overwrite them.
    if !file.saves_clients.load(Relaxed) || !clients.is_restored() {
        for (name, _) in waiting.drain() {
            limiters.with(&Owner::Client(name), |it| {
                it.scopes().mark_changed(&ScopeId::default())
            });
        }
        return;
    }
    let changed = clients.take_changed().into_iter().map(Owner::Client);
    for (owner, snapshots) in limiters.publish(file, changed) {
        for (_, snapshot) in snapshots {
            let merged = Cell::default();
            waiting.insert(owner.name().clone(), PendingClient { snapshot, merged });
        }
    }
}
