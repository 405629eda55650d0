//! A chat reply, streamed or whole, into events.

use super::calls::Calls;
use super::details;
use super::encode_reply::CHUNK;
use crate::wire::Usage;
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::json::{Json, Text};
use crate::wire::neutral::{Event, Stop};

#[derive(Default)]
pub struct Decoder {
    started: bool,
    calls: Calls,
    call_count: usize,
    refused: bool,
}

impl ReplyDecoder for Decoder {
    fn decode(&mut self, name: &str, chunk: Json<'_>, emit: Emit<'_>) {
        let (mut choices, mut usage) = (Json::ABSENT, Json::ABSENT);
        let mut failed = name == "error";
        for (key, value) in chunk.entries() {
            match key.word() {
                "choices" => choices = value,
                "usage" => usage = value.or(usage),
                "x_groq" => usage = usage.or(value.get("usage")),
                "error" => failed |= !value.is_empty() && value.bool() != Some(false),
                "base_resp" => {
                    failed |= value.get("status_code").count().is_some_and(|code| code != 0)
                }
                _ => {}
            }
        }
        if failed || (choices.is_null() && usage.is_null() && is_flat_error(chunk)) {
            return emit(Event::Error(chunk.raw()));
        }
        let is_first = !self.started;
        if is_first && !choices.is_empty() {
            self.started = true;
            let text = |name| chunk.get(name).text().unwrap_or_default();
            emit(Event::Start { id: text("id"), model: text("model") });
        }
        if let Some(usage) = usage.or(choices.first().get("usage")).present() {
            emit(Event::Usage(read_usage(usage)));
        }
        match choices.items().find(|choice| choice.get("index").count().unwrap_or(0) == 0) {
            Some(choice) => self.choice(choice, chunk, is_first, emit),
            None if !choices.is_empty() => emit(Event::Foreign),
            None => {}
        }
    }

    /// Which call a fragment with a name belongs to can depend on its arguments.
    fn may_repeat(&self, chunk: Json<'_>) -> bool {
        let mut fragments = chunk
            .get("choices")
            .items()
            .flat_map(|choice| choice.get("delta").get("tool_calls").items());
        fragments.all(|it| it.get("function").or(it.get("custom")).get("name").is_empty())
    }

    fn padding(&self) -> &'static str {
        "obfuscation"
    }
}

fn is_flat_error(chunk: Json<'_>) -> bool {
    !chunk.get("message").or(chunk.get("detail")).is_empty()
}

impl Decoder {
    fn choice(&mut self, choice: Json<'_>, chunk: Json<'_>, is_first: bool, emit: Emit<'_>) {
        let delta = choice.get("delta");
        // Perplexity has both fields in chunks and in whole replies.
        let is_alone = is_first && !choice.get("finish_reason").is_empty();
        let is_whole = (delta.is_null() || is_alone) && choice.get("message").is_object();
        self.message(if is_whole { choice.get("message") } else { delta }, is_whole, emit);
        if delta.is_null() && !choice.get("text").is_empty() {
            // A stream of the older completions route.
            emit(Event::Foreign);
        }
        let reason = choice.get("finish_reason").word();
        if !reason.is_empty() {
            emit(match Event::stop(reason) {
                Event::Stop(stop) => Event::Stop(self.refine(stop, choice)),
                _ if !choice.get("error").is_empty() => Event::Error(choice.raw()),
                error => error,
            });
        }
        if is_whole && chunk.get("object").word() != CHUNK {
            emit(Event::Done);
        }
    }

    fn refine(&self, stop: Stop, choice: Json<'_>) -> Stop {
        let sequence = choice.get("stop_reason").or(choice.get("matched_stop")).filled_text();
        match (stop, sequence) {
            (Stop::End, _) if self.refused => Stop::Filter,
            (Stop::End, Some(sequence)) if self.call_count == 0 => {
                Stop::Sequence(sequence.into_owned())
            }
            (stop, _) => stop,
        }
    }

    fn message(&mut self, message: Json<'_>, is_whole: bool, emit: Emit<'_>) {
        let [mut reasoning, mut entries, mut content, mut refusal, mut calls] = [Json::ABSENT; 5];
        for (key, value) in message.entries().filter(|(_, value)| !value.is_empty()) {
            match key.word() {
                "content" => content = value,
                "reasoning_content" | "reasoning" => reasoning = value,
                "reasoning_details" => entries = value,
                "refusal" => refusal = value,
                "tool_calls" => calls = value,
                "audio" | "images" | "function_call" => emit(Event::Foreign),
                _ => {}
            }
        }
        reasoning.text().into_iter().for_each(|text| emit(Event::Reasoning(text)));
        for entry in entries.items() {
            let text = entry.get("text").or(entry.get("summary")).text();
            text.filter(|_| reasoning.is_null())
                .into_iter()
                .for_each(|text| emit(Event::Reasoning(text)));
            details::read_providers(entry).into_iter().for_each(|seal| emit(Event::Seal(seal)));
        }
        read_content(content, emit);
        if let Some(text) = refusal.text() {
            self.refused = true;
            emit(Event::Text(text));
        }
        for fragment in calls.items() {
            let first_seal = || details::read_attached(message).filter(|_| self.call_count == 0);
            let seal = details::read_attached(fragment).or_else(first_seal);
            seal.into_iter().for_each(|seal| emit(Event::Seal(seal)));
            self.call(fragment, is_whole, emit);
        }
    }

    fn call(&mut self, fragment: Json<'_>, is_whole: bool, emit: Emit<'_>) {
        let function = fragment.get("function").or(fragment.get("custom"));
        let name = function.get("name").filled_text();
        let arguments = function.get("arguments");
        if name.is_none() && arguments.is_empty() {
            return;
        }
        let place =
            if is_whole { Some((self.call_count, true)) } else { self.calls.place(fragment) };
        let Some((call, is_new)) = place else { return };
        if is_new {
            self.call_count += 1;
            let id = fragment.get("id").text().unwrap_or_default();
            emit(Event::Call { id, name: name.unwrap_or_default() });
        }
        if !arguments.is_null() {
            let piece = arguments.text().unwrap_or_else(|| Text::plain(arguments.compact()));
            emit(Event::Arguments { call, piece });
        }
        if is_whole {
            emit(Event::CallEnd { call });
        }
    }
}

/// `content` is text, but Mistral's is a list of parts, and Cloudflare's may be the JSON asked for.
pub fn read_content(content: Json<'_>, emit: Emit<'_>) {
    if content.is_object() {
        return emit(Event::Text(Text::plain(content.compact())));
    }
    for part in content.one_or_many() {
        for thought in part.get("thinking").one_or_many() {
            emit(Event::Reasoning(thought.get("text").or(thought).text().unwrap_or_default()));
        }
        emit(Event::Text(part.get("text").or(part).text().unwrap_or_default()));
    }
}

pub fn read_usage(usage: Json<'_>) -> Usage {
    let count = |value: Json<'_>| value.count().unwrap_or(0);
    let prompt = usage.get("prompt_tokens_details");
    let cached = prompt.get("cached_tokens").or(usage.get("prompt_cache_hit_tokens"));
    let cached = cached.or(usage.get("cached_tokens")).or(usage.get("cache_read_input_tokens"));
    let cache_write = prompt.get("cache_write_tokens").or(usage.get("cache_creation_input_tokens"));
    let reasoning = usage.get("completion_tokens_details").get("reasoning_tokens");
    let (input, completion) =
        (count(usage.get("prompt_tokens")), count(usage.get("completion_tokens")));
    // xAI and Google leave reasoning out of the completion. It then shows only in the total.
    let beside = count(usage.get("total_tokens")).saturating_sub(input).saturating_sub(completion);
    Usage {
        input,
        cached: count(cached),
        cache_write: count(cache_write),
        output: completion.saturating_add(beside),
        reasoning: count(reasoning.or(usage.get("reasoning_tokens"))).max(beside),
    }
}
