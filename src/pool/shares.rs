//! Keeping room for a newcomer, when one caller would take all of a model's limits.
//!
//! A job can spend a minute's quota in a second, long before it has a backlog. So a party that uses
//! much leaves a small part of each limit free. Once it has met that bound, its calls are spread over
//! the minute. Room then comes back all the time, and none has to lie idle.

use std::collections::HashMap;
use std::time::Duration;

use super::{Pool, TargetDemand};
use crate::classify::Unit;
use crate::config::{Class, Limits, MINUTE};
use crate::limits::{
    Blocked, Cause, Check, Cost, Earmarks, Party, Period, Room, SOON, ScopeLevel, Supply, Time,
};

/// The part of a limit for a minute that is kept, in percent.
const KEPT_OF_MINUTE: u64 = 3;
/// The part of a daily quota that the `batch` class leaves, in percent.
const KEPT_OF_DAY: u64 = 20;
/// Of a smaller limit on tokens, the kept part would hold no prompt.
const FEWEST_TOKENS: u64 = 20_000;
/// A party that has used less than this part of a minute's limits may take the kept room.
const LIGHT_USE: f64 = 0.05;
/// By how much calls that are spread may catch up.
const CATCH_UP: Duration = Duration::from_secs(1);
/// Spreading ends this long after a request last had to wait for its share.
const SPREAD_FOR: Duration = Duration::from_secs(5);
/// How long a measured supply is believed.
const FRESH_FOR: Duration = Duration::from_millis(100);
/// A wait for the kept room looks again this often, as corrections may end it early.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// What a model pool knows of its callers' shares.
#[derive(Debug, Default)]
pub struct Shares {
    /// Measuring takes a look at every key, so with many keys it is done only now and then.
    measured: Option<Box<Measured>>,
    /// The part of a minute's limits that each party has lately used, and as of when.
    used: HashMap<Party, (f64, Time)>,
    /// The size of `used` at which those who have gone quiet are forgotten.
    prune_at: usize,
    spread_until: Time,
    /// While calls are spread, when the next may go.
    next_call: Time,
}

#[derive(Debug)]
struct Measured {
    supply: Supply,
    at: Time,
    /// What calls have reserved since.
    taken: Cost,
}

impl TargetDemand {
    /// A lone client has nobody to keep room for, except from its own batches.
    fn leaves_room(&self) -> bool {
        self.has_rivals || self.party.class == Class::Batch
    }
}

impl Shares {
    fn is_light(&self, party: &Party, now: Time) -> bool {
        let used = self.used.get(party).map_or(0.0, |used| faded(*used, now));
        party.class != Class::Batch && used < LIGHT_USE
    }

    /// A party's use doesn't fade while it waits, or it would come to pass for a newcomer.
    fn note_wait(&mut self, party: &Party, now: Time) {
        if let Some((used, at)) = self.used.get_mut(party) {
            *used = used.max(2.0 * LIGHT_USE);
            *at = now;
        }
    }

    pub fn note_call(&mut self, demand: &TargetDemand, cost: Cost, now: Time) {
        let Some(measured) = &mut self.measured else {
            return;
        };
        measured.taken.add(cost);
        let minutes = measured.supply.minutes_for(cost).min(1.0);
        if minutes == 0.0 || !demand.leaves_room() {
            return;
        }
        if !self.is_light(&demand.party, now) && now < self.spread_until {
            self.next_call = self.next_call.max(now) + MINUTE.mul_f64(minutes);
        }
        if self.used.len() >= self.prune_at {
            self.used
                .retain(|_, used| faded(*used, now) > LIGHT_USE / 100.0);
            self.prune_at = 2 * self.used.len() + 16;
        }
        let used = self.used.entry(demand.party.clone()).or_default();
        *used = (faded(*used, now) + minutes, now);
    }
}

/// Use fades so that a steady rate comes to what it takes in a minute.
fn faded((used, at): (f64, Time), now: Time) -> f64 {
    used * (-now.since(at).div_duration_f64(MINUTE)).exp()
}

impl Pool {
    /// Checks that a call of this `cost` leaves the room that is kept for others.
    pub(super) fn check_share(
        &mut self,
        model_pool: usize,
        demand: &TargetDemand,
        cost: Cost,
        earmarks: &mut Earmarks,
    ) -> Check {
        if !demand.leaves_room() {
            return Ok(());
        }
        let (supply, taken) = self.supply(model_pool);
        let now = self.now;
        let shares = &self.model_pools[model_pool].shares;
        if shares.is_light(&demand.party, now) {
            return Ok(());
        }
        let mut wanted = taken;
        wanted.add(cost);
        let check = self.check_room(model_pool, demand, &supply, wanted, earmarks);
        if check.is_err() {
            self.model_pools[model_pool]
                .shares
                .note_wait(&demand.party, now);
        }
        check
    }

    fn check_room(
        &mut self,
        model_pool: usize,
        demand: &TargetDemand,
        supply: &Supply,
        wanted: Cost,
        earmarks: &mut Earmarks,
    ) -> Check {
        if demand.party.class == Class::Batch {
            check_kept(supply, Period::Day, wanted, self.now)?;
        }
        if let Some((_, first)) = earmarks.shares.iter().find(|it| it.0 == model_pool) {
            return Err(Blocked {
                firm: false,
                recheck: Time::NEVER,
                ..*first
            });
        }
        let check = self.check_minute(model_pool, supply, wanted);
        earmarks
            .shares
            .extend(check.err().map(|blocked| (model_pool, blocked)));
        check
    }

    fn check_minute(&mut self, model_pool: usize, supply: &Supply, mut wanted: Cost) -> Check {
        let now = self.now;
        let shares = &mut self.model_pools[model_pool].shares;
        let check = check_kept(supply, Period::Minute, wanted, now)
            .and_then(|()| check_spacing(shares, supply, wanted, now));
        if let Err(blocked) = check {
            shares.spread_until = blocked.recheck + SPREAD_FOR;
            return check;
        }
        if self.context.arbiter.get().is_none() {
            return Ok(());
        }
        // Other processes may have as many claims under way, which the counts don't show yet.
        wanted.add(self.whole.meter.unsent());
        wanted.add(self.whole.meter.unsent());
        check_kept(supply, Period::Minute, wanted, now).map_err(|blocked| Blocked {
            level: blocked.level,
            recheck: blocked.recheck,
            ..Blocked::busy(blocked.cause)
        })
    }

    /// How long a model's limits for a minute will need to let `ahead` through.
    pub(super) fn minutes_to_serve(&mut self, model_pool: usize, ahead: Cost) -> Duration {
        let minutes = self.supply(model_pool).0.minutes_for(ahead);
        // Calls that aren't spread may all leave at a window's start.
        let is_spread = self.now < self.model_pools[model_pool].shares.spread_until;
        let minutes = if is_spread { minutes } else { minutes.floor() };
        MINUTE.mul_f64(minutes.min(f64::from(u32::MAX)))
    }

    /// The room on all keys together, and what has been taken of it since it was measured.
    fn supply(&mut self, model_pool: usize) -> (Supply, Cost) {
        let now = self.now;
        let keys = self.current.len() as u64;
        let known = self.model_pools[model_pool].shares.measured.as_deref();
        let is_fresh =
            |it: &&Measured| now < it.at + FRESH_FOR && it.taken.of(Unit::Requests) < keys / 2;
        if let Some(known) = known.filter(is_fresh) {
            return (known.supply, known.taken);
        }
        let supply = self.measure_supply(model_pool);
        let measured = Measured {
            supply,
            at: now,
            taken: Cost::default(),
        };
        match &mut self.model_pools[model_pool].shares.measured {
            Some(known) => **known = measured,
            unknown => *unknown = Some(Box::new(measured)),
        }
        (supply, Cost::default())
    }

    fn measure_supply(&mut self, model_pool: usize) -> Supply {
        let now = self.now;
        let model_pool = &mut self.model_pools[model_pool];
        let mut all = Supply::NONE;
        for (index, account) in self.accounts.iter_mut().enumerate() {
            let mut of_keys = Supply::NONE;
            for &key in &account.keys {
                let pooled = &mut self.keys[key];
                if pooled
                    .scope
                    .budget_status(pooled.config.budget, now)
                    .is_some_and(|it| it.is_spent())
                {
                    continue;
                }
                let own = pooled.scope.supply(&pooled.config.limits, now);
                let for_model = model_pool.keys.at(key).supply(&Limits::NONE, now);
                of_keys = of_keys.plus(&own.within(&for_model).usable());
            }
            let for_model = model_pool.accounts.at(index);
            let of_account = of_keys
                .within(&account.scope.supply(&account.limits, now))
                .within(&for_model.supply(&model_pool.settings.key_limits, now));
            all = all.plus(&of_account.usable());
            if all == Supply::default() {
                break;
            }
        }
        all.within(&self.whole.supply(&self.provider.limits, now))
            .within(&model_pool.whole.supply(&model_pool.settings.limits, now))
    }
}

/// How much of a limit is kept. None of one that is too small to divide.
fn kept(period: Period, unit: Unit, room: Room) -> u64 {
    let percent = match period {
        Period::Minute => KEPT_OF_MINUTE,
        Period::Day => KEPT_OF_DAY,
    };
    if unit != Unit::Requests && room.limit < FEWEST_TOKENS {
        return 0;
    }
    room.limit.saturating_mul(percent) / 100
}

fn check_kept(supply: &Supply, period: Period, wanted: Cost, now: Time) -> Check {
    for (unit, room) in supply.rooms(period) {
        let kept = kept(period, unit, room);
        // A call that is larger than the rest needs only that, or it could never go.
        let needed = wanted.of(unit).saturating_add(kept).min(room.limit);
        if kept > 0 && needed > room.free {
            let wait = room.returns.since(now + SOON).min(period.length());
            let until = now + wait.max(FRESH_FOR);
            return Err(Blocked {
                // Calls in flight may use fewer tokens than they have reserved.
                firm: (unit == Unit::Requests || period == Period::Day)
                    && room.returns != Time::NEVER,
                recheck: until.min((now + FRESH_FOR).round_up(LOOK_AGAIN)),
                ..share(period, unit, room, until)
            });
        }
    }
    Ok(())
}

fn check_spacing(shares: &Shares, supply: &Supply, wanted: Cost, now: Time) -> Check {
    let early = shares.next_call.since(now + CATCH_UP);
    if early.is_zero() || now >= shares.spread_until {
        return Ok(());
    }
    let part = |(unit, room): &(Unit, Room)| wanted.of(*unit) as f64 / room.limit.max(1) as f64;
    let rooms = supply.rooms(Period::Minute);
    match rooms.max_by(|a, b| part(a).total_cmp(&part(b))) {
        Some((unit, room)) => Err(share(Period::Minute, unit, room, now + early)),
        None => Ok(()),
    }
}

fn share(period: Period, unit: Unit, room: Room, until: Time) -> Blocked {
    let cause = Cause::Share {
        unit,
        window: period.length(),
        limit: room.limit,
    };
    Blocked {
        level: ScopeLevel::Model,
        ..Blocked::until(until, cause)
    }
}
