//! Asking a request's targets for room, in order of preference.

use std::task::Waker;

use super::Target;
use super::target_state::TargetState;
use super::waiting::Waiting;
use crate::limits::{Blocked, Cause, Time, WaitReason};
use crate::pool::KeyPermit;

pub struct Search<'a> {
    pub attempts_left: usize,
    pub waiting: &'a Waiting,
    /// Until then, it would rather wait for its preferred target than take another.
    pub patient_until: Time,
    pub now: Time,
    pub waker: &'a Waker,
}

pub enum Round {
    /// The target at this index has room.
    Go(usize, KeyPermit),
    /// Until when, and what holds the preferred target.
    Wait(Time, WaitReason),
    /// An arbiter is about to say whether there is room. No timeout cuts that short.
    Claiming,
    Hopeless,
}

/// What one target has to offer.
enum Offer {
    Granted(KeyPermit),
    Claiming,
    /// `soon`: it is worth passing up the later targets for.
    Later {
        recheck: Time,
        soon: bool,
        reason: WaitReason,
    },
    /// Nothing to wait for, although a request that waits anyway may ask again then.
    Nothing(Time),
}

impl Search<'_> {
    pub fn run(&self, states: &mut [TargetState]) -> Round {
        loop {
            match self.round(states) {
                Round::Hopeless if lower_the_bar(states) => {}
                round => return round,
            }
        }
    }

    /// The preferred target is the first that is worth waiting for at all, with its equals.
    fn round(&self, states: &mut [TargetState]) -> Round {
        let untried = states.iter().filter(|state| state.is_untried()).count();
        let mut wake = Time::NEVER;
        let mut preferred = None;
        let mut patient = false;
        let mut first_reason = None;
        let open = states.iter().filter(|state| !state.closed).count();
        for (index, state) in states.iter_mut().enumerate() {
            if patient && preferred != Some(state.rank) {
                state.slot.leave(self.now);
                if self.patient_until > self.now {
                    wake = wake.min(self.patient_until);
                }
                continue;
            }
            // One attempt is kept for each target that has had none.
            let kept = if state.attempts > 0 { untried } else { 0 };
            if state.closed || self.attempts_left <= kept {
                continue;
            }
            match self.demand(state, open) {
                Offer::Granted(permit) => return Round::Go(index, permit),
                Offer::Claiming => return Round::Claiming,
                Offer::Nothing(again) => wake = wake.min(again),
                Offer::Later {
                    recheck,
                    soon,
                    reason,
                } => {
                    first_reason.get_or_insert(reason);
                    wake = wake.min(recheck);
                    patient |= *preferred.get_or_insert(state.rank) == state.rank && soon;
                }
            }
        }
        first_reason.map_or(Round::Hopeless, |reason| Round::Wait(wake, reason))
    }

    /// `open` is how many targets the request may still go to.
    fn demand(&self, state: &mut TargetState, open: usize) -> Offer {
        let Self {
            patient_until, now, ..
        } = *self;
        let Target {
            provider, model, ..
        } = &state.target;
        let deadline = self.waiting.deadline(&provider.timeouts, now);
        if let Some(pause) = state.pause.filter(|pause| pause.until > now) {
            if !pause.quick && pause.until > deadline {
                return Offer::Nothing(Time::NEVER);
            }
            return Offer::Later {
                recheck: pause.until,
                soon: pause.quick || pause.until <= patient_until,
                reason: WaitReason::backoff(&provider.name, model),
            };
        }
        let blocked = match state.slot.acquire(&state.demand, self.waker, now) {
            Ok(permit) => return Offer::Granted(permit),
            Err(blocked) if blocked.cause == Cause::Claiming => return Offer::Claiming,
            // Those ahead may leave for the other targets just as well.
            Err(blocked) => *state.blocked.insert(Blocked {
                backlog: blocked.backlog / u32::try_from(open).unwrap_or(u32::MAX).max(1),
                ..blocked
            }),
        };
        if !blocked.is_waitable() {
            return Offer::Nothing(blocked.until);
        }
        if blocked.outlasts(deadline) || deadline <= now {
            state.slot.leave(now);
            return Offer::Nothing(Time::NEVER);
        }
        let soon = patient_until > now && !blocked.outlasts(patient_until);
        Offer::Later {
            recheck: blocked.recheck.min(deadline),
            soon,
            reason: WaitReason::new(&blocked, &provider.name, Some(model)),
        }
    }
}

/// With nothing left to wait for, lets the request try what is only likely to fail: a target that
/// seems too small, one whose breaker is open, or a suspected key. Returns whether it now may.
fn lower_the_bar(states: &mut [TargetState]) -> bool {
    let too_large = |state: &TargetState| matches!(state.cause(), Some(Cause::TooLarge { .. }));
    let fits_nowhere = states
        .iter()
        .all(|state| state.unsuitable.is_some() || too_large(state));
    let probed = states
        .iter()
        .any(|state| state.cause() == Some(Cause::BreakerOpen { probing: true }));
    let mut lowered = false;
    for state in states.iter_mut().filter(|state| state.is_untried()) {
        let allowed = match state.cause() {
            Some(Cause::TooLarge { .. }) if fits_nowhere => &mut state.demand.oversize,
            Some(Cause::BreakerOpen { .. }) if !probed => &mut state.demand.last_resort,
            _ => continue,
        };
        lowered |= !std::mem::replace(allowed, true);
    }
    for state in states
        .iter_mut()
        .filter(|state| state.blocked.is_some_and(|blocked| blocked.skipped_key))
    {
        lowered |= !std::mem::replace(&mut state.demand.any_key, true);
    }
    lowered
}
