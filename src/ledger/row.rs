//! What the ledger knows of one request. Never a prompt or a secret.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Used;
use super::period::rfc3339;
use crate::limits::Time;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// When it ended.
    #[serde(serialize_with = "rfc3339")]
    pub time: Time,
    pub request_id: String,
    pub client: Option<Arc<str>>,
    pub purpose: Option<Arc<str>>,
    pub route: Option<Arc<str>>,
    /// Of the last attempt, like `model` and `key`.
    pub provider: Option<Arc<str>>,
    pub model: Option<Arc<str>>,
    pub key: Option<Arc<str>>,
    pub status: u16,
    pub attempts: u32,
    /// By all attempts together.
    #[serde(flatten)]
    pub used: Used,
    /// Some of `used` wasn't reported.
    pub estimated: bool,
    pub queued_ms: u32,
    pub first_token_ms: Option<u32>,
    pub duration_ms: u32,
    pub error: Option<String>,
    pub attempt_log: Vec<AttemptRow>,
    pub team: Option<Arc<str>>,
    /// The end user that the request names.
    pub user: Option<Arc<str>>,
    /// From `x-keyweir-tags`: sorted, and without repeats.
    pub tags: Vec<Arc<str>>,
    /// The model that the provider says answered.
    pub served_model: Option<Arc<str>>,
    /// Of the last attempt.
    pub provider_request_id: Option<Arc<str>>,
    pub waited_for: Vec<WaitRow>,
    /// Where the price behind `cost_usd` came from.
    pub cost_source: Option<Cow<'static, str>>,
}

/// A time for which one limit held a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitRow {
    /// As the config names it, such as `rpm` or `max_concurrent`.
    pub limit: Cow<'static, str>,
    /// Whose limit it is, such as `client nightly` or `provider groq`.
    pub scope: String,
    /// From the request's start.
    pub started_ms: u32,
    pub duration_ms: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptRow {
    pub provider: Arc<str>,
    pub model: Arc<str>,
    pub key: Arc<str>,
    pub verdict: Cow<'static, str>,
    /// From the request's start.
    pub started_ms: u32,
    pub duration_ms: u32,
    /// Left out if it used nothing, or is the request's only attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used: Option<Used>,
    /// The provider's HTTP status, if it sent one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_request_id: Option<Arc<str>>,
}

impl Row {
    /// The status of a request whose client left before its end, as nginx has it.
    pub const CLIENT_LEFT: u16 = 499;

    /// A provider has answered it. A model list succeeds without one, and doesn't count.
    pub(super) fn was_answered(&self) -> bool {
        self.status < 400 && self.provider.is_some()
    }

    /// It used tokens, and none of them has a price.
    pub fn is_unpriced(&self) -> bool {
        self.used.is_unpriced()
    }

    /// Where the last attempt went.
    pub(super) fn target(&self) -> Target<'_> {
        let named = || Target {
            provider: self.provider.as_deref().unwrap_or_default(),
            model: self.model.as_deref().unwrap_or_default(),
            key: self.key.as_deref().unwrap_or_default(),
        };
        self.attempt_log
            .last()
            .map_or_else(named, AttemptRow::target)
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = (Target<'_>, &Used)> {
        shares(self.target(), &self.used, &self.attempt_log)
    }
}

impl AttemptRow {
    fn target(&self) -> Target<'_> {
        Target {
            provider: &self.provider,
            model: &self.model,
            key: &self.key,
        }
    }
}

/// Where an attempt went. The names are empty for a request that made none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Target<'a> {
    pub provider: &'a str,
    pub model: &'a str,
    pub key: &'a str,
}

/// Divides what a request used among its targets: a cut answer and its continuation may have two
/// providers. If no attempt states its own use, the `whole` is that of the `last` target.
pub(super) fn shares<'a>(
    last: Target<'a>,
    whole: &'a Used,
    attempts: &'a [AttemptRow],
) -> impl Iterator<Item = (Target<'a>, &'a Used)> {
    let stated = attempts
        .iter()
        .filter_map(|attempt| Some((attempt.target(), attempt.used.as_ref()?)));
    let is_undivided = attempts.iter().all(|attempt| attempt.used.is_none());
    stated.chain(is_undivided.then_some((last, whole)))
}

pub(super) fn is_error(status: u16) -> bool {
    status >= 400 && status != Row::CLIENT_LEFT
}

pub fn millis(span: Duration) -> u32 {
    u32::try_from(span.as_millis()).unwrap_or(u32::MAX)
}
