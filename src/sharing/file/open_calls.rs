//! Saves a note of each request that has no ledger row yet, and settles those of a dead process.
//!
//! A note is written in the same transaction as the spend that it accounts for, and deleted in the
//! one that has its row. So at every commit, spend is the sum of the rows and of what the notes say
//! was charged. After a kill, each note becomes a row, and the rest of its cost becomes spend.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rusqlite::{Connection, Result};

use crate::clients::{CallNote, Keys};
use crate::ledger::Ledger;
use crate::limits::Time;
use crate::store::CallSlot;

pub struct OpenCallTable {
    keys: Arc<Keys>,
    ledger: Arc<Ledger>,
    /// Taken for the first note. `None` if it can't be locked.
    slot: OnceCell<Option<CallSlot>>,
    /// The ids of the notes in the file.
    saved: HashSet<String>,
    /// By request id. `None` deletes the note.
    waiting: HashMap<String, Option<CallNote>>,
    /// What dead processes have left, and has yet to be settled.
    abandoned: RefCell<Vec<(CallSlot, Vec<CallNote>)>>,
    /// Their slots, once the rows and the spend wait to be written.
    settled: Vec<CallSlot>,
}

impl OpenCallTable {
    pub fn new(keys: Arc<Keys>, ledger: Arc<Ledger>) -> Self {
        Self {
            keys,
            ledger,
            slot: OnceCell::new(),
            saved: HashSet::new(),
            waiting: HashMap::new(),
            abandoned: RefCell::default(),
            settled: Vec::new(),
        }
    }

    pub fn find_abandoned(&self, connection: &Connection) -> Result<()> {
        for slot in CallSlot::take_abandoned(connection)? {
            let notes = slot.unrecorded(connection)?;
            self.abandoned.borrow_mut().push((slot, notes));
        }
        Ok(())
    }

    /// Call it only where the next collection of rows and spend has yet to begin.
    pub fn settle_abandoned(&mut self, now: Time) {
        for (slot, notes) in self.abandoned.take() {
            if !notes.is_empty() {
                let requests = notes.len();
                tracing::warn!(
                    requests,
                    "charged an estimate for requests that a kill cut off"
                );
            }
            for note in notes {
                let limiters = self.keys.limiters();
                let client = note.client.iter().map(|name| limiters.named(name));
                let team = note.team.iter().map(|name| limiters.of_team(name));
                client
                    .chain(team)
                    .for_each(|it| it.add_spend(note.uncharged(), now));
                self.ledger.record(note.into_row(now));
            }
            self.settled.push(slot);
        }
    }

    pub fn begin_collecting(&mut self) {
        for id in self.keys.open_calls().begin_collecting() {
            if self.saved.contains(&id) {
                self.waiting.insert(id, None);
            } else {
                self.waiting.remove(&id);
            }
        }
    }

    /// Says whether anything waits to be written.
    pub fn collect(&mut self, copy_spend: impl FnOnce(), now: Time) -> bool {
        for note in self.keys.open_calls().collect(copy_spend, now) {
            self.waiting.insert(note.request_id.clone(), Some(note));
        }
        !self.waiting.is_empty() || !self.settled.is_empty()
    }

    pub fn write(&self, connection: &Connection) -> Result<()> {
        self.settled
            .iter()
            .try_for_each(|it| it.clear(connection))?;
        if !self.waiting.is_empty() && self.slot.get().is_none() {
            let slot = CallSlot::take_free(connection)?.inspect_err(|error| {
                tracing::warn!(%error, "no lock can be held in data_dir, so a kill would leave the calls in flight uncharged")
            });
            _ = self.slot.set(slot.ok());
        }
        let Some(Some(slot)) = self.slot.get() else {
            return Ok(());
        };
        self.waiting.iter().try_for_each(|(id, note)| match note {
            Some(note) => slot.put(connection, id, note.began.unix_second() * 1000, note),
            None => slot.remove(connection, id),
        })
    }

    pub fn committed(&mut self) {
        self.settled.clear();
        for (id, note) in self.waiting.drain() {
            match note {
                Some(_) => self.saved.insert(id),
                None => self.saved.remove(&id),
            };
        }
    }
}
