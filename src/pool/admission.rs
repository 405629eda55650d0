//! Every provider's limiter, and the bounds on how many requests wait. This state lives beside the
//! config, so it outlasts a reload.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::queue_bounds::{WaitCount, Waiters};
use super::{Pool, RouteMemory};
use crate::config::{Config, Provider};
use crate::limits::{
    Arbiter, Clock, Limiter, LimiterContext, LockedLimiter, ProviderStatus, QueueSlot, Ticket, Time,
};

type ConfigureHook = Box<dyn Fn(&mut dyn LockedLimiter) + Send>;

pub struct Admission {
    context: Arc<LimiterContext>,
    /// The configured providers, and removed ones whose state still matters if they come back.
    limiters: ArcSwap<HashMap<Arc<str>, Arc<Limiter<Pool>>>>,
    /// Its lock is held while `limiters` is replaced, which puts reloads in order.
    on_configure: Mutex<Option<ConfigureHook>>,
    tickets: AtomicU64,
    waiters: Arc<Waiters>,
    routes: RouteMemory,
    paced: AtomicU64,
    rotated: AtomicU64,
    failed_over: AtomicU64,
}

/// How many requests have been helped in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdmissionTotals {
    /// Requests that waited for room.
    pub paced: u64,
    /// Requests that went to another key, as theirs had no room or refused them.
    pub rotated: u64,
    /// Requests that went to another target than the preferred one.
    pub failed_over: u64,
}

impl Admission {
    pub fn new(clock: Arc<dyn Clock>) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::new(LimiterContext {
                clock,
                arbiter: OnceLock::new(),
            }),
            limiters: ArcSwap::default(),
            on_configure: Mutex::default(),
            tickets: AtomicU64::default(),
            waiters: Arc::default(),
            routes: RouteMemory::default(),
            paced: AtomicU64::default(),
            rotated: AtomicU64::default(),
            failed_over: AtomicU64::default(),
        })
    }

    pub fn now(&self) -> Time {
        self.context.clock.now()
    }

    pub fn context(&self) -> &Arc<LimiterContext> {
        &self.context
    }

    pub fn arbiter(&self) -> Option<&Arc<dyn Arbiter>> {
        self.context.arbiter.get()
    }

    /// Applies a config's keys and limits, at the start and after each reload.
    pub fn configure(&self, config: &Config) {
        for provider in &config.providers {
            self.configure_provider(provider);
        }
        self.drop_removed_providers(config);
    }

    /// Calls `hook` each time that a provider is configured, before a request can use a new key.
    pub fn on_configure(&self, hook: impl Fn(&mut dyn LockedLimiter) + Send + 'static) {
        *self.on_configure.lock() = Some(Box::new(hook));
    }

    fn configure_provider(&self, provider: &Arc<Provider>) -> Arc<Limiter<Pool>> {
        let hook = self.on_configure.lock();
        let mut limiters = HashMap::clone(&self.limiters.load());
        let new = || Limiter::new(Pool::new(provider, self.context.clone()), &self.context);
        let limiter = limiters
            .entry(provider.name.clone())
            .or_insert_with(new)
            .clone();
        limiter.change_now(|state| {
            state.scopes.configure(provider);
            if let Some(hook) = &*hook {
                hook(state);
            }
        });
        self.limiters.store(Arc::new(limiters));
        limiter
    }

    fn drop_removed_providers(&self, config: &Config) {
        let _no_reload = self.on_configure.lock();
        let known = self.limiters.load_full();
        let kept = known.iter().filter(|(name, limiter)| {
            // A request that holds the limiter may yet count something in it.
            let is_held = Arc::strong_count(limiter) > 1;
            config.provider(name).is_some()
                || is_held
                || limiter.change_now(|state| state.scopes.matters())
        });
        let kept = kept.map(|(name, limiter)| (name.clone(), limiter.clone()));
        self.limiters.store(Arc::new(kept.collect()));
    }

    /// The names of the providers that have a limiter, once any reload has ended.
    pub fn providers(&self) -> Vec<Arc<str>> {
        let _no_reload = self.on_configure.lock();
        self.limiters.load().keys().cloned().collect()
    }

    pub fn limiter(&self, provider: &str) -> Option<Arc<Limiter<Pool>>> {
        self.limiters.load().get(provider).cloned()
    }

    /// Reserves `count` tickets in a row, which rank a request after all that came before it.
    pub fn tickets(&self, count: usize) -> Ticket {
        self.tickets.fetch_add(count as u64, Relaxed)
    }

    pub fn queue_slot(&self, provider: &Arc<Provider>, ticket: Ticket) -> QueueSlot<Pool> {
        let known = self.limiter(&provider.name);
        QueueSlot::new(
            known.unwrap_or_else(|| self.configure_provider(provider)),
            ticket,
        )
    }

    pub fn routes(&self) -> &RouteMemory {
        &self.routes
    }

    pub fn waiters(&self) -> &Arc<Waiters> {
        &self.waiters
    }

    /// How many requests wait for room.
    pub fn waiting(&self) -> usize {
        self.waiters.count()
    }

    /// Every request that waits, by its party and by what it was last told it waits for.
    pub fn waits(&self) -> Vec<WaitCount> {
        self.waiters.by_reason()
    }

    pub fn status(&self, provider: &str) -> Option<ProviderStatus> {
        Some(self.limiter(provider)?.change_now(|state| {
            let lines = state.lines().collect();
            state.scopes.status(lines)
        }))
    }

    /// Takes a provider or one of its keys out of use, or back. `None` if there is no such thing.
    pub fn switch(&self, provider: &str, key: Option<&str>, on: bool) -> Option<()> {
        self.limiter(provider)?
            .change_now(|state| state.scopes.switch(key, on))
    }

    /// Ends the cooldowns and breakers of a provider or of one key. `None` if there is no such
    /// thing.
    pub fn clear(&self, provider: &str, key: Option<&str>, model: Option<&str>) -> Option<()> {
        self.limiter(provider)?
            .change_now(|state| state.scopes.clear(key, model))
    }

    pub fn count(&self, more: AdmissionTotals) {
        let counters = [
            (&self.paced, more.paced),
            (&self.rotated, more.rotated),
            (&self.failed_over, more.failed_over),
        ];
        for (counter, more) in counters.into_iter().filter(|(_, more)| *more > 0) {
            counter.fetch_add(more, Relaxed);
        }
    }

    pub fn totals(&self) -> AdmissionTotals {
        AdmissionTotals {
            paced: self.paced.load(Relaxed),
            rotated: self.rotated.load(Relaxed),
            failed_over: self.failed_over.load(Relaxed),
        }
    }
}
