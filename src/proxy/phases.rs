//! Pingora's phases, through which each attempt passes as a subrequest.
//!
//! The client's own request doesn't: Pingora's retry loop can't replay a large body, hold back a
//! reply's head, or send a ping.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::Digest;
use pingora::proxy::{FailToProxy, ProxyHttp, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorType, Result};

use super::attempt::{Attempt, AttemptHandle, Interruption};
use super::subrequest;
use super::warm::WarmUp;
use crate::providers::Upstream;

pub struct Phases {
    pub upstream: Arc<Upstream>,
}

/// What is passing through the phases.
#[derive(Default)]
pub enum PhaseContext {
    #[default]
    Unknown,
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

#[async_trait]
impl ProxyHttp for Phases {
    type CTX = PhaseContext;

    fn new_ctx(&self) -> PhaseContext {
        PhaseContext::default()
    }

    /// The default is a compression module, which a stream of small events has no use for.
    fn init_downstream_modules(&self, _: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, ctx: &mut PhaseContext) -> Result<bool> {
        *ctx = PhaseContext::of_subrequest(session).unwrap_or_default();
        Ok(false)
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
        let peer = attempt.find_peer(&self.upstream).await?;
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
            ctx.attempt()?.with(|attempt| attempt.read_body(&bytes))?;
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
        if let (PhaseContext::Attempt(attempt), Some(error)) = (ctx, error) {
            attempt.interrupt(Interruption::broken(error, false));
        }
    }
}
