//! Token counts, in one convention for every format.

/// What a call used. `input` includes both cache counts, and `output` includes `reasoning`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cached: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl Usage {
    pub const NONE: Self = Self {
        input: 0,
        cached: 0,
        cache_write: 0,
        output: 0,
        reasoning: 0,
    };

    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }

    /// The input that was neither read from a cache nor written to one.
    pub fn uncached(&self) -> u64 {
        self.input
            .saturating_sub(self.cached)
            .saturating_sub(self.cache_write)
    }

    /// The usage of two calls together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
        }
    }
}
