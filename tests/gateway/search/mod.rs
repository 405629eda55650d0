//! Questions to the ledger: finding requests, and totals for any period.

mod migration;
