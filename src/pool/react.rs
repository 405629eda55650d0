//! What a call's progress and its verdict do to the pool.

use std::sync::Arc;
use std::time::Duration;

use super::health::{FailedCall, Policy};
use super::{KeyReservation, LEVELS, Pool, origin};
use crate::classify::{CACHEABLE, Quota, Refusal, StatedLimit, Unit, Verdict};
use crate::config::{CacheReads, Limits};
use crate::limits::{Announcement, Cooldown, Cost, Rate, ScopeLevel, next_day};
use crate::wire::{Fault, Usage};

/// The cooldown after a refusal for concurrency that a lower cap can't explain.
const CROWDED: Duration = Duration::from_secs(1);

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub struct CallOutcome<'a> {
    pub verdict: Verdict,
    pub usage: Option<Usage>,
    pub fault: Option<&'a Fault>,
    /// Its request has already counted toward this target's breaker.
    pub repeat: bool,
}

impl CallOutcome<'_> {
    pub const CANCELLED: Self = Self {
        verdict: Verdict::Cancelled,
        usage: None,
        fault: None,
        repeat: false,
    };

    /// What the provider is taken to have counted. Only a refusal is known to use no tokens.
    pub(super) fn cost(&self, estimate: Cost, cache_reads: CacheReads) -> Cost {
        match (self.usage, self.verdict) {
            (Some(usage), _) if cache_reads == CacheReads::Counted => {
                Cost::call(usage.input, usage.output)
            }
            (Some(usage), _) => Cost::call(usage.input.saturating_sub(usage.cached), usage.output),
            (
                None,
                Verdict::Success
                | Verdict::Cancelled
                | Verdict::Timeout
                | Verdict::Transient { .. },
            ) => estimate,
            (None, _) => Cost::call(0, 0),
        }
    }
}

impl Pool {
    pub(super) fn note_sent(&mut self, call: &mut KeyReservation) {
        let now = self.now;
        let share = self.scope(call.selection, ScopeLevel::AccountModel);
        share.learned.send(call.serial, now);
        if call.claim.is_some() {
            call.used_by_others = share.count_sent(call.cost);
        }
        self.breaker.succeed(call.serial);
        self.touch(call.selection);
    }

    pub(super) fn observe(&mut self, call: &mut KeyReservation, quotas: &[Quota]) {
        call.fresh &= quotas.iter().all(|quota| quota.remaining != Some(0));
        let health = self.provider.health;
        if !health.learning {
            return;
        }
        let now = self.now;
        let share = self.scope(call.selection, ScopeLevel::AccountModel);
        share
            .learned
            .observe(call.serial, quotas, health.max_probe_interval, now);
        if !quotas.is_empty() {
            if let Some(sent) = call.sent.filter(|_| call.claim.is_some()) {
                share.count_others_since(call.used_by_others, sent);
            }
            self.announce(
                call.selection,
                ScopeLevel::AccountModel,
                Announcement::Learned,
            );
        }
        self.touch(call.selection);
    }

    pub(super) fn answer(&mut self, call: &KeyReservation) {
        for level in LEVELS {
            let cooldown = &mut self.scope(call.selection, level).cooldown;
            if cooldown.take_if(|it| it.is_ended_by(call.serial)).is_some() {
                self.announce(call.selection, level, Announcement::Cooldown);
            }
        }
        let model_pool = &mut self.model_pools[call.selection.model_pool];
        model_pool.breaker.pass_probe(call.serial);
        model_pool
            .key_breakers
            .succeed(call.selection.key, call.serial);
        model_pool.proven = true;
        self.touch(call.selection);
    }

    /// What a provider's former address said is no verdict on its present one.
    pub(super) fn discount_if_moved<'a>(
        &self,
        call: &KeyReservation,
        mut outcome: CallOutcome<'a>,
    ) -> CallOutcome<'a> {
        if !Arc::ptr_eq(&call.provider, &self.provider)
            && origin(&call.provider) != origin(&self.provider)
        {
            outcome.verdict = Verdict::Cancelled;
        }
        outcome
    }

    /// Draws the lessons of a call that the limiter has settled.
    pub(super) fn judge(&mut self, call: &KeyReservation, outcome: CallOutcome) {
        if outcome.verdict == Verdict::Success {
            self.answer(call);
        }
        self.judge_breakers(call, outcome);
        if self.provider.health.learning {
            self.learn(call, outcome.verdict);
        }
        self.judge_cooldowns(call, outcome);
        if let (Verdict::Success, Some(usage)) = (outcome.verdict, outcome.usage) {
            let model_pool = &mut self.model_pools[call.selection.model_pool];
            model_pool.forecast.note(call.prompt, usage);
            if model_pool.cache_reads == CacheReads::Free && usage.input >= CACHEABLE {
                let sent = call.sent.unwrap_or(self.now);
                self.prompt_cache
                    .note(call.requester, &model_pool.model, call.prompt, usage, sent);
            }
        }
        self.touch(call.selection);
    }

    fn judge_breakers(&mut self, call: &KeyReservation, outcome: CallOutcome) {
        let health = &self.provider.health;
        let now = self.now;
        let serial = call.serial;
        let outages = Policy::for_outages(health);
        let failed = FailedCall {
            serial,
            latest: self.serial,
            requester: Some(call.requester),
            repeat: outcome.repeat,
            wait: None,
        };
        let model_pool = &mut self.model_pools[call.selection.model_pool];
        match outcome.verdict {
            Verdict::Success => model_pool.breaker.succeed(serial),
            Verdict::Transient { wait } => {
                model_pool
                    .breaker
                    .fail(FailedCall { wait, ..failed }, outages, now);
            }
            Verdict::Timeout => model_pool.breaker.fail(failed, outages, now),
            Verdict::Unreachable => {
                self.breaker.fail(
                    FailedCall {
                        requester: None,
                        ..failed
                    },
                    outages,
                    now,
                );
            }
            Verdict::Suspected(refusal) => {
                let failed = FailedCall {
                    repeat: false,
                    ..failed
                };
                let policy = Policy::for_refusals(health);
                model_pool
                    .key_breakers
                    .fail(call.selection.key, refusal, failed, policy, now);
            }
            _ => {}
        }
        model_pool.key_breakers.end(call.selection.key, serial);
        model_pool.breaker.end(serial);
        self.breaker.end(serial);
    }

    fn learn(&mut self, call: &KeyReservation, verdict: Verdict) {
        let size = call.prompt;
        let now = self.now;
        let [_, model, account, key, share, _] = self.scopes(call.selection);
        let configured = [account.limits, key.limits, share.limits];
        let model = model.scope;
        let share = share.scope;
        let others = share.meter.in_flight();
        match verdict {
            Verdict::Success => {
                share.learned.probe_cap(others, now);
                share.learned.accept_size(size);
                model.learned.accept_size(size);
            }
            Verdict::RateLimited { limit, .. } | Verdict::QuotaUsedUp { limit, .. } => {
                share.learned.note_refusal(call.cost, call.basis, now);
                if let Some(StatedLimit {
                    unit,
                    window,
                    amount: Some(amount),
                }) = limit
                    && !has_rate(configured, unit, window)
                {
                    share.learned.tighten(unit, window, amount, now);
                }
                if matches!(verdict, Verdict::QuotaUsedUp { .. }) {
                    share.learned.forget_used_up();
                }
            }
            Verdict::Concurrency { .. }
                if configured.iter().all(|it| it.max_concurrent.is_none()) =>
            {
                share.learned.lower_cap(others, now);
            }
            // Without a stated limit, the cause may be an image or the output that was asked for.
            Verdict::ContextOverflow {
                limit: Some(limit), ..
            } => {
                model.learned.refuse_size(size, limit, now);
            }
            Verdict::TooLargeForTier {
                limit: Some(limit), ..
            } => {
                share.learned.refuse_size(size, limit, now);
            }
            _ => {}
        }
        match verdict {
            Verdict::ContextOverflow { .. } => {
                self.announce(call.selection, ScopeLevel::Model, Announcement::Learned)
            }
            Verdict::RateLimited { .. }
            | Verdict::QuotaUsedUp { .. }
            | Verdict::TooLargeForTier { .. } => {
                self.announce(
                    call.selection,
                    ScopeLevel::AccountModel,
                    Announcement::Learned,
                );
            }
            _ => {}
        }
    }

    fn judge_cooldowns(&mut self, call: &KeyReservation, outcome: CallOutcome) {
        let (level, refusal, wait) = match outcome.verdict {
            Verdict::BadKey => (ScopeLevel::Key, Refusal::BadKey, None),
            Verdict::NoCredit { wait } => (ScopeLevel::Key, Refusal::NoCredit, wait),
            Verdict::NoSuchModel => (ScopeLevel::KeyModel, Refusal::NoSuchModel, None),
            Verdict::AddressThrottled { wait } => {
                (ScopeLevel::Provider, Refusal::AddressThrottled, wait)
            }
            Verdict::RateLimited { wait, limit } => {
                if limit.is_none() && self.is_throttled(call, outcome.fault) {
                    self.start_cooldown(call, ScopeLevel::Model, Refusal::AddressThrottled, wait);
                }
                (ScopeLevel::AccountModel, Refusal::RateLimited, wait)
            }
            Verdict::QuotaUsedUp { wait, .. } => {
                let midnight = self
                    .provider
                    .reset
                    .as_ref()
                    .and_then(|reset| next_day(reset, self.now));
                let wait = wait.or(midnight.map(|midnight| midnight.since(self.now)));
                (ScopeLevel::AccountModel, Refusal::QuotaUsedUp, wait)
            }
            Verdict::Concurrency { wait } => {
                let share = self.scope(call.selection, ScopeLevel::AccountModel);
                let capped = share
                    .learned
                    .slots()
                    .is_some_and(|cap| share.meter.in_flight() >= cap);
                if capped && wait.is_none() {
                    return;
                }
                (
                    ScopeLevel::AccountModel,
                    Refusal::RateLimited,
                    wait.or(Some(CROWDED)),
                )
            }
            _ => return,
        };
        self.start_cooldown(call, level, refusal, wait);
    }

    fn start_cooldown(
        &mut self,
        call: &KeyReservation,
        level: ScopeLevel,
        refusal: Refusal,
        wait: Option<Duration>,
    ) {
        let health = self.provider.health;
        let calls = (call.serial, self.serial);
        let now = self.now;
        if health.rests {
            let cooldown = &mut self.scope(call.selection, level).cooldown;
            *cooldown = Some(Cooldown::after(
                cooldown.take(),
                (refusal, wait),
                calls,
                &health,
                now,
            ));
            self.announce(call.selection, level, Announcement::Cooldown);
        }
    }

    fn is_throttled(&mut self, call: &KeyReservation, fault: Option<&Fault>) -> bool {
        let health = &self.provider.health;
        let is_evidence = health.throttle_detection && !self.provider.router && call.fresh;
        fault.filter(|_| is_evidence).is_some_and(|fault| {
            let alike = self.model_pools[call.selection.model_pool].suspects.note(
                call.selection.account,
                fault,
                self.now,
            );
            alike >= health.throttle_keys as usize
        })
    }
}

fn has_rate(configured: [&Limits; 3], unit: Unit, span: Duration) -> bool {
    let mut rates = configured.into_iter().flat_map(Rate::configured);
    rates.any(|rate| (rate.unit, rate.span) == (unit, span))
}
