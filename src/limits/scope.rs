//! Anything that can be limited: a provider, a model, a key, an account or a client, or a key or an
//! account on one model.

use super::blocked::{Blocked, Cause, Check, LimitSource, ScopeLevel, both};
use super::budget::{Spending, budget_claim, period_end};
use super::cooldown::Cooldown;
use super::cost::{Cost, Need};
use super::counter::{Counter, UnitAmounts};
use super::learned::Learned;
use super::meter::{Meter, Rate, gap};
use super::snapshot::{ScopeSnapshot, Update};
use super::spend::to_usd;
use super::status::{BudgetStatus, Headroom};
use super::supply::{Period, SOON, Supply};
use super::time::Time;
use super::totals::{CountClaim, CountKind, ScopeClaim, ScopeTotals};
use super::window::Window;
use crate::classify::Refusal;
use crate::config::{Budget, BudgetPeriod, Limits, MINUTE, MONTH, Reset};

#[derive(Debug, Default)]
pub struct Scope {
    pub meter: Meter,
    pub cooldown: Option<Cooldown>,
    pub learned: Learned,
    /// An operator has taken the scope out of use.
    pub off: bool,
    /// Boxed, as only a few scopes have a budget or a cost to record.
    spending: Option<Box<Spending>>,
    /// Set once an arbiter has sent the scope's totals.
    counter: Option<Box<Counter>>,
}

/// A scope with the limits that apply to it. They come from the config with each request, so a
/// reload changes the limits and keeps the counts.
pub struct LimitedScope<'a> {
    pub level: ScopeLevel,
    pub limits: &'a Limits,
    pub budget: Option<Budget>,
    pub scope: &'a mut Scope,
}

impl<'a> LimitedScope<'a> {
    /// A scope without a budget.
    pub fn new(level: ScopeLevel, limits: &'a Limits, scope: &'a mut Scope) -> Self {
        Self {
            level,
            limits,
            budget: None,
            scope,
        }
    }

    /// Whether the scope keeps what its calls cost. A client's spend is shown even without a budget.
    pub fn counts_spend(&self) -> bool {
        self.budget.is_some() || self.level == ScopeLevel::Client
    }

    pub fn check(self, need: Need, now: Time) -> Check {
        let Self {
            level,
            limits,
            budget,
            scope,
        } = self;
        let reserved = scope
            .meter
            .reserved
            .dollars()
            .saturating_add(scope.meter.others.reserved);
        let money = budget.map_or(Ok(()), |budget| {
            scope
                .spending
                .get_or_insert_default()
                .check(budget, need.cost.dollars, reserved, now)
        });
        let money = money.map_err(|blocked| Blocked { level, ..blocked });
        // A spent budget is final, so it is named first. A reserved one has no known end, so last.
        if money.is_err_and(|blocked| !blocked.is_waitable()) {
            return money;
        }
        scope.check(level, limits, need, now).and(money)
    }

    /// What a call that has been reserved here needs of an arbiter. The scope has yet to be named.
    pub fn claim(&self, cost: Cost, calendar: Option<&Reset>, now: Time) -> ScopeClaim {
        let learned = &self.scope.learned;
        let rates = Rate::configured(self.limits).chain(learned.rates(now));
        let mut counters: Vec<_> = rates.map(|rate| rate.claim(cost, calendar)).collect();
        for (unit, limit, most) in learned.ceilings(self.scope.reading(), now) {
            counters.push(CountClaim {
                count: CountKind::Estimates(unit),
                limit,
                needs: cost.of(unit).min(most),
                takes: cost.of(unit),
                ends: Box::new(|sent| sent.round_up(MONTH)),
            });
        }
        counters.extend(self.budget.map(|budget| budget_claim(budget, cost.dollars)));
        ScopeClaim {
            scope: String::new(),
            slots: self.limits.max_concurrent,
            interval: self.limits.min_interval.map(gap),
            counters,
        }
    }
}

impl Scope {
    pub fn check(&mut self, level: ScopeLevel, limits: &Limits, need: Need, now: Time) -> Check {
        let Self {
            meter,
            cooldown,
            learned,
            off,
            ..
        } = self;
        let mut all = Ok(());
        let mut require = |check: Check| {
            if let Err(blocked) = check {
                all = both(all, Err(Blocked { level, ..blocked }));
            }
        };
        if *off {
            require(Err(Blocked::until(Time::NEVER, Cause::SwitchedOff)));
        }
        if let Some(cooldown) = cooldown {
            require(cooldown.check(now));
        }
        if *limits != Limits::NONE {
            require(meter.check_slots(limits.max_concurrent, LimitSource::Config));
            require(meter.check_interval(limits.min_interval, now));
            Rate::configured(limits).for_each(|rate| require(meter.check_rate(rate, need, now)));
        }
        if !learned.is_empty() {
            require(learned.check(need, now));
            require(meter.check_slots(learned.slots(), LimitSource::Error));
            learned
                .rates(now)
                .for_each(|rate| require(meter.check_rate(rate, need, now)));
        }
        all
    }

    pub fn reserve(&mut self, serial: u64, cost: Cost, now: Time) {
        self.meter.reserve(cost);
        if let Some(cooldown) = &mut self.cooldown {
            cooldown.take(serial, now);
        }
    }

    pub fn end_call(&mut self, serial: u64) {
        if let Some(cooldown) = &mut self.cooldown {
            cooldown.end(serial);
        }
        self.learned.end(serial);
    }

    pub fn add_spend(&mut self, dollars: u64, now: Time) {
        if dollars > 0 {
            self.spending.get_or_insert_default().add(dollars, now);
        }
    }

    pub fn spent(&self, per: BudgetPeriod, now: Time) -> u64 {
        self.spending.as_ref().map_or(0, |it| it.spent(per, now))
    }

    pub fn budget_status(&self, budget: Option<Budget>, now: Time) -> Option<BudgetStatus> {
        budget.map(|Budget { usd, per }| BudgetStatus {
            usd,
            per,
            spent_usd: to_usd(self.spent(per, now)),
            renews_in_ms: period_end(per, now).millis_after(now),
        })
    }

    pub fn last_cost(&self) -> u64 {
        self.spending.as_ref().map_or(0, |it| it.last_cost)
    }

    pub fn headroom(&mut self, limits: &Limits, now: Time) -> Vec<Headroom> {
        let Self { meter, learned, .. } = self;
        let rates = Rate::configured(limits).chain(learned.rates(now));
        let mut all: Vec<_> = rates.map(|rate| meter.rate_left(rate, now)).collect();
        all.extend(learned.headroom(now));
        all.extend(
            limits
                .max_concurrent
                .map(|limit| meter.slots_left(limit, LimitSource::Config)),
        );
        all.extend(
            learned
                .slots()
                .map(|limit| meter.slots_left(limit, LimitSource::Error)),
        );
        all
    }

    /// The room that the scope has. One that is out of use for long has none.
    pub fn supply(&mut self, limits: &Limits, now: Time) -> Supply {
        let soon = now + SOON;
        let cooled = self.cooldown.as_ref().and_then(|it| it.check(soon).err());
        if self.off || cooled.is_some_and(|it| !it.is_waitable() || it.outlasts(now + MINUTE)) {
            return Supply::NONE;
        }
        let mut supply = Supply::default();
        for rate in Rate::configured(limits).chain(self.learned.rates(now)) {
            if let Some(period) = Period::of(rate.span) {
                supply.limit_by(period, rate.unit, self.meter.room(rate, now, soon));
            }
        }
        self.learned.limit_supply(&mut supply, now, soon);
        if let Some(cooled) = cooled {
            supply.pause(cooled.until);
        }
        supply
    }

    /// Until when forgetting the scope could let a call past a limit or a cooldown.
    pub fn limits_until(&self, limits: &Limits) -> Time {
        let Self {
            meter,
            cooldown,
            learned,
            ..
        } = self;
        let windows = meter.windows.iter().map(Window::empties);
        let interval = meter
            .last_sent
            .zip(limits.min_interval)
            .map(|(sent, gap)| sent + gap);
        // Clients choose model names, so a missing model's cooldown must not keep its state alive.
        let cooldown = cooldown
            .as_ref()
            .filter(|cooldown| cooldown.refusal != Refusal::NoSuchModel);
        let learned = (!learned.is_ample()).then(|| learned.lapses());
        let ends = windows
            .chain(interval)
            .chain(cooldown.map(|cooldown| cooldown.until))
            .chain(learned);
        ends.max().unwrap_or_default()
    }

    /// Whether the scope has a call in flight, an operator's switch, spend, or something that still
    /// limits.
    pub fn matters(&self, limits: &Limits, now: Time) -> bool {
        let has_spend = self.spending.as_ref().is_some_and(|it| it.has_any());
        self.off || has_spend || self.meter.in_flight() > 0 || self.limits_until(limits) > now
    }

    /// Ends the scope's cooldown, and lets a call find out whether a quota is still used up.
    /// Returns whether there may have been either.
    pub fn clear_cooldown(&mut self) -> bool {
        let held = self.cooldown.take().is_some() || !self.learned.is_empty();
        self.learned.forget_used_up();
        held
    }
}

/// Copying a scope's state out, and taking changes in.
impl Scope {
    /// The scope's owner fills in what it keeps itself.
    pub fn snapshot(&self) -> ScopeSnapshot {
        ScopeSnapshot {
            windows: self.meter.windows.clone(),
            last_sent: self.meter.last_sent,
            cooldown: self.cooldown.clone(),
            learned: self.learned.clone(),
            off: self.off,
            spending: self.spending.as_deref().cloned().unwrap_or_default(),
            in_flight: self.meter.reserved,
            ..ScopeSnapshot::default()
        }
    }

    /// Applies the part of an update that doesn't depend on what a provider has said.
    pub fn apply_counts(&mut self, Update { before, after, .. }: Update<'_>, now: Time) {
        self.meter.reserved.subtract(before.in_flight);
        self.meter.reserved.add(after.in_flight);
        self.meter.apply(&before.windows, &after.windows, now);
        self.meter.last_sent = self.meter.last_sent.max(after.last_sent);
        if before.off != after.off {
            self.off = after.off;
        }
        if before.spending != after.spending {
            self.spending
                .get_or_insert_default()
                .apply(&before.spending, &after.spending, now);
        }
    }

    /// `latest` is the last call that was made here, which is too early to end the new cooldown.
    pub fn apply_cooldown(&mut self, Update { before, after, .. }: Update<'_>, latest: u64) {
        if before.cooldown != after.cooldown {
            self.cooldown = after.cooldown.clone().map(|it| it.begun_after(latest));
        }
    }

    /// The windows themselves stay, so that a call which has yet to leave is still counted.
    pub fn forget_counts(&mut self) {
        for window in &mut self.meter.windows {
            window.replace(&Vec::new());
        }
        self.cooldown = None;
        self.learned = Learned::default();
    }
}

/// Keeping in step with an arbiter.
impl Scope {
    /// Replaces the counts by the arbiter's, which include those of every process.
    pub fn follow(&mut self, totals: &ScopeTotals, now: Time) {
        self.meter.follow(totals);
        let (added, excess) = self.counter.get_or_insert_default().follow(totals);
        self.learned.take_elsewhere(added, None);
        self.learned.give_back(excess);
        for (count, amounts) in &totals.counts {
            if let CountKind::Spend(per) = *count {
                let spending = self.spending.get_or_insert_default();
                spending.follow(per, amounts, totals.others.reserved, now);
            }
        }
    }

    /// Counts a call that leaves, and returns how much others have sent so far.
    pub fn count_sent(&mut self, cost: Cost) -> UnitAmounts {
        let Some(counter) = &mut self.counter else {
            return UnitAmounts::default();
        };
        counter.all = counter.all.plus(cost);
        counter.others
    }

    /// A reply said what was left when its call was `sent`, and others have drawn on that since.
    pub fn count_others_since(&mut self, then: UnitAmounts, sent: Time) {
        if let Some(counter) = &self.counter {
            self.learned
                .take_elsewhere(counter.others.since(then), Some(sent));
        }
    }

    /// What the counter will show once all that is reserved here has been sent.
    pub fn reading(&self) -> UnitAmounts {
        let sent = self.counter.as_ref().map(|counter| counter.all);
        sent.unwrap_or_default().plus(self.meter.unsent())
    }
}
