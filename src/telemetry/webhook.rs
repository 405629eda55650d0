//! The alerts that wait for the webhook, and how they are posted.

use std::collections::VecDeque;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request};
use serde_json::json;

use crate::config::{Config, Url};
use crate::limits::{Time, doubled};
use crate::providers::{HttpLimits, Upstream};

const MOST_WAITING: usize = 200;
const MOST_IN_MESSAGE: usize = 20;
/// In characters.
const LONGEST_ALERT: usize = 500;
const TRIES: u32 = 15;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const POST: HttpLimits = HttpLimits {
    bytes: 64 << 10,
    time: Duration::from_secs(10),
};

#[derive(Default)]
pub struct Outbox {
    /// Each alert's id and text.
    alerts: VecDeque<(u64, String)>,
    failures: u32,
    next_try: Time,
}

impl Outbox {
    pub fn is_full(&self) -> bool {
        self.alerts.len() >= MOST_WAITING
    }

    pub fn holds(&self, id: u64) -> bool {
        self.alerts.iter().any(|(waiting, _)| *waiting == id)
    }

    pub fn add(&mut self, id: u64, text: &str) {
        self.alerts.push_back((id, as_plain_text(text)));
    }

    /// Posts one message, if one is due.
    pub async fn post(&mut self, webhook: &Url, upstream: &Upstream, config: &Config, now: Time) {
        if self.alerts.is_empty() || now < self.next_try {
            return;
        }
        let alerts = self.alerts.iter().take(MOST_IN_MESSAGE);
        let lines: Vec<_> = alerts.map(|(_, text)| format!("keyweir: {text}")).collect();
        let body = json!({ "text": lines.join("\n"), "mrkdwn": false, "unfurl_links": false });
        let mut request = Request::new(body.to_string().into());
        *request.method_mut() = Method::POST;
        let json = HeaderValue::from_static("application/json");
        request.headers_mut().insert(CONTENT_TYPE, json);
        let reply = upstream.send(webhook, request, config, POST).await;
        let status = reply.map(|reply| reply.status);
        let may_pass = matches!(status, Err(_) | Ok(408 | 429 | 500..));
        if may_pass && self.failures + 1 < TRIES {
            self.next_try = now + doubled(FIRST_PAUSE, self.failures, LONGEST_PAUSE);
            self.failures += 1;
            return;
        }
        if !matches!(status, Ok(200..300)) {
            let error = status.map_or_else(
                |error| error,
                |status| format!("the webhook answered {status}"),
            );
            tracing::warn!(
                error,
                alerts = lines.len(),
                "alerts can't be sent, and are dropped"
            );
        }
        self.alerts.drain(..lines.len());
        self.failures = 0;
    }
}

/// A caller chooses a model's name, which must not mention a channel, make a link or start a line.
fn as_plain_text(text: &str) -> String {
    let mut plain = String::new();
    for c in text.chars().take(LONGEST_ALERT) {
        match c {
            '&' => plain.push_str("&amp;"),
            '<' => plain.push_str("&lt;"),
            '>' => plain.push_str("&gt;"),
            // Other chat services take a bare `@channel` for a mention. A zero-width space ends it.
            '@' => plain.push_str("@\u{200B}"),
            c if c.is_control() => plain.push(' '),
            c => plain.push(c),
        }
    }
    plain
}
