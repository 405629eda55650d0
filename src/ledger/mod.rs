//! What was used: a row for each request, and the totals and metrics that follow from the rows.
//!
//! A request only puts its [`Row`] in a queue. The store's thread does the rest, in batches.

mod dimension;
mod export;
mod grouping;
mod history;
mod indexer;
mod metrics;
mod names;
mod period;
mod queue;
mod request_id;
mod requests;
mod rollup;
mod row;
mod search;
mod table;
#[cfg(test)]
mod tests;
mod totals;
mod traffic;
mod usage;
mod used;

pub use export::ExportFormat;
pub use grouping::{By, Grouping};
pub use history::LedgerReader;
pub use metrics::LedgerHealth;
pub use period::{Period, format_time, parse_time};
pub use queue::Ledger;
pub use request_id::new_request_id;
pub use row::{AttemptRow, Row, WaitRow, millis};
pub use search::{Cursor, Filters, MOST_ROWS, Page, Search};
pub use totals::Totals;
pub use traffic::Point;
pub use usage::Report;
pub use used::*;
