//! Writes to the client, in the client's format.

use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, Version};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::protocols::http::HttpTask;
use pingora::proxy::Session;

use super::record::Record;
use crate::wire::{ClientFormat, Fault, FaultKind, Writer};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const PROVIDER: HeaderName = HeaderName::from_static("x-keyweir-provider");
const KEY: HeaderName = HeaderName::from_static("x-keyweir-key");
const ATTEMPTS: HeaderName = HeaderName::from_static("x-keyweir-attempts");
const DROPPED: HeaderName = HeaderName::from_static("x-keyweir-dropped");
const BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// How long a refused client may go on sending. Closing on it sooner would reset the connection
/// before it has read the refusal.
const LINGER: Duration = Duration::from_secs(5);

/// A write that fails means that the client has gone. Later writes are then skipped.
pub struct Responder<'s> {
    pub session: &'s mut Session,
    pub record: &'s mut Record,
    format: &'static dyn ClientFormat,
    streaming: bool,
    gone: bool,
}

impl<'s> Responder<'s> {
    /// A client that takes no bytes for `patience` counts as gone.
    pub fn new(
        session: &'s mut Session,
        format: &'static dyn ClientFormat,
        record: &'s mut Record,
        patience: Duration,
    ) -> Self {
        session.set_write_timeout(Some(patience));
        Self { session, record, format, streaming: false, gone: false }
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

    pub async fn health(&mut self) -> Result<(), Fault> {
        self.record.quiet = true;
        self.whole(Bytes::from_static(b"ok\n"), Some(HeaderValue::from_static("text/plain"))).await;
        Ok(())
    }

    /// A 200 with all of its body, which is JSON unless `content_type` says otherwise.
    pub async fn whole(&mut self, body: Bytes, content_type: Option<HeaderValue>) {
        let head = self.begin(200, content_type.unwrap_or(JSON));
        self.write_whole(head, body).await;
    }

    pub async fn refuse(&mut self, fault: &Fault) {
        let mut body = Writer::default();
        self.format.write_error(fault, &mut body);
        let head = self.begin(fault.status(), JSON).and_then(|head| advise(head, fault));
        self.record.note_fault(fault);
        self.write_whole(head, body.take()).await;
        if !self.session.is_body_done() {
            _ = tokio::time::timeout(LINGER, self.session.drain_request_body()).await;
        }
    }

    /// Sends part of a stream, after its head if that is still due.
    pub async fn stream(&mut self, bytes: Bytes, end: bool) {
        if !std::mem::replace(&mut self.streaming, true) {
            let head = self.begin_stream();
            self.write(head.map(|head| vec![HttpTask::Header(Box::new(head), false)])).await;
        }
        if !self.gone
            && self.session.as_downstream_mut().write_response_body(bytes, end).await.is_err()
        {
            self.leave();
        }
    }

    fn begin_stream(&mut self) -> Result<ResponseHeader> {
        let mut head = self.begin(200, HeaderValue::from_static(self.format.stream_type()))?;
        head.insert_header(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"))?;
        // Keeps an nginx in front from buffering the stream.
        head.insert_header(BUFFERING, HeaderValue::from_static("no"))?;
        if self.head().version == Version::HTTP_11 {
            head.insert_header(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"))?;
        }
        Ok(head)
    }

    fn begin(&mut self, status: u16, content_type: HeaderValue) -> Result<ResponseHeader> {
        self.record.status = status;
        let mut head = ResponseHeader::build_no_case(status, Some(12))?;
        head.insert_header(header::CONTENT_TYPE, content_type)?;
        head.insert_header(REQUEST_ID, &self.record.id)?;
        let tally = &self.record.tally;
        if let Some(served) = &tally.served {
            head.insert_header(PROVIDER, &*served.target.provider.name)?;
            head.insert_header(KEY, &*served.key.name)?;
            head.insert_header(ATTEMPTS, tally.attempts)?;
            if let Some(dropped) = &served.dropped {
                head.insert_header(DROPPED, dropped)?;
            }
        }
        Ok(head)
    }

    async fn write_whole(&mut self, head: Result<ResponseHeader>, body: Bytes) {
        let has_body = self.head().method != Method::HEAD;
        let tasks = head.and_then(|mut head| {
            head.insert_header(header::CONTENT_LENGTH, body.len())?;
            Ok(vec![
                HttpTask::Header(Box::new(head), false),
                HttpTask::Body(has_body.then_some(body), true),
            ])
        });
        self.write(tasks).await;
    }

    async fn write(&mut self, tasks: Result<Vec<HttpTask>>) {
        let session = self.session.as_downstream_mut();
        if self.gone || async { session.response_duplex_vec(tasks?).await }.await.is_err() {
            self.leave();
        }
    }
}

/// Adds what tells a client's SDK whether, and when, to try again.
fn advise(mut head: ResponseHeader, fault: &Fault) -> Result<ResponseHeader> {
    // Codex gives up on a 429 that names no time.
    let wait =
        fault.retry_after.or((fault.kind == FaultKind::RateLimited).then_some(Duration::ZERO));
    if let Some(wait) = wait {
        head.insert_header(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1))?;
    }
    if fault.permanent {
        head.insert_header("x-should-retry", "false")?;
    }
    match fault.kind {
        FaultKind::Unauthenticated => {
            head.insert_header(header::WWW_AUTHENTICATE, r#"Bearer realm="keyweir""#)?
        }
        FaultKind::MethodNotAllowed => head.insert_header(header::ALLOW, "POST")?,
        _ => {}
    }
    Ok(head)
}
