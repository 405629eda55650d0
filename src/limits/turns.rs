//! Whose turn it is among the parties that wait.
//!
//! A higher class goes first. Within a class this is start-time fair queueing: a party that is served
//! moves back by what it was charged, and a newcomer starts at the front.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::config::Class;

/// The charge for a call of average size.
pub const TURN: u64 = 1024;
/// After so many calls of higher classes in a row, a class that waits has a turn.
const MOST_PASSED: u32 = 19;

/// One client's requests of one class.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Party {
    pub client: Arc<str>,
    pub class: Class,
}

/// Orders the parties of one [`Turns`]. The lowest goes first.
pub type Rank = (usize, Position);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    start: u64,
    standing: Standing,
    sequence: u64,
}

/// Decides between parties that have been charged alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    PutBack,
    New,
    Served,
}

#[derive(Debug, Default)]
pub struct Turns {
    /// By class, from the lowest.
    classes: [ClassTurns; Class::ALL.len()],
    sequence: u64,
}

#[derive(Debug, Default)]
struct ClassTurns {
    /// The start of the first party, when a party was last served.
    front: u64,
    waiting: BTreeMap<Position, Party>,
    /// Also of parties that have left, while they are behind the front. Otherwise one that sends its
    /// requests one at a time would be a newcomer each time.
    positions: HashMap<Arc<str>, Position>,
    /// Calls of higher classes since this one had a turn.
    passed: u32,
}

impl Turns {
    /// Adds a party that isn't waiting yet.
    pub fn join(&mut self, party: &Party) {
        let class = &self.classes[party.class as usize];
        let front = class.front;
        match class.positions.get(&party.client) {
            Some(known) if known.start >= front => {
                self.place(party, known.start, Standing::Served);
            }
            _ => self.place(party, front, Standing::New),
        }
    }

    /// Gives the next turn to a party that was served in vain.
    pub fn put_back(&mut self, party: &Party) {
        let front = self.classes[party.class as usize].front;
        self.place(party, front, Standing::PutBack);
    }

    pub fn charge(&mut self, party: &Party, charge: u64) {
        let (lower, others) = self.classes.split_at_mut(party.class as usize);
        for class in lower.iter_mut().filter(|class| !class.waiting.is_empty()) {
            class.passed = class.passed.saturating_add(1);
        }
        let Some(class) = others.first_mut() else {
            return;
        };
        class.passed = 0;
        class.advance_front();
        if let Some(position) = class.positions.get(&party.client) {
            let start = position.start.saturating_add(charge);
            self.place(party, start, Standing::Served);
        }
    }

    /// The party has no request left waiting.
    pub fn leave(&mut self, party: &Party) {
        let class = &mut self.classes[party.class as usize];
        if let Some(position) = class.positions.get(&party.client) {
            class.waiting.remove(position);
        }
        if class.waiting.is_empty() {
            class.passed = 0;
        }
    }

    pub fn rank(&self, party: &Party) -> Option<Rank> {
        let class = &self.classes[party.class as usize];
        let position = *class.positions.get(&party.client)?;
        Some((self.precedence(party.class), position))
    }

    pub fn in_order(&self) -> impl Iterator<Item = &Party> {
        let mut classes = Class::ALL;
        classes.sort_by_key(|class| self.precedence(*class));
        classes
            .into_iter()
            .flat_map(|class| self.classes[class as usize].waiting.values())
    }

    /// Classes that are overdue come first, and then the others. Both go from the highest.
    fn precedence(&self, class: Class) -> usize {
        let from_highest = Class::Interactive as usize - class as usize;
        if self.classes[class as usize].passed >= MOST_PASSED {
            from_highest
        } else {
            from_highest + Class::ALL.len()
        }
    }

    fn place(&mut self, party: &Party, start: u64, standing: Standing) {
        self.sequence += 1;
        let position = Position {
            start,
            standing,
            sequence: self.sequence,
        };
        let class = &mut self.classes[party.class as usize];
        if let Some(old) = class.positions.insert(party.client.clone(), position) {
            class.waiting.remove(&old);
        }
        class.waiting.insert(position, party.clone());
    }
}

impl ClassTurns {
    fn advance_front(&mut self) {
        let first = self.waiting.keys().next().map_or(0, |first| first.start);
        if first <= self.front {
            return;
        }
        self.front = first;
        if self.positions.len() > 2 * self.waiting.len() {
            self.positions.retain(|_, position| position.start >= first);
        }
    }
}
