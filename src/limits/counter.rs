//! A running count of what other processes have sent, which draws on a quota from headers too.

use serde::{Deserialize, Serialize};

use super::cost::Cost;
use super::totals::{CountKind, ScopeTotals};
use crate::classify::Unit;

pub const UNITS: [Unit; 4] = [
    Unit::Requests,
    Unit::Tokens,
    Unit::InputTokens,
    Unit::OutputTokens,
];

/// An amount of each unit.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct UnitAmounts([u64; 4]);

impl UnitAmounts {
    fn from_fn(amount: impl FnMut(Unit) -> u64) -> Self {
        Self(UNITS.map(amount))
    }

    pub fn of(self, unit: Unit) -> u64 {
        self.0[unit as usize]
    }

    pub fn plus(self, cost: Cost) -> Self {
        Self::from_fn(|unit| self.of(unit).saturating_add(cost.of(unit)))
    }

    pub fn since(self, earlier: Self) -> Self {
        Self::from_fn(|unit| self.of(unit).saturating_sub(earlier.of(unit)))
    }
}

#[derive(Debug, Default)]
pub struct Counter {
    /// What all processes have sent.
    pub all: UnitAmounts,
    /// What the others have sent since this gateway began to follow it.
    pub others: UnitAmounts,
    followed: bool,
    /// `all` has a guess in it, of what others took while this gateway was cut off.
    guessed: bool,
}

impl Counter {
    /// Takes the arbiter's totals, and says what the others have added, and what they were wrongly
    /// guessed to have.
    pub fn follow(&mut self, totals: &ScopeTotals) -> (UnitAmounts, UnitAmounts) {
        let sum = |unit| {
            totals
                .sums(CountKind::Estimates(unit))
                .into_iter()
                .flatten()
                .map(|it| it.1)
        };
        let all = UnitAmounts::from_fn(|unit| sum(unit).sum());
        let added = if self.followed {
            all.since(self.all)
        } else {
            UnitAmounts::default()
        };
        let others =
            UnitAmounts::from_fn(|unit| self.others.of(unit).saturating_add(added.of(unit)));
        let excess = if self.guessed {
            self.all.since(all)
        } else {
            UnitAmounts::default()
        };
        *self = Self {
            all,
            others,
            followed: true,
            guessed: totals.others.unreachable > 0,
        };
        (added, excess)
    }
}
