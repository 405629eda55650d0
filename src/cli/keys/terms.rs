//! The flags and the columns that keys and teams have in common.

use clap::Args;
use serde_json::{Map, Value, json};

use crate::cli::CommandResult;
use crate::clients::Standing;
use crate::config::Limits;

#[derive(Args)]
pub struct TermFlags {
    /// The models that it may ask for, such as smart,groq/* [at first: all]
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    models: Option<Vec<String>>,
    /// What it may spend, in US dollars
    #[arg(long, value_name = "USD", value_parser = dollars)]
    budget: Option<f64>,
    /// The budget's period: day, week, month or total [at first: month]
    #[arg(long, value_name = "PERIOD")]
    per: Option<String>,
    /// Its place in a queue: interactive, normal or batch [at first: its team's, or normal]
    #[arg(long)]
    class: Option<String>,
    /// Requests per minute
    #[arg(long, value_name = "COUNT")]
    rpm: Option<u64>,
    /// Tokens per minute
    #[arg(long, value_name = "COUNT")]
    tpm: Option<u64>,
    /// Requests per hour
    #[arg(long, value_name = "COUNT")]
    rph: Option<u64>,
    /// Requests per day
    #[arg(long, value_name = "COUNT")]
    rpd: Option<u64>,
    /// Tokens per day
    #[arg(long, value_name = "COUNT")]
    tpd: Option<u64>,
    /// Requests per month
    #[arg(long, value_name = "COUNT")]
    rpmo: Option<u64>,
    /// Requests at once
    #[arg(long, value_name = "COUNT")]
    max_concurrent: Option<u64>,
    /// The least time between two requests, such as 500ms
    #[arg(long, value_name = "DURATION")]
    min_interval: Option<String>,
}

#[derive(Args)]
pub struct Unset {
    /// The terms to remove, by their flags' names, such as budget,rpm
    #[arg(long, value_name = "TERMS", value_delimiter = ',')]
    unset: Vec<String>,
}

impl TermFlags {
    /// The terms of something new.
    pub fn terms(self) -> CommandResult<Map<String, Value>> {
        if self.per.is_some() && self.budget.is_none() {
            return Err("--per is the period of a budget; give --budget too".into());
        }
        Ok(self.changes())
    }

    /// The terms that were given, as the admin API takes them.
    pub fn changes(self) -> Map<String, Value> {
        let limits = json!({
            "rpm": self.rpm, "tpm": self.tpm, "rph": self.rph,
            "rpd": self.rpd, "tpd": self.tpd, "rpmo": self.rpmo,
            "max_concurrent": self.max_concurrent, "min_interval": self.min_interval,
        });
        // As text, since JSON has no number for what `inf` or `nan` would give.
        let usd = self.budget.map(|usd| match usd.is_finite() {
            true => json!(usd),
            false => json!(usd.to_string()),
        });
        let budget = json!({ "usd": usd, "per": self.per });
        let [limits, budget] =
            [limits, budget].map(|it| Some(given(it)).filter(|it| !it.is_empty()));
        given(json!({
            "models": self.models, "limits": limits, "budget": budget, "class": self.class,
        }))
    }
}

impl Unset {
    /// Adds the removals to `changes`. `others` are the terms that can go, beside the shared ones.
    pub fn add_to(
        self,
        mut changes: Map<String, Value>,
        others: &[&str],
    ) -> CommandResult<Map<String, Value>> {
        let terms = [&["models", "budget", "class"], others].concat();
        let limits = Limits::NONE.rates().map(|rate| rate.name);
        let limits: Vec<_> = limits.chain(["max_concurrent", "min_interval"]).collect();
        for written in self.unset {
            let name = written.trim().replace('-', "_");
            let fields = if terms.contains(&name.as_str()) {
                Some(&mut changes)
            } else if limits.contains(&name.as_str()) {
                changes.entry("limits").or_insert(json!({})).as_object_mut()
            } else {
                None
            };
            let Some(fields) = fields else {
                let known = [terms, limits].concat().join(", ").replace('_', "-");
                return Err(
                    format!("--unset: unknown term {written:?}; use one of: {known}").into(),
                );
            };
            if fields
                .insert(name, Value::Null)
                .is_some_and(|it| !it.is_null())
            {
                return Err(format!("{written:?} is both set and unset; keep one").into());
            }
        }
        if changes.is_empty() {
            return Err("nothing to change; give a term such as --budget, or --unset".into());
        }
        Ok(changes)
    }
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .trim_start_matches('$')
        .parse()
        .map_err(|_| "expected dollars, such as 50 or 7.50")
}

/// The fields of an object that aren't null.
fn given(object: Value) -> Map<String, Value> {
    let Value::Object(fields) = object else {
        return Map::new();
    };
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .collect()
}

pub const HEAD: [&str; 5] = ["SPENT", "BUDGET", "LIMITS", "MODELS", "CLASS"];

/// The cells under [`HEAD`].
pub fn cells(
    Standing {
        terms, spent_usd, ..
    }: &Standing,
) -> [String; 5] {
    let limits = given(json!(terms.limits)).into_iter();
    let limits: Vec<_> = limits
        .map(|(name, value)| format!("{name}={value}").replace('"', ""))
        .collect();
    let models = terms.models.as_ref().map(|globs| {
        let patterns = globs.iter().map(|glob| glob.0.escape_debug().to_string());
        patterns.collect::<Vec<_>>().join(",")
    });
    [
        format!("${spent_usd:.4}"),
        or(terms.budget, "none"),
        or((!limits.is_empty()).then(|| limits.join(",")), "none"),
        or(models, "all"),
        or(terms.class.map(|class| class.name()), "-"),
    ]
}

pub fn or(text: Option<impl ToString>, otherwise: &str) -> String {
    text.map_or_else(|| otherwise.into(), |text| text.to_string())
}
