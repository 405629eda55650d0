//! The ledger's part in the store's thread: writes each batch with its sums, and deletes old rows.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Transaction;

use super::dimension::Grouper;
use super::indexer::{self, Indexer};
use super::names::SeenNames;
use super::period::{DAY, MINUTE, round_down, unix_millis};
use super::queue::MOST_WAITING;
use super::rollup::{self, BASIC, Breakdown, Rollup, Sums};
use super::traffic::{self, Traffic};
use super::{Ledger, Row, requests};
use crate::config::Live;
use crate::limits::{Clock, Time};
use crate::store::{StoreError, StoreTable};

const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// How many more rows a batch may delete than it adds. A backlog must not hold up new rows.
const SWEEP_STEP: usize = 5000;

struct LedgerTable {
    ledger: Arc<Ledger>,
    config: Arc<Live>,
    clock: Arc<dyn Clock>,
    batch: PendingBatch,
    names: SeenNames,
    indexer: RefCell<Indexer>,
    now: Time,
    next_sweep: Time,
    /// The last write left rows behind that are to be indexed or deleted.
    sweep_unfinished: Cell<bool>,
}

#[derive(Default)]
struct PendingBatch {
    rows: Vec<Row>,
    rollup: Rollup,
    traffic: Traffic,
}

impl Ledger {
    /// What the store needs to save this ledger.
    pub fn table(
        self: &Arc<Self>,
        config: Arc<Live>,
        clock: Arc<dyn Clock>,
    ) -> Box<dyn StoreTable> {
        self.open();
        Box::new(LedgerTable {
            ledger: self.clone(),
            config,
            clock,
            batch: PendingBatch::default(),
            names: SeenNames::default(),
            indexer: RefCell::new(Indexer::new()),
            now: Time::default(),
            next_sweep: Time::default(),
            sweep_unfinished: Cell::new(false),
        })
    }
}

impl LedgerTable {
    fn is_sweep_due(&self) -> bool {
        self.now >= self.next_sweep
    }

    fn sweep(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        let trusted = self.clock.trusted_now();
        let oldest = trusted
            .unix()
            .saturating_sub(self.config.current().retention);
        let kept = unix_millis(Time::from_unix(oldest))..unix_millis(self.now);
        let most = self.batch.rows.len() + SWEEP_STEP;
        let more_to_index = !indexer::backlog(transaction)?.is_empty();
        let more_to_delete = requests::delete(transaction, kept, most)?;
        self.sweep_unfinished.set(more_to_index || more_to_delete);
        indexer::forget_deleted(transaction)?;
        // Even a trusted date may be a day ahead, and `usage` counts on these sums being there.
        rollup::sweep(transaction, trusted.shifted(-DAY * 1000))?;
        traffic::sweep(transaction, trusted)
    }

    /// Goes on from the rows `indexed` so far to as many as the batch adds, so that no rate of
    /// requests outruns the indexer.
    fn keep_up_indexing(&self, transaction: &Transaction, indexed: i64) -> rusqlite::Result<()> {
        let mut owed = self.batch.rows.len() as i64 - indexed;
        while owed > 0 {
            let backlog = indexer::backlog(transaction)?;
            if backlog.end - backlog.start < indexer::DUE_ROWS {
                break;
            }
            owed -= self.indexer.borrow_mut().step(transaction)?;
        }
        Ok(())
    }
}

impl StoreTable for LedgerTable {
    fn gather(&mut self) -> bool {
        self.now = self.clock.now();
        let PendingBatch {
            rows,
            rollup,
            traffic,
        } = &mut self.batch;
        let fresh = self.ledger.take(MOST_WAITING - rows.len());
        let mut sums = Sums::default();
        let mut grouper = Grouper::new(&BASIC, |second, group: &str, totals: &_| {
            sums.add(round_down(second, MINUTE), group, totals);
        });
        for row in &fresh {
            grouper.add_row(row);
            traffic.add(row);
        }
        rollup.extend(&sums, &mut self.names);
        rows.extend(fresh);
        !rows.is_empty() || self.is_sweep_due()
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        let mut indexed = 0;
        if self.is_sweep_due() {
            indexed = self.indexer.borrow_mut().step(transaction)?;
            self.sweep(transaction)?;
        }
        requests::insert(transaction, &self.batch.rows)?;
        for breakdown in Breakdown::all().filter(Breakdown::is_basic) {
            self.batch.rollup.write(transaction, &breakdown)?;
        }
        self.keep_up_indexing(transaction, indexed)?;
        self.batch.traffic.write(transaction)
    }

    fn committed(&mut self) {
        self.batch = PendingBatch::default();
        self.ledger.set_error(None);
        if self.is_sweep_due() && !self.sweep_unfinished.get() {
            self.next_sweep = self.now + SWEEP_EVERY;
        }
    }

    fn failed(&mut self, error: &StoreError) {
        self.ledger.set_error(Some(error.to_string()));
    }
}

impl Drop for LedgerTable {
    fn drop(&mut self) {
        self.ledger.close();
    }
}
