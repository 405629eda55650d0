//! OpenAI Responses.

mod decode_reply;
mod decode_request;
mod encode_reply;
mod encode_request;
mod items;
mod relay;
mod required;
mod response_id;
mod splice;
pub mod stored_reply;
mod stored_request;
mod tools;

use std::borrow::Cow;

pub use self::response_id::{ResponseId, hide_response_ids};
pub use self::stored_request::{InputItem, Mention, PREVIOUS_RESPONSE, ResponsesRequest};
use super::codec::{
    ClientFormat, FormatAbilities, ModelCard, Relay, ReplyDecoder, RequestSummary, StreamEncoder,
    UpstreamFormat,
};
use super::json::{Edits, Json, Raw, Writer};
use super::neutral::{Head, Request, WholeReply};
use super::request::{Destination, FieldChanges, IdRule, read};
use super::{Fault, Format, openai};

const CALL_IDS: IdRule = IdRule::Length(64);

pub struct Responses;

impl ClientFormat for Responses {
    fn format(&self) -> Format {
        Format::Responses
    }

    fn summarize<'a>(&self, body: Json<'a>) -> Result<RequestSummary<'a>, Fault> {
        let input = body.get("input");
        let conversation = body.get("conversation");
        let continues = body
            .get("previous_response_id")
            .or(conversation)
            .or(body.get("prompt"));
        let is_optional = input.is_null() && !continues.or(body.get("instructions")).is_empty();
        if !input.is_array() && input.text().is_none() && !is_optional {
            return Err(Fault::field(
                "input",
                "must be a string, or a list of items",
            ));
        }
        let first_user = input.items().find(|item| item.get("role").word() == "user");
        Ok(RequestSummary {
            model: body.get("model"),
            stream: read::flag("stream", body.get("stream"))?.unwrap_or(false),

            max_tokens: body.get("max_output_tokens").count(),
            conversation: conversation
                .get("id")
                .or(conversation)
                .or(body.get("prompt_cache_key")),
            opening: [
                body.get("instructions").or(input.first()),
                first_user.unwrap_or(input),
            ],
        })
    }

    fn user<'a>(&self, body: Json<'a>) -> Json<'a> {
        body.get("user").or(body.get("safety_identifier"))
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
        tools::declared(body).any(|tool| tool.get("type").word() != "function")
    }

    fn keyed_state<'a>(&self, body: Json<'a>) -> Json<'a> {
        let signed = body
            .get("input")
            .items()
            .filter_map(|item| item.get("encrypted_content").present());
        signed.last().unwrap_or(Json::ABSENT)
    }

    fn encoder(&self, _wants_usage: bool) -> Box<dyn StreamEncoder> {
        Box::<encode_reply::Encoder>::default()
    }

    fn relay(&self, _wants_usage: bool, head: Head) -> Box<dyn Relay> {
        Box::new(relay::ResponsesRelay::new(head))
    }

    fn write_reply(&self, reply: &WholeReply, out: &mut Writer) {
        encode_reply::write_reply(reply, out);
    }

    fn normalize_reply(&self, reply: Json<'_>, head: &Head, edits: &mut Edits) {
        required::complete_whole(reply, head, edits);
    }

    fn write_error(&self, fault: &Fault, out: &mut Writer) {
        openai::write_error(fault, out);
    }

    /// Codex needs `models`, which is empty on purpose: an entry must hold a system prompt, which
    /// replaces Codex's own, and it overwrites what Codex knows of a model by that name.
    fn write_models(&self, models: &[ModelCard<'_>], out: &mut Writer) {
        out.object(|out| {
            openai::write_model_list(models, out);
            out.field("models", Raw("[]"));
        });
    }

    fn write_model(&self, model: &ModelCard<'_>, out: &mut Writer) {
        openai::write_model(model, out);
    }

    fn write_count(&self, tokens: u64, out: &mut Writer) {
        out.object(|out| {
            out.field("object", "response.input_tokens")
                .field("input_tokens", tokens);
        });
    }

    fn keep_alive(&self) -> &'static str {
        ": keep-alive\n\n"
    }
}

impl UpstreamFormat for Responses {
    fn path(&self, _model: &str, _stream: bool) -> Cow<'static, str> {
        "/responses".into()
    }

    fn ids(&self) -> IdRule {
        CALL_IDS
    }

    fn abilities(&self, to: &Destination<'_>) -> FormatAbilities {
        FormatAbilities {
            stops: 0,
            error_results: false,
            root_unions: false,
            markers: to.router_markers(),
            automatic_marker: true,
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
