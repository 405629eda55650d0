//! A request that has been read whole, and a reply to it.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use http::StatusCode;
use pingora::http::RequestHeader;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::wire::{query_parameter, query_parameters};

/// Either way it is sent; a refusal just ends the work early.
pub type AdminResult = Result<AdminReply, AdminReply>;

pub struct AdminRequest {
    pub head: RequestHeader,
    pub body: Vec<u8>,
}

impl AdminRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// Refuses a parameter that would be ignored, since a mistyped filter would return everything.
    pub fn check_parameters(&self, known: &[&str]) -> Result<(), AdminReply> {
        let mut seen = Vec::new();
        for (name, _) in query_parameters(self.head.uri.query()) {
            if !known.contains(&&*name) {
                let known = if known.is_empty() {
                    "none".into()
                } else {
                    known.join(", ")
                };
                let problem = format!("unknown parameter {name:?}; this route takes: {known}");
                return Err(AdminReply::error(400, problem));
            }
            if seen.contains(&name) {
                return Err(AdminReply::error(
                    400,
                    format!("{name}: it is given twice; give it once"),
                ));
            }
            seen.push(name);
        }
        Ok(())
    }

    /// A parameter of the query, read by `parse`. Without it, `default` is read.
    pub fn parameter<T, E: Display>(
        &self,
        name: &str,
        default: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, AdminReply> {
        let given = query_parameter(self.head.uri.query(), name);
        parse(given.as_deref().unwrap_or(default))
            .map_err(|error| AdminReply::error(400, format!("{name}: {error}")))
    }

    /// A parameter of the query that has no default.
    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, AdminReply> {
        let given = query_parameter(self.head.uri.query(), name);
        given
            .map(|_| self.parameter(name, "", str::parse))
            .transpose()
    }

    /// A parameter that holds a name. Here a plus is a space, as in a form; in a time it is a sign.
    pub fn name(&self, parameter: &str) -> Option<String> {
        let mut all = form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        all.find_map(|(key, value)| (key == parameter).then(|| value.into_owned()))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, AdminReply> {
        serde_json::from_slice(&self.body).map_err(|error| {
            AdminReply::error(
                400,
                format!("the body isn't the JSON that this route takes: {error}"),
            )
        })
    }
}

pub struct AdminReply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

impl AdminReply {
    pub fn new(content_type: &str, body: impl Into<Bytes>) -> Self {
        let headers = vec![("content-type", content_type.to_owned())];
        Self {
            status: 200,
            headers,
            body: body.into(),
        }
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
        let reason = StatusCode::from_u16(status)
            .ok()
            .and_then(|it| it.canonical_reason());
        let kind = reason.map(|reason| reason.to_lowercase().replace(' ', "_"));
        let error = json!({"type": kind, "message": message.to_string()});
        Self {
            status,
            ..Self::json(&json!({"error": error}))
        }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}
