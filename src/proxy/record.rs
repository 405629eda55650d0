//! What is noted of a request, and its log line and ledger row. Never a prompt or a secret.

use std::mem::take;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderName, HeaderValue};

use super::attempt::{CallFailure, CallReport, CallResult};
use super::capture::CapturedRequest;
use super::labels::Labels;
use super::state::ReplySource;
use super::{Gateway, cut_off};
use crate::classify::Verdict;
use crate::clients::{CallNote, ClientPermit, OpenCall};
use crate::config::PriceSource;
use crate::ledger::{AttemptRow, Row, Used, WaitRow, millis, new_request_id};
use crate::limits::Time;
use crate::routing::Wait;
use crate::telemetry::TraceStart;
use crate::wire::{Fault, Usage, hide_response_ids};

/// In bytes.
const LONGEST_ERROR: usize = 1000;
const COST: HeaderName = HeaderName::from_static("x-keyweir-cost-usd");
const PROVIDER_REQUEST_ID: HeaderName = HeaderName::from_static("x-keyweir-provider-request-id");

/// A request counts as in flight for as long as its record lives.
pub struct Record {
    gateway: Arc<Gateway>,
    pub id: String,
    /// A health check, which isn't logged.
    pub quiet: bool,
    pub client: Option<Arc<str>>,
    /// The address of a caller whose key was refused.
    pub refused: Option<IpAddr>,
    pub labels: Labels,
    pub route: Option<Arc<str>>,
    /// For a stream that ended in an error event, the status that the error stands for.
    pub status: u16,
    error: Option<String>,
    began: Time,
    pub queued: Duration,
    waits: Vec<WaitRow>,
    first_content: Option<Time>,
    calls: Vec<AttemptRow>,
    /// Why each failed call failed, in words that may be logged.
    causes: Vec<String>,
    /// A provider has given an error of its own, whose words the client's error may repeat.
    has_provider_error: bool,
    /// Of all calls together.
    pub usage: Usage,
    /// Of each call at its own price.
    pub cost_usd: f64,
    /// Of the last call that had a price. `None` if none had.
    cost_source: Option<PriceSource>,
    /// Of the last call, like `provider_request_id`.
    served_model: Option<Arc<str>>,
    pub provider_request_id: Option<Arc<str>>,
    /// Some of `usage` wasn't reported.
    is_estimate: bool,
    /// Only while the request is being captured.
    pub capture: Option<CapturedRequest>,
    /// Only while traces are sent.
    pub trace: Option<Box<TraceStart>>,
    /// It is dropped with the record, and so after the row has been written.
    open_call: Option<OpenCall>,
}

impl Record {
    pub fn begin(gateway: &Arc<Gateway>) -> Self {
        gateway.in_flight.fetch_add(1, Ordering::Relaxed);
        let began = gateway.now();
        Self {
            gateway: gateway.clone(),
            id: new_request_id(began),
            quiet: false,
            client: None,
            refused: None,
            labels: Labels::default(),
            route: None,
            status: Row::CLIENT_LEFT,
            error: None,
            began,
            waits: Vec::new(),
            queued: Duration::ZERO,
            first_content: None,
            calls: Vec::new(),
            causes: Vec::new(),
            has_provider_error: false,
            usage: Usage::default(),
            cost_usd: 0.0,
            cost_source: None,
            served_model: None,
            provider_request_id: None,
            is_estimate: false,
            capture: None,
            trace: None,
            open_call: None,
        }
    }

    /// Has the request get a row, and its client a charge, even if the process is killed.
    pub fn open_call(&mut self, permit: &mut ClientPermit) {
        self.open_call = Some(permit.open_call(CallNote {
            request_id: self.id.clone(),
            began: self.began,
            client: self.client.clone(),
            team: self.labels.team.clone(),
            purpose: self.labels.purpose.clone(),
            user: self.labels.user.clone(),
            tags: self.labels.tags.clone(),
            route: self.route.clone(),
            ..CallNote::default()
        }));
    }

    /// How many calls to providers have ended.
    pub fn attempts(&self) -> u32 {
        self.calls.len().try_into().unwrap_or(u32::MAX)
    }

    /// Notes how a call to a provider went, and what it used.
    pub fn add_call(&mut self, source: &ReplySource, report: &CallReport, now: Time) {
        let used = report.usage.map(|usage| Used {
            cost_usd: report.charge.map(|charge| charge.usd),
            ..Used::new(usage, None)
        });
        self.usage = self.usage.plus(report.usage.unwrap_or_default());
        if let Some(charge) = report.charge {
            self.cost_usd += charge.usd;
            self.cost_source = Some(charge.source);
        }
        self.served_model.clone_from(&report.served_model);
        self.provider_request_id
            .clone_from(&report.provider_request_id);
        self.is_estimate |= report.is_estimate;
        self.first_content = self.first_content.or(report.first_content);
        let verdict = match &report.result {
            CallResult::Answered | CallResult::Forwarded(..) => Verdict::Success.name(),
            CallResult::Empty => "empty",
            CallResult::StaleConnection => "stale_connection",
            CallResult::Failed(failed) => failed.failure.verdict.name(),
        };
        let call = AttemptRow {
            provider: source.target.provider.name.clone(),
            model: source.target.model.clone(),
            key: source.key.name.clone(),
            verdict: verdict.into(),
            started_ms: millis(report.began.since(self.began)),
            duration_ms: millis(now.since(report.began)),
            used,
            status: report.status,
            provider_request_id: report.provider_request_id.clone(),
        };
        if let CallResult::Failed(failed) = &report.result {
            self.add_cause(&call, failed);
        }
        // Most requests have one call, and their rows may have to wait in great numbers.
        self.calls.reserve_exact(1);
        self.calls.push(call);
    }

    /// Adds the provider's id for the call and, to a reply that `is_whole`, the request's cost.
    pub fn add_reply_headers(&self, headers: &mut HeaderMap, is_whole: bool) {
        let id = self.provider_request_id.as_deref();
        if let Some(Ok(id)) = id.map(HeaderValue::from_str) {
            headers.insert(PROVIDER_REQUEST_ID, id);
        }
        // Rounded like the ledger's figure. A float is displayed without an exponent.
        let usd = (self.cost_usd * 1e10).round() / 1e10;
        if is_whole
            && self.cost_source.is_some()
            && let Ok(cost) = HeaderValue::try_from(usd.to_string())
        {
            headers.insert(COST, cost);
        }
    }

    fn add_cause(&mut self, call: &AttemptRow, failed: &CallFailure) {
        let own_words = &failed.failure.fault.message;
        let cause = failed.error_summary.as_ref().unwrap_or(own_words);
        self.has_provider_error |= failed.error_summary.is_some();
        if !self.causes.contains(cause) {
            self.causes.push(cause.clone());
        }
        let is_clients_doing = matches!(
            failed.failure.verdict,
            Verdict::Invalid | Verdict::ContentPolicy | Verdict::Cancelled
        );
        if !is_clients_doing {
            tracing::warn!(
                provider = &*call.provider,
                model = &*call.model,
                key = &*call.key,
                verdict = &*call.verdict,
                ms = call.duration_ms,
                error = cause,
                "attempt failed"
            );
        }
    }

    pub fn note_waits(&mut self, waits: Vec<Wait>) {
        let rows = waits.into_iter().map(|wait| WaitRow {
            limit: wait.reason.limit.into(),
            scope: wait.reason.scope(),
            started_ms: millis(wait.began.since(self.began)),
            duration_ms: millis(wait.length),
        });
        self.waits = rows.collect();
    }

    pub fn note_fault(&mut self, fault: &Fault) {
        self.status = fault.status();
        let is_ours = !self.has_provider_error || *fault == cut_off();
        let mut words = if is_ours {
            hide_response_ids(&fault.message).into_owned()
        } else {
            self.causes.join("; ")
        };
        words.truncate(words.floor_char_boundary(LONGEST_ERROR));
        words.shrink_to_fit();
        self.error = Some(words);
    }

    pub fn note_departure(&mut self) {
        self.status = Row::CLIENT_LEFT;
    }

    /// Call it once, at the request's end.
    pub fn write(&mut self) {
        if let Some(capture) = self.capture.take() {
            capture.save(self.id.clone());
        }
        if self.quiet {
            return;
        }
        let row = self.take_row();
        let sampled = match row.client {
            Some(_) => Some(0),
            None => self.gateway.log_sampler.sample(row.status, Instant::now()),
        };
        match sampled {
            Some(omitted) => {
                log(&row, self.refused, omitted);
                if let Some(start) = &self.trace {
                    self.gateway.traces.record(start, &row);
                }
                self.gateway.ledger.record(row);
            }
            None => self.gateway.ledger.count(&row),
        }
    }

    fn take_row(&mut self) -> Row {
        let now = self.gateway.now();
        let attempts = self.attempts();
        let mut attempt_log = take(&mut self.calls);
        let mut used = Used::default();
        attempt_log
            .iter()
            .flat_map(|it| &it.used)
            .for_each(|it| used.add(it));
        if let [only] = attempt_log.as_mut_slice() {
            only.used = None;
        }
        let last = attempt_log.last();
        Row {
            time: now,
            request_id: take(&mut self.id),
            purpose: self.labels.purpose.take(),
            client: self.client.take(),
            route: self.route.take(),
            provider: last.map(|it| it.provider.clone()),
            model: last.map(|it| it.model.clone()),
            key: last.map(|it| it.key.clone()),
            status: self.status,
            attempts,
            used,
            estimated: self.is_estimate,
            queued_ms: millis(self.queued),
            first_token_ms: self.first_content.map(|at| millis(at.since(self.began))),
            duration_ms: millis(now.since(self.began)),
            error: self.error.take(),
            attempt_log,
            team: self.labels.team.take(),
            user: self.labels.user.take(),
            tags: take(&mut self.labels.tags),
            waited_for: take(&mut self.waits),
            served_model: self.served_model.take(),
            provider_request_id: self.provider_request_id.take(),
            cost_source: self.cost_source.map(|source| source.name().into()),
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        // Only the end of the process drops a request before its row is written.
        if !self.id.is_empty() && !self.quiet {
            self.note_fault(&cut_off());
            self.write();
        }
        self.gateway.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Counts a request whose head couldn't be read. It gets no row, and at most a line in the log.
pub fn note_unread(gateway: &Gateway, fault: &Fault) {
    let status = fault.status();
    gateway.ledger.count(&Row {
        status,
        ..Row::default()
    });
    if let Some(omitted) = gateway.log_sampler.sample(status, Instant::now()) {
        let omitted = (omitted > 0).then_some(omitted);
        tracing::info!(status, error = fault.message, omitted, "request not read");
    }
}

/// `omitted`: how many requests like it were left out of the log since the last.
fn log(row: &Row, from: Option<IpAddr>, omitted: u64) {
    tracing::info!(
        id = row.request_id,
        status = row.status,
        client = row.client.as_deref(),
        from = from.map(tracing::field::display),
        purpose = row.purpose.as_deref(),
        route = row.route.as_deref(),
        provider = row.provider.as_deref(),
        model = row.model.as_deref(),
        key = row.key.as_deref(),
        attempts = row.attempts,
        input_tokens = row.used.input_tokens,
        output_tokens = row.used.output_tokens,
        estimated = row.estimated.then_some(true),
        queued_ms = row.queued_ms,
        first_token_ms = row.first_token_ms,
        duration_ms = row.duration_ms,
        error = row.error,
        omitted = (omitted > 0).then_some(omitted),
        "request"
    );
}
