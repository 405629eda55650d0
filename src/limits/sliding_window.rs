//! When the calls in a provider's sliding window leave it.
//!
//! Headers say only when all of a limit is back. If that is always the same time after the call
//! that they answer, the window slides, and each reply has said when its own call stops counting.

use std::collections::VecDeque;
use std::time::Duration;

use super::time::Time;

/// Calls that leave within this part of the window are kept as one.
const PARTS: u32 = 256;

#[derive(Clone, Debug, Default)]
pub struct SlidingWindow {
    length: Duration,
    leaving: VecDeque<Leaving>,
}

/// A sliding window is no part of a snapshot, so it makes no two estimates differ.
impl PartialEq for SlidingWindow {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The provider counts a call at some time between its sending and its reply.
#[derive(Clone, Copy, Debug)]
struct Leaving {
    earliest: Time,
    latest: Time,
    amount: u64,
}

impl SlidingWindow {
    /// The reply to a call that took `amount` says that all is back after `reset`.
    pub fn note(&mut self, amount: u64, sent: Time, reset: Duration, now: Time) {
        if reset.abs_diff(self.length) > self.length / 100 {
            self.leaving.clear();
            self.length = reset;
        }
        // Whole seconds may have been rounded down, but whole minutes are the window's own length.
        let is_rounded = reset.subsec_nanos() == 0 && !reset.as_secs().is_multiple_of(60);
        let rounding = Duration::from_secs(is_rounded.into());
        let earliest = sent + reset;
        let latest = now + reset + rounding;
        let is_full = self.leaving.len() >= PARTS as usize;
        match self.leaving.back_mut() {
            Some(last) if is_full || earliest < last.earliest + reset / PARTS => {
                last.earliest = last.earliest.min(earliest);
                last.latest = last.latest.max(latest);
                last.amount = last.amount.saturating_add(amount);
            }
            _ => self.leaving.push_back(Leaving {
                earliest,
                latest,
                amount,
            }),
        }
    }

    /// A reply has said what is left, which may include what could have left the window by now.
    pub fn restated(mut self, now: Time) -> Self {
        self.leaving.retain(|call| call.earliest > now);
        self
    }

    /// How much has left the window since this was last asked.
    pub fn take_left(&mut self, now: Time) -> u64 {
        let left = std::iter::from_fn(|| self.leaving.pop_front_if(|call| call.latest <= now));
        left.fold(0, |sum, call| sum.saturating_add(call.amount))
    }

    /// How much will have left it by `time`.
    pub fn leaving_by(&self, time: Time) -> u64 {
        let left = self.leaving.iter().take_while(|call| call.latest <= time);
        left.fold(0, |sum, call| sum.saturating_add(call.amount))
    }

    /// When `amount` will have left it.
    pub fn time_of(&self, amount: u64) -> Option<Time> {
        let mut missing = amount;
        let mut time = Time::default();
        self.leaving.iter().find_map(|call| {
            missing = missing.saturating_sub(call.amount);
            time = time.max(call.latest);
            (missing == 0).then_some(time)
        })
    }
}
