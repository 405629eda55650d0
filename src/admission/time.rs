//! The time that admission goes by.

use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970, so that it means the same after a restart and can tell midnight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl Time {
    /// Later than any other: what ends then can only be ended by an event.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn from_unix(since_1970: Duration) -> Self {
        Self(nanos(since_1970))
    }

    pub fn unix_second(self) -> i64 {
        self.unix().as_secs().cast_signed()
    }

    pub fn unix(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// How long after `now` it comes, rounded up. `None` if it never does.
    pub fn millis_after(self, now: Self) -> Option<u64> {
        (self != Self::NEVER).then(|| self.0.saturating_sub(now.0).div_ceil(1_000_000))
    }

    /// The same moment by a clock that is so many milliseconds ahead.
    pub fn shifted(self, millis: i64) -> Self {
        let moved = Self(self.0.saturating_add_signed(millis.saturating_mul(1_000_000)));
        if self == Self::NEVER { self } else { moved }
    }

    pub(super) fn round_up(self, grain: Duration) -> Self {
        Self(self.0.checked_next_multiple_of(nanos(grain)).unwrap_or(self.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanos(span)))
    }
}

fn nanos(span: Duration) -> u64 {
    u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)
}

/// Lets a guard settle when it is dropped, where no caller can hand it the time.
pub trait Clock: Send + Sync {
    fn now(&self) -> Time;
}

/// Never goes back. It follows the wall clock forward, because the monotonic clock stands still
/// while a machine sleeps, and the providers' windows don't.
pub struct SystemClock {
    started: Instant,
    /// What the wall clock would have said at `started`, had it never jumped.
    origin: AtomicU64,
}

impl SystemClock {
    pub fn new() -> Self {
        Self { started: Instant::now(), origin: AtomicU64::new(wall().0) }
    }

    fn reconcile(&self, elapsed: Duration, wall: Time) -> Time {
        let now = Time(self.origin.load(Ordering::Relaxed)) + elapsed;
        if wall.since(now) < Duration::from_secs(1) {
            return now;
        }
        self.origin.fetch_max(wall.0.saturating_sub(nanos(elapsed)), Ordering::Relaxed);
        wall
    }
}

impl Default for SystemClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for SystemClock {
    fn now(&self) -> Time {
        // In this order, a thread that is paused between the two doesn't look like a jump.
        let wall = wall();
        self.reconcile(self.started.elapsed(), wall)
    }
}

fn wall() -> Time {
    Time::from_unix(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// A number in `0..1` that looks random, but follows from its arguments, so runs can be repeated.
pub fn chance(seed: u64, draw: u64) -> f64 {
    let hash = xxhash_rust::xxh3::xxh3_64_with_seed(&draw.to_le_bytes(), seed);
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

/// Between half of `span` and all of it.
pub fn jittered(span: Duration, now: Time, draw: u64) -> Duration {
    Duration::from_nanos((nanos(span) as f64 * (1.0 + chance(now.0, draw)) / 2.0) as u64)
}

/// `first`, doubled `times` times, but at most `most`.
pub fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_follows_a_sleep_but_is_not_set_back() {
        let secs = Duration::from_secs;
        let at = |n| Time::from_unix(secs(n));
        let clock = SystemClock { started: Instant::now(), origin: AtomicU64::new(at(1000).0) };
        assert_eq!(clock.reconcile(secs(10), at(400)), at(1010));
        assert_eq!(clock.reconcile(secs(20), at(5000)), at(5000));
        assert_eq!(clock.reconcile(secs(30), at(1030)), at(5010));
    }
}
