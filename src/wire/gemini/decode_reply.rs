//! A Gemini reply, streamed or whole, into events. A whole reply has the shape of one chunk.

use super::names::EitherCase;
use super::partial::PartialArguments;
use super::signature;
use super::usage::RunningUsage;
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::ending::{answer_text, emit_error};
use crate::wire::json::{Json, Text};
use crate::wire::neutral::{ReplyEvent, Stop, markdown_link};

#[derive(Default)]
pub struct Decoder {
    has_started: bool,
    calls: usize,
    /// The arguments of the last call, while more of them are to come.
    partial: Option<PartialArguments>,
    usage: RunningUsage,
}

impl ReplyDecoder for Decoder {
    /// No event ends a stream, and usage may follow the finish reason: the body's end is its end.
    fn decode(&mut self, _name: &str, chunk: Json<'_>, emit: Emit<'_>) {
        if !chunk.get("error").is_empty() {
            return emit(ReplyEvent::Error(chunk.raw()));
        }
        if !std::mem::replace(&mut self.has_started, true) {
            let text = |name| chunk.field(name).text().unwrap_or_default();
            emit(ReplyEvent::Start {
                id: text("responseId"),
                model: text("modelVersion"),
            });
        }
        if let Some(usage) = self.usage.update(chunk) {
            emit(ReplyEvent::Usage(usage));
        }
        let is_first = |candidate: &Json<'_>| candidate.get("index").count().unwrap_or(0) == 0;
        if let Some(candidate) = chunk.get("candidates").items().find(is_first) {
            candidate
                .get("content")
                .get("parts")
                .items()
                .for_each(|part| self.part(part, emit));
            self.finish(candidate, emit);
        }
        if is_blocked(chunk) {
            emit(ReplyEvent::Stop(Stop::Filter));
        }
    }
}

/// Whether the prompt was refused. Such a reply has no candidate.
pub fn is_blocked(chunk: Json<'_>) -> bool {
    is_given(chunk.field("promptFeedback").field("blockReason"))
}

/// Whether an enum's value says anything.
pub fn is_given(value: Json<'_>) -> bool {
    !value.is_empty() && !value.word().ends_with("_UNSPECIFIED")
}

impl Decoder {
    fn part(&mut self, part: Json<'_>, emit: Emit<'_>) {
        let call = part.field("functionCall").present();
        let text = answer_text(part.get("text"), emit);
        let is_thought = part.get("thought").bool() == Some(true);
        let text = text.or_else(|| generated_media(part).filter(|_| !is_thought));
        let is_said = |(key, _): (Json<'_>, _)| !key.word().starts_with("thought");
        if call.is_none() && text.is_none() && part.entries().any(is_said) {
            // The part's signature is of no use without the part.
            return emit(ReplyEvent::Foreign);
        }
        let (thought, text) = if is_thought {
            (text, None)
        } else {
            (None, text)
        };
        thought
            .into_iter()
            .for_each(|thought| emit(ReplyEvent::Reasoning(thought)));
        signature::read_own(part)
            .into_iter()
            .for_each(|signature| emit(ReplyEvent::Signature(signature)));
        text.into_iter()
            .for_each(|text| emit(ReplyEvent::Text(text)));
        call.into_iter().for_each(|call| self.call(call, emit));
    }

    fn call(&mut self, call: Json<'_>, emit: Emit<'_>) {
        if let Some(name) = call.get("name").filled_text() {
            self.end_call(None, emit);
            emit(ReplyEvent::Call {
                id: call.get("id").text().unwrap_or_default(),
                name,
            });
            self.calls += 1;
            self.partial = Some(PartialArguments::default());
        }
        let Some(partial) = &mut self.partial else {
            return;
        };
        if call
            .field("partialArgs")
            .items()
            .any(|piece| partial.add(piece).is_none())
        {
            return emit_error(
                502,
                "the model's `partialArgs` don't add up to a call",
                emit,
            );
        }
        let whole = Some(call.get("args")).filter(|arguments| !arguments.is_empty());
        if whole.is_some() || call.field("willContinue").bool() != Some(true) {
            self.end_call(whole, emit);
        }
    }

    fn end_call(&mut self, whole: Option<Json<'_>>, emit: Emit<'_>) {
        let Some(partial) = self.partial.take() else {
            return;
        };
        let call = self.calls - 1;
        let json = whole
            .map(Json::compact)
            .or_else(|| partial.finish().map(Into::into));
        emit(ReplyEvent::Arguments {
            call,
            piece: Text::plain(json.unwrap_or("{}".into())),
        });
        emit(ReplyEvent::CallEnd { call });
    }

    fn finish(&mut self, candidate: Json<'_>, emit: Emit<'_>) {
        let reason = candidate.field("finishReason");
        let failed = |code, emit| {
            let why = candidate
                .field("finishMessage")
                .string()
                .unwrap_or_default();
            emit_error(
                code,
                format!("the model stopped with {}. {why}", reason.word()).trim_end(),
                emit,
            );
        };
        let stop = match reason.word() {
            _ if !is_given(reason) => return,
            "MISSING_THOUGHT_SIGNATURE" => return failed(400, emit),
            // The call is whole. Its client can tell the model that it has no such tool.
            "UNEXPECTED_TOOL_CALL" if self.calls > 0 => Some(Stop::End),
            // The model broke off for a reason that Google doesn't give.
            "OTHER" | "IMAGE_OTHER" | "NO_IMAGE" => None,
            word => Stop::read(word, self.calls > 0),
        };
        let Some(stop) = stop else {
            return failed(502, emit);
        };
        if stop == Stop::End {
            self.end_call(None, emit);
        } else if self.partial.take().is_some() {
            // The call was cut off, and must not pass for one without arguments.
            emit(ReplyEvent::Arguments {
                call: self.calls - 1,
                piece: Text::escaped("{"),
            });
        }
        emit(ReplyEvent::Stop(stop));
    }
}

fn generated_media(part: Json<'_>) -> Option<Text<'static>> {
    let blob = part.field("inlineData");
    let media_type = blob.field("mimeType").text()?;
    let base64 = blob.get("data").text()?;
    Some(markdown_link(&format!(
        "data:{};base64,{}",
        media_type.raw(),
        base64.raw()
    )))
}
