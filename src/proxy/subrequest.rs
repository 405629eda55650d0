//! Runs an attempt as a Pingora subrequest, inside its supervisor's task. A warm-up and a line of
//! a batch are subrequests too.
//!
//! This is the only module that uses the subrequest API. An attempt's request and reply travel in
//! its context. The subrequest's own channels carry only placeholders, to start it and to halt it.

use std::any::Any;
use std::future::poll_fn;
use std::io::Cursor;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::subrequest::server::SubrequestHandle;
use pingora::protocols::http::{HttpTask, ServerSession};
use pingora::proxy::subrequest::{BodyMode, Ctx};
use pingora::proxy::{PreparedSubrequest, Session, Subrequest, SubrequestSpawner};
use tokio::sync::SetOnce;

/// The request that each subrequest starts from. It has no header of the client's, so
/// none goes upstream by accident.
const TEMPLATE: &[u8] = b"POST / HTTP/1.1\r\ncontent-length: 1\r\n\r\n";
const PLACEHOLDER: Bytes = Bytes::from_static(b".");
/// With this much ready for the client, it is written before more is read.
const BATCH_BYTES: usize = 32 << 10;
/// How often an attempt is polled in a row, before other tasks get their turn.
const BATCH_TURNS: usize = 256;
/// How long a cancelled attempt may take to close its stream in good order.
const CANCEL_TIME: Duration = Duration::from_millis(100);

pub struct Launcher {
    spawner: SubrequestSpawner,
    template: ServerSession,
    /// Set when the process can wait no longer for its requests.
    pub cut: SetOnce<()>,
}

impl Launcher {
    pub async fn new(proxy: Arc<dyn Subrequest + Send + Sync>) -> pingora::Result<Self> {
        Ok(Self {
            spawner: SubrequestSpawner::new(proxy),
            template: session_with(TEMPLATE.into()).await?,
            cut: SetOnce::new(),
        })
    }

    /// Runs a subrequest that sends no body and gets none. Its phases find `context`.
    pub async fn run_bodiless(&self, context: impl Any + Send + Sync) {
        let context = Ctx::builder()
            .body_mode(BodyMode::NoBody)
            .user_ctx(Box::new(context));
        // Its reply is a head alone, which the handle's channel has room for.
        let (subrequest, _handle) = self
            .spawner
            .create_subrequest(&self.template, context.build());
        subrequest.run().await;
    }

    /// Runs a whole request, whose `head` is in HTTP/1.1, and returns the reply. Its phases find
    /// `context`.
    pub async fn exchange(
        &self,
        head: String,
        body: Bytes,
        context: impl Any + Send + Sync,
    ) -> Option<(Box<ResponseHeader>, Vec<u8>)> {
        let template = session_with(head.into()).await.ok()?;
        let (subrequest, mut handle) = self.prepare(&template, body, context);
        drop(template);
        let mut head = None;
        let mut body = Vec::new();
        let receive = async {
            while let Some(task) = handle.rx.recv().await {
                match task {
                    HttpTask::Header(header, _) => head = Some(header),
                    HttpTask::Body(Some(piece), _) => body.extend_from_slice(&piece),
                    _ => {}
                }
            }
        };
        tokio::join!(subrequest.run(), receive);
        Some((head?, body))
    }

    /// Starts a subrequest, which its caller must poll. Its phases find `context`.
    pub fn launch(&self, context: impl Any + Send + Sync) -> RunningSubrequest {
        let (subrequest, handle) = self.prepare(&self.template, PLACEHOLDER, context);
        let wakes = Arc::<Wakes>::default();
        RunningSubrequest {
            attempt: Box::pin(tokio::task::unconstrained(subrequest.run())),
            handle,
            waker: wakes.clone().into(),
            wakes,
        }
    }

    fn prepare(
        &self,
        template: &ServerSession,
        body: Bytes,
        context: impl Any + Send + Sync,
    ) -> (PreparedSubrequest, SubrequestHandle) {
        let context = Ctx::builder()
            .body_mode(BodyMode::ExpectBody)
            .user_ctx(Box::new(context));
        let (subrequest, handle) = self.spawner.create_subrequest(template, context.build());
        // The channel is new, so it has room.
        _ = handle.tx.try_send(HttpTask::Body(Some(body), true));
        (subrequest, handle)
    }
}

/// A session that has read this head.
async fn session_with(head: Vec<u8>) -> pingora::Result<ServerSession> {
    let mut session = ServerSession::new_http1(Box::new(Cursor::new(head)));
    session.read_request().await?;
    Ok(session)
}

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

/// What an attempt hands on in place of body bytes. These fill its channel and so halt it, which
/// bounds the output that waits for the client.
pub fn backpressure(ready_bytes: usize) -> Option<Bytes> {
    (ready_bytes >= BATCH_BYTES).then_some(PLACEHOLDER)
}

pub struct RunningSubrequest {
    attempt: Pin<Box<dyn Future<Output = ()> + Send>>,
    handle: SubrequestHandle,
    wakes: Arc<Wakes>,
    waker: Waker,
}

impl RunningSubrequest {
    /// Lets the attempt do all that it can right now, so that events that arrive together leave
    /// together. Ready when it has ended.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.wakes.begin(cx.waker()) {
            return Poll::Pending;
        }
        for _ in 0..BATCH_TURNS {
            if self
                .attempt
                .as_mut()
                .poll(&mut Context::from_waker(&self.waker))
                .is_ready()
            {
                return Poll::Ready(());
            }
            let mut is_full = false;
            while let Ok(task) = self.handle.rx.try_recv() {
                is_full |= matches!(task, HttpTask::Body(Some(_), _));
            }
            if is_full {
                break;
            }
            if !self.wakes.go_on() {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Closes the upstream request. Once it is connected, a bare drop could lose a shared HTTP/2
    /// connection, so the attempt is told that its client has left.
    pub async fn cancel(self, connected: bool) {
        let Self {
            mut attempt,
            handle,
            ..
        } = self;
        drop(handle);
        if connected {
            _ = tokio::time::timeout(CANCEL_TIME, poll_fn(|cx| attempt.as_mut().poll(cx))).await;
        }
    }
}

/// An attempt's halves wake each other through channels. While it is being polled, this turns such
/// a wake into another turn of the loop, instead of a trip through the scheduler.
#[derive(Default)]
struct Wakes(Mutex<WakeState>);

#[derive(Default)]
struct WakeState {
    /// The attempt has done all that it could, and the next wake must reach the task.
    is_idle: bool,
    woken: bool,
    task: Option<Waker>,
}

impl Wakes {
    /// Whether the attempt has anything to do. The task also runs for its timers and its client.
    fn begin(&self, task: &Waker) -> bool {
        let mut state = self.0.lock();
        state.is_idle &= !std::mem::take(&mut state.woken);
        if !state
            .task
            .as_ref()
            .is_some_and(|known| known.will_wake(task))
        {
            state.task = Some(task.clone());
        }
        !state.is_idle
    }

    /// Whether it was woken during the last turn. If not, the polling is over.
    fn go_on(&self) -> bool {
        let mut state = self.0.lock();
        state.is_idle = !std::mem::take(&mut state.woken);
        !state.is_idle
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.0.lock();
        state.woken = true;
        if let (true, Some(task)) = (state.is_idle, &state.task) {
            task.wake_by_ref();
        }
    }
}
