//! The size of a request's head, and the time that it may take to begin and to end.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{HeaderMap, Uri};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::config::Timeouts;
use crate::wire::{ClientEndpoint, ClientFormat, Fault, FaultKind};

/// The same as Pingora allows over HTTP/2.
const MAX_HEAD: usize = 64 << 10;
/// The longest that a head may take, however long a body is allowed.
const LONGEST_HEAD_TIME: Duration = Duration::from_secs(60);
/// A connection that is over the limit only has to say what it wants.
const OVER_LIMIT_TIME: Duration = Duration::from_secs(5);
/// Enough for the path, which tells the client's format.
const KEPT: usize = 256;

pub struct HeadLimits {
    start: [u8; KEPT],
    size: usize,
    /// When the wait for its first byte began or, after that byte, the wait for the rest.
    since: Option<Instant>,
    time_to_begin: Duration,
    /// What that becomes after the first request.
    idle_time: Duration,
    time_to_end: Duration,
    /// Only ever moved earlier, so that most requests leave it alone.
    timer: Option<Pin<Box<Sleep>>>,
}

impl HeadLimits {
    pub fn new(timeouts: &Timeouts, is_over_limit: bool) -> Self {
        let most = if is_over_limit {
            OVER_LIMIT_TIME
        } else {
            Duration::MAX
        };
        Self {
            start: [0; KEPT],
            size: 0,
            since: None,
            time_to_begin: timeouts.client_idle.min(LONGEST_HEAD_TIME).min(most),
            idle_time: timeouts.client_idle.min(most),
            time_to_end: timeouts.request.min(LONGEST_HEAD_TIME).min(most),
            timer: None,
        }
    }

    pub fn await_next(&mut self) {
        self.size = 0;
        self.since = None;
        self.time_to_begin = self.idle_time;
    }

    fn has_begun(&self) -> bool {
        self.size > 0
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if !self.has_begun() {
            self.since = None;
        }
        if let Some(free) = self.start.get_mut(self.size..) {
            let kept = free.len().min(bytes.len());
            free[..kept].copy_from_slice(&bytes[..kept]);
        }
        self.size += bytes.len();
    }

    /// Call this when the head is known to go on.
    pub fn check_size(&self) -> Result<(), Fault> {
        if self.size < MAX_HEAD {
            return Ok(());
        }
        let message =
            format!("the request's path and headers are over {MAX_HEAD} bytes; send less");
        Err(Fault::new(FaultKind::HeadTooLarge, message))
    }

    /// Ends when the time is up: with a fault, unless the connection was merely idle.
    pub fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<Option<Fault>> {
        let time = if self.has_begun() {
            self.time_to_end
        } else {
            self.time_to_begin
        };
        let deadline = *self.since.get_or_insert_with(Instant::now) + time;
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        loop {
            ready!(timer.as_mut().poll(cx));
            if timer.deadline() >= deadline {
                break;
            }
            timer.as_mut().reset(deadline);
        }
        Poll::Ready(self.has_begun().then(|| {
            let message = format!("the request's headers didn't arrive within {time:?}");
            Fault::new(FaultKind::TooSlow, message)
        }))
    }

    pub fn format(&self) -> &'static dyn ClientFormat {
        let mut words = self.start[..self.size.min(KEPT)].split(u8::is_ascii_whitespace);
        let uri = words
            .nth(1)
            .and_then(|target| Uri::try_from(target).ok())
            .unwrap_or_default();
        ClientEndpoint::find(&uri, &HeaderMap::new())
            .map_or_else(|format| format, |found| found.client)
    }
}

/// The error for a head that Pingora refused. It doesn't say which of the two was wrong.
pub fn malformed() -> Fault {
    let message = "the request is not valid HTTP/1.1, or has more than 256 headers";
    Fault::new(FaultKind::Invalid, message)
}
