//! What makes a [`Connection`] a stream for Pingora. Outside a head, all is passed through.

use std::fmt;
use std::io::{ErrorKind, IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::tls::{SslDigest, TlsRef};
use pingora::protocols::{
    ALPN, GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl,
    TimingDigest, UniqueID, UniqueIDType,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Connection, READING_HEAD, READING_PREFACE, SERVED, SERVING};
use crate::wire::Fault;

/// The size of what a client of HTTP/2 sends first.
const PREFACE: usize = 24;

impl Connection {
    fn poll_head(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        let fault = match self.head.check_size() {
            Ok(()) => ready!(self.poll_in_time(cx, buffer))?,
            Err(fault) => Some(fault),
        };
        let Some(fault) = fault else {
            return Poll::Ready(Ok(()));
        };
        self.refusal = Some(fault);
        Poll::Ready(Err(ErrorKind::InvalidData.into()))
    }

    fn poll_preface(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        ready!(self.poll_in_time(cx, buffer))?;
        if self.head.size() >= PREFACE && !self.is_over_limit() {
            *self.phase.get_mut() = SERVING;
        }
        Poll::Ready(Ok(()))
    }

    /// When the head's time is up, this reads nothing, which stands for the end of the stream.
    fn poll_in_time(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<Option<Fault>>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(cx, buffer)?.is_ready() {
            self.head.add(&buffer.filled()[before..]);
            return Poll::Ready(Ok(None));
        }
        self.head.poll_deadline(cx).map(Ok)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        match *self.phase.get_mut() {
            READING_HEAD => {}
            SERVED => {
                *self.phase.get_mut() = READING_HEAD;
                self.head.await_next();
            }
            READING_PREFACE => return self.poll_preface(cx, buffer),
            _ => return Pin::new(&mut self.stream).poll_read(cx, buffer),
        }
        self.poll_head(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[async_trait]
impl Shutdown for Connection {
    async fn shutdown(&mut self) {
        Shutdown::shutdown(&mut **self.stream.get_mut()).await;
    }
}

impl UniqueID for Connection {
    fn id(&self) -> UniqueIDType {
        self.stream.get_ref().id()
    }
}

impl Ssl for Connection {
    fn get_ssl(&self) -> Option<&TlsRef> {
        self.stream.get_ref().get_ssl()
    }

    fn get_ssl_digest(&self) -> Option<Arc<SslDigest>> {
        self.stream.get_ref().get_ssl_digest()
    }

    fn selected_alpn_proto(&self) -> Option<ALPN> {
        self.stream.get_ref().selected_alpn_proto()
    }
}

impl GetSocketDigest for Connection {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        self.stream.get_ref().get_socket_digest()
    }
}

/// A request over HTTP/2 sees nothing of its connection but the digest. Nobody reads a client's
/// timings there, so an entry among them marks a connection that is over the limit.
impl GetTimingDigest for Connection {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        if self.is_over_limit() {
            vec![None]
        } else {
            Vec::new()
        }
    }
}

impl GetProxyDigest for Connection {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl Peek for Connection {}

impl fmt::Debug for Connection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.get_ref().fmt(out)
    }
}
