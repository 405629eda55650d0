//! A response as its client got it: who stores it, and what is later read from it.

use super::items::{ItemKind, MADE_UP};
use super::relay::edited;
use super::response_id::ResponseId;
use super::stored_request::PREVIOUS_RESPONSE;
use crate::wire::json::{Json, Raw, Tape, Writer};
use crate::wire::{Fault, query_parameter};

const USUAL_PAGE: usize = 20;
const LARGEST_PAGE: usize = 100;
/// A provider's id that is longer than this isn't remembered.
const LONGEST_ID: usize = 1024;

pub enum SentResponse {
    /// It has the id that keyweir gave it. This is its JSON.
    Ours(String),
    /// The provider stores it. These are the ids that it has made in the provider's account.
    Providers(Vec<String>),
    Unstored,
}

impl SentResponse {
    /// Reads the first event in part of a stream. `None` if that holds no response.
    pub fn opening(bytes: &[u8], own_id: Option<ResponseId>) -> Option<Self> {
        let event = bytes.split(|byte| *byte == b'\n').find_map(event_data)?;
        Self::read(event, own_id)
    }

    /// Reads a whole reply, or the last event of a stream.
    pub fn ending(bytes: &[u8], own_id: Option<ResponseId>) -> Option<Self> {
        if bytes.starts_with(b"{") {
            return Self::read(bytes, own_id);
        }
        let event = bytes.rsplit(|byte| *byte == b'\n').find_map(event_data)?;
        Self::read(event, own_id)
    }

    fn read(json: &[u8], own_id: Option<ResponseId>) -> Option<Self> {
        let mut tape = Tape::default();
        let root = tape.parse(json).ok()?;
        let response = root.get("response").or(root);
        let id = response.get("id").string()?;
        Some(if own_id.is_some() && ResponseId::parse(&id) == own_id {
            Self::Ours(response.raw().to_owned())
        } else if response.get("store").bool() == Some(false) {
            Self::Unstored
        } else {
            Self::Providers(made_ids(response))
        })
    }
}

fn event_data(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"data: ")
}

fn made_ids(response: Json<'_>) -> Vec<String> {
    let mut ids = vec![response.get("id"), response.get("conversation").get("id")];
    for item in response.get("output").items() {
        ids.push(item.get("id"));
        ids.push(item.get("container_id"));
        ids.push(item.get("environment").get("container_id"));
        let parts = item.get("content").items();
        let annotations = parts.flat_map(|part| part.get("annotations").items());
        // Other citations name files that were there before.
        for made in annotations.filter(|it| it.get("type").word() == "container_file_citation") {
            ids.extend([made.get("container_id"), made.get("file_id")]);
        }
    }
    let ids = ids.into_iter().filter_map(Json::string);
    ids.filter(|id| (1..=LONGEST_ID).contains(&id.len()))
        .map(Into::into)
        .collect()
}

/// The response, naming the one that it continues.
pub fn with_previous(response: &str, previous: &str) -> String {
    edited(response, |response, edits| {
        edits.set(response, PREVIOUS_RESPONSE, previous)
    })
}

/// The id and the JSON of each item of a response's output.
pub fn output_items(response: &str) -> Vec<(String, String)> {
    let mut tape = Tape::default();
    let response = tape.parse(response.as_bytes()).unwrap_or(Json::ABSENT);
    let items = response.get("output").items();
    items
        .map(|item| (item.get("id").word().to_owned(), item.raw().to_owned()))
        .collect()
}

/// The page of a response's input that `query` asks for.
pub fn list_input(items: &[String], query: Option<&str>) -> Result<String, Fault> {
    let limit = query_parameter(query, "limit").map_or(Some(USUAL_PAGE), |it| it.parse().ok());
    let limit = limit
        .filter(|limit| (1..=LARGEST_PAGE).contains(limit))
        .ok_or_else(|| Fault::field("limit", format!("must be from 1 to {LARGEST_PAGE}")))?;
    let mut listed: Vec<_> = (0..).zip(items).map(listed_item).collect();
    match query_parameter(query, "order").as_deref() {
        Some("asc") => {}
        None | Some("desc") => listed.reverse(),
        Some(_) => return Err(Fault::field("order", "must be asc or desc")),
    }
    let mut rest = listed.as_slice();
    if let Some(after) = query_parameter(query, "after") {
        let at = rest.iter().rposition(|(id, _)| *id == after);
        let at = at.ok_or_else(|| Fault::field("after", "must be the id of a listed item"))?;
        rest = &rest[at + 1..];
    }
    let page = &rest[..limit.min(rest.len())];
    Ok(Writer::render(|out| {
        out.object(|out| {
            out.field("object", "list").key("data");
            out.array(page, |out, (_, json)| _ = out.value(Raw(json)));
            out.field("first_id", page.first().map(|(id, _)| id))
                .field("last_id", page.last().map(|(id, _)| id))
                .field("has_more", rest.len() > page.len());
        });
    }))
}

/// An item's id, and its JSON in the long form, which is the only one that typed clients read.
fn listed_item((position, json): (usize, &String)) -> (String, String) {
    let mut id = String::new();
    let json = edited(json, |item, edits| {
        let role = item.get("role").word();
        let kind = match role {
            "" => ItemKind::of_item(item),
            _ => ItemKind::Message,
        };
        let given = item.get("id").string().filter(|id| !id.is_empty());
        let made_up = || format!("{}{MADE_UP}{position}", kind.prefix());
        id = given.map_or_else(made_up, Into::into);
        edits.set(item, "id", &id);
        if kind != ItemKind::Message {
            return;
        }
        edits.require(item, "type", "message");
        edits.require(item, "status", "completed");
        let content = item.get("content");
        if content.text().is_some() {
            let fields = match role {
                "assistant" => r#""type":"output_text","annotations":[]"#,
                _ => r#""type":"input_text""#,
            };
            let parts = format!(r#"[{{{fields},"text":{}}}]"#, content.raw());
            edits.replace(content, Raw(&parts));
        }
    });
    (id, json)
}
