//! Anthropic Messages.

mod decode_reply;
mod decode_request;
mod encode_reply;
mod encode_request;
mod relay;
mod splice;
mod usage;

use std::borrow::Cow;

use super::codec::{
    ClientFormat, FormatAbilities, ModelCard, Relay, ReplyDecoder, RequestSummary, StreamEncoder,
    UpstreamFormat,
};
use super::json::{Edits, Json, Writer};
use super::neutral::{Head, Request, WholeReply};
use super::quirks::{MarkerSupport, ThinkingMode};
use super::request::{Destination, FieldChanges, IdRule, read};
use super::{Fault, Format, claude};

pub struct Anthropic;

impl ClientFormat for Anthropic {
    fn format(&self) -> Format {
        Format::Anthropic
    }

    fn summarize<'a>(&self, body: Json<'a>) -> Result<RequestSummary<'a>, Fault> {
        let first = read::list("messages", body.get("messages"))?.next();
        Ok(RequestSummary {
            model: body.get("model"),
            stream: read::flag("stream", body.get("stream"))?.unwrap_or(false),

            max_tokens: body.get("max_tokens").count(),
            conversation: body.get("metadata").get("user_id"),
            opening: [body.get("system"), first.unwrap_or(Json::ABSENT)],
        })
    }

    fn user<'a>(&self, body: Json<'a>) -> Json<'a> {
        body.get("metadata").get("user_id")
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

    fn own_headers(&self) -> &'static [&'static str] {
        &["anthropic-version", "anthropic-beta"]
    }

    fn reply_ids(&self) -> IdRule {
        IdRule::Word
    }

    fn encoder(&self, _wants_usage: bool) -> Box<dyn StreamEncoder> {
        Box::<encode_reply::Encoder>::default()
    }

    fn relay(&self, _wants_usage: bool, head: Head) -> Box<dyn Relay> {
        Box::new(relay::AnthropicRelay::new(head))
    }

    fn write_reply(&self, reply: &WholeReply, out: &mut Writer) {
        encode_reply::write_reply(reply, out);
    }

    fn normalize_reply(&self, reply: Json<'_>, head: &Head, edits: &mut Edits) {
        relay::normalize_whole(reply, head, edits);
    }

    fn write_error(&self, fault: &Fault, out: &mut Writer) {
        encode_reply::write_error(fault, out);
    }

    fn write_models(&self, models: &[ModelCard<'_>], out: &mut Writer) {
        out.object(|out| {
            out.key("data")
                .array(models, |out, model| self.write_model(model, out));
            out.field("has_more", false)
                .field("first_id", models.first().map(|model| model.name));
            out.field("last_id", models.last().map(|model| model.name));
        });
    }

    fn write_model(&self, model: &ModelCard<'_>, out: &mut Writer) {
        out.object(|out| {
            out.field("type", "model")
                .field("id", model.name)
                .field("display_name", model.name);
            out.field("created_at", "1970-01-01T00:00:00Z")
                .field("lifecycle", "active");
            out.field("max_input_tokens", model.context_window)
                .field("max_tokens", model.max_output);
        });
    }

    fn keep_alive(&self) -> &'static str {
        "event: ping\ndata: {\"type\":\"ping\"}\n\n"
    }
}

impl UpstreamFormat for Anthropic {
    fn path(&self, _model: &str, _stream: bool) -> Cow<'static, str> {
        "/messages".into()
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("anthropic-version", "2023-06-01")]
    }

    fn ids(&self) -> IdRule {
        IdRule::Word
    }

    fn prefills(&self) -> bool {
        true
    }

    fn abilities(&self, _: &Destination<'_>) -> FormatAbilities {
        FormatAbilities {
            blank_stops: false,
            root_unions: false,
            markers: MarkerSupport::Anywhere,
            automatic_marker: true,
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
        claude::convert_thinking(body, body.get("max_tokens").count(), mode, to, edits);
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<decode_reply::Decoder>::default()
    }
}
