//! Works through one batch, on a thread of its own, from wherever its results have got to.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Batches;
use super::folder::{OwnerFolder, QueueEntry, if_present};
use super::input::{InputReader, LineRequest, MAX_FILE_BYTES};
use super::line::{Line, LineControl, LineEvent, LineReply, LineSender};
use super::record::{BatchError, BatchRecord, FileObject, FilePurpose, FileStatus, Status};
use super::results::{ResultFile, Results};
use super::window::{LineOutcome, Window};
use crate::clients::Caller;
use crate::wire::FaultKind;

/// How often the runner looks for a reason to stop, and saves the counts if they have changed.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The quota is measured again after so many bytes of results, or so long without room.
const QUOTA_STEP: u64 = 8 << 20;
const QUOTA_INTERVAL: Duration = Duration::from_secs(2);
/// The errors of lines that never ran are written in pieces of this size.
const WRITE_BYTES: usize = 256 << 10;

/// Why a batch sends no more lines.
enum Halt {
    Cancelled,
    Expired,
    Failed(BatchError),
    /// The process is ending, and the next one goes on.
    Stopping,
}

struct Runner<'a> {
    batches: &'a Batches,
    sender: &'a dyn LineSender,
    folder: &'a OwnerFolder,
    record: BatchRecord,
    input: Option<InputReader<File>>,
    results: Results,
    window: Window,
    events: Sender<LineEvent>,
    /// `None` while it can't be told whether the owner's key is good.
    caller: Option<Caller>,
    halt: Option<Halt>,
    /// The results may grow to this size before the quota is measured again.
    allowed_bytes: u64,
    next_measure: Instant,
    /// Why no line is sent, if that is for want of room on the disk.
    disk_problem: Option<String>,
    /// The gateway's latest reason for having no room, until a line gets some.
    refusal: Option<String>,
}

/// Returns when the batch has ended, or soon after `stopping` is set. The caller has its lock.
pub fn run(
    batches: &Batches,
    entry: &QueueEntry,
    sender: &dyn LineSender,
    stopping: &AtomicBool,
) -> io::Result<()> {
    let QueueEntry { id, owner, .. } = entry;
    if let Some(record) = owner.batch(id)?.filter(|it| !it.object.has_ended()) {
        let (events, received) = mpsc::channel();
        let mut runner = Runner::resume(batches, sender, owner, record, events)?;
        runner.work(&received, stopping);
        if matches!(runner.halt, Some(Halt::Stopping)) {
            return runner.results.write().and_then(|()| runner.save());
        }
        runner.finish()?;
    }
    owner.remove_content(id)?;
    entry.remove()
}

impl<'a> Runner<'a> {
    fn resume(
        batches: &'a Batches,
        sender: &'a dyn LineSender,
        folder: &'a OwnerFolder,
        record: BatchRecord,
        events: Sender<LineEvent>,
    ) -> io::Result<Self> {
        let output = folder.edit_content(&record.output_id)?;
        let errors = folder.edit_content(&record.errors_id)?;
        Ok(Self {
            input: open_input(folder, &record)?,
            results: Results::resume(&record.object.id, output, errors)?,
            batches,
            sender,
            folder,
            record,
            window: Window::new(),
            events,
            caller: None,
            halt: None,
            allowed_bytes: 0,
            next_measure: Instant::now(),
            disk_problem: None,
            refusal: None,
        })
    }

    /// Returns when every line has a result, or the batch is halted and has no call left in flight.
    fn work(&mut self, received: &Receiver<LineEvent>, stopping: &AtomicBool) {
        let mut next_look = Instant::now();
        loop {
            let now = Instant::now();
            if stopping.load(Ordering::Relaxed) {
                self.halt(Halt::Stopping);
            }
            if now >= next_look {
                self.look();
                next_look = Instant::now() + LOOK_INTERVAL;
            }
            let is_written = self.write_results(now);
            if self.halt.is_none() && self.disk_problem.is_none() {
                self.send_lines(now);
            }
            let is_over = match self.halt {
                Some(_) => !self.window.has_sent(),
                None => is_written && self.window.has_all && self.window.is_empty(),
            };
            if is_over {
                return;
            }
            let first = received.recv_timeout(next_look.saturating_duration_since(now));
            for event in first.into_iter().chain(received.try_iter()) {
                self.handle(event);
            }
        }
    }

    fn halt(&mut self, why: Halt) {
        self.halt.get_or_insert(why);
        self.window.withdraw_all();
    }

    fn look(&mut self) {
        let batch = &self.record.object;
        if self.folder.cancelled_at(&batch.id).is_some() {
            self.halt(Halt::Cancelled);
        } else if self.batches.now() >= batch.expires_at {
            self.halt(Halt::Expired);
        }
        let now = self.batches.admission.now();
        let caller = self.batches.keys.caller(&self.record.owner, now);
        match &caller {
            Err(fault) if fault.kind == FaultKind::Unauthenticated => {
                self.halt(Halt::Failed(BatchError::new("key_revoked", &fault.message)));
            }
            Err(fault) => self.refusal = Some(fault.message.clone()),
            Ok(_) => {}
        }
        self.caller = caller.ok();
        // The record only reports progress. Whatever keeps it from the disk shows in the results.
        _ = self.save();
    }

    /// Returns whether all results so far are on the disk.
    fn write_results(&mut self, now: Instant) -> bool {
        let written = self.results.write();
        let problem = match &written {
            Ok(()) => self.check_quota(now),
            Err(error) => Some(format!("its results can't be written: {error}")),
        };
        if let (Some(problem), None) = (&problem, &self.disk_problem) {
            tracing::warn!(batch = self.record.object.id, problem, "batch paused");
        }
        self.disk_problem = problem;
        written.is_ok()
    }

    /// Says why there is no room for more results, if there is none.
    fn check_quota(&mut self, now: Instant) -> Option<String> {
        let bytes = self.results.bytes();
        if bytes < self.allowed_bytes || self.has_all_results() {
            return None;
        }
        if self.disk_problem.is_some() && now < self.next_measure {
            return self.disk_problem.clone();
        }
        self.next_measure = now + QUOTA_INTERVAL;
        match self.batches.room(self.folder) {
            Ok(room) => {
                self.allowed_bytes = bytes + room.bytes.min(QUOTA_STEP);
                (room.bytes == 0).then(|| room.shortage())
            }
            Err(error) => Some(format!("its quota can't be measured: {error}")),
        }
    }

    fn has_all_results(&self) -> bool {
        let done = self.results.output.count + self.results.errors.count;
        done >= self.record.object.request_counts.total
    }

    fn send_lines(&mut self, now: Instant) {
        let Some(caller) = self.caller.clone() else {
            return;
        };
        let concurrency = self.batches.config.current().batches.concurrency as usize;
        while !self.window.has_all && self.window.has_room(concurrency) {
            match self.next_request() {
                Ok(Some((number, request))) => self.window.add(number, request, now),
                Ok(None) => self.window.has_all = true,
                Err(error) => {
                    let message = format!("the input file can't be read: {error}");
                    return self.halt(Halt::Failed(BatchError::new("input_lost", message)));
                }
            }
        }
        self.window.send_due(now, |number, request| {
            let control = LineControl::new(caller.clone(), number, self.events.clone());
            self.sender.send(Line {
                endpoint: self.record.object.endpoint.clone(),
                labels: self.record.labels.clone(),
                body: request.body.clone(),
                control: control.clone(),
                reply: None,
            });
            control
        });
    }

    /// The next line that has no result.
    fn next_request(&mut self) -> io::Result<Option<(u64, LineRequest)>> {
        let input = self.input.as_mut().ok_or(io::ErrorKind::NotFound)?;
        while let Some(line) = input.next_line()? {
            if !self.results.has(line.number) {
                let request = line.request().map_err(|it| io::Error::other(it.message))?;
                return Ok(Some((line.number, request)));
            }
        }
        Ok(None)
    }

    fn handle(&mut self, event: LineEvent) {
        let now = Instant::now();
        let (number, reply) = match event {
            LineEvent::Ended(number, reply) => (number, reply),
            LineEvent::Called(number) => {
                self.refusal = None;
                return self.window.note_call(number, now);
            }
        };
        // The error of a line that was withdrawn or cut off says nothing about the line.
        let reply = reply.filter(|reply| self.halt.is_none() || reply.status != 503);
        let slow = self.batches.config.current().timeouts.reply / 4;
        match self.window.note_end(number, reply, slow, now) {
            LineOutcome::Result(request, reply) => {
                self.results.add_reply(number, &request.custom_id, &reply);
            }
            LineOutcome::Retry(Some(refusal)) => self.refusal = Some(message_of(&refusal)),
            LineOutcome::Retry(None) => {}
            LineOutcome::BudgetSpent(refusal) => {
                let error = BatchError::new("budget_spent", message_of(&refusal));
                self.halt(Halt::Failed(error));
            }
        }
    }

    /// Saves the progress, if there is any.
    fn save(&mut self) -> io::Result<()> {
        let batch = &mut self.record.object;
        let before = (batch.request_counts, batch.waiting_for.take());
        batch.request_counts.completed = self.results.output.count;
        batch.request_counts.failed = self.results.errors.count;
        batch.usage = self.results.usage;
        batch.waiting_for = self.disk_problem.clone().or_else(|| self.refusal.clone());
        if before == (batch.request_counts, batch.waiting_for.clone()) && !batch.has_ended() {
            return Ok(());
        }
        self.results.sync()?;
        self.folder.save(&self.record.object.id, &self.record)
    }

    /// Each step can be done again, so a crash on the way leaves the batch to end once more.
    fn finish(mut self) -> io::Result<()> {
        self.results.write()?;
        let now = self.batches.now();
        let cancelled_at = self.folder.cancelled_at(&self.record.object.id);
        let halt = self.halt.take().filter(|_| !self.has_all_results());
        match cancelled_at.map(|_| Halt::Cancelled).or(halt) {
            Some(Halt::Cancelled) => {
                let why = "the batch was cancelled before this request had a result";
                self.fail_rest(&BatchError::new("batch_cancelled", why))?;
                self.record.object.status = Status::Cancelled;
                self.record.object.cancelling_at = cancelled_at;
                self.record.object.cancelled_at = Some(now);
            }
            Some(Halt::Expired) => {
                let why = "the completion window ended before this request had a result";
                self.fail_rest(&BatchError::new("batch_expired", why))?;
                self.record.object.status = Status::Expired;
                self.record.object.expired_at = Some(now);
            }
            Some(Halt::Failed(error)) => {
                self.fail_rest(&error)?;
                self.record.object.fail(vec![error], now);
            }
            Some(Halt::Stopping) | None => {
                self.record.object.status = Status::Completed;
                self.record.object.completed_at = Some(now);
            }
        }
        self.results.sync()?;
        let record = &self.record;
        let output = self.publish(&record.output_id, "output", &self.results.output, now)?;
        let errors = self.publish(&record.errors_id, "error", &self.results.errors, now)?;
        self.record.object.finalizing_at = Some(now);
        self.record.object.output_file_id = output;
        self.record.object.error_file_id = errors;
        self.disk_problem = None;
        self.refusal = None;
        self.save()?;
        let batch = &self.record.object;
        tracing::info!(
            batch = batch.id,
            client = &*self.record.owner.name,
            status = serde_json::json!(batch.status).as_str(),
            completed = batch.request_counts.completed,
            failed = batch.request_counts.failed,
            "batch ended"
        );
        Ok(())
    }

    /// Makes `error` the result of every line that has none.
    fn fail_rest(&mut self, error: &BatchError) -> io::Result<()> {
        self.input = open_input(self.folder, &self.record)?;
        // An input that can't be read has no more lines to name.
        while let Ok(Some((number, request))) = self.next_request() {
            self.results.add_error(number, &request.custom_id, error);
            if self.results.unwritten_bytes() >= WRITE_BYTES {
                self.results.write()?;
            }
        }
        self.results.write()
    }

    /// Makes results a file of the API's, unless there are none.
    fn publish(
        &self,
        id: &str,
        kind: &str,
        results: &ResultFile,
        now: i64,
    ) -> io::Result<Option<String>> {
        if results.count == 0 {
            return self.folder.remove_content(id).map(|()| None);
        }
        let file = FileObject {
            id: id.into(),
            bytes: results.bytes,
            created_at: now,
            expires_at: self.batches.expiry(now, self.record.output_lifetime),
            filename: format!("{}_{kind}.jsonl", self.record.object.id),
            purpose: FilePurpose::BatchOutput,
            status: FileStatus::Processed,
        };
        self.folder.save(id, &file)?;
        Ok(Some(file.id))
    }
}

fn open_input(folder: &OwnerFolder, record: &BatchRecord) -> io::Result<Option<InputReader<File>>> {
    let file = if_present(folder.read_content(&record.object.id))?;
    Ok(file.map(|file| InputReader::new(file, MAX_FILE_BYTES)))
}

fn message_of(refusal: &LineReply) -> String {
    let body: Value = serde_json::from_slice(&refusal.body).unwrap_or_default();
    body["error"]["message"].as_str().unwrap_or_default().into()
}
