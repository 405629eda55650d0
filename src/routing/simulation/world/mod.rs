//! Clients, the proxy and the network, on a clock that jumps from one event to the next.

mod attempts;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use super::oracle::{Oracle, Violation, Waiter, WatchedCall};
use super::scenario::{GatewayKind, INPUT, MODELS, OUTPUT, ROUTED, Sabotage, Scenario};
use super::upstream::{SimulatedAccount, SimulatedReply};
use super::{DAY, MIDNIGHT, MINUTE, Millis, SECOND, millis, time};
use crate::classify::Verdict;
use crate::pool::KeyPermit;
use crate::routing::tests::{Rig, failure};
use crate::routing::{Demand, Failover, NextStep};
use crate::wire::Usage;

/// What a run came to, for `main` unless it says otherwise.
#[derive(Debug, Default, PartialEq)]
pub struct RunReport {
    pub requests: u64,
    /// By either provider.
    pub answered: u64,
    pub calls: u64,
    pub refused_calls: u64,
    /// These three count only what began within the scenario's length.
    pub accepted: u64,
    pub accepted_tokens: u64,
    pub busy: Millis,
    pub accepted_before_midnight: u64,
    /// The calls and the tokens that were accepted of each job.
    pub by_job: BTreeMap<usize, (u64, u64)>,
    /// Beside jobs: how long each of the person's requests waited.
    pub waits: Vec<Millis>,
    pub violations: BTreeMap<Violation, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WorldEvent {
    NewRequest,
    /// A worker of this job is free.
    Worker(usize),
    Audit,
    /// These concern a request.
    Timer(usize),
    HangUp(usize),
    Connected(usize),
    Arrived(usize),
    Head(usize),
    End(usize),
}

struct SimulatedRequest {
    client: usize,
    job: Option<usize>,
    arrived: Millis,
    model: usize,
    /// The real count. The gateway's estimate is a tenth higher.
    input: u64,
    /// `None` under round robin.
    failover: Option<Failover>,
    waker: Waker,
    timer: Millis,
    attempts: u32,
    attempt: Option<SimulatedAttempt>,
}

impl SimulatedRequest {
    fn estimate(&self) -> u64 {
        self.input * 11 / 10
    }
}

struct SimulatedAttempt {
    /// Its number with the oracle, and the key. `None` for the spare provider, which never fails.
    call: Option<(usize, usize)>,
    permit: Option<KeyPermit>,
    reply: Option<SimulatedReply>,
}

struct Alarm(usize, Arc<Mutex<VecDeque<usize>>>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.1.lock().push_back(self.0);
    }
}

struct World<'a> {
    scenario: &'a Scenario,
    rig: Rig,
    random: fastrand::Rng,
    now: Millis,
    events: BinaryHeap<Reverse<(Millis, WorldEvent)>>,
    woken: Arc<Mutex<VecDeque<usize>>>,
    requests: BTreeMap<usize, SimulatedRequest>,
    accounts: Vec<SimulatedAccount>,
    oracle: Oracle,
    /// Whether the oracle is asked. It is slow, and knows only of configured limits.
    judged: bool,
    permits: usize,
    report: RunReport,
}

pub fn measure(scenario: &Scenario) -> RunReport {
    World::new(scenario, false).run()
}

pub fn judge(scenario: &Scenario) -> RunReport {
    World::new(scenario, true).run()
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, judged: bool) -> Self {
        let jobs = scenario.jobs.iter().enumerate();
        let workers =
            jobs.flat_map(|(job, it)| vec![Reverse((0, WorldEvent::Worker(job))); it.workers]);
        // A person comes once the jobs have had time to take all that they can.
        let first = if scenario.jobs.is_empty() {
            0
        } else {
            15 * SECOND
        };
        Self {
            scenario,
            rig: Rig::new(&scenario.toml()),
            random: fastrand::Rng::with_seed(scenario.seed),
            now: 0,
            events: workers
                .chain([
                    Reverse((first, WorldEvent::NewRequest)),
                    Reverse((0, WorldEvent::Audit)),
                ])
                .collect(),
            woken: Arc::default(),
            requests: BTreeMap::new(),
            accounts: vec![SimulatedAccount::default(); scenario.keys],
            oracle: Oracle::new(scenario),
            judged,
            permits: 0,
            report: RunReport::default(),
        }
    }

    fn run(mut self) -> RunReport {
        while let Some(Reverse((now, event))) = self.events.pop() {
            self.set_clock(now);
            self.handle(event);
            while let Some(id) = self.next_woken() {
                self.poll(id);
            }
            self.oracle.check_order(now);
        }
        if let Some(id) = self.requests.keys().next() {
            self.oracle.report(
                Violation::WaiterStarved,
                format!("request {id} never ended"),
                self.now,
            );
        }
        if self.judged {
            self.fill_every_slot();
        }
        RunReport {
            violations: self.oracle.violations,
            ..self.report
        }
    }

    fn set_clock(&mut self, now: Millis) {
        self.now = now;
        self.rig.clock.set(time(now));
    }

    fn next_woken(&mut self) -> Option<usize> {
        self.woken
            .lock()
            .pop_front()
            .filter(|_| self.scenario.sabotage != Some(Sabotage::LoseWakeUps))
    }

    fn after(&mut self, delay: Range<Millis>, event: WorldEvent) {
        self.events
            .push(Reverse((self.now + self.random.u64(delay), event)));
    }

    fn handle(&mut self, event: WorldEvent) -> Option<()> {
        match event {
            WorldEvent::NewRequest => self.new_request(None),
            WorldEvent::Worker(job) => self.new_request(Some(job)),
            WorldEvent::Audit => self.audit(),
            WorldEvent::Timer(id) if self.requests.get(&id)?.timer == self.now => self.poll(id)?,
            WorldEvent::Timer(_) => {}
            WorldEvent::HangUp(id) => self.close(id)?,
            WorldEvent::Connected(id) => self.send(id)?,
            WorldEvent::Arrived(id) => self.reach_provider(id)?,
            WorldEvent::Head(id) => self.read_head(id)?,
            WorldEvent::End(id) => self.finish(id)?,
        }
        Some(())
    }

    fn new_request(&mut self, job: Option<usize>) {
        let id = self.report.requests as usize;
        self.report.requests += 1;
        let jobs = &self.scenario.jobs;
        let client = match job {
            Some(job) => job,
            // One client sends most of the traffic.
            None if jobs.is_empty() => self.random.usize(0..10).saturating_sub(7),
            None => jobs.len(),
        };
        let model = self.random.usize(self.scenario.models.clone());
        let input = self
            .random
            .u64(job.map_or(INPUT, |job| jobs[job].input.clone()));
        let waker = Waker::from(Arc::new(Alarm(id, self.woken.clone())));
        let mut request = SimulatedRequest {
            client,
            job,
            arrived: self.now,
            model,
            input,
            failover: None,
            waker,
            timer: 0,
            attempts: 0,
            attempt: None,
        };
        if self.scenario.gateway == GatewayKind::Keyweir {
            let named = self.scenario.sabotage != Some(Sabotage::ForgetWhoAsks);
            let demand = Demand {
                client: if named {
                    client.to_string().into()
                } else {
                    Arc::default()
                },
                has_rivals: self.scenario.has_rivals,
                input_tokens: request.estimate(),
                max_output: Some(OUTPUT),
                conversation: Some(self.random.u64(0..20)),
                ..Demand::default()
            };
            request.failover = Some(self.rig.failover(MODELS[model], demand));
        }
        self.requests.insert(id, request);
        if self.judged {
            self.oracle.waiters.insert(
                id,
                Waiter {
                    client,
                    model,
                    since: self.now,
                },
            );
        }
        if self.random.f64() < self.scenario.leaving {
            self.after(0..20 * SECOND, WorldEvent::HangUp(id));
        }
        let gap =
            (-(1.0 - self.random.f64()).ln() * MINUTE as f64 / self.scenario.demand) as Millis;
        if job.is_none() && self.now + gap < self.scenario.length {
            self.after(gap..gap + 1, WorldEvent::NewRequest);
        }
        self.poll(id);
    }

    fn audit(&mut self) {
        self.oracle.forget_old_calls(self.now);
        if self.judged && self.now < self.scenario.length {
            let pending = self
                .requests
                .values()
                .filter(|request| request.attempt.is_none());
            self.oracle.check_room(
                pending.map(SimulatedRequest::estimate).max().unwrap_or(0) + OUTPUT,
                self.now,
            );
            self.after(1..8 * SECOND, WorldEvent::Audit);
        }
    }

    fn poll(&mut self, id: usize) -> Option<()> {
        let request = self
            .requests
            .get_mut(&id)
            .filter(|request| request.attempt.is_none())?;
        let Some(failover) = &mut request.failover else {
            // On a route, round robin gives each target half of the attempts.
            let on_main = request.model != ROUTED || request.attempts < 4;
            return self.start(
                id,
                on_main.then_some(self.permits % self.scenario.keys),
                None,
            );
        };
        match failover.poll(time(self.now), &request.waker) {
            NextStep::Go(go) => {
                let key = go.permit.key().name[1..].parse::<usize>().unwrap() - 1;
                self.start(
                    id,
                    (&*go.target.provider.name == "main").then_some(key),
                    Some(go.permit),
                )
            }
            NextStep::Wait(until) => {
                assert!(
                    millis(until) > self.now,
                    "told to wait for the past, in {:?}",
                    self.scenario
                );
                self.set_timer(id, millis(until))
            }
            NextStep::Refuse(_) => self.close(id),
        }
    }

    fn set_timer(&mut self, id: usize, at: Millis) -> Option<()> {
        if std::mem::replace(&mut self.requests.get_mut(&id)?.timer, at) != at {
            self.events.push(Reverse((at, WorldEvent::Timer(id))));
        }
        Some(())
    }

    fn start(&mut self, id: usize, key: Option<usize>, permit: Option<KeyPermit>) -> Option<()> {
        self.permits += 1;
        let request = self.requests.get_mut(&id)?;
        if request.attempts == 0 && request.job.is_none() && !self.scenario.jobs.is_empty() {
            self.report.waits.push(self.now - request.arrived);
        }
        request.attempts += 1;
        request.attempt = Some(SimulatedAttempt {
            call: key.map(|key| (self.permits, key)),
            permit,
            reply: None,
        });
        if self.judged {
            self.oracle.serve(id, request.client, request.model);
            let reserved = request.estimate() + OUTPUT;
            let tokens = request.input + OUTPUT;
            let call = |key| WatchedCall {
                key,
                model: request.model,
                reserved,
                tokens,
                sent: None,
                arrived: None,
                ended: false,
            };
            self.oracle
                .calls
                .extend(key.map(|key| (self.permits, call(key))));
        }
        // Now and then there is no pooled connection.
        let connecting = if self.random.u8(0..20) == 0 {
            100..1000
        } else {
            0..1
        };
        self.after(connecting, WorldEvent::Connected(id));
        Some(())
    }

    fn attempt(&mut self, id: usize) -> Option<&mut SimulatedAttempt> {
        self.requests.get_mut(&id)?.attempt.as_mut()
    }

    fn watched(&mut self, id: usize) -> Option<&mut WatchedCall> {
        let (call, _) = self.attempt(id)?.call?;
        self.oracle.calls.get_mut(&call)
    }

    /// The client is refused or hangs up, and everything is dropped as it is.
    fn close(&mut self, id: usize) -> Option<()> {
        self.end_attempt(id);
        self.oracle.depart(id);
        self.remove(id).map(drop)
    }

    /// Ends a request, which frees its worker if it has one.
    fn remove(&mut self, id: usize) -> Option<SimulatedRequest> {
        let request = self.requests.remove(&id)?;
        if let Some(job) = request.job.filter(|_| self.now < self.scenario.length) {
            self.after(1..20, WorldEvent::Worker(job));
        }
        Some(request)
    }

    /// With all calls over, every slot must be free: takes them, days apart, and holds them.
    fn fill_every_slot(&mut self) {
        for model in 0..MODELS.len() {
            self.oracle.calls.clear();
            let mut held = Vec::new();
            loop {
                self.set_clock(self.now + 2 * DAY);
                if held.len() == 16 || !self.oracle.has_room(model, 0, self.now) {
                    break;
                }
                let mut request = self.rig.request(&format!("main/m{model}"));
                let NextStep::Go(mut go) = request.poll() else {
                    return self.oracle.report(
                        Violation::SlotLeaked,
                        format!("model {model}"),
                        self.now,
                    );
                };
                go.permit.answering(time(self.now));
                let key = go.permit.key().name[1..].parse::<usize>().unwrap() - 1;
                let sent = Some(self.now);
                self.oracle.calls.insert(
                    held.len(),
                    WatchedCall {
                        key,
                        model,
                        reserved: 0,
                        tokens: 0,
                        sent,
                        arrived: sent,
                        ended: false,
                    },
                );
                held.push(go.permit);
            }
        }
    }
}
