//! What a provider's reply means. Retries, key health and the log all go by it.

use std::time::Duration;

use crate::wire::{Fault, FaultKind};

/// With less room than this for the answer, a prompt doesn't fit, and asking for less is no repair.
pub const USEFUL_OUTPUT: u64 = 256;

/// Providers cache prompts from about this many tokens.
pub const CACHEABLE: u64 = 1024;

/// The meaning of one attempt's end. A `wait` is the time that the provider stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Success,
    BadKey,
    NoCredit {
        wait: Option<Duration>,
    },
    /// A limit of an hour or less.
    RateLimited {
        wait: Option<Duration>,
        limit: Option<StatedLimit>,
    },
    /// Too many calls at once.
    Concurrency {
        wait: Option<Duration>,
    },
    /// A limit of more than an hour.
    QuotaUsedUp {
        wait: Option<Duration>,
        limit: Option<StatedLimit>,
    },
    /// The reply says that the limit is on the gateway's address, whatever the key.
    AddressThrottled {
        wait: Option<Duration>,
    },
    /// A 5xx, an overload, a reset, a redirect, a transient 400 or an unreadable 200.
    Transient {
        wait: Option<Duration>,
    },
    /// No connection could be made.
    Unreachable,
    Timeout,
    NoSuchModel,
    /// A refusal that looks like a bad key, no credit or a missing model, but that the request
    /// itself may have provoked. It counts against others only as evidence builds up.
    Suspected(Refusal),
    ContextOverflow {
        limit: Option<u64>,
        sent: Option<u64>,
    },
    /// Larger than the key's tier allows in one request.
    TooLargeForTier {
        limit: Option<u64>,
        sent: Option<u64>,
    },
    Repairable(NamedRepair),
    Invalid,
    ContentPolicy,
    /// The client left. Says nothing of the provider.
    Cancelled,
}

impl Verdict {
    /// Whether the error may be about something in the request that can be changed. A model that is
    /// served at another endpoint is often said not to exist.
    pub fn may_be_repaired(self) -> bool {
        matches!(
            self,
            Self::Invalid
                | Self::Repairable(_)
                | Self::NoSuchModel
                | Self::Suspected(Refusal::NoSuchModel)
        )
    }

    /// The provider is down, overloaded or out of reach.
    pub fn is_outage(self) -> bool {
        matches!(
            self,
            Self::Transient { .. } | Self::Timeout | Self::Unreachable
        )
    }

    /// Its name in logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::BadKey => "bad_key",
            Self::NoCredit { .. } => "no_credit",
            Self::RateLimited { .. } => "rate_limited",
            Self::Concurrency { .. } => "concurrency",
            Self::QuotaUsedUp { .. } => "quota_used_up",
            Self::AddressThrottled { .. } => "address_throttled",
            Self::Transient { .. } => "transient",
            Self::Unreachable => "unreachable",
            Self::Timeout => "timeout",
            Self::NoSuchModel | Self::Suspected(Refusal::NoSuchModel) => "no_such_model",
            Self::Suspected(_) => "refused",
            Self::ContextOverflow { .. } => "context_overflow",
            Self::TooLargeForTier { .. } => "too_large_for_tier",
            Self::Repairable(_) => "repairable",
            Self::Invalid => "invalid",
            Self::ContentPolicy => "content_policy",
            Self::Cancelled => "cancelled",
        }
    }
}

/// The refusal that a cooldown follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    BadKey,
    NoCredit,
    RateLimited,
    QuotaUsedUp,
    AddressThrottled,
    NoSuchModel,
}

/// A change to a refused request after which it may be accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamedRepair {
    /// Leave out signed and encrypted reasoning.
    StripReasoning,
    /// Don't end in an assistant message.
    NoPrefill,
    /// Ask for at most this much output.
    MaxTokens(u64),
    /// Don't ask for a stream's usage.
    NoStreamOptions,
    /// Don't ask for reasoning: the model has no such setting.
    NoReasoningSwitch,
}

/// A verdict, and what the client is told if no later attempt does better.
#[derive(Clone, Debug)]
pub struct Failure {
    pub verdict: Verdict,
    /// In the provider's words with its key removed, or in ours if those are about the account.
    pub fault: Fault,
}

impl Failure {
    /// Whether the client is told that the gateway's key is at fault.
    pub fn blames_key(&self) -> bool {
        match self.verdict {
            Verdict::BadKey | Verdict::NoCredit { .. } => true,
            Verdict::Suspected(_) => self.fault.kind == FaultKind::Upstream,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

/// The limit that an error names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StatedLimit {
    pub unit: Unit,
    pub window: Duration,
    pub amount: Option<u64>,
}

/// One family of a reply's rate-limit headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub unit: Unit,
    /// The window, if the header's name or the preset gives it.
    pub window: Option<Duration>,
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    /// The time from the reply until `remaining` is back at `limit`.
    pub reset: Option<Duration>,
    /// The preset says that it refills evenly until then.
    pub refills: bool,
}
