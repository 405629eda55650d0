//! Where an id that a provider made can be used, and by whom.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::record::RecordKey;
use super::storage::Storage;
use crate::clients::ClientId;
use crate::config::{Key, Provider};
use crate::routing::Plan;
use crate::wire::Fault;

/// How many ids each of the cache's two generations holds.
const GENERATION: usize = 16_384;

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub owner: ClientId,
    pub provider: Arc<str>,
    /// The key's fingerprint.
    key: u64,
    account: Option<Arc<str>>,
}

impl Holder {
    pub fn new(owner: ClientId, provider: &Provider, key: &Key) -> Self {
        Self {
            owner,
            provider: provider.name.clone(),
            key: key.fingerprint,
            account: account(key).cloned(),
        }
    }

    /// Those of a provider's keys that reach the state.
    pub fn keys<'p>(&self, provider: &'p Provider) -> Vec<&'p Arc<Key>> {
        let all = provider.keys.iter();
        let own = all.clone().find(|key| key.fingerprint == self.key);
        if provider.name != self.provider {
            // The same secret is the same account, whatever the config calls its provider.
            return own.into_iter().filter(|key| key.secret.is_some()).collect();
        }
        let shared = own.map_or(self.account.as_ref(), |key| account(key));
        let is_alike = |key: &&Arc<Key>| {
            key.fingerprint != self.key && shared.is_some() && account(key) == shared
        };
        let keys: Vec<_> = own
            .into_iter()
            .chain(all.clone().filter(is_alike))
            .collect();
        // A key that is gone was most likely replaced, and only the provider knows by which.
        if keys.is_empty() { all.collect() } else { keys }
    }
}

fn account(key: &Key) -> Option<&Arc<str>> {
    key.account.as_ref().map(|account| &account.name)
}

/// Which keys may answer a request.
#[derive(Default)]
pub struct KeyConstraint {
    /// The request can go only where all of these are, each of which a field refers to.
    essential: Vec<(Arc<Holder>, &'static str)>,
    /// Its provider may be asked only with its keys. Other providers may be asked too.
    optional: Option<Arc<Holder>>,
}

impl KeyConstraint {
    pub(super) fn add(&mut self, holder: Arc<Holder>, field: &'static str, is_essential: bool) {
        if !is_essential {
            self.optional = Some(holder);
        } else if !self.essential.iter().any(|(known, _)| *known == holder) {
            self.essential.push((holder, field));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.essential.is_empty() && self.optional.is_none()
    }

    /// Keeps the targets that have the request's state. Fails if there is none.
    pub fn narrow(&self, plan: &mut Plan) -> Result<(), Fault> {
        let Some((first, field)) = self.essential.first() else {
            return Ok(());
        };
        if plan.narrow(|it| self.unfit_keys(&it.provider).len() < it.provider.keys.len()) {
            return Ok(());
        }
        let problem = match self.essential.len() {
            1 => format!(
                "refers to state that the provider {} holds, and this model isn't served there",
                first.provider
            ),
            _ => "refers to state that no one key of this model's providers holds".into(),
        };
        let advice = "use the same model as before, or send the whole history with `store: false`";
        Err(Fault::field(field, format!("{problem}; {advice}")))
    }

    /// The fingerprints of those of a provider's keys that may not be used.
    pub fn unfit_keys(&self, provider: &Provider) -> HashSet<u64> {
        let is_here =
            |holder: &&Arc<Holder>| self.essential.is_empty() && holder.provider == provider.name;
        let essential = self.essential.iter().map(|(holder, _)| holder);
        let mut unfit = HashSet::new();
        for holder in essential.chain(self.optional.iter().filter(is_here)) {
            let fit = holder.keys(provider);
            let fit: HashSet<_> = fit.iter().map(|key| key.fingerprint).collect();
            let all = provider.keys.iter().map(|key| key.fingerprint);
            unfit.extend(all.filter(|key| !fit.contains(key)));
        }
        unfit
    }
}

/// The latest ids, by their locators. It spares most requests the storage, and stands in for it
/// when that is off or out of reach.
#[derive(Default)]
pub struct HolderCache(Mutex<[HashMap<String, Arc<Holder>>; 2]>);

impl HolderCache {
    pub fn insert(&self, locator: String, holder: Arc<Holder>) {
        let mut generations = self.0.lock();
        let [young, old] = &mut *generations;
        let is_full = young.len() >= GENERATION;
        let dropped = is_full.then(|| mem::replace(old, mem::take(young)));
        young.insert(locator, holder);
        // The old generation is freed outside the lock.
        drop((generations, dropped));
    }

    fn get(&self, locator: &str) -> Option<Arc<Holder>> {
        let generations = self.0.lock();
        generations.iter().find_map(|it| it.get(locator)).cloned()
    }

    /// The holder of each id that is known, and the fault if the storage couldn't be asked.
    pub async fn find(
        &self,
        keys: &[RecordKey],
        storage: &Storage,
    ) -> (Vec<Option<Arc<Holder>>>, Option<Fault>) {
        let locators: Vec<_> = keys.iter().map(RecordKey::locator).collect();
        let mut holders: Vec<_> = locators.iter().map(|it| self.get(it)).collect();
        let missing: Vec<_> = (0..keys.len())
            .filter(|at| holders[*at].is_none())
            .collect();
        let asked = missing.iter().map(|at| locators[*at].clone()).collect();
        let records = match storage.read(asked, usize::MAX).await {
            Ok(records) => records,
            Err(fault) => return (holders, Some(fault)),
        };
        for (at, record) in missing.into_iter().zip(records) {
            if let Some(holder) = record.and_then(|it| keys[at].decrypt::<Arc<Holder>>(&it)) {
                self.insert(locators[at].clone(), holder.clone());
                holders[at] = Some(holder);
            }
        }
        (holders, None)
    }
}
