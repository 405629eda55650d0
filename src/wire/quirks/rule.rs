//! A change to the requests for one model, as a config states it or a refusal teaches it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};

use crate::wire::Format;

/// One entry of `quirks.rules`.
///
/// A field is named by a selector: its dotted path, with `FORMAT:` before it if it is meant in one
/// format only, and `=VALUE` after it if only that value is meant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Selectors that the request must all have or, after a `!`, lack.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<String>,
    /// The format to ask in, if the provider serves it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<Format>,
    /// Fields that the model lacks. A hint is left out, and what keyweir can emulate is emulated. A
    /// request that depends on any other goes to another target.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
    /// Selectors for the objects that `drop` leaves alone, such as `role=tool` among messages.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rename: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub set: Map<String, Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub min: BTreeMap<String, Number>,
    /// The largest value of a number, or the largest count of stop sequences or cache markers.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub max: BTreeMap<String, Number>,
    /// Fields that must be a string rather than a list of text parts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub as_text: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schemas: Option<SchemaRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output: Option<u64>,
    /// The most texts in one call for embeddings. `when` has no say in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_inputs: Option<usize>,
    /// The only way in which the model can be asked to think.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<ThinkingMode>,
    /// `false`: a request may not end in an assistant message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill: Option<bool>,
    /// `false`: signed and encrypted reasoning is left out of the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signatures: Option<bool>,
}

/// A vendor's dialect of JSON Schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaRule {
    /// Which of a request's schemas it holds for.
    pub of: Vec<SchemaPlace>,
    /// Keywords, each perhaps with `=VALUE`, that move into the description. One after a `!` is an
    /// exception to the others.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
    /// Keywords that are added where they are missing: `additionalProperties`, `properties` and
    /// `items`, and `type` for a root that must be a plain object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaPlace {
    Tools,
    StrictTools,
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThinkingMode {
    /// By a named level: Anthropic's adaptive thinking, Gemini's `thinkingLevel`.
    Level,
    /// By a number of tokens.
    Budget,
    /// The model can't be asked to think.
    None,
}

/// Rules in the order in which they were written. Each has a name, so that a model's table can change
/// one that it inherits, or switch it off with `false`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules(pub Vec<(String, Rule)>);

impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut rules = Vec::new();
        for (name, value) in Map::deserialize(deserializer)? {
            if value != false {
                let located = |error| serde::de::Error::custom(format!("rule `{name}`: {error}"));
                let rule = Rule::deserialize(value).map_err(located)?;
                rules.push((name, rule));
            }
        }
        Ok(Self(rules))
    }
}
