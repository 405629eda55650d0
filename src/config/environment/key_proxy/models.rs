//! The Key-Proxy's settings for a provider's models. `names` are the provider's, with ours last.

use serde_json::{Value, json};

use super::Reader;
use crate::config::error::shown;
use crate::config::schema::Table;

/// Options that told the Key-Proxy how to make the call. They must not be sent in its body.
const CALL_OPTIONS: [&str; 5] = ["api_base", "api_key", "extra_headers", "headers", "timeout"];

/// `IGNORE_MODELS_P` hides models from the list, and `WHITELIST_MODELS_P` makes exceptions.
pub(super) fn filters(reader: &mut Reader<'_>, names: &[&str], table: &mut Value) {
    for (family, setting) in [("IGNORE_MODELS", "ignore"), ("WHITELIST_MODELS", "keep")] {
        let variables = names
            .iter()
            .map(|it| format!("{family}_{}", it.to_uppercase()));
        let Some((variable, text)) = reader.text(variables) else {
            continue;
        };
        if text.contains(['?', '[']) {
            reader.warn(format!(
                "{variable}: only * is a wildcard here, not ? or [...]"
            ));
        }
        let mut patterns = Vec::new();
        for pattern in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            // A pattern is for a model's name, with or without the provider's before it.
            patterns.push(pattern);
            let bare = |name: &&str| pattern.strip_prefix(*name)?.strip_prefix('/');
            patterns.extend(names.iter().find_map(bare));
        }
        table["discovery"][setting] = patterns.into();
    }
}

/// `P_MODELS` lists models, or gives each name an `id` to send and `options` for its requests.
pub(super) fn definitions(
    reader: &mut Reader<'_>,
    names: &[&str],
    table: &mut Value,
    routes: &mut Table,
) {
    let variables = names
        .iter()
        .map(|it| format!("{}_MODELS", it.to_uppercase()));
    let (Some((variable, text)), Some(provider)) = (reader.text(variables), names.last()) else {
        return;
    };
    let models: Table = match serde_json::from_str(text) {
        Ok(Value::Object(models)) => models,
        Ok(Value::Array(list)) => {
            let listed = list.iter().filter_map(Value::as_str);
            listed.map(|name| (name.to_owned(), json!({}))).collect()
        }
        // Ollama keeps the folder of its models under this name.
        _ if variable == "OLLAMA_MODELS" && !text.starts_with(['[', '{']) => return,
        _ => {
            return reader.warn(format!(
                r#"{variable} is not used: expected JSON, such as ["model-a", "model-b"]"#
            ));
        }
    };
    for (name, definition) in &models {
        let id = definition["id"].as_str().unwrap_or(name);
        let mut options = definition["options"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        for option in CALL_OPTIONS {
            if options.shift_remove(option).is_some() {
                reader.warn(format!(
                    "{variable}: {option} is no field of a request, so it is not used"
                ));
            }
        }
        let settings = settings(options);
        let known = &mut table["models"][id];
        if known.is_null() {
            *known = settings;
        } else if *known != settings {
            reader.warn(format!(
                "{variable}: {} gets the options of the first name with its id, not its own",
                shown(name)
            ));
        }
        if id != name {
            let target = Value::from(format!("{provider}/{id}"));
            routes.extend(
                names
                    .iter()
                    .map(|it| (format!("{it}/{name}"), target.clone())),
            );
        }
    }
}

/// The options are fields of a chat request. Only `reasoning_effort` overrides the client's.
fn settings(mut options: Table) -> Value {
    if let Some(Value::Object(extra)) = options.shift_remove("extra_body") {
        options.extend(extra);
    }
    let mut settings = json!({});
    for (field, value) in options {
        let quirk = if field == "reasoning_effort" {
            "force"
        } else {
            "default"
        };
        settings["quirks"][quirk][format!("chat:{field}")] = value;
    }
    settings
}
