//! What was used in the last minute, day or month, in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use super::TRANSIT;
use super::time::Time;
use super::totals::TimedAmounts;
use crate::classify::Unit;
use crate::config::{DAY, MONTH, Reset};

/// A rolling window keeps about so many sums, however many calls it counts.
const GRAINS: u32 = 240;
/// A window that an arbiter counts keeps fewer, as they all travel with each answer.
const SHARED_GRAINS: u32 = 60;
/// By how much a provider's midnight may differ from ours. A call that close counts on both days.
const SKEW: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub unit: Unit,
    pub span: Duration,
    /// Sums, each with the time at which it stops counting, the earliest first.
    sums: VecDeque<(Time, u64)>,
    total: u64,
}

impl Window {
    pub fn new(unit: Unit, span: Duration) -> Self {
        Self {
            unit,
            span,
            sums: VecDeque::new(),
            total: 0,
        }
    }

    pub fn sums(&self) -> TimedAmounts {
        self.sums.iter().copied().collect()
    }

    pub fn replace(&mut self, sums: &TimedAmounts) {
        self.sums.clear();
        self.sums.extend(sums);
        self.total = sums
            .iter()
            .fold(0, |total, (_, sum)| total.saturating_add(*sum));
    }

    pub fn used(&mut self, now: Time) -> u64 {
        while let Some((_, amount)) = self.sums.pop_front_if(|(ends, _)| *ends <= now) {
            self.total = self.total.saturating_sub(amount);
        }
        self.total
    }

    /// What will still count at `later`, and when the first of that stops counting.
    pub fn used_at(&mut self, now: Time, later: Time) -> (u64, Time) {
        let mut used = self.used(now);
        for &(ends, amount) in &self.sums {
            if ends > later {
                return (used, ends);
            }
            used = used.saturating_sub(amount);
        }
        (used, Time::NEVER)
    }

    pub fn add(&mut self, amount: u64, reset: Option<&Reset>, now: Time) {
        self.total = self.used(now).saturating_add(amount);
        let earliest = self.earliest_end(reset, now);
        match self.sums.back_mut() {
            Some((ends, sum)) if *ends >= earliest => *sum = sum.saturating_add(amount),
            _ => self
                .sums
                .push_back((self.end(reset, now).max(earliest), amount)),
        }
    }

    /// Replaces the `estimate` that was added at `sent` by what the call really used.
    pub fn correct(
        &mut self,
        estimate: u64,
        real: u64,
        sent: Time,
        reset: Option<&Reset>,
        now: Time,
    ) {
        if estimate == real {
            return;
        }
        self.used(now);
        let earliest = self.earliest_end(reset, sent);
        let latest = self.end(reset, sent);
        let index = self.sums.partition_point(|(ends, _)| *ends < earliest);
        match self.sums.get_mut(index).filter(|(ends, _)| *ends <= latest) {
            Some((_, sum)) => {
                let estimate = estimate.min(*sum);
                *sum = (*sum - estimate).saturating_add(real);
                self.total = self.total.saturating_sub(estimate).saturating_add(real);
            }
            // The call outlasted its window, so its later output belongs to this one.
            None if real > estimate => self.add(real - estimate, reset, now),
            None => {}
        }
    }

    /// Adds the difference between two states of another process's window.
    pub fn apply(&mut self, before: Option<&Self>, after: &Self, now: Time) {
        let mut sums: BTreeMap<Time, u64> = BTreeMap::new();
        for &(ends, amount) in self.sums.iter().chain(&after.sums) {
            let sum = sums.entry(ends).or_default();
            *sum = sum.saturating_add(amount);
        }
        for &(ends, amount) in before.iter().flat_map(|before| &before.sums) {
            sums.entry(ends)
                .and_modify(|sum| *sum = sum.saturating_sub(amount));
        }
        self.sums = sums
            .into_iter()
            .filter(|&(ends, sum)| ends > now && sum > 0)
            .collect();
        self.total = self
            .sums
            .iter()
            .fold(0, |total, (_, sum)| total.saturating_add(*sum));
    }

    /// When `amount` of what is counted will have stopped counting.
    pub fn frees(&self, amount: u64) -> Time {
        let mut freed = 0u64;
        let enough = self.sums.iter().find(|(_, sum)| {
            freed = freed.saturating_add(*sum);
            freed >= amount
        });
        enough.map_or(Time::NEVER, |(ends, _)| *ends)
    }

    /// When all that is counted will have stopped counting.
    pub fn empties(&self) -> Time {
        self.sums.back().map(|(ends, _)| *ends).unwrap_or_default()
    }

    fn calendar<'a>(&self, reset: Option<&'a Reset>) -> Option<&'a Reset> {
        reset.filter(|_| self.span == DAY || self.span == MONTH)
    }

    /// A bound on `end` that needs no calendar: the first sum that lasts so long holds the call.
    fn earliest_end(&self, reset: Option<&Reset>, sent: Time) -> Time {
        sent + self
            .calendar(reset)
            .map_or(self.span.saturating_add(TRANSIT), |_| SKEW * 2)
    }

    fn end(&self, reset: Option<&Reset>, sent: Time) -> Time {
        self.end_by(GRAINS, reset, sent)
    }

    /// When a call stops counting at an arbiter.
    pub fn shared_end(&self, reset: Option<&Reset>, sent: Time) -> Time {
        self.end_by(SHARED_GRAINS, reset, sent)
    }

    fn end_by(&self, grains: u32, reset: Option<&Reset>, sent: Time) -> Time {
        let next = if self.span == DAY {
            next_day
        } else {
            next_month
        };
        match self
            .calendar(reset)
            .and_then(|reset| next(reset, sent + SKEW))
        {
            Some(midnight) => midnight + SKEW,
            None => (sent + self.span + TRANSIT).round_up(self.span / grains),
        }
    }
}

/// The provider's next midnight.
pub fn next_day(reset: &Reset, now: Time) -> Option<Time> {
    day_after(&zoned(reset, now)?)
}

fn next_month(reset: &Reset, now: Time) -> Option<Time> {
    day_after(&zoned(reset, now)?.last_of_month().ok()?)
}

fn zoned(reset: &Reset, time: Time) -> Option<ZonedDateTime> {
    let second = i64::try_from(time.unix().as_secs()).ok()?;
    Some(
        Timestamp::from_second(second)
            .ok()?
            .to_zoned_datetime(reset.0.clone()),
    )
}

fn day_after(day: &ZonedDateTime) -> Option<Time> {
    let second = day
        .tomorrow()
        .ok()?
        .start_of_day()
        .ok()?
        .timestamp()
        .as_second();
    Some(Time::from_unix(Duration::from_secs(
        u64::try_from(second).ok()?,
    )))
}
