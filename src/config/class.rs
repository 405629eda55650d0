//! How urgent a caller's requests are.

use serde::{Deserialize, Serialize};

/// Ordered from the least urgent to the most.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Batch,
    #[default]
    Normal,
    Interactive,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Batch, Self::Normal, Self::Interactive];

    pub fn name(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Normal => "normal",
            Self::Interactive => "interactive",
        }
    }

    /// The class with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let has_name = |class: &Self| class.name().eq_ignore_ascii_case(name.trim());
        Self::ALL.into_iter().find(has_name)
    }
}
