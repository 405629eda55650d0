//! How much room a set of scopes has under its limits for a minute, and for a day or longer.

use std::time::Duration;

use super::cost::Cost;
use super::counter::UNITS;
use super::time::Time;
use crate::classify::Unit;
use crate::config::{DAY, MINUTE};

/// Room that comes back within this time counts as free.
pub const SOON: Duration = Duration::from_secs(2);

/// The room under one limit, or under several together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub limit: u64,
    /// What is free now, or will be [`SOON`].
    pub free: u64,
    /// When more comes back.
    pub returns: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Minute,
    /// A day or longer.
    Day,
}

/// By period and unit. `None` is no limit, so the default is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Supply([[Option<Room>; UNITS.len()]; 2]);

impl Period {
    /// `None` for a window of another length.
    pub fn of(window: Duration) -> Option<Self> {
        if window == MINUTE {
            Some(Self::Minute)
        } else {
            (window >= DAY).then_some(Self::Day)
        }
    }

    pub fn length(self) -> Duration {
        match self {
            Self::Minute => MINUTE,
            Self::Day => DAY,
        }
    }
}

impl Room {
    const NONE: Self = Self {
        limit: 0,
        free: 0,
        returns: Time::NEVER,
    };

    fn within(self, other: Self) -> Self {
        let tighter = if other.free < self.free { other } else { self };
        Self {
            limit: self.limit.min(other.limit),
            ..tighter
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            limit: self.limit.saturating_add(other.limit),
            free: self.free.saturating_add(other.free),
            returns: self.returns.min(other.returns),
        }
    }
}

impl Supply {
    /// The supply of what can't be used.
    pub const NONE: Self = Self([[Some(Room::NONE); UNITS.len()]; 2]);

    pub fn limit_by(&mut self, period: Period, unit: Unit, room: Room) {
        let known = &mut self.0[period as usize][unit as usize];
        *known = Some(known.map_or(room, |known| known.within(room)));
    }

    /// The supply for a call that counts against both.
    pub fn within(mut self, other: &Self) -> Self {
        for period in [Period::Minute, Period::Day] {
            for (unit, room) in other.rooms(period) {
                self.limit_by(period, unit, room);
            }
        }
        self
    }

    /// The supply for a call that may go to either.
    pub fn plus(mut self, other: &Self) -> Self {
        let others = other.0.as_flattened();
        for (own, other) in self.0.as_flattened_mut().iter_mut().zip(others) {
            *own = own.zip(*other).map(|(own, other)| own.plus(other));
        }
        self
    }

    pub fn rooms(&self, period: Period) -> impl Iterator<Item = (Unit, Room)> + use<> {
        let rooms = UNITS.into_iter().zip(self.0[period as usize]);
        rooms.filter_map(|(unit, room)| Some((unit, room?)))
    }

    /// Nothing is free for a while, though the limits stand.
    pub fn pause(&mut self, until: Time) {
        for room in self.0[Period::Minute as usize].iter_mut().flatten() {
            room.free = 0;
            room.returns = until;
        }
    }

    /// With a day's quota used up, the room for each minute is of no use.
    pub fn usable(mut self) -> Self {
        if self.rooms(Period::Day).any(|(_, room)| room.free == 0) {
            self.0[Period::Minute as usize] = Self::NONE.0[Period::Minute as usize];
        }
        self
    }

    /// How many minutes' worth `cost` is, under the limit that it takes most of.
    pub fn minutes_for(&self, cost: Cost) -> f64 {
        let rooms = self.rooms(Period::Minute).filter(|(_, it)| it.limit > 0);
        rooms
            .map(|(unit, room)| cost.of(unit) as f64 / room.limit as f64)
            .fold(0.0, f64::max)
    }
}
