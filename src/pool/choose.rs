//! Finding a key with room under every limit at once.

use super::{KeyChoice, KeyReservation, Pool, Selection, TargetDemand};
use crate::classify::Unit;
use crate::config::{MINUTE, Rotation};
use crate::limits::{
    Blocked, Cause, Check, Cost, Earmarks, LimitedScope, Need, ScopeLevel, Time, UnitAmounts, both,
};

/// When no key has room, so many of those due first are asked exactly when they will.
const CLOSE_LOOK: usize = 4;

impl Pool {
    /// Finds a key with room, or says what is in the way and earmarks the tokens that are awaited.
    pub(super) fn choose_key(
        &mut self,
        model_pool: usize,
        demand: &TargetDemand,
        earmarks: &mut Earmarks,
        turn: Check,
    ) -> Result<(KeyChoice, Cost), Blocked> {
        let need = self.need(model_pool, demand);
        let mut wide = both(self.check_wide(model_pool, demand), turn);
        if earmarks.provider {
            wide = both(wide, Err(Blocked::busy(Cause::Turn)));
        }
        let share = self.check_share(model_pool, demand, need.cost, earmarks);
        let mut search = KeySearch {
            model_pool,
            demand,
            need,
            earmarks,
            passed_over: false,
            nearest: None,
        };
        let found = self.find_key(&mut search);
        let KeySearch {
            passed_over,
            nearest,
            ..
        } = search;
        let found = both(wide, found.map(drop)).and(found);
        // What blocks for long blocks everyone. Anything else may leave room for a smaller call.
        let is_lasting = |it: Blocked| !it.is_waitable() || it.outlasts(self.now + 2 * MINUTE);
        if !found.is_err_and(is_lasting) {
            share?;
        }
        let blocked = match found {
            Ok(key) => {
                let selection = self.selection(model_pool, key);
                return Ok((self.choice(selection, demand, need, passed_over), need.cost));
            }
            Err(blocked) => blocked,
        };
        match blocked.level {
            ScopeLevel::Provider if blocked.is_about_size() => earmarks.provider = true,
            ScopeLevel::Key if blocked.is_about_size() => earmarks.keys.extend(nearest),
            ScopeLevel::Account if blocked.is_about_size() => {
                earmarks
                    .accounts
                    .extend(nearest.map(|key| self.keys[key].account));
            }
            _ => {}
        }
        Err(blocked)
    }

    /// Checks what holds for every key.
    pub(super) fn check_wide(&mut self, model_pool: usize, demand: &TargetDemand) -> Check {
        let need = self.need(model_pool, demand);
        let model_pool = &mut self.model_pools[model_pool];
        let now = self.now;
        let model = model_pool
            .breaker
            .check(demand.requester, demand.last_resort, now);
        let checks = [
            model.map_err(|blocked| Blocked {
                level: ScopeLevel::Model,
                ..blocked
            }),
            self.breaker
                .check(demand.requester, demand.last_resort, now),
            LimitedScope {
                budget: self.provider.budget,
                ..LimitedScope::new(ScopeLevel::Provider, &self.provider.limits, &mut self.whole)
            }
            .check(need, now),
            model_pool
                .whole
                .check(ScopeLevel::Model, &model_pool.settings.limits, need, now),
        ];
        checks.into_iter().fold(Ok(()), both)
    }

    fn check_key(&mut self, search: &KeySearch, key: usize) -> Check {
        let now = self.now;
        let [_, _, narrow @ ..] = self.scopes(self.selection(search.model_pool, key));
        let checks = narrow.map(|scope| scope.check(search.need, now));
        checks.into_iter().fold(Ok(()), both)
    }

    fn find_key(&mut self, search: &mut KeySearch) -> Result<usize, Blocked> {
        let KeySearch {
            model_pool,
            demand,
            need,
            ..
        } = *search;
        let issuer = demand
            .prefer_key
            .and_then(|key| self.by_fingerprint.get(&key).copied());
        let usual = demand
            .conversation
            .and_then(|conversation| self.affinity.get(conversation));
        for key in issuer.into_iter().chain(usual) {
            if self.model_pools[model_pool].rotation.has(key) && self.allows(search, key) {
                if self.check_key(search, key).is_ok() {
                    return Ok(key);
                }
                search.passed_over = true;
            }
        }
        // Keys were parked by what fits them, which is no guide for a request that fits none.
        if demand.oversize {
            self.current
                .iter()
                .for_each(|&key| self.model_pools[model_pool].rotation.recall(key));
        }
        self.model_pools[model_pool].rotation.recall_due(self.now);
        let tokens = need.cost.of(Unit::Tokens);
        while let Some(key) = self.model_pools[model_pool]
            .rotation
            .next(tokens, |key| self.allows(search, key))
        {
            let Err(blocked) = self.check_key(search, key) else {
                return Ok(key);
            };
            search.passed_over = true;
            self.park(model_pool, key, &blocked, tokens);
        }
        self.look_closely(search)
    }

    fn park(&mut self, model_pool: usize, key: usize, blocked: &Blocked, tokens: u64) {
        let rotation = &mut self.model_pools[model_pool].rotation;
        rotation.park(key, blocked, tokens);
        let ran_out = matches!(blocked.cause, Cause::Rate { .. } | Cause::Cooldown(_));
        if ran_out && self.provider.rotation == Rotation::Sequential {
            rotation.rotate(key);
        }
        if !self.keys[key].parked_in.contains(&model_pool) {
            self.keys[key].parked_in.push(model_pool);
        }
    }

    /// Works out, with every key parked, when the first of them will have room.
    fn look_closely(&mut self, search: &mut KeySearch) -> Result<usize, Blocked> {
        let mut outlook = Blocked::until(Time::NEVER, Cause::NoKeyLeft);
        for key in self.model_pools[search.model_pool]
            .rotation
            .soonest::<CLOSE_LOOK>()
        {
            if !self.allows(search, key) {
                continue;
            }
            let Err(blocked) = self.check_key(search, key) else {
                return Ok(key);
            };
            outlook = outlook.or(blocked);
            if (outlook.cause, outlook.until) == (blocked.cause, blocked.until) {
                search.nearest = Some(key);
            }
        }
        let later = self.model_pools[search.model_pool]
            .rotation
            .beyond(CLOSE_LOOK, |key| self.allows(search, key));
        if let Some((due, firm)) = later {
            let cause = if outlook.is_waitable() {
                outlook.cause
            } else {
                Cause::Turn
            };
            outlook = outlook.or(Blocked {
                firm,
                level: outlook.level,
                ..Blocked::until(due, cause)
            });
        }
        if !search.earmarks.accounts.is_empty() || !search.earmarks.keys.is_empty() {
            outlook = outlook.or(Blocked::busy(Cause::Turn));
        }
        let breakers = &self.model_pools[search.model_pool].key_breakers;
        let suspected = breakers.soonest(search.demand.requester, self.now);
        if let Some(blocked) = suspected.filter(|_| !search.demand.any_key) {
            outlook = Blocked {
                skipped_key: true,
                ..outlook.or(blocked)
            };
        }
        Err(outlook)
    }

    fn allows(&self, search: &KeySearch, key: usize) -> bool {
        let KeySearch {
            demand, earmarks, ..
        } = search;
        let earmarked =
            earmarks.keys.contains(&key) || earmarks.accounts.contains(&self.keys[key].account);
        let breakers = &self.model_pools[search.model_pool].key_breakers;
        let suspected = !demand.any_key && breakers.check(key, demand.requester, self.now).is_err();
        !earmarked && !suspected && !demand.avoid.contains(&self.keys[key].config.fingerprint)
    }

    fn selection(&self, model_pool: usize, key: usize) -> Selection {
        Selection {
            model_pool,
            key,
            account: self.keys[key].account,
        }
    }

    fn choice(
        &mut self,
        selection: Selection,
        demand: &TargetDemand,
        need: Need,
        rotated: bool,
    ) -> KeyChoice {
        let last_used = self.accounts[selection.account].last_used;
        KeyChoice {
            provider: self.provider.clone(),
            key: self.keys[selection.key].config.clone(),
            rotated,
            requester: demand.requester,
            selection,
            prompt: need.prompt,
            fresh: last_used.is_none_or(|at| self.now.since(at) >= MINUTE),
            basis: self
                .scope(selection, ScopeLevel::AccountModel)
                .learned
                .basis(),
            used_by_others: UnitAmounts::default(),
            dollars: 0,
        }
    }

    /// The chosen key has had its turn, and the call may be the probe of a breaker.
    pub(super) fn note_reserved(&mut self, call: &KeyReservation, demand: &TargetDemand) {
        let Selection {
            model_pool,
            key,
            account,
        } = call.selection;
        let now = self.now;
        self.serial = call.serial;
        let share = self.scope(call.selection, ScopeLevel::AccountModel);
        share.learned.take(call.serial, call.cost);
        self.breaker.take(call.serial, call.requester, now);
        let model_pool = &mut self.model_pools[model_pool];
        model_pool.breaker.take(call.serial, call.requester, now);
        model_pool
            .key_breakers
            .take(key, call.serial, call.requester, now);
        model_pool.last_used = now;
        model_pool.shares.note_call(demand, call.cost, now);
        model_pool.rotation.recall(key);
        if self.provider.rotation == Rotation::Balanced {
            model_pool.rotation.rotate(key);
        }
        if let Some(conversation) = demand.conversation.filter(|_| self.current.len() > 1) {
            self.affinity.insert(conversation, key);
        }
        self.accounts[account].last_used = Some(now);
    }
}

struct KeySearch<'a> {
    model_pool: usize,
    demand: &'a TargetDemand,
    need: Need,
    earmarks: &'a Earmarks,
    /// A key that would have been chosen had no room.
    passed_over: bool,
    /// The key that will have room first.
    nearest: Option<usize>,
}
