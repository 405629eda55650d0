//! Whether a provider can serve, going by the cooldowns, breakers and budgets of it and its keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::classify::Refusal;
use crate::limits::{Availability, HoldCause, ProviderStatus, ScopeStatus};

/// In milliseconds: the wait for a budget that never starts again.
const FOR_GOOD: u64 = u64::MAX;

#[derive(Serialize, Deserialize)]
pub struct ProviderSummary {
    #[serde(flatten)]
    pub status: ProviderStatus,
    /// What it can't serve now. Empty if it can serve every model.
    #[serde(default)]
    pub outages: Vec<Outage>,
}

#[derive(Serialize, Deserialize)]
pub struct Outage {
    /// `None`: every model.
    pub model: Option<Arc<str>>,
    /// When a request may be sent again. `None` if an operator must switch something on, or raise
    /// a budget.
    pub ends_in_ms: Option<u64>,
}

impl From<ProviderStatus> for ProviderSummary {
    /// A provider isn't ready unless some key is.
    fn from(mut status: ProviderStatus) -> Self {
        let outages = outages(&status);
        let has_key = |state| status.keys.iter().any(|key| key.state == state);
        let is_full = has_key(Availability::Full) && !has_key(Availability::Ready);
        let state = &mut status.standing.state;
        match *state {
            Availability::Ready if is_full => *state = Availability::Full,
            Availability::Ready if !outages.is_empty() => *state = Availability::Resting,
            _ => {}
        }
        Self { status, outages }
    }
}

fn outages(provider: &ProviderStatus) -> Vec<Outage> {
    let is_on = |scope: &&ScopeStatus| scope.state != Availability::Off;
    let keys: Vec<_> = provider.keys.iter().filter(is_on).collect();
    let Some(first_key) = keys.first().filter(|_| is_on(&&provider.standing)) else {
        return vec![Outage {
            model: None,
            ends_in_ms: None,
        }];
    };
    let outage = |model: Option<&Arc<str>>| {
        let first_key_back = keys.iter().map(|key| held_for(key, model)).min().flatten();
        let ends_in_ms = held_for(&provider.standing, model).max(first_key_back)?;
        Some(Outage {
            model: model.cloned(),
            ends_in_ms: (ends_in_ms < FOR_GOOD).then_some(ends_in_ms),
        })
    };
    if let Some(whole) = outage(None) {
        return vec![whole];
    }
    // A model that no key can serve is held at each key that isn't held for every model.
    let witness = keys.iter().find(|key| held_for(key, None).is_none());
    let holds = provider
        .standing
        .holds
        .iter()
        .chain(&witness.unwrap_or(first_key).holds);
    let models: BTreeSet<_> = holds.filter_map(|hold| hold.model.as_ref()).collect();
    models
        .into_iter()
        .filter_map(|model| outage(Some(model)))
        .collect()
}

/// For how many milliseconds `scope` takes no call for `model`, or for any model if that is `None`.
/// A mistyped model name says nothing against a provider.
fn held_for(scope: &ScopeStatus, model: Option<&Arc<str>>) -> Option<u64> {
    let holds = scope.holds.iter().filter(|hold| {
        let applies = hold.model.is_none() || hold.model.as_ref() == model;
        applies && hold.cause != HoldCause::Refused(Refusal::NoSuchModel)
    });
    let spent = scope.budget.filter(|budget| budget.is_spent());
    let renewal = spent.map(|budget| budget.renews_in_ms.unwrap_or(FOR_GOOD));
    holds.map(|hold| hold.ends_in_ms).chain(renewal).max()
}
