//! Judges a run from the outside, by plain lists of what happened.

use std::collections::{BTreeMap, HashMap};

use super::scenario::{Caps, ROUTED, Scenario};
use super::{MINUTE, Millis, SECOND, day};

/// How long room may lie unused: the gateway's margin for transit, and its rounding.
const SLACK: Millis = SECOND;
const PATIENCE: Millis = 3 * SECOND;
/// After a provider's fault, breakers and rests may rightly keep calls away for this long.
const SHAKEN: Millis = 6 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    LimitExceeded,
    SlotLeaked,
    WaiterStarved,
    RoomUnused,
}

/// A call to `main`.
#[derive(Clone, Copy)]
pub struct Call {
    pub key: usize,
    pub model: usize,
    /// What the gateway set aside for it.
    pub reserved: u64,
    /// What the provider counts.
    pub tokens: u64,
    /// When the gateway sent it, and when it reached the provider.
    pub sent: Option<Millis>,
    pub arrived: Option<Millis>,
    pub ended: bool,
}

/// A request that has yet to be given its first lease.
pub struct Waiter {
    pub client: usize,
    pub model: usize,
    pub since: Millis,
}

pub struct Oracle {
    scenario: Scenario,
    /// Those that may still count against a limit.
    pub calls: BTreeMap<usize, Call>,
    /// By id, which is the order of arrival.
    pub waiters: BTreeMap<usize, Waiter>,
    /// Who was given a lease since the last `check_order`: id, client and model.
    served: Vec<(usize, usize, usize)>,
    /// For a model and a waiting client, how often each other client was served since it last was.
    passed: HashMap<(usize, usize), HashMap<usize, u32>>,
    pub last_fault: Option<Millis>,
    /// The first of each kind.
    pub violations: BTreeMap<Violation, String>,
}

impl Oracle {
    pub fn new(scenario: &Scenario) -> Self {
        let (calls, waiters, served, passed, last_fault, violations) = Default::default();
        Self { scenario: scenario.clone(), calls, waiters, served, passed, last_fault, violations }
    }

    pub fn report(&mut self, violation: Violation, detail: String, now: Millis) {
        self.violations.entry(violation).or_insert(format!("at {now} ms: {detail}"));
    }

    /// Each set of limits on a key and a model, with the calls that it counts.
    fn scopes(&self, key: usize, model: usize) -> [(Caps, Vec<&Call>); 5] {
        let (caps, shared) = (self.scenario.configured, self.scenario.shared);
        let calls = |counts: &dyn Fn(&Call) -> bool| {
            self.calls.values().filter(|call| counts(call)).collect()
        };
        [
            (caps.provider, calls(&|_| true)),
            (caps.model, calls(&|call| call.model == model)),
            (
                if key < shared { caps.account } else { Caps::default() },
                calls(&|call| call.key < shared),
            ),
            (caps.key, calls(&|call| call.key == key)),
            (caps.key_model, calls(&|call| call.key == key && call.model == model)),
        ]
    }

    /// Checks the limits exactly, as the provider would, now that call `id` has reached it.
    pub fn check_limits(&mut self, id: usize, now: Millis) {
        let Call { key, model, sent, .. } = self.calls[&id];
        let broken = self.scopes(key, model).into_iter().find(|(caps, calls)| {
            let seen = || calls.iter().filter_map(|call| Some((call.arrived?, call)));
            let minute = || seen().filter(|(at, _)| at + MINUTE > now);
            let near = |gap| {
                calls
                    .iter()
                    .filter_map(|it| it.sent)
                    .filter(move |at| Some(gap) > sent.map(|sent| at.abs_diff(sent)))
            };
            let over = |cap: Option<u64>, used: usize| cap.is_some_and(|cap| used as u64 > cap);
            over(caps.concurrent, seen().filter(|(_, call)| !call.ended).count())
                || over(caps.rpm, minute().count())
                || over(caps.tpm, minute().map(|(_, call)| call.tokens as usize).sum())
                || over(caps.rpd, seen().filter(|(at, _)| day(*at) == day(now)).count())
                || caps.interval.is_some_and(|gap| near(gap).count() > 1)
        });
        if let Some((caps, _)) = broken {
            self.report(
                Violation::LimitExceeded,
                format!("key {key}, model {model}: {caps:?}"),
                now,
            );
        }
    }

    /// Whether some key has had room for `tokens` for a little while.
    pub fn has_room(&self, model: usize, tokens: u64, now: Millis) -> bool {
        let fits = |(caps, calls): &(Caps, Vec<&Call>)| {
            let within = |span| {
                calls
                    .iter()
                    .filter(move |call| call.sent.map_or(!call.ended, |at| at + span + SLACK > now))
            };
            let today = calls.iter().filter(|call| {
                call.sent.map_or(!call.ended, |at| {
                    day(at + 3 * SECOND) >= day(now.saturating_sub(3 * SECOND))
                })
            });
            let under = |cap: Option<u64>, used: usize, more: u64| {
                cap.is_none_or(|cap| used as u64 + more <= cap)
            };
            under(caps.concurrent, calls.iter().filter(|call| !call.ended).count(), 1)
                && under(caps.rpm, within(MINUTE).count(), 1)
                && under(caps.tpm, within(MINUTE).map(|call| call.reserved as usize).sum(), tokens)
                && under(caps.rpd, today.count(), 1)
                && caps.interval.is_none_or(|gap| within(gap).count() == 0)
        };
        (0..self.scenario.keys).any(|key| self.scopes(key, model).iter().all(fits))
    }

    /// A small request may rightly wait behind a large one, so this looks for room for `largest`.
    pub fn check_room(&mut self, largest: u64, now: Millis) {
        let shaken = self.last_fault.is_some_and(|at| at + SHAKEN > now);
        for model in self.scenario.models.clone() {
            let Some(first) = self.waiters.values().find(|waiter| waiter.model == model) else {
                continue;
            };
            let fallback_is_due = model == ROUTED && first.since + PATIENCE + SLACK < now;
            if fallback_is_due || (!shaken && self.has_room(model, largest, now)) {
                self.report(
                    Violation::RoomUnused,
                    format!("model {model} has room and waiters"),
                    now,
                );
            }
        }
    }

    pub fn serve(&mut self, id: usize, client: usize, model: usize) {
        self.waiters.remove(&id);
        if model != ROUTED {
            self.served.push((id, client, model));
        }
    }

    /// Call this when all that was woken has run, since that runs in no particular order.
    pub fn check_order(&mut self, now: Millis) {
        let served = std::mem::take(&mut self.served);
        for &(id, client, model) in &served {
            let line = || self.waiters.iter().filter(|(_, waiter)| waiter.model == model);
            let overtook = line().any(|(other, waiter)| waiter.client == client && *other < id);
            let mut others: Vec<_> = line().map(|(_, waiter)| waiter.client).collect();
            others.sort_unstable();
            others.dedup();
            others.retain(|other| !served.iter().any(|it| (it.1, it.2) == (*other, model)));
            self.passed.retain(|(line, other), _| *line != model || others.contains(other));
            let mut hogs = false;
            for other in others {
                let times =
                    self.passed.entry((model, other)).or_default().entry(client).or_default();
                *times += 1;
                hogs |= *times > 1;
            }
            if overtook || hogs {
                self.report(
                    Violation::WaiterStarved,
                    format!("request {id} went out of turn"),
                    now,
                );
            }
        }
    }

    /// A waiter was refused or hung up. With its client's last one goes that client's turn.
    pub fn depart(&mut self, id: usize) {
        let Some(Waiter { client, model, .. }) = self.waiters.remove(&id) else { return };
        if !self.waiters.values().any(|other| (other.client, other.model) == (client, model)) {
            self.passed.remove(&(model, client));
        }
    }

    pub fn forget_old_calls(&mut self, now: Millis) {
        let caps = self.scenario.configured;
        let daily = [caps.provider, caps.model, caps.account, caps.key, caps.key_model]
            .iter()
            .any(|caps| caps.rpd.is_some());
        if !daily {
            self.calls
                .retain(|_, call| !call.ended || call.sent.is_some_and(|at| at + 2 * MINUTE > now));
        }
    }
}
