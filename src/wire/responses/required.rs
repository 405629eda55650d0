//! The fields that OpenAI's typed clients require of a response, and that other providers leave out.

use xxhash_rust::xxh3::xxh3_64;

use super::decode_reply::read_usage;
use super::encode_reply::{as_response, status, stored_id};
use super::items::ItemKind;
use super::response_id::ResponseId;
use crate::wire::json::{Edits, Json, Raw, Text};
use crate::wire::neutral::Head;
use crate::wire::openai;

/// Completes a reply that isn't streamed.
pub fn complete_whole(response: Json<'_>, head: &Head, edits: &mut Edits) {
    let head = &as_response(head);
    let stored = stored_id(head).filter(|_| is_unstored(response));
    if stored.is_some() {
        edits.set(response, "id", &head.id);
        edits.set(response, "store", true);
    } else {
        edits.require_text(response, "id", &head.id);
    }
    edits.require(response, "output", Raw("[]"));
    complete_response(response, head, edits);
    let is_whole = response.get("status").word() != "incomplete";
    for (index, item) in response.get("output").items().enumerate() {
        let id = name_item(stored, ItemKind::of_item(item), index, item.get("id"));
        complete_item(item, &id, status(is_whole), edits);
    }
}

/// Whether the provider has made it plain that no later request can refer to this response.
pub fn is_unstored(response: Json<'_>) -> bool {
    response.get("store").bool() == Some(false) || response.get("id").filled_text().is_none()
}

/// The id that the client gets for an item to which the provider has `given` one, or none.
/// A hosted tool's work keeps its id, as events that keyweir doesn't know repeat it.
pub fn name_item(
    stored: Option<ResponseId>,
    kind: ItemKind,
    index: usize,
    given: Json<'_>,
) -> Text<'static> {
    match (stored, given.filled_text()) {
        (Some(id), _) if kind != ItemKind::Other => id.item(kind, index as u64),
        (_, Some(given)) => given.into_owned(),
        (_, None) => kind.fresh_id(),
    }
}

/// Completes all of a response but its id and its output.
pub fn complete_response(response: Json<'_>, head: &Head, edits: &mut Edits) {
    edits.require_word(response, "object", "response");
    edits.require(response, "created_at", head.created);
    edits.require_text(response, "model", &head.model);
    edits.require(response, "parallel_tool_calls", true);
    edits.require(response, "tool_choice", "auto");
    edits.require(response, "tools", Raw("[]"));
    openai::remove_foreign_tier(response, edits);
    complete_usage(response.get("usage"), edits);
}

/// Codex can't read a usage that lacks one of these counts, and asks again.
fn complete_usage(usage: Json<'_>, edits: &mut Edits) {
    let counts = read_usage(usage);
    edits.require_count(usage, "input_tokens", counts.input);
    edits.require_count(usage, "output_tokens", counts.output);
    edits.require_count(usage, "total_tokens", counts.total());
    let of_input = usage.get("input_tokens_details");
    let of_output = usage.get("output_tokens_details");
    edits.require(
        usage,
        "input_tokens_details",
        Raw(r#"{"cached_tokens":0,"cache_write_tokens":0}"#),
    );
    edits.require(
        usage,
        "output_tokens_details",
        Raw(r#"{"reasoning_tokens":0}"#),
    );
    edits.require_count(of_input, "cached_tokens", counts.cached);
    edits.require_count(of_input, "cache_write_tokens", counts.cache_write);
    edits.require_count(of_output, "reasoning_tokens", counts.reasoning);
}

/// Gives an item its `id`, and the fields without which clients pass over it. `status` is for a
/// message that has none.
pub fn complete_item(item: Json<'_>, id: &Text<'_>, status: &str, edits: &mut Edits) {
    set_id(item, "id", id, edits);
    let kind = ItemKind::of_item(item);
    match kind {
        ItemKind::Message => {
            edits.require_word(item, "role", "assistant");
            edits.require(item, "content", Raw("[]"));
            edits.require(item, "status", status);
        }
        ItemKind::Reasoning => edits.require(item, "summary", Raw("[]")),
        ItemKind::Function if item.get("arguments").is_object() => {
            edits.set(item, "arguments", &*item.get("arguments").compact());
        }
        ItemKind::Function => edits.require(item, "arguments", ""),
        ItemKind::Custom => edits.require(item, "input", ""),
        ItemKind::Other => {}
    }
    if matches!(kind, ItemKind::Function | ItemKind::Custom) && item.get("call_id").is_empty() {
        match ResponseId::of_item(id.raw()) {
            // A call's id goes back to the provider, which mustn't learn a stored item's.
            Some(_) => {
                let hash = xxh3_64(id.raw().as_bytes()) >> 32;
                edits.set(item, "call_id", format!("call_{hash:08x}"));
            }
            None => edits.set(item, "call_id", id),
        }
    }
    for part in item.get("content").items() {
        complete_part(part, edits);
    }
}

/// Completes an event that fills an item, but for its indexes and its id.
pub fn complete_event(subject: &str, event: Json<'_>, edits: &mut Edits) {
    match subject {
        "output_text" => edits.require(event, "logprobs", Raw("[]")),
        _ => complete_part(event.get("part"), edits),
    }
}

fn complete_part(part: Json<'_>, edits: &mut Edits) {
    let kind = part.get("type").word();
    if matches!(kind, "output_text" | "summary_text" | "reasoning_text") {
        edits.require_text(part, "text", "");
    }
    if kind == "output_text" {
        edits.require(part, "annotations", Raw("[]"));
    }
}

pub fn set_id(object: Json<'_>, name: &str, id: &Text<'_>, edits: &mut Edits) {
    if object.get(name).word() != id.raw() {
        edits.set(object, name, id);
    }
}
