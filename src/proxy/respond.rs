//! Writes to the client, in the client's format.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts as Head;
use http::{Method, StatusCode, Version};
use pingora::http::RequestHeader;
use pingora::protocols::http::HttpTask;
use pingora::protocols::http::ServerSession;
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use super::capture::CapturedMessage;
use super::record::Record;
use super::state::ReplySource;
use super::subrequest::blank_head;
use crate::wire::{ClientFormat, Fault, FaultKind, Writer};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const PROVIDER: HeaderName = HeaderName::from_static("x-keyweir-provider");
const KEY: HeaderName = HeaderName::from_static("x-keyweir-key");
const ATTEMPTS: HeaderName = HeaderName::from_static("x-keyweir-attempts");
const DROPPED: HeaderName = HeaderName::from_static("x-keyweir-dropped");
const ADJUSTED: HeaderName = HeaderName::from_static("x-keyweir-adjusted");
const PRIVATE_NETWORK: HeaderName = HeaderName::from_static("access-control-allow-private-network");
const BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
/// Room for these, and for the two that Pingora adds.
const USUAL_HEADERS: usize = 12;
const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// How much of a file is read at a time.
const FILE_PIECE: usize = 256 << 10;

/// A write that fails means that the client has gone. Later writes are then skipped.
pub struct Responder<'s> {
    pub session: &'s mut ServerSession,
    pub record: &'s mut Record,
    /// The web page that may read the reply.
    pub origin: Option<HeaderValue>,
    /// Until the head is written: where the reply comes from, and how many attempts that took.
    source: Option<(ReplySource, u32)>,
    format: &'static dyn ClientFormat,
    streaming: bool,
    gone: bool,
}

impl<'s> Responder<'s> {
    /// A client that takes no bytes for `patience` counts as gone.
    pub fn new(
        session: &'s mut ServerSession,
        format: &'static dyn ClientFormat,
        record: &'s mut Record,
        patience: Duration,
    ) -> Self {
        session.set_write_timeout(Some(patience));
        Self {
            session,
            record,
            origin: None,
            source: None,
            format,
            streaming: false,
            gone: false,
        }
    }

    pub fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming
    }

    pub fn is_gone(&self) -> bool {
        self.gone
    }

    /// Has the reply's head name its provider and key, if it has a `source`.
    pub fn name_source(&mut self, source: Option<ReplySource>, attempts: u32) {
        self.source = source.map(|source| (source, attempts));
    }

    pub fn keep_alive(&self) -> Bytes {
        Bytes::from_static(self.format.keep_alive().as_bytes())
    }

    /// Ends when the client leaves.
    pub async fn departure(&mut self) {
        _ = self.session.read_body_or_idle(true).await;
        self.leave();
    }

    fn leave(&mut self) {
        self.gone = true;
        self.session.set_keepalive(None);
    }

    pub async fn health(&mut self, problem: Option<&str>) -> Result<(), Fault> {
        self.record.quiet = true;
        if let Some(problem) = problem {
            return Err(Fault::new(FaultKind::Unavailable, problem));
        }
        self.whole(
            Bytes::from_static(b"ok\n"),
            Some(HeaderValue::from_static("text/plain")),
        )
        .await;
        Ok(())
    }

    /// Tells a browser that the page may send what it asks to.
    pub async fn preflight(&mut self) {
        self.record.quiet = true;
        let asked = self
            .head()
            .headers
            .get(header::ACCESS_CONTROL_REQUEST_HEADERS)
            .cloned();
        let mut head = self.begin(200, JSON);
        head.headers
            .extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
        add_text(
            &mut head,
            header::ACCESS_CONTROL_ALLOW_METHODS,
            "GET, POST, DELETE",
        );
        add_text(&mut head, header::ACCESS_CONTROL_MAX_AGE, "600");
        add_text(&mut head, PRIVATE_NETWORK, "true");
        self.write_whole(head, Bytes::new()).await;
    }

    /// A 200 with all of its body, which is JSON unless `content_type` says otherwise.
    pub async fn whole(&mut self, body: Bytes, content_type: Option<HeaderValue>) {
        let head = self.begin(200, content_type.unwrap_or(JSON));
        self.write_whole(head, body).await;
    }

    /// A 200 with the first `length` bytes of a file, a piece at a time.
    pub async fn file(&mut self, file: File, length: u64) {
        let mut head = self.begin(200, HeaderValue::from_static("application/octet-stream"));
        head.headers.insert(header::CONTENT_LENGTH, length.into());
        let head = HttpTask::Header(Box::new(head.into()), length == 0);
        self.write(vec![head]).await;
        let mut rest = file.take(length);
        while rest.limit() > 0 && !self.gone {
            let mut piece = BytesMut::with_capacity(FILE_PIECE);
            match rest.read_buf(&mut piece).await {
                Ok(1..) => {
                    let piece = HttpTask::Body(Some(piece.freeze()), rest.limit() == 0);
                    self.write(vec![piece]).await;
                }
                // The client finds the body shorter than stated.
                _ => self.leave(),
            }
        }
    }

    pub async fn refuse(&mut self, fault: &Fault) {
        let mut body = Writer::default();
        self.format.write_error(fault, &mut body);
        let mut head = self.begin(fault.status(), JSON);
        advise(&mut head, fault);
        self.record.note_fault(fault);
        self.write_whole(head, body.take()).await;
    }

    /// Sends part of a stream, after its head if that is still due.
    pub async fn stream(&mut self, bytes: Bytes, end: bool) {
        if !std::mem::replace(&mut self.streaming, true) {
            let head = self.begin_stream();
            self.capture(|reply| reply.begin(head.status, &head.headers));
            self.write(vec![HttpTask::Header(Box::new(head.into()), false)])
                .await;
            // An agent's headers take kilobytes, and nothing reads them again.
            blank_head(self.session.req_header_mut());
        }
        self.capture(|reply| reply.add(&bytes));
        if !self.gone && self.session.write_response_body(bytes, end).await.is_err() {
            self.leave();
        }
    }

    fn begin_stream(&mut self) -> Head {
        let mut head = self.begin(200, HeaderValue::from_static(self.format.stream_type()));
        head.headers
            .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        // Keeps an nginx in front from buffering the stream.
        head.headers
            .insert(BUFFERING, HeaderValue::from_static("no"));
        if self.head().version == Version::HTTP_11 {
            head.headers.insert(
                header::TRANSFER_ENCODING,
                HeaderValue::from_static("chunked"),
            );
        }
        head
    }

    fn begin(&mut self, status: u16, content_type: HeaderValue) -> Head {
        self.record.status = status;
        let (mut head, ()) = http::Response::new(()).into_parts();
        head.status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        head.headers.reserve(USUAL_HEADERS);
        head.headers.insert(header::CONTENT_TYPE, content_type);
        add_text(&mut head, REQUEST_ID, &self.record.id);
        self.record
            .add_reply_headers(&mut head.headers, !self.streaming);
        if let Some(origin) = &self.origin {
            head.headers
                .insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            add_text(&mut head, header::ACCESS_CONTROL_EXPOSE_HEADERS, "*");
            add_text(&mut head, header::VARY, "origin");
        }
        if let Some((source, attempts)) = self.source.take() {
            add_text(&mut head, PROVIDER, &source.target.provider.name);
            add_text(&mut head, KEY, &source.key.name);
            head.headers.insert(ATTEMPTS, attempts.into());
            if let Some(dropped) = &source.dropped {
                add_text(&mut head, DROPPED, dropped);
            }
            if let Some(adjusted) = &source.adjusted {
                add_text(&mut head, ADJUSTED, adjusted);
            }
        }
        head
    }

    async fn write_whole(&mut self, mut head: Head, body: Bytes) {
        head.headers
            .insert(header::CONTENT_LENGTH, body.len().into());
        self.capture(|reply| reply.begin(head.status, &head.headers));
        self.capture(|reply| reply.add(&body));
        let body = (self.head().method != Method::HEAD).then_some(body);
        self.write(vec![
            HttpTask::Header(Box::new(head.into()), false),
            HttpTask::Body(body, true),
        ])
        .await;
        if self.gone && self.record.status == 200 {
            self.record.note_departure();
        }
    }

    fn capture(&self, change: impl FnOnce(&mut CapturedMessage)) {
        if let Some(capture) = &self.record.capture {
            change(&mut capture.transcript().reply);
        }
    }

    async fn write(&mut self, tasks: Vec<HttpTask>) {
        // Boxed, so that an open stream keeps no room for it.
        if self.gone
            || Box::pin(self.session.response_duplex_vec(tasks))
                .await
                .is_err()
        {
            self.leave();
        }
    }
}

fn add_text(head: &mut Head, name: HeaderName, text: &str) {
    if let Ok(value) = HeaderValue::from_str(text) {
        head.headers.insert(name, value);
    }
}

/// Adds what tells a client's SDK whether, and when, to try again.
fn advise(head: &mut Head, fault: &Fault) {
    // Codex gives up on a 429 that names no time.
    let wait = fault
        .retry_after
        .or((fault.kind == FaultKind::RateLimited).then_some(Duration::ZERO));
    if let Some(wait) = wait {
        head.headers.insert(
            header::RETRY_AFTER,
            (wait.as_secs_f64().ceil() as u64).max(1).into(),
        );
    }
    if fault.permanent {
        add_text(head, SHOULD_RETRY, "false");
    }
    match fault.kind {
        FaultKind::Unauthenticated => {
            add_text(head, header::WWW_AUTHENTICATE, r#"Bearer realm="keyweir""#)
        }
        FaultKind::MethodNotAllowed => add_text(head, header::ALLOW, "POST"),
        _ => {}
    }
}
