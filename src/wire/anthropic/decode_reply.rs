//! A Messages reply, streamed or whole, into events.

use super::usage::RunningUsage;
use crate::wire::Format;
use crate::wire::claude::{OpenBlocks, signature};
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::ending::{answer_text, emit_stop};
use crate::wire::json::Json;
use crate::wire::neutral::{ReplyEvent, Stop};

#[derive(Default)]
pub struct Decoder {
    blocks: OpenBlocks,
    usage: RunningUsage,
}

impl ReplyDecoder for Decoder {
    fn decode(&mut self, name: &str, event: Json<'_>, emit: Emit<'_>) {
        let index = || event.get("index").count();
        match Some(event.get("type").word())
            .filter(|kind| !kind.is_empty())
            .unwrap_or(name)
        {
            "content_block_delta" => self.delta(event.get("delta"), event, emit),
            "content_block_start" => self.open(event.get("content_block"), index(), emit),
            "content_block_stop" => self.blocks.close(index(), Format::Anthropic, emit),
            "message_start" => self.message(event.get("message"), emit),
            "message_delta" => {
                self.usage.update(event.get("usage"), emit);
                self.stop(event.get("delta"), emit);
            }
            "message_stop" => emit(ReplyEvent::Done),
            "error" => emit(ReplyEvent::Error(event.raw())),
            _ if event.get("content").is_array() => {
                self.message(event, emit);
                emit(ReplyEvent::Done);
            }
            _ if !event.get("error").is_empty() => emit(ReplyEvent::Error(event.raw())),
            _ => {}
        }
    }

    fn may_repeat(&self, event: Json<'_>) -> bool {
        event.get("type").word() == "content_block_delta"
    }
}

impl Decoder {
    fn message(&mut self, message: Json<'_>, emit: Emit<'_>) {
        let text = |name| message.get(name).text().unwrap_or_default();
        emit(ReplyEvent::Start {
            id: text("id"),
            model: text("model"),
        });
        self.usage.update(message.get("usage"), emit);
        for block in message.get("content").items() {
            self.open(block, None, emit);
            self.blocks.close(None, Format::Anthropic, emit);
        }
        self.stop(message, emit);
    }

    fn open(&mut self, block: Json<'_>, index: Option<u64>, emit: Emit<'_>) {
        let text = |name| block.get(name).text().unwrap_or_default();
        match block.get("type").word() {
            "text" => {
                let text = answer_text(block.get("text"), emit);
                emit(ReplyEvent::Text(text.unwrap_or_default()));
            }
            "thinking" => {
                emit(ReplyEvent::Reasoning(text("thinking")));
                self.blocks.sign(&text("signature"));
            }
            "redacted_thinking" => signature(block)
                .into_iter()
                .for_each(|signature| emit(ReplyEvent::Signature(signature))),
            "tool_use" => self.blocks.open_call(block, "id", index, emit),
            _ => emit(ReplyEvent::Foreign),
        }
    }

    fn delta(&mut self, delta: Json<'_>, event: Json<'_>, emit: Emit<'_>) {
        let text = |name| delta.get(name).text().unwrap_or_default();
        match delta.get("type").word() {
            "text_delta" => {
                let text = answer_text(delta.get("text"), emit);
                emit(ReplyEvent::Text(text.unwrap_or_default()));
            }
            "thinking_delta" => emit(ReplyEvent::Reasoning(text("thinking"))),
            "signature_delta" => self.blocks.sign(&text("signature")),
            "input_json_delta" => {
                let piece = answer_text(delta.get("partial_json"), emit).unwrap_or_default();
                self.blocks
                    .arguments(event.get("index").count(), piece, emit)
            }
            _ => {}
        }
    }

    fn stop(&self, holder: Json<'_>, emit: Emit<'_>) {
        match (
            holder.get("stop_reason").word(),
            holder.get("stop_sequence").text(),
        ) {
            ("", _) => {}
            ("stop_sequence", Some(text)) => {
                emit(ReplyEvent::Stop(Stop::Sequence(text.into_owned())))
            }
            (reason, _) => emit_stop(reason, self.blocks.has_calls(), emit),
        }
    }
}
