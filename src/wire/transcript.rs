//! A transcript that is streamed. Its events pass as they are, and are read only to learn its usage
//! and whether it is complete.

use super::codec::{Emit, Relay, ReplyDecoder};
use super::framing::{write_event, write_typed_event};
use super::json::{Json, Tape, Text, Writer};
use super::neutral::{ReplyEvent, Stop};
use super::request::reported_usage;
use super::{Fault, Format, ReplyError, ReplyReader, ReplyWriter, Usage, openai};

/// The reader of one attempt's events. Call it once `output` has begun that attempt.
pub fn transcript_reader(output: &mut ReplyWriter) -> ReplyReader {
    output.relay_by(Box::new(TranscriptEvents));
    ReplyReader::new(Format::Chat, false).with_decoder(Box::new(TranscriptEvents))
}

/// Streams a transcript that came whole, as Whisper's do whatever the request says.
pub fn stream_transcript(whole: &[u8], output: &mut ReplyWriter) -> Result<(), ReplyError> {
    let mut reader = transcript_reader(output);
    let mut tape = Tape::default();
    let mut events = Writer::default();
    match tape.parse(whole).ok().filter(|reply| reply.is_object()) {
        Some(reply) => {
            let text = reply.get("text").text().ok_or(ReplyError::Unreadable)?;
            write_events(&text, reply.get("usage"), &mut events);
        }
        // Events, under the wrong content type.
        None if whole.starts_with(b"data:") || whole.starts_with(b"event:") => {
            _ = events.raw(whole)
        }
        None => {
            let text = Text::plain(String::from_utf8_lossy(whole));
            write_events(&text, Json::ABSENT, &mut events);
        }
    }
    reader.feed(events.as_bytes(), output);
    reader.finish(output)
}

fn write_events(text: &Text<'_>, usage: Json<'_>, out: &mut Writer) {
    write_typed_event(out, "transcript.text.delta", |out| {
        out.field("delta", text);
    });
    write_typed_event(out, "transcript.text.done", |out| {
        // The event has a place only for tokens.
        let is_tokens = usage.get("type").word() == "tokens";
        out.field("text", text);
        out.optional("usage", is_tokens.then_some(usage));
    });
}

struct TranscriptEvents;

impl ReplyDecoder for TranscriptEvents {
    /// Reads OpenAI's and Mistral's typed events, and vLLM's, which are shaped like chat's.
    fn decode(&mut self, name: &str, data: Json<'_>, emit: Emit<'_>) {
        let kind = data.get("type").word();
        if name == "error" || kind == "error" || !data.get("error").is_empty() {
            return emit(ReplyEvent::Error(data.raw()));
        }
        if let Some(usage) = reported_usage(data).filter(|_| data.get("usage").is_object()) {
            emit(ReplyEvent::Usage(usage));
        }
        if matches!(kind, "transcript.text.done" | "transcription.done") {
            emit(ReplyEvent::Foreign);
            return emit(ReplyEvent::Stop(Stop::End));
        }
        let chunk = data.get("choices").first().get("delta").get("content");
        let piece = data.get("delta").or(data.get("text")).or(chunk);
        if let Some(text) = piece.text() {
            emit(ReplyEvent::Text(text));
        }
    }
}

impl Relay for TranscriptEvents {
    fn event(&mut self, name: &str, data: Json<'_>, out: &mut Writer) {
        write_event(out, name, |out| _ = out.value(data));
    }

    fn finish(&mut self, _stop: &Stop, _usage: &Usage, out: &mut Writer) {
        out.raw("data: [DONE]\n\n");
    }

    fn fail(&mut self, fault: &Fault, out: &mut Writer) {
        write_event(out, "", |out| openai::write_error(fault, out));
    }
}
