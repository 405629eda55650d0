//! How long each stage of a request may take.

use std::time::Duration;

use super::units::{period, wait};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(deserialize_with = "period")]
    pub connect: Duration,
    #[serde(deserialize_with = "wait")]
    pub queue: Duration,
    /// In place of `queue`, for the `batch` class and for a stream that has its 200.
    #[serde(deserialize_with = "wait")]
    pub long_queue: Duration,
    /// The time from sending to a stream's first content. A route's last target gets `reply` instead.
    #[serde(deserialize_with = "period")]
    pub first_event: Duration,
    #[serde(deserialize_with = "period")]
    pub reply: Duration,
    #[serde(deserialize_with = "period")]
    pub idle: Duration,
    #[serde(deserialize_with = "wait")]
    pub hold: Duration,
    #[serde(deserialize_with = "period")]
    pub ping: Duration,
    #[serde(deserialize_with = "wait")]
    pub drain: Duration,
    /// How long requests are still taken after SIGTERM, so that a balancer can stop sending them.
    #[serde(deserialize_with = "wait")]
    pub drain_delay: Duration,
    /// How long an unused connection to a provider is kept.
    #[serde(deserialize_with = "period")]
    pub pool_idle: Duration,
    /// How long a client may take to send a request's body.
    #[serde(deserialize_with = "period")]
    pub request: Duration,
    /// How long a client's unused connection is kept.
    #[serde(deserialize_with = "period")]
    pub client_idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            queue: Duration::from_secs(120),
            long_queue: Duration::from_secs(2 * 3600),
            first_event: Duration::from_secs(120),
            reply: Duration::from_secs(600),
            idle: Duration::from_secs(120),
            hold: Duration::from_secs(55),
            ping: Duration::from_secs(15),
            drain: Duration::from_secs(600),
            drain_delay: Duration::ZERO,
            // Under the minute after which most servers close an idle connection.
            pool_idle: Duration::from_secs(55),
            request: Duration::from_secs(300),
            // Over the ten minutes for which some load balancers count on a connection.
            client_idle: Duration::from_secs(900),
        }
    }
}
