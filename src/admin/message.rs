//! A request that has been read whole, and a reply to it.

use std::fmt::Display;

use bytes::Bytes;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use pingora::http::RequestHeader;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

/// Either way it is sent; a refusal just ends the work early.
pub type Answer = Result<Reply, Reply>;

pub struct Request {
    pub head: RequestHeader,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// A parameter of the query, read by `parse`. Without it, `default` is read.
    pub fn parameter<T, E: Display>(
        &self,
        name: &str,
        default: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Reply> {
        let pairs = self.head.uri.query().unwrap_or_default().split('&');
        let given = pairs.filter_map(|pair| pair.split_once('=')).find(|(key, _)| *key == name);
        let text = given.map(|(_, text)| text).filter(|text| !text.is_empty()).unwrap_or(default);
        parse(&percent_decode_str(text).decode_utf8_lossy())
            .map_err(|error| Reply::error(400, format!("{name}: {error}")))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Reply> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Reply::error(400, format!("the body isn't the JSON that this route takes: {error}"))
        })
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl Reply {
    pub fn new(content_type: &str, body: impl Into<Bytes>) -> Self {
        let headers = vec![("content-type", content_type.to_owned())];
        Self { status: 200, headers, body: body.into() }
    }

    pub fn json(value: &impl Serialize) -> Self {
        match serde_json::to_vec(value) {
            Ok(body) => Self::new("application/json", body),
            Err(error) => Self::error(500, error),
        }
    }

    pub fn done() -> Self {
        Self::json(&json!({"ok": true}))
    }

    pub fn error(status: u16, message: impl Display) -> Self {
        let reason = StatusCode::from_u16(status).ok().and_then(|it| it.canonical_reason());
        let kind = reason.map(|reason| reason.to_lowercase().replace(' ', "_"));
        let error = json!({"type": kind, "message": message.to_string()});
        Self { status, ..Self::json(&json!({"error": error})) }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}
