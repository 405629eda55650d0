//! A pool's scopes by their ids: taking snapshots, applying updates, and tracking what has changed.

use std::time::UNIX_EPOCH;

use super::{LEVELS, Pool, Selection, origin};
use crate::limits::{
    Announcement, Owner, Scope, ScopeId, ScopeLevel, ScopeSnapshot, SharedScopes, Update,
};

impl SharedScopes for Pool {
    fn owner(&self) -> Owner {
        Owner::Provider(self.provider.name.clone())
    }

    fn ids(&mut self) -> Vec<ScopeId> {
        self.notice_changed_rules();
        let mut ids = vec![ScopeId::default()];
        let keys = self.by_fingerprint.values();
        ids.extend(keys.map(|&key| self.key_id(None, key)));
        let accounts = self.by_account.values();
        ids.extend(accounts.map(|&account| self.account_id(None, account)));
        for (index, model_pool) in self.model_pools.iter().enumerate() {
            ids.push(ScopeId::of_model(model_pool.model.clone()));
            let keys = model_pool.keys.indices();
            ids.extend(keys.map(|key| self.key_id(Some(index), key)));
            let accounts = model_pool.accounts.indices();
            ids.extend(accounts.map(|account| self.account_id(Some(index), account)));
        }
        ids
    }

    fn canonical(&self, id: &ScopeId) -> ScopeId {
        let model = id
            .model
            .clone()
            .map(|name| self.provider.canonical_name(name));
        ScopeId {
            model,
            ..id.clone()
        }
    }

    fn find(&mut self, id: &ScopeId) -> Option<&mut Scope> {
        let index = id.model.as_ref().map(|model| self.model_pool(model));
        let model_pool = index.map(|index| &mut self.model_pools[index]);
        Some(match (model_pool, &id.key, &id.account) {
            (None, Some(key), _) => &mut self.keys[*self.by_fingerprint.get(key)?].scope,
            (None, _, Some(account)) => &mut self.accounts[*self.by_account.get(account)?].scope,
            (None, None, None) => &mut self.whole,
            (Some(model), Some(key), _) => model.keys.at(*self.by_fingerprint.get(key)?),
            (Some(model), _, Some(account)) => model.accounts.at(*self.by_account.get(account)?),
            (Some(model), None, None) => &mut model.whole,
        })
    }

    fn snapshot(&mut self, id: &ScopeId) -> Option<ScopeSnapshot> {
        let mut snapshot = self.find(id)?.snapshot();
        snapshot.origin = origin(&self.provider);
        let index = id.model.as_ref().and_then(|model| self.by_model.get(model));
        snapshot.proven = index.is_some_and(|&index| self.model_pools[index].proven);
        if let Some(model) = id.whole_model() {
            snapshot.rules = self.provider.known.rules_of(model);
        }
        Some(snapshot)
    }

    fn apply(&mut self, update: Update<'_>) {
        let Update { id, before, after } = update;
        if let Some(model) = id.model.as_ref().filter(|_| after.proven) {
            let index = self.model_pool(model);
            self.model_pools[index].proven = true;
        }
        let is_same_origin = after.origin == origin(&self.provider);
        let health = self.provider.health;
        let latest = self.serial;
        let now = self.now;
        let Some(scope) = self.find(id) else { return };
        scope.apply_counts(update, now);
        if is_same_origin && health.rests {
            scope.apply_cooldown(update, latest);
        }
        if is_same_origin && health.learning {
            scope.learned.apply(&before.learned, &after.learned);
            if let Some(model) = id.whole_model().filter(|_| before.rules != after.rules) {
                let date = UNIX_EPOCH + now.unix();
                self.provider.known.merge_rules(model, &after.rules, date);
            }
        }
        self.recall_keys_of(id);
    }

    fn mark_changed(&mut self, id: &ScopeId) {
        self.changed.insert(id.clone());
        self.recall_keys_of(id);
    }

    fn take_changed(&mut self) -> Vec<ScopeId> {
        self.notice_changed_rules();
        let mut changed = std::mem::take(&mut self.changed);
        for selection in std::mem::take(&mut self.touched) {
            changed.extend(LEVELS.map(|level| self.id_of(selection, level)));
        }
        changed.into_iter().collect()
    }

    fn has_announcements(&self) -> bool {
        !self.announcements.is_empty()
    }

    fn take_announcements(&mut self) -> Vec<(ScopeId, Announcement)> {
        self.notice_changed_rules();
        std::mem::take(&mut self.announcements)
    }

    fn forget_counts(&mut self) {
        for id in self.ids() {
            self.find(&id).into_iter().for_each(Scope::forget_counts);
            self.recall_keys_of(&id);
        }
        self.close_key_breakers();
        self.close_breakers();
    }
}

impl Pool {
    /// Has the arbiter, if there is one, pass on a change at once.
    pub(super) fn announce(&mut self, selection: Selection, level: ScopeLevel, what: Announcement) {
        if self.context.arbiter.get().is_some() {
            self.announcements
                .push((self.id_of(selection, level), what));
        }
    }

    /// Rules are kept with the model's settings, where requests read them without this pool's lock.
    fn notice_changed_rules(&mut self) {
        for model in self.provider.known.take_changed_rules() {
            self.model_pool(&model);
            let id = ScopeId::of_model(model);
            if self.context.arbiter.get().is_some() {
                self.announcements.push((id.clone(), Announcement::Rules));
            }
            self.changed.insert(id);
        }
    }

    pub(super) fn id_of(&self, selection: Selection, level: ScopeLevel) -> ScopeId {
        let Selection {
            model_pool,
            key,
            account,
        } = selection;
        match level {
            ScopeLevel::Provider | ScopeLevel::Client | ScopeLevel::Team => ScopeId::default(),
            ScopeLevel::Model => ScopeId::of_model(self.model_pools[model_pool].model.clone()),
            ScopeLevel::Key => self.key_id(None, key),
            ScopeLevel::KeyModel => self.key_id(Some(model_pool), key),
            ScopeLevel::Account => self.account_id(None, account),
            ScopeLevel::AccountModel => self.account_id(Some(model_pool), account),
        }
    }

    pub(super) fn key_id(&self, model_pool: Option<usize>, key: usize) -> ScopeId {
        ScopeId {
            model: model_pool.map(|index| self.model_pools[index].model.clone()),
            key: Some(self.keys[key].config.fingerprint),
            account: None,
        }
    }

    fn account_id(&self, model_pool: Option<usize>, account: usize) -> ScopeId {
        ScopeId {
            model: model_pool.map(|index| self.model_pools[index].model.clone()),
            key: None,
            account: Some(self.accounts[account].id.clone()),
        }
    }

    /// A scope has changed, so the keys that were parked because of it may have room again.
    fn recall_keys_of(&mut self, id: &ScopeId) {
        let account = id.account.as_ref().and_then(|id| self.by_account.get(id));
        let of_account = account
            .into_iter()
            .flat_map(|&account| &self.accounts[account].keys);
        let key = id.key.and_then(|key| self.by_fingerprint.get(&key));
        for &key in of_account.chain(key) {
            self.keys[key].recall(key, &mut self.model_pools);
        }
    }
}
