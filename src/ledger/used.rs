//! Tokens, and what they cost.

use serde::{Deserialize, Serialize, Serializer};

use crate::config::{MOST_TOKENS, Price};
use crate::wire::Usage;

/// The counts follow [`Usage`]: input includes both cache counts, and output includes reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub input_tokens: i64,
    pub cached_tokens: i64,
    pub cache_write_tokens: i64,
    pub output_tokens: i64,
    pub reasoning_tokens: i64,
    /// `None` if none of the tokens has a price.
    #[serde(serialize_with = "without_noise")]
    pub cost_usd: Option<f64>,
}

impl Used {
    pub fn new(usage: Usage, price: Option<&Price>) -> Self {
        let capped = |tokens: u64| tokens.min(MOST_TOKENS).cast_signed();
        Self {
            input_tokens: capped(usage.input),
            cached_tokens: capped(usage.cached),
            cache_write_tokens: capped(usage.cache_write),
            output_tokens: capped(usage.output),
            reasoning_tokens: capped(usage.reasoning),
            cost_usd: price.map(|price| price.cost(usage)),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.cache_write_tokens = self
            .cache_write_tokens
            .saturating_add(other.cache_write_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.reasoning_tokens = self.reasoning_tokens.saturating_add(other.reasoning_tokens);
        if let Some(cost) = other.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }

    pub(super) fn is_unpriced(&self) -> bool {
        self.cost_usd.is_none() && (self.input_tokens > 0 || self.output_tokens > 0)
    }
}

/// Shows 0.1 + 0.2 as 0.3.
fn without_noise<S: Serializer>(usd: &Option<f64>, to: S) -> Result<S::Ok, S::Error> {
    usd.map(|usd| (usd * 1e10).round() / 1e10).serialize(to)
}
