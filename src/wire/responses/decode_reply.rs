//! A Responses reply, streamed or whole, into events.
//!
//! A stream says everything up to three times: in deltas, in the finished item, and in the final
//! response. Providers leave out any of these, so the first that has it counts.

use super::items::{ItemKind, ItemReference, ItemTable, split_name};
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::ending::answer_text;
use crate::wire::json::{Json, Text, Writer};
use crate::wire::neutral::{Arguments, ReasoningSignature, ReplyEvent, SignatureKind, Stop};
use crate::wire::usage::{Billing, ServiceTier, capped};
use crate::wire::{Format, Usage};

/// Stands between the parts of a summary, each of which starts with a heading.
const PARAGRAPH: &str = r"\n\n";
const TOO_MANY: &str = r#"{"error":{"code":502,"message":"the reply has too many items"}}"#;
const FAILED: &str = r#"{"error":{"code":502,"message":"the response failed"}}"#;

#[derive(Default)]
pub struct Decoder {
    started: bool,
    items: ItemTable<DecodedItem>,
    call_count: usize,
    refused: bool,
}

/// What has been passed on of an item.
#[derive(Default)]
struct DecodedItem {
    call: Option<usize>,
    text: bool,
    /// Reasoning may come both in full and as a summary. Only the first to begin is kept.
    summary: bool,
    /// Which of a summary's parts is being given.
    part: u64,
}

impl ReplyDecoder for Decoder {
    fn decode(&mut self, name: &str, data: Json<'_>, emit: Emit<'_>) {
        let name = Some(data.get("type").word())
            .filter(|name| !name.is_empty())
            .unwrap_or(name);
        let placed = match split_name(name) {
            (subject, "delta") => self.delta(subject, data, emit),
            ("output_item", step) => self.item(step, data, emit),
            ("", step) => self.response(step, data, emit),
            _ => Some(()),
        };
        if placed.is_none() {
            emit(ReplyEvent::Error(TOO_MANY));
        }
    }
}

/// The methods that follow items. Each gives `None` when there is no room for another item.
impl Decoder {
    fn delta(&mut self, subject: &str, event: Json<'_>, emit: Emit<'_>) -> Option<()> {
        let Some(kind) = ItemKind::of_subject(subject, event) else {
            return Some(());
        };
        let piece = answer_text(event.get("delta"), emit);
        let Some(piece) = piece.filter(|piece| !piece.is_empty()) else {
            return Some(());
        };
        let at = self.items.place(&ItemReference::of_event(kind, event))?;
        let given = &mut self.items.0[at].state;
        let summary = subject == "reasoning_summary_text";
        self.refused |= subject == "refusal";
        match (kind, given.call) {
            (ItemKind::Message, _) => emit(ReplyEvent::Text(piece)),
            (ItemKind::Reasoning, _) if !given.text || given.summary == summary => {
                given.summary = summary;
                let part = event.get("summary_index").count().unwrap_or(given.part);
                if std::mem::replace(&mut given.part, part) != part && given.text {
                    emit(ReplyEvent::Reasoning(Text::escaped(PARAGRAPH)));
                }
                emit(ReplyEvent::Reasoning(piece));
            }
            (ItemKind::Function, Some(call)) => emit(ReplyEvent::Arguments { call, piece }),
            _ => return Some(()),
        }
        given.text = true;
        Some(())
    }

    fn item(&mut self, step: &str, event: Json<'_>, emit: Emit<'_>) -> Option<()> {
        let item = event.get("item");
        let reference = ItemReference::of_item(item, event);
        match step {
            "added" if item.is_object() => {
                let at = self.items.add(&reference)?;
                self.begin(at, item, emit);
            }
            "done" if item.is_object() => {
                let at = self.items.place(&reference)?;
                self.complete(at, item, emit);
            }
            _ => {}
        }
        Some(())
    }

    /// An event about the response as a whole, or a whole response, or an error in place of one.
    fn response(&mut self, step: &str, data: Json<'_>, emit: Emit<'_>) -> Option<()> {
        let response = data.get("response").or(data);
        let status = response.get("status").word();
        if response.get("usage").is_object() {
            emit(ReplyEvent::Usage(billed_usage(response)));
        }
        if let Some(error) = read_error(step, data, response) {
            emit(ReplyEvent::Error(&error));
            return Some(());
        }
        let text = |name| response.get(name).text().unwrap_or_default();
        if !self.started && !text("id").is_empty() {
            self.started = true;
            emit(ReplyEvent::Start {
                id: text("id"),
                model: text("model"),
            });
        }
        if is_last(step) || data.get("output").is_array() {
            for item in response.get("output").items() {
                let at = self.items.claim(item)?;
                self.complete(at, item, emit);
            }
            if matches!(status, "queued" | "in_progress") {
                // A background job has no output yet, but it is no empty answer.
                emit(ReplyEvent::Foreign);
            }
            let reason = response.get("incomplete_details").get("reason").word();
            let is_cut = step == "incomplete" || matches!(status, "incomplete" | "cancelled");
            emit(ReplyEvent::Stop(match reason {
                "content_filter" => Stop::Filter,
                _ if is_cut => Stop::Length,
                _ if self.refused => Stop::Filter,
                _ => Stop::End,
            }));
            emit(ReplyEvent::Done);
        }
        Some(())
    }

    fn begin(&mut self, at: usize, item: Json<'_>, emit: Emit<'_>) {
        let slot = &mut self.items.0[at];
        match (slot.kind, item.get("name").filled_text()) {
            (ItemKind::Function | ItemKind::Custom, Some(name)) if slot.state.call.is_none() => {
                slot.state.call = Some(self.call_count);
                self.call_count += 1;
                let id = item
                    .get("call_id")
                    .or(item.get("id"))
                    .text()
                    .unwrap_or_default();
                emit(ReplyEvent::Call { id, name });
            }
            // The reasoning may be hidden, and then only this event shows that the model is at work.
            (ItemKind::Reasoning, _) if !slot.done => emit(ReplyEvent::Reasoning(Text::EMPTY)),
            (ItemKind::Other, _) => emit(ReplyEvent::Foreign),
            _ => {}
        }
    }

    /// Passes on whatever of a finished item its deltas haven't.
    fn complete(&mut self, at: usize, item: Json<'_>, emit: Emit<'_>) {
        if std::mem::replace(&mut self.items.0[at].done, true) {
            return;
        }
        self.begin(at, item, emit);
        let slot = &self.items.0[at];
        let unsaid = if slot.state.text { Json::ABSENT } else { item };
        match (slot.kind, slot.state.call) {
            (ItemKind::Message, _) => {
                for part in unsaid.get("content").one_or_many() {
                    self.refused |= !part.get("refusal").is_empty();
                    let text = part.get("text").or(part.get("refusal")).or(part).text();
                    emit(ReplyEvent::Text(text.unwrap_or_default()));
                }
            }
            (ItemKind::Reasoning, _) => {
                let is_summary = unsaid.get("content").is_empty();
                for (at, part) in unsaid
                    .get("content")
                    .or(unsaid.get("summary"))
                    .items()
                    .enumerate()
                {
                    if is_summary && at > 0 {
                        emit(ReplyEvent::Reasoning(Text::escaped(PARAGRAPH)));
                    }
                    emit(ReplyEvent::Reasoning(
                        part.get("text").text().unwrap_or_default(),
                    ));
                }
                if let Some(data) = item.get("encrypted_content").filled_text() {
                    let format = Format::Responses;
                    let kind = SignatureKind::Encrypted;
                    emit(ReplyEvent::Signature(ReasoningSignature {
                        format,
                        kind,
                        data,
                    }));
                }
            }
            (_, Some(call)) => {
                emit(ReplyEvent::Arguments {
                    call,
                    piece: read_arguments(unsaid),
                });
                // Whether an empty call was cut off shows only in the stop reason.
                if item.get("status").word() != "incomplete" {
                    emit(ReplyEvent::CallEnd { call });
                }
            }
            _ => {}
        }
    }
}

/// Whether an event of this step is a stream's last.
pub fn is_last(step: &str) -> bool {
    matches!(step, "completed" | "incomplete" | "done")
}

fn read_arguments(item: Json<'_>) -> Text<'_> {
    match (item.get("input").text(), item.get("arguments")) {
        (Some(input), _) => Arguments::Freeform(input).to_text().into_owned(),
        (None, object) if object.is_object() => Text::plain(object.compact()),
        (None, text) => text.text().unwrap_or_default(),
    }
}

/// The error alone: a failed response also repeats the request's instructions and tools.
fn read_error(step: &str, data: Json<'_>, response: Json<'_>) -> Option<String> {
    let is_flat = step.is_empty() && data.get("output").is_null();
    let error = response.get("error");
    if step == "error"
        || (is_flat
            && !error
                .or(data.get("message"))
                .or(data.get("detail"))
                .is_empty())
    {
        Some(data.raw().to_owned())
    } else if !error.get("message").or(error.get("code")).is_empty() || !error.word().is_empty() {
        Some(Writer::render(|out| {
            _ = out.object(|out| _ = out.field("error", error))
        }))
    } else {
        (step == "failed" || response.get("status").word() == "failed").then(|| FAILED.to_owned())
    }
}

/// A response's usage, with its service tier and the hosted tools that are paid for by the call.
fn billed_usage(response: Json<'_>) -> Usage {
    // Opening a page, or looking for a word in it, is no search.
    let searches = |kind: &str| {
        let items = response.get("output").items();
        let calls = items.filter(|item| item.get("type").word() == kind);
        let is_search =
            |call: &Json<'_>| matches!(call.get("action").get("type").word(), "" | "search");
        capped(calls.filter(is_search).count())
    };
    let web_search = response.get("tool_usage").get("web_search");
    let stated = web_search.get("num_requests").count().map(capped);
    let mut usage = read_usage(response.get("usage"));
    usage.billing.web_searches = stated.unwrap_or_else(|| searches("web_search_call"));
    usage.billing.file_searches = searches("file_search_call");
    usage.billing.tier = ServiceTier::read(response.get("service_tier"));
    usage
}

pub fn read_usage(usage: Json<'_>) -> Usage {
    let count = |holder: Json<'_>, name| holder.get(name).count().unwrap_or(0);
    let details = usage.get("input_tokens_details");
    let of_output = usage.get("output_tokens_details");
    Usage {
        input: count(usage, "input_tokens"),
        cached: count(details, "cached_tokens"),
        cache_write: count(details, "cache_write_tokens"),
        output: count(usage, "output_tokens"),
        reasoning: count(of_output, "reasoning_tokens"),
        billing: Billing::read(usage, details, of_output),
    }
}
