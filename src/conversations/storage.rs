//! The one thread that reads and writes records: on the fleet's server, or else in the file.
//!
//! It does its jobs in order, so a read finds every write that this process queued before it.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{interval, timeout};

use super::file::RecordFile;
use crate::config::Live;
use crate::heap;
use crate::limits::Clock;
use crate::sharing::{FleetRecords, RecordChange};
use crate::wire::{Fault, FaultKind};

const MOST_JOBS: usize = 4096;
/// The bytes of records that may wait to be written.
const MOST_QUEUED_BYTES: usize = 128 << 20;
/// How long a request waits for stored data.
const PATIENCE: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Storage {
    config: Arc<Live>,
    clock: Arc<dyn Clock>,
    /// Set when the thread is first needed.
    jobs: OnceLock<mpsc::Sender<Job>>,
    queued_bytes: Arc<Semaphore>,
}

/// A job that fails drops its sender.
enum Job {
    Read {
        locators: Vec<String>,
        most_bytes: usize,
        reply: oneshot::Sender<Vec<Option<String>>>,
    },
    Change {
        change: RecordChange,
        done: oneshot::Sender<()>,
        _bytes: OwnedSemaphorePermit,
    },
    Flush(std::sync::mpsc::Sender<()>),
}

impl Storage {
    pub fn start(config: Arc<Live>, clock: Arc<dyn Clock>) -> Self {
        let has_file = RecordFile::new(&config.current().server.data_dir).exists();
        let storage = Self {
            config,
            clock,
            jobs: OnceLock::new(),
            queued_bytes: Arc::new(Semaphore::new(MOST_QUEUED_BYTES)),
        };
        // Records expire even if no request comes.
        if has_file {
            storage.jobs();
        }
        storage
    }

    /// The records in the order asked for. The list ends early, with the one that takes it past
    /// `most_bytes`.
    pub async fn read(
        &self,
        locators: Vec<String>,
        most_bytes: usize,
    ) -> Result<Vec<Option<String>>, Fault> {
        if locators.is_empty() || self.config.current().conversations.is_off() {
            return Ok(vec![None; locators.len()]);
        }
        let (reply, records) = oneshot::channel();
        _ = self.jobs().try_send(Job::Read {
            locators,
            most_bytes,
            reply,
        });
        outcome(records).await
    }

    /// Queues a change. The receiver gets a value once it is stored, and none if that fails.
    pub fn change(&self, change: RecordChange) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        let bytes: usize = change.put.iter().map(|(_, record)| record.len()).sum();
        let bytes = bytes.min(MOST_QUEUED_BYTES) as u32;
        if let Ok(_bytes) = self.queued_bytes.clone().try_acquire_many_owned(bytes) {
            _ = self.jobs().try_send(Job::Change {
                change,
                done,
                _bytes,
            });
        }
        receiver
    }

    /// Blocks until the jobs that are queued are done, or have taken too long.
    pub fn flush(&self) {
        if let Some(jobs) = self.jobs.get() {
            let (done, receiver) = std::sync::mpsc::channel();
            _ = jobs.try_send(Job::Flush(done));
            _ = receiver.recv_timeout(PATIENCE);
        }
    }

    fn jobs(&self) -> &mpsc::Sender<Job> {
        self.jobs.get_or_init(|| {
            let (sender, jobs) = mpsc::channel(MOST_JOBS);
            let worker = Worker {
                file: RecordFile::new(&self.config.current().server.data_dir),
                fleet: FleetRecords::default(),
                config: self.config.clone(),
                clock: self.clock.clone(),
                warned: None,
            };
            let started = thread::Builder::new()
                .name("conversations".into())
                .spawn(move || worker.run(jobs));
            if let Err(error) = started {
                tracing::warn!(%error, "conversations can't be stored");
            }
            sender
        })
    }
}

/// Waits for a job.
pub async fn outcome<T>(receiver: oneshot::Receiver<T>) -> Result<T, Fault> {
    let received = timeout(PATIENCE, receiver).await;
    received.ok().and_then(Result::ok).ok_or_else(|| {
        let message = "the gateway can't reach its stored conversations just now; try again";
        Fault {
            retry_after: Some(Duration::from_secs(1)),
            ..Fault::new(FaultKind::Unavailable, message)
        }
    })
}

struct Worker {
    config: Arc<Live>,
    clock: Arc<dyn Clock>,
    file: RecordFile,
    fleet: FleetRecords,
    warned: Option<Instant>,
}

impl Worker {
    fn run(mut self, mut jobs: mpsc::Receiver<Job>) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = match runtime {
            Ok(runtime) => runtime,
            Err(error) => return self.warn(&error.to_string()),
        };
        runtime.spawn(heap::keep_tidy(|| false));
        runtime.block_on(async {
            let mut sweeps = interval(SWEEP_INTERVAL);
            loop {
                let done = tokio::select! {
                    job = jobs.recv() => match job {
                        Some(job) => self.work(job).await,
                        None => break,
                    },
                    _ = sweeps.tick() => self.sweep().await.map(|has_more| {
                        if has_more {
                            sweeps.reset_immediately();
                        }
                    }),
                };
                if let Err(error) = done {
                    self.warn(&error);
                }
            }
        });
    }

    async fn work(&mut self, job: Job) -> Result<(), String> {
        let config = self.config.current();
        let settings = &config.conversations;
        match job {
            Job::Read { reply, .. } if reply.is_closed() => {}
            Job::Read {
                locators,
                most_bytes,
                reply,
            } => {
                let now = self.clock.trusted_now();
                let records = match &config.fleet {
                    Some(fleet) => self.fleet.read(fleet, &locators, most_bytes).await?,
                    None => self.file.read(&locators, most_bytes, settings, now)?,
                };
                _ = reply.send(records);
            }
            Job::Change { .. } if settings.is_off() => {}
            Job::Change {
                change,
                done,
                _bytes,
            } => {
                match &config.fleet {
                    Some(fleet) => self.fleet.change(fleet, &change, settings).await?,
                    None => self.file.change(&change, settings, self.clock.now())?,
                }
                _ = done.send(());
            }
            Job::Flush(done) => _ = done.send(()),
        }
        Ok(())
    }

    /// Returns whether more is left to delete.
    async fn sweep(&mut self) -> Result<bool, String> {
        let config = self.config.current();
        let settings = &config.conversations;
        let in_file = self.file.sweep(settings, self.clock.trusted_now())?;
        match &config.fleet {
            Some(fleet) => Ok(self.fleet.sweep(fleet, settings).await? || in_file),
            None => Ok(in_file),
        }
    }

    fn warn(&mut self, error: &str) {
        if self
            .warned
            .is_none_or(|at| at.elapsed() >= WARNING_INTERVAL)
        {
            self.warned = Some(Instant::now());
            tracing::warn!(error, "stored conversations can't be read or written");
        }
    }
}
