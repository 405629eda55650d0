//! The id of a request.

use crate::limits::Time;

/// The id of a request that begins `now`.
pub fn new_request_id(now: Time) -> String {
    let millis = now.unix().as_millis();
    format!("req_{millis:012x}{:012x}", fastrand::u64(..1 << 48))
}
