//! A Converse reply, streamed or whole, into events.

use crate::wire::claude::OpenBlocks;
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::ending::{answer_text, emit_stop};
use crate::wire::json::{Json, Text};
use crate::wire::neutral::{ReasoningSignature, ReplyEvent, SignatureKind};
use crate::wire::usage::{Billing, ServiceTier, small_count};
use crate::wire::{Format, Usage};

#[derive(Default)]
pub struct Decoder {
    blocks: OpenBlocks,
    has_stopped: bool,
}

impl ReplyDecoder for Decoder {
    fn decode(&mut self, name: &str, event: Json<'_>, emit: Emit<'_>) {
        let index = || event.get("contentBlockIndex").count();
        match name {
            "contentBlockDelta" => self.delta(event.get("delta"), index(), emit),
            "contentBlockStart" => self.open(event.get("start").get("toolUse"), index(), emit),
            "contentBlockStop" => self.blocks.close(index(), Format::Bedrock, emit),
            "messageStart" => emit(ReplyEvent::Start {
                id: Text::EMPTY,
                model: Text::EMPTY,
            }),
            "messageStop" => self.stop(event, emit),
            "metadata" => self.end(event, emit),
            "" if event.get("output").is_object() => self.whole(event, emit),
            "" | "error" => emit(ReplyEvent::Error(event.raw())),
            _ => {}
        }
    }
}

impl Decoder {
    fn whole(&mut self, reply: Json<'_>, emit: Emit<'_>) {
        emit(ReplyEvent::Start {
            id: Text::EMPTY,
            model: Text::EMPTY,
        });
        for block in reply.get("output").get("message").get("content").items() {
            let cited = block.get("citationsContent").get("content").items();
            let texts = cited
                .chain([block])
                .filter_map(|piece| piece.get("text").text());
            texts.for_each(|text| emit(ReplyEvent::Text(text)));
            let reasoning = block.get("reasoningContent");
            self.reasoning(reasoning.get("reasoningText").or(reasoning), emit);
            self.open(block.get("toolUse"), None, emit);
            self.blocks.close(None, Format::Bedrock, emit);
        }
        self.stop(reply, emit);
        self.end(reply, emit);
    }

    /// Only calls are announced. Text and reasoning begin with their first delta.
    fn open(&mut self, tool: Json<'_>, index: Option<u64>, emit: Emit<'_>) {
        if tool.get("type").word() == "server_tool_use" {
            emit(ReplyEvent::Foreign);
        } else if tool.is_object() {
            self.blocks.open_call(tool, "toolUseId", index, emit);
        }
    }

    fn delta(&mut self, delta: Json<'_>, index: Option<u64>, emit: Emit<'_>) {
        if let Some(text) = answer_text(delta.get("text"), emit) {
            emit(ReplyEvent::Text(text));
        } else if let Some(piece) = delta.get("toolUse").get("input").text() {
            self.blocks.arguments(index, piece, emit);
        } else {
            self.reasoning(delta.get("reasoningContent"), emit);
        }
    }

    fn reasoning(&mut self, content: Json<'_>, emit: Emit<'_>) {
        content
            .get("text")
            .text()
            .into_iter()
            .for_each(|text| emit(ReplyEvent::Reasoning(text)));
        self.blocks
            .sign(&content.get("signature").text().unwrap_or_default());
        if let Some(data) = content.get("redactedContent").filled_text() {
            emit(ReplyEvent::Signature(ReasoningSignature {
                format: Format::Bedrock,
                kind: SignatureKind::Encrypted,
                data,
            }));
        }
    }

    fn stop(&mut self, holder: Json<'_>, emit: Emit<'_>) {
        self.has_stopped = true;
        emit_stop(
            holder.get("stopReason").word(),
            self.blocks.has_calls(),
            emit,
        );
    }

    /// A stream's usage comes after its stop reason.
    fn end(&self, holder: Json<'_>, emit: Emit<'_>) {
        let count = |name| holder.get("usage").get(name).count().unwrap_or_default();
        let cached = count("cacheReadInputTokens");
        let cache_write = count("cacheWriteInputTokens");
        let input = count("inputTokens")
            .saturating_add(cached)
            .saturating_add(cache_write);
        let output = count("outputTokens");
        let mut writes = holder.get("usage").get("cacheDetails").items();
        let for_an_hour = writes.find(|write| write.get("ttl").word() == "1h");
        let billing = Billing {
            cache_write_1h: for_an_hour.map_or(0, |write| small_count(write.get("inputTokens"))),
            tier: ServiceTier::read(holder.get("serviceTier").get("type")),
            ..Billing::NONE
        };
        emit(ReplyEvent::Usage(Usage {
            input,
            cached,
            cache_write,
            output,
            reasoning: 0,
            billing,
        }));
        if self.has_stopped {
            emit(ReplyEvent::Done);
        }
    }
}
