//! The Batch API: files of requests that the gateway works through by itself.
//!
//! 1. [`upload`] takes a file, and [`api`] answers the other routes. Both keep their [`record`]s in
//!    the [`folder`], within a [`quota`].
//! 2. The [`scheduler`] starts a [`runner`] for each batch that isn't finished, and has what has
//!    expired removed by [`sweep`].
//! 3. The runner reads the [`input`], and hands each [`line`] to `proxy` as its [`window`] allows.
//!    It appends the replies to the [`results`], which are also all that a restart goes by.
//!
//! The disk is the only state, so the two processes of an upgrade give the same answers. Nearly
//! everything here blocks.

mod api;
mod folder;
mod id;
mod input;
mod line;
mod quota;
mod record;
mod results;
mod runner;
mod scheduler;
mod sweep;
#[cfg(test)]
mod tests;
mod upload;
mod window;

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Semaphore;

pub use self::api::{ApiReply, ApiRequest, BatchRoute};
use self::folder::Folder;
pub use self::input::{InputReader, MAX_FILE_BYTES};
pub use self::line::{Line, LineControl, LineReply, LineSender};
use self::record::BatchRecord;
pub use self::record::BatchSummary;
pub use self::scheduler::Scheduler;
pub use self::upload::{Upload, UploadForm};
use crate::clients::Keys;
use crate::config::Live;
use crate::pool::Admission;
use crate::wire::{Fault, FaultKind};

/// How many requests may be at the disk at once, each on a thread.
const DISK_TURNS: usize = 16;
/// How many files may be checked at once, which takes a core and the room for a line.
const CHECK_TURNS: usize = 2;

/// What the routes and the runners share.
pub struct Batches {
    folder: Folder,
    config: Arc<Live>,
    keys: Arc<Keys>,
    admission: Arc<Admission>,
    /// In a fleet, the name by which ids and errors tell this gateway from the others.
    gateway_name: Option<String>,
    disk_turns: Arc<Semaphore>,
    check_turns: Arc<Semaphore>,
    /// Held from measuring the room in a quota until it is taken.
    quota_lock: Mutex<()>,
    /// Whether the scheduler has something new to look at.
    has_news: Mutex<bool>,
    news: Condvar,
}

impl Batches {
    /// `port` is the one that the gateway listens on. Nothing is read or made yet.
    pub fn new(
        config: Arc<Live>,
        keys: Arc<Keys>,
        admission: Arc<Admission>,
        port: u16,
    ) -> Arc<Self> {
        let current = config.current();
        Arc::new(Self {
            folder: Folder::under(&current.server.data_dir),
            gateway_name: current.fleet.as_ref().map(|_| id::gateway_name(port)),
            config,
            keys,
            admission,
            disk_turns: Arc::new(Semaphore::new(DISK_TURNS)),
            check_turns: Arc::new(Semaphore::new(CHECK_TURNS)),
            quota_lock: Mutex::default(),
            has_news: Mutex::default(),
            news: Condvar::new(),
        })
    }

    /// In Unix seconds.
    fn now(&self) -> i64 {
        self.admission.now().unix_second()
    }

    fn wake_scheduler(&self) {
        *self.has_news.lock() = true;
        self.news.notify_one();
    }
}

/// Every client's batches, newest first, as the disk has them. This blocks.
pub fn summaries(data_dir: &Path) -> io::Result<Vec<BatchSummary>> {
    let mut all = Vec::new();
    for owner in Folder::under(data_dir).owners()? {
        for id in owner.ids(id::BATCH)? {
            all.extend(owner.batch(&id).ok().flatten().map(BatchRecord::summary));
        }
    }
    all.sort_by(|a, b| b.id.cmp(&a.id));
    Ok(all)
}

/// Does `work` on a thread that may block, once one of `turns` is free.
async fn off_worker<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let turn = turns.clone().acquire_owned().await;
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await.map_err(|error| disk_fault(error.into()))?
}

fn disk_fault(error: io::Error) -> Fault {
    tracing::warn!(%error, "the folder `batches` in the data_dir can't be used");
    let message = format!("the gateway can't use its folder for batches: {error}");
    Fault::new(FaultKind::Unavailable, message)
}
