//! A circuit breaker: closed, open, or half-open with exactly one probe.

use std::time::Duration;

use crate::admission::block::Check;
use crate::admission::time::doubled;
use crate::admission::{Block, Cause, Hold, HoldCause, Time};
use crate::config::Health;

#[derive(Debug, Default)]
pub struct Breaker {
    state: State,
    /// The last call that was made in an earlier state.
    since: u64,
}

#[derive(Debug)]
enum State {
    Closed {
        failures: u32,
    },
    /// Half-open from `until`.
    Open {
        until: Time,
        reopened: u32,
        probe: Option<u64>,
    },
}

impl Default for State {
    fn default() -> Self {
        Self::Closed { failures: 0 }
    }
}

impl Breaker {
    /// A request that has nowhere else to go may probe `early`.
    pub fn check(&self, early: bool, now: Time) -> Check {
        let open = |until, probing| Err(Block::until(until, Cause::BreakerOpen { probing }));
        match self.state {
            State::Open { probe: Some(_), .. } => open(Time::NEVER, true),
            State::Open { until, .. } if until > now && !early => open(until, false),
            _ => Ok(()),
        }
    }

    pub fn hold(&self, now: Time) -> Option<Hold> {
        let State::Open { until, .. } = self.state else { return None };
        Some(Hold::new(HoldCause::BreakerOpen, until, now))
    }

    /// Starts afresh, when `latest` is the last call made.
    pub fn close(&mut self, latest: u64) {
        *self = Self { state: State::default(), since: latest };
    }

    pub fn take(&mut self, serial: u64) {
        if let State::Open { probe, .. } = &mut self.state {
            *probe = Some(serial);
        }
    }

    /// The call shows signs of life, which is all that is asked of a probe.
    pub fn pass_probe(&mut self, serial: u64) {
        if matches!(self.state, State::Open { probe, .. } if probe == Some(serial)) {
            self.close(serial.saturating_sub(1));
        }
    }

    pub fn succeed(&mut self, serial: u64) {
        self.pass_probe(serial);
        if let State::Closed { failures } = &mut self.state
            && serial > self.since
        {
            *failures = 0;
        }
    }

    /// `repeat` says that the call's request has failed here before.
    pub fn fail(
        &mut self,
        serial: u64,
        repeat: bool,
        wait: Option<Duration>,
        health: &Health,
        now: Time,
    ) {
        let reopened = match &mut self.state {
            State::Closed { failures } if health.breakers && serial > self.since && !repeat => {
                *failures += 1;
                if *failures < health.breaker_failures {
                    return;
                }
                0
            }
            State::Open { reopened, probe, .. } if *probe == Some(serial) => {
                reopened.saturating_add(1)
            }
            _ => return,
        };
        let usual = doubled(health.breaker_open, reopened, health.max_breaker_open);
        let until = now + wait.map_or(usual, |wait| wait.min(health.max_rest));
        self.state = State::Open { until, reopened, probe: None };
    }

    /// The call is over. If it was a probe that proved nothing, another may go.
    pub fn end(&mut self, serial: u64) {
        if let State::Open { probe, .. } = &mut self.state {
            probe.take_if(|probe| *probe == serial);
        }
    }
}
