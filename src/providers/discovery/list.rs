//! One page of a provider's list of models. Every vendor has its own names for the same facts.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::abilities;
use crate::config::{Facts, Listing, Price, PromptSize};

const LONGEST_NAME: usize = 256;
/// A window or an output limit below this is a placeholder.
const FEWEST_TOKENS: u64 = 16;
const MOST_TIERS: usize = 8;
const MILLION: f64 = 1e6;
/// No model costs this many dollars a token, or as little for a million.
const PRICE_DIVIDE: f64 = 0.002;

/// Where each fact may stand. The first that is there counts.
const WINDOW: &[&str] = &[
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/max_model_len",
    "/max_input_tokens",
    "/inputTokenLimit",
    "/limit/context",
    "/metadata/context_length",
    // llama.cpp's `n_ctx_train` is not what it serves.
    "/meta/n_ctx",
];
const MAX_OUTPUT: &[&str] = &[
    "/top_provider/max_completion_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/max_output_length",
    "/outputTokenLimit",
    "/limit/output",
    "/max_tokens",
];
const TOOLS: &[&str] = &[
    "/tool_call",
    "/supports_tools",
    "/capabilities/function_calling",
];
const VISION: &[&str] = &[
    "/supports_vision",
    "/capabilities/vision",
    "/capabilities/image_input/supported",
];
const MODALITIES: &[&str] = &[
    "/architecture/input_modalities",
    "/input_modalities",
    "/modalities/input",
];

pub struct Page {
    pub models: Listing,
    /// The query that asks for the next page.
    pub next: Option<String>,
    /// The server is llama.cpp, which may state its window only in `/props`.
    pub has_props: bool,
}

impl Page {
    /// `None` if the body is no list of models.
    pub fn read(body: &[u8]) -> Option<Self> {
        let page: Value = serde_json::from_slice(body).ok()?;
        let entries = [&page["data"], &page["models"], &page]
            .into_iter()
            .find_map(Value::as_array)?;
        let query = |name: &str, value: &Value| {
            let value = value.as_str().filter(|value| !value.is_empty())?;
            Some(format!(
                "{name}={}",
                utf8_percent_encode(value, NON_ALPHANUMERIC)
            ))
        };
        let last_id = page
            .get("last_id")
            .or(entries.last().map(|entry| &entry["id"]));
        let after = last_id.filter(|_| page["has_more"] == true);
        Some(Self {
            models: entries.iter().filter_map(model).collect(),
            next: query("pageToken", &page["nextPageToken"]).or_else(|| query("after_id", after?)),
            has_props: entries.iter().any(|entry| entry["owned_by"] == "llamacpp"),
        })
    }
}

fn model(entry: &Value) -> Option<(std::sync::Arc<str>, Facts)> {
    let name = entry["id"]
        .as_str()
        .or(entry["name"].as_str())
        .or(entry.as_str())?;
    // Google names a resource. Elsewhere, this may be the start of a file's path.
    let is_resource = entry.get("id").is_none() || entry["owned_by"] == "google";
    let name = name
        .strip_prefix("models/")
        .filter(|_| is_resource)
        .unwrap_or(name)
        .trim();
    let usable = (1..=LONGEST_NAME).contains(&name.len()) && !name.contains(char::is_control);
    usable.then(|| (name.into(), facts(entry)))
}

/// Reads an entry of a provider's list, or of a catalog.
pub fn facts(entry: &Value) -> Facts {
    // Hugging Face has them by backend. The roomiest stands for all, so that nothing is refused.
    if let Some(backends) = entry["providers"].as_array()
        && let Some(best) = backends
            .iter()
            .map(facts)
            .max_by_key(|facts| facts.context_window)
    {
        return Facts {
            vision: has(entry, MODALITIES, "image"),
            tools: None,
            ..best
        };
    }
    let flag = |places: &[&str]| {
        places
            .iter()
            .find_map(|place| entry.pointer(place)?.as_bool())
    };
    Facts {
        context_window: tokens(entry, WINDOW),
        max_output: tokens(entry, MAX_OUTPUT),
        price: price(entry),
        tools: flag(TOOLS).or(has(entry, &["/supported_parameters"], "tools")),
        vision: flag(VISION).or(has(entry, MODALITIES, "image")),
        abilities: abilities::read(entry),
    }
}

/// The window in llama.cpp's `/props`.
pub fn served_window(props: &[u8]) -> Option<u64> {
    let props = serde_json::from_slice(props).ok()?;
    tokens(&props, &["/default_generation_settings/n_ctx", "/n_ctx"])
}

fn tokens(entry: &Value, places: &[&str]) -> Option<u64> {
    let counts = places
        .iter()
        .filter_map(|place| number(entry.pointer(place)?));
    counts
        .map(|count| count as u64)
        .find(|count| *count >= FEWEST_TOKENS)
}

/// Whether a list at one of `places` has `item`. An empty list says nothing.
fn has(entry: &Value, places: &[&str], item: &str) -> Option<bool> {
    let list = places
        .iter()
        .find_map(|place| entry.pointer(place)?.as_array())?;
    (!list.is_empty()).then(|| list.iter().any(|other| other == item))
}

fn price(entry: &Value) -> Option<Price> {
    let table = entry.get("pricing").or(entry.get("cost")).unwrap_or(entry);
    let mut price = rates(table)?;
    // A catalog's long-context tiers.
    let tiers = table["tiers"].as_array().into_iter().flatten();
    let tiers = tiers.filter_map(|tier| Some((number(&tier["tier"]["size"])? as u64, tier)));
    let mut tiers: Vec<_> = tiers.take(MOST_TIERS).collect();
    if tiers.is_empty() {
        tiers.push((200_000, &table["context_over_200k"]));
    }
    for (size, tier) in tiers {
        price
            .above
            .extend(rates(tier).map(|rates| (PromptSize(size), rates)));
    }
    Some(price)
}

fn rates(table: &Value) -> Option<Price> {
    let amount = |names: &[&str]| names.iter().find_map(|name| number(&table[name]));
    let input = amount(&["prompt", "input", "input_price", "prompt_text_token_price"])?;
    let output = amount(&[
        "completion",
        "output",
        "output_price",
        "completion_text_token_price",
    ])?;
    let scale = match table.get("prompt_text_token_price") {
        Some(_) => 1e-4,
        None if input.max(output) < PRICE_DIVIDE => MILLION,
        None => 1.0,
    };
    // Rounding takes off what the scaling adds in the last binary digits.
    let scaled = |amount: f64| (amount * scale * 1e9).round() / 1e9;
    Some(Price {
        cache_read: amount(&[
            "input_cache_read",
            "cache_read",
            "cached_prompt_text_token_price",
        ])
        .map(scaled),
        cache_write: amount(&["input_cache_write", "cache_write"]).map(scaled),
        audio_input: amount(&["input_audio"]).map(scaled),
        audio_output: amount(&["output_audio"]).map(scaled),
        ..Price::flat(scaled(input), scaled(output))
    })
}

/// A router gives -1 for a price that varies.
fn number(value: &Value) -> Option<f64> {
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())?;
    (0.0..1e12).contains(&number).then_some(number)
}
