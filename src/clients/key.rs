//! A client's key and a team, each with its limiter.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::limiter::{ClientLimiter, ClientLimiters};
use crate::config::{Client, Terms};
use crate::limits::Time;
use crate::store::{KeyRow, TeamRow};

/// Keys by their SHA-256.
pub type KeysByDigest = HashMap<[u8; 32], Arc<ClientKey>>;
pub type TeamsByName = BTreeMap<Arc<str>, Arc<Team>>;

/// A key, and the client that holds it.
pub struct ClientKey {
    pub digest: [u8; 32],
    pub client: Arc<Client>,
    pub limits: ClientLimiter,
    /// `None` for a client of the config.
    pub made: Option<KeyRow>,
}

/// Clients that share terms. To its limiter, a team is one client that all of its members stand for.
pub struct Team {
    pub client: Arc<Client>,
    pub limits: ClientLimiter,
    /// `None` for a team of the config.
    pub made: Option<TeamRow>,
    /// False if it was deleted, or its terms can't be read.
    pub exists: bool,
}

impl ClientKey {
    pub(super) fn stored(row: KeyRow, limiters: &ClientLimiters) -> Self {
        let (terms, expires) = match serde_json::from_str(&row.terms) {
            Ok(terms) => (terms, row.expires),
            Err(error) => {
                let client = &row.name;
                tracing::warn!(client, %error, "a key's terms can't be read; it is refused");
                (Terms::default(), Some(row.created))
            }
        };
        let name = Arc::from(row.name.as_str());
        Self {
            digest: row.sha256,
            limits: limiters.named(&name),
            client: Arc::new(Client {
                name,
                terms,
                expires,
            }),
            made: Some(row),
        }
    }

    /// A secret that was rotated out is revoked, even while it still works.
    pub fn is_revoked(&self) -> bool {
        self.made.as_ref().is_some_and(|row| row.revoked.is_some())
    }

    /// Whether it isn't revoked, or is within the overlap of its rotation.
    pub fn works_at(&self, now: Time) -> bool {
        let made = self.made.as_ref();
        made.is_none_or(|row| row.works_at(now.unix_second()))
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.client
            .expires
            .is_some_and(|expires| expires <= now.unix_second())
    }
}

impl Team {
    pub(super) fn configured(name: Arc<str>, terms: Terms, limiters: &ClientLimiters) -> Self {
        Self {
            limits: limiters.of_team(&name),
            client: Arc::new(Client {
                name,
                terms,
                expires: None,
            }),
            made: None,
            exists: true,
        }
    }

    pub(super) fn stored(row: TeamRow, limiters: &ClientLimiters) -> Self {
        let terms = row.terms.as_deref().map(serde_json::from_str).transpose();
        let terms = terms.unwrap_or_else(|error| {
            let team = &row.name;
            tracing::warn!(team, %error, "a team's terms can't be read; its members are refused");
            None
        });
        let name = row.name.as_str().into();
        Self {
            made: Some(row),
            exists: terms.is_some(),
            ..Self::configured(name, terms.unwrap_or_default(), limiters)
        }
    }
}
