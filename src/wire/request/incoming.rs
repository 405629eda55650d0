//! A client's request: its body, checked once and kept for every attempt.

use std::borrow::Cow;

use bytes::Bytes;
use xxhash_rust::xxh3::Xxh3Default;

use super::form::Form;
use super::kind::CallKind;
use super::recording::RecordingLength;
use super::{Prompt, TokenEstimator, image_labels, read};
use crate::wire::codec::{ClientFormat, RequestSummary};
use crate::wire::json::{Json, JsonDocument, Text};
use crate::wire::{Fault, FaultKind, Format, SignatureCache};

pub struct Incoming {
    pub client: &'static dyn ClientFormat,
    pub kind: CallKind,
    pub model: String,
    pub stream: bool,
    pub wants_usage: bool,
    pub max_tokens: Option<u64>,
    /// How many answers it asks for, if it says.
    pub choices: Option<u64>,
    pub prompt: Prompt,
    /// The prompt's tokens, estimated for no model in particular.
    pub input_tokens: u64,
    /// A hash that is the same for every turn of one conversation.
    pub conversation: u64,
    /// `None` once the body has been released.
    body: Option<JsonDocument>,
    keyed_state: Option<Text<'static>>,
    /// The body as it came, if it is a form. `body` then holds only the form's settings.
    pub(super) form: Option<Box<Form>>,
    pub(super) recording: Option<RecordingLength>,
}

impl Incoming {
    /// Checks a body. `model` is the one that the path names, if it does.
    pub fn read(
        client: &'static dyn ClientFormat,
        model: Option<String>,
        body: Bytes,
    ) -> Result<Self, Fault> {
        let mut incoming = Self::read_with(client, model, body, |root| {
            body_reader(client, root).summarize(root)
        })?;
        if incoming.prompt.has_media() {
            let labelled = incoming.edited(image_labels::correct);
            if labelled.as_ptr() != incoming.bytes().as_ptr() {
                incoming.body = Some(parse(labelled)?);
            }
        }
        Ok(incoming)
    }

    pub(super) fn read_with(
        client: &'static dyn ClientFormat,
        model: Option<String>,
        body: Bytes,
        summarize: impl for<'a> FnOnce(Json<'a>) -> Result<RequestSummary<'a>, Fault>,
    ) -> Result<Self, Fault> {
        let body = if body.starts_with("\u{FEFF}".as_bytes()) {
            body.slice(3..)
        } else {
            body
        };
        let body = parse(body)?;
        let root = body.root();
        refuse_ambiguity(root)?;
        let summary = summarize(root)?;
        let named = || summary.model.string().map(|name| name.trim().to_owned());
        let model = model
            .or_else(named)
            .filter(|name| !name.is_empty())
            .ok_or_else(|| {
                Fault::field("model", "must be a model's name; /v1/models lists them")
            })?;
        let RequestSummary {
            stream, max_tokens, ..
        } = summary;
        let wants_usage = client.wants_usage(root);
        let prompt = Prompt::measure(root);
        let conversation = conversation(&summary);
        let keyed_state = client.keyed_state(root).filled_text().map(Text::into_owned);
        Ok(Self {
            client,
            kind: CallKind::Other,
            form: None,
            recording: None,
            model,
            stream,
            wants_usage,
            max_tokens,
            choices: client.choices(root).count(),
            prompt,
            input_tokens: TokenEstimator::default().tokens(&prompt),
            conversation,
            body: Some(body),
            keyed_state,
        })
    }

    /// The key that issued state which this request depends on.
    pub fn issuing_key(&self, signature_cache: &SignatureCache) -> Option<u64> {
        Some(signature_cache.issuer(self.keyed_state.as_ref()?)?.key)
    }

    /// The end user that the request names.
    pub fn user(&self) -> Option<Cow<'_, str>> {
        self.client.user(self.root()).string()
    }

    pub fn size(&self) -> usize {
        let json = || self.body.as_ref().map_or(0, |body| body.bytes().len());
        self.form.as_ref().map_or_else(json, |form| form.size())
    }

    /// How many bytes are held beside the body itself: the scanner's tape.
    pub fn memory(&self) -> usize {
        self.body.as_ref().map_or(0, JsonDocument::memory)
    }

    /// Frees the body, once no further attempt can need it.
    pub fn release(&mut self) {
        self.body = None;
        self.form = None;
        self.keyed_state = None;
    }

    pub(in crate::wire) fn root(&self) -> Json<'_> {
        self.body.as_ref().map_or(Json::ABSENT, JsonDocument::root)
    }

    pub(super) fn bytes(&self) -> Bytes {
        self.body
            .as_ref()
            .map(|body| body.bytes().clone())
            .unwrap_or_default()
    }
}

/// The format that reads a `body` which was sent to a route of the `client` format.
pub(super) fn body_reader(
    client: &'static dyn ClientFormat,
    body: Json<'_>,
) -> &'static dyn ClientFormat {
    let other = Some(client.body_format(body)).filter(|format| *format != client.format());
    other.and_then(Format::client).unwrap_or(client)
}

fn parse(body: Bytes) -> Result<JsonDocument, Fault> {
    JsonDocument::parse(body).map_err(|error| {
        let message = format!("the request body is not valid JSON: {error}");
        Fault::new(FaultKind::Invalid, message)
    })
}

/// Parsers disagree on which of two equal fields counts, so a provider might read another model
/// than the one that was routed and allowed.
fn refuse_ambiguity(root: Json<'_>) -> Result<(), Fault> {
    if !root.is_object() {
        return Err(Fault::new(
            FaultKind::Invalid,
            "the request body must be a JSON object",
        ));
    }
    let mut names = Vec::with_capacity(16);
    names.extend(root.entries().filter_map(|(key, _)| key.string()));
    // Servers that are written in Go take `Model` for `model`.
    if names
        .iter()
        .filter(|name| name.eq_ignore_ascii_case("model"))
        .count()
        > 1
    {
        return Err(given_twice("model"));
    }
    names.sort_unstable();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(given_twice(&pair[0])),
        None => Ok(()),
    }
}

fn given_twice(name: &str) -> Fault {
    Fault::field(read::shown(name), "is given twice; send it once")
}

fn conversation(summary: &RequestSummary<'_>) -> u64 {
    let mut hasher = Xxh3Default::new();
    match summary.conversation.filled_text() {
        Some(id) => hasher.update(id.raw().as_bytes()),
        None => summary
            .opening
            .iter()
            .for_each(|value| hash_words(*value, &mut hasher)),
    }
    hasher.digest()
}

/// Hashes only what is said: cache markers move from turn to turn, and a string may become a list.
fn hash_words(value: Json<'_>, hasher: &mut Xxh3Default) {
    for item in value.one_or_many() {
        match item.text() {
            Some(text) if read::is_billing_line(&text) => {}
            Some(text) => hasher.update(text.raw().as_bytes()),
            None => hash_words(
                item.get("text")
                    .or(item.get("content"))
                    .or(item.get("parts")),
                hasher,
            ),
        }
    }
}
