//! A client's connection, under the limits that apply before Pingora has a request to show.
//!
//! Pingora would read a megabyte of head for as long as that takes, refuse it without a word, and
//! reset a client that is still sending. HTTP/2 has limits of its own, after its preface.

mod handshake;
mod head;
mod io;
mod lingering_close;

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use pingora::protocols::http::ServerSession;
use pingora::protocols::{ALPN, Stream};
use tokio::io::BufWriter;

pub use self::handshake::Handshake;
use self::head::HeadLimits;
use crate::proxy::{ConnectionSlot, Gateway, note_unread};
use crate::wire::Fault;

/// The next request's head is being read, or waited for.
const READING_HEAD: u8 = 0;
const SERVING: u8 = 1;
const SERVED: u8 = 2;
/// A request was answered before all of its body had arrived.
const CUT_SHORT: u8 = 3;
/// HTTP/2 is yet to begin. A connection that is over the limit stays so, until its time is up.
const READING_PREFACE: u8 = 4;
/// Pingora has refused a head.
const MALFORMED: u8 = 5;

/// One packet's worth, so that a head and a small body leave together.
const WRITE_BUFFER: usize = 1460;

pub struct Connection {
    gateway: Arc<Gateway>,
    stream: BufWriter<Stream>,
    /// Taken only by `drop`.
    slot: Option<ConnectionSlot>,
    /// Atomic only because Pingora lends the stream to a request by shared reference.
    phase: AtomicU8,
    head: HeadLimits,
    /// Which of the limits on a head it has passed.
    refusal: Option<Fault>,
}

impl Connection {
    /// Takes on a connection that was just accepted. `None` means that it is closed.
    pub fn admit(gateway: &Arc<Gateway>, stream: Stream) -> Option<Stream> {
        let config = gateway.config.current();
        let slot = gateway.capacity.take_slot(&config.server)?;
        let is_h2 = matches!(stream.selected_alpn_proto(), Some(ALPN::H2));
        Some(Box::new(Self {
            gateway: gateway.clone(),
            stream: BufWriter::with_capacity(WRITE_BUFFER, stream),
            phase: AtomicU8::new(if is_h2 { READING_PREFACE } else { READING_HEAD }),
            head: HeadLimits::new(&config.timeouts, slot.is_over_limit),
            slot: Some(slot),
            refusal: None,
        }))
    }

    /// `None` for HTTP/2.
    fn of(session: &ServerSession) -> Option<&Self> {
        session.stream()?.as_ref().as_any().downcast_ref()
    }

    fn is_over_limit(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.is_over_limit)
    }

    fn enter(session: &ServerSession, phase: u8) {
        if let Some(connection) = Self::of(session) {
            connection.phase.store(phase, Relaxed);
        }
    }

    /// Notes that a head can't be read. The client is told as the connection is dropped.
    pub fn refuse_head(session: &ServerSession) {
        Self::enter(session, MALFORMED);
    }

    /// Notes that a request's head is complete. Returns whether the connection is over the limit.
    pub fn begin_request(session: &ServerSession) -> bool {
        Self::enter(session, SERVING);
        session
            .digest()
            .is_some_and(|digest| !digest.timing_digest.is_empty())
    }

    /// Notes that a request has its answer.
    pub async fn end_request(session: &mut ServerSession) {
        match session.is_body_done() {
            true => Self::enter(session, SERVED),
            false if session.is_http2() => Box::pin(lingering_close::finish_stream(session)).await,
            false => Self::enter(session, CUT_SHORT),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let malformed = (*self.phase.get_mut() == MALFORMED).then(head::malformed);
        let last_reply = match self.refusal.take().or(malformed) {
            Some(fault) => {
                note_unread(&self.gateway, &fault);
                lingering_close::refusal(self.head.format(), &fault)
            }
            None if *self.phase.get_mut() == CUT_SHORT => Vec::new(),
            None => return,
        };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let nothing = BufWriter::with_capacity(0, Box::new(std::io::Cursor::new(Vec::new())) as _);
        let stream = std::mem::replace(&mut self.stream, nothing);
        let slot = self.slot.take();
        runtime.spawn(async move {
            lingering_close::close(stream, &last_reply).await;
            drop(slot);
        });
    }
}
