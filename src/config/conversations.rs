//! The `[conversations]` table.

use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error, IntoDeserializer};

use super::units::{lifetime, size};

#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConversationSettings {
    /// How long a record is kept after its conversation last went on. Zero if none is stored.
    #[serde(deserialize_with = "retention")]
    pub retention: Duration,
    /// The bytes that all clients' records may take in `data_dir`.
    #[serde(deserialize_with = "size")]
    pub max_disk: usize,
    /// The bytes that they may take on a fleet's server.
    #[serde(deserialize_with = "size")]
    pub max_fleet_memory: usize,
}

impl ConversationSettings {
    pub fn is_off(&self) -> bool {
        self.retention.is_zero()
    }
}

impl Default for ConversationSettings {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(30 * 24 * 3600),
            max_disk: 4 << 30,
            max_fleet_memory: 256 << 20,
        }
    }
}

fn retention<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(Duration::ZERO);
    }
    lifetime(text.into_deserializer()).map_err(|_: serde::de::value::Error| {
        Error::custom(r#"expected a duration such as "12h" or "30d", "forever" or "off""#)
    })
}
