//! A Responses request, into the neutral model.

use super::tools;
use crate::wire::json::{Json, Text};
use crate::wire::neutral::{
    Arguments, Call, Content, Media, MediaKind, Message, MessageRole, Part, Reasoning,
    ReasoningSignature, Request, SignatureKind, StructuredOutput, ToolName, ToolResult,
};
use crate::wire::request::{FieldChanges, read};
use crate::wire::{Fault, Format};

/// The record of what a provider did by itself. What came of it is in the text that follows.
const HOSTED_WORK: [&str; 6] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "mcp_call",
    "mcp_list_tools",
    "reasoning_deadline",
];
/// How whatever OpenAI has encrypted begins.
const CIPHERTEXT: &str = "gAAAAA";

pub fn decode<'a>(body: Json<'a>, changes: &mut FieldChanges) -> Result<Request<'a>, Fault> {
    let mut request = Request::default();
    for (name, value) in body.fields() {
        let name = &*name;
        let sampling = &mut request.sampling;
        match name {
            "model" | "stream" | "stream_options" | "tools" | "tool_choice" => {}
            "messages" if value.is_empty() => {}
            "instructions" => {
                let parts = vec![read::text(name, value)?.into()];
                request.messages.insert(
                    0,
                    Message {
                        role: MessageRole::System,
                        parts,
                    },
                );
            }
            "input" => {
                for item in value.one_or_many() {
                    request.messages.extend(message(item, changes)?);
                }
            }
            "parallel_tool_calls" => request.parallel_calls = read::flag(name, value)?,
            "max_output_tokens" => request.max_tokens = read::count(name, value)?,
            "temperature" if value.number().is_some_and(|number| number < 0.0) => {
                return Err(Fault::field(name, "can't be negative"));
            }
            "temperature" => sampling.temperature = read::number(name, value)?,
            "top_p" => sampling.top_p = read::number(name, value)?,
            "top_k" => sampling.top_k = read::number(name, value)?,
            "frequency_penalty" => sampling.frequency_penalty = read::number(name, value)?,
            "presence_penalty" => sampling.presence_penalty = read::number(name, value)?,
            "text" => {
                request.output = output(value.get("format"))?;
                request.verbosity = value.get("verbosity").text();
            }
            "reasoning" => {
                request.thinking = read::effort("reasoning.effort", value.get("effort"))?;
                let rest = value
                    .fields()
                    .filter(|(name, _)| name != "effort" && name != "summary");
                rest.for_each(|(name, _)| changes.note_dropped(&format!("reasoning.{name}")));
            }
            "user" | "safety_identifier" => request.user = value.filled_text(),
            "cache_control" => request.cache = Some(value),
            "prompt_cache_key" => request.cache_key = value.filled_text(),
            "include"
                if value
                    .items()
                    .all(|it| it.word() == "reasoning.encrypted_content") => {}
            "store" | "background" if value.bool() == Some(false) => {}
            "truncation" if value.word() == "disabled" => {}
            "previous_response_id" | "conversation" if !value.is_empty() => {
                return Err(not_stored(name));
            }
            "background" | "prompt" => return Err(read::only_in(Format::Responses, name)),
            _ => changes.drop_unknown(name, value),
        }
    }
    tools::decode(body, &mut request, changes)?;
    Ok(request)
}

fn not_stored(name: &str) -> Fault {
    let problem = "refers to history that a provider of the responses format has stored; \
        send the whole history in `input` with `store: false`, or use another model";
    Fault::field(name, problem)
}

/// Each item is a message of its own here. Neighbours of one role are merged later.
fn message<'a>(item: Json<'a>, changes: &mut FieldChanges) -> Result<Option<Message<'a>>, Fault> {
    let (role, content) = match item.get("type").word() {
        "" if let Some(text) = item.text() => (MessageRole::User, Content::Text(text)),
        "" if item.get("role").is_null() && !item.get("id").is_null() => {
            return Err(not_stored("item_reference"));
        }
        "" | "message" => {
            let role = role(item.get("role"))?;
            return Ok(Some(Message {
                role,
                parts: parts(item.get("content"), changes)?,
            }));
        }
        "agent_message" => {
            let parts = parts(item.get("content"), changes)?;
            return Ok(Some(Message {
                role: MessageRole::User,
                parts,
            }));
        }
        "reasoning" => (MessageRole::Assistant, Content::Reasoning(reasoning(item))),
        "function_call" | "custom_tool_call" => call(item, tools::name_in("input.name", item)?),
        "function_call_output" | "custom_tool_call_output" => {
            result(item, parts(item.get("output"), changes)?)
        }
        "tool_search_call" | "tool_search_output" if item.get("execution").word() == "server" => {
            return Ok(None);
        }
        "tool_search_call" => call(item, tools::search_tool()),
        "tool_search_output" => result(item, vec![tools::describe_found(item.get("tools")).into()]),
        "additional_tools" => return Ok(None),
        "item_reference" => return Err(not_stored("item_reference")),
        kind if HOSTED_WORK.contains(&kind) => {
            changes.note_dropped(&format!("input.{kind}"));
            return Ok(None);
        }
        kind => return Err(read::only_in(Format::Responses, kind)),
    };
    Ok(Some(Message {
        role,
        parts: vec![content.into()],
    }))
}

fn role(role: Json<'_>) -> Result<MessageRole, Fault> {
    match role.word() {
        "system" | "developer" => Ok(MessageRole::System),
        "user" => Ok(MessageRole::User),
        "assistant" => Ok(MessageRole::Assistant),
        _ => Err(Fault::field(
            "input.role",
            "must be system, developer, user or assistant",
        )),
    }
}

fn reasoning(item: Json<'_>) -> Reasoning<'_> {
    let parts = item.get("content").or(item.get("summary")).items();
    let text = parts
        .filter_map(|part| part.get("text").text())
        .reduce(|mut text, more| {
            text.push(&Text::plain("\n\n"));
            text.push(&more);
            text
        });
    let signature = item.get("encrypted_content").filled_text();
    let signature = signature.map(|signature| {
        ReasoningSignature::read(signature, Format::Responses, SignatureKind::Encrypted)
    });
    Reasoning {
        text: text.unwrap_or_default(),
        signature,
    }
}

fn call<'a>(item: Json<'a>, name: ToolName<'a>) -> (MessageRole, Content<'a>) {
    let arguments = match (item.get("input").text(), item.get("arguments")) {
        (Some(input), _) => Arguments::Freeform(input),
        (None, arguments) => arguments
            .text()
            .map_or(Arguments::Object(arguments), Arguments::Text),
    };
    let id = item.get("call_id").text().unwrap_or_default();
    (
        MessageRole::Assistant,
        Content::Call(Call {
            id,
            name,
            arguments,
        }),
    )
}

fn result<'a>(item: Json<'a>, parts: Vec<Part<'a>>) -> (MessageRole, Content<'a>) {
    let id = item.get("call_id").text().unwrap_or_default();
    (
        MessageRole::User,
        Content::Result(ToolResult {
            id,
            parts,
            ..ToolResult::default()
        }),
    )
}

fn parts<'a>(content: Json<'a>, changes: &mut FieldChanges) -> Result<Vec<Part<'a>>, Fault> {
    let read = |part: Json<'a>| {
        changes.note_dropped_if(
            "prompt_cache_breakpoint",
            !part.get("prompt_cache_breakpoint").is_null(),
        );
        let content = match part.get("type").word() {
            "" if let Some(text) = part.text() => Content::Text(text),
            "input_text" | "output_text" | "text" => {
                Content::Text(read::text("content.text", part.get("text"))?)
            }
            "refusal" => Content::Text(read::text("content.refusal", part.get("refusal"))?),
            // Codex labels all that one agent tells another so, though only OpenAI encrypts it.
            kind @ "encrypted_content" if !part.get(kind).word().starts_with(CIPHERTEXT) => {
                Content::Text(read::text(kind, part.get(kind))?)
            }
            kind => Content::Media(media(kind, part)?),
        };
        Ok(Part {
            content,
            cache: part.get("cache_control").present(),
        })
    };
    content.one_or_many().map(read).collect()
}

fn media<'a>(kind: &str, part: Json<'a>) -> Result<Media<'a>, Fault> {
    match kind {
        "" => Err(Fault::field(
            "input.content",
            "must be a string, or a list of typed parts",
        )),
        _ if !part.get("file_id").is_empty() => Err(read::only_in(Format::Responses, "file_id")),
        "input_image" => {
            let url = part.get("image_url");
            let url = read::text("image_url", url.get("url").or(url))?;
            // Other formats lack the level "original".
            let detail = part
                .get("detail")
                .text()
                .filter(|detail| detail.raw() != "original");
            Ok(Media {
                detail,
                ..Media::at(MediaKind::Image, url)
            })
        }
        "input_file" => {
            let data = read::text("file_data", part.get("file_data").or(part.get("file_url")))?;
            Ok(Media::file(data, part.get("filename").filled_text()))
        }
        "input_audio" => read::audio(part.get("input_audio")),
        _ => Err(read::only_in(Format::Responses, kind)),
    }
}

fn output(format: Json<'_>) -> Result<Option<StructuredOutput<'_>>, Fault> {
    match format.get("type").word() {
        _ if format.is_null() => Ok(None),
        "text" => Ok(None),
        "json_object" | "json_schema" => Ok(Some(StructuredOutput {
            schema: read::schema(format.get("schema")),
            name: format.get("name").text(),
            description: format.get("description").text(),
            strict: format.get("strict").bool(),
        })),
        _ => Err(Fault::field(
            "text.format.type",
            "must be text, json_object or json_schema",
        )),
    }
}
