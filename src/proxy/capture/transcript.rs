//! What was said for one request, and how it is shown without its secrets.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use pingora::http::RequestHeader;
use serde_json::{Map, Value, json};

use crate::classify::scrub;
use crate::config::{Config, Key, Provider};
use crate::providers::UpstreamRequest;
use crate::wire::{hide_response_ids, query_parameter};

const REDACTED: &str = "[redacted]";
/// No more of a body is kept.
const MOST_BYTES: usize = 16 << 20;
/// Anything shorter is a placeholder, which may well be a word of the prompt.
const SHORTEST_SECRET: usize = 8;
/// Any header may hold a secret, so values are shown only if the name has one of these in it.
const SHOWN: [&str; 10] = [
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-",
    "ratelimit",
    "request-id",
    "retry",
    "transfer-encoding",
    "user-agent",
    "x-keyweir-",
];
/// A header with one of these in its name holds a secret, which a body may quote.
const SECRET: [&str; 3] = ["authorization", "api-key", "security-token"];

pub struct Transcript {
    config: Arc<Config>,
    /// The keys and tokens that were sent, by the client or to a provider.
    presented: Vec<String>,
    request: CapturedMessage,
    pub reply: CapturedMessage,
    attempts: Vec<CapturedCall>,
}

struct CapturedCall {
    provider: Arc<Provider>,
    key: Arc<Key>,
    request: CapturedMessage,
    reply: CapturedMessage,
}

#[derive(Default)]
pub struct CapturedMessage {
    /// The method and the path, or the status. Empty if there was no such message.
    line: String,
    headers: HeaderMap,
    body: Vec<u8>,
    truncated: bool,
}

impl CapturedMessage {
    /// Without the query, where a key may be.
    fn request(head: &RequestHeader, body: &[u8]) -> Self {
        let line = format!("{} {}", head.method, head.uri.path());
        let mut message = Self {
            line,
            headers: head.headers.clone(),
            ..Self::default()
        };
        message.add(body);
        message
    }

    pub fn begin(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.line = status.to_string();
        self.headers = headers.clone();
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let room = MOST_BYTES - self.body.len();
        self.truncated |= bytes.len() > room;
        self.body.extend(bytes.iter().take(room));
    }

    fn to_json(&self, clean: &impl Fn(&[u8]) -> String) -> Value {
        if self.line.is_empty() {
            return Value::Null;
        }
        let headers = self.headers.keys().map(|name| {
            let values = self.headers.get_all(name).iter().map(|value| {
                let is_shown = SHOWN.iter().any(|part| name.as_str().contains(part));
                if is_shown {
                    clean(value.as_bytes())
                } else {
                    REDACTED.into()
                }
            });
            (
                name.to_string(),
                values.collect::<Vec<_>>().join(", ").into(),
            )
        });
        json!({
            "line": clean(self.line.as_bytes()),
            "headers": headers.collect::<Map<_, _>>(),
            "body": clean(&self.body),
            "truncated": self.truncated,
        })
    }
}

impl Transcript {
    pub fn new(config: Arc<Config>, head: &RequestHeader, body: &[u8]) -> Self {
        let in_query = query_parameter(head.uri.query(), "key");
        let presented = credentials(&head.headers).chain(in_query).collect();
        Self {
            config,
            presented,
            request: CapturedMessage::request(head, body),
            reply: CapturedMessage::default(),
            attempts: Vec::new(),
        }
    }

    /// Notes a call as it is sent.
    pub fn add_call(&mut self, call: &UpstreamRequest, head: &RequestHeader) {
        self.presented.extend(credentials(&head.headers));
        self.attempts.push(CapturedCall {
            provider: call.provider.clone(),
            key: call.key.clone(),
            request: CapturedMessage::request(head, &call.body),
            reply: CapturedMessage::default(),
        });
    }

    /// Changes the reply to the last call.
    pub fn edit_provider_reply(&mut self, change: impl FnOnce(&mut CapturedMessage)) {
        if let Some(attempt) = self.attempts.last_mut() {
            change(&mut attempt.reply);
        }
    }

    pub fn to_json(&self, id: &str) -> Value {
        let clean = |bytes: &[u8]| {
            self.clean(hide_response_ids(&String::from_utf8_lossy(bytes)).into_owned())
        };
        let attempts = self.attempts.iter().map(|call| {
            json!({
                "provider": call.provider.name,
                "key": call.key.name,
                "request": call.request.to_json(&clean),
                "reply": call.reply.to_json(&clean),
            })
        });
        json!({
            "request_id": id,
            "request": self.request.to_json(&clean),
            "attempts": attempts.collect::<Value>(),
            "reply": self.reply.to_json(&clean),
        })
    }

    /// A prompt may quote any key, as when an agent has read a `.env`. Those that were used may
    /// also come back escaped or masked.
    fn clean(&self, text: String) -> String {
        let keys = self
            .config
            .providers
            .iter()
            .flat_map(|provider| &provider.keys);
        let configured = keys.flat_map(|key| key.secrets());
        let secrets = configured.chain(self.presented.iter().map(String::as_str));
        let text = secrets
            .filter(|it| it.len() >= SHORTEST_SECRET)
            .fold(text, |text, secret| {
                if text.contains(secret) {
                    text.replace(secret, REDACTED)
                } else {
                    text
                }
            });
        self.attempts
            .iter()
            .fold(text, |text, it| scrub(&it.provider, &it.key, &text))
    }
}

fn credentials(headers: &HeaderMap) -> impl Iterator<Item = String> {
    let secret = headers
        .iter()
        .filter(|(name, _)| SECRET.iter().any(|it| name.as_str().contains(it)));
    secret.filter_map(|(_, value)| Some(value.to_str().ok()?.split_whitespace().last()?.to_owned()))
}
