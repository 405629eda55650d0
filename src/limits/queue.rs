//! The order of a limiter's waiters: numbered lines, in each of which parties take [`Turns`].

use std::collections::{BTreeMap, HashMap};

use super::blocked::{Blocked, Cause};
use super::cost::Cost;
use super::turns::{Party, Rank, TURN, Turns};
use crate::classify::Unit;

/// Names a request. Earlier requests have lower tickets, and keep them when they retry.
pub type Ticket = u64;

/// Requests that are pinned to some of a line's scopes wait apart, so that they hold up nobody who
/// can use the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineId {
    pub number: usize,
    /// The same for requests that are pinned to the same scopes.
    pub pin: Option<u64>,
}

#[derive(Debug, Default)]
pub struct FairQueue {
    /// No line is empty.
    lines: BTreeMap<LineId, WaitingLine>,
    /// The turns among all lines, for the room that models share.
    turns: Turns,
    /// How many requests each party has waiting.
    waiting: HashMap<Party, usize>,
    /// Counts the times that room has been handed out.
    round: u64,
}

#[derive(Debug, Default)]
struct WaitingLine {
    turns: Turns,
    backlogs: HashMap<Party, Backlog>,
    /// The first waiter that wasn't passed over, and what blocked it when it was last tried.
    blocked: Option<(Ticket, Blocked)>,
    /// The kind of token that the line last waited for. Shares are measured in it, or else in calls.
    scarce: Option<Unit>,
    /// How much of that the recent calls took on average.
    mean: Option<f64>,
}

/// One party's waiters in one line.
#[derive(Debug, Default)]
struct Backlog {
    /// What each is expected to use.
    waiters: BTreeMap<Ticket, Cost>,
    total: Cost,
    /// The round in which the party was last passed over for having had its share, and why.
    passed_over: Option<(u64, Blocked)>,
}

pub struct LineStatus {
    pub line: usize,
    pub waiting: usize,
    /// What the first waiter waits for.
    pub blocked: Option<Blocked>,
}

/// Where a request waits.
#[derive(Clone)]
pub struct QueueEntry {
    pub line: LineId,
    pub party: Party,
    pub ticket: Ticket,
    /// What it is expected to use.
    pub cost: Cost,
}

impl FairQueue {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn has_line(&self, number: usize) -> bool {
        let mut from_there = self.lines.range(LineId { number, pin: None }..);
        from_there.next().is_some_and(|(id, _)| id.number == number)
    }

    pub fn join(&mut self, entry: &QueueEntry) {
        let waiting = self.waiting.entry(entry.party.clone()).or_default();
        *waiting += 1;
        if *waiting == 1 {
            self.turns.join(&entry.party);
        }
        let line = self.lines.entry(entry.line).or_default();
        let backlog = line.backlogs.entry(entry.party.clone()).or_default();
        if backlog.waiters.is_empty() {
            line.turns.join(&entry.party);
        }
        backlog.waiters.insert(entry.ticket, entry.cost);
        backlog.total.add(entry.cost);
    }

    /// Puts back a waiter that was served in vain, and gives its party the next turn.
    pub fn put_back(&mut self, entry: &QueueEntry) {
        self.join(entry);
        self.turns.put_back(&entry.party);
        if let Some(line) = self.lines.get_mut(&entry.line) {
            line.turns.put_back(&entry.party);
        }
    }

    /// Takes a waiter out. If it was `served`, its party moves back by the size of the call.
    pub fn remove(&mut self, entry: &QueueEntry, served: bool) {
        let party = &entry.party;
        let Some(line) = self.lines.get_mut(&entry.line) else {
            return;
        };
        if served {
            let charge = line.charge_for(entry.cost);
            line.turns.charge(party, charge);
            self.turns.charge(party, charge);
        }
        line.remove(entry);
        if line.backlogs.is_empty() {
            self.lines.remove(&entry.line);
        }
        match self.waiting.get_mut(party) {
            Some(waiting) if *waiting > 1 => *waiting -= 1,
            _ => {
                self.waiting.remove(party);
                self.turns.leave(party);
            }
        }
        if self.lines.is_empty() {
            self.turns = Turns::default();
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = LineStatus> {
        self.lines.iter().map(|(id, line)| {
            let first = line.turns.in_order().next();
            let blocked = first.and_then(|party| line.what_blocks(party, self.round));
            LineStatus {
                line: id.number,
                waiting: line.backlogs.values().map(|it| it.waiters.len()).sum(),
                blocked: blocked.map(|(_, blocked)| blocked),
            }
        })
    }

    /// Has the parties that were passed over be tried again.
    pub fn begin_round(&mut self) {
        self.round += 1;
    }

    /// Records what blocks the first waiter of a line. One that has had its share is passed over.
    pub fn block(&mut self, entry: &QueueEntry, blocked: Blocked) {
        let Some(line) = self.lines.get_mut(&entry.line) else {
            return;
        };
        line.note_scarcity(blocked.cause);
        if !blocked.is_share() {
            line.blocked = Some((entry.ticket, blocked));
        } else if let Some(backlog) = line.backlogs.get_mut(&entry.party) {
            backlog.passed_over = Some((self.round, blocked));
        }
    }

    /// The waiter that `entry` is, or waits behind, and what blocked that one.
    pub fn what_blocks(&self, entry: &QueueEntry) -> Option<(Ticket, Blocked)> {
        let line = self.lines.get(&entry.line)?;
        line.what_blocks(&entry.party, self.round)
    }

    /// About what those who are served before `entry` will use, if nobody else comes or leaves.
    pub fn ahead_of(&self, entry: &QueueEntry) -> Cost {
        let Some(line) = self.lines.get(&entry.line) else {
            return Cost::default();
        };
        let own = line.backlogs.get(&entry.party);
        let own = own.map(|it| it.before(entry.ticket)).unwrap_or_default();
        let mut ahead = own;
        for (party, backlog) in &line.backlogs {
            if party.class > entry.party.class {
                ahead.add(backlog.total);
            } else if party.class == entry.party.class && *party != entry.party {
                ahead.add(backlog.total.at_most(own));
            }
        }
        ahead
    }

    /// The first waiter of each line, with what ranks it among the others.
    pub fn heads(&self) -> impl Iterator<Item = (Rank, Ticket)> {
        self.lines.keys().filter_map(|&id| self.head(id))
    }

    /// The first waiter of a line that hasn't been passed over in this round.
    pub fn head(&self, id: LineId) -> Option<(Rank, Ticket)> {
        let line = self.lines.get(&id)?;
        line.turns.in_order().find_map(|party| {
            let backlog = line.backlogs.get(party)?;
            let is_due = backlog.passed_over_in(self.round).is_none();
            is_due.then_some((self.turns.rank(party)?, backlog.first()?))
        })
    }
}

impl WaitingLine {
    fn remove(&mut self, entry: &QueueEntry) {
        let Some(backlog) = self.backlogs.get_mut(&entry.party) else {
            return;
        };
        backlog.waiters.remove(&entry.ticket);
        backlog.total.subtract(entry.cost);
        if backlog.waiters.is_empty() {
            self.backlogs.remove(&entry.party);
            self.turns.leave(&entry.party);
        }
    }

    fn what_blocks(&self, party: &Party, round: u64) -> Option<(Ticket, Blocked)> {
        let backlog = self.backlogs.get(party)?;
        match backlog.passed_over_in(round) {
            Some(blocked) => Some((backlog.first()?, blocked)),
            None => self.blocked,
        }
    }

    fn note_scarcity(&mut self, cause: Cause) {
        let scarce = match cause {
            Cause::Rate { unit, .. } | Cause::Share { unit, .. } => {
                Some(unit).filter(|unit| *unit != Unit::Requests)
            }
            Cause::Concurrency { .. } | Cause::Interval(_) => None,
            _ => return,
        };
        if self.scarce != scarce {
            self.scarce = scarce;
            self.mean = None;
        }
    }

    /// Sizes are measured against the mean, so that charges stay comparable when the unit changes.
    fn charge_for(&mut self, cost: Cost) -> u64 {
        let Some(unit) = self.scarce else {
            return TURN;
        };
        let size = cost.of(unit).max(1) as f64;
        let mean = self.mean.get_or_insert_with(|| {
            let mut all = Cost::default();
            self.backlogs.values().for_each(|it| all.add(it.total));
            all.of(unit).max(1) as f64 / all.of(Unit::Requests).max(1) as f64
        });
        *mean += (size - *mean) / 64.0;
        (TURN as f64 * size / *mean).ceil() as u64
    }
}

impl Backlog {
    fn first(&self) -> Option<Ticket> {
        self.waiters.keys().next().copied()
    }

    fn passed_over_in(&self, round: u64) -> Option<Blocked> {
        let (when, blocked) = self.passed_over?;
        (when == round).then_some(blocked)
    }

    /// What the waiters before `ticket` will use. A request that has just come is the last, and
    /// costs no walk.
    fn before(&self, ticket: Ticket) -> Cost {
        if self.first() == Some(ticket) {
            return Cost::default();
        }
        let mut before = self.total;
        for (_, cost) in self.waiters.range(ticket..) {
            before.subtract(*cost);
        }
        before
    }
}
