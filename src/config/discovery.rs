//! Where the facts about models come from, besides the config.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::units::period;
use super::{Glob, Url};

/// A provider's `discovery` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiscoveryPolicy {
    pub enabled: bool,
    /// The models that are offered. An empty list allows all.
    allow: Vec<Glob>,
    ignore: Vec<Glob>,
    /// Exceptions to `ignore`.
    keep: Vec<Glob>,
    #[serde(deserialize_with = "period")]
    pub refresh: Duration,
}

impl Default for DiscoveryPolicy {
    fn default() -> Self {
        let refresh = Duration::from_secs(3600);
        Self {
            enabled: true,
            allow: Vec::new(),
            ignore: Vec::new(),
            keep: Vec::new(),
            refresh,
        }
    }
}

impl DiscoveryPolicy {
    /// Whether a discovered model is listed, and answers to its bare name.
    pub fn offers(&self, model: &str) -> bool {
        let is_in = |globs: &[Glob]| globs.iter().any(|glob| glob.matches(model));
        let is_ignored = is_in(&self.ignore) && !is_in(&self.keep);
        (self.allow.is_empty() || is_in(&self.allow)) && !is_ignored
    }
}

#[derive(Debug)]
pub struct Catalog {
    pub source: CatalogSource,
    pub refresh: Duration,
}

#[derive(Debug)]
pub enum CatalogSource {
    File(PathBuf),
    Url(Url),
}

/// Tells sources apart. A URL may hold a secret, so this is not for logs.
impl fmt::Display for CatalogSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => write!(f, "{}{}", url.origin.authority, url.target()),
        }
    }
}
