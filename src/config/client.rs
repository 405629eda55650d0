//! A client, and what it may do. Teams have the same terms, wherever either is made.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::label::label;
use super::units::dollars;
use super::{Class, Glob, Limits, reader};

#[derive(Debug)]
pub struct Client {
    pub name: Arc<str>,
    pub terms: Terms,
    /// The Unix second from which its key is refused.
    pub expires: Option<i64>,
}

/// A client's terms are stored as JSON, so a change must still read what was written before.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    /// The models that it may ask for. `None` allows all.
    pub models: Option<Vec<Glob>>,
    pub limits: Limits,
    pub budget: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub team: Option<Arc<str>>,
}

/// A `[clients.NAME]` table, as it is written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ClientFile {
    pub key: Option<String>,
    pub key_sha256: Option<String>,
    pub models: Option<Vec<Glob>>,
    pub limits: Limits,
    pub budget: Option<Budget>,
    pub class: Option<Class>,
    pub team: Option<Arc<str>>,
    pub expires: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(deserialize_with = "dollars")]
    pub usd: f64,
    #[serde(default)]
    pub per: BudgetPeriod,
}

/// A period of the calendar, in UTC. Weeks start on Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BudgetPeriod {
    Day,
    Week,
    #[default]
    Month,
    /// Never starts again.
    Total,
}

impl Client {
    /// Reads a name and terms that come from elsewhere, by the rules of the config file.
    pub fn read(name: &str, terms: &Value, expires: Option<i64>) -> Result<Self, String> {
        let read = || {
            Ok(Self {
                name: label(name)?,
                terms: reader::read(terms)?,
                expires,
            })
        };
        read().map_err(|problem: super::error::Problem| problem.with_path())
    }

    /// Whether these terms are sure to allow every request that `other`'s do.
    pub fn allows_all_of(&self, other: &Self) -> bool {
        /// `None` is no bound.
        fn is_looser<T: PartialOrd>(own: Option<T>, other: Option<T>) -> bool {
            own.is_none_or(|own| other.is_some_and(|other| own >= other))
        }
        let (own, others) = (&self.terms, &other.terms);
        let allows_models = own.models.as_ref().is_none_or(|own| {
            let is_listed = |glob: &Glob| own.iter().any(|it| it.0 == glob.0);
            others
                .models
                .as_ref()
                .is_some_and(|it| it.iter().all(is_listed))
        });
        let allows_spend = own.budget.is_none_or(|own| {
            others
                .budget
                .is_some_and(|it| it.per == own.per && it.usd <= own.usd)
        });
        let mut rates = own.limits.rates().zip(others.limits.rates());
        allows_models
            && allows_spend
            && rates.all(|(own, other)| is_looser(own.limit, other.limit))
            && is_looser(own.limits.max_concurrent, others.limits.max_concurrent)
            && own.limits.min_interval <= others.limits.min_interval
            && is_looser(self.expires, other.expires)
            && (own.team.is_none() || own.team == others.team)
    }

    pub fn may_use(&self, model: &str) -> bool {
        let globs = self.terms.models.as_ref();
        globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(model)))
    }
}

impl std::fmt::Display for Budget {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let per = match self.per {
            BudgetPeriod::Day => "a day",
            BudgetPeriod::Week => "a week",
            BudgetPeriod::Month => "a month",
            BudgetPeriod::Total => "in total",
        };
        write!(out, "${} {per}", self.usd)
    }
}

/// The Unix second of a time with its offset, or of the start of a date in UTC.
pub fn unix_second(text: &str) -> Option<i64> {
    let text = text.trim();
    let time = text
        .parse::<Timestamp>()
        .or_else(|_| format!("{text}T00:00:00Z").parse());
    time.ok().map(Timestamp::as_second)
}
