//! A chat reply, streamed or whole, into events.

use super::calls::Calls;
use super::details;
use super::encode_reply::CHUNK;
use crate::wire::Usage;
use crate::wire::codec::{Emit, ReplyDecoder};
use crate::wire::ending::emit_stop;
use crate::wire::json::{Json, Text};
use crate::wire::neutral::{ReplyEvent, Stop, markdown_link};
use crate::wire::usage::{Billing, ReportedCost, ServiceTier};

#[derive(Default)]
pub struct Decoder {
    started: bool,
    calls: Calls,
    call_count: usize,
    refused: bool,
    /// One bit for each choice after the first that has begun and not finished.
    open_choices: u128,
    /// The first choice's stop, while others are open: a stream that is cut then is not complete.
    due_stop: Option<Stop>,
    /// The chunk that has the usage needn't name the tier again.
    tier: Option<ServiceTier>,
}

impl ReplyDecoder for Decoder {
    fn decode(&mut self, name: &str, chunk: Json<'_>, emit: Emit<'_>) {
        let mut choices = Json::ABSENT;
        let mut usage = Json::ABSENT;
        let mut failed = name == "error";
        for (key, value) in chunk.entries() {
            match key.word() {
                "choices" => choices = value,
                "usage" => usage = value.or(usage),
                "service_tier" if !value.is_null() => self.tier = ServiceTier::read(value),
                "x_groq" => {
                    usage = usage.or(value.get("usage"));
                    failed |= !value.get("error").is_empty();
                }
                "error" => failed |= !value.is_empty() && value.bool() != Some(false),
                "base_resp" => {
                    failed |= value
                        .get("status_code")
                        .count()
                        .is_some_and(|code| code != 0)
                }
                _ => {}
            }
        }
        if failed || (choices.is_null() && usage.is_null() && is_flat_error(chunk)) {
            return emit(ReplyEvent::Error(chunk.raw()));
        }
        let is_first = !self.started;
        if is_first && !choices.is_empty() {
            self.started = true;
            let text = |name| chunk.get(name).text().unwrap_or_default();
            emit(ReplyEvent::Start {
                id: text("id"),
                model: text("model"),
            });
        }
        if let Some(usage) = usage.or(choices.first().get("usage")).present() {
            let mut usage = read_usage(usage);
            let billing = &mut usage.billing;
            billing.tier = self.tier;
            // Venice has the cost beside the usage.
            let beside = || ReportedCost::from_usd(chunk.get("cost").get("usd").number()?);
            billing.reported_cost = billing.reported_cost.or_else(beside);
            emit(ReplyEvent::Usage(usage));
        }
        choices
            .items()
            .for_each(|choice| self.note_other_choice(choice));
        match choices
            .items()
            .find(|choice| choice.get("index").count().unwrap_or(0) == 0)
        {
            Some(choice) => self.choice(choice, chunk, is_first, emit),
            None if !choices.is_empty() => emit(ReplyEvent::Foreign),
            None => {}
        }
        if let Some(stop) = self.due_stop.take_if(|_| self.open_choices == 0) {
            emit(ReplyEvent::Stop(stop));
        }
    }

    /// Which call a fragment with a name belongs to can depend on its arguments.
    fn may_repeat(&self, chunk: Json<'_>) -> bool {
        let mut fragments = chunk
            .get("choices")
            .items()
            .flat_map(|choice| choice.get("delta").get("tool_calls").items());
        fragments.all(|it| {
            it.get("function")
                .or(it.get("custom"))
                .get("name")
                .is_empty()
        })
    }

    fn padding(&self) -> &'static str {
        "obfuscation"
    }
}

fn is_flat_error(chunk: Json<'_>) -> bool {
    !chunk.get("message").or(chunk.get("detail")).is_empty()
}

impl Decoder {
    fn note_other_choice(&mut self, choice: Json<'_>) {
        let Some(index @ 1..128) = choice.get("index").count() else {
            return;
        };
        self.open_choices &= !(1 << index);
        if choice.get("finish_reason").is_empty() && choice.get("message").is_null() {
            self.open_choices |= 1 << index;
        }
    }

    fn choice(&mut self, choice: Json<'_>, chunk: Json<'_>, is_first: bool, emit: Emit<'_>) {
        let delta = choice.get("delta");
        // Perplexity has both fields in chunks and in whole replies.
        let is_alone = is_first && !choice.get("finish_reason").is_empty();
        let is_whole = (delta.is_null() || is_alone) && choice.get("message").is_object();
        self.message(
            if is_whole {
                choice.get("message")
            } else {
                delta
            },
            is_whole,
            emit,
        );
        if delta.is_null() && !choice.get("text").is_empty() {
            // A stream of the older completions route.
            emit(ReplyEvent::Foreign);
        }
        let reason = choice.get("finish_reason").word();
        match Stop::read(reason, self.call_count > 0) {
            _ if reason.is_empty() => {}
            Some(stop) if self.open_choices > 0 => self.due_stop = Some(self.refine(stop, choice)),
            Some(stop) => emit(ReplyEvent::Stop(self.refine(stop, choice))),
            None if !choice.get("error").is_empty() => emit(ReplyEvent::Error(choice.raw())),
            None => emit_stop(reason, self.call_count > 0, emit),
        }
        if is_whole && chunk.get("object").word() != CHUNK {
            emit(ReplyEvent::Done);
        }
    }

    fn refine(&self, stop: Stop, choice: Json<'_>) -> Stop {
        let sequence = choice
            .get("stop_reason")
            .or(choice.get("matched_stop"))
            .filled_text();
        match (stop, sequence) {
            (Stop::End, _) if self.refused => Stop::Filter,
            (Stop::End, Some(sequence)) if self.call_count == 0 => {
                Stop::Sequence(sequence.into_owned())
            }
            (stop, _) => stop,
        }
    }

    fn message(&mut self, message: Json<'_>, is_whole: bool, emit: Emit<'_>) {
        let [
            mut reasoning,
            mut entries,
            mut content,
            mut refusal,
            mut calls,
        ] = [Json::ABSENT; 5];
        let mut images = Json::ABSENT;
        for (key, value) in message.entries().filter(|(_, value)| !value.is_empty()) {
            match key.word() {
                "content" => content = value,
                "reasoning_content" | "reasoning" => reasoning = value,
                "reasoning_details" => entries = value,
                "refusal" => refusal = value,
                "tool_calls" => calls = value,
                "images" => images = value,
                "audio" | "function_call" => emit(ReplyEvent::Foreign),
                _ => {}
            }
        }
        reasoning
            .text()
            .into_iter()
            .for_each(|text| emit(ReplyEvent::Reasoning(text)));
        for entry in entries.items() {
            let text = entry.get("text").or(entry.get("summary")).text();
            text.filter(|_| reasoning.is_null())
                .into_iter()
                .for_each(|text| emit(ReplyEvent::Reasoning(text)));
            details::read_providers(entry)
                .into_iter()
                .for_each(|signature| emit(ReplyEvent::Signature(signature)));
        }
        read_content(content, emit);
        for url in images
            .items()
            .filter_map(|image| image.get("image_url").get("url").text())
        {
            emit(ReplyEvent::Text(markdown_link(url.raw())));
        }
        if let Some(text) = refusal.text() {
            self.refused = true;
            emit(ReplyEvent::Text(text));
        }
        for fragment in calls.items() {
            let first_signature =
                || details::read_attached(message).filter(|_| self.call_count == 0);
            let signature = details::read_attached(fragment).or_else(first_signature);
            signature
                .into_iter()
                .for_each(|signature| emit(ReplyEvent::Signature(signature)));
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
        let place = if is_whole {
            Some((self.call_count, true))
        } else {
            self.calls.place(fragment)
        };
        let Some((call, is_new)) = place else { return };
        if is_new {
            self.call_count += 1;
            let id = fragment.get("id").text().unwrap_or_default();
            emit(ReplyEvent::Call {
                id,
                name: name.unwrap_or_default(),
            });
        }
        if !arguments.is_null() {
            let piece = arguments
                .text()
                .unwrap_or_else(|| Text::plain(arguments.compact()));
            emit(ReplyEvent::Arguments { call, piece });
        }
        if is_whole {
            emit(ReplyEvent::CallEnd { call });
        }
    }
}

/// `content` is text, but Mistral's is a list of parts. Cloudflare parses what it can, so its may be
/// the JSON asked for, or a number.
pub fn read_content(content: Json<'_>, emit: Emit<'_>) {
    if !content.is_null() && !content.is_array() && content.text().is_none() {
        return emit(ReplyEvent::Text(Text::plain(content.compact())));
    }
    for part in content.one_or_many() {
        for thought in part.get("thinking").one_or_many() {
            emit(ReplyEvent::Reasoning(
                thought.get("text").or(thought).text().unwrap_or_default(),
            ));
        }
        emit(ReplyEvent::Text(
            part.get("text").or(part).text().unwrap_or_default(),
        ));
    }
}

pub fn read_usage(usage: Json<'_>) -> Usage {
    let count = |value: Json<'_>| value.count().unwrap_or(0);
    let prompt = usage.get("prompt_tokens_details");
    let cached = prompt
        .get("cached_tokens")
        .or(usage.get("prompt_cache_hit_tokens"));
    let cached = cached
        .or(usage.get("cached_tokens"))
        .or(usage.get("cache_read_input_tokens"));
    let cache_write = prompt
        .get("cache_write_tokens")
        .or(usage.get("cache_creation_input_tokens"));
    let of_output = usage.get("completion_tokens_details");
    let reasoning = of_output.get("reasoning_tokens");
    let input = count(usage.get("prompt_tokens"));
    let completion = count(usage.get("completion_tokens"));
    // xAI and Google leave reasoning out of the completion. It then shows only in the total.
    let beside = count(usage.get("total_tokens"))
        .saturating_sub(input)
        .saturating_sub(completion);
    Usage {
        input,
        cached: count(cached),
        cache_write: count(cache_write),
        output: completion.saturating_add(beside),
        reasoning: count(reasoning.or(usage.get("reasoning_tokens"))).max(beside),
        billing: Billing::read(usage, prompt, of_output),
    }
}
