//! How one provider or model departs from its wire format, as data.

mod rule;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

pub use rule::{Rule, Rules, SchemaPlace, SchemaRule, ThinkingMode};

/// The `quirks` table of a preset, a provider or a model.
///
/// Field names are those of the provider's format, with dots for nested ones. One such as
/// `chat:store` holds for that format only.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quirks {
    /// Request fields that are left out, whatever they ask for. keyweir then applies stop sequences
    /// and a limit of one call to the reply itself.
    pub drop: Vec<String>,
    /// Request fields that it knows by another name, such as `max_tokens = "max_completion_tokens"`.
    pub rename: BTreeMap<String, String>,
    /// Values for request fields that the client left out.
    pub default: Map<String, Value>,
    /// Values for request fields, whatever the client sent.
    pub force: Map<String, Value>,
    /// Changes that depend on the request. They follow those above.
    pub rules: Rules,
    /// Whether the body may name the model. Vertex takes it in the path only.
    pub model_field: bool,
    /// Whether a chat stream's usage may be asked for with `stream_options`.
    pub stream_options: bool,
    /// Whether a chat or Responses provider takes the `developer` role.
    pub developer_role: bool,
    /// Whether a provider takes a system message after the conversation has begun.
    pub late_system: bool,
    /// Whether the model continues a final assistant message. Unset: as is usual for the format.
    pub prefill: Option<bool>,
    pub tool_ids: ToolIds,
    pub reasoning_field: ReasoningField,
    pub reasoning_switch: ReasoningSwitch,
    /// The effort levels that the model has. Empty: the format's usual ones.
    pub efforts: Vec<Effort>,
    /// Turn a leading `<think>` section into reasoning even when no translation is needed.
    pub think_tags: bool,
    /// Whether cache markers are added to a translated request that has none. Unset: only to a tool
    /// loop, for which they pay.
    pub cache_markers: Option<bool>,
    /// Where a chat or Responses model takes cache markers. Unset: anywhere if it is Claude.
    pub cache_control: Option<MarkerSupport>,
    /// Whether a chat or Responses provider takes `prompt_cache_key`.
    pub prompt_cache_key: bool,
    pub embeddings: EmbeddingDialect,
}

impl Default for Quirks {
    fn default() -> Self {
        Self {
            drop: Vec::new(),
            rename: BTreeMap::new(),
            default: Map::new(),
            force: Map::new(),
            rules: Rules::default(),
            model_field: true,
            stream_options: true,
            developer_role: true,
            late_system: false,
            prefill: None,
            tool_ids: ToolIds::default(),
            reasoning_field: ReasoningField::default(),
            reasoning_switch: ReasoningSwitch::default(),
            efforts: Vec::new(),
            think_tags: false,
            cache_markers: None,
            cache_control: None,
            prompt_cache_key: false,
            embeddings: EmbeddingDialect::default(),
        }
    }
}

/// Where in a prompt a model takes Anthropic's cache markers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkerSupport {
    None,
    /// Only on the system prompt. Gemini bills a prompt twice if a marker stands at its end.
    System,
    Anywhere,
}

/// How a model is asked for embeddings, where its format leaves that open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EmbeddingDialect {
    /// As is usual for the format. On Bedrock, the model's id decides.
    #[default]
    Format,
    /// Gemini's format, as Vertex AI serves it.
    Vertex,
    Titan,
    Cohere,
}

/// The tool call ids that a provider takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolIds {
    /// The ids that its format allows.
    #[default]
    Format,
    /// At most 40 characters.
    Short,
    /// Exactly nine letters and digits.
    NineAlphanumeric,
}

/// Where a chat provider wants earlier reasoning in an assistant message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningField {
    /// Unknown: a chat client's field is left alone, and a translation writes `reasoning_content`.
    #[default]
    Auto,
    /// Nowhere: it refuses the field.
    None,
    /// In `reasoning_content`, which every turn with tool calls must have.
    ReasoningContent,
    Reasoning,
    ReasoningDetails,
}

/// How a request asks the model to reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningSwitch {
    /// As is usual for the format: `reasoning_effort` in chat, a token budget in Anthropic's.
    #[default]
    Format,
    /// The model can't be asked to reason.
    None,
    /// Chat: `reasoning: {effort | max_tokens}`.
    ReasoningObject,
    /// Chat: `thinking: {type}`.
    ThinkingType,
    /// Chat: `enable_thinking` and `thinking_budget`.
    EnableThinking,
    /// Chat: `chat_template_kwargs: {enable_thinking}`.
    TemplateKwargs,
    /// By a named level: Anthropic's adaptive thinking, Gemini's `thinkingLevel`.
    Level,
}

/// How hard a model is asked to think, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Effort {
    const ALL: [Self; 7] = [
        Self::None,
        Self::Minimal,
        Self::Low,
        Self::Medium,
        Self::High,
        Self::XHigh,
        Self::Max,
    ];

    pub fn name(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max"][self as usize]
    }

    /// The nearest of `levels`. A request for some reasoning never becomes one for none.
    pub fn nearest(self, levels: &[Self]) -> Option<Self> {
        let possible = levels
            .iter()
            .filter(|level| **level != Self::None || self == Self::None);
        possible
            .min_by_key(|level| ((**level as u8).abs_diff(self as u8), **level))
            .copied()
    }

    /// The level's name, in upper case if `other` is, as Gemini's levels are.
    pub fn spelled_like(self, other: &str) -> String {
        let is_upper = other.starts_with(|letter: char| letter.is_ascii_uppercase());
        if is_upper {
            self.name().to_ascii_uppercase()
        } else {
            self.name().to_owned()
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|effort| effort.name().eq_ignore_ascii_case(name))
    }
}
