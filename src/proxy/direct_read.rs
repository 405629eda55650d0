//! Reads a large body of HTTP/1 straight from its connection.
//!
//! Through a session, the body would be copied twice on its way in, and the session would keep a
//! buffer of 64 KiB for as long as the reply lasts.

use std::io::{self, Cursor};
use std::mem;
use std::time::Duration;

use pingora::http::RequestHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use tokio::io::AsyncReadExt;

/// A connection that has been taken out of its session, with what a new session must know.
pub struct DirectReader {
    stream: Stream,
    head: RequestHeader,
    keepalive: Option<u64>,
    write_timeout: Option<Duration>,
    /// The bytes of the body that have yet to be read.
    unread: usize,
}

impl DirectReader {
    /// `None` unless the session is one of HTTP/1. Otherwise it is of no use until [`Self::restore`].
    pub fn take(session: &mut ServerSession, unread: usize) -> Option<Self> {
        session.as_http1()?;
        let nothing = ServerSession::new_http1(Box::new(Cursor::new(Vec::new())));
        let ServerSession::H1(taken) = mem::replace(session, nothing) else {
            return None;
        };
        Some(Self {
            head: taken.req_header().clone(),
            keepalive: taken.get_keepalive_timeout(),
            write_timeout: taken.get_write_timeout(),
            stream: taken.into_inner(),
            unread,
        })
    }

    pub fn is_done(&self) -> bool {
        self.unread == 0
    }

    /// Appends what has arrived, as far as `body` has room, and never a byte of the next request.
    pub async fn read(&mut self, body: &mut Vec<u8>) -> io::Result<()> {
        let mut rest = (&mut self.stream).take(self.unread as u64);
        match rest.read_buf(body).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => self.unread -= count,
        }
        Ok(())
    }

    /// Gives the connection to a session that has the same head, and expects what is still unread.
    pub async fn restore(self, session: &mut ServerSession) -> pingora::Result<()> {
        *session = ServerSession::new_http1(self.stream);
        let framing = format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n", self.unread);
        session.set_pipelined_prefix(framing.as_bytes().into());
        session.read_request().await?;
        // This has the session settle the body's length, before its head is replaced.
        session.is_body_done();
        *session.req_header_mut() = self.head;
        session.set_pipelining_enabled(true);
        session.set_keepalive(self.keepalive);
        session.set_write_timeout(self.write_timeout);
        Ok(())
    }
}
