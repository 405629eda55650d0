//! Calls that aren't translated, such as for embeddings. Only their model's name changes on the way
//! out.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Destination, Incoming, Outgoing};
use crate::wire::codec::{ClientFormat, RequestSummary};
use crate::wire::json::{Json, Tape};
use crate::wire::usage::{Billing, capped, small_count};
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

    /// How many characters a request for speech has to be spoken.
    pub fn characters(&self) -> u32 {
        let text = self.root().get("input").string();
        capped(text.map_or(0, |text| text.chars().count()))
    }

    /// How many images a request for images asks for.
    pub fn images(&self) -> u32 {
        small_count(self.root().get("n")).max(1)
    }

    pub fn prepare_any(&self, to: &Destination<'_>) -> Outgoing {
        let body = self.edited(|root, edits| self.client.name_model(root, to, edits));
        Outgoing {
            body,
            spliced: true,
            reply: Default::default(),
            changes: Default::default(),
        }
    }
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
    let reply = tape.parse(reply).ok()?;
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
    let seconds = field(&["seconds", "prompt_audio_seconds", "duration"]).number();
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
