//! A table of the source. A field is taken out once it is understood, and otherwise stays.

use serde_json::Value;

use crate::config::error::shown;
use crate::config::schema::Table;
use crate::config::writer;

/// A year, the most that a config takes.
const MAX_SECONDS: f64 = 365.0 * 24.0 * 3600.0;
const MAX_COUNT: f64 = 1e15;

pub(super) struct Fields {
    /// What stands before a field's name in a report, such as `router_settings.`.
    prefix: String,
    table: Table,
}

impl Fields {
    pub fn new(prefix: &str, mut table: Table) -> Self {
        table.retain(|_, value| !value.is_null());
        Self {
            prefix: prefix.to_owned(),
            table,
        }
    }

    pub fn into_table(self) -> Table {
        self.table
    }

    /// The full names of the fields that are left.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.table
            .keys()
            .map(|name| format!("{}{}", self.prefix, shown(name)))
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Value> {
        self.table.get_mut(name)
    }

    /// Takes the field if `read` understands it.
    pub fn take<T>(&mut self, name: &str, read: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let value = read(self.table.get(name)?)?;
        self.table.shift_remove(name);
        Some(value)
    }

    pub fn table(&mut self, name: &str) -> Self {
        let table = self.take(name, |it| it.as_object().cloned());
        Self::new(
            &format!("{}{name}.", self.prefix),
            table.unwrap_or_default(),
        )
    }

    pub fn list(&mut self, name: &str) -> Vec<Value> {
        self.take(name, |it| it.as_array().cloned())
            .unwrap_or_default()
    }

    /// `None` also for a blank one.
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name, text).filter(|text| !text.is_empty())
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.take(name, |it| text(it)?.to_lowercase().parse().ok())
    }

    pub fn number(&mut self, name: &str) -> Option<f64> {
        self.take(name, |it| number(it, 0.0, MAX_COUNT))
    }

    pub fn count(&mut self, name: &str) -> Option<u64> {
        self.take(name, |it| {
            number(it, 1.0, MAX_COUNT).map(|count| count as u64)
        })
    }

    /// From seconds.
    pub fn duration(&mut self, name: &str) -> Option<Value> {
        self.take(name, |it| writer::seconds(number(it, 0.001, MAX_SECONDS)?))
    }
}

/// YAML reads a name such as `3.5` as a number.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn number(value: &Value, least: f64, most: f64) -> Option<f64> {
    let number = text(value)?.replace('_', "").parse().ok()?;
    (least..=most).contains(&number).then_some(number)
}

/// The variable that `os.environ/NAME` or `${NAME}` names.
pub(super) fn variable(text: &str) -> Option<&str> {
    let braced = || text.strip_prefix("${")?.strip_suffix('}');
    let name = text.strip_prefix("os.environ/").or_else(braced)?;
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_name && !name.is_empty()).then_some(name)
}

/// Whether a value has a part that is named or looks like a secret, or that refers to a variable.
pub(super) fn may_be_secret(value: &Value) -> bool {
    let is_telling = |name: &str| {
        let words = ["auth", "key", "password", "secret", "token"];
        words.iter().any(|word| name.to_lowercase().contains(word))
    };
    match value {
        Value::String(text) if text.contains("://") && text.contains(['@', '?']) => true,
        Value::String(text) => {
            variable(text).is_some() || shown(text) != text.escape_debug().to_string()
        }
        Value::Array(items) => items.iter().any(may_be_secret),
        Value::Object(table) => table
            .iter()
            .any(|(name, it)| (it.is_string() && is_telling(name)) || may_be_secret(it)),
        _ => false,
    }
}
