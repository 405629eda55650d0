//! The cookies that the dashboard has traded the admin token for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use crate::config::{Config, Live};

pub const LIFE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// One more ends the oldest.
const MOST: usize = 256;

/// A session is known by the hash of its id and the token, so a new token ends them all.
#[derive(Default)]
pub struct Sessions(Mutex<VecDeque<([u8; 32], Instant)>>);

impl Sessions {
    /// A reload that changes the token ends them for good, even if a later one changes it back.
    pub fn following(config: &Live) -> Arc<Self> {
        let digest = |config: &Config| {
            let token = config.admin.token.as_ref();
            token.map(|token| Sha256::digest(token.expose_secret()))
        };
        let sessions = Arc::new(Self::default());
        let followed = sessions.clone();
        let last = Mutex::new(digest(&config.current()));
        config.on_reload(move |config| {
            let current = digest(config);
            if std::mem::replace(&mut *last.lock(), current) != current {
                followed.0.lock().clear();
            }
        });
        sessions
    }

    /// Gives the new session's id, unless the system has no randomness to give.
    pub fn begin(&self, token: &str, now: Instant) -> Option<String> {
        let id = URL_SAFE_NO_PAD.encode(generate::<[u8; 32]>(&SystemRandom::new()).ok()?.expose());
        let mut sessions = self.0.lock();
        sessions.push_front((name(&id, token), now));
        sessions.truncate(MOST);
        Some(id)
    }

    pub fn has(&self, id: &str, token: &str, now: Instant) -> bool {
        let wanted = name(id, token);
        self.0
            .lock()
            .iter()
            .any(|(name, began)| *name == wanted && now - *began < LIFE)
    }

    pub fn end(&self, id: &str, token: &str) {
        let ended = name(id, token);
        self.0.lock().retain(|(name, _)| *name != ended);
    }
}

fn name(id: &str, token: &str) -> [u8; 32] {
    Sha256::new()
        .chain_update(Sha256::digest(token))
        .chain_update(id)
        .finalize()
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_its_token_or_many_newer_ones() {
        let sessions = Sessions::default();
        let now = Instant::now();
        let id = sessions.begin("token", now).unwrap();
        assert!(sessions.has(&id, "token", now + LIFE / 2));
        assert!(!sessions.has(&id, "token", now + LIFE));
        assert!(!sessions.has(&id, "another", now));
        (0..MOST).for_each(|_| drop(sessions.begin("token", now)));
        assert!(!sessions.has(&id, "token", now));
    }
}
