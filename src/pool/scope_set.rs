//! A pool as its limiter sees it, and the permit for one of its keys.

use std::sync::Arc;
use std::time::Duration;

use super::react::CallOutcome;
use super::{KeyChoice, KeyReservation, Pool, TargetDemand};
use crate::classify::{Quota, Verdict};
use crate::config::{Key, Limits, Provider, Reset};
use crate::limits::{
    Blocked, Cause, Check, Cost, Earmarks, LimitedScope, Party, Permit, ScopeId, ScopeLevel,
    ScopeSet, Time, drain_time, from_usd,
};

/// The room for one call on one of a provider's keys.
pub type KeyPermit = Permit<Pool>;

impl KeyPermit {
    pub fn key(&self) -> &Arc<Key> {
        &self.choice().key
    }

    /// The provider that the key belongs to. After a reload it is newer than the request's.
    pub fn provider(&self) -> &Arc<Provider> {
        &self.choice().provider
    }

    /// Whether the key whose turn it was had no room.
    pub fn is_rotated(&self) -> bool {
        self.choice().rotated
    }

    /// Says what the call has cost, before the permit is settled.
    pub fn charge(&mut self, usd: f64) {
        self.choice_mut().dollars = from_usd(usd);
    }

    /// The reply's head has arrived, whether of a success or an error.
    pub fn observe(&mut self, quotas: &[Quota], now: Time) {
        self.progress(now, |pool, call| pool.observe(call, quotas));
    }

    /// The first content has arrived. That passes a probe, however long the stream goes on.
    pub fn answering(&mut self, now: Time) {
        self.progress(now, |pool, call| pool.answer(call));
    }
}

/// Each model has its own line, whose number is the index of its model pool.
impl ScopeSet for Pool {
    type Demand = TargetDemand;
    type Choice = KeyChoice;
    type Outcome<'a> = CallOutcome<'a>;

    const CANCELLED: CallOutcome<'static> = CallOutcome::CANCELLED;
    const IS_FIRST_STAGE: bool = false;

    fn party(demand: &TargetDemand) -> Party {
        demand.party.clone()
    }

    fn pin(demand: &TargetDemand) -> Option<u64> {
        demand.pin
    }

    fn expected(&self, line: usize, demand: &TargetDemand) -> Cost {
        self.need(line, demand).cost
    }

    fn line(&mut self, demand: &TargetDemand) -> Result<usize, Blocked> {
        let full = Blocked::until(Time::NEVER, Cause::TooManyModels);
        self.model_pool_for_request(&demand.model).ok_or(full)
    }

    fn precheck(&mut self, line: usize, demand: &TargetDemand) -> Check {
        self.check_wide(line, demand)
    }

    fn choose(
        &mut self,
        line: usize,
        demand: &TargetDemand,
        earmarks: &mut Earmarks,
        turn: Check,
    ) -> Result<(KeyChoice, Cost), Blocked> {
        self.choose_key(line, demand, earmarks, turn)
    }

    /// The wait is certain only if whatever blocks the first request would block this one too.
    fn blocked_behind(
        &mut self,
        demand: &TargetDemand,
        first: &TargetDemand,
        blocked: Blocked,
    ) -> Blocked {
        let is_smaller = blocked.is_about_size() && demand.input_tokens < first.input_tokens;
        Blocked {
            firm: blocked.firm && !is_smaller && first.avoid.is_empty(),
            ..blocked
        }
    }

    /// A key's limit says nothing of how fast all keys together serve the line.
    fn drain_time(&mut self, line: usize, blocked: &Blocked, ahead: Cost) -> Duration {
        let by_minutes = self.minutes_to_serve(line, ahead);
        let is_only_limit = matches!(blocked.level, ScopeLevel::Provider | ScopeLevel::Model)
            || self.current.len() == 1;
        if is_only_limit {
            by_minutes.max(drain_time(blocked.cause, ahead))
        } else {
            by_minutes
        }
    }

    fn is_limited(&mut self, line: usize) -> bool {
        let model_pool = &mut self.model_pools[line];
        let keys = self
            .by_fingerprint
            .values()
            .map(|&key| &self.keys[key].config.limits);
        let accounts = self
            .by_account
            .values()
            .map(|&account| &self.accounts[account].limits);
        let wide = [
            &self.provider.limits,
            &model_pool.settings.limits,
            &model_pool.settings.key_limits,
        ];
        keys.chain(accounts)
            .chain(wide)
            .any(|limits| *limits != Limits::NONE)
            || self.provider.has_budget()
            || model_pool.scopes().any(|scope| !scope.learned.is_empty())
    }

    fn limited<'a>(&'a mut self, choice: &'a KeyChoice) -> impl Iterator<Item = LimitedScope<'a>> {
        self.scopes(choice.selection).into_iter()
    }

    fn scope_id(&self, choice: &KeyChoice, level: ScopeLevel) -> ScopeId {
        self.id_of(choice.selection, level)
    }

    fn calendar(choice: &KeyChoice) -> Option<&Reset> {
        choice.provider.reset.as_ref()
    }

    fn is_success(outcome: &CallOutcome<'_>) -> bool {
        outcome.verdict == Verdict::Success
    }

    fn used(&self, call: &KeyReservation, outcome: &CallOutcome<'_>) -> Cost {
        let cache_reads = self.model_pools[call.selection.model_pool].cache_reads;
        let outcome = self.discount_if_moved(call, *outcome);
        let mut used = outcome.cost(call.cost, cache_reads);
        used.dollars = call.dollars;
        used
    }

    fn on_time(&mut self, now: Time) {
        self.now = now;
    }

    fn on_line(&mut self, line: usize, has_waiters: bool) {
        self.model_pools[line].has_waiters = has_waiters;
    }

    fn on_reserved(&mut self, call: &KeyReservation, demand: &TargetDemand) {
        self.note_reserved(call, demand);
    }

    fn on_sent(&mut self, call: &mut KeyReservation) {
        self.note_sent(call);
    }

    fn on_settled(&mut self, call: &mut KeyReservation, outcome: CallOutcome<'_>) {
        self.judge(call, self.discount_if_moved(call, outcome));
    }
}
