//! The calls of one scope, measured against limits.
//!
//! A call is reserved, sent and settled. It enters the windows when it is sent, since connecting
//! can take seconds; until then it counts in all of them and doesn't age.

use std::time::Duration;

use super::TRANSIT;
use super::blocked::{Blocked, Cause, Check, LimitSource};
use super::cost::{Cost, InFlight, Need};
use super::status::{Headroom, Measure};
use super::supply::Room;
use super::time::Time;
use super::totals::{CountClaim, CountKind, Others, ScopeTotals};
use super::window::Window;
use crate::classify::Unit;
use crate::config::{Counted, Limits, Reset};

/// No count lasts this long. One that claims to was saved under a clock that was wrong.
pub const LONGEST_COUNT: Duration = Duration::from_secs(35 * 24 * 60 * 60);

/// At most `limit` of `unit` in any `span`.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub unit: Unit,
    pub span: Duration,
    pub limit: u64,
    pub source: LimitSource,
}

impl Rate {
    pub fn configured(limits: &Limits) -> impl Iterator<Item = Self> + use<> {
        limits.rates().filter_map(|rate| {
            Some(Self {
                unit: unit_of(rate.counts),
                span: rate.span,
                limit: rate.limit?,
                source: LimitSource::Config,
            })
        })
    }

    /// The name by which a config sets such a rate, if it can.
    pub fn setting_name(unit: Unit, span: Duration) -> Option<&'static str> {
        let mut kinds = Limits::NONE.rates();
        kinds
            .find(|it| unit_of(it.counts) == unit && it.span == span)
            .map(|it| it.name)
    }

    /// What a call of this `cost` claims of the rate at an arbiter.
    pub fn claim(self, cost: Cost, reset: Option<&Reset>) -> CountClaim {
        let Self {
            unit, span, limit, ..
        } = self;
        let window = Window::new(unit, span);
        let reset = reset.cloned();
        CountClaim {
            count: CountKind::window(unit, span),
            limit,
            needs: cost.of(unit).min(limit),
            takes: cost.of(unit),
            ends: Box::new(move |sent| window.shared_end(reset.as_ref(), sent)),
        }
    }
}

fn unit_of(counted: Counted) -> Unit {
    match counted {
        Counted::Requests => Unit::Requests,
        Counted::Tokens => Unit::Tokens,
    }
}

/// The time between two calls that keeps them an `interval` apart when they arrive.
pub fn gap(interval: Duration) -> Duration {
    interval.saturating_add(TRANSIT.min(interval / 50))
}

/// How long one limit, which is behind `cause`, will need to let `ahead` through.
pub fn drain_time(cause: Cause, ahead: Cost) -> Duration {
    let (each, count) = match cause {
        Cause::Interval(gap) => (gap, ahead.of(Unit::Requests)),
        Cause::Rate {
            unit,
            window: Some(window),
            limit: Some(limit @ 1..),
            ..
        } => (window, ahead.of(unit) / limit),
        _ => return Duration::ZERO,
    };
    each.saturating_mul(u32::try_from(count).unwrap_or(u32::MAX))
}

/// A meter is handed the limits with each question, so a reload changes them and keeps the counts.
#[derive(Debug, Default)]
pub struct Meter {
    pub reserved: InFlight,
    pub last_sent: Option<Time>,
    /// With an arbiter, the windows count the calls of every process.
    pub windows: Vec<Window>,
    pub others: Others,
}

impl Meter {
    pub fn in_flight(&self) -> u64 {
        self.reserved.all.of(Unit::Requests)
    }

    pub fn unsent(&self) -> Cost {
        self.reserved.unsent
    }

    /// Replaces the counts by the arbiter's.
    pub fn follow(&mut self, totals: &ScopeTotals) {
        self.others = totals.others;
        self.last_sent = self.last_sent.max(totals.last_sent);
        for (count, sums) in &totals.counts {
            if let CountKind::Window(unit, millis) = *count
                && let Some(window) = self.window(unit, Duration::from_millis(millis))
            {
                window.replace(sums);
            }
        }
    }

    /// A cap that refusals taught is each gateway's own: it saw only its own calls in flight.
    fn others(&self, source: LimitSource) -> Others {
        if source == LimitSource::Config {
            self.others
        } else {
            Others::default()
        }
    }

    pub fn check_slots(&self, limit: Option<u64>, source: LimitSource) -> Check {
        match limit {
            Some(limit) if self.in_flight() >= self.others(source).slots_left_by(limit) => {
                Err(Blocked::busy(Cause::Concurrency { limit, source }))
            }
            _ => Ok(()),
        }
    }

    pub fn check_interval(&self, interval: Option<Duration>, now: Time) -> Check {
        let Some(interval) = interval else {
            return Ok(());
        };
        let cause = Cause::Interval(interval);
        if self.reserved.unsent.of(Unit::Requests) > 0 || self.others.unsent {
            return Err(Blocked::busy(cause));
        }
        match self
            .last_sent
            .map(|sent| sent + self.others.spacing(gap(interval)))
        {
            Some(next) if next > now => Err(Blocked::until(next, cause)),
            _ => Ok(()),
        }
    }

    pub fn check_rate(&mut self, rate: Rate, need: Need, now: Time) -> Check {
        let Rate {
            unit,
            span,
            limit,
            source,
        } = rate;
        let amount = need.within(unit, limit)?;
        // A request's count is final once it is sent; its tokens are a guess until it is settled.
        let unsure = if unit == Unit::Requests {
            self.reserved.unsent
        } else {
            self.reserved.all
        }
        .of(unit);
        let unsent = self.reserved.unsent.of(unit);
        let Some(window) = self.window(unit, span) else {
            return Ok(());
        };
        let used = window.used(now).saturating_add(unsent);
        let excess = used.saturating_add(amount).saturating_sub(limit);
        if excess == 0 {
            return Ok(());
        }
        let cause = Cause::Rate {
            unit,
            window: Some(span),
            limit: Some(limit),
            source,
        };
        let until = window.frees(excess);
        let recheck = if unit == Unit::Requests {
            until
        } else {
            window.frees(1)
        };
        let firm = excess > unsure && until != Time::NEVER;
        Err(Blocked {
            firm,
            recheck,
            room: limit.saturating_sub(used),
            ..Blocked::until(until, cause)
        })
    }

    pub fn slots_left(&self, limit: u64, source: LimitSource) -> Headroom {
        let own = Others {
            ahead: Some(0),
            ..self.others(source)
        }
        .slots_left_by(limit);
        let left = own.saturating_sub(self.in_flight());
        Headroom::new(Measure::Concurrent, None, Some(limit), left, source)
    }

    pub fn rate_left(&mut self, rate: Rate, now: Time) -> Headroom {
        let Rate {
            unit,
            span,
            limit,
            source,
        } = rate;
        let (used, frees) = self.window(unit, span).map_or((0, Time::NEVER), |window| {
            let used = window.used(now);
            (
                used,
                window.frees(used.saturating_sub(limit).saturating_add(1)),
            )
        });
        let left = limit
            .saturating_sub(used)
            .saturating_sub(self.reserved.unsent.of(unit));
        Headroom {
            returns_in_ms: frees.millis_after(now),
            ..Headroom::new(Measure::Rate(unit), Some(span), Some(limit), left, source)
        }
    }

    /// What is free under `rate` by the time `soon`.
    pub fn room(&mut self, rate: Rate, now: Time, soon: Time) -> Room {
        let unsent = self.reserved.unsent.of(rate.unit);
        let window = self.window(rate.unit, rate.span);
        let (used, returns) = window.map_or((0, Time::NEVER), |it| it.used_at(now, soon));
        Room {
            limit: rate.limit,
            free: rate.limit.saturating_sub(used).saturating_sub(unsent),
            returns,
        }
    }

    /// A window is kept from the first time that a limit asks for it.
    fn window(&mut self, unit: Unit, span: Duration) -> Option<&mut Window> {
        let counts = |window: &Window| (window.unit, window.span) == (unit, span);
        if !self.windows.iter().any(counts) {
            self.windows.push(Window::new(unit, span));
        }
        self.windows.iter_mut().find(|window| counts(window))
    }

    /// Adds what was counted elsewhere between `before` and `after`.
    pub fn apply(&mut self, before: &[Window], after: &[Window], now: Time) {
        for after in after
            .iter()
            .filter(|it| it.empties() <= now + LONGEST_COUNT)
        {
            let before = before
                .iter()
                .find(|it| it.unit == after.unit && it.span == after.span);
            if before != Some(after)
                && let Some(own) = self.window(after.unit, after.span)
            {
                own.apply(before, after, now);
            }
        }
    }

    pub fn reserve(&mut self, cost: Cost) {
        self.reserved.all.add(cost);
        self.reserved.unsent.add(cost);
    }

    /// Undoes `reserve`, for a call that was never sent.
    pub fn refund(&mut self, cost: Cost) {
        self.reserved.all.subtract(cost);
        self.reserved.unsent.subtract(cost);
    }

    pub fn send(&mut self, cost: Cost, reset: Option<&Reset>, now: Time) {
        self.reserved.unsent.subtract(cost);
        self.last_sent = Some(now);
        for window in &mut self.windows {
            window.add(cost.of(window.unit), reset, now);
        }
    }

    pub fn settle(
        &mut self,
        taken: Cost,
        used: Cost,
        sent: Time,
        reset: Option<&Reset>,
        now: Time,
    ) {
        self.reserved.all.subtract(taken);
        for window in &mut self.windows {
            window.correct(
                taken.of(window.unit),
                used.of(window.unit),
                sent,
                reset,
                now,
            );
        }
    }
}
