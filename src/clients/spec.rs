//! Reading what an operator asks of a key or a team.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::config::{Client, Terms, unix_second};

const TEAM_FIELDS: &[&str] = &["name", "models", "limits", "budget", "class"];
const KEY_FIELDS: &[&str] = &[
    "name", "expires", "models", "limits", "budget", "class", "team",
];

/// What a new key is to be.
#[derive(Debug, Deserialize)]
pub struct KeySpec {
    pub name: String,
    /// A date, a time with its offset, or a span from now such as `30d` or `12h`.
    pub expires: Option<String>,
    /// As in `[clients]`.
    #[serde(flatten)]
    pub terms: Map<String, Value>,
}

/// A change to a key, as a JSON merge patch: a field that is left out stays, and a null removes it.
#[derive(Debug, Deserialize)]
pub struct KeyPatch {
    pub name: String,
    #[serde(default, deserialize_with = "present")]
    pub expires: Option<Option<String>>,
    #[serde(flatten)]
    pub terms: Map<String, Value>,
}

/// A new team's terms, or a change to them in the manner of a [`KeyPatch`].
#[derive(Debug, Deserialize)]
pub struct TeamSpec {
    pub name: String,
    #[serde(flatten)]
    pub terms: Map<String, Value>,
}

impl From<KeySpec> for KeyPatch {
    fn from(spec: KeySpec) -> Self {
        Self {
            name: spec.name,
            expires: Some(spec.expires),
            terms: spec.terms,
        }
    }
}

impl KeyPatch {
    /// What becomes of a key that has these `terms` and `expires` then.
    pub(super) fn apply(
        &self,
        terms: &Terms,
        expires: Option<i64>,
        now: i64,
    ) -> Result<Client, String> {
        let expires = match &self.expires {
            None => expires,
            Some(Some(text)) if !text.trim().is_empty() => Some(expiry(text, now)?),
            Some(_) => None,
        };
        let terms = patched(terms, &self.terms, KEY_FIELDS)?;
        Client::read(self.name.trim(), &terms, expires)
    }
}

impl TeamSpec {
    pub(super) fn apply(&self, terms: &Terms) -> Result<Terms, String> {
        let terms = patched(terms, &self.terms, TEAM_FIELDS)?;
        Ok(Client::read(self.name.trim(), &terms, None)?.terms)
    }
}

fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(from).map(Some)
}

fn patched(terms: &Terms, patch: &Map<String, Value>, known: &[&str]) -> Result<Value, String> {
    if let Some(field) = patch.keys().find(|field| !known.contains(&field.as_str())) {
        let known = known.join(", ");
        return Err(format!("unknown field {field:?}; use one of: {known}"));
    }
    let mut fields = Map::new();
    merge(&mut fields, json!(terms).as_object().unwrap_or(&Map::new()));
    merge(&mut fields, patch);
    Ok(Value::Object(fields))
}

fn merge(fields: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, value) in patch {
        match (fields.remove(name), value) {
            (_, Value::Null) => {}
            (old, Value::Object(inner_patch)) => {
                let mut inner = old
                    .and_then(|it| it.as_object().cloned())
                    .unwrap_or_default();
                merge(&mut inner, inner_patch);
                fields.insert(name.clone(), inner.into());
            }
            _ => _ = fields.insert(name.clone(), value.clone()),
        }
    }
}

/// The seconds of a span such as `30d` or `12h`.
fn seconds(text: &str) -> Option<i64> {
    let span = text.trim().to_lowercase();
    let days = span
        .strip_suffix('d')
        .and_then(|days| days.trim().parse::<i32>().ok());
    let seconds = days.map(|days| i64::from(days) * 24 * 60 * 60);
    seconds.or_else(|| Some(span.parse::<SignedDuration>().ok()?.as_secs()))
}

fn expiry(text: &str, now: i64) -> Result<i64, String> {
    match unix_second(text).or_else(|| now.checked_add(seconds(text)?)) {
        Some(second) if second <= now => Err("expires: that time has passed".into()),
        Some(second) if Timestamp::from_second(second).is_ok() => Ok(second),
        _ => Err(
            "expires: expected a span such as 30d or 12h, a date such as 2030-01-31, or a \
                  time such as 2030-01-31T18:00:00Z"
                .into(),
        ),
    }
}

/// The Unix second at which an overlap that begins in the second `now` has run its full length.
pub(super) fn overlap_end(text: Option<&str>, now: i64) -> Result<i64, String> {
    let text = text.map(str::trim).filter(|it| !matches!(*it, "" | "0"));
    let end = match text.map_or(Some(0), seconds) {
        Some(0) => Some(now),
        Some(span @ 1..) => span.checked_add(now + 1),
        _ => None,
    };
    end.filter(|end| Timestamp::from_second(*end).is_ok())
        .ok_or_else(|| "overlap: expected a span such as 10m, 1h or 7d".into())
}
