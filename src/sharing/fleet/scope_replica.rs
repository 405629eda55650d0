//! One scope as a gateway knows it: the server's last word, and what it has done since.

use std::collections::{BTreeMap, BTreeSet};

use super::protocol::{
    CountsCopy, Holdings, MemberLease, ScopeDelta, ScopeRequest, ServerState, SumsByEnd,
    read_count_name, signed, time, unpack,
};
use crate::limits::{Others, ScopeTotals};

/// A lease is renewed once less than so many milliseconds are left of it.
const RENEW_WITHIN: u64 = 7000;

/// A count's name, and the end of one of its sums.
type Sum = (String, u64);
pub type CountChanges = BTreeMap<Sum, i64>;

#[derive(Default)]
pub struct ScopeReplica {
    pub state: ServerState,
    pub held: Holdings,
    /// The part of the counts that the limiter still keeps apart: calls unsent, and budget
    /// reserved.
    apart: BTreeMap<Sum, u64>,
    pub outbox: Outbox,
    /// How many claims on it have no answer yet, and how many have not been settled.
    pub asking: usize,
    pub claims: usize,
    /// The slots that the last claim allowed.
    pub cap: Option<u64>,
    /// The rank of the last note on each topic that a limiter has applied.
    pub read: BTreeMap<&'static str, u64>,
}

/// What the server has yet to be told.
#[derive(Default)]
pub struct Outbox {
    pub changes: CountChanges,
    pub offers: BTreeMap<String, String>,
    copy: Option<CountsCopy>,
    pub topics: BTreeSet<String>,
    pub leave_line: bool,
    pub urgent: bool,
}

/// Who asks, and when.
#[derive(Clone, Copy)]
pub struct Viewpoint<'a> {
    pub member: &'a str,
    pub now: u64,
    /// The number of other gateways, while cut off from them.
    pub unreachable: Option<u64>,
}

impl ScopeReplica {
    /// Notes a change that the server doesn't know of.
    pub fn change(&mut self, name: &str, ends: u64, amount: i64) {
        if amount != 0 {
            self.outbox.add((name.into(), ends), amount);
        }
    }

    /// Takes what a granted claim wants. The server has counted it, if it was the one to grant it.
    pub fn take(&mut self, want: &ScopeRequest, by_server: bool) {
        self.held.slots += u64::from(want.slots.is_some());
        self.held.unsent += u64::from(want.interval.is_some());
        for wanted in &want.counters {
            let apart = self
                .apart
                .entry((wanted.name.clone(), wanted.ends))
                .or_default();
            *apart = apart.saturating_add(wanted.takes);
            if wanted.reserves {
                self.held.reserved = self.held.reserved.saturating_add(wanted.takes);
            }
            if !by_server {
                self.change(&wanted.name, wanted.ends, signed(wanted.takes));
            }
        }
    }

    /// The limiter has stopped keeping an amount apart.
    pub fn merge(&mut self, name: &str, ends: u64, amount: u64) {
        let sum = (name.to_owned(), ends);
        let left = self.apart.remove(&sum).unwrap_or(0).saturating_sub(amount);
        self.apart.extend((left > 0).then_some((sum, left)));
    }

    /// The script's rule, for a gateway that is cut off and keeps to its share.
    pub fn fits(&self, want: &ScopeRequest, view: Viewpoint) -> bool {
        let others = self.others(view);
        let stretch = others.unreachable.saturating_add(1) as f64;
        let apart = |interval| view.now as f64 + 1.0 >= self.state.sent as f64 + interval * stretch;
        let reserved = self.held.reserved.saturating_add(others.reserved);
        want.slots
            .is_none_or(|limit| self.held.slots < others.slots_left_by(limit))
            && want
                .interval
                .is_none_or(|interval| self.held.unsent == 0 && apart(interval))
            && want.counters.iter().all(|wanted| {
                let used: u64 = self.sums(&wanted.name, view).values().sum();
                let spent = wanted.reserves && used.saturating_sub(reserved) >= wanted.limit;
                let last = wanted.reserves && reserved == 0;
                !spent && (last || used.saturating_add(wanted.needs) <= wanted.limit)
            })
    }

    pub fn totals(&self, view: Viewpoint, skew: i64) -> ScopeTotals {
        let own = self
            .outbox
            .offers
            .keys()
            .chain(self.outbox.changes.keys().map(|(name, _)| name));
        let names: BTreeSet<_> = self.state.counts.keys().chain(own).collect();
        let counts = names.into_iter().filter_map(|name| {
            let sums = self.sums(name, view).into_iter().map(|(ends, amount)| {
                let apart = self
                    .apart
                    .iter()
                    .find(|((it, at), _)| it == name && *at == ends);
                (
                    time(ends).shifted(-skew),
                    amount.saturating_sub(apart.map_or(0, |it| *it.1)),
                )
            });
            Some((
                read_count_name(name)?,
                sums.filter(|(_, amount)| *amount > 0).collect(),
            ))
        });
        ScopeTotals {
            others: self.others(view),
            last_sent: (self.state.sent > 0).then(|| time(self.state.sent).shifted(-skew)),
            counts: counts.collect(),
        }
    }

    /// A gateway that is cut off takes each of the others to use as much as it does itself. So it
    /// has an even share of whatever was left.
    fn sums(&self, name: &str, view: Viewpoint) -> SumsByEnd {
        let known = self
            .state
            .counts
            .get(name)
            .or_else(|| self.outbox.offers.get(name));
        let mut sums = known.map(|it| unpack(it)).unwrap_or_default();
        let unreachable = view.unreachable.unwrap_or(0);
        for ((_, ends), &amount) in self.outbox.changes.iter().filter(|((it, _), _)| it == name) {
            let sum = sums.entry(*ends).or_default();
            let of_others = signed(amount.max(0).cast_unsigned().saturating_mul(unreachable));
            *sum = sum.saturating_add_signed(amount.saturating_add(of_others));
        }
        sums.retain(|ends, amount| *ends > view.now && *amount > 0);
        // They may be making a call at this moment too. This rounds a share down, but not to 0.
        sums.values_mut()
            .next_back()
            .into_iter()
            .for_each(|last| *last += unreachable);
        sums
    }

    fn others(&self, view: Viewpoint) -> Others {
        let place = self
            .own_hold(view)
            .map(|hold| hold.waiting)
            .filter(|place| *place > 0);
        let place = place.filter(|_| !self.outbox.leave_line);
        let mut others = Others {
            ahead: place.map(|_| 0),
            ..Others::default()
        };
        for (_, hold) in self
            .state
            .holds
            .iter()
            .filter(|(member, _)| *member != view.member)
        {
            others.slots = others.slots.saturating_add(hold.slots);
            others.unsent |= hold.unsent > 0;
            others.reserved = others.reserved.saturating_add(hold.reserved as u64);
            let is_ahead = hold.waiting > 0 && Some(hold.waiting) < place;
            others.ahead = others.ahead.map(|ahead| ahead + u64::from(is_ahead));
        }
        let Some(unreachable) = view.unreachable else {
            return others;
        };
        let reserved = others
            .reserved
            .saturating_add(self.held.reserved.saturating_mul(unreachable));
        Others {
            unreachable,
            reserved,
            ..Others::default()
        }
    }

    fn own_hold(&self, view: Viewpoint) -> Option<&MemberLease> {
        self.state.holds.get(view.member)
    }

    /// Whether a slot is being kept for this gateway, which no claim has asked for.
    pub fn wastes_turn(&self, view: Viewpoint) -> bool {
        let others = self.others(view);
        self.asking == 0
            && others.ahead.is_some()
            && self
                .cap
                .is_none_or(|cap| self.held.slots < others.slots_left_by(cap))
    }

    pub fn needs_renewal(&self, view: Viewpoint) -> bool {
        match self.own_hold(view) {
            Some(hold) => hold.ends < view.now + RENEW_WITHIN,
            None => self.held != Holdings::default(),
        }
    }

    /// Drops what has ended. Returns whether another gateway's lease was among that.
    pub fn expire(&mut self, view: Viewpoint) -> bool {
        self.outbox.changes.retain(|(_, ends), _| *ends > view.now);
        self.state.notes.retain(|_, note| note.ends > view.now);
        let before = self.state.holds.len();
        self.state
            .holds
            .retain(|member, hold| hold.ends > view.now || member == view.member);
        self.state.holds.len() < before
    }

    pub fn is_over(&self, now: u64) -> bool {
        let Outbox {
            changes, offers, ..
        } = &self.outbox;
        let is_reported = changes.is_empty() && offers.is_empty() && self.state.notes.is_empty();
        self.claims == 0 && self.state.ends <= now && is_reported
    }

    /// The server may lose what it has, so all that is known here is to be sent again.
    pub fn doubt(&mut self) {
        let ServerState {
            born,
            version,
            counts,
            notes,
            ..
        } = &self.state;
        self.outbox.topics.extend(notes.keys().cloned());
        let copy = || CountsCopy {
            born: *born,
            version: *version,
            counts: counts.clone(),
        };
        self.outbox.copy.get_or_insert_with(copy);
    }

    /// Applies the server's state. Returns whether that lacks something which is known here.
    /// `answers_copy` says that the server has just had this gateway's copy.
    pub fn apply(&mut self, mut state: ServerState, answers_copy: bool, now: u64) -> bool {
        let was_lost = state.born != self.state.born && self.state.ends > now && !answers_copy;
        if was_lost {
            self.doubt();
        }
        for (topic, note) in std::mem::take(&mut self.state.notes) {
            if note.ends > now && state.notes.get(&topic).is_none_or(|it| it.rank < note.rank) {
                self.outbox.topics.insert(topic.clone());
                state.notes.insert(topic, note);
            }
        }
        self.state = ServerState {
            sent: state.sent.max(self.state.sent),
            ..state
        };
        was_lost || !self.outbox.topics.is_empty()
    }

    pub fn report<'a>(&'a self, scope: &'a str, outbox: &'a Outbox) -> ScopeDelta<'a> {
        let changes = outbox
            .changes
            .iter()
            .map(|((name, ends), by)| (name.as_str(), *ends, *by));
        let notes = outbox
            .topics
            .iter()
            .filter_map(|topic| self.state.notes.get_key_value(topic));
        ScopeDelta {
            scope,
            held: self.held,
            leave_line: outbox.leave_line,
            sent: self.state.sent,
            changes: changes.collect(),
            offers: &outbox.offers,
            copy: outbox.copy.as_ref(),
            notes: notes.map(|(topic, note)| (topic.as_str(), note)).collect(),
            urgent: outbox.urgent,
        }
    }
}

impl Outbox {
    pub fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// Takes back an `earlier` one that may not have arrived.
    pub fn take_back(&mut self, earlier: Self) {
        earlier
            .changes
            .into_iter()
            .for_each(|(sum, amount)| self.add(sum, amount));
        self.offers.extend(earlier.offers);
        self.topics.extend(earlier.topics);
        self.copy = earlier.copy.or(self.copy.take());
        self.urgent |= earlier.urgent;
    }

    fn add(&mut self, sum: Sum, amount: i64) {
        let change = self.changes.entry(sum).or_default();
        *change = change.saturating_add(amount);
    }
}
