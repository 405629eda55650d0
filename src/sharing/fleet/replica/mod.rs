//! A gateway's copy of the server's state, with its own claims and the changes it has yet to send.
//!
//! It does no I/O, and is handed the time in milliseconds by the server's clock. It works the same
//! way when cut off, except that it judges claims itself and its reports pile up.

mod batch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use batch::UnansweredBatch;

use super::protocol::{Holdings, ScopeRequest, ServerState, StoredNote, SumsByEnd, pack, signed};
use super::scope_replica::{ScopeReplica, Viewpoint};
use crate::limits::{ClaimCallback, ClaimId, CountKind, ScopeClaim, ScopeTotals};
use crate::providers::PeerNote;

/// For how many milliseconds the server keeps a silent gateway's slots and membership.
pub const LEASE: u64 = 10_000;
/// The most reports, claims and changed scopes in one exchange, during which the server does
/// nothing else.
pub const PAGE: usize = 256;

pub struct Replica {
    member: Arc<str>,
    /// The number of other gateways, while cut off from them.
    unreachable: Option<u64>,
    entries: HashMap<String, ScopeReplica>,
    claims: HashMap<ClaimId, OpenClaim>,
    last_claim: ClaimId,
    /// Claims that nobody has judged or been asked to.
    queue: VecDeque<ClaimId>,
    /// The scopes to report to the server, and those to report to the limiters.
    to_report: HashSet<String>,
    changed: HashSet<String>,
    answers: Vec<(ClaimCallback, bool)>,
    last_batch: u64,
    unanswered: Option<UnansweredBatch>,
}

struct OpenClaim {
    wants: Vec<ScopeRequest>,
    stage: ClaimStage,
}

enum ClaimStage {
    Asking(ClaimCallback),
    /// It was settled before it had an answer.
    Abandoned,
    Granted,
    Sent,
}

impl Replica {
    /// A replica starts cut off from `unreachable` others.
    pub fn new(member: Arc<str>, unreachable: u64) -> Self {
        Self {
            member,
            unreachable: Some(unreachable),
            entries: HashMap::new(),
            claims: HashMap::new(),
            last_claim: 0,
            queue: VecDeque::new(),
            to_report: HashSet::new(),
            changed: HashSet::new(),
            answers: Vec::new(),
            last_batch: 0,
            unanswered: None,
        }
    }

    pub fn claim(&mut self, parts: Vec<ScopeClaim>, answer: ClaimCallback, now: u64) -> ClaimId {
        let wants: Vec<_> = parts
            .into_iter()
            .map(|part| ScopeRequest::new(part, now))
            .collect();
        for want in &wants {
            let entry = self.entries.entry(want.scope.clone()).or_default();
            entry.asking += 1;
            entry.claims += 1;
            entry.cap = want.slots;
        }
        self.last_claim += 1;
        self.claims.insert(
            self.last_claim,
            OpenClaim {
                wants,
                stage: ClaimStage::Asking(answer),
            },
        );
        self.queue.push_back(self.last_claim);
        self.last_claim
    }

    /// A call counts from when it leaves, which may be seconds after its claim.
    pub fn sent(&mut self, id: ClaimId, now: u64) {
        let claim = self
            .claims
            .get_mut(&id)
            .filter(|claim| matches!(claim.stage, ClaimStage::Granted));
        let Some(claim) = claim else { return };
        claim.stage = ClaimStage::Sent;
        for want in &mut claim.wants {
            let Some(entry) = self.entries.get_mut(&want.scope) else {
                continue;
            };
            let mut has_changed = want.interval.is_some();
            if has_changed {
                entry.held.unsent = entry.held.unsent.saturating_sub(1);
                entry.state.sent = entry.state.sent.max(now + 1);
            }
            for wanted in want.counters.iter_mut().filter(|wanted| !wanted.reserves) {
                entry.merge(&wanted.name, wanted.ends, wanted.takes);
                let ends = wanted.ends_if_sent(now);
                if ends > wanted.ends {
                    entry.change(&wanted.name, wanted.ends, -signed(wanted.takes));
                    entry.change(&wanted.name, ends, signed(wanted.takes));
                    wanted.ends = ends;
                    has_changed = true;
                }
            }
            self.to_report
                .extend(has_changed.then(|| want.scope.clone()));
        }
    }

    pub fn settle(&mut self, id: ClaimId, used: &dyn Fn(CountKind) -> Option<u64>, now: u64) {
        let Some(claim) = self.claims.get_mut(&id) else {
            return;
        };
        let was_sent = match claim.stage {
            ClaimStage::Asking(_) | ClaimStage::Abandoned => {
                return claim.stage = ClaimStage::Abandoned;
            }
            ClaimStage::Granted => false,
            ClaimStage::Sent => true,
        };
        for want in self
            .claims
            .remove(&id)
            .into_iter()
            .flat_map(|claim| claim.wants)
        {
            let Some(entry) = self.entries.get_mut(&want.scope) else {
                continue;
            };
            let before = entry.held;
            let mut corrected = false;
            entry.claims = entry.claims.saturating_sub(1);
            entry.held.slots = before.slots.saturating_sub(want.slots.is_some().into());
            entry.held.unsent = before
                .unsent
                .saturating_sub((want.interval.is_some() && !was_sent).into());
            for wanted in &want.counters {
                if wanted.reserves || !was_sent {
                    entry.merge(&wanted.name, wanted.ends, wanted.takes);
                }
                if wanted.reserves {
                    entry.held.reserved = entry.held.reserved.saturating_sub(wanted.takes);
                }
                let real = if was_sent {
                    used(wanted.counter.count).unwrap_or(wanted.takes)
                } else {
                    0
                };
                let more = signed(real) - signed(wanted.takes);
                if wanted.ends > now {
                    entry.change(&wanted.name, wanted.ends, more);
                } else {
                    // The call outlasted its sum. Money is owed in full, and tokens only beyond
                    // those that were counted.
                    let owed = if wanted.reserves {
                        signed(real)
                    } else {
                        more.max(0)
                    };
                    entry.change(&wanted.name, wanted.ends_if_sent(now), owed);
                }
                corrected |= more != 0 || wanted.reserves;
            }
            if corrected || entry.held != before {
                self.changed
                    .extend(self.unreachable.map(|_| want.scope.clone()));
                self.to_report.insert(want.scope);
            }
        }
    }

    pub fn totals(&self, scope: &str, skew: i64, now: u64) -> Option<ScopeTotals> {
        let view = Viewpoint {
            member: &self.member,
            now,
            unreachable: self.unreachable,
        };
        Some(self.entries.get(scope)?.totals(view, skew))
    }

    pub fn note(&self, scope: &str, topic: &str, now: u64) -> Option<PeerNote> {
        let note = self.entries.get(scope)?.state.notes.get(topic)?;
        (note.ends > now).then(|| PeerNote {
            text: note.text.clone(),
            own: note.by == self.member,
        })
    }

    /// The texts of a scope's notes, by topic.
    pub fn notes(&self, scope: &str, now: u64) -> std::collections::BTreeMap<String, Arc<str>> {
        let notes = self
            .entries
            .get(scope)
            .into_iter()
            .flat_map(|it| &it.state.notes);
        let current = notes.filter(|(_, note)| note.ends > now);
        current
            .map(|(topic, note)| (topic.clone(), note.text.clone()))
            .collect()
    }

    /// The text of another gateway's note, the first time that it is asked for.
    pub fn take_unread(&mut self, scope: &str, topic: &'static str, now: u64) -> Option<Arc<str>> {
        let entry = self.entries.get_mut(scope)?;
        let note = entry.state.notes.get(topic)?;
        let is_unread = entry.read.get(topic).is_none_or(|rank| *rank < note.rank);
        if !is_unread || note.ends <= now || note.by == self.member {
            return None;
        }
        entry.read.insert(topic, note.rank);
        Some(note.text.clone())
    }

    /// `note` is a topic, its text and its end.
    pub fn post(&mut self, scope: &str, note: (String, String, u64), urgent: bool, now: u64) {
        let (topic, text, ends) = note;
        let entry = self.entries.entry(scope.into()).or_default();
        // It must outlast the note that it replaces, of which others may have a copy.
        let old = entry.state.notes.get(&topic);
        let (rank, ends) = old.map_or((now, ends), |it| (now.max(it.rank + 1), ends.max(it.ends)));
        let note = StoredNote {
            by: self.member.clone(),
            rank,
            ends,
            text: text.into(),
        };
        entry.state.notes.insert(topic.clone(), note);
        entry.outbox.topics.insert(topic);
        entry.outbox.urgent |= urgent;
        self.to_report.insert(scope.into());
    }

    pub fn offer(&mut self, scope: &str, count: String, sums: &SumsByEnd) {
        let entry = self.entries.entry(scope.into()).or_default();
        if !entry.state.counts.contains_key(&count) {
            entry
                .outbox
                .offers
                .entry(count)
                .or_insert_with(|| pack(sums));
            self.to_report.insert(scope.into());
        }
    }

    pub fn repeat(&mut self) {
        self.changed.extend(self.entries.keys().cloned());
    }

    pub fn has_batch(&self) -> bool {
        !self.to_report.is_empty() || !self.queue.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The scopes that have changed, and then the answers to give.
    pub fn take_changes(&mut self, now: u64) -> (HashSet<String>, Vec<(ClaimCallback, bool)>) {
        while let Some(id) = self.queue.pop_front_if(|_| self.unreachable.is_some()) {
            let view = Viewpoint {
                member: &self.member,
                now,
                unreachable: self.unreachable,
            };
            let fits =
                |it: &ScopeRequest| self.entries.get(&it.scope).is_none_or(|e| e.fits(it, view));
            let granted = self
                .claims
                .get(&id)
                .is_some_and(|claim| claim.wants.iter().all(fits));
            self.decide(id, granted, false, now);
        }
        (
            std::mem::take(&mut self.changed),
            std::mem::take(&mut self.answers),
        )
    }

    fn decide(&mut self, id: ClaimId, granted: bool, by_server: bool, now: u64) {
        let Some(claim) = self.claims.get_mut(&id) else {
            return;
        };
        for want in &claim.wants {
            let Some(entry) = self.entries.get_mut(&want.scope) else {
                continue;
            };
            entry.asking = entry.asking.saturating_sub(1);
            self.changed.insert(want.scope.clone());
            if granted {
                entry.take(want, by_server);
                self.to_report
                    .extend((!by_server).then(|| want.scope.clone()));
            } else {
                entry.claims = entry.claims.saturating_sub(1);
            }
        }
        match std::mem::replace(&mut claim.stage, ClaimStage::Granted) {
            ClaimStage::Asking(answer) => self.answers.push((answer, granted)),
            _ if granted => self.settle(id, &|_| None, now),
            _ => {}
        }
        if !granted {
            self.claims.remove(&id);
        }
    }

    /// Lets the next gateway have a slot that is kept for this one, if nobody here has come for it.
    pub fn pass_turn(&mut self, scope: &str, now: u64) {
        let view = Viewpoint {
            member: &self.member,
            now,
            unreachable: self.unreachable,
        };
        if let Some(entry) = self
            .entries
            .get_mut(scope)
            .filter(|entry| entry.wastes_turn(view))
        {
            entry.outbox.leave_line = true;
            self.to_report.insert(scope.into());
        }
    }

    /// Renews leases, and drops what has ended. It is called about once a second.
    pub fn tidy(&mut self, now: u64) {
        let view = Viewpoint {
            member: &self.member,
            now,
            unreachable: self.unreachable,
        };
        self.entries.retain(|scope, entry| {
            let has_expired = entry.expire(view);
            entry.outbox.leave_line |= entry.wastes_turn(view);
            if entry.outbox.leave_line || entry.needs_renewal(view) {
                self.to_report.insert(scope.clone());
            }
            let is_over = entry.is_over(now);
            self.changed
                .extend((has_expired || is_over).then(|| scope.clone()));
            if is_over {
                self.to_report.remove(scope);
            }
            !is_over
        });
    }

    /// A state that the server has published. A reply may have overtaken it.
    pub fn published(&mut self, state: ServerState, now: u64) {
        let known = self
            .entries
            .get(&state.name)
            .map(|it| (it.state.born, it.state.version));
        if known < Some((state.born, state.version)) {
            self.apply(state, false, now);
        }
    }

    fn apply(&mut self, state: ServerState, answers_copy: bool, now: u64) {
        let scope = state.name.clone();
        if self
            .entries
            .entry(scope.clone())
            .or_default()
            .apply(state, answers_copy, now)
        {
            self.to_report.insert(scope.clone());
        }
        self.changed.insert(scope);
    }

    /// Goes on with a share beside `unreachable` others, and gets ready to tell the server
    /// everything.
    pub fn cut_off(&mut self, unreachable: u64) {
        self.unreachable = Some(unreachable);
        self.entries.values_mut().for_each(ScopeReplica::doubt);
        self.to_report.extend(self.entries.keys().cloned());
        self.repeat();
    }

    pub fn join(&mut self) {
        self.unreachable = None;
        self.repeat();
    }

    /// Gives back all that is held, as the process is about to end.
    pub fn leave(&mut self) {
        for (scope, entry) in &mut self.entries {
            if entry.held != Holdings::default() || entry.state.holds.contains_key(&*self.member) {
                entry.held = Holdings::default();
                entry.outbox.leave_line = true;
                self.to_report.insert(scope.clone());
            }
        }
    }
}
