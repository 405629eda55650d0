//! From a reply's frames to its events, which go to its progress and to the output.

use std::cell::RefCell;

use super::stencil::{Piece, Sample, Stencil};
use super::{Output, Progress};
use crate::wire::codec::{ReplyDecoder, UpstreamFormat};
use crate::wire::framing::{Deframer, Frame};
use crate::wire::json::{Json, Tape};
use crate::wire::neutral::Event;

/// A larger event has a tape of its own, so that the thread's stays small.
const USUAL_EVENT: usize = 16 << 10;

thread_local! {
    /// Nothing on it outlasts an event, so a thread's streams share it.
    static TAPE: RefCell<Tape> = RefCell::default();
}

pub struct Events {
    pub upstream: &'static dyn UpstreamFormat,
    pub progress: Progress,
    decoder: Box<dyn ReplyDecoder>,
    stencil: Stencil,
}

impl Events {
    pub fn new(upstream: &'static dyn UpstreamFormat) -> Self {
        let (progress, stencil) = Default::default();
        Self { upstream, progress, decoder: upstream.decoder(), stencil }
    }

    pub fn take(&mut self, frame: Frame<'_>, output: &mut Output) {
        match frame.data.len() {
            _ if self.progress.is_over() => {}
            ..USUAL_EVENT => TAPE.with_borrow_mut(|tape| self.read(frame, tape, output)),
            _ => self.read(frame, &mut Tape::default(), output),
        }
    }

    fn read(&mut self, frame: Frame<'_>, tape: &mut Tape, output: &mut Output) {
        if let Some(event) = self.stencil.read(frame, tape) {
            self.progress.note(&event);
            output.event(event, &mut self.progress);
            self.stencil.relayed(frame).into_iter().for_each(|parts| output.copy(parts));
        } else {
            self.stencil.forget();
            self.scan(frame, tape, output);
        }
        output.finish_if_done(&mut self.progress);
    }

    fn scan(&mut self, frame: Frame<'_>, tape: &mut Tape, output: &mut Output) {
        let name = str::from_utf8(frame.name).unwrap_or_default();
        match tape.parse(frame.data) {
            Ok(data) if data.is_object() => self.decode(name, data, output),
            _ if frame.data == b"[DONE]" => self.progress.note(&Event::Done),
            _ if name == "error" => {
                self.progress.note(&Event::Error(&String::from_utf8_lossy(frame.data)));
            }
            _ => {
                let marker = self.upstream.arguments_field().as_bytes();
                self.progress.skip_event(memchr::memmem::find(frame.data, marker).is_some());
            }
        }
    }

    pub fn take_whole(&mut self, body: &[u8], verbatim: bool, output: &mut Output) {
        match Tape::default().parse(body) {
            Ok(reply) if reply.is_object() => {
                if verbatim {
                    output.relay_whole();
                }
                self.decode("", reply, output);
            }
            _ => Deframer::sniff(b'{').feed(body, &mut |frame| self.take(frame, output)),
        }
    }

    fn decode(&mut self, name: &str, data: Json<'_>, output: &mut Output) {
        let Self { upstream, progress, decoder, stencil, .. } = self;
        let (mut is_first, mut only_piece) = (true, None);
        decoder.decode(name, data, &mut |event| {
            if let Event::Start { id, .. } = &event
                && upstream.stores_replies()
            {
                output.note_issued(id);
            }
            only_piece = std::mem::take(&mut is_first).then(|| Piece::find(&event, data)).flatten();
            progress.note(&event);
            output.event(event, progress);
        });
        if progress.error().is_some() {
            return;
        }
        let relayed = output.frame(name, data);
        if let Some(piece) = only_piece.filter(|_| decoder.may_repeat(data)) {
            stencil.cut(Sample {
                name,
                data,
                piece,
                padding: data.get(decoder.padding()),
                relayed,
            });
        }
    }
}
