//! The `[batches]` table.

use std::time::Duration;

use super::units::{lifetime, size, small_count};

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BatchSettings {
    /// The bytes that all clients' files may take together.
    #[serde(deserialize_with = "size")]
    pub max_disk: usize,
    #[serde(deserialize_with = "size")]
    pub max_disk_per_client: usize,
    /// How long a file, or the record of a batch that has ended, is kept.
    #[serde(deserialize_with = "lifetime")]
    pub retention: Duration,
    /// The most lines that one batch has under way.
    #[serde(deserialize_with = "small_count")]
    pub concurrency: u32,
}

impl Default for BatchSettings {
    fn default() -> Self {
        Self {
            max_disk: 10 << 30,
            max_disk_per_client: 4 << 30,
            retention: Duration::from_secs(30 * 24 * 3600),
            concurrency: 128,
        }
    }
}
