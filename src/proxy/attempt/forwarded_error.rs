//! Tells an error from an answer, in the 200 to a call that isn't translated.

use http::{HeaderMap, header};
use memchr::memmem;
use serde_json::{Map, Value};

/// An answer goes to the client untouched, but an error may quote the key, and must be scrubbed.
pub fn is_error(headers: &HeaderMap, body: &[u8], takes_plain_text: bool) -> bool {
    if !matches!(body.trim_ascii_start().first(), Some(b'{' | b'[')) {
        // These routes answer in JSON, audio or events, and in plain text only if asked to.
        let kind = headers
            .get(header::CONTENT_TYPE)
            .map_or(&[][..], |kind| kind.as_bytes());
        return kind.starts_with(b"text/html")
            || (kind.starts_with(b"text/plain") && !takes_plain_text);
    }
    // Spares a list of embeddings the parser.
    let names = [&b"\"error\""[..], b"\"message\"", b"\"detail\""];
    if !names.iter().any(|name| memmem::find(body, name).is_some()) {
        return false;
    }
    let Ok(reply) = serde_json::from_slice::<Map<_, _>>(body) else {
        return false;
    };
    let says = |name: &str| match reply.get(name) {
        Some(Value::String(text)) => !text.is_empty(),
        Some(Value::Object(fields)) => !fields.is_empty(),
        _ => false,
    };
    let has_results = reply.values().any(Value::is_array);
    says("error") || (!has_results && (says("message") || says("detail")))
}
