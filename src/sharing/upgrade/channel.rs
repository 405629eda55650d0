//! Another process of an upgrade as a [`Coordinator`].
//!
//! Each process keeps the whole picture in its own limiters. A follower reports what has changed
//! since it last agreed with the leader, and both count the other's calls in flight beside their
//! own.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::report::{LimiterReport, ScopeReport};
use crate::limits::{
    InFlight, LockedLimiter, Owner, Peer, ScopeId, ScopeSnapshot, SharedScopes, Spending, Update,
};
use crate::sharing::coordinator::Coordinator;
use crate::sharing::file::FileCoordinator;

/// The process that this one follows, or has just taken over from.
pub const LEADER: Peer = Peer(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportKind {
    /// Everything, for the process that leads from now on. This one takes no more room unasked.
    Handover,
    /// A follower's own calls in flight, and what it has changed.
    Changes,
    /// Everything but the peer's own calls in flight, for that follower's turn.
    View,
}

/// What this process remembers of its exchanges about one limiter.
#[derive(Default)]
pub struct Agreement {
    /// The state of each scope as the leader knows it.
    agreed: HashMap<ScopeId, ScopeSnapshot>,
    /// The part of each scope's calls in flight that are other processes'.
    elsewhere: HashMap<ScopeId, Vec<(Peer, InFlight)>>,
    /// The client's last use that the leader knows of.
    last_used: Option<i64>,
}

pub struct PeerChannel<'a> {
    pub peer: Peer,
    /// What is published. It has no bearing on what is applied.
    pub kind: ReportKind,
    pub in_fleet: bool,
    pub agreements: &'a Mutex<HashMap<Owner, Agreement>>,
    pub file: &'a FileCoordinator,
}

impl Coordinator for PeerChannel<'_> {
    type Message = LimiterReport;

    fn publish(&self, limiter: &mut dyn LockedLimiter) -> Option<LimiterReport> {
        let mut report = LimiterReport {
            goes_first: self.kind != ReportKind::Changes || limiter.has_waiters(),
            ..LimiterReport::default()
        };
        if self.kind == ReportKind::Handover {
            limiter.pause_for(LEADER, true);
        }
        let scopes = limiter.scopes();
        let owner = scopes.owner();
        let mut agreements = self.agreements.lock();
        let agreement = agreements.entry(owner.clone()).or_default();
        let mut whole = ScopeSnapshot::default();
        for id in scopes.ids() {
            let Some(snapshot) = scopes.snapshot(&id) else {
                continue;
            };
            let scope = self.report_scope(agreement, &owner, &id, &snapshot);
            if let Owner::Client(name) = &owner {
                report.reserved = scope.as_ref().map_or(0, |it| it.in_flight.dollars());
                report.client_scope = scope;
                self.report_spend(&mut report, agreement, name, &snapshot);
            } else {
                let is_proven = snapshot.proven && self.kind == ReportKind::Handover;
                report
                    .proven
                    .extend(id.whole_model().filter(|_| is_proven).cloned());
                report.scopes.extend(scope.map(|scope| (id.clone(), scope)));
            }
            if id == ScopeId::default() {
                whole = snapshot;
            }
        }
        (report != LimiterReport::default()).then_some(LimiterReport {
            origin: whole.origin,
            last_cost: whole.spending.last_cost,
            in_fleet: self.in_fleet,
            ..report
        })
    }

    /// Replaces what the peer has in flight by what `report` says, and adds its changes.
    fn apply(&self, limiter: &mut dyn LockedLimiter, report: &LimiterReport) {
        limiter.pause_for(self.peer, report.goes_first);
        let scopes = limiter.scopes();
        let owner = scopes.owner();
        let is_empty = *report == LimiterReport::default();
        let mut agreements = self.agreements.lock();
        if is_empty && !agreements.contains_key(&owner) {
            return;
        }
        let agreement = agreements.entry(owner.clone()).or_default();
        self.release(agreement, scopes);

        let whole = ScopeId::default();
        let of_client = report.client_scope.iter().map(|scope| (&whole, scope));
        let of_provider = report.scopes.iter().map(|(id, scope)| (id, scope));
        for (id, scope) in of_provider.chain(of_client) {
            if self.in_fleet && report.in_fleet {
                apply_switch(scopes, id, scope);
            } else {
                let in_flight = scope.in_flight.with_dollars(report.reserved);
                self.hold(agreement, scopes, id, in_flight);
                apply_change(agreement, scopes, id, scope, report.origin);
            }
        }
        for model in &report.proven {
            let after = ScopeSnapshot {
                proven: true,
                ..ScopeSnapshot::default()
            };
            add(scopes, &ScopeId::of_model(model.clone()), &after);
        }
        if let Owner::Client(name) = &owner
            && !is_empty
        {
            report
                .reserved_in_file
                .inspect(|it| self.file.set_reserved(name, *it));
            apply_spend(scopes, report);
        }
    }
}

impl PeerChannel<'_> {
    /// `None` if the scope has nothing to report.
    fn report_scope(
        &self,
        agreement: &mut Agreement,
        owner: &Owner,
        id: &ScopeId,
        snapshot: &ScopeSnapshot,
    ) -> Option<ScopeReport> {
        let mut in_flight = snapshot.in_flight;
        for (peer, theirs) in agreement.elsewhere.get(id).into_iter().flatten() {
            if self.kind != ReportKind::View || *peer == self.peer {
                in_flight.subtract(*theirs);
            }
        }
        let after = compared_part(snapshot.clone(), owner);
        let mut agree = || agreement.agreed.insert(id.clone(), after.clone());
        let before = match self.kind {
            ReportKind::View => None,
            ReportKind::Handover => agree().and(None),
            ReportKind::Changes => Some(agree().unwrap_or_default()),
        };
        if before.as_ref() == Some(&after) {
            let is_busy = in_flight != InFlight::default();
            return is_busy.then(|| ScopeReport {
                in_flight,
                ..ScopeReport::default()
            });
        }
        Some(ScopeReport {
            in_flight,
            before: before.map(Box::new),
            after: Some(Box::new(after)),
        })
    }

    /// A follower passes what it spends to the leader, which alone saves it.
    fn report_spend(
        &self,
        report: &mut LimiterReport,
        agreement: &mut Agreement,
        client: &str,
        snapshot: &ScopeSnapshot,
    ) {
        if self.kind != ReportKind::Changes {
            report.spend = Some(snapshot.spending.total.unwrap_or_default());
        }
        if self.kind == ReportKind::Handover {
            report.reserved_in_file = Some(self.file.reserved(client));
        }
        if self.kind != ReportKind::View {
            report.unsaved = snapshot.spending.unpublished;
            let known = std::mem::replace(&mut agreement.last_used, snapshot.last_used);
            report.last_used = snapshot.last_used.filter(|used| Some(*used) != known);
        }
    }

    /// Counts the peer's calls as in flight here.
    fn hold(
        &self,
        agreement: &mut Agreement,
        scopes: &mut dyn SharedScopes,
        id: &ScopeId,
        in_flight: InFlight,
    ) {
        if in_flight != InFlight::default() && scopes.find(id).is_some() {
            let holders = agreement.elsewhere.entry(id.clone()).or_default();
            holders.push((self.peer, in_flight));
            add(
                scopes,
                id,
                &ScopeSnapshot {
                    in_flight,
                    ..ScopeSnapshot::default()
                },
            );
        }
    }

    /// Frees all that the peer was said to have in flight.
    fn release(&self, agreement: &mut Agreement, scopes: &mut dyn SharedScopes) {
        agreement.elsewhere.retain(|id, holders| {
            for (_, in_flight) in holders.extract_if(.., |(peer, _)| *peer == self.peer) {
                let before = ScopeSnapshot {
                    in_flight,
                    ..ScopeSnapshot::default()
                };
                scopes.apply(Update {
                    id,
                    before: &before,
                    after: &ScopeSnapshot::default(),
                });
                scopes.mark_changed(id);
            }
            !holders.is_empty()
        });
    }
}

/// A snapshot without the fields that have a place of their own in a [`LimiterReport`].
fn compared_part(snapshot: ScopeSnapshot, owner: &Owner) -> ScopeSnapshot {
    let is_providers = matches!(owner, Owner::Provider(_));
    ScopeSnapshot {
        origin: 0,
        spending: Spending {
            total: snapshot.spending.total.filter(|_| is_providers),
            ..Spending::default()
        },
        last_used: None,
        proven: false,
        in_flight: InFlight::default(),
        ..snapshot
    }
}

fn add(scopes: &mut dyn SharedScopes, id: &ScopeId, after: &ScopeSnapshot) {
    scopes.apply(Update {
        id,
        before: &ScopeSnapshot::default(),
        after,
    });
}

fn apply_change(
    agreement: &mut Agreement,
    scopes: &mut dyn SharedScopes,
    id: &ScopeId,
    report: &ScopeReport,
    origin: u64,
) {
    let (Some(after), Some(own)) = (report.after.as_deref(), scopes.snapshot(id)) else {
        return;
    };
    let stated = report.before.as_deref().cloned();
    let before = stated
        .or_else(|| agreement.agreed.insert(id.clone(), after.clone()))
        .unwrap_or_else(|| compared_part(own, &scopes.owner()));
    scopes.apply(Update {
        id,
        before: &before,
        after: &ScopeSnapshot {
            origin,
            ..after.clone()
        },
    });
    scopes.mark_changed(id);
}

/// Applies only what a fleet doesn't share: an operator's switch.
fn apply_switch(scopes: &mut dyn SharedScopes, id: &ScopeId, report: &ScopeReport) {
    let Some(off) = report.after.as_ref().map(|after| after.off) else {
        return;
    };
    if report
        .before
        .as_ref()
        .is_none_or(|before| before.off != off)
    {
        let switched = |off| ScopeSnapshot {
            off,
            ..ScopeSnapshot::default()
        };
        scopes.apply(Update {
            id,
            before: &switched(!off),
            after: &switched(off),
        });
    }
    scopes.mark_changed(id);
}

fn apply_spend(scopes: &mut dyn SharedScopes, report: &LimiterReport) {
    let after = ScopeSnapshot {
        spending: Spending {
            total: report.spend,
            unpublished: report.unsaved,
            last_cost: report.last_cost,
            shared: Vec::new(),
        },
        last_used: report.last_used,
        ..ScopeSnapshot::default()
    };
    add(scopes, &ScopeId::default(), &after);
    scopes.mark_changed(&ScopeId::default());
}
