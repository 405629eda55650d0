//! What an attempt makes of the reply to a call other than for a model's turn.

use bytes::Bytes;

use super::Attempt;
use super::call::{Judgement, ProviderCall};
use super::forwarded_usage::ForwardedCall;
use crate::classify::{Failure, Verdict};
use crate::routing::ErrorDiagnosis;
use crate::wire::{self, CallKind, EmbeddingPart, Fault, FaultKind, Progress, Usage};

const BYTES_PER_TOKEN: u64 = 4;
/// The statuses with which providers refuse a list that is too long.
const TOO_LONG: [u16; 3] = [400, 413, 422];

/// What a call used, and whether that is an estimate. `None` if the provider bills nothing.
type Billed = Option<(Usage, bool)>;

impl Attempt {
    /// Turns a reply into the client's, and says how the call went and what it used.
    pub(super) fn conclude_forwarded(
        &mut self,
        call: &ProviderCall,
        judgement: Judgement,
    ) -> (Judgement, Billed) {
        let Judgement::Forwarded(body, content_type) = judgement else {
            return (judgement, self.usage_without_body(call));
        };
        let (answer, billed) = match self.part {
            Some(part) => self.take_embeddings(part, &body, call),
            None => {
                let text_tokens = (body.len() as u64).div_ceil(BYTES_PER_TOKEN);
                let billed = self.forwarded_usage(wire::forwarded_usage(&body), text_tokens);
                (Ok(body), billed)
            }
        };
        let judgement = answer.and_then(|body| {
            if !call.may_come_whole {
                return Ok(Judgement::Forwarded(body, content_type));
            }
            wire::stream_transcript(&body, &mut self.state.output)
                .map(|()| Judgement::Answered)
                .map_err(|problem| Fault::new(FaultKind::Upstream, problem.to_string()))
        });
        (
            judgement.unwrap_or_else(|fault| failed(fault, call)),
            billed,
        )
    }

    /// For a stream, and for a call whose reply was an error or wasn't waited for.
    fn usage_without_body(&self, call: &ProviderCall) -> Billed {
        let streamed = call.usage(self.input_estimate());
        let reported = call.progress().and_then(Progress::any_usage);
        match (streamed, self.state.request.incoming.kind) {
            (Some((usage, _)), CallKind::Transcript) => {
                self.forwarded_usage(reported, usage.output)
            }
            (None, _) if call.was_abandoned() => self.forwarded_usage(None, 0),
            _ => streamed,
        }
    }

    fn forwarded_usage(&self, reported: Option<Usage>, output_estimate: u64) -> Billed {
        let forwarded = ForwardedCall {
            incoming: &self.state.request.incoming,
            settings: &self.state.source.as_ref()?.target.settings,
            input_estimate: self
                .part
                .map_or_else(|| self.input_estimate(), |it| it.tokens),
            output_estimate,
        };
        Some(forwarded.usage(reported))
    }

    fn take_embeddings(
        &mut self,
        part: EmbeddingPart,
        body: &Bytes,
        call: &ProviderCall,
    ) -> (Result<Bytes, Fault>, Billed) {
        let request = &mut self.state.request;
        let Some(embeddings) = &mut request.embeddings else {
            return (Ok(body.clone()), None);
        };
        let reply = embeddings.take_reply(&request.incoming, part, body, call.counted_tokens());
        // The vectors so far are held beside each later call's copy of the request.
        let held = request.incoming.size() + embeddings.held();
        request.buffers.note_copy(held);
        if let Some(source) = &mut self.state.source {
            source.adjusted = embeddings.emulated(&request.incoming).map(str::to_owned);
        }
        (reply.body, self.forwarded_usage(reply.usage, 0))
    }

    /// The repair for a call that was refused for having too many inputs.
    pub(super) fn read_too_long(
        &self,
        call: &mut ProviderCall,
        failure: &Failure,
    ) -> Option<ErrorDiagnosis> {
        let part = self.part?;
        call.status().filter(|status| TOO_LONG.contains(status))?;
        let complaint = call.complaint.take().map(|it| *it);
        let message = complaint
            .as_ref()
            .map_or(&failure.fault.message, |it| &it.message);
        Some(ErrorDiagnosis {
            diagnosis: wire::too_many_inputs(message, part.inputs)?,
            complaint: complaint.unwrap_or_default(),
            was_translated: false,
        })
    }
}

/// The failure of a call whose reply, a 200, is of no use to the client.
fn failed(mut fault: Fault, call: &ProviderCall) -> Judgement {
    let verdict = if fault.kind == FaultKind::Upstream {
        fault.message = format!("{} {}", call.request.provider.name, fault.message);
        Verdict::Transient { wait: None }
    } else {
        Verdict::Invalid
    };
    Judgement::Failed(Failure { verdict, fault })
}
