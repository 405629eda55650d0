//! One grant's access token, and when to ask for the next. The time is an argument.

use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};

use crate::admission::doubled;

/// A token is replaced this long before its end, or a quarter of its life if that is less.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// A token isn't sent this close to its end, or within a tenth of its life if that is less.
const TRAVEL_TIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    /// When it was asked for.
    pub issued: SystemTime,
    pub life: Duration,
}

/// It goes by the wall clock, which keeps running while a laptop sleeps.
#[derive(Default)]
pub struct Slot {
    token: Option<Token>,
    /// `None`: now.
    due: Option<SystemTime>,
    failures: u32,
}

impl Slot {
    pub fn usable(&self, now: SystemTime) -> Option<&SecretString> {
        let Token { secret, issued, life } = self.token.as_ref()?;
        (now < *issued + (*life - TRAVEL_TIME.min(*life / 10))).then_some(secret)
    }

    /// How long until a refresh that no request is waiting for.
    pub fn due_in(&self, now: SystemTime) -> Duration {
        self.due.and_then(|due| due.duration_since(now).ok()).unwrap_or_default()
    }

    pub fn fill(&mut self, token: Token) {
        let keep = (token.life - RENEW_AHEAD.min(token.life / 4)).max(FIRST_PAUSE);
        *self = Self { due: Some(token.issued + keep), token: Some(token), failures: 0 };
    }

    /// A refresh failed. The old token stays in use for as long as it lasts.
    pub fn fail(&mut self, is_refusal: bool, now: SystemTime) {
        let first = if is_refusal { RENEW_AHEAD } else { FIRST_PAUSE };
        self.due = Some(now + doubled(first, self.failures, LONGEST_PAUSE));
        self.failures = self.failures.saturating_add(1);
    }

    /// Drops a token that was refused, unless it has been replaced already.
    pub fn discard(&mut self, refused: &SecretString) {
        self.token.take_if(|token| token.secret.expose_secret() == refused.expose_secret());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn holding(secret: &str, life: u64) -> Slot {
        let mut slot = Slot::default();
        slot.fill(Token { secret: secret.into(), issued: at(0), life: Duration::from_secs(life) });
        slot
    }

    #[test]
    fn a_token_is_renewed_well_before_it_goes_out_of_use() {
        for (life, due, last_use) in [(3600, 3300, 3589), (60, 45, 53), (20, 15, 17)] {
            let slot = holding("a", life);
            assert_eq!(slot.due_in(at(0)).as_secs(), due);
            assert!(slot.usable(at(last_use)).is_some() && slot.usable(at(last_use + 1)).is_none());
        }
    }

    #[test]
    fn a_failed_refresh_keeps_the_token_and_is_tried_ever_less_often() {
        let mut slot = holding("a", 3600);
        let pauses = [3300, 3301, 3303].map(|now| {
            slot.fail(false, at(now));
            slot.due_in(at(now)).as_secs()
        });
        assert_eq!(pauses, [1, 2, 4]);
        assert!(slot.usable(at(3500)).is_some());
    }

    #[test]
    fn a_late_refusal_of_an_old_token_leaves_the_new_one() {
        let mut slot = holding("new", 3600);
        slot.discard(&"old".into());
        assert!(slot.usable(at(1)).is_some());
        slot.discard(&"new".into());
        assert!(slot.usable(at(1)).is_none());
    }
}
