//! One model's settings.

use std::sync::Arc;

use serde::Deserialize;

use super::Limits;
use super::units::{count, dollars};
use crate::wire::{Format, Quirks, Rule, TokenEstimator};

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// The one format that the model is served in, if not in all of the provider's.
    pub format: Option<Format>,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub price: Option<Price>,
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

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(deserialize_with = "dollars")]
    pub input: f64,
    #[serde(deserialize_with = "dollars")]
    pub output: f64,
    #[serde(
        default,
        deserialize_with = "dollars",
        skip_serializing_if = "Option::is_none"
    )]
    pub cache_read: Option<f64>,
    #[serde(
        default,
        deserialize_with = "dollars",
        skip_serializing_if = "Option::is_none"
    )]
    pub cache_write: Option<f64>,
}

impl Price {
    /// One rate for all input, and one for all output.
    pub const fn flat(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cache_read: None,
            cache_write: None,
        }
    }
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
