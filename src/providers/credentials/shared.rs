//! One grant in a fleet: one gateway at a time refreshes it, and encrypts the tokens for the others.
//!
//! The right to refresh is a slot like any other, so it comes back if its holder dies.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::cached_token::Token;
use super::cipher::Cipher;
use super::crypto::sign_rs256;
use super::peers::{NoteDraft, Peers};
use super::refresh_files::RefreshToken;
use crate::config::{Grant, Key, OAuthGrant, Proof};
use crate::limits::{ClaimId, ScopeClaim, Time};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a refresh token is kept after it was last replaced.
const REFRESH_TOKEN_LIFE: Duration = Duration::from_secs(400 * 24 * 3600);

pub struct SharedGrant {
    peers: Arc<dyn Peers>,
    scope: String,
    access: EncryptedTopic,
    /// Keys with the same refresh token in the config share this, and the right to refresh.
    refresh: Option<EncryptedTopic>,
}

struct EncryptedTopic {
    name: String,
    cipher: Cipher,
}

#[derive(Serialize, Deserialize)]
struct SharedAccessToken {
    secret: String,
    /// By the fleet's clock.
    issued: Time,
    life: Duration,
}

#[derive(Serialize, Deserialize)]
struct SharedRefreshToken {
    secret: String,
    generation: u64,
}

pub enum RefreshTurn {
    /// Another gateway has refreshed it.
    Done(Token),
    Ours(RefreshPermit),
}

/// The right to refresh. Dropping it gives that back.
pub struct RefreshPermit {
    peers: Arc<dyn Peers>,
    claim: ClaimId,
}

impl SharedGrant {
    /// `None` for a grant with no secret to encrypt its tokens with.
    pub fn of(key: &Key, peers: &Arc<dyn Peers>) -> Option<Self> {
        let Grant::OAuth(OAuthGrant { proof, .. }) = key.grant()? else {
            return None;
        };
        let topic = |name: String, secret: &[u8]| {
            Some(EncryptedTopic {
                cipher: Cipher::new(secret, &name)?,
                name,
            })
        };
        let access = topic(
            format!("access:{:016x}", key.fingerprint),
            &cipher_secret(proof)?,
        )?;
        let (line, refresh) = match proof {
            Proof::Client {
                refresh_token: Some(token),
                ..
            } => {
                let token = token.expose_secret().as_bytes();
                let hash = Sha256::new()
                    .chain_update("keyweir line")
                    .chain_update(token);
                (
                    hex::encode(&hash.finalize()[..16]),
                    Some(topic("refresh".into(), token)?),
                )
            }
            _ => (format!("{:016x}", key.fingerprint), None),
        };
        Some(Self {
            peers: peers.clone(),
            scope: format!("token:{line}"),
            access,
            refresh,
        })
    }

    /// Waits for a token other than the `refused` one, or else for the right to get one.
    pub async fn turn(&self, refused: Option<&SecretString>) -> RefreshTurn {
        let mut permit = None;
        loop {
            if let Some(token) = self.good_token(refused) {
                return RefreshTurn::Done(token);
            }
            if let Some(permit) = permit {
                return RefreshTurn::Ours(permit);
            }
            let (answer, answered) = oneshot::channel();
            let part = ScopeClaim {
                scope: self.scope.clone(),
                slots: Some(1),
                ..ScopeClaim::default()
            };
            let claim = self
                .peers
                .claim(vec![part], Box::new(|granted| _ = answer.send(granted)));
            let asked = RefreshPermit {
                peers: self.peers.clone(),
                claim,
            };
            match answered.await {
                Ok(true) => permit = Some(asked),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    fn good_token(&self, refused: Option<&SecretString>) -> Option<Token> {
        let (
            SharedAccessToken {
                secret,
                issued,
                life,
            },
            own,
        ) = self.read(&self.access)?;
        let is_refused = refused.is_some_and(|it| it.expose_secret() == secret);
        let issued = SystemTime::UNIX_EPOCH + issued.shifted(-self.peers.skew()).unix();
        let token = Token {
            signing_key: None,
            secret: secret.into(),
            issued,
            life,
        };
        let now = SystemTime::now();
        // Gateways that are cut off can't take turns. Only the one that refreshed last goes on
        // doing so early, as a refresh token may be good for one use only.
        let holds_off = self.refresh.is_some() && !own && !self.peers.is_reachable();
        let is_good = token.is_usable(now) && (now < token.due() || holds_off);
        (is_good && !is_refused).then_some(token)
    }

    pub fn share_token(
        &self,
        Token {
            secret,
            issued,
            life,
            ..
        }: &Token,
    ) {
        let issued = unix(*issued);
        let secret = secret.expose_secret().into();
        let ends = issued + *life;
        let access = SharedAccessToken {
            secret,
            issued: issued.shifted(self.peers.skew()),
            life: *life,
        };
        self.write(&self.access, &access, ends);
    }

    /// The fleet's latest refresh token.
    pub fn refresh_token(&self) -> Option<RefreshToken> {
        let (SharedRefreshToken { secret, generation }, _) = self.read(self.refresh.as_ref()?)?;
        Some(RefreshToken {
            token: secret.into(),
            generation,
        })
    }

    /// Tells the fleet of a refresh token, unless it has that or a later one.
    pub fn share_refresh_token(&self, refresh_token: &RefreshToken) {
        let is_newer =
            refresh_token.generation > self.refresh_token().map_or(0, |known| known.generation);
        if let Some(topic) = self.refresh.as_ref().filter(|_| is_newer) {
            let secret = refresh_token.token.expose_secret().into();
            let generation = refresh_token.generation;
            self.write(
                topic,
                &SharedRefreshToken { secret, generation },
                unix(SystemTime::now()) + REFRESH_TOKEN_LIFE,
            );
        }
    }

    /// What a note holds, and whether this process wrote it.
    fn read<T: DeserializeOwned>(&self, topic: &EncryptedTopic) -> Option<(T, bool)> {
        let note = self.peers.note(&self.scope, &topic.name)?;
        Some((topic.cipher.decrypt(&note.text)?, note.own))
    }

    fn write(
        &self,
        EncryptedTopic { name, cipher }: &EncryptedTopic,
        value: &impl Serialize,
        ends: Time,
    ) {
        if let Some(text) = cipher.encrypt(value) {
            self.peers.post(
                &self.scope,
                NoteDraft {
                    topic: name.clone(),
                    text,
                    ends,
                    urgent: true,
                },
            );
        }
    }
}

impl Drop for RefreshPermit {
    fn drop(&mut self) {
        self.peers.settle(self.claim, &|_| None);
    }
}

/// Bytes that only those who could get the token themselves can know.
fn cipher_secret(proof: &Proof) -> Option<Vec<u8>> {
    match proof {
        Proof::Client {
            secret,
            refresh_token,
            ..
        } => {
            let secrets = secret
                .iter()
                .chain(refresh_token)
                .map(ExposeSecret::expose_secret);
            Some(secrets.collect::<Vec<_>>().join("\n").into_bytes()).filter(|it| !it.is_empty())
        }
        Proof::Federated { .. } => None,
        // Every gateway gets the same signature.
        Proof::ServiceAccount(account) => sign_rs256(&account.key, b"keyweir seal"),
    }
}

fn unix(time: SystemTime) -> Time {
    Time::from_unix(
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default(),
    )
}
