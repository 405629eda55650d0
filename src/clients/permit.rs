//! One request's way through the limits and budgets of its client and then of its team, before it
//! asks a provider for room.

use std::sync::Arc;
use std::task::Waker;

use super::caller::Caller;
use super::keys::Keys;
use super::limiter::{ClientDemand, Consumed};
use super::open_calls::{CallNote, CallSize, OpenCall};
use super::stage::Stage;
use crate::config::{Client, Config, Timeouts};
use crate::ledger::Used;
use crate::limits::{AWAIT_CLAIM, Blocked, Cause, Party, QueueSlot, ScopeLevel, Time, from_usd};
use crate::routing::{
    Demand, Failover, NextStep, NoWait, Plan, Target, name_limit, queue_is_full, try_again,
    until_renewal,
};
use crate::wire::{Fault, FaultKind, Usage};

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
    size: CallSize,
    /// What its earlier attempts have been settled for.
    settled: Settled,
    /// The number of its note among the open calls.
    note: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Settled {
    input: u64,
    output: u64,
    dollars: u64,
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
                .filter_map(|target| target.worst_cost(demand));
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
                max_output: demand.max_output.map(|it| demand.for_all_choices(it)),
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
            size: CallSize {
                input_tokens: demand.input_tokens,
                max_output: demand.max_output,
                choices: demand.for_all_choices(1),
            },
            settled: Settled::default(),
            note: None,
        }))
    }

    /// What the request does next: the failover's step, once the client's own limits let it go.
    pub fn step(&mut self, failover: &mut Failover, now: Time, waker: &Waker) -> NextStep {
        let waiting = match self.acquire(now, waker) {
            Ok(None) => return self.noting_attempt(failover.poll(now, waker)),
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

    /// Keeps a note of the request for as long as the result lives, in case the process dies.
    pub fn open_call(&mut self, note: CallNote) -> OpenCall {
        let call = self.keys.open_calls().open(note, self.own.limits.clone());
        self.note = Some(call.number);
        call
    }

    fn noting_attempt(&self, step: NextStep) -> NextStep {
        if let (NextStep::Go(go), Some(note)) = (&step, self.note) {
            self.keys
                .open_calls()
                .begin_attempt(note, go, self.size.clone());
        }
        step
    }

    /// Another attempt is to follow those that have used `usage` and cost `cost_usd`. A budget was
    /// asked for one call only, so it is charged now, and must have room for the next.
    pub fn prepare_retry(&mut self, usage: Usage, cost_usd: f64, now: Time) {
        let has_budget = self
            .stages()
            .any(|it| it.demand.client.terms.budget.is_some());
        self.end_attempt(usage, cost_usd, |permit, consumed| {
            if !has_budget || consumed.dollars == 0 {
                return false;
            }
            // Holding the team's room while it waits for its client's could block both for good.
            let mut is_first = true;
            for stage in permit.stages() {
                stage.renew(consumed, is_first, now);
                is_first &= !stage.is_limited();
            }
            true
        });
    }

    /// Replaces what was reserved by what all of the request's attempts used and cost.
    pub fn settle(&mut self, usage: Usage, cost_usd: f64, now: Time) {
        self.end_attempt(usage, cost_usd, |permit, consumed| {
            permit
                .stages()
                .for_each(|stage| stage.settle(consumed, now));
            true
        });
    }

    /// Notes what all attempts have used. `settle` is given the part of it that has yet to be
    /// settled, and says whether it did so.
    fn end_attempt(
        &mut self,
        usage: Usage,
        cost_usd: f64,
        settle: impl FnOnce(&mut Self, Consumed) -> bool,
    ) {
        let all = Settled {
            input: usage.input,
            output: usage.output,
            dollars: from_usd(cost_usd),
        };
        let rest = Consumed {
            usage: Some(Usage {
                input: all.input.saturating_sub(self.settled.input),
                output: all.output.saturating_sub(self.settled.output),
                ..Usage::default()
            }),
            dollars: all.dollars.saturating_sub(self.settled.dollars),
            is_request: true,
        };
        let used = Used {
            cost_usd: (cost_usd > 0.0).then_some(cost_usd),
            ..Used::new(usage, None)
        };
        let open_calls = self.keys.open_calls().clone();
        open_calls.end_attempt(self.note, used, || {
            if settle(self, rest) {
                self.settled = all;
            }
            self.settled.dollars
        });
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
            return until_renewal(fault, blocked.until, now);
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
