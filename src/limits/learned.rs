//! The limits that a provider has revealed, in headers and in errors.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TRANSIT;
use super::blocked::{Check, LimitSource, both};
use super::cost::{Cost, Need};
use super::counter::UnitAmounts;
use super::meter::Rate;
use super::quota_estimate::{QuotaEstimate, ReplyOrder};
use super::reset_estimate::Basis;
use super::sliding_window::SlidingWindow;
use super::status::Headroom;
use super::supply::Supply;
use super::time::{Time, doubled};
use crate::classify::{Quota, Unit};
use crate::config::DAY;

/// A provider can't make us keep more limits of one sort than this.
const MOST: usize = 12;
/// How long a size that was refused is kept away.
const SIZE_MEMORY: Duration = Duration::from_secs(600);
/// How long a cap on concurrency holds before one more is tried. A refusal quadruples it.
const FIRST_RAISE: Duration = Duration::from_secs(15);
const SLOWEST_RAISE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    #[serde(rename = "allowances")]
    estimates: Vec<QuotaEstimate>,
    stated: Vec<Stated>,
    cap: Option<Cap>,
    /// The largest prompt that may fit, and until when that is believed.
    largest: Option<(u64, Time)>,
    /// Calls whose reply has yet to say what is left, by rising serial.
    #[serde(skip)]
    unanswered: VecDeque<UnansweredCall>,
}

/// A limit that an error named. It lapses, since the account may move to a higher tier.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Stated {
    unit: Unit,
    span: Duration,
    limit: u64,
    lapses: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Cap {
    slots: u64,
    changed: Time,
    /// Raises in a row that were refused.
    setbacks: u32,
    raised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct UnansweredCall {
    serial: u64,
    cost: Cost,
    /// `Time::NEVER` until it is sent.
    sent: Time,
}

impl Learned {
    pub fn is_empty(&self) -> bool {
        self.estimates.is_empty()
            && self.stated.is_empty()
            && self.cap.is_none()
            && self.largest.is_none()
    }

    pub fn check(&mut self, need: Need, now: Time) -> Check {
        let size = self
            .size_limit(now)
            .map_or(Ok(()), |(limit, until)| need.fits(limit, until));
        let awaited = !self.unanswered.is_empty();
        self.estimates
            .iter_mut()
            .map(|it| it.check(need, awaited, now))
            .fold(size, both)
    }

    pub fn rates(&self, now: Time) -> impl Iterator<Item = Rate> {
        let current = self.stated.iter().filter(move |stated| stated.lapses > now);
        current.map(
            |&Stated {
                 unit, span, limit, ..
             }| Rate {
                unit,
                span,
                limit,
                source: LimitSource::Error,
            },
        )
    }

    /// What the provider's headers say is left.
    pub fn headroom(&mut self, now: Time) -> impl Iterator<Item = Headroom> {
        self.estimates
            .iter_mut()
            .filter_map(move |estimate| estimate.headroom(now))
    }

    /// Holds `supply` to what the provider's headers say is free by the time `soon`.
    pub fn limit_supply(&mut self, supply: &mut Supply, now: Time, soon: Time) {
        for estimate in &mut self.estimates {
            if let Some((period, room)) = estimate.room(now, soon) {
                supply.limit_by(period, estimate.unit, room);
            }
        }
    }

    pub fn slots(&self) -> Option<u64> {
        self.cap.map(|cap| cap.slots)
    }

    /// When the last of what was learned stops being worth keeping.
    pub fn lapses(&self) -> Time {
        let resets = self.estimates.iter().map(|estimate| estimate.lapses);
        let stated = self.stated.iter().map(|stated| stated.lapses);
        let others = [
            self.cap.map(|cap| cap.changed + DAY),
            self.largest.map(|(_, until)| until),
        ];
        resets
            .chain(stated)
            .chain(others.into_iter().flatten())
            .max()
            .unwrap_or_default()
    }

    /// Applies what another process has learned between `before` and `after`.
    pub fn apply(&mut self, before: &Self, after: &Self) {
        fn follow<T: Clone + PartialEq>(own: &mut T, before: &T, after: &T) {
            if before != after {
                own.clone_from(after);
            }
        }
        follow(&mut self.estimates, &before.estimates, &after.estimates);
        follow(&mut self.stated, &before.stated, &after.stated);
        follow(&mut self.cap, &before.cap, &after.cap);
        follow(&mut self.largest, &before.largest, &after.largest);
    }

    pub fn take(&mut self, serial: u64, cost: Cost) {
        self.unanswered.push_back(UnansweredCall {
            serial,
            cost,
            sent: Time::NEVER,
        });
        for estimate in &mut self.estimates {
            estimate.take(cost.of(estimate.unit));
        }
    }

    pub fn send(&mut self, serial: u64, now: Time) {
        if let Some(call) = self
            .position(serial)
            .and_then(|index| self.unanswered.get_mut(index))
        {
            call.sent = now;
        }
    }

    /// The call is over. What it took stays spent if it was sent.
    pub fn end(&mut self, serial: u64) {
        let Some(call) = self.remove(serial).filter(|call| call.sent == Time::NEVER) else {
            return;
        };
        for estimate in &mut self.estimates {
            estimate.give_back(call.cost.of(estimate.unit));
        }
    }

    /// Takes in the headers of the reply to a call.
    pub fn observe(&mut self, serial: u64, quotas: &[Quota], doubt: Duration, now: Time) {
        let Some(call) = self.remove(serial) else {
            return;
        };
        let is_named =
            |known: &QuotaEstimate| quotas.iter().any(|it| known.is_of(it.unit, it.window));
        self.estimates
            .retain(|known| is_named(known) || known.outlives_silence(now));
        for quota in quotas {
            let amount = call.cost.of(quota.unit);
            let mut reset_estimate = self
                .estimate(quota)
                .map(|it| it.reset_estimate)
                .unwrap_or_default();
            let quota = reset_estimate.read(quota, amount);
            self.restate(call, &quota, doubt, now);
            let Some(known) = self.estimate(&quota) else {
                continue;
            };
            known.reset_estimate = reset_estimate;
            if let (Some(reset), false) = (quota.reset, quota.refills) {
                known.sliding_window.note(amount, call.sent, reset, now);
            }
        }
    }

    fn estimate(&mut self, quota: &Quota) -> Option<&mut QuotaEstimate> {
        self.estimates
            .iter_mut()
            .find(|known| known.is_of(quota.unit, quota.window))
    }

    fn restate(&mut self, call: UnansweredCall, quota: &Quota, doubt: Duration, now: Time) {
        let Some(remaining) = quota.remaining else {
            return;
        };
        let same = |known: &QuotaEstimate| known.is_of(quota.unit, quota.window);
        let mut sliding_window = SlidingWindow::default();
        if let Some(known) = self.estimate(quota) {
            match known.order(call.sent, remaining) {
                ReplyOrder::Later => {
                    sliding_window = std::mem::take(&mut known.sliding_window).restated(now)
                }
                ReplyOrder::Earlier => return,
                ReplyOrder::JustBefore => return known.give_back(call.cost.of(quota.unit)),
            }
        }
        self.estimates.retain(|known| !same(known));
        let since = self
            .unanswered
            .iter()
            .filter(|other| other.sent + TRANSIT >= call.sent);
        let spent = since.map(|other| other.cost.of(quota.unit)).sum();
        if let Some(mut new) = QuotaEstimate::new(quota, call.sent, spent, doubt, now)
            && self.estimates.len() < MOST
        {
            new.sliding_window = sliding_window;
            self.estimates.push(new);
        }
    }

    /// What a call that takes room now counts on.
    pub fn basis(&self) -> Basis {
        self.estimates
            .iter()
            .map(QuotaEstimate::basis)
            .max()
            .unwrap_or(Basis::Reply)
    }

    pub fn note_refusal(&mut self, cost: Cost, basis: Basis, now: Time) {
        self.estimates
            .iter_mut()
            .for_each(|it| it.note_refusal(cost.of(it.unit), basis, now));
    }

    /// Leaves a used-up quota to the cooldown that its refusal began, which probes for a top-up.
    pub fn forget_used_up(&mut self) {
        self.estimates.retain(|estimate| !estimate.is_used_up());
    }

    pub fn tighten(&mut self, unit: Unit, span: Duration, limit: u64, now: Time) {
        self.state(
            Stated {
                unit,
                span,
                limit,
                lapses: now + DAY.max(span),
            },
            now,
        );
    }

    fn state(
        &mut self,
        Stated {
            unit,
            span,
            limit,
            lapses,
        }: Stated,
        now: Time,
    ) {
        self.stated.retain(|stated| stated.lapses > now);
        let same = |stated: &Stated| (stated.unit, stated.span) == (unit, span);
        let tighter = self
            .stated
            .iter()
            .any(|stated| same(stated) && stated.limit < limit);
        if limit > 0 && !tighter {
            self.stated.retain(|stated| !same(stated));
            if self.stated.len() < MOST {
                self.stated.push(Stated {
                    unit,
                    span,
                    limit,
                    lapses,
                });
            }
        }
    }

    /// A call was refused while `others` were in flight.
    pub fn lower_cap(&mut self, others: u64, now: Time) {
        let slots = others.clamp(1, self.slots().unwrap_or(u64::MAX).max(1));
        let setbacks = self
            .cap
            .map_or(0, |cap| cap.setbacks.saturating_add(cap.raised.into()));
        self.cap = Some(Cap {
            slots,
            changed: now,
            setbacks,
            raised: false,
        });
    }

    /// A call succeeded while `others` were in flight.
    pub fn probe_cap(&mut self, others: u64, now: Time) {
        let Some(cap) = &mut self.cap else { return };
        let setbacks = if cap.raised { 0 } else { cap.setbacks };
        let due = cap.changed + doubled(FIRST_RAISE, setbacks.saturating_mul(2), SLOWEST_RAISE);
        if now >= due && others.saturating_add(1) >= cap.slots {
            *cap = Cap {
                slots: cap.slots.saturating_add(1),
                changed: now,
                setbacks,
                raised: true,
            };
        }
    }

    /// A prompt that we took for `size` tokens was too large for `limit`.
    pub fn refuse_size(&mut self, size: u64, limit: u64, now: Time) {
        // Far below the limit, the fault lay with images or the output asked for, not the size.
        if size >= limit / 2 {
            let known = self.size_limit(now).map(|(known, _)| known);
            let largest = known
                .unwrap_or(limit)
                .min(limit)
                .min(size.saturating_sub(1));
            self.largest = Some((largest, now + SIZE_MEMORY));
        }
    }

    pub fn accept_size(&mut self, size: u64) {
        if let Some((largest, _)) = &mut self.largest {
            *largest = size.max(*largest);
        }
    }

    /// What holds for other gateways too, by a clock that is `skew` ms ahead.
    pub fn shifted(&self, skew: i64) -> Self {
        let stated = self.stated.iter().map(|it| Stated {
            lapses: it.lapses.shifted(skew),
            ..*it
        });
        Self {
            estimates: self.estimates.iter().map(|it| it.shifted(skew)).collect(),
            stated: stated.collect(),
            largest: self
                .largest
                .map(|(size, until)| (size, until.shifted(skew))),
            ..Self::default()
        }
    }

    /// Applies what another gateway has learned, where that is the later word.
    pub fn merge(&mut self, other: Self, now: Time) {
        for new in other.estimates {
            let same = |known: &QuotaEstimate| known.is_of(new.unit, new.window);
            self.estimates
                .retain(|known| !same(known) || !known.yields_to(&new));
            if self.estimates.len() < MOST && !self.estimates.iter().any(same) {
                self.estimates.push(new);
            }
        }
        other
            .stated
            .into_iter()
            .for_each(|stated| self.state(stated, now));
        self.largest = self
            .largest
            .into_iter()
            .chain(other.largest)
            .max_by_key(|(_, until)| *until);
    }

    /// Counts what other gateways took, in all estimates or in those that a call has just set.
    pub fn take_elsewhere(&mut self, taken: UnitAmounts, only_as_of: Option<Time>) {
        let meant = |it: &&mut QuotaEstimate| only_as_of.is_none_or(|sent| it.as_of == sent);
        self.estimates
            .iter_mut()
            .filter(meant)
            .for_each(|it| it.take(taken.of(it.unit)));
    }

    pub fn give_back(&mut self, excess: UnitAmounts) {
        self.estimates
            .iter_mut()
            .for_each(|it| it.give_back(excess.of(it.unit)));
    }

    /// Each estimate's unit and [`QuotaEstimate::ceiling`].
    pub fn ceilings(
        &self,
        reading: UnitAmounts,
        now: Time,
    ) -> impl Iterator<Item = (Unit, u64, u64)> {
        self.estimates.iter().filter_map(move |estimate| {
            let (ceiling, most) = estimate.ceiling(reading.of(estimate.unit), now)?;
            Some((estimate.unit, ceiling, most))
        })
    }

    /// Whether all that was learned is quotas of which much is left.
    pub fn is_ample(&self) -> bool {
        self.stated.is_empty()
            && self.largest.is_none()
            && self.estimates.iter().all(QuotaEstimate::is_ample)
    }

    /// `largest`, while it is believed.
    fn size_limit(&self, now: Time) -> Option<(u64, Time)> {
        self.largest.filter(|(_, until)| *until > now)
    }

    fn position(&self, serial: u64) -> Option<usize> {
        self.unanswered
            .binary_search_by_key(&serial, |call| call.serial)
            .ok()
    }

    fn remove(&mut self, serial: u64) -> Option<UnansweredCall> {
        self.unanswered.remove(self.position(serial)?)
    }
}
