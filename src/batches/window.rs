//! The lines that a batch has under way: when there is room for another, and what a reply means.
//!
//! The limiter does the pacing. The window only keeps a few lines in its queue, so that room is
//! used the moment that there is any, and bounds the calls to a provider that has no limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::input::LineRequest;
use super::line::{LineControl, LineReply};

/// How many lines may wait for room, in the limiter's queue or for another try.
const MOST_WAITING: usize = 32;
const FIRST_SIZE: usize = 16;
/// Of the lines' bodies, and of replies as large as the latest.
const MOST_BYTES: usize = 8 << 20;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often providers may fail a line before that is its result.
const TRIES: u32 = 3;
/// The same while no other line is answered either, which points to an outage.
const TRIES_IN_OUTAGE: u32 = 12;

pub struct Window {
    lines: BTreeMap<u64, OpenLine>,
    /// How many lines may be under way. It follows how promptly they are answered.
    size: usize,
    reply_bytes: usize,
    answered: u64,
    /// Every line of the input has been added, or has a result.
    pub has_all: bool,
}

pub struct OpenLine {
    pub request: LineRequest,
    stage: Stage,
    failures: u32,
    /// How many lines had been answered when this one last failed.
    answered_before: u64,
}

enum Stage {
    /// To be sent then.
    Due(Instant),
    Queued(Arc<LineControl>),
    Called(Arc<LineControl>, Instant),
}

/// What a line's reply comes to.
pub enum LineOutcome {
    Result(LineRequest, LineReply),
    /// The line is tried again. If the gateway itself had no room for it, this is what it said.
    Retry(Option<LineReply>),
    /// No line can be paid for.
    BudgetSpent(LineReply),
}

impl Window {
    pub fn new() -> Self {
        Self {
            lines: BTreeMap::new(),
            size: FIRST_SIZE,
            reply_bytes: 0,
            answered: 0,
            has_all: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Whether the gateway has any of the lines.
    pub fn has_sent(&self) -> bool {
        self.controls().next().is_some()
    }

    pub fn has_room(&self, concurrency: usize) -> bool {
        let lines = self.lines.values();
        let is_waiting = |line: &&OpenLine| !matches!(line.stage, Stage::Called(..));
        let bytes = |line: &OpenLine| line.request.body.len() + self.reply_bytes;
        lines.len() < self.size.min(concurrency)
            && lines.clone().filter(is_waiting).count() < MOST_WAITING
            && lines.map(bytes).sum::<usize>() < MOST_BYTES
    }

    pub fn add(&mut self, number: u64, request: LineRequest, now: Instant) {
        let line = OpenLine {
            request,
            stage: Stage::Due(now),
            failures: 0,
            answered_before: 0,
        };
        self.lines.insert(number, line);
    }

    /// Has `send` send each line whose time has come.
    pub fn send_due(
        &mut self,
        now: Instant,
        mut send: impl FnMut(u64, &LineRequest) -> Arc<LineControl>,
    ) {
        for (&number, line) in &mut self.lines {
            if matches!(line.stage, Stage::Due(due) if due <= now) {
                line.stage = Stage::Queued(send(number, &line.request));
            }
        }
    }

    pub fn withdraw_all(&self) {
        self.controls().for_each(|control| control.withdraw());
    }

    pub fn note_call(&mut self, number: u64, now: Instant) {
        if let Some(line) = self.lines.get_mut(&number)
            && let Stage::Queued(control) = &line.stage
        {
            line.stage = Stage::Called(control.clone(), now);
        }
    }

    /// `reply` is `None` if the request was dropped. A call that takes longer than `slow` may have
    /// waited at the provider, as at a local server that answers one request at a time.
    pub fn note_end(
        &mut self,
        number: u64,
        reply: Option<LineReply>,
        slow: Duration,
        now: Instant,
    ) -> LineOutcome {
        let open = self.lines.len();
        let Some(mut line) = self.lines.remove(&number) else {
            return LineOutcome::Retry(None);
        };
        let call_time = match line.stage {
            Stage::Called(_, since) => Some(now - since),
            _ => None,
        };
        let mut pause = reply.as_ref().and_then(|reply| reply.retry_after);
        let outcome = match reply {
            None => LineOutcome::Retry(None),
            Some(reply) if reply.status == 429 && reply.is_permanent => {
                LineOutcome::BudgetSpent(reply)
            }
            Some(reply) if matches!(reply.status, 429 | 503) && call_time.is_none() => {
                LineOutcome::Retry(Some(reply))
            }
            // A 401 is about the owner's key, which may only have been rotated.
            Some(reply) if matches!(reply.status, 401 | 429) => LineOutcome::Retry(None),
            Some(reply) if self.may_try_again(&mut line, &reply) => {
                pause = pause.max(Some(FIRST_PAUSE * (1 << (line.failures - 1))));
                LineOutcome::Retry(None)
            }
            Some(reply) => {
                self.note_result(&reply, call_time.map(|time| time > slow), open);
                return LineOutcome::Result(line.request, reply);
            }
        };
        if call_time.is_some_and(|time| time > slow) {
            self.shrink();
        }
        let pause = pause.unwrap_or_default().clamp(FIRST_PAUSE, LONGEST_PAUSE);
        line.stage = Stage::Due(now + pause);
        self.lines.insert(number, line);
        outcome
    }

    fn may_try_again(&self, line: &mut OpenLine, reply: &LineReply) -> bool {
        if reply.status < 500 || reply.is_permanent {
            return false;
        }
        line.failures += 1;
        let answered_before = std::mem::replace(&mut line.answered_before, self.answered);
        // A call that timed out may have been charged for, so it gets no more tries in any case.
        let is_outage = answered_before == self.answered && !self.has_all && reply.status != 504;
        line.failures < if is_outage { TRIES_IN_OUTAGE } else { TRIES }
    }

    /// `open` is how many lines were under way. The size grows only while it is being used.
    fn note_result(&mut self, reply: &LineReply, was_slow: Option<bool>, open: usize) {
        if reply.status == 200 {
            self.answered += 1;
            self.reply_bytes = reply.body.len().max(self.reply_bytes / 16 * 15);
        }
        match was_slow {
            Some(true) => self.shrink(),
            Some(false) if reply.status == 200 && open * 2 >= self.size => self.size += 1,
            _ => {}
        }
    }

    /// Never below the first size, as a model may just be slow.
    fn shrink(&mut self) {
        self.size = (self.size - 1).max(FIRST_SIZE);
    }

    fn controls(&self) -> impl Iterator<Item = &Arc<LineControl>> {
        self.lines.values().filter_map(|line| match &line.stage {
            Stage::Due(_) => None,
            Stage::Queued(control) | Stage::Called(control, _) => Some(control),
        })
    }
}
