//! Every client's key and every team, in memory, kept in step with the config and the key store.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::key::{ClientKey, KeysByDigest, Team, TeamsByName};
use super::limiter::ClientLimiters;
use super::open_calls::OpenCalls;
use crate::config::Config;
use crate::pool::Admission;
use crate::store::{KeyChanges, KeyRow, KeyStore, StoreError, TeamRow};
use crate::wire::{Fault, FaultKind};

/// What an operator can do about [`Keys::is_closed_to_all`].
pub(super) const CLOSED_TO_ALL: &str = "this gateway requires a key and has none that works; make \
    one with `keyweir keys create NAME`, or serve callers without a key again with `keyweir keys open`";

/// The way to other gateways, where keys and teams are made and changed too.
pub trait KeyExchange: Send + Sync {
    /// Passes on how a key stands, unless that is known already.
    fn publish_key(&self, key: &KeyRow);
    fn publish_team(&self, team: &TeamRow);
    /// What was made or changed elsewhere, and isn't among the stored `keys` and `teams` yet.
    fn take_new(&self, keys: &KeysByDigest, teams: &TeamsByName) -> KeyChanges;
    /// Has [`Self::take_new`] consider every key and team again.
    fn repeat(&self);
    /// Why this gateway has never been told which keys there are. `None` once it has.
    fn why_unanswered(&self) -> Option<&'static str>;
}

/// Every client's key, and every team. Requests only load the maps, which a change replaces whole.
pub struct Keys {
    pub(super) admission: Arc<Admission>,
    pub(super) mode: Mode,
    pub(super) configured: ArcSwap<KeysByDigest>,
    pub(super) stored: ArcSwap<KeysByDigest>,
    configured_teams: ArcSwap<TeamsByName>,
    stored_teams: ArcSwap<TeamsByName>,
    /// Held from reading a change until it is in `stored`, so that changes apply in order.
    pub(super) key_store: Mutex<KeyStore>,
    limiters: ClientLimiters,
    open_calls: Arc<OpenCalls>,
    exchange: OnceLock<Arc<dyn KeyExchange>>,
    /// Set while keys may exist that the exchange has yet to name, so nobody is served without one.
    awaits_exchange: AtomicBool,
    /// What callers are told meanwhile.
    why_waiting: OnceLock<&'static str>,
    /// Other gateways' changes that couldn't be stored.
    unsaved: Mutex<KeyChanges>,
    /// There is a key, or there was. Only a restart clears it.
    required: AtomicBool,
    has_several: AtomicBool,
    /// The key store has been read once, or there was none at the start.
    read: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Real,
    /// Making a key doesn't lock the simulated clients out.
    Demo,
}

impl Keys {
    /// Until [`Self::refresh`] succeeds, only the config's clients are served.
    pub fn new(data_dir: &Path, admission: Arc<Admission>) -> Arc<Self> {
        Self::with(KeyStore::at(data_dir), Mode::Real, admission)
    }

    /// Keys that are kept nowhere. A caller who sends none is still served.
    pub fn for_demo(admission: Arc<Admission>) -> Result<Arc<Self>, StoreError> {
        let keys = Self::with(KeyStore::in_memory()?, Mode::Demo, admission);
        keys.limiters.set_restored();
        keys.refresh().map(|()| keys)
    }

    fn with(key_store: KeyStore, mode: Mode, admission: Arc<Admission>) -> Arc<Self> {
        Arc::new(Self {
            limiters: ClientLimiters::new(admission.context().clone()),
            open_calls: Arc::default(),
            admission,
            mode,
            configured: ArcSwap::default(),
            stored: ArcSwap::default(),
            configured_teams: ArcSwap::default(),
            stored_teams: ArcSwap::default(),
            key_store: Mutex::new(key_store),
            exchange: OnceLock::new(),
            awaits_exchange: AtomicBool::new(false),
            why_waiting: OnceLock::new(),
            unsaved: Mutex::default(),
            required: AtomicBool::new(false),
            has_several: AtomicBool::new(false),
            read: AtomicBool::new(false),
        })
    }

    pub fn limiters(&self) -> &ClientLimiters {
        &self.limiters
    }

    pub fn open_calls(&self) -> &Arc<OpenCalls> {
        &self.open_calls
    }

    /// The config's keys and the stored ones, revoked or not.
    pub fn all(&self) -> Vec<Arc<ClientKey>> {
        let maps = [self.configured.load_full(), self.stored.load_full()];
        maps.iter()
            .flat_map(|keys| keys.values().cloned())
            .collect()
    }

    /// A team of the config hides a stored one of its name.
    pub fn team(&self, name: &str) -> Option<Arc<Team>> {
        let find = |teams: &ArcSwap<TeamsByName>| teams.load().get(name).cloned();
        let team = find(&self.configured_teams).or_else(|| find(&self.stored_teams));
        team.filter(|team| team.exists)
    }

    /// By name.
    pub fn teams(&self) -> Vec<Arc<Team>> {
        let mut teams = TeamsByName::clone(&self.stored_teams.load());
        teams.extend(TeamsByName::clone(&self.configured_teams.load()));
        teams.into_values().filter(|team| team.exists).collect()
    }

    /// Whether the stored keys have been read, and their clients' spend has been restored.
    fn is_loaded(&self) -> bool {
        self.read.load(Acquire) && self.limiters.is_restored()
    }

    pub fn has_several_clients(&self) -> bool {
        self.has_several.load(Acquire)
    }

    fn count_clients(&self) {
        let second = self
            .all()
            .into_iter()
            .filter(|key| !key.is_revoked())
            .nth(1);
        self.has_several.store(second.is_some(), Release);
    }

    /// Whether callers are served without a key.
    pub fn is_open(&self) -> bool {
        self.mode == Mode::Demo
            || (self.read.load(Acquire)
                && !self.awaits_exchange.load(Acquire)
                && !self.required.load(Acquire))
    }

    pub(super) fn find(&self, digest: &[u8; 32]) -> Option<Arc<ClientKey>> {
        let find = |client_keys: &ArcSwap<KeysByDigest>| client_keys.load().get(digest).cloned();
        find(&self.configured).or_else(|| find(&self.stored))
    }

    pub(super) fn check_loaded(&self) -> Result<(), Fault> {
        if self.is_loaded() {
            return Ok(());
        }
        let message = "the gateway can't read its stored client keys and budgets; its log says why";
        Err(Fault::new(FaultKind::Unavailable, message))
    }

    /// Why a gateway that knows of no key can't tell yet whether there are any, if that is so.
    pub(super) fn why_undecided(&self) -> Option<&'static str> {
        let is_undecided = self.awaits_exchange.load(Acquire) && !self.required.load(Acquire);
        self.why_waiting.get().copied().filter(|_| is_undecided)
    }

    /// Why every caller gets a 503, if that is so.
    pub fn why_unavailable(&self) -> Option<&'static str> {
        let has_budget = |key: &Arc<ClientKey>| {
            let team = self.team_of(key);
            key.client.terms.budget.is_some()
                || team.is_some_and(|team| team.client.terms.budget.is_some())
        };
        if !self.read.load(Acquire) && self.configured.load().values().all(has_budget) {
            return Some("the gateway can't read its stored client keys; its log says why");
        }
        self.why_undecided()
    }

    /// `None` if the key names no team, or one that doesn't exist.
    pub(super) fn team_of(&self, key: &ClientKey) -> Option<Arc<Team>> {
        self.team(key.client.terms.team.as_ref()?)
    }

    /// Has a key's waiting requests look again, as it or its terms may have changed.
    fn wake(&self, key: &ClientKey) {
        key.limits.wake_all();
        self.team_of(key).inspect(|team| team.limits.wake_all());
    }

    /// Whether callers need a key although there is none, as after the key store was deleted.
    pub(super) fn is_closed_to_all(&self) -> bool {
        self.required.load(Acquire)
            && self.mode == Mode::Real
            && self.configured.load().is_empty()
            && self
                .stored
                .load()
                .values()
                .all(|client_key| client_key.is_revoked())
    }

    /// Applies a config's clients and teams, at the start and after each reload.
    pub fn configure(&self, config: &Config) {
        let teams = config.teams.iter().map(|(name, terms)| {
            let team = Team::configured(name.clone(), terms.clone(), &self.limiters);
            (name.clone(), Arc::new(team))
        });
        let old_teams = self.configured_teams.swap(Arc::new(teams.collect()));
        let client_keys = config.clients.iter().map(|(&digest, client)| {
            let limits = self.limiters.named(&client.name);
            (
                digest,
                Arc::new(ClientKey {
                    digest,
                    client: client.clone(),
                    limits,
                    made: None,
                }),
            )
        });
        let old = self.configured.swap(Arc::new(client_keys.collect()));
        self.required.fetch_or(
            config.server.is_exposed() || !config.clients.is_empty(),
            Release,
        );
        self.count_clients();
        old.values().for_each(|key| self.wake(key));
        old_teams.values().for_each(|team| team.limits.wake_all());
    }

    /// Reads what has changed in the key store. This blocks. After an error, what was known still
    /// holds.
    pub fn refresh(&self) -> Result<(), StoreError> {
        self.catch_up(&mut self.key_store.lock(), true)
    }

    /// A command that has read no keys has none to keep in step, and there may be very many.
    pub(super) fn follow_own_change(&self, key_store: &mut KeyStore) -> Result<(), StoreError> {
        if self.read.load(Acquire) {
            self.catch_up(key_store, false)
        } else {
            Ok(())
        }
    }

    /// A key store that is gone is a fresh start only at the `start`: it never opens a running
    /// gateway.
    pub(super) fn catch_up(&self, key_store: &mut KeyStore, start: bool) -> Result<(), StoreError> {
        match key_store.changes()? {
            Some(changes) => {
                let has_working_key = changes.rows.iter().any(|row| row.revoked.is_none());
                if has_working_key || (!changes.rows.is_empty() && !key_store.was_opened()) {
                    self.required.store(true, Release);
                    key_store.require_keys();
                }
                self.apply(changes);
            }
            None if start => {}
            None => return Ok(()),
        }
        if !self.read.load(Acquire) {
            self.required.fetch_or(key_store.requires_keys(), Release);
            self.read.store(true, Release);
        }
        Ok(())
    }

    /// Takes in keys and teams that have been read.
    pub fn apply(&self, mut changes: KeyChanges) {
        let complete = changes.complete;
        if complete {
            changes.extend(self.unsaved.lock().clone());
        }
        // Teams first, so that no new key is seen without its team.
        if complete || !changes.teams.is_empty() {
            self.apply_teams(changes.teams, complete);
        }
        if complete || !changes.rows.is_empty() {
            self.apply_keys(changes.rows, complete);
        }
        // A store that was replaced may lack other gateways' keys.
        if let Some(exchange) = self.exchange.get().filter(|_| complete) {
            exchange.repeat();
        }
    }

    fn apply_teams(&self, rows: Vec<TeamRow>, complete: bool) {
        let mut teams = match complete {
            true => TeamsByName::new(),
            false => TeamsByName::clone(&self.stored_teams.load()),
        };
        let changed = rows
            .into_iter()
            .map(|row| Team::stored(row, &self.limiters));
        let changed: Vec<_> = changed.map(Arc::new).collect();
        teams.extend(
            changed
                .iter()
                .map(|it| (it.client.name.clone(), it.clone())),
        );
        self.stored_teams.store(Arc::new(teams));
        for team in changed {
            team.limits.wake_all();
            if let Some((exchange, row)) = self.exchange.get().zip(team.made.as_ref()) {
                exchange.publish_team(row);
            }
        }
    }

    fn apply_keys(&self, rows: Vec<KeyRow>, complete: bool) {
        let any = rows.iter().any(|row| row.revoked.is_none());
        let mut keys = match complete {
            true => KeysByDigest::new(),
            false => KeysByDigest::clone(&self.stored.load()),
        };
        let changed = rows
            .into_iter()
            .map(|row| ClientKey::stored(row, &self.limiters));
        let changed: Vec<_> = changed.map(Arc::new).collect();
        keys.extend(changed.iter().map(|key| (key.digest, key.clone())));
        self.stored.store(Arc::new(keys));
        self.count_clients();
        self.required.fetch_or(any, Release);
        for key in changed {
            self.wake(&key);
            if let Some((exchange, row)) = self.exchange.get().zip(key.made.as_ref()) {
                exchange.publish_key(row);
            }
        }
    }

    /// Trades keys and teams through `exchange` from now on. Until that has answered, callers
    /// without a key are refused, unless the config allows them. This blocks.
    pub fn join(&self, exchange: Arc<dyn KeyExchange>, config: &Config) {
        if let Some(why) = exchange.why_unanswered() {
            _ = self.why_waiting.set(why);
        }
        self.awaits_exchange
            .store(!config.server.allow_anonymous, Release);
        let exchange = self.exchange.get_or_init(|| exchange);
        for team in self.stored_teams.load().values() {
            team.made.iter().for_each(|row| exchange.publish_team(row));
        }
        for key in self.stored.load().values() {
            key.made.iter().for_each(|row| exchange.publish_key(row));
        }
        if let Err(error) = self.adopt_keys() {
            tracing::warn!("{error}. Until then, other gateways' keys are kept only in memory");
        }
    }

    /// Stores the keys and teams that other gateways have made or changed. This blocks.
    pub(super) fn adopt_keys(&self) -> Result<(), StoreError> {
        let Some(exchange) = self.exchange.get() else {
            return Ok(());
        };
        let mut key_store = self.key_store.lock();
        // Asked first, so that the changes are sure to include that answer.
        let has_answered = exchange.why_unanswered().is_none();
        let mut changes = std::mem::take(&mut *self.unsaved.lock());
        changes.extend(exchange.take_new(&self.stored.load_full(), &self.stored_teams.load_full()));
        let mut written = Ok(());
        if !changes.is_empty() {
            written = key_store
                .adopt(&changes)
                .and_then(|()| self.catch_up(&mut key_store, false));
        }
        if written.is_err() {
            // A full disk must not keep a revoked key working.
            self.unsaved.lock().clone_from(&changes);
            self.apply(changes);
        }
        self.awaits_exchange.fetch_and(!has_answered, Release);
        written
    }
}
