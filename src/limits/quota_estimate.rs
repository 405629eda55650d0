//! What a provider's headers say is left of one limit, kept up to date between replies.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TRANSIT;
use super::blocked::{Blocked, Cause, Check, LimitSource};
use super::cost::Need;
use super::reset_estimate::{Basis, ResetEstimate};
use super::sliding_window::SlidingWindow;
use super::status::{Headroom, Measure};
use super::supply::{Period, Room};
use super::time::Time;
use crate::classify::{Quota, Unit};
use crate::config::{DAY, MINUTE};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QuotaEstimate {
    pub unit: Unit,
    pub window: Option<Duration>,
    limit: Option<u64>,
    /// What was left, by the reply that the estimate is based on.
    stated: u64,
    /// When that reply's call was sent.
    pub as_of: Time,
    /// What calls that the provider may not have counted in `stated` have taken.
    spent: u64,
    resets: Time,
    /// From then on, the limit may well have changed.
    pub lapses: Time,
    /// The stated reset has passed, and no reply has named the next.
    assumed: bool,
    refill: Option<Refill>,
    #[serde(default, rename = "stretch")]
    pub reset_estimate: ResetEstimate,
    #[serde(skip)]
    pub sliding_window: SlidingWindow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Refill {
    /// The time in which one unit comes back.
    each: Duration,
    /// What came back before then is in `stated` already.
    from: Time,
}

/// How a reply stands to the one that an estimate is based on.
pub enum ReplyOrder {
    Later,
    /// Sent at about the same time, and counted first: its cost is in both `stated` and `spent`.
    JustBefore,
    Earlier,
}

impl QuotaEstimate {
    /// `doubt` bounds how long a reset is believed that is unstated, or further off than a day.
    pub fn new(quota: &Quota, sent: Time, spent: u64, doubt: Duration, now: Time) -> Option<Self> {
        // A limit of zero is no pace to keep. The refusal that comes with it says what is wrong.
        let stated = quota.remaining.filter(|_| quota.limit != Some(0))?;
        let wait = match quota.reset {
            Some(reset) if reset <= DAY + DAY / 24 => reset,
            reset => reset.or(quota.window).unwrap_or(MINUTE).min(doubt),
        };
        // Whole seconds may have been rounded down.
        let margin = if wait.subsec_nanos() == 0 {
            TRANSIT
        } else {
            Duration::ZERO
        };
        Some(Self {
            unit: quota.unit,
            window: quota.window,
            limit: quota.limit.map(|limit| limit.max(stated)),
            stated,
            as_of: sent,
            spent,
            resets: now + wait + margin,
            lapses: now + wait + DAY,
            assumed: false,
            refill: refill_time(quota, stated).map(|each| Refill { each, from: now }),
            reset_estimate: ResetEstimate::default(),
            sliding_window: SlidingWindow::default(),
        })
    }

    pub fn is_of(&self, unit: Unit, window: Option<Duration>) -> bool {
        (self.unit, self.window) == (unit, window)
    }

    /// Calls that leave together arrive in any order, and the last to arrive is told the least.
    pub fn order(&self, sent: Time, remaining: u64) -> ReplyOrder {
        if sent + TRANSIT < self.as_of {
            ReplyOrder::Earlier
        } else if self.assumed || sent > self.as_of + TRANSIT || remaining <= self.stated {
            ReplyOrder::Later
        } else {
            ReplyOrder::JustBefore
        }
    }

    /// Whether `other`, from another gateway, is the later word on the same limit.
    pub fn yields_to(&self, other: &Self) -> bool {
        matches!(self.order(other.as_of, other.stated), ReplyOrder::Later)
    }

    pub fn shifted(&self, skew: i64) -> Self {
        let [as_of, resets, lapses] =
            [self.as_of, self.resets, self.lapses].map(|time| time.shifted(skew));
        let refill = self.refill.map(|it| Refill {
            from: it.from.shifted(skew),
            ..it
        });
        Self {
            as_of,
            resets,
            lapses,
            refill,
            sliding_window: SlidingWindow::default(),
            ..*self
        }
    }

    /// Where a counter that stands at `reading` must stop, and the most that one call needs.
    pub fn ceiling(&self, reading: u64, now: Time) -> Option<(u64, u64)> {
        let ceiling = reading
            .saturating_add(self.stated)
            .saturating_sub(self.spent);
        self.limit
            .or((now < self.resets).then_some(u64::MAX))
            .map(|most| (ceiling, most))
    }

    /// Whether more than half of the quota is known to be left.
    pub fn is_ample(&self) -> bool {
        self.limit
            .is_some_and(|limit| self.stated.saturating_sub(self.spent) > limit / 2)
    }

    pub fn is_used_up(&self) -> bool {
        self.stated == 0
    }

    pub fn basis(&self) -> Basis {
        match (self.reset_estimate.is_on, self.assumed) {
            (true, _) => Basis::StretchedReset,
            (false, true) => Basis::Reset,
            (false, false) => Basis::Reply,
        }
    }

    /// A call of `amount` was refused, which shows that too much was counted on.
    pub fn note_refusal(&mut self, amount: u64, basis: Basis, now: Time) {
        self.sliding_window = SlidingWindow::default();
        if self.stated < amount && basis != Basis::Reply {
            // If stretching didn't help, someone else uses the key, and is best met at the reset.
            self.reset_estimate.is_on = basis == Basis::Reset;
            self.resets = self
                .resets
                .max(now + self.reset_estimate.length(self.window).unwrap_or_default());
        }
    }

    pub fn take(&mut self, amount: u64) {
        self.spent = self.spent.saturating_add(amount);
    }

    pub fn give_back(&mut self, amount: u64) {
        self.spent = self.spent.saturating_sub(amount);
    }

    /// Whether a reply that says nothing of this limit leaves it standing. Some providers name
    /// a limit only when they refuse, and without its window it can't be followed past a reset.
    pub fn outlives_silence(&self, now: Time) -> bool {
        !self.assumed || (self.window.is_some() && now < self.lapses)
    }

    /// `awaited` says that a reply is due, which may tell of more room.
    pub fn check(&mut self, need: Need, awaited: bool, now: Time) -> Check {
        self.advance(now);
        if self.limit.is_none() && now >= self.resets {
            return Ok(());
        }
        let amount = need.within(self.unit, self.limit.unwrap_or(u64::MAX))?;
        let missing = self
            .spent
            .saturating_add(amount)
            .saturating_sub(self.stated);
        if missing == 0 {
            return Ok(());
        }
        let until = match self.refill {
            Some(Refill { each, from }) => from + times(each, missing),
            None => self
                .sliding_window
                .time_of(missing)
                .unwrap_or(Time::NEVER)
                .min(self.resets),
        };
        let Self {
            unit,
            window,
            limit,
            ..
        } = *self;
        let cause = Cause::Rate {
            unit,
            window,
            limit,
            source: LimitSource::Headers,
        };
        let firm = !awaited || (!self.assumed && (self.refill.is_some() || missing > self.spent));
        let room = self.stated.saturating_sub(self.spent);
        Err(Blocked {
            firm,
            room,
            ..Blocked::until(until, cause)
        })
    }

    /// `None` once nothing is known of the quota.
    pub fn headroom(&mut self, now: Time) -> Option<Headroom> {
        self.advance(now);
        if now >= self.lapses || (self.limit.is_none() && now >= self.resets) {
            return None;
        }
        let left = self.stated.saturating_sub(self.spent);
        let returns = self
            .refill
            .map_or(self.resets, |Refill { each, from }| from + each);
        Some(Headroom {
            returns_in_ms: returns
                .millis_after(now)
                .filter(|_| Some(left) != self.limit),
            ..Headroom::new(
                Measure::Rate(self.unit),
                self.window,
                self.limit,
                left,
                LimitSource::Headers,
            )
        })
    }

    /// What is free by the time `soon`. `None` unless the limit is known, for a minute or a day.
    pub fn room(&mut self, now: Time, soon: Time) -> Option<(Period, Room)> {
        self.advance(now);
        let limit = self.limit.filter(|_| now < self.lapses)?;
        let (coming, returns) = match self.refill {
            Some(Refill { each, from }) => {
                let units = soon.since(from).div_duration_f64(each) as u64;
                (units, soon + each)
            }
            None if self.resets <= soon => (u64::MAX, Time::NEVER),
            None => {
                let leaving = self.sliding_window.leaving_by(soon);
                let next = self.sliding_window.time_of(leaving.saturating_add(1));
                (leaving, next.unwrap_or(Time::NEVER).min(self.resets))
            }
        };
        let free = self
            .stated
            .saturating_add(coming)
            .saturating_sub(self.spent);
        let room = Room {
            limit,
            free: free.min(limit),
            returns,
        };
        Some((self.period(limit)?, room))
    }

    /// Where the headers name no window, how long the limit takes to come back tells.
    fn period(&self, limit: u64) -> Option<Period> {
        if let Some(window) = self.window {
            return Period::of(window);
        }
        let length = match self.refill {
            Some(Refill { each, .. }) => times(each, limit),
            None => self.resets.since(self.as_of),
        };
        if length <= MINUTE * 3 / 2 {
            Some(Period::Minute)
        } else {
            (length > DAY / 12).then_some(Period::Day)
        }
    }

    fn advance(&mut self, now: Time) {
        let Some(limit) = self.limit else { return };
        if let Some(Refill { each, from }) = &mut self.refill {
            let due = now
                .since(*from)
                .as_nanos()
                .checked_div(each.as_nanos())
                .unwrap_or(0);
            let due = u64::try_from(due).unwrap_or(u64::MAX);
            let space = limit.saturating_add(self.spent).saturating_sub(self.stated);
            *from = if due >= space {
                now
            } else {
                *from + times(*each, due)
            };
            self.stated = self.stated.saturating_add(due.min(space));
        } else if now >= self.resets {
            let window = self.window.unwrap_or(MINUTE);
            // In a window that slides, what was sent since the reply still counts at its reset.
            if self.assumed || now >= self.resets + window {
                self.spent = 0;
            }
            self.stated = limit;
            self.as_of = self.resets;
            self.assumed = true;
            self.resets = now + window + TRANSIT;
            self.sliding_window = SlidingWindow::default();
        } else {
            self.stated = self
                .stated
                .saturating_add(self.sliding_window.take_left(now))
                .min(limit);
        }
    }
}

/// The time in which one unit comes back, if the limit refills evenly.
fn refill_time(quota: &Quota, remaining: u64) -> Option<Duration> {
    let limit = quota.limit.filter(|_| quota.refills)?;
    let each = |span: Duration, units: u64| span.checked_div(u32::try_from(units).ok()?);
    let by_reset = || each(quota.reset?, limit.saturating_sub(remaining));
    let by_window = quota.window.and_then(|window| each(window, limit));
    by_window.or_else(by_reset).filter(|each| !each.is_zero())
}

fn times(each: Duration, count: u64) -> Duration {
    each.saturating_mul(u32::try_from(count).unwrap_or(u32::MAX))
}
