//! Pingora's phases. Each request passes through them as itself, and again for each attempt.
//!
//! The client's request ends in `request_filter`, which starts the attempts as subrequests.
//! Pingora's own retry loop can't replay a large body, hold back a reply's head, or send a ping.

use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::Digest;
use pingora::proxy::{FailToProxy, ProxyHttp, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorType, OkOrErr, Result};

use super::attempt::{Attempt, AttemptHandle, Interruption};
use super::dispatch::Arrival;
use super::record::Record;
use super::subrequest::Launcher;
use super::warm::WarmUp;
use super::{Gateway, dispatch, subrequest};
use crate::batches::LineControl;

/// The server's side of a client's connection. It times the wait for each request's head, and so
/// must be told where requests begin and end.
pub trait ClientConnection: 'static {
    /// Notes that a request's head is complete. Returns whether the connection is over the limit.
    fn begin_request(session: &Session) -> bool;

    /// Notes that a request has its answer.
    fn end_request(session: &mut Session) -> impl Future<Output = ()> + Send;
}

pub struct Phases<C> {
    pub gateway: Arc<Gateway>,
    /// The launcher needs the proxy that has these phases, so it is set before the first request.
    pub launcher: Arc<OnceLock<Arc<Launcher>>>,
    pub connection: PhantomData<fn(C)>,
}

/// What is passing through the phases.
#[derive(Default)]
pub enum PhaseContext {
    #[default]
    Unknown,
    Client(Box<Record>),
    Attempt(AttemptHandle),
    WarmUp(Arc<WarmUp>),
}

impl PhaseContext {
    fn of_subrequest(session: &Session) -> Option<Self> {
        let attempt = subrequest::context_of(session).map(Self::Attempt);
        attempt.or_else(|| subrequest::context_of(session).map(Self::WarmUp))
    }

    fn attempt(&self) -> Result<&AttemptHandle> {
        match self {
            Self::Attempt(attempt) => Ok(attempt),
            _ => Error::e_explain(ErrorType::InternalError, "only attempts go upstream"),
        }
    }

    /// Runs a step of the attempt. A warm-up passes through the same phase, with nothing to do.
    fn unless_warm_up(&self, step: impl FnOnce(&mut Attempt) -> Result<()>) -> Result<()> {
        match self {
            Self::WarmUp(_) => Ok(()),
            _ => self.attempt()?.with(step),
        }
    }
}

impl<C: ClientConnection> Phases<C> {
    /// Answers a client's request, whatever happens.
    async fn serve(&self, launcher: &Launcher, session: &mut Session) -> Box<Record> {
        let mut record = Box::new(Record::begin(&self.gateway));
        record.trace = self.gateway.traces.begin(session.req_header());
        let line = subrequest::context_of::<Arc<LineControl>>(session);
        let is_line = line.is_some();
        let arrival = line.map_or_else(
            || Arrival::Connection {
                is_over_limit: C::begin_request(session),
            },
            Arrival::Line,
        );
        dispatch::answer(&self.gateway, launcher, session, &mut record, arrival).await;
        if is_line {
            // A line that found no room has cost nothing, and has no outcome until it is sent again.
            record.quiet = record.attempts() == 0 && matches!(record.status, 429 | 503);
        } else {
            C::end_request(session).await;
        }
        record
    }
}

#[async_trait]
impl<C: ClientConnection> ProxyHttp for Phases<C> {
    type CTX = PhaseContext;

    fn new_ctx(&self) -> PhaseContext {
        PhaseContext::default()
    }

    /// The default is a compression module, which a stream of small events has no use for.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, ctx: &mut PhaseContext) -> Result<bool> {
        if let Some(subrequest) = PhaseContext::of_subrequest(session) {
            *ctx = subrequest;
            return Ok(false);
        }
        let launcher = self.launcher.get();
        let launcher = launcher.or_err(ErrorType::InternalError, "not started")?;
        // Boxed, so that the future that every attempt gets from this hook stays small.
        *ctx = PhaseContext::Client(Box::pin(self.serve(launcher, session)).await);
        Ok(true)
    }

    async fn upstream_peer(
        &self,
        _: &mut Session,
        ctx: &mut PhaseContext,
    ) -> Result<Box<HttpPeer>> {
        if let PhaseContext::WarmUp(warm_up) = ctx {
            return Ok(Box::new(warm_up.peer.clone()));
        }
        let attempt = ctx.attempt()?;
        attempt.wait_for_permit().await?;
        let peer = attempt.find_peer(&self.gateway.upstream).await?;
        Ok(Box::new(peer))
    }

    /// Pingora may try a host's next address, as nothing has been sent yet.
    fn fail_to_connect(
        &self,
        _: &mut Session,
        _: &HttpPeer,
        ctx: &mut PhaseContext,
        mut error: Box<Error>,
    ) -> Box<Error> {
        let has_another = ctx.attempt().and_then(|it| it.with(Attempt::skip_address));
        error.set_retry(has_another.unwrap_or(false));
        error
    }

    async fn connected_to_upstream(
        &self,
        _: &mut Session,
        _reused: bool,
        _: &HttpPeer,
        _: RawFd,
        _: Option<&Digest>,
        ctx: &mut PhaseContext,
    ) -> Result<()> {
        ctx.unless_warm_up(Attempt::connected)
    }

    async fn upstream_request_filter(
        &self,
        _: &mut Session,
        head: &mut RequestHeader,
        ctx: &mut PhaseContext,
    ) -> Result<()> {
        subrequest::blank_head(head);
        match ctx {
            PhaseContext::WarmUp(warm_up) => warm_up.write_head(head),
            _ => ctx.attempt()?.with(|attempt| attempt.write_head(head)),
        }
    }

    async fn request_body_filter(
        &self,
        _: &mut Session,
        body: &mut Option<Bytes>,
        _end: bool,
        ctx: &mut PhaseContext,
    ) -> Result<()> {
        if let Some(placeholder) = body {
            *placeholder = ctx.attempt()?.with(Attempt::take_body)?;
        }
        Ok(())
    }

    async fn upstream_response_filter(
        &self,
        _: &mut Session,
        head: &mut ResponseHeader,
        ctx: &mut PhaseContext,
    ) -> Result<()> {
        ctx.unless_warm_up(|attempt| attempt.read_head(head))?;
        subrequest::discard_head(head);
        Ok(())
    }

    fn response_body_filter(
        &self,
        _: &mut Session,
        body: &mut Option<Bytes>,
        _end: bool,
        ctx: &mut PhaseContext,
    ) -> Result<Option<Duration>> {
        if let Some(bytes) = body.take() {
            let ready = ctx.attempt()?.with(|attempt| attempt.read_body(&bytes))?;
            *body = subrequest::backpressure(ready);
        }
        Ok(None)
    }

    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        _: &mut Session,
        mut error: Box<Error>,
        ctx: &mut PhaseContext,
        reused: bool,
    ) -> Box<Error> {
        error.retry.decide_reuse(reused);
        if let Ok(attempt) = ctx.attempt() {
            let is_stale = reused && (error.retry() || error.etype == ErrorType::WriteError);
            attempt.interrupt(Interruption::broken(&error, is_stale));
        }
        error.set_retry(false);
        error
    }

    /// The supervisor answers the client, so there is no error page.
    async fn fail_to_proxy(&self, _: &mut Session, _: &Error, _: &mut PhaseContext) -> FailToProxy {
        FailToProxy {
            error_code: 0,
            can_reuse_downstream: false,
        }
    }

    fn suppress_error_log(&self, _: &Session, _: &PhaseContext, _: &Error) -> bool {
        true
    }

    async fn logging(&self, _: &mut Session, error: Option<&Error>, ctx: &mut PhaseContext) {
        match (ctx, error) {
            (PhaseContext::Attempt(attempt), Some(error)) => {
                attempt.interrupt(Interruption::broken(error, false));
            }
            (PhaseContext::Client(record), _) => record.write(),
            _ => {}
        }
    }
}
