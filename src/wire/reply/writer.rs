//! The client's side of a reply. It outlives an attempt, so that another can continue it.

use bytes::Bytes;

use super::collect::Collector;
use super::recorder::SignatureRecorder;
use super::sequence::Sequencer;
use super::stops::StopScanner;
use super::translation::Translation;
use super::{Progress, ReplyError};
use crate::wire::codec::{ClientFormat, Relay};
use crate::wire::json::{Edits, Json, Text, Writer};
use crate::wire::neutral::{Block, Head, ReplyEvent};
use crate::wire::request::ReplyPlan;
use crate::wire::signature_cache::{NewSignatures, fingerprint};
use crate::wire::{Fault, Usage};

const MAX_ISSUED: usize = 256;

/// What the client has asked of its reply.
#[derive(Clone, Copy)]
pub struct ReplyOptions {
    pub client: &'static dyn ClientFormat,
    pub stream: bool,
    pub wants_usage: bool,
    /// Stands in for the prompt's tokens if the provider reports none.
    pub input_estimate: u64,
    /// Whether a stream that is cut may be continued.
    pub resumable: bool,
    /// In seconds since the Unix epoch.
    pub created: u64,
}

pub struct ReplyWriter {
    options: ReplyOptions,
    /// The reply's id, in place of the provider's, if the gateway stores the reply.
    stored_id: Option<Box<str>>,
    mode: ReplyMode,
    out: Writer,
    /// What `out` holds may leave: the reply has content, or has ended.
    released: bool,
    finished: bool,
    /// What the attempts that were continued used.
    earlier_usage: Usage,
    model: Text<'static>,
    plan: ReplyPlan,
    /// The fingerprints of the state that this attempt has issued.
    issued: Vec<u64>,
    recorder: Option<SignatureRecorder>,
}

/// Whether the provider's reply is relayed or translated.
enum ReplyMode {
    /// No event has arrived.
    Undecided,
    RelayStream(Box<dyn Relay>),
    RelayWhole,
    Translate(Box<Translation>),
}

impl ReplyWriter {
    pub fn new(options: ReplyOptions) -> Self {
        Self {
            options,
            stored_id: None,
            mode: ReplyMode::Undecided,
            out: Writer::default(),
            released: false,
            finished: false,
            earlier_usage: Usage::default(),
            model: Text::EMPTY,
            plan: ReplyPlan::default(),
            issued: Vec::new(),
            recorder: (!options.client.keeps_signatures()).then(SignatureRecorder::default),
        }
    }

    /// Has the reply go by `id`, unless it is relayed from a provider that stores it.
    pub fn stored_as(mut self, id: Option<Box<str>>) -> Self {
        self.stored_id = id;
        self
    }

    /// Gets ready for an attempt: afresh or, if the client has part of a reply, to continue it.
    pub fn begin(&mut self, model: &str, plan: ReplyPlan) {
        match &mut self.mode {
            ReplyMode::Translate(translation) if self.released => {
                translation.resume(StopScanner::new(plan.stops.clone()));
            }
            _ => *self = Self::new(self.options).stored_as(self.stored_id.take()),
        }
        self.model = Text::plain(model).into_owned();
        self.plan = plan;
    }

    /// Notes the usage of an attempt that failed, in case it is continued.
    pub fn carry(&mut self, usage: Usage) {
        self.earlier_usage = self.earlier_usage.plus(usage);
    }

    /// Whether any of the reply has been let go, so that it can't begin again.
    pub fn is_committed(&self) -> bool {
        self.released
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// The text that the client has, if the answer can be continued from there.
    pub fn answered(&self) -> Option<&str> {
        match &self.mode {
            ReplyMode::Translate(translation) if self.released => translation.answered.as_deref(),
            _ => None,
        }
    }

    /// How many bytes are ready for the client.
    pub fn ready(&self) -> usize {
        if self.released { self.out.len() } else { 0 }
    }

    /// The bytes that are ready for the client: whole events only.
    pub fn take(&mut self) -> Bytes {
        if self.ready() == 0 {
            Bytes::new()
        } else {
            self.out.take()
        }
    }

    /// The signatures that the reply has given since this was last called.
    pub fn take_signatures(&mut self) -> NewSignatures {
        // A call is remembered with its arguments, which are whole only at the reply's end.
        let recorder = self.recorder.as_mut().filter(|_| self.finished);
        NewSignatures {
            issued: std::mem::take(&mut self.issued),
            calls: recorder
                .map(|recorder| std::mem::take(&mut recorder.kept))
                .unwrap_or_default(),
            history: self.plan.history,
        }
    }

    fn note_issued(&mut self, state: &Text<'_>) {
        if self.issued.len() < MAX_ISSUED {
            self.issued.push(fingerprint(state));
        }
    }

    /// Ends a stream in the error event of the client's format.
    pub fn fail(&mut self, fault: &Fault) {
        if !self.released {
            self.mode = ReplyMode::Undecided;
            self.out.clear();
        }
        match &mut self.mode {
            ReplyMode::RelayStream(relay) => relay.fail(fault, &mut self.out),
            ReplyMode::Translate(translation) => translation.sequencer.fail(fault, &mut self.out),
            _ => self
                .options
                .client
                .encoder(false)
                .fail(fault, &mut self.out),
        }
        self.released = true;
        self.finished = true;
    }

    pub(super) fn streams(&self) -> bool {
        self.options.stream
    }

    /// How many bytes are held back.
    pub(super) fn held(&self, progress: &Progress) -> usize {
        match &self.mode {
            ReplyMode::Translate(translation) if self.options.stream => {
                translation.sequencer.held()
            }
            ReplyMode::Translate(translation) => translation
                .sequencer
                .held()
                .max(progress.content_bytes() as usize),
            ReplyMode::RelayStream(relay) => relay.held().max(self.out.len()),
            _ => self.out.len(),
        }
    }

    /// A stream that may be continued is written by keyweir, which then knows where it stands.
    pub(super) fn relay_stream(&mut self) {
        if !self.options.resumable || self.plan.aliases.native {
            let ReplyOptions {
                client,
                wants_usage,
                ..
            } = self.options;
            self.mode = ReplyMode::RelayStream(client.relay(wants_usage, self.head()));
        }
    }

    /// Hands this attempt's events to `relay`, in place of the client format's own.
    pub(in crate::wire) fn relay_by(&mut self, relay: Box<dyn Relay>) {
        self.mode = ReplyMode::RelayStream(relay);
    }

    pub(super) fn relay_whole(&mut self) {
        self.mode = ReplyMode::RelayWhole;
    }

    /// Takes a frame after its events. If it is relayed, returns what was written for it.
    pub(super) fn frame(
        &mut self,
        name: &str,
        data: Json<'_>,
        progress: &Progress,
    ) -> Option<&[u8]> {
        let start = self.out.len();
        match &mut self.mode {
            ReplyMode::RelayStream(relay) => relay.event(name, data, &mut self.out),
            ReplyMode::RelayWhole => {
                let mut edits = Edits::default();
                let mut head = self.head();
                head.usage = progress.usage(self.options.input_estimate);
                self.options.client.normalize_reply(data, &head, &mut edits);
                edits.apply(data, &mut self.out);
            }
            ReplyMode::Undecided | ReplyMode::Translate(_) => return None,
        }
        self.out.as_bytes().get(start..)
    }

    /// Takes a frame as the relay would have written it.
    pub(super) fn copy(&mut self, parts: [&[u8]; 3]) {
        parts.iter().for_each(|part| _ = self.out.raw(part));
    }

    pub(super) fn event(&mut self, event: ReplyEvent<'_>, progress: &mut Progress) {
        if progress.error().is_some() {
            return;
        }
        if let ReplyEvent::Signature(signature) = &event {
            self.note_issued(&signature.data);
        }
        if matches!(self.mode, ReplyMode::Undecided) {
            self.mode = ReplyMode::Translate(Box::new(self.translation()));
        }
        let ReplyMode::Translate(translation) = &mut self.mode else {
            return;
        };
        let is_extra_call = match event {
            ReplyEvent::Call { .. } => translation.has_calls(),
            ReplyEvent::Arguments { call, .. } | ReplyEvent::CallEnd { call } => call > 0,
            _ => false,
        };
        if is_extra_call && self.plan.single_call {
            return;
        }
        let out = &mut self.out;
        self.recorder
            .iter_mut()
            .for_each(|recorder| recorder.note(&event));
        match event {
            ReplyEvent::Text(text) => translation.text(text, out),
            ReplyEvent::Call { name, .. } if name.is_empty() => {
                progress.fail(ReplyError::NamelessCall)
            }
            ReplyEvent::Call { id, name } => {
                let (name, freeform) = self.plan.aliases.original(name);
                let id = translation.call_id(id, self.options.client);
                self.recorder
                    .iter_mut()
                    .for_each(|recorder| recorder.call(&id));
                translation.call(Block::Call { id, name, freeform }, progress, out);
            }
            ReplyEvent::Start { model, .. } if self.stored_id.is_some() => {
                let id = Text::EMPTY;
                translation.other(ReplyEvent::Start { id, model }, progress, out);
            }
            other => translation.other(other, progress, out),
        }
        if translation.diverged {
            progress.fail(ReplyError::Diverged);
        } else if let Some(sequence) = &translation.stops.found {
            progress.stop_early(sequence.clone());
        }
    }

    /// The reply's head as far as keyweir knows it, for what the provider doesn't say.
    fn head(&self) -> Head {
        let made_up = || format!("{:024x}", fastrand::u128(..) >> 32);
        Head {
            id: Text::escaped(self.stored_id.as_deref().map_or_else(made_up, String::from)),
            model: self.model.clone(),
            created: self.options.created,
            usage: Usage {
                input: self.options.input_estimate,
                ..Usage::default()
            },
        }
    }

    fn translation(&self) -> Translation {
        let ReplyOptions {
            client,
            stream,
            wants_usage,
            resumable,
            ..
        } = self.options;
        let encoder = if stream {
            client.encoder(wants_usage)
        } else {
            Box::new(Collector::new(client))
        };
        let stops = StopScanner::new(self.plan.stops.clone());
        Translation::new(
            Sequencer::new(encoder, self.head()),
            stops,
            resumable && stream,
        )
    }

    /// Lets go of what the last frame gave and, if the reply is complete, writes its ending.
    pub(super) fn finish_if_done(&mut self, progress: &mut Progress) {
        if progress.is_complete() && !self.finished {
            self.finish(progress);
        }
        let has_begun = self.options.stream && progress.has_content() && !self.out.is_empty();
        self.released |= self.finished || (has_begun && progress.error().is_none());
    }

    fn finish(&mut self, progress: &mut Progress) {
        let usage = progress
            .usage(self.options.input_estimate)
            .plus(self.earlier_usage);
        match &mut self.mode {
            ReplyMode::RelayStream(relay) => relay.finish(&progress.stop(), &usage, &mut self.out),
            ReplyMode::Translate(translation) => {
                translation.flush(&mut self.out);
                if translation.diverged {
                    return progress.fail(ReplyError::Diverged);
                }
                if let Some(sequence) = &translation.stops.found {
                    progress.stop_early(sequence.clone());
                }
                translation
                    .sequencer
                    .finish(progress, &usage, &mut self.out);
            }
            ReplyMode::Undecided | ReplyMode::RelayWhole => {}
        }
        self.finished = true;
    }
}
