//! What a client has spent in the current day, week and month, and in all.
//!
//! Amounts are billionths of a US dollar, so that sums are exact.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::config::BudgetPeriod;

const PER_DOLLAR: f64 = 1e9;
const SECONDS_A_DAY: u64 = 24 * 60 * 60;
const PERIODS: [BudgetPeriod; 4] = [
    BudgetPeriod::Day,
    BudgetPeriod::Week,
    BudgetPeriod::Month,
    BudgetPeriod::Total,
];

pub fn from_usd(usd: f64) -> u64 {
    (usd * PER_DOLLAR).round() as u64
}

pub fn to_usd(amount: u64) -> f64 {
    amount as f64 / PER_DOLLAR
}

/// Every period is counted, so that a budget which is set or changed finds its spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    /// The day, counted from 1970, whose periods the sums are for.
    as_of: u64,
    day: u64,
    week: u64,
    month: u64,
    total: u64,
    /// The day, week and month that were left last, in case the clock was wrong and returns.
    #[serde(default)]
    previous: [Previous; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Previous {
    /// A day in that period.
    day: u64,
    sum: u64,
}

impl Spend {
    pub fn within(&mut self, per: BudgetPeriod, now: Time) -> u64 {
        self.advance(now);
        *self.sum(per)
    }

    pub fn in_all(self) -> u64 {
        self.total
    }

    pub fn add(&mut self, amount: u64, now: Time) {
        self.advance(now);
        for per in PERIODS {
            *self.sum(per) = self.sum(per).saturating_add(amount);
        }
    }

    /// Adds the last `amount` of what `source` has counted. It may have waited for days to be
    /// saved, so no period gets more than `source` has in it.
    pub fn add_from(&mut self, mut source: Self, amount: u64, now: Time) {
        self.advance(now);
        for per in PERIODS {
            *self.sum(per) = self
                .sum(per)
                .saturating_add(amount.min(source.within(per, now)));
        }
    }

    /// Undoes an `add`, in the periods that still count it.
    pub fn take_back(&mut self, amount: u64, added: Time) {
        // It was added at the last save. A date far from that has been moved by a step of the
        // clock.
        let is_yesterday = day_of(added) + 1 == self.as_of;
        let added = if is_yesterday {
            day_of(added)
        } else {
            self.as_of
        };
        for per in PERIODS {
            if next_start(per, added) == next_start(per, self.as_of) {
                *self.sum(per) = self.sum(per).saturating_sub(amount);
            }
        }
    }

    /// Moves the sums to the periods that hold `now`, which may be earlier ones.
    pub fn advance(&mut self, now: Time) {
        let today = day_of(now);
        if today == self.as_of {
            return;
        }
        let is_jump = today.abs_diff(self.as_of) > 1;
        for (index, per) in PERIODS.into_iter().enumerate().take(self.previous.len()) {
            let holds_today = |day| next_start(per, day) == next_start(per, today);
            if holds_today(self.as_of) {
                continue;
            }
            let previous = self.previous[index];
            let returns = holds_today(previous.day);
            let resumed = if returns { previous.sum } else { 0 };
            // One of the two dates is wrong, so what was spent under the other still counts.
            let carries = is_jump && (returns || today < self.as_of);
            let sum = *self.sum(per);
            let carried = if carries { sum } else { 0 };
            self.previous[index] = Previous {
                day: self.as_of,
                sum: sum - carried,
            };
            *self.sum(per) = resumed.saturating_add(carried);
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
    Some(Time::from_unix(Duration::from_secs(
        next_start(per, day_of(now))? * SECONDS_A_DAY,
    )))
}

fn day_of(time: Time) -> u64 {
    time.unix().as_secs() / SECONDS_A_DAY
}

/// The first day of the next period.
fn next_start(per: BudgetPeriod, day: u64) -> Option<u64> {
    let left = match per {
        BudgetPeriod::Day => 1,
        // Day 0 was a Thursday.
        BudgetPeriod::Week => 7 - (day % 7 + 3) % 7,
        BudgetPeriod::Month => {
            let second = i64::try_from(day.checked_mul(SECONDS_A_DAY)?).ok()?;
            let date = Timestamp::from_second(second)
                .ok()?
                .to_zoned_datetime(TimeZone::UTC);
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
        Time::from_unix(Duration::from_secs(
            unix_second(text).unwrap().cast_unsigned(),
        ))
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
            assert_eq!(
                PERIODS.map(|per| spend.within(per, at(now))),
                expected,
                "{now}"
            );
        }
        assert_eq!(
            renews(BudgetPeriod::Month, at("2027-12-31T12:00:00Z")),
            Some(at("2028-01-01"))
        );
    }

    #[test]
    fn a_wrong_date_neither_forgives_spend_nor_holds_up_a_renewal() {
        for wrong in ["2029-02-02", "2027-02-02", "1970-01-02"] {
            let mut spend = Spend::default();
            spend.add(5, at("2028-02-02"));
            spend.add(2, at(wrong));
            assert_eq!(
                PERIODS.map(|per| spend.within(per, at("2028-02-02"))),
                [7; 4],
                "{wrong}"
            );
            assert_eq!(
                PERIODS.map(|per| spend.within(per, at("2028-02-03"))),
                [0, 7, 7, 7]
            );
        }
    }

    #[test]
    fn a_clock_that_wavers_around_midnight_keeps_the_days_apart() {
        let tuesday = at("2028-02-01T23:59:59Z");
        let wednesday = at("2028-02-02");
        let mut spend = Spend::default();
        spend.add(5, tuesday);
        spend.add(7, wednesday);
        let days = [tuesday, wednesday].map(|now| spend.within(BudgetPeriod::Day, now));
        assert_eq!(days, [5, 7]);
    }

    #[test]
    fn spend_that_was_saved_under_a_date_to_come_renews() {
        let saved = r#"{"as_of":30000,"day":5,"week":5,"month":5,"total":5}"#;
        let mut spend: Spend = serde_json::from_str(saved).unwrap();
        assert_eq!(spend.within(BudgetPeriod::Day, at("2028-02-01")), 5);
        assert_eq!(spend.within(BudgetPeriod::Day, at("2028-02-02")), 0);
    }

    #[test]
    fn spend_that_is_saved_late_counts_for_the_day_it_was_spent() {
        let tuesday = at("2028-02-01");
        let wednesday = at("2028-02-02");
        let mut in_memory = Spend::default();
        in_memory.add(5, tuesday);
        in_memory.add(7, wednesday);
        let mut in_file = Spend::default();
        in_file.add_from(in_memory, 12, wednesday);
        assert_eq!(
            PERIODS.map(|per| in_file.within(per, wednesday)),
            [7, 12, 12, 12]
        );
    }

    #[test]
    fn what_was_set_aside_yesterday_is_not_taken_from_today() {
        let tuesday = at("2028-02-01");
        let wednesday = at("2028-02-02");
        let mut spend = Spend::default();
        spend.add(5, tuesday);
        spend.add(7, wednesday);
        spend.take_back(5, tuesday);
        assert_eq!(PERIODS.map(|per| spend.within(per, wednesday)), [7; 4]);
    }
}
