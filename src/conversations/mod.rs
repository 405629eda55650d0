//! The state of the Responses format: turns that keyweir stores, and ids that providers hold.
//!
//! [`resolve`] writes a request's history out, and finds which keys can answer it. [`pending`]
//! stores what its reply adds, and [`api`] serves the routes that read or delete a response.
//!
//! A turn is two [`record`]s, which [`history`] reads. A provider's id is one, which names its
//! [`holder`]. All are encrypted, and [`storage`] takes them to the [`file`] or the fleet's server.

mod api;
mod file;
mod history;
mod holder;
mod pending;
mod record;
mod resolve;
mod storage;

use std::sync::Arc;

use tokio::sync::watch;

pub use self::api::ResponseRoute;
use self::holder::HolderCache;
pub use self::pending::PendingTurn;
pub use self::resolve::Resolved;
use self::storage::Storage;
use crate::config::Live;
use crate::limits::Clock;
use crate::wire::{Fault, FaultKind, PREVIOUS_RESPONSE};

pub struct Conversations {
    config: Arc<Live>,
    storage: Storage,
    holders: HolderCache,
    /// Whether a newer process has taken over, and so gets the clients' next requests.
    has_retired: watch::Receiver<bool>,
}

impl Conversations {
    pub fn start(
        config: Arc<Live>,
        clock: Arc<dyn Clock>,
        has_retired: watch::Receiver<bool>,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage: Storage::start(config.clone(), clock),
            config,
            holders: HolderCache::default(),
            has_retired,
        })
    }

    /// Blocks, for a short time at most, until all that is queued has been stored.
    pub fn finish(&self) {
        self.storage.flush();
    }
}

/// The same for an id that is unknown, expired, deleted or another client's. It doesn't quote the
/// id, as errors are logged.
fn not_found(field: &str) -> Fault {
    let (subject, code) = match field {
        PREVIOUS_RESPONSE => (
            "The previous response, or an earlier turn of its conversation,",
            Some("previous_response_not_found"),
        ),
        "input" => ("An item or a file that `input` refers to", None),
        "tools" => ("A container or a file that `tools` refers to", None),
        "conversation" => ("The conversation", None),
        _ => ("The response, or an earlier turn of it,", None),
    };
    let message = format!(
        "{subject} was not found. It has expired, was deleted, or wasn't stored for this client."
    );
    Fault {
        code: code.map(Into::into),
        param: Some(field.into()),
        ..Fault::new(FaultKind::NoSuchPath, message)
    }
}
