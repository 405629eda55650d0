//! Calls other than for a model's turn. But for embeddings, only their model's name changes on the
//! way out.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::form::Form;
use super::kind::CallKind;
use super::{Destination, Incoming, Outgoing};
use crate::wire::codec::{ClientFormat, RequestSummary};
use crate::wire::framing::{Deframer, Frame};
use crate::wire::json::{Json, Tape};
use crate::wire::usage::{Billing, capped};
use crate::wire::{Fault, Usage};

const ESCAPED_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'@');

impl Incoming {
    /// As [`Self::read`], for a body of which nothing is known but its model.
    pub fn read_any(
        client: &'static dyn ClientFormat,
        model: Option<String>,
        body: Bytes,
    ) -> Result<Self, Fault> {
        let mut incoming = Self::read_with(client, model, body, |root| {
            Ok(RequestSummary {
                model: root.get("model").or(root.get("name")),
                stream: root.get("stream").bool() == Some(true),

                max_tokens: root.get("max_tokens").count().or(Some(0)),
                conversation: Json::ABSENT,
                opening: [root.get("input").or(root.get("prompt")), Json::ABSENT],
            })
        })?;
        incoming.wants_usage = true;
        Ok(incoming)
    }

    /// Reads a request that goes to `path` under a provider's base URL.
    pub fn read_forwarded(
        client: &'static dyn ClientFormat,
        model: Option<String>,
        path: &str,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Self, Fault> {
        let kind = CallKind::of(client.format(), path);
        let content_type = headers.get(header::CONTENT_TYPE);
        let content_type = content_type
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default();
        let is_form = kind == CallKind::Transcript
            || (kind == CallKind::ImageEdit && !content_type.contains("json"));
        let mut incoming = if is_form {
            Self::read_form(client, kind, Form::read(content_type, body)?)?
        } else {
            Self::read_any(client, model, body)?
        };
        incoming.kind = kind;
        if let CallKind::Embeddings(_) = kind {
            incoming.input_tokens += given_tokens(incoming.root().get("input"));
        }
        Ok(incoming)
    }

    /// The content type of the body that goes to a provider, unless that is JSON.
    pub fn form_type(&self) -> Option<&HeaderValue> {
        self.form.as_ref().map(|form| form.content_type())
    }

    pub fn prepare_any(&self, to: &Destination<'_>) -> Outgoing {
        let body = match &self.form {
            Some(form) => form.with_model(to.model),
            None => self.edited(|root, edits| self.client.name_model(root, to, edits)),
        };
        Outgoing {
            body,
            spliced: true,
            reply: Default::default(),
            changes: Default::default(),
            part: None,
        }
    }
}

/// How many tokens an `input` has that is given as their numbers, in one list or in several.
fn given_tokens(input: Json<'_>) -> u64 {
    let of_item = |item: Json<'_>| item.items().count() + usize::from(item.number().is_some());
    input.items().map(of_item).sum::<usize>() as u64
}

impl Destination<'_> {
    /// `path`, with the model's name, as one segment, in place of `{model}`.
    pub fn path<'p>(&self, path: &'p str) -> Cow<'p, str> {
        match path.split_once("{model}") {
            Some((before, after)) => format!("{before}{}{after}", path_segment(self.model)).into(),
            None => path.into(),
        }
    }
}

/// A model's name as one segment of a path, in which it can name no other resource or method.
/// Google lists its models with `models/` in front, and users copy that.
pub fn path_segment(model: &str) -> impl Display {
    utf8_percent_encode(
        model.strip_prefix("models/").unwrap_or(model),
        ESCAPED_IN_A_SEGMENT,
    )
}

/// What the reply to such a call says that it used. `None` if it says nothing of that.
pub fn forwarded_usage(reply: &[u8]) -> Option<Usage> {
    let mut tape = Tape::default();
    if !reply.starts_with(b"data:") && !reply.starts_with(b"event:") {
        return reported_usage(tape.parse(reply).ok()?);
    }
    // Images and speech may come as events, the last of which has the usage.
    let mut usage = None;
    let mut take = |frame: Frame<'_>| {
        usage = tape
            .parse(frame.data)
            .ok()
            .and_then(reported_usage)
            .or(usage);
    };
    let mut events = Deframer::sniff(b'd');
    events.feed(reply, &mut take);
    events.finish(&mut take);
    usage
}

/// As [`forwarded_usage`], for a reply or an event that has been parsed.
pub(in crate::wire) fn reported_usage(reply: Json<'_>) -> Option<Usage> {
    let usage = reply.get("usage").or(reply.get("usageMetadata")).or(reply);
    let field = |names: &[&str]| {
        let mut fields = names.iter().map(|name| usage.get(name));
        fields.find_map(Json::present).unwrap_or(Json::ABSENT)
    };
    let input = field(&[
        "prompt_tokens",
        "input_tokens",
        "promptTokenCount",
        "prompt_eval_count",
        "total_tokens",
    ]);
    let output = field(&["completion_tokens", "output_tokens"]);
    let of_input = field(&[
        "prompt_tokens_details",
        "input_tokens_details",
        "input_token_details",
    ]);
    let of_output = field(&["completion_tokens_details", "output_tokens_details"]);
    let seconds = field(&["seconds", "prompt_audio_seconds"]).or(reply.get("duration"));
    let seconds = seconds.number().or_else(|| seconds.word().parse().ok());
    let is_image = |item: &Json<'_>| !item.get("b64_json").or(item.get("url")).is_null();
    let billing = Billing {
        images: capped(reply.get("data").items().filter(is_image).count()),
        audio_millis: (seconds.unwrap_or(0.0) * 1000.0) as u32,
        ..Billing::read(usage, of_input, of_output)
    };
    (input.count().is_some() || billing != Billing::NONE).then(|| Usage {
        input: input.count().unwrap_or(0),
        cached: of_input.get("cached_tokens").count().unwrap_or(0),
        output: output.count().unwrap_or(0),
        billing,
        ..Usage::default()
    })
}
