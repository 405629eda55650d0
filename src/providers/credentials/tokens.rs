//! Access tokens: handed out without a wait, and refreshed one at a time.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::cached_token::{CachedToken, Token};
use super::failure::outage;
use super::grant::TokenIssuer;
use super::peers::Peers;
use crate::classify::{Failure, Verdict};
use crate::config::{Config, Key, Provider};
use crate::providers::http::Http;

/// How often the background looks for tokens that are due.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A refresh that is under way, and then its outcome.
type PendingRefresh = watch::Receiver<Option<Result<Token, Failure>>>;

pub struct Tokens {
    issuer: TokenIssuer,
    /// By the key's fingerprint, so a token outlives a reload.
    entries: Mutex<HashMap<u64, TokenState>>,
}

#[derive(Default)]
struct TokenState {
    cached_token: CachedToken,
    pending: Option<PendingRefresh>,
}

impl Tokens {
    pub fn new(http: Arc<Http>, data_dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            issuer: TokenIssuer::new(http, data_dir),
            entries: Mutex::default(),
        })
    }

    /// Takes turns with other gateways from now on.
    pub fn join(&self, peers: Arc<dyn Peers>) {
        _ = self.issuer.peers.set(peers);
    }

    /// `key` with its access token. A request waits for a refresh as long as it would for a
    /// connection.
    pub async fn authorize(
        self: &Arc<Self>,
        provider: &Arc<Provider>,
        key: &Arc<Key>,
    ) -> Result<Arc<Key>, Failure> {
        if key.grant().is_none() {
            return Ok(key.clone());
        }
        let mut pending = {
            let mut entries = self.entries.lock();
            let entry = entries.entry(key.fingerprint).or_default();
            if let Some(token) = entry.cached_token.usable(SystemTime::now()) {
                return Ok(token.authorize(key));
            }
            self.refresh(entry, provider, key)
        };
        let patience = provider.timeouts.connect;
        let outcome = timeout(patience, pending.wait_for(Option::is_some)).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.ok()?.clone());
        let late = || outage(provider, key, &format!("none came within {patience:?}"));
        outcome.ok_or_else(late)?.map(|token| token.authorize(key))
    }

    /// The provider has refused the token in `key`, so the next call gets a new one.
    pub fn discard(&self, key: &Key) {
        if let Some((entry, token)) = self
            .entries
            .lock()
            .get_mut(&key.fingerprint)
            .zip(key.secret.as_ref())
        {
            entry.cached_token.discard(token);
        }
    }

    /// Gets a token for each of the config's grants, and replaces it ahead of its end.
    pub async fn keep_fresh(self: Arc<Self>, config: Arc<Config>) {
        let keys = config
            .providers
            .iter()
            .flat_map(|it| it.keys.iter().map(move |key| (it, key)));
        let keys: Vec<_> = keys.filter(|(_, key)| key.grant().is_some()).collect();
        let in_use: HashSet<_> = keys.iter().map(|(_, key)| key.fingerprint).collect();
        self.entries
            .lock()
            .retain(|fingerprint, _| in_use.contains(fingerprint));
        while !keys.is_empty() {
            for (provider, key) in &keys {
                let mut entries = self.entries.lock();
                let entry = entries.entry(key.fingerprint).or_default();
                if entry.cached_token.due_in(SystemTime::now()).is_zero() {
                    self.refresh(entry, provider, key);
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Waits for the refreshes that are under way, so that an exit loses no rotated token.
    pub async fn settle(&self) {
        let refreshes: Vec<_> = self
            .entries
            .lock()
            .values()
            .filter_map(|it| it.pending.clone())
            .collect();
        for mut pending in refreshes {
            _ = pending.wait_for(Option::is_some).await;
        }
    }

    /// Joins the refresh that is under way, or starts one. It is a task of its own: were it dropped
    /// with a request, the only copy of a rotated refresh token could go with it.
    fn refresh(
        self: &Arc<Self>,
        entry: &mut TokenState,
        provider: &Arc<Provider>,
        key: &Arc<Key>,
    ) -> PendingRefresh {
        let refused = entry.cached_token.refused.clone();
        let start = || {
            let (done, pending) = watch::channel(None);
            let tokens = self.clone();
            let provider = provider.clone();
            let key = key.clone();
            tokio::spawn(async move {
                let outcome = tokens.issuer.issue(&provider, &key, refused.as_ref()).await;
                tokens.note(&key, &outcome);
                done.send_replace(Some(outcome));
            });
            pending
        };
        entry.pending.get_or_insert_with(start).clone()
    }

    fn note(&self, key: &Key, outcome: &Result<Token, Failure>) {
        if let Err(failure) = outcome {
            tracing::warn!("{}", failure.fault);
        }
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&key.fingerprint) else {
            return;
        };
        entry.pending = None;
        match outcome {
            Ok(token) => entry.cached_token.fill(token.clone()),
            Err(failure) => entry
                .cached_token
                .fail(failure.verdict == Verdict::BadKey, SystemTime::now()),
        }
    }
}
