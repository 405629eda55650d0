//! Sums of requests.

use serde::{Deserialize, Serialize};

use super::Used;
use super::row::is_error;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: i64,
    /// With a status from 400 up, except those whose client left.
    pub errors: i64,
    /// Calls whose tokens have no price, and so are missing from the cost.
    pub unpriced: i64,
    /// Its cost is `None` only after [`for_display`](Self::for_display).
    #[serde(flatten)]
    pub used: Used,
}

impl Default for Totals {
    fn default() -> Self {
        let used = Used {
            cost_usd: Some(0.0),
            ..Used::default()
        };
        Self {
            requests: 0,
            errors: 0,
            unpriced: 0,
            used,
        }
    }
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.errors = self.errors.saturating_add(other.errors);
        self.unpriced = self.unpriced.saturating_add(other.unpriced);
        self.used.add(&other.used);
    }

    /// Has no cost where calls had no price and no other cost anything, as $0 would say "free".
    pub fn for_display(mut self) -> Self {
        if self.unpriced > 0 {
            self.used.cost_usd = self.used.cost_usd.filter(|cost| *cost > 0.0);
        }
        self
    }

    /// What these totals have beyond `part`, if that is any request or token.
    pub(super) fn beyond(&self, part: &Self) -> Option<Self> {
        let more = |count: fn(&Self) -> i64| count(self).saturating_sub(count(part)).max(0);
        let mut rest = Self {
            requests: more(|it| it.requests),
            errors: more(|it| it.errors),
            unpriced: more(|it| it.unpriced),
            ..Self::default()
        };
        rest.used.input_tokens = more(|it| it.used.input_tokens);
        rest.used.cached_tokens = more(|it| it.used.cached_tokens);
        rest.used.cache_write_tokens = more(|it| it.used.cache_write_tokens);
        rest.used.output_tokens = more(|it| it.used.output_tokens);
        rest.used.reasoning_tokens = more(|it| it.used.reasoning_tokens);
        if rest == Self::default() {
            return None;
        }
        rest.used.cost_usd = Some((self.cost() - part.cost()).max(0.0));
        Some(rest)
    }

    pub(super) fn cost(&self) -> f64 {
        self.used.cost_usd.unwrap_or(0.0)
    }

    pub(super) fn add_request(&mut self, status: u16) {
        self.requests += 1;
        self.errors += i64::from(is_error(status));
    }

    pub(super) fn add_used(&mut self, used: &Used) {
        self.unpriced += i64::from(used.is_unpriced());
        self.used.add(used);
    }
}
