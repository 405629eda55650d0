//! What a call used, in one convention for every format.

use serde::{Deserialize, Serialize};

use super::json::Json;

/// No call costs this many dollars, so a larger figure is in some other unit.
const MOST_DOLLARS: f64 = 10_000.0;
const PICODOLLARS: f64 = 1e12;
/// xAI's unit of money.
const TICKS_PER_DOLLAR: f64 = 1e10;

/// What a call used. `input` includes both cache counts, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
    pub billing: Billing,
}

/// What only a call's cost depends on. Its token counts are parts of those in [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Billing {
    /// The cache writes that are kept for an hour.
    pub cache_write_1h: u32,
    /// The audio tokens of the input, `cached_audio` included.
    pub audio_input: u32,
    pub cached_audio: u32,
    pub audio_output: u32,
    pub image_input: u32,
    pub image_output: u32,
    pub web_searches: u32,
    pub file_searches: u32,
    /// How many images were generated.
    pub images: u32,
    /// The length of a text that was turned into speech.
    pub characters: u32,
    /// The length of a recording that was transcribed.
    pub audio_millis: u32,
    /// `None` for the standard tier.
    pub tier: Option<ServiceTier>,
    pub reported_cost: Option<ReportedCost>,
}

/// A way to be served that has its own prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServiceTier {
    Flex,
    Priority,
    Fast,
    Batch,
}

/// What the provider says that a call cost, in trillionths of a dollar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportedCost(u64);

/// One of several times that a provider ran a model within one call. Each is billed on its own.
#[derive(Clone, Debug)]
pub struct Iteration {
    /// `None` if it is the call's own model.
    pub model: Option<String>,
    pub usage: Usage,
}

impl Usage {
    pub const NONE: Self = Self {
        input: 0,
        cached: 0,
        cache_write: 0,
        output: 0,
        reasoning: 0,
        billing: Billing::NONE,
    };

    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The input that was neither read from a cache nor written to one.
    pub fn uncached(&self) -> u64 {
        self.input
            .saturating_sub(self.cached)
            .saturating_sub(self.cache_write)
    }

    /// The tokens of two calls together. Each call is priced alone, so the sum has no `billing`.
    pub fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            billing: Billing::NONE,
        }
    }
}

impl Billing {
    pub const NONE: Self = Self {
        cache_write_1h: 0,
        audio_input: 0,
        cached_audio: 0,
        audio_output: 0,
        image_input: 0,
        image_output: 0,
        web_searches: 0,
        file_searches: 0,
        images: 0,
        characters: 0,
        audio_millis: 0,
        tier: None,
        reported_cost: None,
    };

    /// Reads a `usage` in one of OpenAI's shapes, given its details of the input and the output.
    pub(super) fn read(usage: Json<'_>, of_input: Json<'_>, of_output: Json<'_>) -> Self {
        let cache_writes = usage.get("cache_creation");
        let cached = of_input.get("cached_tokens_details");
        let tools = usage.get("server_tool_use");
        Self {
            cache_write_1h: small_count(cache_writes.get("ephemeral_1h_input_tokens")),
            audio_input: small_count(of_input.get("audio_tokens")),
            cached_audio: small_count(cached.get("audio_tokens")),
            audio_output: small_count(of_output.get("audio_tokens")),
            image_input: small_count(of_input.get("image_tokens")),
            image_output: small_count(of_output.get("image_tokens")),
            web_searches: small_count(tools.get("web_search_requests")),
            reported_cost: ReportedCost::read(usage),
            ..Self::NONE
        }
    }
}

impl ServiceTier {
    pub const ALL: [Self; 4] = [Self::Flex, Self::Priority, Self::Fast, Self::Batch];

    pub fn name(self) -> &'static str {
        match self {
            Self::Flex => "flex",
            Self::Priority => "priority",
            Self::Fast => "fast",
            Self::Batch => "batch",
        }
    }

    /// The tier that a reply names. Vertex AI writes `ON_DEMAND_FLEX` for `flex`.
    pub(super) fn read(name: Json<'_>) -> Option<Self> {
        let name = name.word().trim_start_matches("ON_DEMAND_");
        Self::ALL
            .into_iter()
            .find(|tier| tier.name().eq_ignore_ascii_case(name))
    }
}

impl ReportedCost {
    pub fn usd(self) -> f64 {
        self.0 as f64 / PICODOLLARS
    }

    pub(super) fn from_usd(usd: f64) -> Option<Self> {
        let is_credible = (0.0..MOST_DOLLARS).contains(&usd);
        is_credible.then(|| Self((usd * PICODOLLARS).round() as u64))
    }

    /// The cost in a reply's `usage`, under any vendor's name for it.
    pub(super) fn read(usage: Json<'_>) -> Option<Self> {
        if let Some(ticks) = usage.get("cost_in_usd_ticks").number() {
            return Self::from_usd(ticks / TICKS_PER_DOLLAR);
        }
        let cost = usage.get("cost").or(usage.get("estimated_cost"));
        let own = cost.get("total_cost").or(cost).number()?;
        if usage.get("is_byok").bool() != Some(true) {
            return Self::from_usd(own);
        }
        // With the user's own key at a router, `cost` is only the router's fee.
        let upstream = usage.get("cost_details").get("upstream_inference_cost");
        Self::from_usd(own + upstream.number()?)
    }
}

/// A count for [`Billing`]. One that is left out is 0.
pub(super) fn small_count(value: Json<'_>) -> u32 {
    capped(value.count().unwrap_or(0))
}

pub(super) fn capped(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
