//! What an operator sees of a pool, and may change in it.

use std::sync::Arc;

use super::{Pool, Selection};
use crate::config::Limits;
use crate::limits::{
    AccountId, Announcement, Headroom, Hold, LineStatus, ProviderStatus, QueueStatus, Scope,
    ScopeId, ScopeLevel, ScopeStatus, SharedScopes, Time,
};

/// The holds and limits of one scope.
struct Findings(Vec<Hold>, Vec<Headroom>);

impl Findings {
    fn of(scope: &mut Scope, limits: &Limits, now: Time) -> Self {
        let hold = scope
            .cooldown
            .as_ref()
            .and_then(|cooldown| cooldown.hold(now));
        Self(hold.into_iter().collect(), scope.headroom(limits, now))
    }

    fn and(mut self, hold: Option<Hold>) -> Self {
        self.0.extend(hold);
        self
    }

    /// A model that has never answered may be a client's typo, so its limits are left out.
    fn for_model(mut self, model: &Arc<str>, proven: bool) -> Self {
        self.0
            .iter_mut()
            .for_each(|hold| hold.model = Some(model.clone()));
        self.1.retain(|_| proven);
        self.1
            .iter_mut()
            .for_each(|limit| limit.model = Some(model.clone()));
        self
    }

    fn shared_by(mut self, account: &AccountId) -> Self {
        if let AccountId::Named(name) = account {
            self.1
                .iter_mut()
                .for_each(|limit| limit.account = Some(name.clone()));
        }
        self
    }

    fn add_to(&self, standing: &mut ScopeStatus) {
        standing.holds.extend_from_slice(&self.0);
        standing.limits.extend_from_slice(&self.1);
    }
}

impl Pool {
    pub fn status(&mut self, lines: Vec<LineStatus>) -> ProviderStatus {
        let now = self.now;
        let mut standing = ScopeStatus::new(&self.provider.name, self.whole.meter.in_flight());
        standing.budget = self.whole.budget_status(self.provider.budget, now);
        let whole = Findings::of(&mut self.whole, &self.provider.limits, now);
        whole.and(self.breaker.hold(now)).add_to(&mut standing);
        for model_pool in &mut self.model_pools {
            let found = Findings::of(&mut model_pool.whole, &model_pool.settings.limits, now);
            let found = found.and(model_pool.breaker.hold(now));
            found
                .for_model(&model_pool.model, model_pool.proven)
                .add_to(&mut standing);
        }
        standing.judge(self.whole.off);
        let lines = lines.into_iter().map(|status| QueueStatus {
            model: self.model_pools[status.line].model.clone(),
            waiting: status.waiting,
            blocked: status.blocked,
        });
        ProviderStatus {
            standing,
            lines: lines.collect(),
            keys: self.key_standings(),
        }
    }

    /// It visits only the scopes that exist, and not each pair of a key and a model.
    fn key_standings(&mut self) -> Vec<ScopeStatus> {
        let now = self.now;
        let own = self.keys.iter_mut().map(|key| {
            let mut standing = ScopeStatus::new(&key.config.name, key.scope.meter.in_flight());
            standing.budget = key.scope.budget_status(key.config.budget, now);
            Findings::of(&mut key.scope, &key.config.limits, now).add_to(&mut standing);
            Some(standing)
        });
        let mut standings: Vec<_> = own.collect();
        let mut share = |found: Findings, keys: &[usize]| {
            for &key in keys {
                standings[key]
                    .iter_mut()
                    .for_each(|standing| found.add_to(standing));
            }
        };
        for account in &mut self.accounts {
            let found = Findings::of(&mut account.scope, &account.limits, now);
            share(found.shared_by(&account.id), &account.keys);
        }
        for model_pool in &mut self.model_pools {
            for (account, scope) in model_pool.accounts.iter_mut() {
                let account = &self.accounts[account];
                let found = Findings::of(scope, &model_pool.settings.key_limits, now);
                let found = found.for_model(&model_pool.model, model_pool.proven);
                share(found.shared_by(&account.id), &account.keys);
            }
            for (key, scope) in model_pool.keys.iter_mut() {
                let found = Findings::of(scope, &Limits::NONE, now);
                share(
                    found.for_model(&model_pool.model, model_pool.proven),
                    &[key],
                );
            }
            for (key, hold) in model_pool.key_breakers.holds(now) {
                share(
                    Findings(vec![hold], Vec::new())
                        .for_model(&model_pool.model, model_pool.proven),
                    &[key],
                );
            }
        }
        let current = self.current.iter().filter_map(|&key| {
            let mut standing = standings[key].take()?;
            standing.judge(self.keys[key].scope.off);
            Some(standing)
        });
        current.collect()
    }

    /// Takes a key, or the whole provider, out of use or back. `None` if there is no such key.
    pub fn switch(&mut self, key: Option<&str>, on: bool) -> Option<()> {
        let id = match key {
            Some(name) => self.key_id(None, self.key_named(name)?),
            None => ScopeId::default(),
        };
        self.find(&id)?.off = !on;
        self.mark_changed(&id);
        Some(())
    }

    /// Ends the cooldowns of a key, or the cooldowns and breakers of the provider itself: those for
    /// `model`, or else all. `None` if there is no such key.
    pub fn clear(&mut self, key: Option<&str>, model: Option<&str>) -> Option<()> {
        let key = match key {
            Some(name) => Some(self.key_named(name)?),
            None => None,
        };
        let selected_key = key.or(self.current.first().copied())?;
        let account = self.keys[selected_key].account;
        let selection = |model_pool| Selection {
            model_pool,
            key: selected_key,
            account,
        };
        let mut cleared = Vec::new();
        match (key, model) {
            (_, Some(_)) => {}
            (Some(key), None) => {
                cleared.push((self.keys[key].scope.clear_cooldown(), 0, ScopeLevel::Key))
            }
            (None, None) => {
                // The provider's only cooldown is for this gateway's address, so it isn't
                // announced.
                self.whole.clear_cooldown();
                self.breaker.close(self.serial);
            }
        }
        for (index, model_pool) in self.model_pools.iter_mut().enumerate() {
            if model.is_some_and(|model| model != &*model_pool.model) {
                continue;
            }
            if let Some(key) = key {
                model_pool.keys.at(key).clear_cooldown();
                model_pool.key_breakers.remove(key);
                cleared.push((
                    model_pool.accounts.at(account).clear_cooldown(),
                    index,
                    ScopeLevel::AccountModel,
                ));
            } else {
                model_pool.whole.clear_cooldown();
                model_pool.breaker.close(self.serial);
            }
            self.touched.insert(selection(index));
        }
        for (_, model_pool, level) in cleared.into_iter().filter(|(held, ..)| *held) {
            self.announce(selection(model_pool), level, Announcement::Cleared);
        }
        self.changed
            .extend([ScopeId::default(), self.key_id(None, selected_key)]);
        self.recall_keys();
        Some(())
    }

    fn key_named(&self, name: &str) -> Option<usize> {
        self.current
            .iter()
            .copied()
            .find(|&key| *self.keys[key].config.name == *name)
    }

    fn recall_keys(&mut self) {
        for (index, key) in self.keys.iter_mut().enumerate() {
            key.recall(index, &mut self.model_pools);
        }
    }
}
