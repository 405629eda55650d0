//! Why a request can't go now, and when that may change.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::classify::{Refusal, Unit};

/// What a limit or a cooldown applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScopeLevel {
    Provider,
    Model,
    Key,
    KeyModel,
    /// The keys that share a quota. A key that names no account is one by itself.
    Account,
    AccountModel,
    Client,
    Team,
}

/// Where a limit is known from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitSource {
    Config,
    Headers,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Concurrency {
        limit: u64,
        source: LimitSource,
    },
    Interval(Duration),
    Rate {
        unit: Unit,
        window: Option<Duration>,
        limit: Option<u64>,
        source: LimitSource,
    },
    /// The caller has had its share of a limit, and the rest is kept for others. They may go ahead.
    Share {
        unit: Unit,
        window: Duration,
        limit: u64,
    },
    Cooldown(Refusal),
    /// Other requests came first.
    Turn,
    /// There seems to be room, and the arbiter is being asked for it. The answer comes soon.
    Claiming,
    BudgetSpent,
    /// What is left of the budget may be needed by calls in flight.
    BudgetReserved,
    BreakerOpen {
        /// A probe is in flight, and even a request with nowhere else to go must leave it at that.
        probing: bool,
    },
    /// The prompt has more tokens than are ever taken at once.
    TooLarge {
        limit: u64,
    },
    /// Every key has refused this very request.
    NoKeyLeft,
    /// So many other models have counts that this one's can't be kept.
    TooManyModels,
    /// An operator has taken the provider or key out of use.
    SwitchedOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub cause: Cause,
    pub level: ScopeLevel,
    /// When there will be room, if nothing else happens.
    pub until: Time,
    /// No call in flight can end the block sooner.
    pub firm: bool,
    /// Until then, only an event can make room for a request larger than `room`.
    pub recheck: Time,
    /// A key was passed over that is only suspected of being bad, and may have room.
    pub skipped_key: bool,
    /// A request of so many tokens would not be blocked.
    pub room: u64,
    /// How long the requests ahead will take to leave, once the block has ended.
    pub backlog: Duration,
}

impl Blocked {
    pub fn until(until: Time, cause: Cause) -> Self {
        Self {
            cause,
            level: ScopeLevel::Provider,
            until,
            firm: true,
            recheck: until,
            skipped_key: false,
            room: 0,
            backlog: Duration::ZERO,
        }
    }

    /// A block that ends when some other call moves on.
    pub fn busy(cause: Cause) -> Self {
        Self {
            firm: false,
            ..Self::until(Time::NEVER, cause)
        }
    }

    pub fn too_large(limit: u64, until: Time) -> Self {
        Self {
            room: limit,
            ..Self::until(until, Cause::TooLarge { limit })
        }
    }

    /// Whether waiting can end the block. Nothing waits for what is broken or can't fit.
    pub fn is_waitable(&self) -> bool {
        !matches!(
            self.cause,
            Cause::Cooldown(Refusal::BadKey | Refusal::NoCredit | Refusal::NoSuchModel)
                | Cause::BreakerOpen { .. }
                | Cause::TooLarge { .. }
                | Cause::BudgetSpent
                | Cause::NoKeyLeft
                | Cause::TooManyModels
                | Cause::SwitchedOff
        )
    }

    /// Whether the request's turn is known to come after `deadline`.
    pub fn outlasts(&self, deadline: Time) -> bool {
        let is_known = self.firm || (!self.backlog.is_zero() && self.until != Time::NEVER);
        is_known && self.turn_comes() > deadline
    }

    /// When the request may expect its turn.
    pub fn turn_comes(&self) -> Time {
        self.until + self.backlog
    }

    pub fn is_share(&self) -> bool {
        matches!(self.cause, Cause::Share { .. })
    }

    /// Whether a smaller request might get past the block.
    pub fn is_about_size(&self) -> bool {
        matches!(self.cause, Cause::Rate { unit, .. } if unit != Unit::Requests)
    }

    /// The block of something that needs both `self` and `other` to end.
    fn and(self, other: Self) -> Self {
        let weight = |blocked: &Self| (!blocked.is_waitable(), blocked.firm, blocked.until);
        let recheck = match (self.room, other.room) {
            (0, 0) => self.recheck.max(other.recheck),
            (0, _) => self.recheck,
            (_, 0) => other.recheck,
            _ => self.recheck.min(other.recheck),
        };
        let worse = if weight(&other) > weight(&self) {
            other
        } else {
            self
        };
        let skipped_key = self.skipped_key || other.skipped_key;
        Self {
            recheck,
            skipped_key,
            room: self.room.min(other.room),
            ..worse
        }
    }

    /// The block of something that needs either `self` or `other` to end.
    pub fn or(self, other: Self) -> Self {
        let weight = |blocked: &Self| {
            (
                !blocked.is_waitable(),
                blocked.cause == Cause::NoKeyLeft,
                blocked.until,
            )
        };
        let (better, worse) = if weight(&other) < weight(&self) {
            (other, self)
        } else {
            (self, other)
        };
        let firm = better.firm && (worse.firm || !worse.is_waitable());
        Self {
            firm,
            recheck: self.until.min(other.until).min(self.recheck),
            room: 0,
            ..better
        }
    }
}

/// Passes if both checks do. It never stops at the first block, as the second may be longer.
pub fn both(first: Check, second: Check) -> Check {
    match (first, second) {
        (Err(first), Err(second)) => Err(first.and(second)),
        _ => first.and(second),
    }
}

pub type Check = Result<(), Blocked>;
