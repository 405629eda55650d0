//! The variables that are named `NAME_API_…`, and which provider each is for.

use std::collections::BTreeSet;

use crate::config::context::{Variable, Variables};
use crate::config::error::closest;
use crate::config::resolve::{Preset, Presets};

/// LLM-API-Key-Proxy's names for presets. Its clients put them before a model's name.
pub const KEY_PROXY_NAMES: [(&str, &str); 2] =
    [("nvidia_nim", "nvidia"), ("fireworks_ai", "fireworks")];

/// After `_API_KEY`, these words mark a setting about a key, which must not be sent as one.
const ABOUT_KEY: [&str; 16] = [
    "arn", "cmd", "command", "enabled", "env", "expires", "hash", "header", "helper", "id", "name",
    "prefix", "required", "sha256", "url", "var",
];

/// In the order in which a provider's keys are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    /// With its number, or 0.
    Key(u32),
    /// Such as `_API_KEY_WORK`, or the list `_API_KEYS`.
    NamedKey,
    KeyFile,
    AboutKey,
    Base,
    Headers,
}

pub struct ProviderVariable<'a> {
    pub provider: String,
    pub setting: Setting,
    pub name: &'a str,
    pub variable: &'a Variable,
}

impl ProviderVariable<'_> {
    pub fn is_key(&self) -> bool {
        self.setting <= Setting::KeyFile
    }

    /// How a config file refers to the value.
    pub fn reference(&self) -> String {
        match self.setting {
            Setting::KeyFile => format!("file:{}", self.variable.value),
            _ => format!("env:{}", self.name),
        }
    }
}

/// The providers' variables, sorted by provider and setting.
pub fn find<'a>(
    variables: &'a Variables,
    presets: &Presets,
    warnings: &mut Vec<String>,
) -> Vec<ProviderVariable<'a>> {
    let is_other_name = |name: &String| presets.all().iter().any(|it| it.env.contains(name));
    let parse = |(name, variable): (&'a String, &'a Variable)| {
        // A name such as `HF_TOKEN` stands for its own provider until a preset adopts it.
        let whole = || is_other_name(name).then(|| (name.clone(), Setting::Key(0)));
        let (provider, setting) = split(name).or_else(whole)?;
        Some(ProviderVariable {
            provider,
            setting,
            name,
            variable,
        })
    };
    let mut all: Vec<_> = variables.iter().filter_map(parse).collect();
    for preset in presets.all() {
        for other in &preset.env {
            let other = split(other).map_or(other.clone(), |(provider, _)| provider);
            adopt(&mut all, &other, preset, warnings);
        }
    }
    all.sort_by(|a, b| (&a.provider, a.setting).cmp(&(&b.provider, b.setting)));
    all
}

pub fn has_base(all: &[ProviderVariable<'_>], provider: &str) -> bool {
    all.iter()
        .any(|it| it.provider == provider && it.setting == Setting::Base)
}

/// Gives a preset the variables under its `other` name. Beside keys under its own name they are left
/// out, since a name such as `GOOGLE_API_KEY` may well be for another service.
fn adopt(
    all: &mut Vec<ProviderVariable<'_>>,
    other: &str,
    preset: &Preset,
    warnings: &mut Vec<String>,
) {
    // With a base of its own, the name is a provider of the user's.
    if has_base(all, other) {
        return;
    }
    let own_keys = all
        .iter()
        .filter(|it| it.provider == preset.name && it.is_key());
    let own_keys: Vec<_> = own_keys.map(|it| (it.name, &it.variable.value)).collect();
    let is_specific = KEY_PROXY_NAMES.iter().any(|(name, _)| *name == other);
    all.retain_mut(|it| {
        if it.provider != other {
            return true;
        }
        let Some((first, _)) = own_keys.first().filter(|_| !is_specific) else {
            it.provider.clone_from(&preset.name);
            return true;
        };
        if own_keys.iter().all(|(_, key)| **key != it.variable.value) {
            warnings.push(format!(
                "{} is not used, as {first} goes before it; to use both, name it {}_API_KEY_OTHER",
                it.name,
                preset.name.to_uppercase()
            ));
        }
        false
    });
}

/// `GROQ_API_KEY_2` is the second key of `groq`.
pub fn split(variable: &str) -> Option<(String, Setting)> {
    let variable = variable.to_lowercase();
    let (provider, setting) = if let Some(provider) = variable.strip_suffix("_api_base") {
        (provider, Setting::Base)
    } else if let Some(provider) = variable.strip_suffix("_api_headers") {
        (provider, Setting::Headers)
    } else {
        let (provider, suffix) = variable.split_once("_api_key")?;
        (provider, kind_of_key(suffix)?)
    };
    (!provider.is_empty()).then(|| (provider.to_owned(), setting))
}

/// `suffix` is what follows `_api_key`.
fn kind_of_key(suffix: &str) -> Option<Setting> {
    if suffix.is_empty() {
        return Some(Setting::Key(0));
    }
    if let Ok(number) = suffix.trim_start_matches('_').parse() {
        return Some(Setting::Key(number));
    }
    let words: Vec<_> = suffix.split('_').collect();
    match words[..] {
        ["", .., "file" | "path"] => Some(Setting::KeyFile),
        ["s", .., "file" | "path"] => Some(Setting::AboutKey),
        _ if words.iter().any(|word| ABOUT_KEY.contains(word)) => Some(Setting::AboutKey),
        ["" | "s", ..] => Some(Setting::NamedKey),
        _ => None,
    }
}

/// Says why variables are of no provider. A shell may hold many keys for other work, so those that
/// look like no slip share one line.
pub fn of_no_provider(variables: &[&ProviderVariable<'_>], presets: &Presets) -> Vec<String> {
    let mut lines = Vec::new();
    let mut others = Vec::new();
    for it in variables {
        let ProviderVariable { name, provider, .. } = it;
        match closest(provider, &presets.names()).map(str::to_uppercase) {
            Some(meant) => lines.push(format!(
                "{name} is not used, as no preset is named {provider}; did you mean \
                 {meant}_API_KEY? If not, set {}_API_BASE",
                provider.to_uppercase()
            )),
            None => others.push(it),
        }
    }
    if let Some(first) = others.first() {
        let names: Vec<_> = others.iter().map(|it| it.name).collect();
        lines.push(format!(
            "no preset goes with {}; to use such a key, set its provider's address too, as in \
             {}_API_BASE=https://llm.example.com/v1",
            names.join(", "),
            first.provider.to_uppercase()
        ));
    }
    lines
}

/// `OPENAI_BASE_URL` is what points an SDK at the gateway, so it can't also name a provider.
pub fn clients_bases(all: &[ProviderVariable<'_>], variables: &Variables) -> Vec<String> {
    let without_base = all.iter().filter(|it| !has_base(all, &it.provider));
    let prefixes: BTreeSet<_> = without_base.map(|it| it.provider.to_uppercase()).collect();
    let warning = |prefix: &String| {
        let name = format!("{prefix}_BASE_URL");
        variables.contains_key(&name).then(|| {
            format!(
                "{name} is not read, as it is a setting for clients; if {prefix}_API_KEY is for \
                 that address, set {prefix}_API_BASE to it"
            )
        })
    };
    prefixes.iter().filter_map(warning).collect()
}
