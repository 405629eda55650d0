//! Warnings for the variables that a user has set and that have no effect.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::CLIENTS;
use super::names;
use crate::config::clouds;
use crate::config::context::{CLIENT_KEY, Reference, Variables};
use crate::config::error::shown;
use crate::config::resolve::Presets;

/// How the Key-Proxy's settings begin that are followed by a provider's name, and are carried.
const FOR_A_PROVIDER: [&str; 5] = [
    "ROTATION_MODE_",
    "MAX_CONCURRENT_REQUESTS_PER_KEY_",
    "IGNORE_MODELS_",
    "WHITELIST_MODELS_",
    "DISABLE_COOLDOWN_",
];

/// How its other settings begin.
const OTHER_SETTINGS: [&str; 20] = [
    "CIRCUIT_BREAKER_",
    "CONCURRENCY_MULTIPLIER_",
    "CUSTOM_CAP_",
    "EXHAUSTION_COOLDOWN_",
    "FAIR_CYCLE_",
    "GEMINI_CLI_OAUTH_",
    "GEMINI_CLI_PROJECT_ID",
    "GLOBAL_TIMEOUT",
    "IP_THROTTLE_",
    "OAUTH_REFRESH_INTERVAL",
    "OPTIMAL_CONCURRENT_REQUESTS_",
    "QUOTA_GROUPS_",
    "SKIP_OAUTH_INIT_CHECK",
    "STREAM_RETRY_ON_REASONING_ONLY",
    "SUPPRESS_LITELLM_",
    "TIMEOUT_CONNECT",
    "TIMEOUT_POOL",
    "TIMEOUT_READ_",
    "TIMEOUT_WRITE",
    "TRANSIENT_RETRY_",
];

/// Names the Key-Proxy's settings that `tree` doesn't stand for. Its forks have many more, so all
/// that is left of a `.env` that looks like one of theirs is named too.
pub(super) fn left_out_by_environment(
    tree: &Value,
    read: &BTreeSet<&str>,
    variables: &Variables,
) -> Vec<String> {
    let is_theirs = variables
        .iter()
        .any(|(name, it)| it.in_dotenv && (is_key_proxys(name) || name == CLIENT_KEY));
    let referenced = referenced(tree);
    let unread = variables.iter().filter(|(name, it)| {
        let is_left = is_theirs && it.in_dotenv && !is_read_elsewhere(name);
        let is_read = read.contains(name.as_str()) || referenced.contains(name.as_str());
        (is_key_proxys(name) || is_left) && !is_read
    });
    let (for_provider, others): (Vec<_>, Vec<_>) = unread
        .map(|(name, _)| name.as_str())
        .partition(|name| begins_with(name, &FOR_A_PROVIDER));
    let warnings = [
        naming(
            "not used, as no provider of that name is set up",
            &for_provider,
        ),
        naming("not used, as keyweir has no such setting", &others),
    ];
    warnings.into_iter().flatten().collect()
}

/// Names the keys and the settings in `.env` that the config file `tree` leaves out.
pub(in crate::config) fn left_out_by_file(
    tree: &Value,
    variables: &Variables,
    presets: &Presets,
) -> Vec<String> {
    let referenced = referenced(tree);
    let all = names::find(variables, presets, &mut Vec::new());
    let mut keys: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for it in all.iter().filter(|it| it.is_key() && it.variable.in_dotenv) {
        let is_provider =
            presets.find(&it.provider).is_some() || names::has_base(&all, &it.provider);
        let is_used = referenced.contains(it.name) || referenced.contains(&*it.variable.value);
        if is_provider && !is_used && it.provider != CLIENTS {
            keys.entry(&it.provider).or_default().push(it.reference());
        }
    }
    let mut warnings: Vec<_> = keys
        .into_iter()
        .map(|(provider, keys)| match tree["providers"].get(provider) {
            Some(_) => format!(
                ".env has keys that the config file leaves out; add {keys:?} to {provider}'s keys"
            ),
            None => format!(
                "{provider} has a key in .env, but the config file leaves it out; \
                 add [providers.{provider}] with keys = {keys:?}"
            ),
        })
        .collect();
    for (cloud, name) in clouds::key_variables() {
        let mut providers = tree["providers"].as_object().into_iter().flatten();
        let is_set_up = providers.any(|(name, table)| name == cloud || table["preset"] == cloud);
        if !is_set_up
            && variables.get(name).is_some_and(|it| it.in_dotenv)
            && !referenced.contains(name)
        {
            warnings.push(format!(
                "{name} is in .env, but the config file has no [providers.{cloud}]"
            ));
        }
    }
    let settings = variables.iter().filter(|(name, it)| {
        it.in_dotenv && is_key_proxys(name) && !referenced.contains(name.as_str())
    });
    let settings: Vec<_> = settings.map(|(name, _)| name.as_str()).collect();
    let why = "not read from .env when there is a config file";
    warnings.extend(naming(why, &settings));
    warnings
}

fn is_key_proxys(name: &str) -> bool {
    begins_with(name, &FOR_A_PROVIDER) || begins_with(name, &OTHER_SETTINGS)
}

fn begins_with(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether another part of the loader reads the variable, or says why it doesn't.
fn is_read_elsewhere(name: &str) -> bool {
    let is_proxy = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_uppercase());
    is_proxy || begins_with(name, &["KEYWEIR_", "OTEL_"]) || names::split(name).is_some()
}

/// The variables and the files that the settings name.
fn referenced(value: &Value) -> BTreeSet<&str> {
    match value {
        Value::String(text) => match Reference::parse(text) {
            Reference::Variable(name) | Reference::File(name) => BTreeSet::from([name]),
            Reference::Text(_) => BTreeSet::new(),
        },
        Value::Array(items) => items.iter().flat_map(referenced).collect(),
        Value::Object(table) => table.values().flat_map(referenced).collect(),
        _ => BTreeSet::new(),
    }
}

fn naming(why: &str, names: &[&str]) -> Option<String> {
    let names: Vec<_> = names.iter().map(|name| shown(name)).collect();
    (!names.is_empty()).then(|| format!("{why}: {}", names.join(", ")))
}
