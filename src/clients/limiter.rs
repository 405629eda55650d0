//! Each client's limiter. It goes by the client's name, so it outlasts a reload and a change of
//! key. A team has a limiter of the same kind.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::mpsc::{self, Receiver, Sender};

use parking_lot::Mutex;

use crate::classify::Unit;
use crate::config::{BudgetPeriod, Client, Reset};
use crate::limits::{
    Blocked, Cause, Check, Cost, Earmarks, Forecast, LimitedScope, Limiter, LimiterContext,
    LimiterState, Need, Owner, Party, Reservation, Scope, ScopeId, ScopeLevel, ScopeSet,
    ScopeSnapshot, SharedScopes, Time, Update,
};
use crate::wire::Usage;

/// Starts the name of a team's limiter. No client's name has a tab in it.
const TEAM_PREFIX: &str = "team\t";

pub struct ClientLimiters {
    context: Arc<LimiterContext>,
    by_name: Mutex<HashMap<Arc<str>, ClientLimiter>>,
    /// Holds each client at most once.
    changes: Sender<Arc<Activity>>,
    changed: Mutex<Receiver<Arc<Activity>>>,
    is_restored: AtomicBool,
}

#[derive(Clone)]
pub struct ClientLimiter {
    pub limiter: Arc<Limiter<ClientScope>>,
    pub activity: Arc<Activity>,
}

/// What is recorded outside the limiter's lock, so that a client without limits never takes that.
pub struct Activity {
    name: Arc<str>,
    /// A Unix second, or 0.
    last_used: AtomicI64,
    is_changed: AtomicBool,
    changes: Sender<Arc<Activity>>,
}

/// A client's one scope.
pub struct ClientScope {
    scope: Scope,
    forecast: Forecast,
    activity: Arc<Activity>,
    now: Time,
}

/// What a request asks of its client's limits and budget.
#[derive(Clone)]
pub struct ClientDemand {
    /// The terms come with the request, as two keys of one name may have different ones.
    pub client: Arc<Client>,
    /// The client that calls. A team's members take turns.
    pub party: Party,
    pub input_tokens: u64,
    pub max_output: Option<u64>,
    /// The most that the call is expected to cost, in billionths of a dollar.
    pub worst_cost: u64,
}

/// What all of a request's attempts used and cost.
#[derive(Clone, Copy)]
pub struct Consumed {
    pub usage: Option<Usage>,
    pub dollars: u64,
    /// Whether it counts against the limits on requests.
    pub is_request: bool,
}

impl ClientLimiters {
    pub fn new(context: Arc<LimiterContext>) -> Self {
        let (changes, changed) = mpsc::channel();
        Self {
            context,
            by_name: Mutex::default(),
            changes,
            changed: Mutex::new(changed),
            is_restored: AtomicBool::new(false),
        }
    }

    pub fn named(&self, name: &Arc<str>) -> ClientLimiter {
        let mut by_name = self.by_name.lock();
        by_name
            .entry(name.clone())
            .or_insert_with(|| self.create(name))
            .clone()
    }

    pub fn of_team(&self, name: &str) -> ClientLimiter {
        self.named(&format!("{TEAM_PREFIX}{name}").into())
    }

    fn create(&self, name: &Arc<str>) -> ClientLimiter {
        let activity = Arc::new(Activity {
            name: name.clone(),
            last_used: AtomicI64::new(0),
            is_changed: AtomicBool::new(false),
            changes: self.changes.clone(),
        });
        let scope = ClientScope {
            scope: Scope::default(),
            forecast: Forecast::default(),
            activity: activity.clone(),
            now: Time::default(),
        };
        ClientLimiter {
            limiter: Limiter::new(scope, &self.context),
            activity,
        }
    }

    pub fn names(&self) -> Vec<Arc<str>> {
        self.by_name.lock().keys().cloned().collect()
    }

    /// The clients that have changed since the last call. There may be too many to ask each.
    pub fn take_changed(&self) -> Vec<Arc<str>> {
        let changed: Vec<_> = self.changed.lock().try_iter().collect();
        let unmark = |activity: Arc<Activity>| {
            activity.is_changed.swap(false, AcqRel);
            activity.name.clone()
        };
        changed.into_iter().map(unmark).collect()
    }

    /// Whether the limiters hold what was used before this process started. No budget can be
    /// judged until they do.
    pub fn is_restored(&self) -> bool {
        self.is_restored.load(Acquire)
    }

    pub fn set_restored(&self) {
        self.is_restored.store(true, Release);
    }
}

impl ClientLimiter {
    pub fn owner(&self) -> Owner {
        Owner::Client(self.activity.name.clone())
    }

    /// What finished calls have cost in the current period, in billionths of a dollar.
    pub fn spent(&self, per: BudgetPeriod, now: Time) -> u64 {
        self.limiter
            .change(now, |state| state.scopes.scope.spent(per, now))
    }

    pub fn add_spend(&self, dollars: u64, now: Time) {
        self.limiter
            .change(now, |state| state.scopes.scope.add_spend(dollars, now));
        self.activity.mark_changed();
    }

    /// Records what a request that needed no permit used and cost.
    pub fn add_unlimited(&self, demand: &ClientDemand, consumed: Consumed, now: Time) {
        self.limiter.change(now, |state| {
            state.scopes.scope.add_spend(consumed.dollars, now);
            state.scopes.note(demand, consumed);
        });
    }

    /// The input and output tokens that a call will use, going by the client's recent calls.
    pub fn expect(&self, input_tokens: u64, max_output: Option<u64>, now: Time) -> (u64, u64) {
        let forecast = |state: &mut LimiterState<ClientScope>| {
            state.scopes.forecast.cost(input_tokens, max_output)
        };
        let cost = self.limiter.change(now, forecast);
        (cost.of(Unit::InputTokens), cost.of(Unit::OutputTokens))
    }

    /// Has the client's waiting requests look again, as their key or its terms may have changed.
    pub fn wake_all(&self) {
        self.limiter.change_now(LimiterState::wake_all);
    }
}

impl Activity {
    /// Writes to shared memory only once a second.
    pub fn note_use(self: &Arc<Self>, now: Time) {
        if self.last_used.load(Relaxed) != now.unix_second() {
            self.last_used.store(now.unix_second(), Relaxed);
            self.mark_changed();
        }
    }

    pub fn last_used(&self) -> Option<i64> {
        Some(self.last_used.load(Relaxed)).filter(|second| *second > 0)
    }

    fn mark_changed(self: &Arc<Self>) {
        if !self.is_changed.swap(true, AcqRel) {
            _ = self.changes.send(self.clone());
        }
    }
}

impl ClientScope {
    /// What the call is expected to use, if there is room for that.
    fn check(&mut self, demand: &ClientDemand) -> Result<Cost, Blocked> {
        let prompt = demand.input_tokens;
        let mut cost = self.forecast.cost(prompt, demand.max_output);
        if demand.client.terms.budget.is_some() {
            // A provider may bill for more than can be seen here, as the last call would show.
            cost.dollars = demand.worst_cost.max(self.scope.last_cost());
        }
        let need = Need {
            cost,
            prompt,
            counted: prompt,
            oversize: false,
        };
        let now = self.now;
        self.under(&demand.client).check(need, now).map(|()| cost)
    }

    fn note(&mut self, demand: &ClientDemand, outcome: Consumed) {
        if let Some(usage) = outcome.usage.filter(|usage| usage.total() > 0) {
            self.forecast.note(demand.input_tokens, usage);
        }
        self.activity.mark_changed();
    }

    fn under<'a>(&'a mut self, client: &'a Client) -> LimitedScope<'a> {
        LimitedScope {
            level: ScopeLevel::Client,
            limits: &client.terms.limits,
            budget: client.terms.budget,
            scope: &mut self.scope,
        }
    }
}

/// A client's requests wait in one line, and its days and months roll.
impl ScopeSet for ClientScope {
    type Demand = ClientDemand;
    type Choice = ClientDemand;
    type Outcome<'a> = Consumed;

    const CANCELLED: Consumed = Consumed {
        usage: None,
        dollars: 0,
        is_request: true,
    };
    const IS_FIRST_STAGE: bool = true;

    fn party(demand: &ClientDemand) -> Party {
        demand.party.clone()
    }

    fn expected(&self, _: usize, demand: &ClientDemand) -> Cost {
        self.forecast.cost(demand.input_tokens, demand.max_output)
    }

    fn line(&mut self, _: &ClientDemand) -> Result<usize, Blocked> {
        Ok(0)
    }

    fn precheck(&mut self, _: usize, demand: &ClientDemand) -> Check {
        self.check(demand).map(drop)
    }

    fn choose(
        &mut self,
        _: usize,
        demand: &ClientDemand,
        _: &mut Earmarks,
        turn: Check,
    ) -> Result<(ClientDemand, Cost), Blocked> {
        let cost = self.check(demand)?;
        turn.map(|()| (demand.clone(), cost))
    }

    fn blocked_behind(&mut self, demand: &ClientDemand, _: &ClientDemand, _: Blocked) -> Blocked {
        self.check(demand)
            .err()
            .unwrap_or(Blocked::busy(Cause::Turn))
    }

    fn is_limited(&mut self, _: usize) -> bool {
        true
    }

    fn limited<'a>(
        &'a mut self,
        choice: &'a ClientDemand,
    ) -> impl Iterator<Item = LimitedScope<'a>> {
        std::iter::once(self.under(&choice.client))
    }

    fn scope_id(&self, _: &ClientDemand, _: ScopeLevel) -> ScopeId {
        ScopeId::default()
    }

    fn calendar(_: &ClientDemand) -> Option<&Reset> {
        None
    }

    fn is_success(outcome: &Consumed) -> bool {
        outcome.usage.is_some()
    }

    fn used(&self, _: &Reservation<ClientDemand>, outcome: &Consumed) -> Cost {
        let usage = outcome.usage.unwrap_or_default();
        let mut cost = Cost::call(usage.input, usage.output);
        cost.dollars = outcome.dollars;
        if !outcome.is_request {
            cost.subtract(Cost::call(0, 0));
        }
        cost
    }

    fn on_time(&mut self, now: Time) {
        self.now = now;
    }

    fn on_sent(&mut self, _: &mut Reservation<ClientDemand>) {
        self.activity.mark_changed();
    }

    fn on_settled(&mut self, call: &mut Reservation<ClientDemand>, outcome: Consumed) {
        self.note(call, outcome);
    }
}

impl SharedScopes for ClientScope {
    fn owner(&self) -> Owner {
        Owner::Client(self.activity.name.clone())
    }

    fn ids(&mut self) -> Vec<ScopeId> {
        vec![ScopeId::default()]
    }

    fn find(&mut self, _: &ScopeId) -> Option<&mut Scope> {
        Some(&mut self.scope)
    }

    fn snapshot(&mut self, _: &ScopeId) -> Option<ScopeSnapshot> {
        Some(ScopeSnapshot {
            last_used: self.activity.last_used(),
            ..self.scope.snapshot()
        })
    }

    fn apply(&mut self, update: Update<'_>) {
        self.scope.apply_counts(update, self.now);
        let last_used = update.after.last_used.unwrap_or(0);
        self.activity.last_used.fetch_max(last_used, Relaxed);
    }

    fn mark_changed(&mut self, _: &ScopeId) {
        self.activity.mark_changed();
    }

    /// [`ClientLimiters::take_changed`] says which clients to ask.
    fn take_changed(&mut self) -> Vec<ScopeId> {
        self.ids()
    }

    fn forget_counts(&mut self) {
        self.scope.forget_counts();
    }
}
