//! From a reply's frames to its events, which go to its progress and to the output.

use std::cell::RefCell;

use super::template::{DeltaKind, EventTemplate, SampleEvent};
use super::{Progress, ReplyError, ReplyWriter};
use crate::wire::codec::{ReplyDecoder, UpstreamFormat};
use crate::wire::framing::{Deframer, Frame};
use crate::wire::json::{Json, Tape, repair};
use crate::wire::neutral::ReplyEvent;

/// A larger event has a tape of its own, so that the thread's stays small.
const USUAL_EVENT: usize = 16 << 10;

/// What providers and relays send, as an event's name or as its data, to keep a connection open.
const KEEP_ALIVES: [&str; 7] = [
    "ping",
    "pong",
    "keepalive",
    "keep-alive",
    "keep_alive",
    "heartbeat",
    "null",
];

thread_local! {
    /// Nothing on it outlasts an event, so a thread's streams share it.
    static TAPE: RefCell<Tape> = RefCell::default();
}

pub struct Events {
    pub upstream: &'static dyn UpstreamFormat,
    pub progress: Progress,
    pub decoder: Box<dyn ReplyDecoder>,
    template: EventTemplate,
    /// Whether any event has been read. Until then, the body may not be a model's reply at all.
    has_events: bool,
    /// The body has ended, so an event that can't be read is one that was cut.
    pub is_at_end: bool,
}

impl Events {
    pub fn new(upstream: &'static dyn UpstreamFormat) -> Self {
        Self {
            upstream,
            progress: Progress::default(),
            decoder: upstream.decoder(),
            template: EventTemplate::default(),
            has_events: false,
            is_at_end: false,
        }
    }

    pub fn take(&mut self, frame: Frame<'_>, output: &mut ReplyWriter) {
        match frame.data.len() {
            _ if self.progress.is_over() => {}
            ..USUAL_EVENT => TAPE.with_borrow_mut(|tape| self.read(frame, tape, output)),
            _ => self.read(frame, &mut Tape::default(), output),
        }
    }

    fn read(&mut self, frame: Frame<'_>, tape: &mut Tape, output: &mut ReplyWriter) {
        if let Some(event) = self.template.read(frame, tape) {
            self.progress.note(&event);
            output.event(event, &mut self.progress);
            self.template
                .relayed(frame)
                .into_iter()
                .for_each(|parts| output.copy(parts));
        } else {
            self.template.forget();
            self.scan(frame, tape, output);
        }
        output.finish_if_done(&mut self.progress);
    }

    fn scan(&mut self, frame: Frame<'_>, tape: &mut Tape, output: &mut ReplyWriter) {
        let name = str::from_utf8(frame.name).unwrap_or_default();
        match tape.parse(frame.data) {
            Ok(data) if data.is_object() => self.decode(name, data, output),
            _ if frame.data == b"[DONE]" => self.progress.note(&ReplyEvent::Done),
            _ if name == "error" => {
                self.progress
                    .note(&ReplyEvent::Error(&String::from_utf8_lossy(frame.data)));
            }
            _ if is_keep_alive(frame) => {}
            _ => self.salvage(frame, tape, output),
        }
    }

    /// Reads an event that isn't a JSON object if its meaning is certain. Otherwise it may have held
    /// a word of the answer, and the attempt fails.
    #[cold]
    fn salvage(&mut self, frame: Frame<'_>, tape: &mut Tape, output: &mut ReplyWriter) {
        let mut is_object = |data: &[u8]| tape.parse(data).is_ok_and(Json::is_object);
        let lines = frame
            .data
            .split(|byte| *byte == b'\n')
            .map(<[u8]>::trim_ascii);
        if let Some(data) = repair(frame.data).filter(|data| is_object(data)) {
            self.scan(
                Frame {
                    data: &data,
                    ..frame
                },
                tape,
                output,
            );
        } else if lines
            .clone()
            .all(|line| line == b"[DONE]" || is_object(line))
        {
            // Several events, with no blank line between them.
            for data in lines {
                self.scan(Frame { name: b"", data }, tape, output);
            }
            self.template.forget();
        } else if !self.is_at_end && !self.progress.has_stopped() {
            let error = if self.has_events {
                ReplyError::Garbled
            } else {
                ReplyError::Unreadable
            };
            self.progress.fail(error);
        }
    }

    pub fn take_whole(&mut self, body: &[u8], verbatim: bool, output: &mut ReplyWriter) {
        let mut tape = Tape::default();
        let repaired;
        let reply = match tape.parse(body) {
            Ok(reply) => Some(reply),
            Err(_) => {
                repaired = repair(body).unwrap_or_default();
                tape.parse(&repaired).ok()
            }
        };
        match reply.filter(|reply| reply.is_object()) {
            Some(reply) => {
                if verbatim {
                    output.relay_whole();
                }
                self.decode("", reply, output);
            }
            None => Deframer::sniff(b'{').feed(body, &mut |frame| self.take(frame, output)),
        }
    }

    fn decode(&mut self, name: &str, data: Json<'_>, output: &mut ReplyWriter) {
        if self.progress.is_over() {
            return;
        }
        self.has_events = true;
        let Self {
            progress,
            decoder,
            template,
            ..
        } = self;
        let mut is_first = true;
        let mut only_piece = None;
        decoder.decode(name, data, &mut |event| {
            // What follows a stop sequence in the same event is no part of the answer.
            if progress.is_stopped_early() && !matches!(event, ReplyEvent::Usage(_)) {
                return;
            }
            only_piece = std::mem::take(&mut is_first)
                .then(|| DeltaKind::find(&event, data))
                .flatten();
            progress.note(&event);
            output.event(event, progress);
        });
        if progress.error().is_some() {
            return;
        }
        let relayed = output.frame(name, data, progress);
        if let Some(piece) = only_piece.filter(|_| decoder.may_repeat(data)) {
            template.fill_from(SampleEvent {
                name,
                data,
                piece,
                padding: data.get(decoder.padding()),
                relayed,
            });
        }
    }
}

fn is_keep_alive(frame: Frame<'_>) -> bool {
    let word = if frame.name.is_empty() {
        frame.data
    } else {
        frame.name
    };
    let word = str::from_utf8(word)
        .unwrap_or_default()
        .trim_matches(['"', '[', ']', ':', ' ']);
    KEEP_ALIVES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(word))
}
