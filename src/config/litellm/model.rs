//! What a deployment says of its model: limits, prices, abilities and values for requests.

use serde_json::{Value, json};

use super::fields::{Fields, may_be_secret};
use super::services::Service;

const LIMITS: [(&str, &str); 3] = [
    ("rpm", "rpm"),
    ("tpm", "tpm"),
    ("max_parallel_requests", "max_concurrent"),
];

/// A request's parameters, as LiteLLM and as each format names them.
const PARAMETERS: [(&str, &[(&str, &str)]); 5] = [
    (
        "chat",
        &[
            ("temperature", "temperature"),
            ("top_p", "top_p"),
            ("max_tokens", "max_tokens"),
            ("max_completion_tokens", "max_completion_tokens"),
            ("seed", "seed"),
            ("frequency_penalty", "frequency_penalty"),
            ("presence_penalty", "presence_penalty"),
            ("reasoning_effort", "reasoning_effort"),
        ],
    ),
    (
        "anthropic",
        &[
            ("temperature", "temperature"),
            ("top_p", "top_p"),
            ("top_k", "top_k"),
        ],
    ),
    (
        "gemini",
        &[
            ("temperature", "generationConfig.temperature"),
            ("top_p", "generationConfig.topP"),
            ("max_tokens", "generationConfig.maxOutputTokens"),
        ],
    ),
    (
        "bedrock",
        &[
            ("temperature", "inferenceConfig.temperature"),
            ("top_p", "inferenceConfig.topP"),
            ("max_tokens", "inferenceConfig.maxTokens"),
        ],
    ),
    (
        "ollama",
        &[
            ("temperature", "options.temperature"),
            ("top_p", "options.top_p"),
            ("max_tokens", "options.num_predict"),
            ("num_ctx", "options.num_ctx"),
            ("keep_alive", "keep_alive"),
            ("think", "think"),
        ],
    ),
];

pub(super) fn take_facts(params: &mut Fields, info: &mut Fields, settings: &mut Value) {
    for (theirs, ours) in LIMITS {
        if let Some(limit) = params.count(theirs) {
            settings["key_limits"][ours] = limit.into();
        }
    }
    // A price needs both its halves, from one table.
    if let Some(price) = price(params).or_else(|| price(info)) {
        settings["price"] = price;
    }
    let mut flag = |name| {
        info.flag(name)
            .or_else(|| params.flag(name))
            .map(Value::from)
    };
    let facts = [
        ("vision", flag("supports_vision")),
        ("tools", flag("supports_function_calling")),
        (
            "context_window",
            info.count("max_input_tokens").map(Value::from),
        ),
        (
            "max_output",
            info.count("max_output_tokens").map(Value::from),
        ),
    ];
    for (name, value) in facts {
        if let Some(value) = value {
            settings[name] = value;
        }
    }
    // Here a request's path says what kind of call it is.
    info.take("mode", |mode| {
        matches!(mode.as_str(), Some("chat" | "embedding")).then_some(())
    });
}

/// Where the bundled prices have the model behind a deployment: under its preset's vendor.
pub(super) fn priced_as(service: &Service<'_>, base_model: &str) -> Option<String> {
    let vendor = service.preset?.table.get("models")?["*"]["priced_as"].as_str()?;
    let model = base_model.rsplit('/').next()?;
    Some(format!("{vendor}/{model}"))
}

fn price(fields: &mut Fields) -> Option<Value> {
    let is_number = |value: &mut Value| value.is_number();
    let halves = ["input_cost_per_token", "output_cost_per_token"];
    if !halves
        .iter()
        .all(|it| fields.get_mut(it).is_some_and(is_number))
    {
        return None;
    }
    let mut per_million = |name| fields.number(name).map(|it| (it * 1e12).round() / 1e6);
    Some(json!({
        "input": per_million("input_cost_per_token")?,
        "output": per_million("output_cost_per_token")?,
        "cache_read": per_million("cache_read_input_token_cost"),
        "cache_write": per_million("cache_creation_input_token_cost"),
    }))
}

/// Takes the values for what a request leaves out. They are for the format in which LiteLLM calls.
pub(super) fn take_defaults(
    params: &mut Fields,
    service: &Service<'_>,
    model: &str,
    settings: &mut Value,
) {
    let preset = service
        .preset
        .map(|it| Value::from(it.table.clone()))
        .unwrap_or_default();
    let format = match &preset["format"] {
        _ if !settings["format"].is_null() => return,
        _ if service.is("ollama") => "ollama",
        _ if model.contains("claude") && (service.is("vertex") || service.is("azure")) => {
            "anthropic"
        }
        Value::Array(formats) => formats.first().and_then(Value::as_str).unwrap_or("chat"),
        format => format.as_str().unwrap_or("chat"),
    };
    let known = PARAMETERS.iter().filter(|(known, _)| *known == format);
    let harmless = |value: &Value| (!may_be_secret(value)).then(|| value.clone());
    let mut defaults = Vec::new();
    for (theirs, ours) in known.flat_map(|(_, names)| *names) {
        // A default is filled in after the preset has renamed the request's fields.
        let renamed = [(*ours).to_owned(), format!("{format}:{ours}")]
            .into_iter()
            .find_map(|name| preset["quirks"]["rename"][name].as_str());
        let name = renamed.unwrap_or(ours).to_owned();
        defaults.extend(params.take(theirs, harmless).map(|value| (name, value)));
    }
    let extra = params.take("extra_body", |it| harmless(it)?.as_object().cloned());
    defaults.extend(extra.into_iter().flatten());
    if defaults.is_empty() {
        return;
    }
    // Some of OpenAI's models are served only by its Responses API, so they aren't held to chat.
    let may_be_held = !(service.is("openai") || service.is("azure"));
    if may_be_held && preset["format"].is_array() {
        settings["format"] = format.into();
    }
    for (name, value) in defaults {
        let name = if may_be_held {
            name
        } else {
            format!("{format}:{name}")
        };
        settings["quirks"]["default"][name] = value;
    }
}
