//! One request's waits: how long they may last, its place within the queue's bounds, and their log.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use crate::config::{Class, Config, Timeouts};
use crate::limits::{Party, Time, WaitReason};
use crate::pool::{Admission, QueueBounds, QueuePlace};

/// This long before a stream's head is sent, its wait is judged once more.
const LAST_LOOK: Duration = Duration::from_millis(250);
/// Later waits are added to the last one.
const MOST_WAITS: usize = 12;

/// A time for which one limit held a request.
pub struct Wait {
    pub reason: WaitReason,
    pub began: Time,
    pub length: Duration,
}

/// Why a request may not wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoWait {
    TooLong,
    QueueFull,
}

pub struct Waiting {
    party: Party,
    body_bytes: usize,
    bounds: QueueBounds,
    /// While it waits: its place, and up to when the wait has been counted.
    current: Option<(QueuePlace, Time)>,
    /// When a stream's client gets its 200. No error can have a status after that.
    head_due: Time,
    /// It has waited or made an attempt. Before that its head isn't sent, even with no `hold`.
    has_begun: bool,
    total: Duration,
    /// How much of its timeout is spent, and how much of that on its targets.
    spent: Duration,
    spent_on_targets: Duration,
    log: Vec<Wait>,
}

impl Waiting {
    pub fn new(
        config: &Config,
        party: Party,
        body_bytes: usize,
        is_stream: bool,
        now: Time,
    ) -> Self {
        Self {
            party,
            body_bytes,
            bounds: QueueBounds {
                requests: config.server.max_queue,
                bytes: config.server.max_queue_bytes,
            },
            current: None,
            head_due: if is_stream {
                now + config.timeouts.hold
            } else {
                Time::NEVER
            },
            has_begun: false,
            total: Duration::ZERO,
            spent: Duration::ZERO,
            spent_on_targets: Duration::ZERO,
            log: Vec::new(),
        }
    }

    /// Adds the time since it was last counted.
    pub fn count(&mut self, now: Time) {
        let (Some((_, counted)), Some(wait)) = (&mut self.current, self.log.last_mut()) else {
            return;
        };
        let span = now.since(std::mem::replace(counted, now));
        wait.length += span;
        self.total += span;
        self.spent += span;
        if !wait.reason.is_callers_own() {
            self.spent_on_targets += span;
        }
    }

    /// What is left of `patience`. A wait for the caller's own limits uses none.
    pub fn patient_until(&self, patience: Duration, now: Time) -> Time {
        now + patience.saturating_sub(self.spent_on_targets)
    }

    /// By when the request must have room.
    pub fn deadline(&self, timeouts: &Timeouts, now: Time) -> Time {
        // No client retries an error inside a stream, so a stream that has its 200 waits on.
        let has_head = self.has_begun && now >= self.head_due;
        let timeout = if has_head || self.party.class == Class::Batch {
            timeouts.long_queue.max(timeouts.queue)
        } else {
            timeouts.queue
        };
        now + timeout.saturating_sub(self.spent)
    }

    /// Has the request wait, and says when to ask again: at `until`, or before its head is sent.
    pub fn wait(
        &mut self,
        admission: &Arc<Admission>,
        reason: WaitReason,
        until: Time,
        now: Time,
        waker: &Waker,
    ) -> Result<Time, NoWait> {
        let is_new = self.current.is_none();
        let place = match self.current.take() {
            Some((place, _)) => place.keep(&reason, waker).then_some(place),
            None => {
                let waiters = admission.waiters();
                waiters.join(&self.party, self.body_bytes, self.bounds, &reason, waker)
            }
        };
        self.current = Some((place.ok_or(NoWait::QueueFull)?, now));
        self.has_begun = true;
        let is_other = is_new || self.log.last().is_none_or(|last| last.reason != reason);
        if is_other && self.log.len() < MOST_WAITS {
            self.log.push(Wait {
                reason,
                began: now,
                length: Duration::ZERO,
            });
        }
        let before_look = self.head_due.since(now + LAST_LOOK);
        if self.head_due == Time::NEVER || before_look.is_zero() {
            return Ok(until);
        }
        Ok(until.min(now + before_look))
    }

    /// The request goes, or is refused.
    pub fn end(&mut self, now: Time) {
        self.count(now);
        self.current = None;
    }

    /// An attempt is under way, so the head may be sent before the next wait.
    pub fn note_attempt(&mut self) {
        self.has_begun = true;
    }

    /// Gives the request all of its timeout and its patience again.
    pub fn start_afresh(&mut self) {
        self.spent = Duration::ZERO;
        self.spent_on_targets = Duration::ZERO;
    }

    /// A stream that was cut waits afresh, and its client has its 200.
    pub fn resume(&mut self, now: Time) {
        self.start_afresh();
        self.head_due = self.head_due.min(now);
    }

    /// How long it has waited in all.
    pub fn total(&self, now: Time) -> Duration {
        let uncounted = self.current.as_ref().map(|(_, since)| now.since(*since));
        self.total + uncounted.unwrap_or_default()
    }

    pub fn take_log(&mut self, now: Time) -> Vec<Wait> {
        self.end(now);
        std::mem::take(&mut self.log)
    }
}
