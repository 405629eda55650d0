//! What a request's attempts work with. The supervisor hands it to one attempt at a time.

use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;

use super::cut_off;
use super::request::ClientRequest;
use crate::batches::LineControl;
use crate::clients::ClientPermit;
use crate::config::Key;
use crate::limits::Time;
use crate::routing::{Failover, NextStep, Target};
use crate::wire::{ReplyWriter, SignatureCache};

pub struct RequestState {
    pub request: ClientRequest,
    /// The reservation against the client's own limits. `None` for a caller without a key.
    pub client_permit: Option<ClientPermit>,
    /// Chooses each attempt's target and key.
    pub failover: Failover,
    /// The reply in the client's format. It outlasts an attempt, as a cut stream may be resumed.
    pub output: ReplyWriter,
    /// Where the latest call went.
    pub source: Option<ReplySource>,
    /// Only for a line of a batch.
    pub line: Option<Arc<LineControl>>,
}

/// The target and key that a reply comes from, and what was changed in the request to suit them.
#[derive(Clone)]
pub struct ReplySource {
    pub target: Target,
    pub key: Arc<Key>,
    /// The request's fields that didn't reach this target.
    pub dropped: Option<String>,
    /// The fields that were changed to suit the model.
    pub adjusted: Option<String>,
}

impl RequestState {
    pub fn new(
        request: ClientRequest,
        client_permit: Option<ClientPermit>,
        failover: Failover,
        now: Time,
    ) -> Box<Self> {
        Box::new(Self {
            output: request.new_output(now),
            request,
            client_permit,
            failover,
            source: None,
            line: None,
        })
    }

    /// Asks for room under the client's limits, and then under those of a target and a key.
    pub fn poll_permit(&mut self, now: Time, waker: &Waker) -> NextStep {
        let line = self.line.as_deref();
        if line.is_some_and(|line| line.is_withdrawn(waker)) {
            return NextStep::Refuse(cut_off());
        }
        let step = match &mut self.client_permit {
            Some(permit) => permit.step(&mut self.failover, now, waker),
            None => self.failover.poll(now, waker),
        };
        if let (Some(line), NextStep::Go(_)) = (line, &step) {
            line.note_call();
        }
        step
    }

    /// The bytes that are ready for the client. Reasoning state in them is remembered first, as the
    /// client may send it straight back.
    pub fn take_output(&mut self, signature_cache: &SignatureCache) -> Bytes {
        let bytes = self.output.take();
        if let Some(ReplySource { target, key, .. }) = &self.source {
            let new_signatures = self.output.take_signatures();
            if !new_signatures.is_empty() {
                let signatures = self
                    .request
                    .signatures(signature_cache, &target.provider, key);
                signatures.remember(new_signatures);
            }
        }
        bytes
    }
}
