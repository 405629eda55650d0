//! OpenAI Chat Completions.

mod calls;
mod decode_reply;
mod decode_request;
mod details;
mod encode_reply;
mod encode_request;
mod mixed;
mod relay;
mod splice;

use std::borrow::Cow;

use super::codec::{
    ClientFormat, FormatAbilities, ModelCard, Relay, ReplyDecoder, RequestSummary, StreamEncoder,
    UpstreamFormat,
};
use super::json::{Edits, Json, Writer};
use super::neutral::{Head, Request, WholeReply};
use super::request::{Destination, FieldChanges, IdRule, read};
use super::{Fault, Format, openai};

pub struct Chat;

impl ClientFormat for Chat {
    fn format(&self) -> Format {
        Format::Chat
    }

    fn summarize<'a>(&self, body: Json<'a>) -> Result<RequestSummary<'a>, Fault> {
        let messages = body.get("messages");
        let first_user = read::list("messages", messages)?.find(|m| m.get("role").word() == "user");
        Ok(RequestSummary {
            model: body.get("model"),
            stream: read::flag("stream", body.get("stream"))?.unwrap_or(false),

            max_tokens: body
                .get("max_completion_tokens")
                .or(body.get("max_tokens"))
                .count(),
            conversation: body.get("prompt_cache_key"),
            opening: [messages.first(), first_user.unwrap_or(Json::ABSENT)],
        })
    }

    fn choices<'a>(&self, body: Json<'a>) -> Json<'a> {
        body.get("best_of").or(body.get("n"))
    }

    fn user<'a>(&self, body: Json<'a>) -> Json<'a> {
        body.get("user").or(body.get("safety_identifier"))
    }

    fn wants_usage(&self, body: Json<'_>) -> bool {
        body.get("stream_options").get("include_usage").bool() == Some(true)
    }

    fn body_format(&self, body: Json<'_>) -> Format {
        match mixed::is_responses_body(body) {
            true => Format::Responses,
            false => Format::Chat,
        }
    }

    fn is_mixed(&self, body: Json<'_>) -> bool {
        mixed::is_mixed(body)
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
        openai::OWN_HEADERS
    }

    fn has_native_tools(&self, body: Json<'_>) -> bool {
        body.get("tools")
            .items()
            .any(|tool| !tool.get("custom").is_null())
    }

    fn needs_relay(&self, body: Json<'_>) -> bool {
        self.has_native_tools(body)
            || body.get("n").count() > Some(1)
            || body.get("logprobs").bool() == Some(true)
            || !body.get("audio").or(body.get("functions")).is_empty()
    }

    fn keeps_signatures(&self) -> bool {
        false
    }

    fn encoder(&self, wants_usage: bool) -> Box<dyn StreamEncoder> {
        Box::new(encode_reply::Encoder::new(wants_usage))
    }

    fn relay(&self, wants_usage: bool, head: Head) -> Box<dyn Relay> {
        Box::new(relay::ChatRelay::new(wants_usage, head))
    }

    fn write_reply(&self, reply: &WholeReply, out: &mut Writer) {
        encode_reply::write_reply(reply, out);
    }

    fn normalize_reply(&self, reply: Json<'_>, head: &Head, edits: &mut Edits) {
        relay::normalize_whole(reply, head, edits);
    }

    fn write_error(&self, fault: &Fault, out: &mut Writer) {
        openai::write_error(fault, out);
    }

    fn write_models(&self, models: &[ModelCard<'_>], out: &mut Writer) {
        out.object(|out| openai::write_model_list(models, out));
    }

    fn write_model(&self, model: &ModelCard<'_>, out: &mut Writer) {
        openai::write_model(model, out);
    }

    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n\n"
    }
}

impl UpstreamFormat for Chat {
    fn path(&self, _model: &str, _stream: bool) -> Cow<'static, str> {
        "/chat/completions".into()
    }

    fn ids(&self) -> IdRule {
        IdRule::Length(40)
    }

    fn abilities(&self, to: &Destination<'_>) -> FormatAbilities {
        FormatAbilities {
            stops: 4,
            error_results: false,
            markers: to.router_markers(),
            cache_key: to.quirks.prompt_cache_key,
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

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<decode_reply::Decoder>::default()
    }
}
