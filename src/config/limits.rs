//! The limits that can be set on a provider, a model, a key or an account.

use std::time::Duration;

use jiff::tz::TimeZone;

/// `None` is no limit. No count is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_concurrent: Option<u64>,
    pub min_interval: Option<Duration>,
    pub rpm: Option<u64>,
    pub tpm: Option<u64>,
    pub rpd: Option<u64>,
    pub tpd: Option<u64>,
    pub rpmo: Option<u64>,
}

/// Days start at midnight in this zone, and months on their first day.
#[derive(Clone, Debug, PartialEq)]
pub struct Reset(pub TimeZone);
