//! What follows an attempt's outcome: the request's end, or another attempt.

use std::mem;

use bytes::Bytes;
use http::HeaderValue;

use super::Gateway;
use super::attempt::{AttemptOptions, CallFailure, CallReport, CallResult, Outcome};
use super::request::{ClientRequest, Purpose};
use super::state::{ReplySource, RequestState};
use crate::classify::Verdict;
use crate::limits::Time;
use crate::pool::KeyPermit;
use crate::wire::{Fault, ReplyWriter, Usage};

/// How a request ends, once no attempt follows.
pub enum RequestEnd {
    /// The output holds the rest of the reply.
    Answered,
    /// The body and the content type of a forwarded call's reply.
    Forwarded(Bytes, Option<HeaderValue>),
    Failed(Box<Fault>),
}

/// What a request's earlier attempts mean for its later ones.
pub struct Retries {
    /// What first cut the stream that is being resumed. The client gets it if resuming fails.
    first_cut: Option<Box<Fault>>,
    on_empty: OnEmpty,
    needs_new_connection: bool,
    /// The output tokens so far, which a resumed call is sent as input.
    output_tokens: u64,
}

/// What becomes of an answer that has no content. It is often a provider's slip, but it is also a
/// proper reply to some tool results.
enum OnEmpty {
    /// It is held back, and there is one more attempt.
    Retry,
    /// That attempt is under way. If it fails, the client gets this answer.
    Held(Box<(ReplyWriter, Option<ReplySource>)>),
    Deliver,
}

impl Retries {
    pub fn new(request: &ClientRequest) -> Self {
        Self {
            first_cut: None,
            on_empty: match request.purpose {
                Purpose::Generate => OnEmpty::Retry,
                Purpose::Forward { .. } => OnEmpty::Deliver,
            },
            needs_new_connection: false,
            output_tokens: 0,
        }
    }

    pub fn next_options(&self) -> AttemptOptions {
        AttemptOptions {
            needs_new_connection: self.needs_new_connection,
            holds_back_empty: matches!(self.on_empty, OnEmpty::Retry) && self.first_cut.is_none(),
        }
    }

    /// Settles the attempt's permit. `None` means that another attempt may follow.
    pub fn after(
        &mut self,
        outcome: Outcome,
        state: &mut RequestState,
        gateway: &Gateway,
        now: Time,
    ) -> Option<RequestEnd> {
        let report = match outcome {
            Outcome::Abandoned => return None,
            Outcome::NoTarget(no_target) => {
                let fault = self.first_cut.take().filter(|_| !gateway.is_cut());
                return Some(self.give_up(fault.unwrap_or(no_target), state));
            }
            Outcome::Called(report) => *report,
        };
        self.teach_target(&report, state, now);
        let CallReport {
            mut permit, usage, ..
        } = report;
        permit.charge(report.charge.map_or(0.0, |charge| charge.usd));
        let written = usage.map_or(0, |usage| usage.output);
        self.output_tokens = self.output_tokens.saturating_add(written);
        let ending = match report.result {
            CallResult::Answered => RequestEnd::Answered,
            CallResult::Forwarded(..)
                if (state.request.embeddings.as_ref()).is_some_and(|it| it.has_parts_left()) =>
            {
                state.failover.part_succeeded(permit, usage, now);
                return None;
            }
            CallResult::Forwarded(body, content_type) => RequestEnd::Forwarded(body, content_type),
            CallResult::Empty => {
                let answer = mem::replace(&mut state.output, state.request.new_output(now));
                self.on_empty = OnEmpty::Held(Box::new((answer, state.source.clone())));
                state.failover.answered_empty(permit, usage, now);
                return None;
            }
            CallResult::StaleConnection => {
                self.needs_new_connection = true;
                state.failover.stale(permit, now);
                return None;
            }
            CallResult::Failed(failed) => {
                return self.after_failure(*failed, permit, usage, state, gateway, now);
            }
        };
        state.failover.succeeded(permit, usage, now);
        Some(ending)
    }

    /// Ends the request in `fault`, unless it has an empty answer to fall back on.
    pub fn give_up(&mut self, fault: Box<Fault>, state: &mut RequestState) -> RequestEnd {
        match mem::replace(&mut self.on_empty, OnEmpty::Deliver) {
            OnEmpty::Held(answer) if !state.output.is_committed() => {
                (state.output, state.source) = *answer;
                RequestEnd::Answered
            }
            _ => RequestEnd::Failed(fault),
        }
    }

    /// A call shows how quick its model is, how it counts a prompt's tokens, or how long a prompt
    /// may be.
    fn teach_target(&self, report: &CallReport, state: &RequestState, now: Time) {
        let Some(ReplySource { target, .. }) = &state.source else {
            return;
        };
        let has_failed = matches!(&report.result, CallResult::Failed(failed) if failed.failure.verdict.is_outage());
        let answered = matches!(
            report.result,
            CallResult::Answered | CallResult::Forwarded(..)
        )
        .then_some(now);
        let latency = report
            .first_content
            .or(answered)
            .map(|at| at.since(report.began));
        if latency.is_some() || has_failed {
            state.failover.note_latency(latency, now);
        }
        // A resumed call is sent more than the prompt.
        let counts_prompt =
            !report.is_estimate && !report.has_iterations && self.first_cut.is_none();
        match (&report.result, report.usage) {
            (CallResult::Answered | CallResult::Empty, Some(usage)) if counts_prompt => {
                target.note_usage(&state.request.incoming.prompt, usage.input);
            }
            (CallResult::Failed(failed), _) => target.note_failure(&failed.failure, now),
            _ => {}
        }
    }

    fn after_failure(
        &mut self,
        failed: CallFailure,
        permit: KeyPermit,
        usage: Option<Usage>,
        state: &mut RequestState,
        gateway: &Gateway,
        now: Time,
    ) -> Option<RequestEnd> {
        let failover = &mut state.failover;
        if let Some(key) = &failed.refused_token
            && failover.may_renew(&permit)
        {
            gateway.upstream.tokens().discard(key);
            failover.renewed(permit, now);
            return None;
        }
        let failure = failed.failure;
        match failed.refusal {
            Some(refusal) => {
                failover.failed_with_diagnosis(permit, failure.clone(), refusal, usage, now)
            }
            None => failover.failed(permit, failure.clone(), usage, now),
        }
        if failed.was_unanswered {
            failover.note_unanswered();
        }
        // Until the client has some of the reply, the failover alone decides on another attempt.
        if !state.output.is_committed() || failure.verdict == Verdict::Cancelled {
            return None;
        }
        let cause = self.first_cut.get_or_insert(failure.fault.into());
        if state.output.answered().is_none() {
            return Some(RequestEnd::Failed(cause.clone()));
        }
        state.output.carry(usage.unwrap_or_default());
        let prompt_tokens = state.request.incoming.input_tokens;
        failover.resume(prompt_tokens.saturating_add(self.output_tokens), now);
        None
    }
}
