//! One provider's state: its keys and accounts, and a pool for each model. No I/O.
//!
//! A [`Pool`] is the scope set of the provider's limiter. It [chooses](choose) a key for each call,
//! and [reacts](react) to the call's verdict. [`Admission`] holds every provider's limiter.
//!
//! Keys, accounts and model pools are named by their index. A pool hands out only indices that
//! exist, and reuses entries without removing them, so indexing with them can't fail.

mod admission;
mod choose;
mod health;
mod keys;
mod model_pool;
mod operator;
mod prompt_cache;
mod queue_bounds;
mod react;
mod recent;
mod rotation;
mod route_memory;
mod scope_set;
mod scopes_by_index;
mod shares;
mod snapshots;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

pub use admission::{Admission, AdmissionTotals};
use health::Breaker;
pub use health::Requester;
use model_pool::ModelPool;
use prompt_cache::PromptCache;
pub use queue_bounds::{QueueBounds, QueuePlace};
pub use react::CallOutcome;
use recent::Recent;
pub use route_memory::RouteMemory;
pub use scope_set::KeyPermit;

use crate::config::{Key, Limits, Provider};
use crate::limits::{
    AccountId, Announcement, Basis, Learned, LimitedScope, LimiterContext, Party, Reservation,
    Scope, ScopeId, ScopeLevel, Time, UnitAmounts,
};

/// In the order of [`Pool::scopes`].
const LEVELS: [ScopeLevel; 6] = [
    ScopeLevel::Provider,
    ScopeLevel::Model,
    ScopeLevel::Account,
    ScopeLevel::Key,
    ScopeLevel::AccountModel,
    ScopeLevel::KeyModel,
];

/// What a request asks of one target.
#[derive(Clone, Debug)]
pub struct TargetDemand {
    pub party: Party,
    /// The gateway has other clients, for whom room is kept.
    pub has_rivals: bool,
    pub requester: Requester,
    pub model: Arc<str>,
    pub input_tokens: u64,
    pub max_output: Option<u64>,
    /// What is reserved of a budget, in billionths of a dollar.
    pub worst_cost: u64,
    /// Set if the conversation is worth keeping on one key.
    pub conversation: Option<u64>,
    /// The fingerprint of the key to use if that has room.
    pub prefer_key: Option<u64>,
    /// The fingerprints of keys not to use.
    pub avoid: BTreeSet<u64>,
    /// If it avoids keys because they lack its stored state: a fingerprint of that set of keys.
    pub pin: Option<u64>,
    /// No target is known to fit the request: an empty window will do, and the provider has the
    /// last word.
    pub oversize: bool,
    /// No target is known to work: the request may probe an open breaker before its time.
    pub last_resort: bool,
    /// Nothing else is left: the request may try the keys that are only suspected of being bad.
    pub any_key: bool,
}

/// One model on one key: what a call is counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Selection {
    model_pool: usize,
    key: usize,
    account: usize,
}

/// The key that was chosen for a call, and what is needed to judge the call's outcome.
pub struct KeyChoice {
    /// The provider as configured when the key was chosen, so that the two belong together.
    provider: Arc<Provider>,
    key: Arc<Key>,
    /// The key whose turn it was had no room.
    rotated: bool,
    requester: Requester,
    selection: Selection,
    /// The estimate of the input that the call's cost was forecast from.
    prompt: u64,
    /// Nothing suggests that the key's account is at a limit of its own.
    fresh: bool,
    basis: Basis,
    /// How much of the key's learned quotas other processes had used when the call was sent.
    used_by_others: UnitAmounts,
    /// What the call has cost, in billionths of a dollar.
    dollars: u64,
}

type KeyReservation = Reservation<KeyChoice>;

pub struct Pool {
    provider: Arc<Provider>,
    whole: Scope,
    /// The breaker for failures to connect.
    breaker: Breaker,
    /// The configured keys, and removed ones whose state still matters.
    keys: Vec<PooledKey>,
    by_fingerprint: HashMap<u64, usize>,
    accounts: Vec<PooledAccount>,
    by_account: HashMap<AccountId, usize>,
    /// The indices in `keys` and `accounts` that hold nothing, and may be reused.
    free_keys: BTreeSet<usize>,
    free_accounts: BTreeSet<usize>,
    /// The keys in today's config, in its order.
    current: Vec<usize>,
    model_pools: Vec<ModelPool>,
    by_model: HashMap<Arc<str>, usize>,
    /// The key that each conversation was last sent with, so that its prompt cache stays warm.
    affinity: Recent<usize>,
    prompt_cache: PromptCache,
    context: Arc<LimiterContext>,
    /// Where calls may have changed something since the changes were last taken.
    touched: BTreeSet<Selection>,
    /// The scopes that have changed for any other reason.
    changed: HashSet<ScopeId>,
    announcements: Vec<(ScopeId, Announcement)>,
    /// The number of the last call, and the time, as the limiter last gave them.
    serial: u64,
    now: Time,
}

#[derive(Debug)]
struct PooledKey {
    config: Arc<Key>,
    account: usize,
    scope: Scope,
    /// The model pools in whose rotation the key may be parked.
    parked_in: Vec<usize>,
}

#[derive(Debug)]
struct PooledAccount {
    id: AccountId,
    limits: Limits,
    scope: Scope,
    keys: Vec<usize>,
    last_used: Option<Time>,
}

impl Pool {
    pub fn new(provider: &Arc<Provider>, context: Arc<LimiterContext>) -> Self {
        let mut pool = Self {
            provider: provider.clone(),
            whole: Scope::default(),
            breaker: Breaker::default(),
            keys: Vec::new(),
            by_fingerprint: HashMap::new(),
            accounts: Vec::new(),
            by_account: HashMap::new(),
            free_keys: BTreeSet::new(),
            free_accounts: BTreeSet::new(),
            current: Vec::new(),
            model_pools: Vec::new(),
            by_model: HashMap::new(),
            affinity: Recent::default(),
            prompt_cache: PromptCache::default(),
            context,
            touched: BTreeSet::new(),
            changed: HashSet::new(),
            announcements: Vec::new(),
            serial: 0,
            now: Time::default(),
        };
        pool.configure(provider);
        pool
    }

    /// Applies new settings and keeps every count that still limits.
    pub fn configure(&mut self, provider: &Arc<Provider>) {
        let has_moved = origin(provider) != origin(&self.provider);
        self.provider = provider.clone();
        if has_moved {
            self.forget_verdicts(true);
        }
        self.accounts
            .iter_mut()
            .for_each(|account| account.keys.clear());
        let mut seen = BTreeSet::new();
        let distinct = provider
            .keys
            .iter()
            .filter(|key| seen.insert(key.fingerprint));
        self.current = distinct.map(|key| self.enrol(key)).collect();
        for model_pool in &mut self.model_pools {
            model_pool.configure(provider, &self.keys, &self.current);
        }
        self.free_removed_keys();
        self.forget_verdicts(false);
    }

    /// Forgets the cooldowns, learned limits and breakers: `all`, or those that `health` turns off.
    fn forget_verdicts(&mut self, all: bool) {
        let health = self.provider.health;
        let keys = self.keys.iter_mut().map(|key| &mut key.scope);
        let model_pools = self.model_pools.iter_mut().flat_map(ModelPool::scopes);
        for scope in keys.chain(model_pools).chain([&mut self.whole]) {
            if all || !health.rests {
                scope.cooldown = None;
            }
            if all || !health.learning {
                scope.learned = Learned::default();
            }
        }
        if all || !health.rests {
            self.close_key_breakers();
        }
        if all || !health.breakers {
            self.close_breakers();
        }
    }

    fn close_key_breakers(&mut self) {
        for model_pool in &mut self.model_pools {
            model_pool.key_breakers = Default::default();
        }
    }

    fn close_breakers(&mut self) {
        self.breaker.close(self.serial);
        for model_pool in &mut self.model_pools {
            model_pool.breaker.close(self.serial);
        }
    }

    /// Everything that a call on `selection` counts against, from the widest: the provider and the
    /// model, which hold for every key, and then the four that depend on the key.
    fn scopes(&mut self, selection: Selection) -> [LimitedScope<'_>; 6] {
        let model_pool = &mut self.model_pools[selection.model_pool];
        let key = &mut self.keys[selection.key];
        let account = &mut self.accounts[selection.account];
        let settings = &model_pool.settings;
        let of_account = model_pool.accounts.at(selection.account);
        let of_key = model_pool.keys.at(selection.key);
        [
            LimitedScope {
                budget: self.provider.budget,
                ..LimitedScope::new(ScopeLevel::Provider, &self.provider.limits, &mut self.whole)
            },
            LimitedScope::new(ScopeLevel::Model, &settings.limits, &mut model_pool.whole),
            LimitedScope::new(ScopeLevel::Account, &account.limits, &mut account.scope),
            LimitedScope {
                budget: key.config.budget,
                ..LimitedScope::new(ScopeLevel::Key, &key.config.limits, &mut key.scope)
            },
            LimitedScope::new(ScopeLevel::AccountModel, &settings.key_limits, of_account),
            LimitedScope::new(ScopeLevel::KeyModel, &Limits::NONE, of_key),
        ]
    }

    fn scope(&mut self, selection: Selection, level: ScopeLevel) -> &mut Scope {
        let model_pool = &mut self.model_pools[selection.model_pool];
        match level {
            ScopeLevel::Provider | ScopeLevel::Client | ScopeLevel::Team => &mut self.whole,
            ScopeLevel::Model => &mut model_pool.whole,
            ScopeLevel::Account => &mut self.accounts[selection.account].scope,
            ScopeLevel::Key => &mut self.keys[selection.key].scope,
            ScopeLevel::AccountModel => model_pool.accounts.at(selection.account),
            ScopeLevel::KeyModel => model_pool.keys.at(selection.key),
        }
    }

    /// Something changed on `selection`, so its account's keys may have room again, for any model.
    fn touch(&mut self, selection: Selection) {
        self.touched.insert(selection);
        for &key in self.accounts[selection.account]
            .keys
            .iter()
            .chain([&selection.key])
        {
            self.keys[key].recall(key, &mut self.model_pools);
        }
    }
}

impl PooledKey {
    /// Has each model pool that parked this key check it again. `index` is the key's.
    fn recall(&mut self, index: usize, model_pools: &mut [ModelPool]) {
        self.parked_in
            .drain(..)
            .for_each(|model_pool| model_pools[model_pool].rotation.recall(index));
    }
}

/// A hash of where a provider is. What one address has said doesn't hold for another, so a key
/// that was refused at a mistyped URL is tried as soon as that is mended.
fn origin(provider: &Provider) -> u64 {
    let parts = provider
        .endpoints
        .iter()
        .flat_map(|it| [&it.origin.authority, &it.base_path]);
    parts.fold(0, |hash, part| {
        xxhash_rust::xxh3::xxh3_64_with_seed(part.as_bytes(), hash)
    })
}
