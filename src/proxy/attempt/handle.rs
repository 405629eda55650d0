//! How Pingora's phases and the supervisor reach a running attempt.
//!
//! A subrequest's context can't borrow, so the attempt is behind a mutex. Both sides run in the
//! request's own task, and so nobody ever waits for it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use pingora::Result;
use pingora::upstreams::peer::HttpPeer;
use tokio::time::sleep;

use super::{Attempt, Interruption, Outcome, stop};
use crate::limits::Time;
use crate::providers::{NetworkPath, Upstream, bypass_pool, without_description};
use crate::proxy::state::{ReplySource, RequestState};

/// Holds the attempt until [`Self::finish`].
#[derive(Clone)]
pub struct AttemptHandle(Arc<Mutex<Option<Attempt>>>);

/// What the supervisor must know of a running attempt.
pub struct AttemptStatus {
    pub has_output: bool,
    pub is_sent: bool,
    /// When the provider will have taken too long.
    pub deadline: Time,
}

/// How far a streamed answer has come, while its usage is still to follow.
#[derive(Clone, Copy)]
pub enum AnswerStage {
    /// So many events have brought content. The last may have been the last word.
    Writing { pieces: u64 },
    /// The provider has said why the model stopped.
    Stopped,
}

/// The next part of a stream.
pub struct StreamPart {
    pub bytes: Bytes,
    /// The reply's final event is among the bytes.
    pub is_last: bool,
}

impl AttemptHandle {
    pub fn new(attempt: Attempt) -> Self {
        Self(Arc::new(Mutex::new(Some(attempt))))
    }

    /// Runs one step of the attempt. Fails if the attempt is over.
    pub fn with<T>(&self, step: impl FnOnce(&mut Attempt) -> Result<T>) -> Result<T> {
        step(self.0.lock().as_mut().ok_or_else(stop)?)
    }

    /// Waits until a target and a key have room, unless the attempt already has its permit.
    pub async fn wait_for_permit(&self) -> Result<()> {
        let mut timer = None;
        poll_fn(|cx| {
            while let Some(wait) = self.with(|attempt| attempt.try_permit(cx.waker()))? {
                ready!(timer.insert(Box::pin(sleep(wait))).as_mut().poll(cx));
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Gets what the call needs before it can connect: an access token, and an address.
    pub async fn find_peer(&self, upstream: &Upstream) -> Result<HttpPeer> {
        let (provider, endpoint, key) = self.with(|attempt| {
            let call = &attempt.call()?.request;
            Ok((call.provider.clone(), call.endpoint, call.key.clone()))
        })?;
        if key.grant().is_some() {
            let authorized = Box::pin(upstream.tokens().authorize(&provider, &key)).await;
            self.with(|attempt| attempt.use_token(authorized.map_err(without_description)))?;
        }
        let path = NetworkPath::new(&provider.endpoints[endpoint].origin, &provider, &key);
        let (address, count) = path.resolve(upstream.resolver()).await?;
        let mut peer = path.peer(address);
        self.with(|attempt| {
            if attempt.options.needs_new_connection {
                bypass_pool(&mut peer);
            }
            attempt.call().map(|call| call.try_address(address, count))
        })?;
        Ok(peer)
    }

    /// Call this after each poll of the attempt: bytes that arrive later get a new timestamp.
    pub fn status(&self) -> Result<AttemptStatus> {
        self.with(|attempt| {
            attempt.arrival = None;
            let deadline = attempt.call.as_ref().and_then(|call| call.deadline.due());
            Ok(AttemptStatus {
                is_sent: deadline.is_some(),
                has_output: attempt.has_stream_output(),
                deadline: deadline.unwrap_or(Time::NEVER),
            })
        })
    }

    /// How many bytes wait to be sent to a stream's client.
    pub fn ready_bytes(&self) -> usize {
        let ready = self.with(|attempt| Ok(attempt.state.output.ready()));
        ready.unwrap_or(0)
    }

    /// Where the reply comes from. `None` before its first content, as it may yet fail over.
    pub fn source(&self) -> Option<ReplySource> {
        let source =
            self.with(|attempt| Ok(attempt.has_content().then(|| attempt.state.source.clone())));
        source.ok()??
    }

    pub fn provider_request_id(&self) -> Option<Arc<str>> {
        self.with(|attempt| Ok(attempt.call()?.request_id.clone()))
            .ok()?
    }

    /// `None` unless a stream's answer has begun, and its reply isn't over.
    pub fn answer_stage(&self) -> Option<AnswerStage> {
        let attempt = self.0.lock();
        let progress = attempt.as_ref()?.call.as_ref()?.progress()?;
        if progress.is_over() {
            return None;
        }
        if progress.has_stopped() {
            return Some(AnswerStage::Stopped);
        }
        let pieces = progress.pieces();
        (progress.has_content() && !progress.is_reasoning())
            .then_some(AnswerStage::Writing { pieces })
    }

    pub fn take_output(&self) -> Result<StreamPart> {
        self.with(|attempt| {
            Ok(StreamPart {
                bytes: attempt.state.take_output(&attempt.gateway.signature_cache),
                is_last: attempt.state.output.is_finished(),
            })
        })
    }

    /// Notes why the attempt must end now. Returns whether it has a connection to close.
    pub fn interrupt(&self, reason: Interruption) -> bool {
        let is_connected = self.with(|attempt| {
            attempt.interrupt(reason);
            Ok(attempt.call()?.is_connected())
        });
        is_connected.unwrap_or(false)
    }

    /// Ends the attempt. `None` if it has been ended before.
    pub fn finish(&self) -> Option<(Box<RequestState>, Outcome)> {
        self.0.lock().take().map(Attempt::finish)
    }
}
