//! Which key each recent conversation was last sent with, so that its prompt cache stays warm.

use std::collections::HashMap;

/// At least so many of the latest conversations are remembered, and at most twice as many.
const GENERATION: usize = 16_384;

#[derive(Debug, Default)]
pub struct Affinity {
    young: HashMap<u64, usize>,
    old: HashMap<u64, usize>,
}

impl Affinity {
    pub fn key(&self, conversation: u64) -> Option<usize> {
        self.young.get(&conversation).or_else(|| self.old.get(&conversation)).copied()
    }

    pub fn remember(&mut self, conversation: u64, key: usize) {
        if self.young.len() >= GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        self.young.insert(conversation, key);
    }
}
