//! What about a gateway is worth an alert at this moment.

use std::sync::Arc;

use crate::classify::Refusal;
use crate::clients::Keys;
use crate::config::{Budget, Config, Live};
use crate::ledger::Ledger;
use crate::limits::{Hold, HoldCause, ScopeStatus, Time, period_end, to_usd};
use crate::pool::Admission;

/// The part of a budget at which its first alert is due.
const NEARLY_SPENT: f64 = 0.8;

/// The parts of a gateway that alerts are about.
pub struct Watched {
    pub config: Arc<Live>,
    pub admission: Arc<Admission>,
    pub keys: Arc<Keys>,
    pub ledger: Arc<Ledger>,
}

pub(super) struct Condition {
    /// The same for as long as the condition lasts, and on every gateway that sees it.
    pub id: String,
    pub text: String,
    pub kind: ConditionKind,
}

#[derive(Clone, Copy)]
pub(super) enum ConditionKind {
    /// It holds until the budget starts again.
    Budget(Time),
    /// It counts only once it has lasted. Without failing calls, the breaker only awaits one.
    Breaker {
        is_failing: bool,
    },
    /// It concerns this gateway alone.
    Local,
    Other,
}

impl Watched {
    pub(super) fn conditions(&self, config: &Config, now: Time) -> Vec<Condition> {
        let mut found = Vec::new();
        for provider in &config.providers {
            let Some(status) = self.admission.status(&provider.name) else {
                continue;
            };
            let name = format!("provider `{}`", provider.name);
            found.extend(of_scope(&name, &status.standing, true, now));
            for key in &status.keys {
                found.extend(of_scope(
                    &format!("key `{}` of the {name}", key.name),
                    key,
                    false,
                    now,
                ));
            }
        }
        let keys = self.keys.all();
        let teams = self.keys.teams();
        let clients = keys.iter().filter(|key| !key.is_revoked());
        let clients = clients.map(|key| ("client", &key.client, &key.limits));
        let teams = teams
            .iter()
            .map(|team| ("team", &team.client, &team.limits));
        for (kind, client, limits) in clients.chain(teams) {
            if let Some(budget) = client.terms.budget {
                let spent = to_usd(limits.spent(budget.per, now));
                found.extend(of_budget(
                    &format!("{kind} `{}`", client.name),
                    budget,
                    spent,
                    now,
                ));
            }
        }
        found.extend(self.of_process());
        found
    }

    fn of_process(&self) -> impl Iterator<Item = Condition> {
        let reload = self.config.reload_log().last.and_then(|last| last.error);
        let reload = reload.map(|error| Condition {
            text: format!("The config wasn't reloaded, and the old one is still in use: {error}"),
            id: format!("reload {error}"),
            kind: ConditionKind::Other,
        });
        let ledger = self.ledger.health().error.map(|error| Condition {
            id: "ledger".into(),
            text: format!("The ledger isn't being written: {error}"),
            kind: ConditionKind::Local,
        });
        reload.into_iter().chain(ledger)
    }
}

/// A key's breakers are left out: they come of refusals that may be one request's doing.
fn of_scope(name: &str, status: &ScopeStatus, has_breakers: bool, now: Time) -> Vec<Condition> {
    let holds = status.holds.iter();
    let holds = holds.filter(|hold| has_breakers || hold.cause != HoldCause::BreakerOpen);
    let budget = status.budget.and_then(|it| {
        let budget = Budget {
            usd: it.usd,
            per: it.per,
        };
        of_budget(name, budget, it.spent_usd, now)
    });
    holds
        .filter_map(|hold| of_hold(name, hold))
        .chain(budget)
        .collect()
}

fn of_hold(name: &str, hold: &Hold) -> Option<Condition> {
    let model = hold
        .model
        .as_ref()
        .map(|model| format!(" for the model `{model}`"));
    let model = model.unwrap_or_default();
    let (what, kind) = match hold.cause {
        HoldCause::Refused(Refusal::BadKey) => ("is rejected", ConditionKind::Other),
        HoldCause::Refused(Refusal::NoCredit) => ("is out of credit", ConditionKind::Other),
        HoldCause::BreakerOpen => {
            let is_failing = hold.ends_in_ms > 0;
            (
                "keeps failing, and its breaker stays open",
                ConditionKind::Breaker { is_failing },
            )
        }
        HoldCause::Refused(_) => return None,
    };
    let text = format!("The {name} {what}{model}.");
    Some(Condition {
        id: text.clone(),
        text,
        kind,
    })
}

fn of_budget(name: &str, budget: Budget, spent: f64, now: Time) -> Option<Condition> {
    let what = match spent {
        _ if spent >= budget.usd => "has spent",
        _ if spent >= budget.usd * NEARLY_SPENT => "has used 80% of",
        _ => return None,
    };
    let renews = period_end(budget.per, now);
    let text = format!("The {name} {what} its budget of {budget}");
    let period = (renews != Time::NEVER).then(|| renews.unix_second());
    Some(Condition {
        id: format!("{text} {period:?}"),
        text: format!("{text}: ${spent:.2} so far."),
        kind: ConditionKind::Budget(renews),
    })
}
