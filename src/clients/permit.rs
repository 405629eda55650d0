//! One request's way through the limits and budgets of its client and then of its team, before it
//! asks a provider for room.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::caller::Caller;
use super::keys::Keys;
use super::limiter::{ClientDemand, ClientLimiter, ClientScope, Consumed};
use crate::config::{Client, Config, Limits, Timeouts};
use crate::ledger::cost;
use crate::limits::{
    AWAIT_CLAIM, Blocked, Cause, Party, Permit, QueueSlot, ScopeLevel, Time, from_usd, renews,
};
use crate::routing::{
    Demand, Failover, NextStep, NoWait, Plan, Target, name_limit, queue_is_full, try_again,
};
use crate::wire::{Fault, FaultKind, Usage};

/// The output that is budgeted for when neither the request nor the model's settings bound it.
const UNBOUNDED_OUTPUT: u64 = 32_768;

impl Caller {
    /// A budget can't count what has no price, so a client with one is kept from such targets.
    pub fn keep_to_prices(&self, plan: &mut Plan) -> Result<(), Fault> {
        if !self.has_budget() || plan.narrow(|target| target.settings.price.is_some()) {
            return Ok(());
        }
        let target = plan
            .targets
            .first()
            .map(Target::to_string)
            .unwrap_or_default();
        let message = format!(
            "this key has a budget, and {target} has no price to count against it; give the model \
             a `price` in the gateway's config (zeros if it is free)"
        );
        Err(Fault::new(FaultKind::Forbidden, message))
    }
}

/// One request's wait for the limits and budgets of its client and its team, and then its permits.
///
/// Dropping it leaves the queue or releases the permits, so a cancelled request frees both.
pub struct ClientPermit {
    keys: Arc<Keys>,
    /// Of the key that the request came with.
    digest: [u8; 32],
    own: Stage,
    /// It comes second, so that a request that waits for its own limits holds none of the team's.
    team: Option<Box<Stage>>,
    timeouts: Timeouts,
}

/// A request's way through one limiter: its client's, or its team's.
struct Stage {
    level: ScopeLevel,
    limits: ClientLimiter,
    demand: ClientDemand,
    progress: PermitProgress,
}

enum PermitProgress {
    Acquiring(QueueSlot<ClientScope>),
    Admitted(Permit<ClientScope>),
    /// There are neither limits nor a budget, so only the spend is recorded.
    Unlimited,
    Settled,
}

impl Stage {
    fn new(level: ScopeLevel, limits: &ClientLimiter, demand: ClientDemand, keys: &Keys) -> Self {
        let terms = &demand.client.terms;
        let progress = if terms.budget.is_none() && terms.limits == Limits::NONE {
            PermitProgress::Unlimited
        } else {
            let ticket = keys.admission.tickets(1);
            PermitProgress::Acquiring(QueueSlot::new(limits.limiter.clone(), ticket))
        };
        Self {
            level,
            limits: limits.clone(),
            demand,
            progress,
        }
    }

    fn slot(&self) -> Option<&QueueSlot<ClientScope>> {
        match &self.progress {
            PermitProgress::Acquiring(slot) => Some(slot),
            _ => None,
        }
    }

    fn acquire(&mut self, now: Time, waker: &Waker) -> Result<(), Blocked> {
        if let PermitProgress::Acquiring(slot) = &mut self.progress {
            self.progress = PermitProgress::Admitted(slot.acquire(&self.demand, waker, now)?);
        }
        Ok(())
    }

    /// Goes by the terms of `client` from now on, and keeps its place in the queue.
    fn follow(&mut self, client: &Arc<Client>, now: Time) {
        let old = &self.demand.client;
        if client.name == old.name && !Arc::ptr_eq(client, old) {
            self.demand.client = client.clone();
            self.slot()
                .inspect(|slot| slot.replace_demand(&self.demand, now));
        }
    }

    fn settle(&mut self, consumed: Consumed, now: Time) {
        match std::mem::replace(&mut self.progress, PermitProgress::Settled) {
            PermitProgress::Acquiring(mut slot) => slot.leave(now),
            PermitProgress::Admitted(mut permit) => permit.settle(consumed, now),
            PermitProgress::Unlimited if consumed.dollars > 0 => {
                self.limits.add_spend(consumed.dollars, now)
            }
            PermitProgress::Unlimited | PermitProgress::Settled => {}
        }
    }
}

impl ClientPermit {
    /// `None` for a caller without a key.
    pub fn new(
        keys: &Arc<Keys>,
        caller: &Caller,
        config: &Config,
        plan: &Plan,
        demand: &Demand,
    ) -> Result<Option<Self>, Fault> {
        let Some(key) = &caller.key else {
            return Ok(None);
        };
        let mut worst_cost = 0;
        if caller.has_budget() {
            keys.check_loaded()?;
            let costs = plan
                .targets
                .iter()
                .filter_map(|target| worst_case(target, demand));
            worst_cost = costs.max().unwrap_or(0);
        }
        let stage = |level, client: &Arc<Client>, limits| {
            let demand = ClientDemand {
                client: client.clone(),
                party: Party {
                    client: key.client.name.clone(),
                    class: demand.class,
                },
                input_tokens: demand.input_tokens,
                max_output: demand.max_output.map(|it| for_all_choices(it, demand)),
                worst_cost,
            };
            Stage::new(level, limits, demand, keys)
        };
        let team = caller.team.as_ref();
        Ok(Some(Self {
            keys: keys.clone(),
            digest: key.digest,
            own: stage(ScopeLevel::Client, &key.client, &key.limits),
            team: team.map(|team| Box::new(stage(ScopeLevel::Team, &team.client, &team.limits))),
            timeouts: config.timeouts,
        }))
    }

    /// What the request does next: the failover's step, once the client's own limits let it go.
    pub fn step(&mut self, failover: &mut Failover, now: Time, waker: &Waker) -> NextStep {
        let waiting = match self.acquire(now, waker) {
            Ok(None) => return failover.poll(now, waker),
            Ok(Some(blocked)) if blocked.cause == Cause::Claiming => {
                // The provider's claim goes to the arbiter in the same round trip as the client's.
                failover.look_ahead(now, waker);
                self.keys.admission.arbiter().inspect(|it| it.flush());
                return NextStep::Wait(now + AWAIT_CLAIM);
            }
            Ok(Some(blocked)) => self.keep_waiting(blocked, failover, now, waker),
            Err(fault) => Err(fault),
        };
        // A request that waits for its client's limits must hold no provider's room.
        failover.stand_back(now);
        waiting.map_or_else(|fault| self.refuse(fault, now), NextStep::Wait)
    }

    /// Replaces what was reserved by what all of the request's attempts used and cost.
    pub fn settle(&mut self, usage: Usage, cost_usd: f64, now: Time) {
        let consumed = Consumed {
            usage: Some(usage),
            dollars: from_usd(cost_usd),
            is_request: true,
        };
        self.stages().for_each(|stage| stage.settle(consumed, now));
    }

    fn stages(&mut self) -> impl Iterator<Item = &mut Stage> {
        std::iter::once(&mut self.own).chain(self.team.as_deref_mut())
    }

    /// The stage that the request has yet to pass, or else the last.
    fn current(&self) -> &Stage {
        let team = self.team.as_deref();
        team.filter(|_| self.own.slot().is_none())
            .unwrap_or(&self.own)
    }

    /// `None` once the request may go.
    fn acquire(&mut self, now: Time, waker: &Waker) -> Result<Option<Blocked>, Fault> {
        if self.current().slot().is_some_and(QueueSlot::is_queued) {
            // The key may have been revoked, or given other terms, while the request waited.
            let key = self.keys.client_key(&self.digest, now)?;
            self.own.follow(&key.client, now);
            if let Some(stage) = &mut self.team
                && let Some(team) = self.keys.team(&stage.demand.client.name)
            {
                stage.follow(&team.client, now);
            }
        }
        Ok(self.stages().find_map(|it| it.acquire(now, waker).err()))
    }

    /// Says when to ask again, unless no wait can help or the queue is full.
    fn keep_waiting(
        &mut self,
        blocked: Blocked,
        failover: &mut Failover,
        now: Time,
        waker: &Waker,
    ) -> Result<Time, Fault> {
        let timeouts = self.timeouts;
        let stage = self.current();
        let blocked = Blocked {
            level: stage.level,
            ..blocked
        };
        let wake =
            failover.wait_for_client(&blocked, &stage.demand.client.name, &timeouts, now, waker);
        wake.map_err(|why| {
            let fault = explain(stage, &blocked, now);
            match why {
                NoWait::TooLong => fault,
                // The caller's own limit is what keeps it from being served.
                NoWait::QueueFull => Fault {
                    kind: FaultKind::RateLimited,
                    ..queue_is_full(fault)
                },
            }
        })
    }

    /// A request that its team refuses takes nothing from its client's limits.
    fn refuse(&mut self, fault: Fault, now: Time) -> NextStep {
        let nothing = Consumed {
            usage: None,
            dollars: 0,
            is_request: false,
        };
        self.stages().for_each(|stage| stage.settle(nothing, now));
        NextStep::Refuse(fault)
    }
}

fn explain(stage: &Stage, blocked: &Blocked, now: Time) -> Fault {
    let client = &stage.demand.client;
    let holder = match stage.level {
        ScopeLevel::Team => "team",
        _ => "client",
    };
    let say =
        |kind, what: String| Fault::new(kind, format!("The {holder} `{}` {what}.", client.name));
    let what = match (blocked.cause, client.terms.budget) {
        (Cause::BudgetSpent, Some(budget)) => {
            let fault = say(
                FaultKind::RateLimited,
                format!("has spent its budget of {budget}"),
            );
            return used_up(fault, renews(budget.per, now).map(|at| at.since(now)));
        }
        (Cause::TooLarge { limit }, _) => {
            let what = format!("may send no prompt above its limit of {limit} tokens");
            return say(FaultKind::TooLarge, what);
        }
        (Cause::BudgetReserved, Some(budget)) => {
            format!("has calls in flight that may use the rest of its budget of {budget}")
        }
        (Cause::Turn, _) => "has earlier requests waiting for its limits".into(),
        (cause, _) => format!("is at its limit of {}", name_limit(cause)),
    };
    try_again(say(FaultKind::RateLimited, what), blocked.turn_comes(), now)
}

fn used_up(mut fault: Fault, renews_in: Option<Duration>) -> Fault {
    fault.message += &match renews_in {
        Some(wait) => format!(" It starts again in {} h.", wait.as_secs().div_ceil(3600)),
        None => " The gateway's operator can raise it.".into(),
    };
    Fault {
        permanent: true,
        retry_after: renews_in,
        ..fault
    }
}

/// A bound on output holds for each of the answers that a request asks for.
fn for_all_choices(output: u64, demand: &Demand) -> u64 {
    output.saturating_mul(demand.choices.unwrap_or(1).max(1))
}

/// What a call costs if it writes all that it may, and its prompt is a quarter above the estimate.
fn worst_case(target: &Target, demand: &Demand) -> Option<u64> {
    let price = target.settings.price.as_ref()?;
    let bounds = demand
        .max_output
        .into_iter()
        .chain(target.settings.max_output);
    let output = for_all_choices(bounds.min().unwrap_or(UNBOUNDED_OUTPUT), demand);
    let input = demand
        .input_tokens
        .saturating_add(demand.input_tokens.div_ceil(4));
    let plain = Usage {
        input,
        output,
        ..Usage::default()
    };
    let cached = Usage {
        cache_write: input,
        ..plain
    };
    Some(from_usd(cost(plain, price).max(cost(cached, price))))
}
