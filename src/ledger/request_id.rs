//! The id of a request.

use crate::limits::Time;

/// The id of a request that begins `now`.
pub fn new_request_id(now: Time) -> String {
    let millis = now.unix().as_millis();
    format!("req_{millis:012x}{:012x}", fastrand::u64(..1 << 48))
}

/// When the request began, in Unix milliseconds. A random id gives a random time.
pub(super) fn start_of(request_id: &str) -> Option<i64> {
    let digits = request_id.strip_prefix("req_")?.get(..12)?;
    i64::from_str_radix(digits, 16).ok()
}
