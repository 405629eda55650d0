//! What holds a request, in the config's words.

use std::sync::Arc;
use std::time::Duration;

use super::blocked::{Blocked, Cause, ScopeLevel};
use super::meter::Rate;
use crate::classify::Unit;
use crate::config::MINUTE;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WaitReason {
    /// The setting, such as `rpm`, or else a word such as `cooldown`.
    pub limit: &'static str,
    level: ScopeLevel,
    /// The provider, client or team.
    owner: Arc<str>,
    model: Option<Arc<str>>,
}

impl WaitReason {
    pub fn new(blocked: &Blocked, owner: &Arc<str>, model: Option<&Arc<str>>) -> Self {
        let limit = match blocked.cause {
            Cause::Concurrency { .. } => "max_concurrent",
            Cause::Interval(_) => "min_interval",
            Cause::Rate { unit, window, .. } => rate_name(unit, window),
            Cause::Share { unit, window, .. } => rate_name(unit, Some(window)),
            Cause::Cooldown(_) => "cooldown",
            Cause::BudgetReserved => "budget",
            _ => "queue",
        };
        Self {
            limit,
            level: blocked.level,
            owner: owner.clone(),
            model: model.cloned(),
        }
    }

    /// The pause before a target that has failed is tried again.
    pub fn backoff(provider: &Arc<str>, model: &Arc<str>) -> Self {
        Self {
            limit: "backoff",
            level: ScopeLevel::Model,
            owner: provider.clone(),
            model: Some(model.clone()),
        }
    }

    pub fn is_callers_own(&self) -> bool {
        matches!(self.level, ScopeLevel::Client | ScopeLevel::Team)
    }

    /// Whose limit it is.
    pub fn scope(&self) -> String {
        let owner = &self.owner;
        let model = self.model.as_deref().unwrap_or_default();
        match self.level {
            ScopeLevel::Client => format!("client {owner}"),
            ScopeLevel::Team => format!("team {owner}"),
            ScopeLevel::Provider => format!("provider {owner}"),
            ScopeLevel::Key | ScopeLevel::Account => format!("keys of {owner}"),
            ScopeLevel::Model => format!("model {owner}/{model}"),
            ScopeLevel::KeyModel | ScopeLevel::AccountModel => format!("keys of {owner}/{model}"),
        }
    }
}

/// A provider may also have limits that no config can set.
fn rate_name(unit: Unit, window: Option<Duration>) -> &'static str {
    let setting = window.and_then(|span| Rate::setting_name(unit, span));
    setting.unwrap_or(match (unit, window) {
        (Unit::InputTokens, Some(MINUTE)) => "itpm",
        (Unit::OutputTokens, Some(MINUTE)) => "otpm",
        (Unit::Requests, _) => "requests",
        _ => "tokens",
    })
}
