//! The id by which a provider knows a call, and which its support asks for.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::classify::scrub;
use crate::providers::UpstreamRequest;

const LONGEST_ID: usize = 128;
/// The first that a reply has counts.
static HEADERS: [HeaderName; 7] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("x-amzn-requestid"),
    HeaderName::from_static("apim-request-id"),
    HeaderName::from_static("mistral-correlation-id"),
    HeaderName::from_static("x-generation-id"),
    HeaderName::from_static("x-ds-trace-id"),
];

/// `None` unless the reply has an id that is short and plain, and holds no secret.
pub fn read(reply: &HeaderMap, call: &UpstreamRequest) -> Option<Arc<str>> {
    let id = HEADERS.iter().find_map(|name| reply.get(name))?;
    let id = id.to_str().ok()?.trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=/+".contains(&byte);
    let is_id = (1..=LONGEST_ID).contains(&id.len()) && id.bytes().all(is_plain);
    (is_id && scrub(&call.provider, &call.key, id) == id).then(|| id.into())
}
