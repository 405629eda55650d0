//! One attempt: it waits for a permit, calls one provider with one key, and reads the reply.
//!
//! The methods of [`Attempt`] are in the order in which Pingora's phases call them. An attempt
//! decides nothing about the next one: it hands the request's state back with an [`Outcome`].

mod call;
mod charge;
mod deadline;
mod error_summary;
mod forwarded;
mod forwarded_error;
mod forwarded_usage;
mod handle;
mod outcome;
mod refusal;
mod request_id;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use http::{Version, header};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::{Error, ErrorType, Result};

pub use self::call::Interruption;
use self::call::{Judgement, ProviderCall};
use self::charge::Charge;
pub use self::handle::{AnswerStage, AttemptHandle};
pub use self::outcome::{CallFailure, CallReport, CallResult, Outcome};
use super::capture::CapturedRequest;
use super::request::Purpose;
use super::state::{ReplySource, RequestState};
use super::{Gateway, cut_off};
use crate::classify::Failure;
use crate::config::Key;
use crate::limits::Time;
use crate::routing::{self, ErrorDiagnosis, Go, NextStep};
use crate::wire::{self, CallKind, EmbeddingPart, Fault, Progress, ReplyReader, Rule};

/// What the earlier attempts ask of this one.
#[derive(Clone, Copy)]
pub struct AttemptOptions {
    /// A pooled connection was dead, and so may the others be.
    pub needs_new_connection: bool,
    /// An answer without content is kept from the client, if another attempt can follow.
    pub holds_back_empty: bool,
}

pub struct Attempt {
    gateway: Arc<Gateway>,
    state: Box<RequestState>,
    options: AttemptOptions,
    capture: Option<CapturedRequest>,
    /// `None` until there is a permit.
    call: Option<ProviderCall>,
    /// Why no call can be made.
    no_target: Option<Box<Fault>>,
    /// The repairs with which the call was made.
    repairs: Vec<Rule>,
    /// The inputs of the call, if it is for embeddings.
    part: Option<EmbeddingPart>,
    /// When the pieces that are now being read arrived. They share one look at the clock.
    arrival: Option<Time>,
    first_content: Option<Time>,
}

impl Attempt {
    pub fn new(
        gateway: Arc<Gateway>,
        mut state: Box<RequestState>,
        options: AttemptOptions,
        capture: Option<CapturedRequest>,
    ) -> Self {
        let RequestState {
            request, failover, ..
        } = &mut *state;
        if request.embeddings.is_some() {
            failover.size_part(|target| request.part_tokens(target).unwrap_or(0));
        }
        Self {
            gateway,
            state,
            options,
            capture,
            call: None,
            no_target: None,
            repairs: Vec::new(),
            part: None,
            arrival: None,
            first_content: None,
        }
    }

    /// Takes a permit and prepares the call, or says how long to wait before asking again.
    fn try_permit(&mut self, waker: &Waker) -> Result<Option<Duration>> {
        while self.call.is_none() {
            let now = self.gateway.now();
            let fault = match self.state.poll_permit(now, waker) {
                // Checked with the permit in hand, as cutting other requests may have freed it.
                NextStep::Go(_) if self.gateway.is_cut() => cut_off(),
                NextStep::Go(go) => {
                    self.prepare_call(go, now);
                    continue;
                }
                NextStep::Wait(until) => return Ok(Some(until.since(now))),
                NextStep::Refuse(fault) => routing::note_share(fault, &self.gateway.admission),
            };
            self.no_target = Some(fault.into());
            return Err(stop());
        }
        Ok(None)
    }

    /// Puts the request in the target's format. A target that can't take it is passed over.
    fn prepare_call(&mut self, go: Go, now: Time) {
        let RequestState {
            request,
            failover,
            output,
            source,
            ..
        } = &mut *self.state;
        let prepared = request.call(
            &go.target,
            go.permit.key(),
            &go.repairs,
            output.answered(),
            &self.gateway.signature_cache,
        );
        let (call, outgoing) = match prepared {
            Ok(prepared) => prepared,
            Err(why) => return failover.unsuitable(go.permit, why, now),
        };
        request.buffers.note_copy(call.body.len());

        let is_stream = request.incoming.stream;
        let has_events = request.purpose == Purpose::Generate || is_stream;
        let is_edited = outgoing.reply.edits_reply() || go.target.settings.quirks.think_tags;
        let is_verbatim = outgoing.spliced && !is_edited;
        let is_transcript = request.incoming.kind == CallKind::Transcript;
        output.begin(&go.target.model, outgoing.reply);
        let reader = has_events.then(|| match is_transcript {
            true => wire::transcript_reader(output),
            false => ReplyReader::new(call.endpoint().format, is_verbatim),
        });
        *source = Some(ReplySource {
            target: go.target,
            key: call.key.clone(),
            dropped: outgoing.changes.dropped(),
            adjusted: outgoing.changes.adjusted(),
        });
        self.repairs = go.repairs;
        self.part = outgoing.part;
        let mut call = ProviderCall::new(call, go.permit, reader, is_stream, go.last_target, now);
        call.may_come_whole = is_transcript && is_stream;
        call.takes_plain_text = is_transcript && request.incoming.takes_plain_text();
        self.call = Some(call);
    }

    /// Uses the key with its access token. Without one, the call fails before it is sent.
    fn use_token(&mut self, authorized: Result<Arc<Key>, Failure>) -> Result<()> {
        let call = self.call.as_mut().ok_or_else(stop)?;
        match authorized {
            Ok(key) => call.request.key = key,
            Err(failure) => {
                self.state.failover.try_other_keys(&call.permit);
                return self.stop_on(Err(Interruption::NoToken(Box::new(failure))));
            }
        }
        if let Some(source) = &mut self.state.source {
            source.key = call.request.key.clone();
        }
        Ok(())
    }

    /// The address can't be reached. Returns whether the host has another.
    pub fn skip_address(&mut self) -> Result<bool> {
        let call = self.call.as_ref().ok_or_else(stop)?;
        Ok(call.skip_address(self.gateway.upstream.resolver()))
    }

    pub fn connected(&mut self) -> Result<()> {
        let now = self.gateway.now();
        self.call().map(|call| call.connected(now))
    }

    pub fn write_head(&self, head: &mut RequestHeader) -> Result<()> {
        let request = &self.call.as_ref().ok_or_else(stop)?.request;
        request.write_head(head)?;
        if self.options.needs_new_connection && head.version != Version::HTTP_2 {
            // Or another request that must avoid used connections might be given this one.
            head.insert_header(header::CONNECTION, "close")?;
        }
        if let Some(capture) = &self.capture {
            capture.transcript().add_call(request, head);
        }
        Ok(())
    }

    pub fn take_body(&mut self) -> Result<Bytes> {
        Ok(std::mem::take(&mut self.call()?.request.body))
    }

    pub fn read_head(&mut self, head: &ResponseHeader) -> Result<()> {
        if head.status.is_informational() {
            return Ok(());
        }
        if let Some(capture) = &self.capture {
            let mut transcript = capture.transcript();
            transcript.edit_provider_reply(|reply| reply.begin(head.status, &head.headers));
        }
        let now = self.gateway.now();
        let read = self.call()?.read_head(head, now);
        self.stop_on(read)
    }

    pub fn read_body(&mut self, bytes: &[u8]) -> Result<()> {
        if let Some(capture) = &self.capture {
            let mut transcript = capture.transcript();
            transcript.edit_provider_reply(|reply| reply.add(bytes));
        }
        let now = *self.arrival.get_or_insert_with(|| self.gateway.now());
        let call = self.call.as_mut().ok_or_else(stop)?;
        let read = call.read_body(bytes, &mut self.state.output, now);
        if self.first_content.is_none() && self.has_content() {
            self.first_content = Some(now);
            self.state.request.release_unless_resumable();
        }
        let arrived = *read.as_ref().unwrap_or(&0);
        let is_flowing = self.has_stream_output();
        self.state.request.buffers.note_reply(arrived, is_flowing);
        self.stop_on(read.map(drop))
    }

    /// Notes why the call is ending early. The first reason counts.
    pub fn interrupt(&mut self, reason: Interruption) {
        if let Some(call) = &mut self.call {
            call.interruption.get_or_insert(reason);
        }
    }

    /// Judges the call, and gives the request's state back.
    fn finish(mut self) -> (Box<RequestState>, Outcome) {
        let outcome = match self.call.take() {
            Some(call) => Outcome::Called(Box::new(self.report(call))),
            None => self.no_target.map_or(Outcome::Abandoned, Outcome::NoTarget),
        };
        (self.state, outcome)
    }

    fn report(&mut self, mut call: ProviderCall) -> CallReport {
        let judgement = call.judge(&mut self.state.output, self.gateway.now());
        let (judgement, billed) = match self.state.request.purpose {
            Purpose::Generate => (judgement, call.usage(self.input_estimate())),
            Purpose::Forward { .. } => self.conclude_forwarded(&call, judgement),
        };
        let (usage, is_estimate) = billed.unzip();
        let progress = call.progress();
        let served_model = progress.and_then(Progress::served_model).cloned();
        let iterations = progress.map_or(&[][..], Progress::iterations);
        let has_iterations = iterations.len() > 1;
        let source = self.state.source.as_ref();
        let charge = source.zip(usage).and_then(|(source, usage)| {
            Charge::of(&source.target, usage, served_model.as_ref(), iterations)
        });
        let result = match judgement {
            Judgement::Answered if self.would_hold_back(&call) => CallResult::Empty,
            Judgement::Answered => CallResult::Answered,
            Judgement::Forwarded(body, content_type) => CallResult::Forwarded(body, content_type),
            Judgement::StaleConnection => CallResult::StaleConnection,
            Judgement::Failed(failure) => CallResult::Failed(Box::new(CallFailure {
                refusal: self.read_refusal(&mut call, &failure),
                refused_token: call.token_was_refused().then(|| call.request.key.clone()),
                was_unanswered: call.was_unanswered(),
                error_summary: call.error_summary.take(),
                failure,
            })),
        };
        CallReport {
            result,
            status: call.status(),
            served_model,
            provider_request_id: call.request_id,
            permit: call.permit,
            has_iterations,
            charge,
            usage,
            is_estimate: is_estimate == Some(true),
            began: call.began,
            first_content: self.first_content,
        }
    }

    /// The refused body is made again for this, as keeping a copy would cost every call its memory.
    fn read_refusal(&self, call: &mut ProviderCall, failure: &Failure) -> Option<ErrorDiagnosis> {
        let request = &self.state.request;
        if request.purpose != Purpose::Generate {
            return self.read_too_long(call, failure);
        }
        let complaint = call.complaint.take()?;
        let made_again = request.call(
            &self.state.source.as_ref()?.target,
            call.permit.key(),
            &self.repairs,
            self.state.output.answered(),
            &self.gateway.signature_cache,
        );
        let (sent, _) = made_again.ok()?;
        Some(refusal::read(&sent, &request.incoming, failure, *complaint))
    }

    /// The prompt's tokens, as this call's model would count them.
    fn input_estimate(&self) -> u64 {
        let incoming = &self.state.request.incoming;
        match &self.state.source {
            Some(source) => source.target.settings.estimator.tokens(&incoming.prompt),
            None => incoming.input_tokens,
        }
    }

    /// Whether the reply has content for the client, from this attempt or from one that was cut.
    fn has_content(&self) -> bool {
        self.state.output.is_committed() && !self.holds_back()
    }

    /// Whether a stream has bytes for the client. A whole reply waits for the attempt's end, so
    /// that its permit is free by the time the client has it.
    fn has_stream_output(&self) -> bool {
        self.state.request.incoming.stream && self.state.output.ready() > 0 && !self.holds_back()
    }

    /// Whether the provider has given an empty answer, which the client isn't to get yet.
    fn holds_back(&self) -> bool {
        (self.call.as_ref()).is_some_and(|call| self.would_hold_back(call))
    }

    fn would_hold_back(&self, call: &ProviderCall) -> bool {
        call.progress().is_some_and(Progress::is_empty_answer)
            && self.options.holds_back_empty
            && self.state.failover.has_attempts_left()
            // A request that only has its model loaded expects no content.
            && self.state.request.incoming.acknowledgement().is_none()
    }

    fn call(&mut self) -> Result<&mut ProviderCall> {
        self.call.as_mut().ok_or_else(stop)
    }

    fn stop_on(&mut self, step: Result<(), Interruption>) -> Result<()> {
        step.map_err(|reason| {
            self.interrupt(reason);
            stop()
        })
    }
}

/// The error that ends an attempt's subrequest. The attempt itself keeps the reason.
fn stop() -> Box<Error> {
    Error::new(ErrorType::Custom("stopped"))
}
