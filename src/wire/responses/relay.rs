//! A Responses stream for a Responses client: handed on as it is, but for what breaks clients.
//!
//! OpenAI's SDKs need indexes, ids that stay the same, and every item and part announced. Codex
//! reads only finished items. A stream that has all this passes unchanged.

use super::decode_reply::is_last;
use super::encode_reply::{ResponseEvents, as_response, status, stored_id, write_part};
use super::items::{ItemKind, ItemReference, ItemTable, split_name};
use super::required::{
    complete_event, complete_item, complete_response, is_unstored, name_item, set_id,
};
use super::response_id::ResponseId;
use crate::wire::codec::Relay;
use crate::wire::framing::write_event;
use crate::wire::json::{Edits, Json, Raw, Tape, Text, Writer};
use crate::wire::neutral::{Block, Head, Stop};
use crate::wire::{Fault, Usage};

#[derive(Default)]
pub struct ResponsesRelay {
    stream: ResponseEvents,
    /// Stands in for what the provider leaves out.
    fallback: Head,
    items: ItemTable<RelayedItem>,
    /// The bytes that `items` has been given to keep.
    held: usize,
    ended: bool,
}

/// What the client has of an item.
#[derive(Default)]
struct RelayedItem {
    id: Text<'static>,
    /// The item's JSON, as last written. Empty until it is announced.
    item: String,
    /// The item's deltas, in case the provider never finishes it.
    text: Text<'static>,
    parts: u64,
}

impl Relay for ResponsesRelay {
    fn event(&mut self, name: &str, event: Json<'_>, out: &mut Writer) {
        let mut edits = Edits::default();
        let name = match event.get("type").word() {
            "" if name.is_empty() => return,
            "" => {
                edits.set(event, "type", name);
                name
            }
            name => name,
        };
        let (subject, step) = split_name(name);
        let passes = match ItemKind::of_subject(subject, event) {
            Some(kind) => self.normalize_content(kind, (subject, step), event, &mut edits, out),
            None if subject == "output_item" => self.normalize_item(step, event, &mut edits, out),
            None if event.get("response").is_object() => {
                self.normalize_response(step, event, &mut edits, out);
                true
            }
            // Nothing may come before the response is created, not even a ping.
            None => self.stream.head.is_some(),
        };
        if passes {
            let given = event.get("sequence_number").count();
            let number = given.unwrap_or(0).max(self.stream.sequence);
            set_count(event, "sequence_number", number, &mut edits);
            self.stream.sequence = number.saturating_add(1);
            write_event(out, name, |out| edits.apply_on_one_line(event, out));
        }
    }

    fn finish(&mut self, stop: &Stop, usage: &Usage, out: &mut Writer) {
        if !self.ended {
            let output = self.finish_items(*stop != Stop::Length, out);
            self.stream.finish(stop, usage, &output, out);
        }
    }

    fn fail(&mut self, fault: &Fault, out: &mut Writer) {
        let output = self.finish_items(false, out);
        self.stream.fail(fault, &output, out);
    }

    fn held(&self) -> usize {
        self.held
    }
}

impl ResponsesRelay {
    pub fn new(head: Head) -> Self {
        Self {
            fallback: as_response(&head),
            ..Self::default()
        }
    }

    /// Creates the response, if the provider hasn't.
    fn create(&mut self, out: &mut Writer) {
        if self.stream.head.is_none() {
            self.stream.start(self.fallback.clone(), out);
        }
    }

    /// Normalizes an event that fills an item, and says whether the client can use it.
    fn normalize_content(
        &mut self,
        kind: ItemKind,
        (subject, step): (&str, &str),
        event: Json<'_>,
        edits: &mut Edits,
        out: &mut Writer,
    ) -> bool {
        let Some(at) = self.items.place(&ItemReference::of_event(kind, event)) else {
            return false;
        };
        if self.items.0[at].state.item.is_empty() {
            // A call can't be announced without its name, so it waits for its finished item.
            let Some(item) = blank_item(kind) else {
                return false;
            };
            self.name(at, event.get("item_id"));
            self.announce(at, item, out);
        }
        if kind == ItemKind::Message {
            self.normalize_part(
                at,
                (subject, step) == ("content_part", "added"),
                event,
                edits,
                out,
            );
        } else if kind == ItemKind::Reasoning {
            let index = if subject.contains("summary") {
                "summary_index"
            } else {
                "content_index"
            };
            set_count(event, index, event.get(index).count().unwrap_or(0), edits);
        }
        let sent = &mut self.items.0[at].state;
        if let Some(piece) = event.get("delta").text() {
            self.held += piece.raw().len();
            sent.text.push(&piece);
        }
        set_count(event, "output_index", at as u64, edits);
        set_id(event, "item_id", &sent.id, edits);
        complete_event(subject, event, edits);
        true
    }

    fn normalize_part(
        &mut self,
        at: usize,
        is_new: bool,
        event: Json<'_>,
        edits: &mut Edits,
        out: &mut Writer,
    ) {
        let sent = &mut self.items.0[at].state;
        if !is_new && sent.parts == 0 {
            self.stream
                .event("response.content_part.added", out, |out| {
                    out.field("item_id", &sent.id)
                        .field("output_index", at as u64);
                    write_part(
                        &Block::Text,
                        &Text::EMPTY,
                        out.field("content_index", 0).key("part"),
                    );
                });
        }
        sent.parts += u64::from(is_new || sent.parts == 0);
        let given = event
            .get("content_index")
            .count()
            .filter(|at| !is_new && *at < sent.parts);
        set_count(
            event,
            "content_index",
            given.unwrap_or(sent.parts - 1),
            edits,
        );
    }

    /// Normalizes an event that adds or finishes an item, and says whether the client can use it.
    fn normalize_item(
        &mut self,
        step: &str,
        event: Json<'_>,
        edits: &mut Edits,
        out: &mut Writer,
    ) -> bool {
        let item = event.get("item");
        let reference = ItemReference::of_item(item, event);
        let placed = match step {
            "added" if item.is_object() => self.items.add(&reference),
            "done" if item.is_object() => self.items.place(&reference),
            _ => None,
        };
        let Some(at) = placed.filter(|at| !self.items.0[*at].done) else {
            return false;
        };
        self.create(out);
        let status = if step == "added" {
            "in_progress"
        } else {
            "completed"
        };
        match step {
            "added" => self.keep(at, item, status),
            _ => self.keep_finished(at, item, status, out),
        }
        set_count(event, "output_index", at as u64, edits);
        complete_item(item, &self.items.0[at].state.id, status, edits);
        true
    }

    fn normalize_response(
        &mut self,
        step: &str,
        event: Json<'_>,
        edits: &mut Edits,
        out: &mut Writer,
    ) {
        let response = event.get("response");
        if self.stream.head.is_none() {
            let mut head = self.fallback.clone();
            head.adopt(response, "created_at");
            if stored_id(&self.fallback).is_some() && is_unstored(response) {
                head.id = self.fallback.id.clone();
            }
            match step {
                "created" => self.stream.head = Some(head),
                _ => self.stream.start(head, out),
            }
        }
        if let Some(head) = &self.stream.head {
            set_id(response, "id", &head.id, edits);
            complete_response(response, head, edits);
        }
        if self.stored_id().is_some() {
            edits.set(response, "store", true);
        }
        let output = response.get("output");
        if is_last(step) {
            self.ended = true;

            self.normalize_output(response, step != "incomplete", edits, out);
        } else if output.is_null() {
            edits.set(response, "output", Raw("[]"));
        }
    }

    /// Makes the finished items and the final response say the same.
    fn normalize_output(
        &mut self,
        response: Json<'_>,
        whole: bool,
        edits: &mut Edits,
        out: &mut Writer,
    ) {
        let output = response.get("output");
        for item in output.items() {
            let Some(at) = self.items.claim(item) else {
                break;
            };
            if !self.items.0[at].done {
                self.keep_finished(at, item, status(whole), out);
                self.write_item("response.output_item.done", at, out);
            }
            complete_item(item, &self.items.0[at].state.id, status(whole), edits);
        }
        let finished = self.finish_items(whole, out);
        if !output.is_array() || output.items().count() < self.items.0.len() {
            edits.set(response, "output", Raw(&format!("[{finished}]")));
        }
    }

    /// Finishes the items that are open. Returns all items, with commas between them.
    fn finish_items(&mut self, whole: bool, out: &mut Writer) -> String {
        for at in 0..self.items.0.len() {
            let slot = &mut self.items.0[at];
            if !slot.done && !slot.state.item.is_empty() {
                slot.done = true;
                slot.state.item = edited(&slot.state.item, |item, edits| {
                    fill(item, &slot.state.text, edits);
                    edits.set(item, "status", status(whole));
                });
                self.write_item("response.output_item.done", at, out);
            }
        }
        let finished = self.items.0.iter().filter(|slot| slot.done);
        finished
            .map(|slot| &*slot.state.item)
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The response's id, if keyweir stores it in the provider's place.
    fn stored_id(&self) -> Option<ResponseId> {
        let head = self.stream.head.as_ref().unwrap_or(&self.fallback);
        stored_id(&self.fallback).filter(|_| head.id == self.fallback.id)
    }

    /// Gives an item the id that it then keeps.
    fn name(&mut self, at: usize, given: Json<'_>) {
        if self.items.0[at].state.id.is_empty() {
            let stored = self.stored_id();
            let slot = &mut self.items.0[at];
            slot.state.id = name_item(stored, slot.kind, at, given);
        }
    }

    fn keep(&mut self, at: usize, item: Json<'_>, status: &str) {
        self.name(at, item.get("id"));
        let sent = &mut self.items.0[at].state;
        let mut edits = Edits::default();
        complete_item(item, &sent.id, status, &mut edits);
        sent.item = Writer::render(|out| edits.apply_on_one_line(item, out));
        self.held += sent.item.len();
    }

    fn keep_finished(&mut self, at: usize, item: Json<'_>, status: &str, out: &mut Writer) {
        let is_new = self.items.0[at].state.item.is_empty();
        self.keep(at, item, status);
        if is_new {
            self.write_item("response.output_item.added", at, out);
        }
        let slot = &mut self.items.0[at];
        self.held -= std::mem::take(&mut slot.state.text).raw().len();
        slot.done = true;
    }

    fn announce(&mut self, at: usize, blank: &str, out: &mut Writer) {
        let sent = &mut self.items.0[at].state;
        sent.item = edited(blank, |item, edits| edits.set(item, "id", &sent.id));
        self.held += sent.item.len();
        self.create(out);
        self.write_item("response.output_item.added", at, out);
    }

    fn write_item(&mut self, name: &str, at: usize, out: &mut Writer) {
        let item = Raw(&self.items.0[at].state.item);
        self.stream.event(name, out, |out| {
            _ = out.field("output_index", at as u64).field("item", item)
        });
    }
}

fn blank_item(kind: ItemKind) -> Option<&'static str> {
    match kind {
        ItemKind::Message => {
            Some(r#"{"type":"message","status":"in_progress","role":"assistant","content":[]}"#)
        }
        ItemKind::Reasoning => Some(r#"{"type":"reasoning","summary":[]}"#),
        ItemKind::Function | ItemKind::Custom | ItemKind::Other => None,
    }
}

/// Puts the text of an item's deltas into the item.
fn fill(item: Json<'_>, text: &Text<'_>, edits: &mut Edits) {
    let parts =
        |block| Writer::render(|out| _ = out.array([text], |out, it| write_part(block, it, out)));
    match ItemKind::of_item(item) {
        _ if text.is_empty() => {}
        ItemKind::Message => edits.set(item, "content", Raw(&parts(&Block::Text))),
        ItemKind::Reasoning => edits.set(item, "summary", Raw(&parts(&Block::Reasoning))),
        ItemKind::Function => edits.set(item, "arguments", text),
        ItemKind::Custom => edits.set(item, "input", text),
        ItemKind::Other => {}
    }
}

pub fn edited(json: &str, edit: impl FnOnce(Json<'_>, &mut Edits)) -> String {
    let mut tape = Tape::default();
    let mut edits = Edits::default();
    let Ok(root) = tape.parse(json.as_bytes()) else {
        return json.to_owned();
    };
    edit(root, &mut edits);
    Writer::render(|out| edits.apply(root, out))
}

fn set_count(object: Json<'_>, name: &str, count: u64, edits: &mut Edits) {
    if object.get(name).count() != Some(count) {
        edits.set(object, name, count);
    }
}
