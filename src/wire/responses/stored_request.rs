//! What a request says of stored state, and the same request with its history written out.

use std::borrow::Cow;

use bytes::Bytes;

use super::items::{ItemKind, MADE_UP};
use super::response_id::ResponseId;
use crate::wire::json::{Edits, Json, Raw, Tape, Writer};
use crate::wire::{Format, Incoming};

pub const PREVIOUS_RESPONSE: &str = "previous_response_id";

/// A request in the Responses format.
#[derive(Clone, Copy)]
pub struct ResponsesRequest<'a>(Json<'a>);

/// An id in a request that stands for something stored.
pub struct Mention {
    pub id: String,
    /// The request's field that has it.
    pub field: &'static str,
    /// Only its holder can answer the request. Otherwise other providers do without it.
    pub is_essential: bool,
}

pub struct InputItem<'a> {
    pub json: Cow<'a, str>,
    pub id: Cow<'a, str>,
    /// It is only an id, which stands for a stored item.
    pub is_reference: bool,
}

impl<'a> ResponsesRequest<'a> {
    pub fn of(incoming: &'a Incoming) -> Option<Self> {
        (incoming.client.format() == Format::Responses).then(|| Self(incoming.root()))
    }

    /// Whether it asks for its response to be stored, or refers to anything that is.
    pub fn has_state(self) -> bool {
        self.stores() || self.has_own_items() || !self.mentions().is_empty()
    }

    pub fn stores(self) -> bool {
        self.0.get("store").bool() != Some(false)
    }

    /// Whether only a provider can store its response, as that becomes part of the provider's state.
    pub fn is_for_provider(self) -> bool {
        !self.0.get("conversation").is_empty() || self.0.get("background").bool() == Some(true)
    }

    pub fn previous(self) -> Option<Cow<'a, str>> {
        let id = self.0.get(PREVIOUS_RESPONSE).string();
        id.filter(|id| !id.is_empty())
    }

    /// Whether its input has an id that keyweir gave to a stored item.
    pub fn has_own_items(self) -> bool {
        let mut items = self.0.get("input").items();
        items.any(|item| ResponseId::of_item(&id_of(item)).is_some())
    }

    pub fn items(self) -> Vec<InputItem<'a>> {
        let input = self.0.get("input");
        let read = |item: Json<'a>| InputItem {
            json: match item.text() {
                Some(_) => format!(r#"{{"role":"user","content":{}}}"#, item.raw()).into(),
                None => item.raw().into(),
            },
            id: id_of(item),
            is_reference: is_reference(item),
        };
        input.one_or_many().map(read).collect()
    }

    pub fn mentions(self) -> Vec<Mention> {
        let body = self.0;
        let stores = self.stores();
        let mut mentions = Vec::new();
        let mut note = |field: &'static str, id: Json<'_>, is_essential: bool| {
            let id = id.string().filter(|id| !id.is_empty());
            mentions.extend(id.map(|id| Mention {
                id: id.into_owned(),
                field,
                is_essential,
            }));
        };
        note(PREVIOUS_RESPONSE, body.get(PREVIOUS_RESPONSE), true);
        let conversation = body.get("conversation");
        for id in every(conversation, "id").chain([conversation]) {
            note("conversation", id, true);
        }
        for item in body.get("input").items() {
            let is_reference = is_reference(item);
            if is_reference || (stores && is_looked_up(item)) {
                every(item, "id").for_each(|id| note("input", id, is_reference));
            }
            note("input", item.get("container_id"), false);
            for part in item.get("content").items() {
                every(part, "file_id").for_each(|id| note("input", id, true));
            }
        }
        for tool in body.get("tools").items() {
            for container in every(tool, "container").chain(every(tool, "environment")) {
                let named = every(container, "container_id").chain([container]);
                let files = every(container, "file_ids").flat_map(Json::items);
                named.chain(files).for_each(|id| note("tools", id, true));
            }
        }
        mentions
    }

    /// The body with these items as its input, and with no id of a stored item left in them.
    pub fn with_input<'i>(
        self,
        items: impl Iterator<Item = &'i str>,
        previous: Option<&str>,
    ) -> Bytes {
        let mut tape = Tape::default();
        let input = Writer::render(|out| {
            out.array(items, |out, json| {
                let mut edits = Edits::default();
                if let Ok(item) = tape.parse(json.as_bytes()) {
                    remove_own_id(item, &mut edits);
                    edits.apply_on_one_line(item, out);
                } else {
                    out.value(Raw(json));
                }
            });
        });
        let mut edits = Edits::default();
        edits.set(self.0, "input", Raw(&input));
        match previous {
            Some(id) => edits.set(self.0, PREVIOUS_RESPONSE, id),
            None => _ = edits.remove(self.0, PREVIOUS_RESPONSE),
        }
        let mut out = Writer::with_capacity(self.0.raw().len() + input.len());
        edits.apply(self.0, &mut out);
        out.take()
    }
}

fn id_of(item: Json<'_>) -> Cow<'_, str> {
    item.get("id").string().unwrap_or_default()
}

/// Each value of a field. Parsers differ on which counts where there are several.
fn every<'a>(object: Json<'a>, name: &'static str) -> impl Iterator<Item = Json<'a>> {
    let is_it = move |key: Json<'_>| key.string().is_some_and(|key| key == name);
    let entries = object.entries();
    entries.filter_map(move |(key, value)| is_it(key).then_some(value))
}

fn is_reference(item: Json<'_>) -> bool {
    let is_named = |kind: Json<'_>| kind.string().is_some_and(|kind| kind == "item_reference");
    let is_bare = || item.get("type").or(item.get("role")).is_empty();
    !item.get("id").is_null() && (every(item, "type").any(is_named) || is_bare())
}

/// A provider finds reasoning by its id, unless the item holds the reasoning itself.
fn is_looked_up(item: Json<'_>) -> bool {
    let reasoning = || item.get("encrypted_content").or(item.get("content"));
    ItemKind::of_item(item) == ItemKind::Reasoning && reasoning().is_empty()
}

fn remove_own_id(item: Json<'_>, edits: &mut Edits) {
    if ResponseId::of_item(&id_of(item)).is_none() || is_reference(item) {
        return;
    }
    if is_looked_up(item) {
        // By this id the splice knows that no provider can find the reasoning.
        let id = format!("{}{MADE_UP}0", ItemKind::Reasoning.prefix());
        edits.set(item, "id", id);
    } else {
        edits.remove(item, "id");
    }
}
