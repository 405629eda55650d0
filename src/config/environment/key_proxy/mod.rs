//! LLM-API-Key-Proxy's settings, as ours. As there, a value that makes no sense gets a warning and
//! stops nothing: a name such as `GLOBAL_TIMEOUT` may be another program's.

mod models;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::Environment;
use super::names::KEY_PROXY_NAMES;
use crate::config::context::Variables;
use crate::config::{Url, units, writer};

const TIMEOUTS: [(&str, &str, Kind); 5] = [
    ("GLOBAL_TIMEOUT", "queue", Kind::Wait),
    ("TIMEOUT_CONNECT", "connect", Kind::Period),
    ("TIMEOUT_READ_STREAMING", "first_event", Kind::Period),
    ("TIMEOUT_READ_STREAMING", "idle", Kind::Period),
    ("TIMEOUT_READ_NON_STREAMING", "reply", Kind::Period),
];

/// Each holds for all providers. With a provider's name after either of its parts, it holds for one.
const HEALTH: [(&str, &str, &str, Kind); 9] = [
    ("DISABLE", "COOLDOWN", "rests", Kind::Disables),
    ("CIRCUIT_BREAKER", "DISABLED", "breakers", Kind::Disables),
    (
        "CIRCUIT_BREAKER",
        "FAILURE_THRESHOLD",
        "breaker_failures",
        Kind::Count,
    ),
    (
        "CIRCUIT_BREAKER",
        "RECOVERY_TIMEOUT",
        "breaker_open",
        Kind::Period,
    ),
    (
        "IP_THROTTLE",
        "DETECTION_DISABLED",
        "throttle_detection",
        Kind::Disables,
    ),
    (
        "IP_THROTTLE",
        "MIN_CREDENTIALS",
        "throttle_keys",
        Kind::Count,
    ),
    ("IP_THROTTLE", "MIN_KEYS", "throttle_keys", Kind::Count),
    ("IP_THROTTLE", "COOLDOWN", "throttle_rest", Kind::Period),
    ("TRANSIENT_RETRY", "DELAY", "backoff", Kind::Wait),
];

/// The Key-Proxy's own default.
const USUAL_MODE: &str = "sequential";

#[derive(Clone, Copy)]
enum Kind {
    /// Seconds, which may be zero.
    Wait,
    /// Seconds above zero.
    Period,
    Count,
    /// A count, or null for one of zero or less, which means no limit.
    Cap,
    /// A flag that turns our setting off.
    Disables,
    Mode,
}

/// Reads variables, and remembers which.
struct Reader<'a> {
    variables: &'a Variables,
    read: BTreeSet<&'a str>,
    warnings: BTreeSet<String>,
}

/// Adds the settings to `found`, whose providers are known. Returns the variables that were read.
pub(super) fn apply<'a>(found: &mut Environment, variables: &'a Variables) -> BTreeSet<&'a str> {
    let mut reader = Reader {
        variables,
        read: BTreeSet::new(),
        warnings: BTreeSet::new(),
    };
    for (variable, setting, kind) in TIMEOUTS {
        if let Some(value) = reader.value([variable.to_owned()], kind) {
            found.timeouts.insert(setting.into(), value);
        }
    }
    for (provider, table) in &mut found.providers {
        let other = other_name(provider, table);
        let names: Vec<_> = other.into_iter().chain([provider.as_str()]).collect();
        let spellings: Vec<_> = names.iter().map(|name| name.to_uppercase()).collect();
        reader.rotation_and_cap(&spellings, table);
        reader.health(&spellings, table);
        models::filters(&mut reader, &names, table);
        models::definitions(&mut reader, &names, table, &mut found.routes);
        if let Some(other) = other {
            let target = format!("{provider}/{{*}}");
            found.routes.insert(format!("{other}/*"), target.into());
        }
    }
    if let Some(table) = found.providers.get_mut("kilocode") {
        reader.kilocode_base(table);
    }
    found.warnings.extend(reader.warnings);
    reader.read
}

/// The Key-Proxy's name for a provider, if a key was given under that name.
fn other_name(provider: &str, table: &Value) -> Option<&'static str> {
    let (other, _) = KEY_PROXY_NAMES.iter().find(|(_, ours)| *ours == provider)?;
    let prefix = format!("env:{}_", other.to_uppercase());
    let mut keys = table["keys"].as_array()?.iter().filter_map(Value::as_str);
    keys.any(|key| key.starts_with(&prefix)).then_some(other)
}

impl<'a> Reader<'a> {
    /// The name and the text of the first of the variables that is set. It overrides the others.
    fn text(&mut self, names: impl IntoIterator<Item = String>) -> Option<(&'a str, &'a str)> {
        let variables = self.variables;
        let set = names
            .into_iter()
            .filter_map(|name| variables.get_key_value(&name));
        let set: Vec<_> = set
            .map(|(name, it)| (name.as_str(), it.value.as_str()))
            .collect();
        self.read.extend(set.iter().map(|(name, _)| *name));
        set.first().copied()
    }

    fn warn(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    fn value(&mut self, names: impl IntoIterator<Item = String>, kind: Kind) -> Option<Value> {
        let (name, text) = self.text(names)?;
        // Docker's `--env-file` leaves a comment in the value.
        let word = text.split('#').next().unwrap_or(text).trim().to_lowercase();
        let value = kind.parse(&word);
        if value.is_none() {
            self.warn(format!("{name} is not used: expected {}", kind.expected()));
        }
        value
    }

    fn rotation_and_cap(&mut self, spellings: &[String], table: &mut Value) {
        let modes = spellings.iter().map(|it| format!("ROTATION_MODE_{it}"));
        let chosen = self.value(modes, Kind::Mode);
        let mode = chosen
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or(USUAL_MODE);
        let caps = |suffix: &'static str| {
            let name = move |it| format!("MAX_CONCURRENT_REQUESTS_PER_KEY_{it}{suffix}");
            spellings.iter().map(name)
        };
        let (for_mode, for_other_mode) = match mode {
            "balanced" => (caps("_BALANCED"), caps("_SEQUENTIAL")),
            _ => (caps("_SEQUENTIAL"), caps("_BALANCED")),
        };
        if let Some((name, _)) = self.text(for_other_mode) {
            self.warn(format!(
                "{name} is not used, as ROTATION_MODE doesn't choose that mode"
            ));
        }
        let cap = self.value(for_mode.chain(caps("")), Kind::Cap);
        if let Some(cap) = cap.filter(|cap| !cap.is_null()) {
            table["key_limits"] = json!({ "max_concurrent": cap });
        }
        if let Some(mode) = chosen {
            table["rotation"] = mode;
        }
    }

    fn health(&mut self, spellings: &[String], table: &mut Value) {
        for (first, second, setting, kind) in HEALTH {
            let for_one = spellings.iter().flat_map(|it| {
                [
                    format!("{first}_{second}_{it}"),
                    format!("{first}_{it}_{second}"),
                ]
            });
            if let Some(value) = self.value(for_one.chain([format!("{first}_{second}")]), kind) {
                table["health"][setting] = value;
            }
        }
    }

    /// Kilo Code's paths have no version, and the one in the Key-Proxy's docs has moved.
    fn kilocode_base(&mut self, table: &mut Value) {
        let base = self.variables.get("KILOCODE_API_BASE");
        let Some(Ok(Url {
            origin,
            path,
            query: None,
        })) = base.map(|it| Url::parse(&it.value))
        else {
            return;
        };
        let path = path.trim_end_matches('/');
        let is_old_path = path.ends_with("/api/openrouter");
        let is_kilos = ["kilo.ai", "kilocode.ai"].contains(&origin.host.trim_start_matches("api."));
        if is_old_path && is_kilos && table.get("keys").is_some() {
            self.warn("KILOCODE_API_BASE has moved, so Kilo Code's present address is used".into());
            table.as_object_mut().map(|it| it.shift_remove("base_url"));
        } else if is_old_path || path.ends_with("/api/gateway") {
            let scheme = origin.scheme();
            let url = format!("{scheme}://{}{path}/chat/completions", origin.authority);
            table["base_url"] = url.into();
            if is_old_path {
                table["format"] = "chat".into();
            }
        }
    }
}

impl Kind {
    fn parse(self, word: &str) -> Option<Value> {
        let seconds = || writer::seconds(word.parse().ok()?);
        match self {
            Self::Wait => seconds().filter(|it| units::wait::<_, Duration>(it).is_ok()),
            Self::Period => seconds().filter(|it| units::period::<_, Duration>(it).is_ok()),
            Self::Cap if word.parse::<i64>().is_ok_and(|cap| cap <= 0) => Some(Value::Null),
            Self::Count | Self::Cap => {
                let count = Value::from(word.parse::<u32>().ok()?);
                units::small_count::<_, u32>(&count)
                    .is_ok()
                    .then_some(count)
            }
            Self::Disables => match word {
                "true" | "1" | "yes" | "on" => Some(false.into()),
                "false" | "0" | "no" | "off" => Some(true.into()),
                _ => None,
            },
            Self::Mode => matches!(word, "balanced" | "sequential").then(|| word.into()),
        }
    }

    fn expected(self) -> &'static str {
        match self {
            Self::Wait | Self::Period => "a number of seconds, such as 30",
            Self::Count | Self::Cap => "a whole number, such as 3",
            Self::Disables => "true or false",
            Self::Mode => "balanced or sequential",
        }
    }
}
