//! One call to one provider with one key: reads its reply, and says how it went.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use pingora::Error;
use pingora::http::ResponseHeader;

use super::deadline::Deadline;
use super::error_summary::summarize;
use super::{forwarded_error, request_id};
use crate::classify::{self, Failure, Verdict};
use crate::limits::Time;
use crate::pool::KeyPermit;
use crate::providers::{self, Resolver, UpstreamRequest};
use crate::wire::{
    Complaint, Fault, FaultKind, Inflater, MAX_EVENT, Progress, ReplyError, ReplyReader,
    ReplyWriter, Usage,
};

/// No more of an error's body is read.
const MAX_ERROR_BODY: usize = 64 << 10;

/// Why a call ended before its reply's body did.
pub enum Interruption {
    /// `stale`: a pooled connection turned out to be closed.
    Broken {
        cause: String,
        stale: bool,
    },
    /// The key has no access token, so nothing was sent.
    NoToken(Box<Failure>),
    /// keyweir found a stop sequence, and the rest would only cost money.
    Stopped,
    /// The reply's reader has found an error, and keeps it.
    BadReply,
    TimedOut,
    ClientLeft,
}

impl Interruption {
    pub fn broken(error: &Error, stale: bool) -> Self {
        Self::Broken {
            cause: providers::cause(error),
            stale,
        }
    }
}

/// What a call came to, by its reply alone.
pub enum Judgement {
    Answered,
    /// The body and the content type of a forwarded call's reply.
    Forwarded(Bytes, Option<HeaderValue>),
    Failed(Failure),
    /// A pooled connection was closed without a reply. The provider may have seen the request.
    StaleConnection,
}

enum ReplyBody {
    /// A model's reply, which goes to the output as it arrives.
    Events(Box<ReplyReader>),
    /// An error, or the reply to a forwarded call.
    Kept(Vec<u8>),
}

pub struct ProviderCall {
    pub request: UpstreamRequest,
    pub permit: KeyPermit,
    pub began: Time,
    pub deadline: Deadline,
    stream: bool,
    /// A transcript that is asked for as a stream may come whole, and is then kept.
    pub may_come_whole: bool,
    /// A reply in plain text is an answer, not an error page.
    pub takes_plain_text: bool,
    /// The address being tried, and how many tries there have been and may be.
    address: Option<(IpAddr, usize, usize)>,
    head: Option<(u16, HeaderMap)>,
    inflater: Option<Inflater>,
    body: ReplyBody,
    pub interruption: Option<Interruption>,
    /// What the provider said, if its error may be about the request.
    pub complaint: Option<Box<Complaint>>,
    /// Once the provider has given an error: what may be logged in place of its own words.
    pub error_summary: Option<String>,
    /// The provider's id for the call.
    pub request_id: Option<Arc<str>>,
}

impl ProviderCall {
    /// Without a `reader`, the reply is kept as it is.
    pub fn new(
        request: UpstreamRequest,
        permit: KeyPermit,
        reader: Option<ReplyReader>,
        stream: bool,
        last_target: bool,
        now: Time,
    ) -> Self {
        let format = request.endpoint().format;
        let deadline = Deadline::new(&request.provider.timeouts, format, stream, last_target);
        Self {
            request,
            permit,
            began: now,
            deadline,
            stream,
            may_come_whole: false,
            takes_plain_text: false,
            address: None,
            head: None,
            inflater: None,
            body: reader.map_or(ReplyBody::Kept(Vec::new()), |reader| {
                ReplyBody::Events(Box::new(reader))
            }),
            interruption: None,
            complaint: None,
            error_summary: None,
            request_id: None,
        }
    }

    /// Notes that `address`, one of the host's `count`, is being tried.
    pub fn try_address(&mut self, address: IpAddr, count: usize) {
        let tries = self.address.map_or(1, |(_, tries, _)| tries + 1);
        self.address = Some((address, tries, count));
    }

    /// The address can't be reached. Returns whether the host has another.
    pub fn skip_address(&self, resolver: &Resolver) -> bool {
        self.address.is_some_and(|(address, tries, count)| {
            resolver.pass_over(&self.request.network_path().first_hop().host, address);
            tries < count
        })
    }

    /// A call counts as sent once it is connected, as the provider may then have seen it.
    pub fn connected(&mut self, now: Time) {
        self.deadline.note_sent(now);
        self.permit.sent(now);
    }

    pub fn is_connected(&self) -> bool {
        self.deadline.is_sent()
    }

    /// Whether the request was sent, and its connection then broke before a reply began.
    pub fn was_unanswered(&self) -> bool {
        self.is_connected()
            && self.head.is_none()
            && matches!(self.interruption, Some(Interruption::Broken { .. }))
    }

    /// `None` unless the reply is a model's events.
    pub fn progress(&self) -> Option<&Progress> {
        match &self.body {
            ReplyBody::Events(reader) => Some(reader.progress()),
            ReplyBody::Kept(_) => None,
        }
    }

    pub fn read_head(&mut self, head: &ResponseHeader, now: Time) -> Result<(), Interruption> {
        let mut quotas = Vec::new();
        classify::read_quotas(
            &self.request.provider,
            &head.headers,
            wall(now),
            &mut quotas,
        );
        self.permit.observe(&quotas, now);
        self.request_id = request_id::read(&head.headers, &self.request);
        if !head.status.is_success() {
            self.body = ReplyBody::Kept(Vec::new());
            self.deadline.note_error_status(now);
        }
        if self.may_come_whole && is_whole(&head.headers) {
            self.body = ReplyBody::Kept(Vec::new());
        }
        let is_kept = matches!(self.body, ReplyBody::Kept(_));
        let headers = if is_kept {
            head.headers.clone()
        } else {
            HeaderMap::new()
        };
        self.head = Some((head.status.as_u16(), headers));
        if let Some(encoding) = head.headers.get(header::CONTENT_ENCODING) {
            self.inflater = Inflater::new(encoding.as_bytes(), MAX_EVENT).map_err(unreadable)?;
        }
        Ok(())
    }

    /// Returns the size of `bytes` once decompressed. Fails if there is no use in reading on.
    pub fn read_body(
        &mut self,
        bytes: &[u8],
        output: &mut ReplyWriter,
        now: Time,
    ) -> Result<usize, Interruption> {
        let inflated = self
            .inflater
            .as_mut()
            .map(|inflater| inflater.inflate(bytes))
            .transpose();
        let inflated = inflated.map_err(unreadable)?;
        let bytes = inflated.as_deref().unwrap_or(bytes);
        let most = if self.error_status().is_some() {
            MAX_ERROR_BODY
        } else {
            MAX_EVENT
        };
        match &mut self.body {
            ReplyBody::Kept(kept) => {
                let room = most.saturating_sub(kept.len());
                kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
                if bytes.len() > room {
                    return Err(unreadable("is too large"));
                }
            }
            ReplyBody::Events(reader) => {
                let had_content = reader.progress().has_content();
                reader.feed(bytes, output);
                let progress = reader.progress();
                self.deadline.note_bytes(progress, now);
                if !had_content && progress.has_content() && (self.stream || progress.is_over()) {
                    self.permit.answering(now);
                }
                if progress.error().is_some() {
                    return Err(Interruption::BadReply);
                }
                if progress.is_stopped_early() {
                    return Err(Interruption::Stopped);
                }
            }
        }
        Ok(bytes.len())
    }

    /// An access token can be revoked before its time, so a new one may well work.
    pub fn token_was_refused(&self) -> bool {
        self.error_status() == Some(401) && self.request.key.grant().is_some()
    }

    /// The reply's HTTP status, once its head has arrived.
    pub fn status(&self) -> Option<u16> {
        self.head.as_ref().map(|(status, _)| *status)
    }

    /// The input's tokens as Bedrock counts them, which Cohere's replies have nowhere else.
    pub fn counted_tokens(&self) -> Option<u64> {
        let (_, headers) = self.head.as_ref()?;
        let count = headers.get("x-amzn-bedrock-input-token-count")?;
        count.to_str().ok()?.parse().ok()
    }

    fn error_status(&self) -> Option<u16> {
        self.status().filter(|status| !(200..300).contains(status))
    }

    /// Completes the output if the reply is complete, whatever became of the connection after it.
    pub fn judge(&mut self, output: &mut ReplyWriter, now: Time) -> Judgement {
        let is_error = self.error_status().is_some();
        let problem = match (&mut self.body, &self.head) {
            (_, None) => None,
            (ReplyBody::Events(reader), _) => match finish(reader, output) {
                Ok(()) => return Judgement::Answered,
                Err(ReplyError::Reported(error)) => {
                    return self.classify(200, error.as_bytes(), now);
                }
                Err(ReplyError::Cut | ReplyError::Unreadable) if self.interruption.is_some() => {
                    None
                }
                Err(problem) => Some(problem),
            },
            (ReplyBody::Kept(kept), Some((status, headers)))
                if is_error
                    || (kept.len() <= MAX_ERROR_BODY
                        && forwarded_error::is_error(headers, kept, self.takes_plain_text)) =>
            {
                let status = *status;
                let kept = std::mem::take(kept);
                return self.classify(status, &kept, now);
            }
            (ReplyBody::Kept(kept), Some((_, headers))) if self.interruption.is_none() => {
                let content_type = headers.get(header::CONTENT_TYPE).cloned();
                return Judgement::Forwarded(std::mem::take(kept).into(), content_type);
            }
            (ReplyBody::Kept(_), _) => None,
        };
        self.judge_ending(problem)
    }

    fn classify(&mut self, status: u16, body: &[u8], now: Time) -> Judgement {
        let UpstreamRequest { provider, key, .. } = &self.request;
        let none = HeaderMap::new();
        let headers = self.head.as_ref().map_or(&none, |(_, headers)| headers);
        let failure = classify::classify(provider, key, status, headers, body, wall(now));
        if failure.verdict.may_be_repaired() {
            self.complaint = Some(Box::new(classify::complaint(status, headers, body)));
        }
        self.error_summary = Some(summarize(&provider.name, status, &failure));
        Judgement::Failed(failure)
    }

    /// The verdict where the provider has given no error of its own.
    fn judge_ending(&self, problem: Option<ReplyError>) -> Judgement {
        let transient = |what| (Verdict::Transient { wait: None }, FaultKind::Upstream, what);
        let (verdict, kind, what) = match (problem, &self.interruption) {
            (_, Some(Interruption::ClientLeft)) => (
                Verdict::Cancelled,
                FaultKind::Upstream,
                "lost its client".into(),
            ),
            (_, Some(Interruption::NoToken(failure))) => {
                return Judgement::Failed(Failure::clone(failure));
            }
            (Some(problem), _) => transient(problem.to_string()),
            (_, Some(Interruption::TimedOut)) => (
                Verdict::Timeout,
                FaultKind::Timeout,
                self.deadline.describe(),
            ),
            (_, Some(Interruption::Broken { stale: true, .. })) if self.head.is_none() => {
                return Judgement::StaleConnection;
            }
            (_, Some(Interruption::Broken { cause, .. })) if !self.is_connected() => {
                let place = self.request.network_path();
                (
                    Verdict::Unreachable,
                    FaultKind::Upstream,
                    format!("can't be reached at {place}: {cause}"),
                )
            }
            (_, Some(Interruption::Broken { cause, .. })) => {
                transient(format!("broke off its reply: {cause}"))
            }
            (None, None | Some(Interruption::Stopped | Interruption::BadReply)) => {
                transient(ReplyError::Unreadable.to_string())
            }
        };
        let UpstreamRequest { provider, key, .. } = &self.request;
        let message = classify::scrub(provider, key, &format!("{} {what}", provider.name));
        Judgement::Failed(Failure {
            verdict,
            fault: Fault::new(kind, message),
        })
    }

    /// Whether the provider has the request and hasn't refused it, but keyweir stopped waiting.
    /// The provider bills such a call, although nobody gets its answer.
    pub fn was_abandoned(&self) -> bool {
        let gave_up = matches!(
            self.interruption,
            Some(Interruption::ClientLeft | Interruption::TimedOut)
        );
        gave_up && self.is_connected() && self.error_status().is_none()
    }

    /// What a model's reply used, and whether that is an estimate. `None` if the model never began.
    pub fn usage(&self, input_estimate: u64) -> Option<(Usage, bool)> {
        let progress = self.progress()?;
        let usage = progress.usage(input_estimate);
        let has_begun = progress.has_content() || progress.is_reasoning() || progress.is_complete();
        (has_begun || self.was_abandoned())
            .then(|| (usage, progress.reported_usage() != Some(usage)))
    }
}

/// A reply that has failed is read no further, which would copy what may be an enormous event.
fn finish(reader: &mut ReplyReader, output: &mut ReplyWriter) -> Result<(), ReplyError> {
    match reader.progress().error() {
        Some(error) => Err(error.clone()),
        None => reader.finish(output),
    }
}

/// Whether a reply's content type is that of a document, not of a stream.
fn is_whole(headers: &HeaderMap) -> bool {
    let content_type = headers.get(header::CONTENT_TYPE);
    content_type.is_some_and(|it| !it.as_bytes().starts_with(b"text/event-stream"))
}

fn unreadable(problem: impl std::fmt::Display) -> Interruption {
    Interruption::Broken {
        cause: format!("its body {problem}"),
        stale: false,
    }
}

fn wall(now: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + now.unix()
}
