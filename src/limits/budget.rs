//! A budget: a limit in dollars on a calendar window. Amounts are billionths of a dollar.

use serde::{Deserialize, Serialize};

use super::blocked::{Blocked, Cause, Check};
use super::spend::{Spend, from_usd, renews};
use super::time::Time;
use super::totals::{CountClaim, CountKind, TimedAmounts};
use crate::config::{Budget, BudgetPeriod};

/// What a scope's finished calls have cost. Its meter has what calls in flight have reserved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    /// `None` in an update that only adds `unpublished` to the total.
    #[serde(rename = "spend", skip_serializing_if = "Option::is_none")]
    pub total: Option<Spend>,
    /// The latest part of `total`, which is recorded nowhere else yet.
    #[serde(skip)]
    pub unpublished: u64,
    #[serde(skip)]
    pub last_cost: u64,
    /// The arbiter's totals, for each period that it counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared: Vec<SharedSpend>,
}

/// What every process's finished calls have cost in one period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedSpend {
    per: BudgetPeriod,
    amount: u64,
    until: Time,
}

impl Spending {
    pub fn spent(&self, per: BudgetPeriod, now: Time) -> u64 {
        let shared = self
            .shared
            .iter()
            .find(|it| it.per == per && it.until > now);
        let own = self.total.unwrap_or_default().within(per, now);
        own.max(shared.map_or(0, |it| it.amount))
    }

    pub fn has_any(&self) -> bool {
        self.total.is_some_and(|total| total.in_all() > 0)
    }

    /// Checks that `needed` fits `budget`, beside what calls in flight have `reserved`.
    pub fn check(&mut self, budget: Budget, needed: u64, reserved: u64, now: Time) -> Check {
        self.total.get_or_insert_default().advance(now);
        let left = from_usd(budget.usd).saturating_sub(self.spent(budget.per, now));
        if left == 0 {
            return Err(Blocked::until(
                period_end(budget.per, now),
                Cause::BudgetSpent,
            ));
        }
        // A call that may not fit goes alone, so that a budget can be used to its end.
        if reserved > 0 && reserved.saturating_add(needed) > left {
            return Err(Blocked::busy(Cause::BudgetReserved));
        }
        Ok(())
    }

    pub fn add(&mut self, cost: u64, now: Time) {
        self.total.get_or_insert_default().add(cost, now);
        // The arbiter's next totals will include the cost. Until then it is counted here.
        for shared in &mut self.shared {
            shared.amount = shared.amount.saturating_add(cost);
        }
        self.unpublished = self.unpublished.saturating_add(cost);
        self.last_cost = cost;
    }

    pub fn apply(&mut self, before: &Self, after: &Self, now: Time) {
        self.unpublished = self.unpublished.saturating_sub(before.unpublished);
        let own = self.total.get_or_insert_default();
        match (before.total, after.total) {
            (Some(before), Some(after)) => {
                own.add_from(after, after.in_all().saturating_sub(before.in_all()), now)
            }
            // The new total lacks what hasn't been published from here.
            (None, Some(mut total)) => {
                total.add_from(*own, self.unpublished, now);
                *own = total;
            }
            (_, None) => own.add(after.unpublished, now),
        }
        self.unpublished = self.unpublished.saturating_add(after.unpublished);
        if self.last_cost == 0 || after.unpublished > 0 {
            self.last_cost = after.last_cost;
        }
        if before.shared != after.shared {
            self.shared.clone_from(&after.shared);
        }
    }

    /// Takes the arbiter's `amounts` for a period, which include what others have `reserved`.
    pub fn follow(&mut self, per: BudgetPeriod, amounts: &TimedAmounts, reserved: u64, now: Time) {
        let all: u64 = amounts.iter().map(|(_, amount)| amount).sum();
        let until = amounts
            .first()
            .map_or_else(|| period_end(per, now), |(ends, _)| *ends);
        self.shared.retain(|it| it.per != per);
        self.shared.push(SharedSpend {
            per,
            amount: all.saturating_sub(reserved),
            until,
        });
    }
}

/// The claim of a call that reserves `amount` of `budget`.
pub fn budget_claim(Budget { usd, per }: Budget, amount: u64) -> CountClaim {
    CountClaim {
        count: CountKind::Spend(per),
        limit: from_usd(usd),
        needs: amount,
        takes: amount,
        ends: Box::new(move |sent| period_end(per, sent)),
    }
}

pub fn period_end(per: BudgetPeriod, now: Time) -> Time {
    renews(per, now).unwrap_or(Time::NEVER)
}
