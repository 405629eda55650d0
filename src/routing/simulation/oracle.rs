//! Judges a run from the outside, by plain lists of what happened.

use std::collections::{BTreeMap, HashMap};

use super::scenario::{Caps, Configured, INPUT, OUTPUT, ROUTED, Scenario};
use super::{MINUTE, Millis, SECOND, day};

/// How long room may lie unused: the gateway's margin for transit, and its rounding.
const SLACK: Millis = SECOND;
const PATIENCE: Millis = 3 * SECOND;
/// After a provider's fault, breakers and cooldowns may rightly keep calls away for this long.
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
pub struct WatchedCall {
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

/// A request that has yet to be given its first permit.
pub struct Waiter {
    pub client: usize,
    pub model: usize,
    pub since: Millis,
}

#[derive(Default)]
pub struct Oracle {
    scenario: Scenario,
    /// Those that may still count against a limit.
    pub calls: BTreeMap<usize, WatchedCall>,
    /// How many more there were, by day, key and model.
    earlier: BTreeMap<(u64, usize, usize), usize>,
    /// By id, which is the order of arrival.
    pub waiters: BTreeMap<usize, Waiter>,
    /// Who was given a permit since the last `check_order`: id, client and model.
    served: Vec<(usize, usize, usize)>,
    /// For a model and a waiting client, how often each other client was served since it last was.
    passed: HashMap<(usize, usize), HashMap<usize, u32>>,
    pub last_fault: Option<Millis>,
    /// The first of each kind.
    pub violations: BTreeMap<Violation, String>,
}

impl Oracle {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            scenario: scenario.clone(),
            ..Self::default()
        }
    }

    pub fn report(&mut self, violation: Violation, detail: String, now: Millis) {
        self.violations
            .entry(violation)
            .or_insert(format!("at {now} ms: {detail}"));
    }

    /// Each set of limits on a key and a model, the calls that it counts, and its earlier ones
    /// today.
    fn scopes(
        &self,
        key: usize,
        model: usize,
        today: u64,
    ) -> [(Caps, Vec<&WatchedCall>, usize); 4] {
        let caps = self.scenario.configured;
        let account = |key| self.scenario.account(key);
        let scope = |caps, per_key: bool, per_model: bool| {
            let counts =
                |k, m| (!per_key || account(k) == account(key)) && (!per_model || m == model);
            let calls = self
                .calls
                .values()
                .filter(|call| counts(call.key, call.model));
            let earlier = self
                .earlier
                .iter()
                .filter(|&(&(d, k, m), _)| d == today && counts(k, m));
            (caps, calls.collect(), earlier.map(|(_, count)| count).sum())
        };
        [
            scope(caps.provider, false, false),
            scope(caps.model, false, true),
            scope(caps.key, true, false),
            scope(caps.key_model, true, true),
        ]
    }

    /// Checks the limits exactly, as the provider would, now that call `id` has reached it.
    pub fn check_limits(&mut self, id: usize, now: Millis) {
        let WatchedCall {
            key, model, sent, ..
        } = self.calls[&id];
        let broken =
            self.scopes(key, model, day(now))
                .into_iter()
                .find(|(caps, calls, earlier)| {
                    let seen = || calls.iter().filter_map(|call| Some((call.arrived?, call)));
                    let minute = || seen().filter(|(at, _)| at + MINUTE > now);
                    let near = |gap| {
                        calls
                            .iter()
                            .filter_map(|it| it.sent)
                            .filter(move |at| Some(gap) > sent.map(|sent| at.abs_diff(sent)))
                    };
                    let over =
                        |cap: Option<u64>, used: usize| cap.is_some_and(|cap| used as u64 > cap);
                    over(
                        caps.concurrent,
                        seen().filter(|(_, call)| !call.ended).count(),
                    ) || over(caps.rpm, minute().count())
                        || over(
                            caps.tpm,
                            minute().map(|(_, call)| call.tokens as usize).sum(),
                        )
                        || over(
                            caps.rpd,
                            earlier + seen().filter(|(at, _)| day(*at) == day(now)).count(),
                        )
                        || caps.interval.is_some_and(|gap| near(gap).count() > 1)
                });
        if let Some((caps, ..)) = broken {
            self.report(
                Violation::LimitExceeded,
                format!("key {key}, model {model}: {caps:?}"),
                now,
            );
        }
    }

    /// Whether some key has had room for `tokens` for a little while.
    pub fn has_room(&self, model: usize, tokens: u64, now: Millis) -> bool {
        let today = day(now.saturating_sub(3 * SECOND));
        let fits = |(caps, calls, earlier): &(Caps, Vec<&WatchedCall>, usize)| {
            let within = |span| {
                calls
                    .iter()
                    .filter(move |call| call.sent.map_or(!call.ended, |at| at + span + SLACK > now))
            };
            let daily = calls.iter().filter(|call| {
                call.sent
                    .map_or(!call.ended, |at| day(at + 3 * SECOND) >= today)
            });
            let under = |cap: Option<u64>, used: usize, more: u64| {
                cap.is_none_or(|cap| used as u64 + more <= cap)
            };
            under(
                caps.concurrent,
                calls.iter().filter(|call| !call.ended).count(),
                1,
            ) && under(caps.rpm, within(MINUTE).count(), 1)
                && under(
                    caps.tpm,
                    within(MINUTE).map(|call| call.reserved as usize).sum(),
                    tokens,
                )
                && under(caps.rpd, earlier + daily.count(), 1)
                && caps.interval.is_none_or(|gap| within(gap).count() == 0)
        };
        (0..self.scenario.keys).any(|key| self.scopes(key, model, today).iter().all(fits))
    }

    /// A small request may rightly wait behind a large one, so this looks for room for `largest`.
    pub fn check_room(&mut self, largest: u64, now: Millis) {
        let shaken = self.last_fault.is_some_and(|at| at + SHAKEN > now);
        // Room that is kept for a newcomer lies unused on purpose. `fairness` measures how much.
        let is_kept = self.scenario.has_rivals;
        for model in self.scenario.models.clone() {
            let Some(first) = self.waiters.values().find(|waiter| waiter.model == model) else {
                continue;
            };
            let fallback_is_due = model == ROUTED && first.since + PATIENCE + SLACK < now;
            if fallback_is_due || (!shaken && !is_kept && self.has_room(model, largest, now)) {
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
        let Configured {
            provider,
            model,
            key,
            key_model,
        } = self.scenario.configured;
        // Under a limit on tokens, one of the largest requests is worth many of the smallest.
        let most_in_a_row = match [provider, model, key, key_model]
            .iter()
            .any(|it| it.tpm.is_some())
        {
            true => ((INPUT.end + OUTPUT) / (INPUT.start + OUTPUT)) as u32,
            false => 1,
        };
        for &(id, client, model) in &served {
            let line = || {
                self.waiters
                    .iter()
                    .filter(|(_, waiter)| waiter.model == model)
            };
            let overtook = line().any(|(other, waiter)| waiter.client == client && *other < id);
            let mut others: Vec<_> = line().map(|(_, waiter)| waiter.client).collect();
            others.sort_unstable();
            others.dedup();
            others.retain(|other| !served.iter().any(|it| (it.1, it.2) == (*other, model)));
            self.passed
                .retain(|(line, other), _| *line != model || others.contains(other));
            let mut hogs = false;
            for other in others {
                let times = self
                    .passed
                    .entry((model, other))
                    .or_default()
                    .entry(client)
                    .or_default();
                *times += 1;
                hogs |= *times > most_in_a_row;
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
        let Some(Waiter { client, model, .. }) = self.waiters.remove(&id) else {
            return;
        };
        if !self
            .waiters
            .values()
            .any(|other| (other.client, other.model) == (client, model))
        {
            self.passed.remove(&(model, client));
        }
    }

    /// Folds calls that count only toward their day into `earlier`.
    pub fn forget_old_calls(&mut self, now: Millis) {
        self.calls.retain(|_, call| {
            let Some(sent) = call.sent else {
                return !call.ended;
            };
            // Near midnight it matters on which side a call was sent, and on which it arrived.
            let plain = day(sent.saturating_sub(MINUTE)) == day(sent + MINUTE);
            let old = call.ended && plain && sent + 2 * MINUTE < now;
            if old {
                *self
                    .earlier
                    .entry((day(sent), call.key, call.model))
                    .or_default() += 1;
            }
            !old
        });
    }
}
