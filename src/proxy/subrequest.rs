//! Runs an attempt as a Pingora subrequest, inside its supervisor's task. A warm-up is one too.
//!
//! This is the only module that uses the subrequest API. An attempt's request and reply travel in
//! its context. The subrequest's own client is a pipe in memory, whose closing cancels it. That
//! costs each event less than the channels of Pingora's own kind of subrequest session.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::StatusCode;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::ServerSession;
use pingora::proxy::subrequest::Ctx;
use pingora::proxy::{Session, Subrequest};
use tokio::io::{DuplexStream, duplex};
use tokio::sync::SetOnce;
use tokio::task::unconstrained;

use super::wake_filter::WakeFilter;

/// The requests that subrequests start from. They have no header of the client's, so none goes
/// upstream by accident. The one byte of a body is replaced in the phases.
const WITH_BODY: &[u8] = b"POST / HTTP/1.1\r\ncontent-length: 1\r\n\r\n.";
const WITHOUT_BODY: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
/// Nobody reads the pipe, so it must have room for a subrequest's own reply: a bare head.
const PIPE_BYTES: usize = 1024;
/// With this much ready for the client, it is written before more is read.
const BATCH_BYTES: usize = 64 << 10;
/// How often an attempt is polled in a row, before other tasks get their turn.
const BATCH_TURNS: usize = 256;
/// How long a cancelled attempt may take to close its stream in good order.
const CANCEL_TIME: Duration = Duration::from_millis(100);

pub struct Launcher {
    proxy: Arc<dyn Subrequest + Send + Sync>,
    /// Set when the process can wait no longer for its requests.
    pub cut: SetOnce<()>,
}

impl Launcher {
    pub fn new(proxy: Arc<dyn Subrequest + Send + Sync>) -> Self {
        Self {
            proxy,
            cut: SetOnce::new(),
        }
    }

    /// Runs a subrequest that sends no body and gets none. Its phases find `context`.
    pub async fn run_bodiless(&self, context: impl Any + Send + Sync) {
        let (subrequest, _client) = self.prepare(WITHOUT_BODY, context);
        subrequest.await;
    }

    /// Starts a subrequest, which its caller must poll. Its phases find `context`.
    pub fn launch(&self, context: impl Any + Send + Sync) -> RunningSubrequest {
        let (attempt, client) = self.prepare(WITH_BODY, context);
        RunningSubrequest {
            attempt,
            client,
            wakes: WakeFilter::new(),
        }
    }

    fn prepare(&self, request: &[u8], context: impl Any + Send + Sync) -> (Work, DuplexStream) {
        let (client, server) = duplex(PIPE_BYTES);
        let mut session = ServerSession::new_http1(Box::new(server));
        // Read from the pipe, the request would get a buffer of 4 KiB.
        session.set_pipelined_prefix(request.into());
        session.set_ignore_info_resp(true);
        let context = Ctx::builder().user_ctx(Box::new(context)).build();
        let proxy = self.proxy.clone();
        let subrequest = proxy.process_subrequest(Box::new(session), Box::new(context));
        (subrequest, client)
    }
}

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

/// What a session was launched with, if it is a subrequest of that kind.
pub fn context_of<T: Clone + 'static>(session: &Session) -> Option<T> {
    session
        .subrequest_ctx
        .as_ref()?
        .user_ctx()?
        .downcast_ref::<T>()
        .cloned()
}

/// Replaces a head by one without a path or headers.
pub fn blank_head(head: &mut RequestHeader) {
    let (mut blank, ()) = http::Request::new(()).into_parts();
    blank.method = head.method.clone();
    blank.version = head.version;
    *head = blank.into();
}

/// Nobody reads the subrequest's own reply, so it keeps no header that would frame or end it.
pub fn discard_head(head: &mut ResponseHeader) {
    if !head.status.is_informational()
        && let Ok(bare) = ResponseHeader::build_no_case(StatusCode::OK, Some(2))
    {
        *head = bare;
    }
}

pub struct RunningSubrequest {
    attempt: Work,
    client: DuplexStream,
    /// An attempt's halves wake each other through channels. While it is being polled, such a wake
    /// becomes another turn of the loop, instead of a trip through the scheduler.
    wakes: WakeFilter,
}

impl RunningSubrequest {
    /// Lets the attempt do all that it can right now, so that events that arrive together leave
    /// together. Ready when it has ended.
    ///
    /// One turn reads only as many pieces of a reply as Pingora's channel holds. So stopping once
    /// `ready_bytes` is large bounds the output that waits for the client.
    pub fn poll(&mut self, cx: &mut Context<'_>, ready_bytes: impl Fn() -> usize) -> Poll<()> {
        if !self.wakes.is_due(cx) {
            return Poll::Pending;
        }
        let mut attempt = unconstrained(&mut self.attempt);
        for _ in 0..BATCH_TURNS {
            if Pin::new(&mut attempt)
                .poll(&mut self.wakes.context())
                .is_ready()
            {
                return Poll::Ready(());
            }
            if self.wakes.try_rest() {
                return Poll::Pending;
            }
            if ready_bytes() >= BATCH_BYTES {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Closes the upstream request. Once it is connected, a bare drop could lose a shared HTTP/2
    /// connection, so the attempt is told that its client has left.
    pub async fn cancel(self, connected: bool) {
        let Self {
            attempt, client, ..
        } = self;
        drop(client);
        if connected {
            _ = tokio::time::timeout(CANCEL_TIME, attempt).await;
        }
    }
}
