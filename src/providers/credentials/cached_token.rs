//! One grant's access token, and when to ask for the next. The time is an argument.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};

use crate::config::{Credential, Key};
use crate::limits::doubled;

/// A token is replaced this long before its end, or a quarter of its life if that is less.
const RENEW_AHEAD: Duration = Duration::from_secs(300);
/// A token isn't sent this close to its end, or within a tenth of its life if that is less.
const TRAVEL_TIME: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    /// AWS's credentials aren't sent: they sign each call.
    pub signing_key: Option<Arc<Credential>>,
    /// When it was asked for.
    pub issued: SystemTime,
    pub life: Duration,
}

impl Token {
    /// A copy of `key` with this as its secret, which is then sent and scrubbed like any other.
    pub fn authorize(&self, key: &Key) -> Arc<Key> {
        Arc::new(Key {
            secret: Some(self.secret.clone()),
            credential: self.signing_key.clone().or_else(|| key.credential.clone()),
            ..key.clone()
        })
    }

    pub fn is_usable(&self, now: SystemTime) -> bool {
        now < self.issued + (self.life - TRAVEL_TIME.min(self.life / 10))
    }

    /// When it is to be replaced.
    pub fn due(&self) -> SystemTime {
        self.issued + (self.life - RENEW_AHEAD.min(self.life / 4)).max(FIRST_PAUSE)
    }
}

/// The current token of one grant. It goes by the wall clock, which keeps running while a
/// laptop sleeps.
#[derive(Default)]
pub struct CachedToken {
    token: Option<Token>,
    /// `None`: now.
    due: Option<SystemTime>,
    failures: u32,
    /// The last token, if the provider refused it. Other gateways may still offer it.
    pub refused: Option<SecretString>,
}

impl CachedToken {
    pub fn usable(&self, now: SystemTime) -> Option<&Token> {
        self.token.as_ref().filter(|token| token.is_usable(now))
    }

    /// How long until a refresh that no request is waiting for.
    pub fn due_in(&self, now: SystemTime) -> Duration {
        self.due
            .and_then(|due| due.duration_since(now).ok())
            .unwrap_or_default()
    }

    pub fn fill(&mut self, token: Token) {
        *self = Self {
            due: Some(token.due()),
            token: Some(token),
            ..Self::default()
        };
    }

    /// A refresh failed. The old token stays in use for as long as it lasts.
    pub fn fail(&mut self, is_refusal: bool, now: SystemTime) {
        let first = if is_refusal { RENEW_AHEAD } else { FIRST_PAUSE };
        self.due = Some(now + doubled(first, self.failures, LONGEST_PAUSE));
        self.failures = self.failures.saturating_add(1);
    }

    /// Drops a token that was refused, unless it has been replaced already.
    pub fn discard(&mut self, refused: &SecretString) {
        let is_it = |token: &mut Token| token.secret.expose_secret() == refused.expose_secret();
        if let Some(token) = self.token.take_if(is_it) {
            self.refused = Some(token.secret);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn holding(secret: &str, life: u64) -> CachedToken {
        let mut cached_token = CachedToken::default();
        cached_token.fill(Token {
            secret: secret.into(),
            signing_key: None,
            issued: at(0),
            life: Duration::from_secs(life),
        });
        cached_token
    }

    #[test]
    fn a_token_is_renewed_well_before_it_goes_out_of_use() {
        for (life, due, last_use) in [(3600, 3300, 3589), (60, 45, 53), (20, 15, 17)] {
            let cached_token = holding("a", life);
            assert_eq!(cached_token.due_in(at(0)).as_secs(), due);
            assert!(
                cached_token.usable(at(last_use)).is_some()
                    && cached_token.usable(at(last_use + 1)).is_none()
            );
        }
    }

    #[test]
    fn a_failed_refresh_keeps_the_token_and_is_tried_ever_less_often() {
        let mut cached_token = holding("a", 3600);
        let pauses = [3300, 3301, 3303].map(|now| {
            cached_token.fail(false, at(now));
            cached_token.due_in(at(now)).as_secs()
        });
        assert_eq!(pauses, [1, 2, 4]);
        assert!(cached_token.usable(at(3500)).is_some());
    }

    #[test]
    fn a_late_refusal_of_an_old_token_leaves_the_new_one() {
        let mut cached_token = holding("new", 3600);
        cached_token.discard(&"old".into());
        assert!(cached_token.usable(at(1)).is_some());
        cached_token.discard(&"new".into());
        assert!(cached_token.usable(at(1)).is_none());
    }
}
