//! One call to one provider with one key: reads its reply, and says how it went.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use pingora::Error;
use pingora::http::ResponseHeader;

use crate::admission::{self, Failure, Lease, Time, Verdict};
use crate::providers::{self, Call, Resolver};
use crate::wire::{Fault, FaultKind, Inflater, MAX_EVENT, Output, ReplyError, ReplyReader, Usage};

/// No more of an error's body is read.
const MAX_ERROR_BODY: usize = 64 << 10;
/// How long an error's body may take after its head. The status says enough to move on.
const ERROR_BODY_TIME: Duration = Duration::from_secs(2);
/// How long a body may go on after its final event, so that its connection can be used again.
const AFTER_END: Duration = Duration::from_millis(250);

/// Why an attempt ended before its reply's body did.
pub enum End {
    /// `stale`: a pooled connection turned out to be closed.
    Broken {
        cause: String,
        stale: bool,
    },
    /// The key has no access token, so nothing was sent.
    NoToken(Box<Failure>),
    TimedOut,
    ClientLeft,
}

impl End {
    pub fn broken(error: &Error, stale: bool) -> Self {
        Self::Broken { cause: providers::cause(error), stale }
    }
}

pub enum Outcome {
    Answered,
    /// The body and the content type of a forwarded call's reply.
    Forwarded(Bytes, Option<HeaderValue>),
    Failed(Failure),
    Stale,
}

enum Body {
    /// A model's reply, which goes to the output as it arrives.
    Events(Box<ReplyReader>),
    /// An error, or the reply to a forwarded call.
    Kept(Vec<u8>),
}

pub struct Attempt {
    pub call: Call,
    pub lease: Lease,
    /// How long the provider has, from sending to the first content, or to the end of a whole reply.
    allowance: Duration,
    stream: bool,
    /// The address being tried, and how many tries there have been and may be.
    address: Option<(IpAddr, usize, usize)>,
    sent: Option<Time>,
    /// When the provider last sent anything, once a stream's content has begun.
    heard: Option<Time>,
    head: Option<(u16, HeaderMap)>,
    inflater: Option<Inflater>,
    body: Body,
    pub end: Option<End>,
}

impl Attempt {
    /// Without a `reader`, the reply is kept as it is.
    pub fn new(
        call: Call,
        lease: Lease,
        reader: Option<ReplyReader>,
        stream: bool,
        last_target: bool,
    ) -> Self {
        let timeouts = call.provider.timeouts;
        Self {
            call,
            lease,
            allowance: if stream && !last_target { timeouts.first_event } else { timeouts.reply },
            stream,
            address: None,
            sent: None,
            heard: None,
            head: None,
            inflater: None,
            body: reader.map_or(Body::Kept(Vec::new()), |reader| Body::Events(Box::new(reader))),
            end: None,
        }
    }

    /// Notes that `address`, one of the host's `count`, is being tried.
    pub fn aim_at(&mut self, address: IpAddr, count: usize) {
        self.address = Some((address, self.address.map_or(1, |(_, tries, _)| tries + 1), count));
    }

    /// The address can't be reached. Returns whether the host has another.
    pub fn pass_over(&self, resolver: &Resolver) -> bool {
        self.address.is_some_and(|(address, tries, count)| {
            resolver.pass_over(&self.call.way().first_hop().host, address);
            tries < count
        })
    }

    pub fn connected(&mut self, now: Time) {
        self.sent = Some(now);
        self.lease.sent(now);
    }

    pub fn is_connected(&self) -> bool {
        self.sent.is_some()
    }

    /// When to stop waiting for the provider. Pingora times the connection itself.
    pub fn deadline(&self) -> Option<Time> {
        let is_over = matches!(&self.body, Body::Events(reader) if reader.progress().is_over());
        match self.heard {
            Some(heard) if is_over => Some(heard + AFTER_END),
            Some(heard) => Some(heard + self.call.provider.timeouts.idle),
            None => self.sent.map(|sent| sent + self.allowance),
        }
    }

    pub fn read_head(&mut self, head: &ResponseHeader, now: Time) -> Result<(), End> {
        let mut quotas = Vec::new();
        admission::read_quotas(&self.call.provider, &head.headers, wall(now), &mut quotas);
        self.lease.observe(&quotas, now);
        if !head.status.is_success() {
            self.body = Body::Kept(Vec::new());
            let waited = now.since(self.sent.unwrap_or(now));
            self.allowance = self.allowance.min(waited + ERROR_BODY_TIME);
        }
        let is_kept = matches!(self.body, Body::Kept(_));
        let headers = if is_kept { head.headers.clone() } else { HeaderMap::new() };
        self.head = Some((head.status.as_u16(), headers));
        if let Some(encoding) = head.headers.get(header::CONTENT_ENCODING) {
            self.inflater = Inflater::new(encoding.as_bytes(), MAX_EVENT).map_err(unreadable)?;
        }
        Ok(())
    }

    /// Fails if there is no use in reading on.
    pub fn read_body(&mut self, bytes: &[u8], output: &mut Output, now: Time) -> Result<(), End> {
        let inflated = self.inflater.as_mut().map(|inflater| inflater.inflate(bytes)).transpose();
        let inflated = inflated.map_err(unreadable)?;
        let bytes = inflated.as_deref().unwrap_or(bytes);
        let most = if self.error_status().is_some() { MAX_ERROR_BODY } else { MAX_EVENT };
        match &mut self.body {
            Body::Kept(kept) => {
                kept.extend(bytes.iter().take(most + 1 - kept.len().min(most)));
                if kept.len() > most { Err(unreadable("is too large")) } else { Ok(()) }
            }
            Body::Events(reader) => {
                let was_over = reader.progress().is_over();
                reader.feed(bytes, output);
                let progress = reader.progress();
                let has_begun = progress.is_over() || (self.stream && progress.has_content());
                if has_begun
                    && !was_over
                    && self.heard.replace(now).is_none()
                    && progress.has_content()
                {
                    self.lease.answering(now);
                }
                progress.error().map_or(Ok(()), |error| Err(unreadable(error)))
            }
        }
    }

    /// An access token can be revoked before its time, so a new one may well work.
    pub fn token_was_refused(&self) -> bool {
        self.error_status() == Some(401) && self.call.key.grant().is_some()
    }

    fn error_status(&self) -> Option<u16> {
        self.head.as_ref().map(|(status, _)| *status).filter(|status| !(200..300).contains(status))
    }

    /// Completes the output if the reply is complete, whatever became of the connection after it.
    pub fn judge(&mut self, output: &mut Output, now: Time) -> Outcome {
        let is_error = self.error_status().is_some();
        let problem = match (&mut self.body, &self.head) {
            (_, None) => None,
            (Body::Events(reader), _) => match reader.finish(output) {
                Ok(()) => return Outcome::Answered,
                Err(ReplyError::Reported(error)) => {
                    return self.classify(200, error.as_bytes(), now);
                }
                Err(ReplyError::Cut | ReplyError::Unreadable) if self.end.is_some() => None,
                Err(problem) => Some(problem),
            },
            (Body::Kept(kept), Some((status, _))) if is_error => {
                let (status, mut kept) = (*status, std::mem::take(kept));
                kept.truncate(MAX_ERROR_BODY);
                return self.classify(status, &kept, now);
            }
            (Body::Kept(kept), Some((_, headers))) if self.end.is_none() => {
                let content_type = headers.get(header::CONTENT_TYPE).cloned();
                return Outcome::Forwarded(std::mem::take(kept).into(), content_type);
            }
            (Body::Kept(_), _) => None,
        };
        self.judge_ending(problem)
    }

    fn classify(&self, status: u16, body: &[u8], now: Time) -> Outcome {
        let (Call { provider, key, .. }, none) = (&self.call, HeaderMap::new());
        let headers = self.head.as_ref().map_or(&none, |(_, headers)| headers);
        Outcome::Failed(admission::classify(provider, key, status, headers, body, wall(now)))
    }

    /// The verdict where the provider has given no error of its own.
    fn judge_ending(&self, problem: Option<ReplyError>) -> Outcome {
        let transient = |what| (Verdict::Transient { wait: None }, FaultKind::Upstream, what);
        let timeout = |what| (Verdict::Timeout, FaultKind::Timeout, what);
        let (verdict, kind, what) = match (problem, &self.end) {
            (_, Some(End::ClientLeft)) => {
                (Verdict::Cancelled, FaultKind::Upstream, "lost its client".into())
            }
            (_, Some(End::NoToken(failure))) => return Outcome::Failed(Failure::clone(failure)),
            (Some(problem), _) => transient(problem.to_string()),
            (_, Some(End::TimedOut)) if self.heard.is_some() => timeout(format!(
                "fell silent for {:?} in mid-answer",
                self.call.provider.timeouts.idle
            )),
            (_, Some(End::TimedOut)) => {
                timeout(format!("didn't answer within {:?}", self.allowance))
            }
            (_, Some(End::Broken { stale: true, .. })) if self.head.is_none() => {
                return Outcome::Stale;
            }
            (_, Some(End::Broken { cause, .. })) if self.sent.is_none() => {
                let place = self.call.way();
                (
                    Verdict::Unreachable,
                    FaultKind::Upstream,
                    format!("can't be reached at {place}: {cause}"),
                )
            }
            (_, Some(End::Broken { cause, .. })) => {
                transient(format!("broke off its reply: {cause}"))
            }
            (None, None) => transient(ReplyError::Unreadable.to_string()),
        };
        let Call { provider, key, .. } = &self.call;
        let message = admission::scrub(provider, key, &format!("{} {what}", provider.name));
        Outcome::Failed(Failure { verdict, fault: Fault::new(kind, message) })
    }

    /// What the call used, and whether that is an estimate. `None` if the model never began.
    /// A provider that has the prompt bills it, even if the client leaves before the answer.
    pub fn usage(&self, input_estimate: u64) -> Option<(Usage, bool)> {
        let Body::Events(reader) = &self.body else { return None };
        let progress = reader.progress();
        let usage = progress.usage(input_estimate);
        let was_left = self.sent.is_some() && matches!(self.end, Some(End::ClientLeft));
        let has_begun = progress.has_content() || progress.is_complete() || was_left;
        has_begun.then(|| (usage, progress.reported_usage() != Some(usage)))
    }

    /// How many unreadable events were passed over.
    pub fn skipped(&self) -> u32 {
        if let Body::Events(reader) = &self.body { reader.progress().skipped() } else { 0 }
    }
}

fn unreadable(problem: impl std::fmt::Display) -> End {
    End::Broken { cause: format!("its body {problem}"), stale: false }
}

fn wall(now: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + now.unix()
}
