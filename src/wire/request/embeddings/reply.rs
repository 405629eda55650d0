//! The vectors and the usage in a provider's reply, and the reply that a client gets.

use serde_json::json;

use super::decode::EmbeddingRequest;
use super::vector;
use crate::wire::Usage;
use crate::wire::json::{Edits, Json, Raw, Writer};
use crate::wire::request::forwarded::reported_usage;
use crate::wire::request::kind::EmbeddingApi;

/// A reply's vectors in the order of the inputs. `None` if their indexes contradict each other.
pub fn vectors(api: EmbeddingApi, reply: Json<'_>) -> Option<Vec<Json<'_>>> {
    let list = reply.get("embeddings");
    Some(match api {
        EmbeddingApi::OpenAi => return by_index(reply.get("data")),
        EmbeddingApi::GeminiList => list.items().map(|it| it.get("values")).collect(),
        EmbeddingApi::GeminiSingle | EmbeddingApi::VertexSingle => {
            vec![reply.get("embedding").get("values")]
        }
        EmbeddingApi::OllamaList | EmbeddingApi::Cohere => {
            list.get("float").or(list).items().collect()
        }
        EmbeddingApi::OllamaSingle | EmbeddingApi::Titan => vec![reply.get("embedding")],
        EmbeddingApi::VertexPredict => predictions(reply).map(|it| it.get("values")).collect(),
    })
}

fn predictions(reply: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    reply
        .get("predictions")
        .items()
        .map(|it| it.get("embeddings"))
}

/// Whether each item of OpenAI's `data` stands where its index says, if it has one.
pub fn is_in_order(reply: Json<'_>) -> bool {
    let mut items = reply.get("data").items().zip(0..);
    items.all(|(item, place)| item.get("index").count().is_none_or(|it| it == place))
}

fn by_index(data: Json<'_>) -> Option<Vec<Json<'_>>> {
    let items = data.items().zip(0..);
    let mut indexed: Vec<_> = items
        .map(|(item, place)| (item.get("index").count().unwrap_or(place), item))
        .collect();
    // Some servers give every item the index 0.
    if indexed.iter().any(|(index, _)| *index > 0) {
        indexed.sort_by_key(|(index, _)| *index);
        if indexed.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return None;
        }
    }
    Some(
        indexed
            .iter()
            .map(|(_, item)| item.get("embedding"))
            .collect(),
    )
}

pub fn usage(api: EmbeddingApi, reply: Json<'_>) -> Option<Usage> {
    let input = match api {
        EmbeddingApi::Titan => reply.get("inputTextTokenCount").count()?,
        EmbeddingApi::VertexPredict => predictions(reply)
            .filter_map(|it| it.get("statistics").get("token_count").count())
            .reduce(u64::saturating_add)?,
        _ => return reported_usage(reply),
    };
    Some(Usage {
        input,
        ..Usage::NONE
    })
}

/// Writes one item of the client's list. `write_vector` writes its numbers.
pub fn write_item(
    client: EmbeddingApi,
    index: usize,
    out: &mut Writer,
    write_vector: impl FnOnce(&mut Writer),
) {
    match client {
        EmbeddingApi::OpenAi => {
            out.object(|out| {
                out.field("object", "embedding")
                    .field("index", index as u64);
                write_vector(out.key("embedding"));
            });
        }
        EmbeddingApi::GeminiList | EmbeddingApi::GeminiSingle => {
            out.object(|out| write_vector(out.key("values")));
        }
        _ => write_vector(out),
    }
}

/// Writes the client's reply. Each of `parts` holds one call's items, with commas between them.
pub fn write(client: EmbeddingApi, model: &str, parts: &[String], tokens: u64, out: &mut Writer) {
    let items = |out: &mut Writer| parts.iter().for_each(|part| _ = out.value(Raw(part)));
    let list = |out: &mut Writer| _ = out.array([()], |out, ()| items(out));
    out.object(|out| match client {
        EmbeddingApi::OpenAi => {
            list(out.field("object", "list").key("data"));
            out.field("model", model)
                .field("usage", openai_usage(tokens));
        }
        EmbeddingApi::GeminiList | EmbeddingApi::GeminiSingle => {
            if client == EmbeddingApi::GeminiList {
                list(out.key("embeddings"));
            } else {
                items(out.key("embedding"));
            }
            out.field("usageMetadata", json!({"promptTokenCount": tokens}));
        }
        EmbeddingApi::OllamaList => {
            list(out.field("model", model).key("embeddings"));
            out.field("prompt_eval_count", tokens);
        }
        _ => items(out.key("embedding")),
    });
}

fn openai_usage(tokens: u64) -> serde_json::Value {
    json!({"prompt_tokens": tokens, "total_tokens": tokens})
}

/// What a reply in OpenAI's own shape needs for its SDKs: the fields that they require, and the
/// base64 that they ask for by default and many providers ignore.
pub fn complete(reply: Json<'_>, request: EmbeddingRequest<'_>, model: &str, tokens: u64) -> Edits {
    let mut edits = Edits::default();
    if request.api != EmbeddingApi::OpenAi || !reply.get("data").is_array() {
        return edits;
    }
    edits.require_word(reply, "object", "list");
    edits.require_text(reply, "model", model);
    let usage = reply.get("usage");
    if usage.is_object() {
        edits.require_count(usage, "prompt_tokens", tokens);
        edits.require_count(usage, "total_tokens", tokens);
    } else {
        edits.set(reply, "usage", openai_usage(tokens));
    }
    let as_base64 = request.wants_base64();
    let has_floats = request.other_numbers().is_none();
    for (item, index) in reply.get("data").items().zip(0..) {
        edits.require_word(item, "object", "embedding");
        edits.require_count(item, "index", index);
        let given = item.get("embedding");
        if has_floats && given.is_array() == as_base64 && vector::length(given).is_some() {
            let converted = Writer::render(|out| vector::write(given, as_base64, None, out));
            edits.replace(given, Raw(&converted));
        }
    }
    edits
}
