//! What is noted of a request, and the log line at its end. Never a prompt or a secret.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Gateway;
use super::attempt::Outcome;
use crate::admission::{Time, Verdict};
use crate::config::Key;
use crate::routing::Target;
use crate::wire::{Fault, Usage};

/// The status of a request whose client left before its end, as nginx has it.
const CLIENT_LEFT: u16 = 499;

/// A request counts as in flight for as long as its record lives.
pub struct Record {
    gateway: Arc<Gateway>,
    began: Time,
    pub id: String,
    /// A health check, which isn't logged.
    pub quiet: bool,
    pub client: Option<Arc<str>>,
    pub route: Option<Arc<str>>,
    /// For a stream that ended in an error event, the status that the error stands for.
    pub status: u16,
    error: Option<String>,
    pub tally: Tally,
}

/// What a request's attempts came to.
#[derive(Clone, Default)]
pub struct Tally {
    /// The last attempt.
    pub served: Option<Served>,
    pub attempts: u32,
    pub usage: Usage,
    /// Some of `usage` wasn't reported.
    pub estimated: bool,
    pub queued: Duration,
    pub first_content: Option<Time>,
}

#[derive(Clone)]
pub struct Served {
    pub target: Target,
    pub key: Arc<Key>,
    /// The request's fields that didn't reach this target.
    pub dropped: Option<String>,
    pub began: Time,
}

/// How one attempt went.
pub struct Try<'a> {
    failure: Option<(Verdict, &'a Fault)>,
    skipped_events: u32,
}

impl<'a> Try<'a> {
    pub fn of(outcome: &'a Outcome, skipped_events: u32) -> Self {
        let failure =
            if let Outcome::Failed(it) = outcome { Some((it.verdict, &it.fault)) } else { None };
        Self { failure, skipped_events }
    }
}

impl Tally {
    pub fn add(&mut self, attempt: Try<'_>, used: Option<(Usage, bool)>, now: Time) {
        if let Some((usage, estimated)) = used {
            self.usage = self.usage.plus(usage);
            self.estimated |= estimated;
        }
        let Some(Served { target, key, began, .. }) = &self.served else { return };
        let (provider, model, key) = (&*target.provider.name, &*target.model, &*key.name);
        if attempt.skipped_events > 0 {
            tracing::warn!(
                provider,
                model,
                count = attempt.skipped_events,
                "skipped unreadable events"
            );
        }
        // The words of a refusal for the request's own fault may quote the prompt.
        let is_providers = |verdict| {
            !matches!(verdict, Verdict::Invalid | Verdict::ContentPolicy | Verdict::Cancelled)
        };
        if let Some((verdict, fault)) =
            attempt.failure.filter(|(verdict, _)| is_providers(*verdict))
        {
            let (verdict, ms) = (verdict.name(), millis(now.since(*began)));
            tracing::warn!(
                provider,
                model,
                key,
                verdict,
                ms,
                error = fault.message,
                "attempt failed"
            );
        }
    }
}

impl Record {
    pub fn begin(gateway: &Arc<Gateway>) -> Self {
        gateway.in_flight.fetch_add(1, Ordering::Relaxed);
        Self {
            gateway: gateway.clone(),
            began: gateway.admission.now(),
            id: format!("req_{:012x}{:012x}", fastrand::u64(..1 << 48), fastrand::u64(..1 << 48)),
            quiet: false,
            client: None,
            route: None,
            status: CLIENT_LEFT,
            error: None,
            tally: Tally::default(),
        }
    }

    pub fn note_fault(&mut self, fault: &Fault) {
        self.status = fault.status();
        self.error = (self.status != 400).then(|| fault.message.clone());
    }

    pub fn note_departure(&mut self) {
        self.status = CLIENT_LEFT;
    }

    pub fn write(&self) {
        if self.quiet {
            return;
        }
        let Tally { served, attempts, usage, estimated, queued, first_content } = &self.tally;
        let served = served.as_ref();
        tracing::info!(
            id = self.id,
            status = self.status,
            client = self.client.as_deref(),
            route = self.route.as_deref(),
            provider = served.map(|served| &*served.target.provider.name),
            model = served.map(|served| &*served.target.model),
            key = served.map(|served| &*served.key.name),
            attempts,
            input_tokens = usage.input,
            output_tokens = usage.output,
            estimated = estimated.then_some(true),
            queued_ms = millis(*queued),
            first_token_ms = first_content.map(|at| millis(at.since(self.began))),
            duration_ms = millis(self.gateway.admission.now().since(self.began)),
            error = self.error,
            "request"
        );
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.gateway.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}

fn millis(span: Duration) -> u64 {
    span.as_millis() as u64
}
