//! What a client has spent in the current day, week and month, and in all.
//!
//! Amounts are billionths of a US dollar, so that sums are exact.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::admission::Time;
use crate::config::BudgetPeriod;

const PER_DOLLAR: f64 = 1e9;
const DAY: u64 = 24 * 60 * 60;
const PERIODS: [BudgetPeriod; 4] =
    [BudgetPeriod::Day, BudgetPeriod::Week, BudgetPeriod::Month, BudgetPeriod::Total];

pub fn from_usd(usd: f64) -> u64 {
    (usd * PER_DOLLAR).round() as u64
}

pub fn to_usd(amount: u64) -> f64 {
    amount as f64 / PER_DOLLAR
}

/// Every period is counted, so that a budget which is set or changed finds its spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// The day, counted from 1970, whose periods the sums are for. It never goes back.
    as_of: u64,
    day: u64,
    week: u64,
    month: u64,
    total: u64,
}

impl Spend {
    pub fn within(&mut self, per: BudgetPeriod, now: Time) -> u64 {
        self.advance(now);
        *self.sum(per)
    }

    pub fn add(&mut self, amount: u64, now: Time) {
        self.advance(now);
        for per in PERIODS {
            *self.sum(per) = self.sum(per).saturating_add(amount);
        }
    }

    /// Undoes an `add`, in the periods that still count it.
    pub fn take_back(&mut self, amount: u64, added: Time) {
        for per in PERIODS {
            if next_start(per, day_of(added)) == next_start(per, self.as_of) {
                *self.sum(per) = self.sum(per).saturating_sub(amount);
            }
        }
    }

    fn advance(&mut self, now: Time) {
        let today = day_of(now);
        if today <= self.as_of {
            return;
        }
        for per in PERIODS {
            if next_start(per, self.as_of).is_some_and(|start| start <= today) {
                *self.sum(per) = 0;
            }
        }
        self.as_of = today;
    }

    fn sum(&mut self, per: BudgetPeriod) -> &mut u64 {
        match per {
            BudgetPeriod::Day => &mut self.day,
            BudgetPeriod::Week => &mut self.week,
            BudgetPeriod::Month => &mut self.month,
            BudgetPeriod::Total => &mut self.total,
        }
    }
}

/// When the period that holds `now` ends.
pub fn renews(per: BudgetPeriod, now: Time) -> Option<Time> {
    Some(Time::from_unix(Duration::from_secs(next_start(per, day_of(now))? * DAY)))
}

fn day_of(time: Time) -> u64 {
    time.unix().as_secs() / DAY
}

/// The first day of the next period.
fn next_start(per: BudgetPeriod, day: u64) -> Option<u64> {
    let left = match per {
        BudgetPeriod::Day => 1,
        // Day 0 was a Thursday.
        BudgetPeriod::Week => 7 - (day % 7 + 3) % 7,
        BudgetPeriod::Month => {
            let second = i64::try_from(day.checked_mul(DAY)?).ok()?;
            let date = Timestamp::from_second(second).ok()?.to_zoned_datetime(TimeZone::UTC);
            u64::try_from(date.days_in_month() - date.day() + 1).ok()?
        }
        BudgetPeriod::Total => return None,
    };
    day.checked_add(left)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::unix_second;

    fn at(text: &str) -> Time {
        Time::from_unix(Duration::from_secs(unix_second(text).unwrap().cast_unsigned()))
    }

    #[test]
    fn each_period_starts_again_by_the_calendar() {
        let mut spend = Spend::default();
        // A Sunday in a leap year.
        spend.add(5, at("2028-02-27"));
        for (now, expected) in [
            ("2028-02-27T23:59:59Z", [5, 5, 5, 5]),
            ("2028-01-01", [5, 5, 5, 5]),
            ("2028-02-28", [0, 0, 5, 5]),
            ("2028-02-29T23:59:59Z", [0, 0, 5, 5]),
            ("2028-03-01", [0, 0, 0, 5]),
        ] {
            assert_eq!(PERIODS.map(|per| spend.within(per, at(now))), expected, "{now}");
        }
        assert_eq!(renews(BudgetPeriod::Month, at("2027-12-31T12:00:00Z")), Some(at("2028-01-01")));
    }

    #[test]
    fn what_was_set_aside_yesterday_is_not_taken_from_today() {
        let (tuesday, wednesday) = (at("2028-02-01"), at("2028-02-02"));
        let mut spend = Spend::default();
        spend.add(5, tuesday);
        spend.add(7, wednesday);
        spend.take_back(5, tuesday);
        assert_eq!(PERIODS.map(|per| spend.within(per, wednesday)), [7; 4]);
    }
}
