//! What a call takes from a limit.

use serde::{Deserialize, Serialize};

use super::blocked::Blocked;
use super::time::Time;
use super::totals::CountKind;
use crate::classify::Unit;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    requests: u64,
    input: u64,
    output: u64,
    /// Billionths of a dollar. Only a scope with a budget reserves any.
    #[serde(skip)]
    pub dollars: u64,
}

impl Cost {
    /// One call. Counts beyond belief are cut, so that sums of them stay exact.
    pub fn call(input: u64, output: u64) -> Self {
        let most = u64::from(u32::MAX);
        Self {
            requests: 1,
            input: input.min(most),
            output: output.min(most),
            dollars: 0,
        }
    }

    pub fn of(self, unit: Unit) -> u64 {
        match unit {
            Unit::Requests => self.requests,
            Unit::Tokens => self.input.saturating_add(self.output),
            Unit::InputTokens => self.input,
            Unit::OutputTokens => self.output,
        }
    }

    /// What a finished call comes to in one of an arbiter's counts. `None` if its estimate stands.
    pub fn counted(self, count: CountKind) -> Option<u64> {
        match count {
            CountKind::Window(unit, _) => Some(self.of(unit)),
            CountKind::Spend(_) => Some(self.dollars),
            CountKind::Estimates(_) => None,
        }
    }

    pub fn add(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_add);
    }

    pub fn subtract(&mut self, other: Self) {
        *self = self.zip(other, u64::saturating_sub);
    }

    pub fn at_most(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            input: join(self.input, other.input),
            output: join(self.output, other.output),
            dollars: join(self.dollars, other.dollars),
        }
    }
}

/// The room that a request looks for.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub cost: Cost,
    /// The prompt's size as estimated, which is what sizes that fit are measured in.
    pub prompt: u64,
    /// The part of the prompt that counts toward token limits: all but the cache reads that are
    /// free.
    pub counted: u64,
    /// The prompt fits no target, so an empty window will have to do.
    pub oversize: bool,
}

impl Need {
    /// How much of a window of `limit` must be free.
    pub fn within(self, unit: Unit, limit: u64) -> Result<u64, Blocked> {
        // Limits on input alone leave out what is cached, so a larger prompt may well pass them.
        if unit == Unit::Tokens {
            Self {
                prompt: self.counted,
                ..self
            }
            .fits(limit, Time::NEVER)?;
        }
        Ok(self.cost.of(unit).min(limit))
    }

    /// Checks the prompt against a largest size that holds `until` then.
    pub fn fits(self, limit: u64, until: Time) -> Result<(), Blocked> {
        if self.prompt > limit && !self.oversize {
            return Err(Blocked::too_large(limit, until));
        }
        Ok(())
    }
}

/// What calls in flight have reserved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    #[serde(rename = "in_flight")]
    pub all: Cost,
    /// The part of `all` whose calls have yet to leave.
    pub unsent: Cost,
}

impl InFlight {
    pub fn dollars(self) -> u64 {
        self.all.dollars
    }

    pub fn with_dollars(mut self, dollars: u64) -> Self {
        self.all.dollars = dollars;
        self
    }

    pub fn add(&mut self, other: Self) {
        self.all.add(other.all);
        self.unsent.add(other.unsent);
    }

    pub fn subtract(&mut self, other: Self) {
        self.all.subtract(other.all);
        self.unsent.subtract(other.unsent);
    }
}
