//! Brings what the server says of a scope to the limiter that has it.

use std::sync::Arc;

use super::FleetCoordinator;
use super::client_keys::FleetKeys;
use super::notes::{ScopeNote, TOPICS};
use super::protocol::{read_scope_name, scope_name};
use crate::config::Budget;
use crate::limits::{Arbiter, CountKind, Owner, ScopeId, period_end};
use crate::sharing::coordinator::{Coordinator, Limiters};

pub struct FleetListener {
    pub fleet: Arc<FleetCoordinator>,
    pub limiters: Limiters,
    pub keys: Arc<FleetKeys>,
}

impl FleetListener {
    /// A scope's totals or notes may have changed. Its waiters have made their claims on return.
    pub fn changed(&self, scope: &str) {
        let Some((owner, id)) = read_scope_name(scope) else {
            return self.keys.changed(scope);
        };
        self.limiters.with(&owner, |limiter| {
            let now = limiter.now();
            let Some(own) = limiter.scopes().find(&id) else {
                return;
            };
            own.follow(&self.fleet.totals(scope).unwrap_or_default(), now);
            let unread = TOPICS.into_iter().filter_map(|topic| {
                let text = self
                    .fleet
                    .replica
                    .lock()
                    .take_unread(scope, topic, self.fleet.now())?;
                ScopeNote::received(id.clone(), topic, &text)
            });
            self.fleet.apply(limiter, &unread.collect());
            limiter.scopes().mark_changed(&id);
        });
    }

    /// Publishes the changes that no call has announced, such as an operator's clearing of rules.
    pub fn publish(&self) {
        for owner in self.limiters.providers() {
            self.limiters
                .with(&owner, |limiter| self.fleet.announce(limiter));
        }
    }
}

pub fn offer_windows(fleet: &FleetCoordinator, limiters: &Limiters, owner: &Owner) {
    limiters.with(owner, |limiter| {
        let scopes = limiter.scopes();
        for id in scopes.ids() {
            for window in scopes.snapshot(&id).into_iter().flat_map(|it| it.windows) {
                let count = CountKind::window(window.unit, window.span);
                fleet.offer(&scope_name(owner, &id), count, window.sums());
            }
        }
    });
}

pub fn offer_client_counts(fleet: &FleetCoordinator, limiters: &Limiters) {
    let now = limiters.admission.now();
    let keys = limiters.keys.all();
    let teams = limiters.keys.teams();
    let keys = keys.iter().filter(|key| !key.is_revoked());
    let clients = keys.map(|key| (&key.client, &key.limits));
    for (client, limits) in clients.chain(teams.iter().map(|team| (&team.client, &team.limits))) {
        let owner = limits.owner();
        offer_windows(fleet, limiters, &owner);
        if let Some(Budget { per, .. }) = client.terms.budget {
            let spent = vec![(period_end(per, now), limits.spent(per, now))];
            fleet.offer(
                &scope_name(&owner, &ScopeId::default()),
                CountKind::Spend(per),
                spent,
            );
        }
    }
}
