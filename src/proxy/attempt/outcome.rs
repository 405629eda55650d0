//! What an attempt returns to its supervisor.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;

use super::charge::Charge;
use crate::classify::Failure;
use crate::config::Key;
use crate::limits::Time;
use crate::pool::KeyPermit;
use crate::routing::ErrorDiagnosis;
use crate::wire::{Fault, Usage};

pub enum Outcome {
    /// The attempt was stopped while it waited for a permit.
    Abandoned,
    /// No target is left that could take the request in time.
    NoTarget(Box<Fault>),
    Called(Box<CallReport>),
}

/// How a call to a provider went.
pub struct CallReport {
    pub result: CallResult,
    /// Not yet settled: the failover does that, as it takes note of the result.
    pub permit: KeyPermit,
    /// `None` if the model never began.
    pub usage: Option<Usage>,
    /// The provider didn't report all of `usage`.
    pub is_estimate: bool,
    /// `usage` sums several runs of a model, so its input says nothing of the prompt's size.
    pub has_iterations: bool,
    /// `None` without `usage`, or without a price.
    pub charge: Option<Charge>,
    /// The provider's HTTP status, if it sent one.
    pub status: Option<u16>,
    pub served_model: Option<Arc<str>>,
    pub provider_request_id: Option<Arc<str>>,
    pub began: Time,
    pub first_content: Option<Time>,
}

pub enum CallResult {
    /// The output holds the rest of the reply.
    Answered,
    /// An answer without content, which is held back for one more attempt.
    Empty,
    /// The body and the content type of a forwarded call's reply. For a list of embeddings that is
    /// sent in parts, the body is empty until the last.
    Forwarded(Bytes, Option<HeaderValue>),
    /// A pooled connection was closed without a reply. The provider may have seen the request.
    StaleConnection,
    Failed(Box<CallFailure>),
}

pub struct CallFailure {
    pub failure: Failure,
    /// If the provider gave an error: what may be logged in place of its own words.
    pub error_summary: Option<String>,
    /// If that error may be about the request: what it says is wrong, and how to repair it.
    pub refusal: Option<ErrorDiagnosis>,
    /// The key whose access token got a 401. Tokens can be revoked early, so a new one may work.
    pub refused_token: Option<Arc<Key>>,
    /// The request was sent, and its connection then broke before a reply began.
    pub was_unanswered: bool,
}
