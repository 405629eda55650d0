//! The neutral model, into a Messages request.

use super::MIN_BUDGET;
use crate::wire::json::{Json, Raw, Text, Writer};
use crate::wire::neutral::{
    Content, Media, MediaKind, Part, Reasoning, Request, Role, SealKind, Source, Thinking,
    ToolChoice,
};
use crate::wire::quirks::{Effort, ReasoningField, ReasoningSwitch};
use crate::wire::request::{Destination, Dropped, read, schema};
use crate::wire::{Fault, Format};

/// The format needs a limit on output. This one stands in when neither side gives one.
const DEFAULT_MAX_TOKENS: u64 = 8192;
const MAX_MARKERS: usize = 4;
const EFFORTS: [Effort; 4] = [Effort::Low, Effort::Medium, Effort::High, Effort::Max];
/// The format has structured output only with a schema.
const JSON_ONLY: &str = "Answer with one valid JSON object, and nothing else.";

type Turn<'r> = (Role, Vec<&'r Part<'r>>);

pub fn encode(
    request: &Request<'_>,
    to: &Destination<'_>,
    out: &mut Writer,
    dropped: &mut Dropped,
) -> Result<(), Fault> {
    let takes_unsigned = to.quirks.reasoning_field == ReasoningField::ReasoningContent;
    let turns = request.turns(|part| match &part.content {
        Content::Reasoning(thought) => {
            thought.seal.is_some() || (takes_unsigned && !thought.text.is_empty())
        }
        _ => is_said(part),
    });
    let thinking = request.thinking.filter(|_| takes_unsigned || may_think(request, &turns));
    let (max_tokens, switch) = plan_thinking(thinking, request.max_tokens, to);
    dropped.add_if("reasoning", switch.is_none() && request.thinking.is_some_and(|t| !t.is_off()));
    out.try_object(|out| {
        out.field("model", to.model).field("max_tokens", max_tokens);
        let mut markers = Markers::new(request, to);
        write_tools(request, &mut markers, out);
        write_system(request, &mut markers, out)?;
        write_turns(&turns, &mut markers, out)?;
        write_sampling(request, switch.is_some(), out, dropped);
        write_output(request, switch, out);
        if let Some(user) = request.short_user() {
            out.key("metadata").object(|out| _ = out.field("user_id", user));
        }
        out.optional("cache_control", request.cache)
            .optional("stream", request.stream.then_some(true));
        Ok(())
    })
}

/// Blank text is refused.
fn is_said(part: &Part<'_>) -> bool {
    !part.text().is_some_and(Text::is_blank)
}

/// Thinking is refused with a forced tool, with a prefill, and inside a tool loop that began
/// without it.
fn may_think(request: &Request<'_>, turns: &[Turn<'_>]) -> bool {
    let is_forced = matches!(request.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool(_)));
    let is_prefilled = turns.last().is_some_and(|(role, _)| *role == Role::Assistant);
    let is_in_loop =
        |(role, parts): &&Turn<'_>| *role == Role::Assistant || parts[0].result().is_some();
    let loop_start = turns.iter().rev().take_while(is_in_loop).last();
    !is_forced
        && !is_prefilled
        && loop_start.is_none_or(|(_, parts)| parts[0].reasoning().is_some())
}

#[derive(Clone, Copy)]
enum Switch {
    Budget(u64),
    Adaptive(Option<Effort>),
}

/// The limit on output, and how to ask for thinking that fits inside it.
fn plan_thinking(
    thinking: Option<Thinking>,
    asked: Option<u64>,
    to: &Destination<'_>,
) -> (u64, Option<Switch>) {
    let thinking = thinking.filter(|thinking| !thinking.is_off());
    let budget = thinking.map_or(0, |thinking| thinking.budget().max(MIN_BUDGET));
    let max_tokens = asked.or(to.max_output).unwrap_or(DEFAULT_MAX_TOKENS.saturating_add(budget));
    let switch = thinking.and_then(|thinking| match to.quirks.reasoning_switch {
        ReasoningSwitch::None => None,
        ReasoningSwitch::Level if thinking == Thinking::Auto => Some(Switch::Adaptive(None)),
        ReasoningSwitch::Level => {
            Some(Switch::Adaptive(Some(thinking.effort(&to.quirks.efforts, &EFFORTS))))
        }
        _ => super::budget_within(budget, max_tokens).map(Switch::Budget),
    });
    (max_tokens, switch)
}

/// Writes cache markers: the client's last four or, if it has none and the provider is set to, ours.
struct Markers {
    excess: usize,
    adds: bool,
}

impl Markers {
    fn new(request: &Request<'_>, to: &Destination<'_>) -> Self {
        let given = request.cache_markers() + usize::from(request.cache.is_some());
        Self {
            excess: given.saturating_sub(MAX_MARKERS),
            adds: to.quirks.cache_markers && given == 0,
        }
    }

    fn write(&mut self, given: Option<Json<'_>>, ends_section: bool, out: &mut Writer) {
        match given {
            Some(_) if self.excess > 0 => self.excess -= 1,
            Some(marker) => _ = out.field("cache_control", marker),
            None if self.adds && ends_section => {
                _ = out.field("cache_control", Raw(r#"{"type":"ephemeral"}"#))
            }
            None => {}
        }
    }
}

fn write_tools(request: &Request<'_>, markers: &mut Markers, out: &mut Writer) {
    if request.tools.is_empty() {
        return;
    }
    out.key("tools").array(request.tools.iter().zip(1..), |out, (tool, count)| {
        out.object(|out| {
            out.field("name", &tool.name.name).optional("description", tool.description.as_ref());
            out.field("input_schema", Raw(&schema::as_object(tool.schema.as_deref())));
            out.optional("strict", tool.strict.filter(|strict| *strict));
            markers.write(tool.cache, count == request.tools.len(), out);
        });
    });
    let one_at_a_time = (request.parallel_calls == Some(false)).then_some(true);
    let (kind, name) = match &request.tool_choice {
        None if one_at_a_time.is_none() => return,
        None | Some(ToolChoice::Auto) => ("auto", None),
        Some(ToolChoice::None) => ("none", None),
        Some(ToolChoice::Required) => ("any", None),
        Some(ToolChoice::Tool(tool)) => ("tool", Some(&tool.name)),
    };
    out.key("tool_choice").object(|out| {
        out.field("type", kind).optional("name", name);
        out.optional("disable_parallel_tool_use", one_at_a_time.filter(|_| kind != "none"));
    });
}

fn write_system(
    request: &Request<'_>,
    markers: &mut Markers,
    out: &mut Writer,
) -> Result<(), Fault> {
    let wants_json = request.output.as_ref().is_some_and(|output| output.schema.is_none());
    let instruction = wants_json.then(|| Part::from(Text::plain(JSON_ONLY)));
    let parts: Vec<_> =
        request.split_system().0.iter().chain(&instruction).filter(|part| is_said(part)).collect();
    if parts.iter().any(|part| part.text().is_none()) {
        return Err(read::not_in(Format::Anthropic, "media in a system prompt"));
    }
    if parts.is_empty() { Ok(()) } else { write_blocks(&parts, true, markers, out.key("system")) }
}

fn write_turns(turns: &[Turn<'_>], markers: &mut Markers, out: &mut Writer) -> Result<(), Fault> {
    let opener = Part::from(Text::plain("."));
    let opening = turns.first().is_none_or(|(role, _)| *role == Role::Assistant);
    let opening = opening.then(|| (Role::User, vec![&opener]));
    let count = turns.len() + usize::from(opening.is_some());
    out.key("messages").try_array(
        opening.iter().chain(turns).zip(1..),
        |out, ((role, parts), number)| {
            out.try_object(|out| {
                out.field("role", if *role == Role::Assistant { "assistant" } else { "user" })
                    .key("content");
                // A prefill may not end in white space.
                let prefill =
                    parts.split_last().filter(|_| number == count && *role == Role::Assistant);
                match prefill.and_then(|(last, before)| Some((last.text()?.decode(), before))) {
                    Some((text, before)) => {
                        let trimmed = Part::from(Text::plain(text.trim_end()));
                        write_blocks(&[before, &[&trimmed]].concat(), true, markers, out)
                    }
                    None => write_blocks(parts, number == count, markers, out),
                }
            })
        },
    )
}

fn write_blocks(
    parts: &[&Part<'_>],
    ends_section: bool,
    markers: &mut Markers,
    out: &mut Writer,
) -> Result<(), Fault> {
    out.try_array(parts.iter().zip(1..), |out, (part, number)| {
        out.try_object(|out| {
            write_content(&part.content, markers, out)?;
            if part.reasoning().is_none() {
                markers.write(part.cache, ends_section && number == parts.len(), out);
            }
            Ok(())
        })
    })
}

fn write_content(
    content: &Content<'_>,
    markers: &mut Markers,
    out: &mut Writer,
) -> Result<(), Fault> {
    match content {
        Content::Text(text) => _ = out.field("type", "text").field("text", text),
        Content::Media(media) => write_media(media, out)?,
        Content::Reasoning(Reasoning { seal: Some(seal), .. })
            if seal.kind == SealKind::Encrypted =>
        {
            out.field("type", "redacted_thinking").field("data", &seal.data);
        }
        Content::Reasoning(Reasoning { text, seal }) => {
            out.field("type", "thinking").field("thinking", text);
            out.field("signature", seal.as_ref().map_or(&Text::EMPTY, |seal| &seal.data));
        }
        Content::Call(call) => {
            out.field("type", "tool_use").field("id", &call.id).field("name", &call.name.name);
            out.field("input", Raw(&call.arguments.to_object()));
        }
        Content::Result(result) => {
            out.field("type", "tool_result").field("tool_use_id", &result.id);
            out.optional("is_error", result.is_error.then_some(true));
            let parts: Vec<_> = result.parts.iter().filter(|part| is_said(part)).collect();
            if !parts.is_empty() {
                write_blocks(&parts, false, markers, out.key("content"))?;
            }
        }
    }
    Ok(())
}

fn write_media(media: &Media<'_>, out: &mut Writer) -> Result<(), Fault> {
    let kind = match (media.kind, &media.source) {
        (MediaKind::Image, _) => "image",
        (MediaKind::Document, Source::Url(_)) => "document",
        (MediaKind::Document, Source::Inline { media_type, .. })
            if media_type.raw().ends_with("pdf") =>
        {
            "document"
        }
        _ => return Err(read::not_in(Format::Anthropic, media.describe())),
    };
    out.field("type", kind).key("source").object(|out| {
        match &media.source {
            Source::Url(url) => out.field("type", "url").field("url", url),
            Source::Inline { media_type, base64 } => {
                out.field("type", "base64").field("media_type", media_type).field("data", base64)
            }
        };
    });
    out.optional("title", media.filename.as_ref().filter(|_| kind == "document"));
    Ok(())
}

fn write_sampling(request: &Request<'_>, thinks: bool, out: &mut Writer, dropped: &mut Dropped) {
    let sampling = &request.sampling;
    let at_most_one = |value: Json<'_>| value.number().is_some_and(|number| number <= 1.0);
    let settings = [
        ("temperature", sampling.temperature),
        ("top_p", sampling.top_p),
        ("top_k", sampling.top_k),
    ];
    for (name, value) in settings.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        match name {
            _ if thinks => dropped.add(name),
            "temperature" if !at_most_one(value) => _ = out.field(name, 1),
            // Some clients write it as `40.0`.
            "top_k" if let Some(count) = value.count() => _ = out.field(name, count),
            _ => _ = out.field(name, value),
        }
    }
    dropped.add_if("frequency_penalty", sampling.frequency_penalty.is_some());
    dropped.add_if("presence_penalty", sampling.presence_penalty.is_some());
    dropped.add_if("seed", sampling.seed.is_some());
    dropped.add_if("verbosity", request.verbosity.is_some());
    let stops = request.stop.iter().filter(|stop| !stop.is_blank());
    dropped.add_if("stop", stops.clone().count() < request.stop.len());
    if stops.clone().next().is_some() {
        out.key("stop_sequences").array(stops, |out, stop| _ = out.value(stop));
    }
}

fn write_output(request: &Request<'_>, switch: Option<Switch>, out: &mut Writer) {
    if let Some(switch) = switch {
        out.key("thinking").object(|out| {
            match switch {
                Switch::Budget(tokens) => {
                    out.field("type", "enabled").field("budget_tokens", tokens)
                }
                Switch::Adaptive(_) => out.field("type", "adaptive"),
            };
        });
    }
    let effort = if let Some(Switch::Adaptive(effort)) = switch { effort } else { None };
    let schema = request.output.as_ref().and_then(|output| output.schema.as_deref());
    if effort.is_some() || schema.is_some() {
        out.key("output_config").object(|out| {
            out.optional("effort", effort.map(Effort::name));
            if let Some(schema) = schema {
                out.key("format").object(|out| {
                    _ = out.field("type", "json_schema").field("schema", Raw(schema))
                });
            }
        });
    }
}
