//! One line on its way through the gateway: what passes between its runner and `proxy`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;

use super::record::LineLabels;
use crate::clients::Caller;

/// Runs lines as ordinary requests.
pub trait LineSender: Send + Sync {
    /// Returns at once.
    fn send(&self, line: Line);
}

/// Its runner gets the reply when it is dropped, so no line can vanish.
pub struct Line {
    pub endpoint: String,
    pub labels: LineLabels,
    pub body: Bytes,
    pub control: Arc<LineControl>,
    pub reply: Option<LineReply>,
}

/// What a line's request carries with it.
pub struct LineControl {
    pub caller: Caller,
    number: u64,
    events: Sender<LineEvent>,
    is_withdrawn: AtomicBool,
    waker: AtomicWaker,
}

#[derive(Default)]
pub struct LineReply {
    pub status: u16,
    pub request_id: String,
    pub retry_after: Option<Duration>,
    /// The gateway says that trying again can't help.
    pub is_permanent: bool,
    pub body: Vec<u8>,
}

/// What has become of the line with this number.
pub enum LineEvent {
    Called(u64),
    Ended(u64, Option<LineReply>),
}

impl LineControl {
    pub(super) fn new(caller: Caller, number: u64, events: Sender<LineEvent>) -> Arc<Self> {
        Arc::new(Self {
            caller,
            number,
            events,
            is_withdrawn: AtomicBool::new(false),
            waker: AtomicWaker::new(),
        })
    }

    /// Lets the line begin no further call. One that is under way is paid for, and goes on.
    pub(super) fn withdraw(&self) {
        self.is_withdrawn.store(true, SeqCst);
        self.waker.wake();
    }

    /// If it isn't yet, `waker` fires when it is.
    pub fn is_withdrawn(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.is_withdrawn.load(SeqCst)
    }

    /// Notes that the line has its permit, and so no longer waits in the queue.
    pub fn note_call(&self) {
        _ = self.events.send(LineEvent::Called(self.number));
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let ended = LineEvent::Ended(self.control.number, self.reply.take());
        _ = self.control.events.send(ended);
    }
}
