//! What a reply has said so far, and whether it can count as complete.

use std::sync::Arc;

use super::brackets::Brackets;
use crate::wire::json::Text;
use crate::wire::neutral::{ReplyEvent, Stop};
use crate::wire::{Billing, Iteration, Usage};

const MAX_CALLS: usize = 1024;
const MAX_ERROR: usize = 64 << 10;
const LONGEST_MODEL_NAME: usize = 256;
const BYTES_PER_TOKEN: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplyError {
    /// The provider's own error, as it wrote it.
    #[error("reported an error")]
    Reported(String),
    #[error("sent a reply that is empty or not in its format; check its `base_url` and `format`")]
    Unreadable,
    #[error("ended its reply before it was complete")]
    Cut,
    #[error("sent an event whose length or checksum is wrong")]
    Damaged,
    #[error("sent an event that can't be read, so a part of the answer may be missing")]
    Garbled,
    #[error("sent a tool call that names no tool")]
    NamelessCall,
    #[error("sent a reply or an event that is too large to hold")]
    TooLarge,
    #[error("began the answer anew instead of continuing it")]
    Diverged,
}

#[derive(Debug, Default)]
pub struct Progress {
    has_content: bool,
    content_bytes: u64,
    /// How many events have brought content.
    pieces: u64,
    is_reasoning: bool,
    calls: Vec<Brackets>,
    usage: Option<Usage>,
    iterations: Vec<Iteration>,
    served_model: Option<Arc<str>>,
    stop: Option<Stop>,
    done: bool,
    error: Option<ReplyError>,
    /// keyweir found a stop sequence, and the provider may still be writing.
    is_stopped_early: bool,
}

impl Progress {
    pub(super) fn note(&mut self, event: &ReplyEvent<'_>) {
        self.note_activity(event);
        match event {
            ReplyEvent::Start { model, .. } => self.note_model(model),
            ReplyEvent::CallEnd { .. } => {}
            ReplyEvent::Iterations(iterations) => self.iterations.clone_from(iterations),
            ReplyEvent::Text(text) | ReplyEvent::Reasoning(text) => self.content(text.raw()),
            ReplyEvent::Signature(signature) => {
                self.content(signature.data.raw().get(..1).unwrap_or_default())
            }
            ReplyEvent::Foreign => self.has_content = true,
            ReplyEvent::Call { .. } if self.calls.len() == MAX_CALLS => {
                self.fail(ReplyError::TooLarge)
            }
            ReplyEvent::Call { id, name } => {
                self.calls.push(Brackets::default());
                self.has_content = true;
                self.content_bytes += (id.raw().len() + name.raw().len()) as u64;
            }
            ReplyEvent::Arguments { call, piece } => {
                self.content(piece.raw());
                self.calls
                    .get_mut(*call)
                    .into_iter()
                    .for_each(|brackets| brackets.feed(piece));
            }
            ReplyEvent::Usage(usage) => self.usage = Some(*usage),
            ReplyEvent::Stop(stop) => self.stop = Some(stop.clone()),
            ReplyEvent::Done if self.has_content || self.stop.is_some() => self.done = true,
            ReplyEvent::Done => self.fail(ReplyError::Unreadable),
            ReplyEvent::Error(json) => {
                let kept = &json[..json.floor_char_boundary(MAX_ERROR)];
                self.fail(ReplyError::Reported(kept.to_owned()));
            }
        }
    }

    fn note_model(&mut self, model: &Text<'_>) {
        let name = model.decode();
        if (1..=LONGEST_MODEL_NAME).contains(&name.len()) && !name.contains(char::is_control) {
            self.served_model = Some(Arc::from(&*name));
        }
    }

    /// A decoder announces a reasoning block by an empty piece of reasoning.
    fn note_activity(&mut self, event: &ReplyEvent<'_>) {
        match event {
            ReplyEvent::Reasoning(text) if text.is_empty() => self.is_reasoning = true,
            ReplyEvent::Reasoning(_) => self.pieces += 1,
            ReplyEvent::Text(text) | ReplyEvent::Arguments { piece: text, .. }
                if text.is_empty() => {}
            ReplyEvent::Text(_)
            | ReplyEvent::Arguments { .. }
            | ReplyEvent::Signature(_)
            | ReplyEvent::Call { .. }
            | ReplyEvent::Foreign => {
                self.pieces += 1;
                self.is_reasoning = false;
            }
            ReplyEvent::Stop(_) => self.is_reasoning = false,
            _ => {}
        }
    }

    fn content(&mut self, text: &str) {
        self.has_content |= !text.is_empty();
        self.content_bytes += text.len() as u64;
    }

    /// Ends the reply at a stop sequence that the provider wasn't given.
    pub(super) fn stop_early(&mut self, sequence: Text<'static>) {
        self.stop = Some(Stop::Sequence(sequence));
        self.is_stopped_early |= !self.done;
        self.done = true;
    }

    fn has_open_call(&self) -> bool {
        self.calls.iter().any(Brackets::is_open)
    }

    pub(super) fn fail(&mut self, error: ReplyError) {
        self.error.get_or_insert(error);
    }

    /// No more bytes come. A stop reason is as good as a final event.
    pub(super) fn end(&mut self) {
        match (self.done || self.stop.is_some(), self.has_content) {
            (true, _) => self.done = true,
            (false, true) => self.fail(ReplyError::Cut),
            (false, false) => self.fail(ReplyError::Unreadable),
        }
    }

    pub fn has_content(&self) -> bool {
        self.has_content
    }

    /// How many events have brought content. Pings bring none.
    pub fn pieces(&self) -> u64 {
        self.pieces
    }

    /// Whether a reasoning block has been announced, and nothing else has followed it yet.
    pub fn is_reasoning(&self) -> bool {
        self.is_reasoning
    }

    /// Whether the reply is complete, with an ordinary stop, but has no content and no output tokens.
    pub fn is_empty_answer(&self) -> bool {
        !self.has_content
            && self.is_complete()
            && matches!(self.stop, None | Some(Stop::End | Stop::Calls))
            && self.usage.is_none_or(|usage| usage.output == 0)
    }

    pub(super) fn content_bytes(&self) -> u64 {
        self.content_bytes
    }

    pub(super) fn has_whole_arguments(&self, call: usize) -> bool {
        self.calls.get(call).is_some_and(Brackets::is_closed)
    }

    pub(super) fn has_cut_arguments(&self, call: usize) -> bool {
        self.calls.get(call).is_some_and(Brackets::is_open)
    }

    pub fn is_complete(&self) -> bool {
        self.done && self.error.is_none()
    }

    pub fn is_over(&self) -> bool {
        self.done || self.error.is_some()
    }

    pub fn error(&self) -> Option<&ReplyError> {
        self.error.as_ref()
    }

    /// Whether the provider has said why the model stopped, after which no content comes.
    pub fn has_stopped(&self) -> bool {
        self.stop.is_some()
    }

    /// Whether the reply is complete although the provider hasn't ended it, so the call is to be
    /// cancelled.
    pub fn is_stopped_early(&self) -> bool {
        self.is_stopped_early
    }

    /// Several providers report a plain stop after calls, and some report finished calls whose
    /// arguments the output limit cut off. A client would run those with a part missing.
    pub(super) fn stop(&self) -> Stop {
        match self.stop.clone().unwrap_or_default() {
            Stop::End | Stop::Calls if self.has_open_call() => Stop::Length,
            Stop::End | Stop::Calls if self.calls.is_empty() => Stop::End,
            Stop::End => Stop::Calls,
            other => other,
        }
    }

    /// The model that the reply names.
    pub fn served_model(&self) -> Option<&Arc<str>> {
        self.served_model.as_ref()
    }

    /// Empty unless the provider has said how its usage divides.
    pub fn iterations(&self) -> &[Iteration] {
        &self.iterations
    }

    /// What the provider has reported, also if that has no tokens, as for seconds of audio.
    pub fn any_usage(&self) -> Option<Usage> {
        self.usage
    }

    /// What the provider has reported.
    pub fn reported_usage(&self) -> Option<Usage> {
        self.usage.filter(|usage| usage.total() > 0)
    }

    /// What the provider has reported or else, given the prompt's size, an estimate.
    pub fn usage(&self, input_estimate: u64) -> Usage {
        let output = self.content_bytes.div_ceil(BYTES_PER_TOKEN);
        match self.reported_usage() {
            Some(usage) if (self.done || self.stop.is_some()) && !self.is_stopped_early => usage,
            Some(usage) => Usage {
                output: usage.output.max(output),
                // A cost from before the end leaves out what was written since.
                billing: Billing {
                    reported_cost: None,
                    ..usage.billing
                },
                ..usage
            },
            None => Usage {
                input: input_estimate,
                output,
                ..Usage::default()
            },
        }
    }
}
