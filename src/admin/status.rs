//! How the whole gateway stands: `/api/status`.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::AdminServer;
use super::learned::{self, RuleStatus};
use super::outages::ProviderSummary;
use crate::config::{Class, Config, ReloadLog};
use crate::ledger::LedgerHealth;
use crate::limits::{QueueStatus, Time};
use crate::routing::describe;
use crate::sharing::Membership;

#[derive(Serialize, Deserialize)]
pub struct GatewayStatus {
    pub version: String,
    pub listen: SocketAddr,
    pub uptime_seconds: u64,
    pub token_required: bool,
    /// The request for this status came with the dashboard's cookie.
    #[serde(default)]
    pub signed_in: bool,
    pub keys_required: bool,
    /// Requests that have begun and not ended, those that wait included.
    pub in_flight: usize,
    pub queued: usize,
    /// A request that would take any of several targets is in the line of each.
    pub queue: Vec<QueueSummary>,
    /// Each waiting request once, under the limit that holds it. That may be its client's own.
    #[serde(default)]
    pub waits: Vec<WaitSummary>,
    pub providers: Vec<ProviderSummary>,
    /// What providers' refusals have taught.
    #[serde(default)]
    pub learned: Vec<RuleStatus>,
    /// `None` for a gateway by itself.
    pub fleet: Option<Membership>,
    pub reloads: ReloadLog,
    /// Of the config, the ledger, the fleet and a drain.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct QueueSummary {
    pub provider: Arc<str>,
    pub model: Arc<str>,
    pub waiting: usize,
    /// What the first of them waits for, as the rest of a sentence about the model.
    pub reason: String,
    pub next_in_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct WaitSummary {
    pub client: Arc<str>,
    pub class: Class,
    /// As in a row's `waited_for`, like `scope`.
    pub limit: String,
    pub scope: String,
    pub waiting: usize,
}

impl AdminServer {
    pub(super) fn status(&self, config: &Config) -> GatewayStatus {
        let admission = &self.gateway.admission;
        let providers: Vec<_> = config
            .providers
            .iter()
            .filter_map(|provider| admission.status(&provider.name))
            .collect();
        let now = admission.now();
        let queue = providers.iter().flat_map(|provider| {
            provider
                .lines
                .iter()
                .map(|line| QueueSummary::new(&provider.standing.name, line, now))
        });
        let ledger = ledger_warnings(self.gateway.ledger.health());
        let fleet = self.gateway.fleet.as_ref().map(|it| it.membership());
        let cut_off = fleet
            .as_ref()
            .filter(|it| !it.joined)
            .map(Membership::to_string);
        let stopping = (self.gateway.unready)().map(|why| format!("Not ready: {why}"));
        let troubles = ledger.chain(cut_off).chain(stopping);
        GatewayStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            listen: self.gateway.address,
            uptime_seconds: now.since(self.started).as_secs(),
            token_required: config.admin.token.is_some(),
            signed_in: false,
            keys_required: !self.gateway.keys.is_open(),
            in_flight: (self.gateway.in_flight)(),
            queued: admission.waiting(),
            queue: queue.collect(),
            waits: self.waits(),
            providers: providers.into_iter().map(Into::into).collect(),
            learned: learned::list(config, std::time::UNIX_EPOCH + now.unix()),
            fleet,
            reloads: self.gateway.config.reload_log(),
            warnings: config.warnings.iter().cloned().chain(troubles).collect(),
        }
    }

    /// From the most requests.
    fn waits(&self) -> Vec<WaitSummary> {
        let counts = self.gateway.admission.waits().into_iter();
        let mut waits: Vec<_> = counts
            .map(|count| WaitSummary {
                client: count.party.client,
                class: count.party.class,
                limit: count.reason.limit.into(),
                scope: count.reason.scope(),
                waiting: count.waiting,
            })
            .collect();
        waits.sort_by_key(|it| (Reverse(it.waiting), it.client.clone(), it.scope.clone()));
        waits
    }
}

impl QueueSummary {
    fn new(provider: &Arc<str>, line: &QueueStatus, now: Time) -> Self {
        Self {
            provider: provider.clone(),
            model: line.model.clone(),
            waiting: line.waiting,
            reason: line
                .blocked
                .as_ref()
                .map_or_else(|| "is busy".into(), describe),
            next_in_ms: line.blocked.and_then(|block| block.until.millis_after(now)),
        }
    }
}

fn ledger_warnings(LedgerHealth { dropped, error }: LedgerHealth) -> impl Iterator<Item = String> {
    let failing = error.map(|error| format!("The ledger isn't being written: {error}"));
    let lost = (dropped > 0).then(|| format!("Requests that the ledger has missed: {dropped}"));
    failing.into_iter().chain(lost)
}
