//! What a model costs, and where that is known from.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::config::units::dollars;
use crate::wire::ServiceTier;

/// US dollars: for a million tokens, unless a field names another unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(deserialize_with = "dollars")]
    pub input: f64,
    #[serde(deserialize_with = "dollars")]
    pub output: f64,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write_1h: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_input: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_cache_read: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_output: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_input: Option<f64>,
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_output: Option<f64>,
    /// For each call.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<f64>,
    /// For each search.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub web_search: Option<f64>,
    /// For each search.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_search: Option<f64>,
    /// For each image that is generated.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<f64>,
    /// For a million characters that are spoken.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub characters: Option<f64>,
    /// For a minute that is transcribed.
    #[serde(default, deserialize_with = "dollars")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audio_minute: Option<f64>,
    /// The prices of a call whose prompt has more tokens than the key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub above: BTreeMap<PromptSize, Price>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service_tier: BTreeMap<ServiceTier, Price>,
}

impl Price {
    /// One rate for all input, and one for all output.
    pub const fn flat(input: f64, output: f64) -> Self {
        Self {
            input,
            output,
            cache_read: None,
            cache_write: None,
            cache_write_1h: None,
            audio_input: None,
            audio_cache_read: None,
            audio_output: None,
            image_input: None,
            image_output: None,
            request: None,
            web_search: None,
            file_search: None,
            image: None,
            characters: None,
            audio_minute: None,
            above: BTreeMap::new(),
            service_tier: BTreeMap::new(),
        }
    }

    /// Takes the rates and tiers that this price lacks from `other`, if both have the same `input`
    /// and `output`.
    pub fn complete_from(&mut self, mut other: Self) {
        if (self.input, self.output) != (other.input, other.output) {
            return;
        }
        for (own, other) in [
            (&mut self.cache_read, other.cache_read),
            (&mut self.cache_write, other.cache_write),
            (&mut self.cache_write_1h, other.cache_write_1h),
            (&mut self.audio_input, other.audio_input),
            (&mut self.audio_cache_read, other.audio_cache_read),
            (&mut self.audio_output, other.audio_output),
            (&mut self.image_input, other.image_input),
            (&mut self.image_output, other.image_output),
            (&mut self.request, other.request),
            (&mut self.web_search, other.web_search),
            (&mut self.file_search, other.file_search),
            (&mut self.image, other.image),
            (&mut self.characters, other.characters),
            (&mut self.audio_minute, other.audio_minute),
        ] {
            *own = own.or(other);
        }
        if self.above.is_empty() {
            self.above = other.above;
        }
        other.service_tier.append(&mut self.service_tier);
        self.service_tier = other.service_tier;
    }

    /// The prices for a prompt of this many tokens: those of a long-context tier, or else these.
    pub fn for_prompt(&self, tokens: u64) -> &Self {
        let mut passed = self.above.range(..PromptSize(tokens));
        passed.next_back().map_or(self, |(_, price)| price)
    }
}

/// A number of tokens, as the key of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PromptSize(pub u64);

impl<'de> Deserialize<'de> for PromptSize {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let digits = String::deserialize(from)?.replace('_', "");
        let problem =
            "expected a number of tokens, such as above.200000 = { input = 2, output = 8 }";
        digits.parse().map(Self).map_err(|_| Error::custom(problem))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PriceSource {
    #[default]
    Config,
    /// The cost that the provider's reply states.
    Reported,
    Preset,
    /// The provider's list of its models.
    List,
    Catalog,
    /// The price data that `[prices]` names.
    Refreshed,
    Bundled,
}

impl PriceSource {
    /// As the ledger's `cost_source` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Reported => "reported",
            Self::Preset => "preset",
            Self::List => "list",
            Self::Catalog => "catalog",
            Self::Refreshed => "refreshed",
            Self::Bundled => "bundled",
        }
    }
}

/// `"vendor"` or `"vendor/model"`, by their names in the price data. `""` names none.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct PricedAs {
    pub vendor: String,
    /// `None`: the model goes by its own name.
    pub model: Option<String>,
}

impl From<String> for PricedAs {
    fn from(text: String) -> Self {
        let (vendor, model) = text.split_once('/').unwrap_or((&text, ""));
        let model = model.trim();
        Self {
            vendor: vendor.trim().to_lowercase(),
            model: (!model.is_empty()).then(|| model.to_owned()),
        }
    }
}
