//! Serves requests, and runs their attempts through Pingora's `ProxyHttp` phases.
//!
//! A request's way, in reading order:
//!
//! 1. [`dispatch`]: checks the caller, reads the body and finds the route. That makes a
//!    [`request`], and the [`state`] that its attempts work with.
//! 2. [`supervisor`]: owns that state. It hands it to one attempt at a time, and it writes to the
//!    client with [`respond`].
//! 3. [`phases`]: Pingora's hooks, each a few lines, through which [`subrequest`] sends an attempt.
//! 4. [`attempt`]: waits for a permit, calls one provider with one key, and returns an outcome.
//! 5. [`retry`]: what follows from the outcome: the request's end, or another attempt.
//! 6. [`record`]: the log line and the ledger row, written once at the end.
//!
//! [`batch_api`] serves the routes of the Batch API, and [`batch_line`] starts each line of a batch
//! on the way above. [`storing`] takes part only where a Responses request has `store` on.

mod attempt;
mod batch_api;
mod batch_line;
mod body;
mod capacity;
mod capture;
mod catalog;
mod direct_read;
mod dispatch;
mod labels;
mod log_sampler;
mod phases;
mod record;
mod request;
mod respond;
mod retry;
mod state;
mod storing;
mod subrequest;
mod supervisor;
mod wake_filter;
mod warm;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

pub use self::batch_line::send_line;
pub use self::capacity::{Capacity, ConnectionSlot};
pub use self::dispatch::{Arrival, serve};
pub use self::phases::Phases;
pub use self::record::note_unread;
pub use self::subrequest::Launcher;
pub use self::warm::warm_all;
use crate::batches::Batches;
use crate::clients::{Failures, Keys};
use crate::config::Live;
use crate::conversations::Conversations;
use crate::ledger::Ledger;
use crate::limits::Time;
use crate::pool::Admission;
use crate::providers::Upstream;
use crate::telemetry::Traces;
use crate::wire::{Fault, FaultKind, SignatureCache};

/// What all requests share.
pub struct Gateway {
    pub config: Arc<Live>,
    admission: Arc<Admission>,
    keys: Arc<Keys>,
    failures: Failures,
    ledger: Arc<Ledger>,
    pub upstream: Arc<Upstream>,
    batches: Arc<Batches>,
    conversations: Arc<Conversations>,
    signature_cache: SignatureCache,
    pub capacity: Capacity,
    log_sampler: log_sampler::LogSampler,
    recorder: Arc<capture::Recorder>,
    pub traces: Arc<Traces>,
    in_flight: AtomicUsize,
    /// The process has been told to stop, and no other has its sockets.
    stopping: AtomicBool,
    /// The requests that still run are being cut off, so no attempt may begin.
    is_cut: AtomicBool,
}

impl Gateway {
    pub fn new(
        config: Arc<Live>,
        admission: Arc<Admission>,
        keys: Arc<Keys>,
        ledger: Arc<Ledger>,
        upstream: Arc<Upstream>,
        batches: Arc<Batches>,
        conversations: Arc<Conversations>,
    ) -> Arc<Self> {
        let recorder = capture::Recorder::following(&config);
        Arc::new(Self {
            traces: Traces::following(&config, &upstream),
            config,
            admission,
            keys,
            failures: Failures::default(),
            ledger,
            upstream,
            batches,
            conversations,
            signature_cache: SignatureCache::default(),
            capacity: Capacity::default(),
            log_sampler: Default::default(),
            recorder,
            in_flight: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            is_cut: AtomicBool::new(false),
        })
    }

    /// Why `/readyz` fails, if it does.
    pub fn unready(&self) -> Option<&'static str> {
        if self.stopping.load(Ordering::Relaxed) {
            return Some("the gateway is shutting down");
        }
        self.keys.why_unavailable()
    }

    /// How many requests have begun and not ended.
    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Ordering::Relaxed)
    }

    /// Makes `/readyz` fail from now on.
    pub fn note_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// Lets no further attempt begin.
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::Relaxed);
    }

    fn is_cut(&self) -> bool {
        self.is_cut.load(Ordering::Relaxed)
    }

    fn now(&self) -> Time {
        self.admission.now()
    }
}

/// The error of a request that a stopping process can't wait for.
fn cut_off() -> Fault {
    let message = "the request was cut off as the gateway stopped; send it again";
    Fault {
        retry_after: Some(Duration::from_secs(1)),
        ..Fault::new(FaultKind::Unavailable, message)
    }
}
