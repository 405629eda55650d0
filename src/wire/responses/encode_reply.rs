//! Blocks, into a Responses stream or a whole response.

use super::items::ItemKind;
use super::response_id::ResponseId;
use super::tools::search_tool;
use crate::wire::codec::StreamEncoder;
use crate::wire::framing::write_typed_event;
use crate::wire::json::{Null, Raw, Text, Writer};
use crate::wire::neutral::{
    Arguments, Block, Head, Item, ReasoningSignature, SignatureKind, Stop, WholeReply,
};
use crate::wire::{Fault, Format, Usage, openai};

/// The events of a stream that are about the response as a whole, and the count of all events.
#[derive(Default)]
pub struct ResponseEvents {
    /// `None` until the response is created.
    pub head: Option<Head>,
    pub sequence: u64,
}

impl ResponseEvents {
    pub fn event(&mut self, name: &str, out: &mut Writer, fields: impl FnOnce(&mut Writer)) {
        write_typed_event(out, name, |out| {
            fields(out.field("sequence_number", self.sequence))
        });
        self.sequence = self.sequence.saturating_add(1);
    }

    /// Creates the response, unless that has happened.
    pub fn create(&mut self, out: &mut Writer) {
        if self.head.is_none() {
            let id = Text::escaped(format!("resp_{:032x}", fastrand::u128(..)));
            self.start(
                Head {
                    id,
                    ..Head::default()
                },
                out,
            );
        }
    }

    pub fn start(&mut self, head: Head, out: &mut Writer) {
        self.head = Some(head);
        self.response("response.created", ResponseState::InProgress, "", out);
        self.response("response.in_progress", ResponseState::InProgress, "", out);
    }

    /// `output` is the finished items, with commas between them.
    pub fn finish(&mut self, stop: &Stop, usage: &Usage, output: &str, out: &mut Writer) {
        self.create(out);
        let is_cut = incomplete_reason(stop).is_some();
        let name = if is_cut {
            "response.incomplete"
        } else {
            "response.completed"
        };
        self.response(name, ResponseState::Stopped(stop, usage), output, out);
    }

    /// SDKs raise on the first of these events, and Codex reads the second.
    pub fn fail(&mut self, fault: &Fault, output: &str, out: &mut Writer) {
        // Codex sends a request again unless the code says that the request is at fault.
        let code = fault.code.clone().or_else(|| Some("invalid_prompt".into()));
        let fault = &Fault {
            code,
            ..fault.clone()
        };
        self.create(out);
        self.event("error", out, |out| {
            openai::write_error_object(fault, out.field("message", &*fault.wording()).key("error"));
        });
        self.response("response.failed", ResponseState::Failed(fault), output, out);
    }

    fn response(&mut self, name: &str, state: ResponseState<'_>, output: &str, out: &mut Writer) {
        let head = self.head.clone().unwrap_or_default();
        self.event(name, out, |out| {
            write_response(&head, state, output, out.key("response"))
        });
    }
}

#[derive(Default)]
pub struct Encoder {
    stream: ResponseEvents,
    open: Option<OpenItem>,
    index: u64,
    /// The finished items, which the last event repeats.
    output: Writer,
}

struct OpenItem {
    id: Text<'static>,
    item: Item,
    /// `None` if its text isn't streamed.
    channel: Option<&'static TextEvents>,
}

/// The events in which one kind of item streams its text.
struct TextEvents {
    delta: &'static str,
    done: &'static str,
    field: &'static str,
    /// The events that add and finish the part that holds the text, and the name of its index.
    part: Option<[&'static str; 3]>,
}

const TEXT: TextEvents = TextEvents {
    delta: "response.output_text.delta",
    done: "response.output_text.done",
    field: "text",
    part: Some([
        "response.content_part.added",
        "response.content_part.done",
        "content_index",
    ]),
};
const SUMMARY: TextEvents = TextEvents {
    delta: "response.reasoning_summary_text.delta",
    done: "response.reasoning_summary_text.done",
    field: "text",
    part: Some([
        "response.reasoning_summary_part.added",
        "response.reasoning_summary_part.done",
        "summary_index",
    ]),
};
const ARGUMENTS: TextEvents = TextEvents {
    delta: "response.function_call_arguments.delta",
    done: "response.function_call_arguments.done",
    field: "arguments",
    part: None,
};
const INPUT: TextEvents = TextEvents {
    delta: "response.custom_tool_call_input.delta",
    done: "response.custom_tool_call_input.done",
    field: "input",
    part: None,
};

impl Encoder {
    /// Writes an event about the open item's text.
    fn text_event(
        &mut self,
        name: &str,
        out: &mut Writer,
        fields: impl FnOnce(&Item, &mut Writer),
    ) {
        let Some(OpenItem { id, item, channel }) = &self.open else {
            return;
        };
        self.stream.event(name, out, |out| {
            out.field("item_id", id).field("output_index", self.index);
            if let Some([.., index]) = channel.and_then(|channel| channel.part) {
                out.field(index, 0);
            }
            fields(item, out);
        });
    }

    fn part_event(&mut self, name: &str, out: &mut Writer) {
        self.text_event(name, out, |item, out| {
            write_part(&item.block, &item.text, out.key("part"))
        });
    }

    fn item_event(&mut self, name: &str, item: &str, out: &mut Writer) {
        self.stream.event(name, out, |out| {
            out.field("output_index", self.index)
                .field("item", Raw(item));
        });
    }
}

impl StreamEncoder for Encoder {
    fn start(&mut self, head: &Head, out: &mut Writer) {
        self.stream.start(as_response(head), out);
    }

    fn open(&mut self, block: &Block, out: &mut Writer) {
        let kind = kind_of(block);
        let channel = match kind {
            ItemKind::Message => Some(&TEXT),
            ItemKind::Reasoning => Some(&SUMMARY),
            ItemKind::Function => Some(&ARGUMENTS),
            ItemKind::Custom => Some(&INPUT),
            ItemKind::Other => None,
        };
        let id = item_id(self.stream.head.as_ref(), kind, self.index);
        let item = Item {
            block: block.clone(),
            text: Text::EMPTY,
            signature: None,
        };
        let added = Writer::render(|out| write_item(&id, &item, "in_progress", out));
        self.item_event("response.output_item.added", &added, out);
        self.open = Some(OpenItem { id, item, channel });
    }

    fn delta(&mut self, text: &Text<'_>, out: &mut Writer) {
        let Some(open) = &self.open else { return };
        if let Some(channel) = open.channel {
            if let Some([added, ..]) = channel.part.filter(|_| open.item.text.is_empty()) {
                self.part_event(added, out);
            }
            self.text_event(channel.delta, out, |item, out| {
                write_text("delta", text, item, out)
            });
        }
        self.open
            .iter_mut()
            .for_each(|open| open.item.text.push(text));
    }

    fn close(&mut self, signature: Option<&ReasoningSignature<'_>>, whole: bool, out: &mut Writer) {
        let streamed = self.open.as_ref().filter(|open| !open.item.text.is_empty());
        if let Some(channel) = streamed.and_then(|open| open.channel) {
            self.text_event(channel.done, out, |item, out| {
                write_text(channel.field, &item.text, item, out);
                if let Block::Call {
                    name,
                    freeform: false,
                    ..
                } = &item.block
                {
                    out.field("name", &name.name);
                }
            });
            channel
                .part
                .into_iter()
                .for_each(|[_, done, _]| self.part_event(done, out));
        }
        let Some(OpenItem { id, mut item, .. }) = self.open.take() else {
            return;
        };
        item.signature = signature.cloned().map(ReasoningSignature::into_owned);
        let done = Writer::render(|out| write_item(&id, &item, status(whole), out));
        self.item_event("response.output_item.done", &done, out);
        self.output.value(Raw(&done));
        self.index += 1;
    }

    fn finish(&mut self, stop: &Stop, usage: &Usage, out: &mut Writer) {
        self.stream.finish(
            stop,
            usage,
            &String::from_utf8_lossy(self.output.as_bytes()),
            out,
        );
    }

    fn fail(&mut self, fault: &Fault, out: &mut Writer) {
        self.stream
            .fail(fault, &String::from_utf8_lossy(self.output.as_bytes()), out);
    }

    fn held(&self) -> usize {
        self.output.len()
            + self
                .open
                .as_ref()
                .map_or(0, |open| open.item.text.raw().len())
    }
}

pub fn write_reply(reply: &WholeReply, out: &mut Writer) {
    let head = as_response(&reply.head);
    let output = Writer::render(|out| {
        for (item, count) in reply.items.iter().zip(1..) {
            let is_cut = reply.stop == Stop::Length && count == reply.items.len();
            let id = item_id(Some(&head), kind_of(&item.block), count as u64 - 1);
            write_item(&id, item, status(!is_cut), out);
        }
    });
    write_response(
        &head,
        ResponseState::Stopped(&reply.stop, &reply.usage),
        &output,
        out,
    );
}

#[derive(Clone, Copy)]
enum ResponseState<'a> {
    InProgress,
    Stopped(&'a Stop, &'a Usage),
    Failed(&'a Fault),
}

/// The head with an id of the form that this format has.
pub fn as_response(head: &Head) -> Head {
    let id = head.id.raw().trim_start_matches("resp_");
    Head {
        id: Text::escaped(format!("resp_{id}")),
        ..head.clone()
    }
}

/// The id under which keyweir stores the response with this head, if it does.
pub fn stored_id(head: &Head) -> Option<ResponseId> {
    ResponseId::parse(head.id.raw())
}

fn item_id(head: Option<&Head>, kind: ItemKind, index: u64) -> Text<'static> {
    let stored = head.and_then(stored_id);
    stored.map_or_else(|| kind.fresh_id(), |id| id.item(kind, index))
}

fn write_response(head: &Head, state: ResponseState<'_>, output: &str, out: &mut Writer) {
    out.object(|out| {
        out.field("id", &head.id).field("object", "response");
        out.field("created_at", head.created)
            .field("model", &head.model);
        write_state(state, out);
        out.key("output").raw("[").raw(output).raw("]");
        // Typed clients insist on these.
        out.field("parallel_tool_calls", true)
            .field("tool_choice", "auto");
        out.field("tools", Raw("[]"))
            .field("store", stored_id(head).is_some());
    });
}

fn write_state(state: ResponseState<'_>, out: &mut Writer) {
    match state {
        ResponseState::InProgress => _ = out.field("status", "in_progress").field("error", Null),
        ResponseState::Failed(fault) => {
            openai::write_error_object(fault, out.field("status", "failed").key("error"));
        }
        ResponseState::Stopped(stop, usage) => {
            let reason = incomplete_reason(stop);
            out.field("status", status(reason.is_none()))
                .field("error", Null);
            out.key("incomplete_details");
            match reason {
                Some(reason) => out.object(|out| _ = out.field("reason", reason)),
                None => out.value(Null),
            };
            write_usage(usage, out.key("usage"));
        }
    }
}

fn incomplete_reason(stop: &Stop) -> Option<&'static str> {
    match stop {
        Stop::Length => Some("max_output_tokens"),
        Stop::Filter => Some("content_filter"),
        Stop::End | Stop::Sequence(_) | Stop::Calls => None,
    }
}

pub fn status(whole: bool) -> &'static str {
    if whole { "completed" } else { "incomplete" }
}

fn write_usage(usage: &Usage, out: &mut Writer) {
    out.object(|out| {
        out.field("input_tokens", usage.input)
            .key("input_tokens_details")
            .object(|out| {
                out.field("cached_tokens", usage.cached)
                    .field("cache_write_tokens", usage.cache_write);
            });
        out.field("output_tokens", usage.output)
            .key("output_tokens_details");
        out.object(|out| _ = out.field("reasoning_tokens", usage.reasoning));
        out.field("total_tokens", usage.total());
    });
}

fn kind_of(block: &Block) -> ItemKind {
    match block {
        Block::Text => ItemKind::Message,
        Block::Reasoning => ItemKind::Reasoning,
        Block::Call { name, .. } if *name == search_tool() => ItemKind::Other,
        Block::Call { freeform: true, .. } => ItemKind::Custom,
        Block::Call { .. } => ItemKind::Function,
    }
}

/// Reasoning goes in the summary, which clients both show and send back.
fn write_item(
    id: &Text<'_>,
    Item {
        block,
        text,
        signature,
    }: &Item,
    status: &str,
    out: &mut Writer,
) {
    let parts = |out: &mut Writer| {
        let filled = Some(text).filter(|text| !text.is_empty());
        out.array(filled, |out, text| write_part(block, text, out));
    };
    out.object(|out| match block {
        Block::Text => {
            out.field("id", id)
                .field("type", "message")
                .field("status", status);
            parts(out.field("role", "assistant").key("content"));
        }
        Block::Reasoning => {
            parts(
                out.field("id", id)
                    .field("type", "reasoning")
                    .key("summary"),
            );
            let signature = signature
                .as_ref()
                .map(|it| it.for_client(Format::Responses, SignatureKind::Encrypted));
            out.optional("encrypted_content", signature);
        }
        Block::Call {
            id: call_id,
            name,
            freeform,
        } => {
            out.field("id", id)
                .field("status", status)
                .field("call_id", call_id);
            if *name == search_tool() {
                out.field("type", "tool_search_call")
                    .field("execution", "client");
                out.field(
                    "arguments",
                    Raw(&Arguments::Text(text.borrowed()).to_object()),
                );
                return;
            }
            match freeform {
                true => out.field("type", "custom_tool_call").field("input", text),
                false => out.field("type", "function_call").field("arguments", text),
            };
            out.field("name", &name.name)
                .optional("namespace", name.namespace.as_ref());
        }
    });
}

pub fn write_part(block: &Block, text: &Text<'_>, out: &mut Writer) {
    out.object(|out| {
        match block {
            Block::Text => out
                .field("type", "output_text")
                .field("annotations", Raw("[]")),
            _ => out.field("type", "summary_text"),
        }
        .field("text", text);
    });
}

fn write_text(field: &str, text: &Text<'_>, item: &Item, out: &mut Writer) {
    out.field(field, text)
        .optional("logprobs", (item.block == Block::Text).then_some(Raw("[]")));
}
