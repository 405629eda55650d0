//! What an import leaves to the user: secrets to move into variables, and what wasn't carried.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::fields::{Fields, variable};
use crate::config::context::Variables;
use crate::config::schema::Table;

/// What to do about a setting that isn't carried, by a part of its name.
const ADVICE: [(&str, &str); 13] = [
    (
        "environment_variables.",
        "set it in the environment or in .env",
    ),
    (
        "database_url",
        "make callers' keys again, with `keyweir keys create`",
    ),
    ("redis_", "see [fleet]"),
    (
        "max_budget",
        "set `budget` on a client, a team or a provider",
    ),
    ("callback", "see docs/metrics.md"),
    (
        "retries",
        "keyweir retries by itself, up to a route's `max_attempts`",
    ),
    (
        "retry_",
        "keyweir retries by itself, up to a route's `max_attempts`",
    ),
    (
        "cooldown",
        "keyweir follows the provider's own times; see `health`",
    ),
    ("allowed_fails", "see `health`"),
    (
        "drop_params",
        "keyweir drops hints that a model lacks, and nothing else",
    ),
    (
        "pre_call_checks",
        "keyweir always checks limits and context windows",
    ),
    (
        "api_version",
        "keyweir calls Azure's v1 API, which has no dated versions",
    ),
    (
        "aws_role_name",
        "name the role in an AWS profile, and use `aws.profile`",
    ),
];

pub(super) struct Report<'a> {
    variables: &'a Variables,
    /// The source as text, so that a new variable gets no name that it uses.
    source: String,
    /// The new variable for each secret.
    moved: HashMap<String, String>,
    to_set: Vec<String>,
    /// Each difference, with the model groups that it concerns.
    differences: BTreeMap<String, Vec<String>>,
}

impl<'a> Report<'a> {
    pub fn new(variables: &'a Variables, source: &Table) -> Self {
        Self {
            variables,
            source: Value::from(source.clone()).to_string(),
            moved: HashMap::new(),
            to_set: Vec::new(),
            differences: BTreeMap::new(),
        }
    }

    /// `group` is empty for a setting of the whole config.
    pub fn differs(&mut self, what: impl Into<String>, group: &str) {
        let groups = self.differences.entry(what.into()).or_default();
        if !group.is_empty() && !groups.iter().any(|it| it == group) {
            groups.push(group.to_owned());
        }
    }

    pub fn left_over(&mut self, fields: Fields, group: &str) {
        for name in fields.names() {
            match ADVICE.iter().find(|(part, _)| name.contains(part)) {
                Some((_, advice)) => self.differs(format!("{name}: {advice}"), group),
                None => self.differs(name, group),
            }
        }
    }

    /// A reference for the secret `text`, which stands at `place`. One that is written out gets a
    /// new variable, named after `owner`.
    pub fn secret(&mut self, text: &str, owner: &str, place: &str) -> String {
        if let Some(name) = variable(text).or(self.moved.get(text).map(String::as_str)) {
            return format!("env:{name}");
        }
        let stem = owner
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut number = self.moved.len();
        let name = loop {
            number += 1;
            let name = format!("LITELLM_{stem}_{number}");
            if !self.source.contains(&name) {
                break name;
            }
        };
        self.to_set.push(format!("  {name}: the value of {place}"));
        self.moved.insert(text.to_owned(), name.clone());
        format!("env:{name}")
    }

    /// The value of a variable that is set here.
    pub fn value_of(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|it| it.value.as_str())
    }

    /// A reference to the first of the variables that is set here, or that the source sets.
    pub fn first_set(&self, names: &[&str]) -> Option<String> {
        let in_source = |name: &str| self.source.contains(&format!("\"{name}\":"));
        let name = names
            .iter()
            .find(|it| self.variables.contains_key(**it) || in_source(it))?;
        Some(format!("env:{name}"))
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.to_set.is_empty() {
            lines.push("No secret was copied. Set these in the environment or in .env:".to_owned());
            lines.extend(self.to_set.iter().cloned());
        }
        if !self.differences.is_empty() {
            lines.push("Not carried, or changed:".to_owned());
        }
        lines.extend(
            self.differences
                .iter()
                .map(|(what, groups)| match groups.is_empty() {
                    true => format!("  {what}"),
                    false => format!("  {what} (in {})", groups.join(", ")),
                }),
        );
        lines
            .iter()
            .map(|line| line.replace(char::is_control, " "))
            .collect()
    }
}
