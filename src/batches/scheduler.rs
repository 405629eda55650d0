//! The thread that gives each batch in the queue a runner, and has expired files removed.
//!
//! It finds batches on the disk, whether this process made them, or one that crashed, or one that
//! is still draining after an upgrade. A batch's lock keeps it to one process at a time.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::folder::QueueEntry;
use super::line::LineSender;
use super::record::Status;
use super::{Batches, runner};

/// How many of one client's batches run at once. Its others wait their turn, oldest first.
const RUNNING_PER_CLIENT: usize = 4;
/// How often the queue is looked at while it has a batch that doesn't run here, and otherwise.
const BUSY_INTERVAL: Duration = Duration::from_millis(500);
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// How long a batch rests after the disk has failed it.
const ERROR_PAUSE: Duration = Duration::from_secs(10);

/// Dropping it waits until the results of the calls in flight are on the disk.
pub struct Scheduler {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    batches: Arc<Batches>,
    sender: Box<dyn LineSender>,
    stopping: AtomicBool,
}

struct Running {
    entry: QueueEntry,
    thread: JoinHandle<()>,
}

impl Scheduler {
    pub fn start(batches: Arc<Batches>, sender: Box<dyn LineSender>) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            batches,
            sender,
            stopping: AtomicBool::new(false),
        });
        let own = shared.clone();
        let thread = thread::Builder::new().name("batches".into());
        Ok(Self {
            shared,
            thread: Some(thread.spawn(move || own.schedule())?),
        })
    }

    /// Sends no more lines, and leaves each batch to the next process once its calls have ended.
    pub fn stop(&self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.shared.batches.wake_scheduler();
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.stop();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

impl Shared {
    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn schedule(self: Arc<Self>) {
        let mut running = HashMap::<String, Running>::new();
        let mut next_sweep = Instant::now();
        while !self.is_stopping() {
            if Instant::now() >= next_sweep {
                next_sweep = Instant::now() + SWEEP_INTERVAL;
                self.batches.sweep();
            }
            running.retain(|_, batch| !batch.thread.is_finished());
            let interval = match self.start_runners(&mut running) {
                Ok(true) => BUSY_INTERVAL,
                Ok(false) => IDLE_INTERVAL,
                Err(error) => {
                    tracing::warn!(%error, "batches can't be started");
                    ERROR_PAUSE
                }
            };
            let mut has_news = self.batches.has_news.lock();
            if !*has_news {
                self.batches.news.wait_for(&mut has_news, interval);
            }
            *has_news = false;
        }
        for batch in running.into_values() {
            _ = batch.thread.join();
        }
    }

    /// Returns whether a batch is left waiting.
    fn start_runners(self: &Arc<Self>, running: &mut HashMap<String, Running>) -> io::Result<bool> {
        let mut is_any_left = false;
        for entry in self.batches.folder.queue()? {
            if running.contains_key(&entry.id) {
                continue;
            }
            let siblings = running.values().filter(|it| it.entry.owner == entry.owner);
            let has_turn = match siblings.count() {
                ..RUNNING_PER_CLIENT => true,
                RUNNING_PER_CLIENT => self.is_due_to_end(&entry),
                _ => false,
            };
            let lock = if has_turn { entry.lock()? } else { None };
            let Some(lock) = lock else {
                is_any_left = true;
                continue;
            };
            let (shared, own_entry) = (self.clone(), entry.clone());
            let thread = thread::Builder::new().name("batch".into()).spawn(move || {
                shared.run(&own_entry);
                drop(lock);
            })?;
            running.insert(entry.id.clone(), Running { entry, thread });
        }
        Ok(is_any_left)
    }

    /// Such a batch sends nothing, so it needn't wait for its turn.
    fn is_due_to_end(&self, entry: &QueueEntry) -> bool {
        let record = entry.owner.batch(&entry.id).ok().flatten();
        record.is_some_and(|record| {
            record.object.status != Status::InProgress
                || record.object.expires_at <= self.batches.now()
        })
    }

    fn run(&self, entry: &QueueEntry) {
        while let Err(error) = runner::run(&self.batches, entry, &*self.sender, &self.stopping) {
            tracing::warn!(batch = entry.id, %error, "a batch's files can't be used");
            let resume = Instant::now() + ERROR_PAUSE;
            while Instant::now() < resume {
                if self.is_stopping() {
                    return;
                }
                thread::sleep(BUSY_INTERVAL);
            }
        }
    }
}
