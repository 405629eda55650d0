//! What was used: a row for each request, and the totals and metrics that follow from the rows.
//!
//! A request only puts its [`Row`] in a queue. The store's thread does the rest, in batches.

mod export;
mod history;
mod metrics;
mod period;
mod queue;
mod request_id;
mod requests;
mod row;
mod table;
#[cfg(test)]
mod tests;
mod totals;
mod traffic;
mod used;

pub use export::ExportFormat;
pub use history::{By, LedgerReader, MOST_RECENT, UsageRow};
pub use metrics::LedgerHealth;
pub use period::parse_since;
pub use queue::Ledger;
pub use request_id::new_request_id;
pub use row::{AttemptRow, Row, WaitRow, millis};
pub use totals::Totals;
pub use traffic::Point;
pub use used::*;
