//! What the replica sends to the server, and what it makes of the answer or of its absence.

use std::collections::HashMap;

use super::{LEASE, PAGE, Replica};
use crate::limits::ClaimId;
use crate::sharing::fleet::protocol::{Beat, ScriptBatch, ServerState};
use crate::sharing::fleet::scope_replica::{CountChanges, Outbox};

/// What a batch that is under way has taken from the replica.
pub struct SentBatch {
    number: u64,
    reports: HashMap<String, Outbox>,
    claims: Vec<ClaimId>,
    /// No report was left behind.
    pub is_complete: bool,
}

/// A batch that the server may have applied or not.
pub struct UnansweredBatch {
    number: u64,
    /// By scope.
    changes: HashMap<String, CountChanges>,
}

impl Replica {
    /// The script's argument. Claims wait until every report has gone, as one may free their room.
    pub fn batch(&mut self, beat: Option<Beat>, deadline: u64) -> (String, SentBatch) {
        let scopes: Vec<_> = self.to_report.extract_if(|_| true).take(PAGE).collect();
        let reports = scopes.into_iter().filter_map(|scope| {
            let outbox = std::mem::take(&mut self.entries.get_mut(&scope)?.outbox);
            Some((scope, outbox))
        });
        let reports = reports.collect();
        let is_complete = self.to_report.is_empty();
        let count = if is_complete && self.unreachable.is_none() {
            PAGE
        } else {
            0
        };
        let claims = self.queue.drain(..self.queue.len().min(count)).collect();
        self.last_batch += 1;
        let sent = SentBatch {
            number: self.last_batch,
            reports,
            claims,
            is_complete,
        };
        let reports = sent
            .reports
            .iter()
            .filter_map(|(scope, outbox)| Some(self.entries.get(scope)?.report(scope, outbox)));
        let claims = sent
            .claims
            .iter()
            .filter_map(|id| Some(&*self.claims.get(id)?.wants));
        let member = &*self.member;
        let reports = reports.collect();
        let claims = claims.collect();
        let batch = ScriptBatch {
            member,
            number: sent.number,
            deadline,
            lease: LEASE,
            reports,
            claims,
            beat,
        };
        (serde_json::to_string(&batch).unwrap_or_default(), sent)
    }

    pub fn answered(
        &mut self,
        sent: SentBatch,
        verdicts: &str,
        states: Vec<ServerState>,
        now: u64,
    ) {
        for state in states {
            let answers_copy = sent.reports.get(&state.name).is_some_and(Outbox::has_copy);
            self.apply(state, answers_copy, now);
        }
        for (id, verdict) in sent.claims.into_iter().zip(verdicts.chars()) {
            self.decide(id, verdict == '+', true, now);
        }
    }

    /// Takes a batch back, to be sent again.
    pub fn unanswered(&mut self, sent: SentBatch) {
        let reports = sent.reports.iter();
        let changes = reports.map(|(scope, outbox)| (scope.clone(), outbox.changes.clone()));
        self.unanswered = Some(UnansweredBatch {
            number: sent.number,
            changes: changes.collect(),
        });
        for (scope, outbox) in sent.reports {
            self.entries
                .entry(scope)
                .or_default()
                .outbox
                .take_back(outbox);
        }
        sent.claims
            .into_iter()
            .rev()
            .for_each(|id| self.queue.push_front(id));
    }

    /// The name under which the server keeps this gateway's last batch, if one had no answer.
    pub fn member_in_doubt(&self) -> Option<String> {
        self.unanswered.as_ref().map(|_| self.member.to_string())
    }

    /// Takes the number of the last batch whose changes the server has. They must not go again: a
    /// refund that counted twice would let a limit or a budget be passed.
    pub fn note_last_applied(&mut self, number: Option<u64>) {
        let applied = self
            .unanswered
            .take()
            .filter(|it| Some(it.number) == number);
        for (scope, changes) in applied.into_iter().flat_map(|it| it.changes) {
            let Some(entry) = self.entries.get_mut(&scope) else {
                continue;
            };
            for ((name, ends), amount) in changes {
                entry.change(&name, ends, amount.saturating_neg());
            }
        }
    }
}
