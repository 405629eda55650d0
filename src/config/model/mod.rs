//! One model's settings.

mod cost;
mod price;
mod price_data;

use std::sync::Arc;

use serde::Deserialize;

pub use self::cost::MOST_TOKENS;
pub use self::price::{Price, PriceSource, PricedAs, PromptSize};
pub use self::price_data::PriceData;
use super::Limits;
use super::units::count;
use crate::wire::{Format, Quirks, Rule, TokenEstimator};

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The one format that the model is served in, if not in all of the provider's.
    pub format: Option<Format>,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub price: Option<Price>,
    /// Where `price` came from, if there is one.
    pub price_source: PriceSource,
    /// Where the price data has the model. `None`: it isn't looked for there.
    pub priced_as: Option<PricedAs>,
    /// Whether the model takes tools, and images. Unknown counts as yes.
    pub tools: Option<bool>,
    pub vision: Option<bool>,
    pub estimator: Arc<TokenEstimator>,
    /// The limits on the model as a whole.
    pub limits: Limits,
    /// The limits on the model for each key.
    pub key_limits: Limits,
    /// `None`: as [`super::Provider::cache_reads`] decides.
    pub cache_reads: Option<CacheReads>,
    pub quirks: Quirks,
    /// What the model's refusals have taught.
    pub learned: Vec<Rule>,
}

/// Whether the input that a provider reads from its prompt cache counts toward its token limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheReads {
    #[default]
    Counted,
    /// Cached input needs room when the call is sent, which is given back when the call ends.
    Refunded,
    Free,
}

/// A `models` table, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ModelFile {
    pub format: Option<Format>,
    #[serde(deserialize_with = "count")]
    pub context_window: Option<u64>,
    #[serde(deserialize_with = "count")]
    pub max_output: Option<u64>,
    pub price: Option<Price>,
    pub priced_as: Option<PricedAs>,
    pub tools: Option<bool>,
    pub vision: Option<bool>,
    pub limits: Limits,
    pub key_limits: Limits,
    pub cache_reads: Option<CacheReads>,
    pub quirks: Quirks,
}

impl From<ModelFile> for Model {
    fn from(file: ModelFile) -> Self {
        Self {
            format: file.format,
            context_window: file.context_window,
            max_output: file.max_output,
            price: file.price,
            price_source: PriceSource::Config,
            priced_as: file.priced_as,
            tools: file.tools,
            vision: file.vision,
            estimator: Arc::default(),
            limits: file.limits,
            key_limits: file.key_limits,
            cache_reads: file.cache_reads,
            quirks: file.quirks,
            learned: Vec::new(),
        }
    }
}
