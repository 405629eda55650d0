//! From a provider's reply to the client's, streamed or whole, on one path.
//!
//! Bytes are cut into frames, and each frame is decoded into events. [`Progress`] notes what they
//! say. The frame is then relayed as it is, or the events are put in order and encoded anew.

mod brackets;
mod collect;
mod events;
mod overlap;
mod progress;
mod recorder;
mod sequence;
mod stops;
mod template;
mod think;
mod translation;
mod writer;

pub use progress::{Progress, ReplyError};
pub use writer::{ReplyOptions, ReplyWriter};

use self::events::Events;
use super::Format;
use super::codec::ReplyDecoder;
use super::framing::{Deframer, MAX_EVENT, append, starts_message};

/// Reads one attempt's reply into an [`ReplyWriter`].
pub struct ReplyReader {
    /// Whether the reply may go to the client as it is.
    verbatim: bool,
    body: Body,
    events: Events,
}

enum Body {
    /// Nothing but white space has arrived.
    Unknown,
    Framed(Deframer),
    /// JSON for a client that wants a whole reply.
    Whole(Vec<u8>),
}

impl ReplyReader {
    pub fn new(format: Format, verbatim: bool) -> Self {
        Self {
            verbatim,
            body: Body::Unknown,
            events: Events::new(format.upstream()),
        }
    }

    /// For a stream in the format's framing whose events are of another kind, such as a transcript.
    pub(super) fn with_decoder(mut self, decoder: Box<dyn ReplyDecoder>) -> Self {
        self.events.decoder = decoder;
        self
    }

    pub fn progress(&self) -> &Progress {
        &self.events.progress
    }

    pub fn feed(&mut self, mut bytes: &[u8], output: &mut ReplyWriter) {
        if self.events.progress.is_over() {
            return;
        }
        if matches!(self.body, Body::Unknown) {
            // Bytes that aren't ASCII can only be a byte order mark.
            let is_binary = self.events.upstream.streams_binary();
            let begins =
                |byte: &u8| byte.is_ascii_graphic() || (is_binary && starts_message(*byte));
            let Some(start) = bytes.iter().position(begins) else {
                return;
            };
            bytes = &bytes[start..];
            self.begin(Deframer::sniff(bytes[0]), output);
        }
        match &mut self.body {
            Body::Unknown => {}
            Body::Framed(frames) if frames.held() + bytes.len() > MAX_EVENT => self.give_up(),
            Body::Whole(body) if body.len() + bytes.len() > MAX_EVENT => self.give_up(),
            Body::Framed(frames) => {
                frames.feed(bytes, &mut |frame| self.events.take(frame, output));
                if frames.is_damaged() && !self.events.progress.is_over() {
                    self.events.progress.fail(ReplyError::Damaged);
                }
            }
            Body::Whole(body) => append(body, bytes),
        }
        if output.held(&self.events.progress) > MAX_EVENT {
            self.give_up();
        }
    }

    /// Fails a reply that is too large to hold, and frees what is held of it.
    fn give_up(&mut self) {
        self.events.progress.fail(ReplyError::TooLarge);
        self.body = Body::Unknown;
    }

    fn begin(&mut self, frames: Deframer, output: &mut ReplyWriter) {
        let is_json = matches!(frames, Deframer::Json(_));
        if self.verbatim && output.streams() && (!is_json || self.events.upstream.streams_json()) {
            output.relay_stream();
        }
        self.body = if is_json && !output.streams() {
            Body::Whole(Vec::new())
        } else {
            Body::Framed(frames)
        };
    }

    /// The body has ended, or was cut. Completes the client's reply if the provider's is complete.
    pub fn finish(&mut self, output: &mut ReplyWriter) -> Result<(), ReplyError> {
        let events = &mut self.events;
        match std::mem::replace(&mut self.body, Body::Unknown) {
            Body::Unknown => {}
            Body::Framed(mut frames) => {
                events.is_at_end = true;
                frames.finish(&mut |frame| events.take(frame, output));
            }
            Body::Whole(body) => events.take_whole(&body, self.verbatim, output),
        }
        events.progress.end();
        output.finish_if_done(&mut events.progress);
        events
            .progress
            .error()
            .map_or(Ok(()), |error| Err(error.clone()))
    }
}
