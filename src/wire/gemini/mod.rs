//! Google's Gemini API: `generateContent` and its kin.

mod decode_reply;
mod decode_request;
mod decode_settings;
mod encode_reply;
mod encode_request;
mod names;
mod partial;
mod parts;
mod routes;
mod schema;
mod signature;
mod splice;
mod thinking;
mod usage;

use std::borrow::Cow;

pub use names::{EitherCase, camel_case};
pub use routes::{endpoint, is_caller};

use self::encode_reply::ChunkWriter;
use super::codec::{
    ClientFormat, FormatAbilities, ModelCard, Relay, ReplyDecoder, RequestSummary, StreamEncoder,
    UpstreamFormat,
};
use super::json::{Edits, Json, Raw, Writer};
use super::neutral::{Head, Request, WholeReply};
use super::quirks::ThinkingMode;
use super::request::{Destination, FieldChanges, IdRule, path_segment};
use super::{Fault, Format};

/// The format, by the way that a reply is sent. The path says which, not the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gemini {
    Whole,
    /// Server-sent events, for `alt=sse`.
    Events,
    /// One JSON array, an item at a time.
    Array,
}

impl ClientFormat for Gemini {
    fn format(&self) -> Format {
        Format::Gemini
    }

    fn summarize<'a>(&self, body: Json<'a>) -> Result<RequestSummary<'a>, Fault> {
        let first = body
            .get("contents")
            .one_or_many()
            .next()
            .filter(|first| first.is_object());
        let first = first.ok_or_else(|| Fault::field("contents", "must be a list of messages"))?;
        Ok(RequestSummary {
            model: Json::ABSENT,
            stream: *self != Self::Whole,

            max_tokens: body
                .field("generationConfig")
                .field("maxOutputTokens")
                .count(),
            conversation: Json::ABSENT,
            opening: [body.field("systemInstruction"), first],
        })
    }

    fn choices<'a>(&self, body: Json<'a>) -> Json<'a> {
        body.field("generationConfig").field("candidateCount")
    }

    fn decode<'a>(&self, body: Json<'a>, changes: &mut FieldChanges) -> Result<Request<'a>, Fault> {
        decode_request::decode(body, changes)
    }

    fn splice(
        &self,
        body: Json<'_>,
        to: &Destination<'_>,
        edits: &mut Edits,
        changes: &mut FieldChanges,
    ) {
        splice::splice(body, to, edits, changes);
    }

    /// Each request of a batch names the model again, and must agree with the path.
    fn name_model(&self, body: Json<'_>, to: &Destination<'_>, edits: &mut Edits) {
        let name = format!(
            "models/{}",
            to.model.strip_prefix("models/").unwrap_or(to.model)
        );
        edits.remove(body, "model");
        body.get("requests")
            .items()
            .for_each(|request| edits.set(request, "model", &name));
    }

    fn needs_relay(&self, body: Json<'_>) -> bool {
        let config = body.field("generationConfig");
        config.field("candidateCount").count() > Some(1)
            || config.field("responseLogprobs").bool() == Some(true)
    }

    fn takes_key_in_query(&self) -> bool {
        true
    }

    fn encoder(&self, _wants_usage: bool) -> Box<dyn StreamEncoder> {
        Box::new(encode_reply::Encoder::new(*self))
    }

    fn relay(&self, _wants_usage: bool, _head: Head) -> Box<dyn Relay> {
        Box::new(ChunkWriter::new(*self))
    }

    fn write_reply(&self, reply: &WholeReply, out: &mut Writer) {
        encode_reply::write_reply(reply, out);
    }

    fn write_error(&self, fault: &Fault, out: &mut Writer) {
        encode_reply::write_error(fault, out);
    }

    fn write_models(&self, models: &[ModelCard<'_>], out: &mut Writer) {
        out.object(|out| {
            _ = out
                .key("models")
                .array(models, |out, m| self.write_model(m, out))
        });
    }

    fn write_model(&self, model: &ModelCard<'_>, out: &mut Writer) {
        out.object(|out| {
            out.field("name", format!("models/{}", model.name))
                .field("displayName", model.name);
            out.optional("inputTokenLimit", model.context_window);
            out.optional("outputTokenLimit", model.max_output);
            out.field(
                "supportedGenerationMethods",
                Raw(r#"["generateContent","countTokens"]"#),
            );
        });
    }

    fn write_count(&self, tokens: u64, out: &mut Writer) {
        out.object(|out| _ = out.field("totalTokens", tokens));
    }

    fn stream_type(&self) -> &'static str {
        if *self == Self::Events {
            "text/event-stream"
        } else {
            "application/json"
        }
    }

    /// Google's clients fail on a comment. White space also suits an array.
    fn keep_alive(&self) -> &'static str {
        "\n\n"
    }
}

impl UpstreamFormat for Gemini {
    fn path(&self, model: &str, stream: bool) -> Cow<'static, str> {
        let method = if stream {
            "streamGenerateContent?alt=sse"
        } else {
            "generateContent"
        };
        format!("/models/{}:{method}", path_segment(model)).into()
    }

    fn ids(&self) -> IdRule {
        IdRule::Word
    }

    fn abilities(&self, _: &Destination<'_>) -> FormatAbilities {
        FormatAbilities {
            stops: 5,
            single_call: false,
            root_unions: false,
            ..FormatAbilities::USUAL
        }
    }

    fn encode(
        &self,
        request: &Request<'_>,
        to: &Destination<'_>,
        out: &mut Writer,
        changes: &mut FieldChanges,
    ) -> Result<(), Fault> {
        encode_request::encode(request, to, out, changes)
    }

    fn convert_thinking(
        &self,
        body: Json<'_>,
        mode: ThinkingMode,
        to: &Destination<'_>,
        edits: &mut Edits,
    ) {
        thinking::convert(body, mode, to, edits);
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<decode_reply::Decoder>::default()
    }

    fn streams_json(&self) -> bool {
        true
    }
}
