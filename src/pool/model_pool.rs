//! A pool's state for one model.

use std::sync::Arc;

use super::health::{Breaker, KeyBreakers, Suspects};
use super::rotation::KeyRotation;
use super::scopes_by_index::ScopesByIndex;
use super::shares::Shares;
use super::{Pool, PooledKey, TargetDemand};
use crate::config::{CacheReads, Limits, Model, Provider};
use crate::limits::{Forecast, Need, Scope, Time};

/// Clients choose model names, so beyond this many, a model pool that limits nothing gives way to a
/// new one.
const USUAL_MODELS: usize = 512;
/// Beyond this many, only a model that the config or the provider's list names gets another model
/// pool.
const MOST_MODELS: usize = 4096;

#[derive(Debug, Default)]
pub struct ModelPool {
    pub model: Arc<str>,
    pub settings: Arc<Model>,
    pub cache_reads: CacheReads,
    pub whole: Scope,
    pub keys: ScopesByIndex,
    pub accounts: ScopesByIndex,
    pub breaker: Breaker,
    pub key_breakers: KeyBreakers,
    pub suspects: Suspects,
    pub rotation: KeyRotation,
    pub has_waiters: bool,
    pub shares: Shares,
    pub forecast: Forecast,
    /// The model exists: it has answered, here or in another process.
    pub proven: bool,
    pub last_used: Time,
    /// What [`Self::limits_until`] last said, so that most searches for a spare one skip that work.
    kept_until: Time,
}

impl ModelPool {
    pub fn configure(&mut self, provider: &Provider, keys: &[PooledKey], current: &[usize]) {
        self.settings = provider.model(&self.model).clone();
        self.cache_reads = provider.cache_reads(&self.settings);
        self.rotation = self
            .rotation
            .with_keys(current.iter().map(|&key| (key, keys[key].config.priority)));
    }

    /// Until when forgetting the model could let a call past a limit or a cooldown.
    pub fn limits_until(&self) -> Time {
        let accounts = self
            .accounts
            .iter()
            .map(|it| it.limits_until(&self.settings.key_limits));
        let keys = self.keys.iter().map(|it| it.limits_until(&Limits::NONE));
        accounts
            .chain(keys)
            .fold(self.whole.limits_until(&self.settings.limits), Time::max)
    }

    pub fn scopes(&mut self) -> impl Iterator<Item = &mut Scope> {
        let narrow = self.keys.iter_mut().chain(self.accounts.iter_mut());
        narrow.map(|(_, scope)| scope).chain([&mut self.whole])
    }
}

impl Pool {
    /// The room that a request looks for in a model pool.
    pub(super) fn need(&self, model_pool: usize, demand: &TargetDemand) -> Need {
        let model_pool = &self.model_pools[model_pool];
        let prompt = demand.input_tokens;
        let cached = match model_pool.cache_reads {
            CacheReads::Free => {
                self.prompt_cache
                    .expected(demand.requester, &model_pool.model, prompt, self.now)
            }
            CacheReads::Counted | CacheReads::Refunded => 0,
        };
        let counted = prompt.saturating_sub(cached);
        let mut cost = model_pool.forecast.cost(counted, demand.max_output);
        cost.dollars = demand.worst_cost;
        Need {
            cost,
            prompt,
            counted,
            oversize: demand.oversize,
        }
    }

    /// The index of a model pool. It stays valid while a call or a waiter is in the model pool.
    pub(super) fn model_pool(&mut self, model: &Arc<str>) -> usize {
        match self.by_model.get(model) {
            Some(&index) => index,
            None => {
                let spare = self.spare_model_pool();
                self.add_model_pool(model, spare)
            }
        }
    }

    /// The same for a name that a client chose. `None` if the pool can hold no more of those.
    pub(super) fn model_pool_for_request(&mut self, model: &Arc<str>) -> Option<usize> {
        if let Some(&index) = self.by_model.get(model) {
            return Some(index);
        }
        let spare = self.spare_model_pool();
        let fits =
            spare.is_some() || self.model_pools.len() < MOST_MODELS || self.provider.lists(model);
        fits.then(|| self.add_model_pool(model, spare))
    }

    fn add_model_pool(&mut self, model: &Arc<str>, spare: Option<usize>) -> usize {
        let mut model_pool = ModelPool {
            model: model.clone(),
            ..ModelPool::default()
        };
        model_pool.configure(&self.provider, &self.keys, &self.current);
        let index = match spare {
            Some(index) => {
                let old = std::mem::replace(&mut self.model_pools[index], model_pool);
                self.by_model.remove(&old.model);
                index
            }
            None => {
                self.model_pools.push(model_pool);
                self.model_pools.len() - 1
            }
        };
        self.by_model.insert(model.clone(), index);
        index
    }

    /// An idle model pool that may be replaced: one that limits nothing or, in a full pool, one
    /// whose name is made up as far as anyone knows.
    fn spare_model_pool(&mut self) -> Option<usize> {
        if self.model_pools.len() < USUAL_MODELS {
            return None;
        }
        let now = self.now;
        for model_pool in self
            .model_pools
            .iter_mut()
            .filter(|model_pool| model_pool.kept_until <= now)
        {
            model_pool.kept_until = model_pool.limits_until();
        }
        let idle = self
            .model_pools
            .iter()
            .enumerate()
            .filter(|(_, model_pool)| {
                model_pool.whole.meter.in_flight() == 0 && !model_pool.has_waiters
            });
        let unlimited = idle
            .clone()
            .filter(|(_, model_pool)| model_pool.kept_until <= now);
        if let Some((index, _)) =
            unlimited.min_by_key(|(_, model_pool)| (model_pool.proven, model_pool.last_used))
        {
            return Some(index);
        }
        if self.model_pools.len() < MOST_MODELS {
            return None;
        }
        let mut oldest: Option<(usize, Time)> = None;
        for (index, model_pool) in idle.filter(|(_, model_pool)| !model_pool.proven) {
            let is_older = oldest.is_none_or(|(_, last_used)| model_pool.last_used < last_used);
            if is_older && !self.provider.lists(&model_pool.model) {
                oldest = Some((index, model_pool.last_used));
            }
        }
        oldest.map(|(index, _)| index)
    }
}
