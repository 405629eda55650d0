//! How a provider and its keys stand, as the admin API gives it and `keyweir status` reads it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::blocked::{Blocked, LimitSource};
use super::time::Time;
use crate::classify::{Refusal, Unit};
use crate::config::BudgetPeriod;

#[derive(Debug, Serialize, Deserialize)]
pub struct ProviderStatus {
    #[serde(flatten)]
    pub standing: ScopeStatus,
    pub keys: Vec<ScopeStatus>,
    #[serde(skip)]
    pub lines: Vec<QueueStatus>,
}

/// The status of a provider as a whole, or of one key.
#[derive(Debug, Serialize, Deserialize)]
pub struct ScopeStatus {
    pub name: Arc<str>,
    pub state: Availability,
    pub in_flight: u64,
    pub holds: Vec<Hold>,
    pub limits: Vec<Headroom>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BudgetStatus {
    pub usd: f64,
    pub per: BudgetPeriod,
    pub spent_usd: f64,
    /// `None` for a budget that never starts again.
    pub renews_in_ms: Option<u64>,
}

impl BudgetStatus {
    pub fn is_spent(&self) -> bool {
        self.spent_usd >= self.usd
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    Ready,
    /// Nothing is left of some limit, or of the budget.
    Full,
    /// There is a cooldown or an open breaker, perhaps for one model only.
    Resting,
    Off,
}

impl Availability {
    pub const ALL: [Self; 4] = [Self::Ready, Self::Full, Self::Resting, Self::Off];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Full => "full",
            Self::Resting => "resting",
            Self::Off => "off",
        }
    }
}

/// A cooldown or an open breaker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    /// `None`: every model.
    pub model: Option<Arc<str>>,
    pub cause: HoldCause,
    /// Zero once it only awaits a call that succeeds.
    pub ends_in_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldCause {
    BreakerOpen,
    #[serde(untagged)]
    Refused(Refusal),
}

impl HoldCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::BreakerOpen => "breaker_open",
            Self::Refused(Refusal::BadKey) => "bad_key",
            Self::Refused(Refusal::NoCredit) => "no_credit",
            Self::Refused(Refusal::RateLimited) => "rate_limited",
            Self::Refused(Refusal::QuotaUsedUp) => "quota_used_up",
            Self::Refused(Refusal::AddressThrottled) => "address_throttled",
            Self::Refused(Refusal::NoSuchModel) => "no_such_model",
        }
    }
}

/// What is left of one limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Headroom {
    /// `None`: all models together.
    pub model: Option<Arc<str>>,
    /// Set if the limit is shared by the keys of this account.
    pub account: Option<Arc<str>>,
    pub unit: Measure,
    pub window_seconds: Option<u64>,
    pub limit: Option<u64>,
    pub remaining: u64,
    /// When some of what is used comes back.
    pub returns_in_ms: Option<u64>,
    pub source: LimitSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Concurrent,
    #[serde(untagged)]
    Rate(Unit),
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Concurrent => "concurrent",
            Self::Rate(Unit::Requests) => "requests",
            Self::Rate(Unit::Tokens) => "tokens",
            Self::Rate(Unit::InputTokens) => "input_tokens",
            Self::Rate(Unit::OutputTokens) => "output_tokens",
        }
    }
}

/// The requests that wait for one model.
#[derive(Debug)]
pub struct QueueStatus {
    pub model: Arc<str>,
    pub waiting: usize,
    /// What the first of them waits for.
    pub blocked: Option<Blocked>,
}

impl ScopeStatus {
    pub fn new(name: &Arc<str>, in_flight: u64) -> Self {
        let holds = Default::default();
        let limits = Default::default();
        Self {
            name: name.clone(),
            state: Availability::Ready,
            in_flight,
            holds,
            limits,
            budget: None,
        }
    }

    /// Sums up the holds and limits. A mistyped model name says nothing against a key.
    pub fn judge(&mut self, off: bool) {
        let tells = |hold: &Hold| hold.cause != HoldCause::Refused(Refusal::NoSuchModel);
        self.state = if off {
            Availability::Off
        } else if self.holds.iter().any(tells) {
            Availability::Resting
        } else if self.limits.iter().any(|limit| limit.remaining == 0)
            || self.budget.is_some_and(|it| it.is_spent())
        {
            Availability::Full
        } else {
            Availability::Ready
        };
    }
}

impl Hold {
    pub fn new(cause: HoldCause, until: Time, now: Time) -> Self {
        Self {
            model: None,
            cause,
            ends_in_ms: until.millis_after(now).unwrap_or(0),
        }
    }
}

impl Headroom {
    pub fn new(
        unit: Measure,
        window: Option<Duration>,
        limit: Option<u64>,
        remaining: u64,
        source: LimitSource,
    ) -> Self {
        let window_seconds = window.map(|window| window.as_secs());
        let model = Default::default();
        let account = Default::default();
        let returns_in_ms = Default::default();
        Self {
            model,
            account,
            unit,
            window_seconds,
            limit,
            remaining,
            returns_in_ms,
            source,
        }
    }
}
