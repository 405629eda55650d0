//! The usage of a Gemini reply.

use super::names::EitherCase;
use crate::wire::json::Json;
use crate::wire::usage::{Billing, ServiceTier, Usage, capped, small_count};

/// Google bills these models one search for a grounded prompt, and later ones for each query.
const BILLED_BY_PROMPT: [&str; 2] = ["gemini-1", "gemini-2"];

/// Running totals, as the format has them: only `cached` is part of another.
#[derive(Default)]
pub struct RunningUsage {
    prompt: u64,
    tool_prompt: u64,
    cached: u64,
    answer: u64,
    thoughts: u64,
    billing: Billing,
}

impl RunningUsage {
    /// The totals after `chunk`, if it has changed them.
    pub fn update(&mut self, chunk: Json<'_>) -> Option<Usage> {
        let searches = searches(chunk);
        let given = chunk.field("usageMetadata");
        if given.is_null() && searches == 0 {
            return None;
        }
        self.billing.web_searches = self.billing.web_searches.max(searches);
        for (total, name) in [
            (&mut self.prompt, "promptTokenCount"),
            (&mut self.tool_prompt, "toolUsePromptTokenCount"),
            (&mut self.cached, "cachedContentTokenCount"),
            (&mut self.answer, "candidatesTokenCount"),
            (&mut self.thoughts, "thoughtsTokenCount"),
        ] {
            *total = given.field(name).count().unwrap_or(*total);
        }
        self.take_billing(given);
        Some(Usage {
            input: self.prompt.saturating_add(self.tool_prompt),
            cached: self.cached,
            cache_write: 0,
            output: self.answer.saturating_add(self.thoughts),
            reasoning: self.thoughts,
            billing: self.billing,
        })
    }

    fn take_billing(&mut self, given: Json<'_>) {
        let billing = &mut self.billing;
        let of_prompt = given.field("promptTokensDetails");
        let of_cache = given.field("cacheTokensDetails");
        let of_answer = given.field("candidatesTokensDetails");
        for (total, details, modality) in [
            (&mut billing.audio_input, of_prompt, "AUDIO"),
            (&mut billing.cached_audio, of_cache, "AUDIO"),
            (&mut billing.audio_output, of_answer, "AUDIO"),
            (&mut billing.image_input, of_prompt, "IMAGE"),
            (&mut billing.image_output, of_answer, "IMAGE"),
        ] {
            let mut details = details.items();
            if let Some(detail) = details.find(|it| it.get("modality").word() == modality) {
                *total = small_count(detail.field("tokenCount"));
            }
        }
        let tier = given.field("serviceTier").or(given.field("trafficType"));
        billing.tier = ServiceTier::read(tier).or(billing.tier);
    }
}

/// How many of the web searches that a chunk lists are billed.
fn searches(chunk: Json<'_>) -> u32 {
    let grounding = chunk.get("candidates").first().field("groundingMetadata");
    let queries = grounding.field("webSearchQueries").items();
    let count = capped(queries.filter(|query| !query.is_empty()).count());
    let is_by_prompt = || {
        let model = chunk.field("modelVersion").word();
        BILLED_BY_PROMPT.iter().any(|old| model.contains(old))
    };
    if count > 1 && is_by_prompt() {
        return 1;
    }
    count
}
