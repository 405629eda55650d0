//! A route: a name, the targets that it stands for, and how one of them is chosen.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::units::count;
use super::{Glob, Provider};

#[derive(Debug)]
pub struct Route {
    pub name: Glob,
    /// Never empty.
    pub targets: Vec<RouteTarget>,
    pub policy: RoutePolicy,
}

#[derive(Clone, Copy, Debug)]
pub struct RoutePolicy {
    pub patience: Duration,
    pub max_attempts: u32,
    pub resume: bool,
    /// The targets give the same vectors, although their models have different names.
    pub same_embeddings: bool,
    pub strategy: Strategy,
}

impl Default for RoutePolicy {
    fn default() -> Self {
        Self {
            patience: Duration::from_secs(3),
            max_attempts: 8,
            resume: false,
            same_embeddings: false,
            strategy: Strategy::Ordered,
        }
    }
}

#[derive(Clone, Debug)]
pub struct RouteTarget {
    pub provider: Arc<Provider>,
    /// A `*` in it stands for the name that the client asked for.
    pub model: Arc<str>,
    /// Neighbours that both have a weight are equals, and share the traffic in that proportion.
    pub weight: Option<u32>,
    pub when: When,
}

/// The order in which a route's targets are tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Ordered,
    Cheapest,
    Fastest,
}

/// Which requests a target takes. All that is set must hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    pub images: Option<bool>,
    pub tools: Option<bool>,
    pub reasoning: Option<bool>,
    #[serde(deserialize_with = "count")]
    pub min_prompt_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    pub max_prompt_tokens: Option<u64>,
}

/// As the rest of "requests with …". Empty if it takes all.
impl fmt::Display for When {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let features = [
            (self.images, "images"),
            (self.tools, "tools"),
            (self.reasoning, "reasoning"),
        ];
        let features = features.into_iter().filter_map(|(wanted, name)| {
            Some(if wanted? {
                name.to_owned()
            } else {
                format!("no {name}")
            })
        });
        let bounds = [
            (self.min_prompt_tokens, "least"),
            (self.max_prompt_tokens, "most"),
        ];
        let bounds = bounds
            .into_iter()
            .filter_map(|(tokens, side)| Some(format!("at {side} {} prompt tokens", tokens?)));
        out.write_str(&features.chain(bounds).collect::<Vec<_>>().join(" and "))
    }
}
