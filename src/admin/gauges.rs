//! `/metrics`: the ledger's counters, and the status as gauges.
//!
//! The gauges are made anew for each scrape, so a key that leaves the config leaves them too.

use prometheus::{Counter, GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};

use super::message::{AdminReply, AdminResult};
use super::{AdminServer, GatewayStatus};
use crate::config::Config;
use crate::heap;
use crate::limits::{Availability, HoldCause, ProviderStatus, ScopeStatus};
use crate::sharing::Membership;

const QUOTA_LABELS: &[&str] = &["provider", "key", "model", "unit", "window"];

impl AdminServer {
    pub(super) fn metrics(&self, config: &Config) -> AdminResult {
        // First, so that the scrape's own memory is left out.
        let heap_bytes = heap::in_use();
        let gauges = render(&self.status(config), heap_bytes);
        let gauges = gauges.map_err(|error| AdminReply::error(500, error))?;
        let text = self.gateway.ledger.metrics() + &gauges;
        Ok(AdminReply::new(
            "text/plain; version=0.0.4; charset=utf-8",
            text,
        ))
    }
}

fn render(status: &GatewayStatus, heap_bytes: Option<u64>) -> Result<String> {
    let gauges = Gauges(Registry::new_custom(Some("keyweir".into()), None)?);
    gauges.of_gateway(status)?;
    if let Some(bytes) = heap_bytes {
        gauges.add("heap_bytes", "Memory that is allocated and not freed.", &[])?(&[], bytes);
    }
    status
        .fleet
        .iter()
        .try_for_each(|fleet| gauges.of_fleet(fleet))?;
    let providers: Vec<_> = status.providers.iter().map(|it| &it.status).collect();
    gauges.of_providers(&providers)?;
    gauges.of_keys(&providers)?;
    gauges.of_quotas(&providers)?;
    TextEncoder::new().encode_to_string(&gauges.0.gather())
}

struct Gauges(Registry);

impl Gauges {
    /// Gives the function that sets the new gauge for some labels.
    fn add(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> Result<impl Fn(&[&str], u64) + use<>> {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        self.0.register(Box::new(gauge.clone()))?;
        Ok(move |labels: &[&str], value: u64| gauge.with_label_values(labels).set(value as f64))
    }

    fn of_gateway(&self, status: &GatewayStatus) -> Result<()> {
        let GatewayStatus {
            reloads, version, ..
        } = status;
        let failing = reloads
            .last
            .as_ref()
            .is_some_and(|reload| reload.error.is_some());
        let plain = [
            (
                "requests_in_flight",
                "Requests that have not ended.",
                status.in_flight,
            ),
            ("queue_depth", "Requests that wait for room.", status.queued),
            (
                "config_reload_failing",
                "1 if the last reload failed.",
                failing.into(),
            ),
        ];
        for (name, help, value) in plain {
            self.add(name, help, &[])?(&[], value as u64);
        }
        self.add("build_info", "Always 1.", &["version"])?(&[version], 1);
        let options = Opts::new("config_reloads_total", "Reloads of the config.");
        let counter = IntCounterVec::new(options, &["result"])?;
        counter
            .with_label_values(&["success"])
            .inc_by(reloads.succeeded);
        counter
            .with_label_values(&["failure"])
            .inc_by(reloads.failed);
        self.0.register(Box::new(counter))
    }

    fn of_fleet(&self, fleet: &Membership) -> Result<()> {
        let joined = "1 while limits are shared, 0 while the gateway keeps to its share.";
        self.add("fleet_joined", joined, &[])?(&[], fleet.joined.into());
        self.add("fleet_gateways", "The gateways last known.", &[])?(&[], fleet.gateways);
        let counters = [
            (
                "fleet_outages_total",
                "Times that the server was lost.",
                fleet.outages as f64,
            ),
            (
                "fleet_round_trips_total",
                "Calls to the server.",
                fleet.round_trips as f64,
            ),
            (
                "fleet_round_trip_seconds_total",
                "Time in those calls.",
                fleet.round_trip_seconds,
            ),
        ];
        counters.into_iter().try_for_each(|(name, help, value)| {
            let counter = Counter::new(name, help)?;
            counter.inc_by(value);
            self.0.register(Box::new(counter))
        })
    }

    fn of_providers(&self, providers: &[&ProviderStatus]) -> Result<()> {
        let add = |name, help| self.add(name, help, &["provider"]);
        let calls = add(
            "provider_calls_in_flight",
            "Calls to the provider that have not ended.",
        )?;
        let queue = add(
            "provider_queue_depth",
            "Requests that wait for the provider.",
        )?;
        let breakers = add(
            "breakers_open",
            "Open breakers of the provider and its models.",
        )?;
        let state = self.add("provider_state", "1 for its state.", &["provider", "state"])?;
        for ProviderStatus {
            standing, lines, ..
        } in providers
        {
            let name = &*standing.name;
            let open = standing
                .holds
                .iter()
                .filter(|hold| hold.cause == HoldCause::BreakerOpen);
            calls(&[name], standing.in_flight);
            queue(&[name], lines.iter().map(|line| line.waiting as u64).sum());
            breakers(&[name], open.count() as u64);
            states(standing).for_each(|(label, value)| state(&[name, label], value));
        }
        Ok(())
    }

    fn of_keys(&self, providers: &[&ProviderStatus]) -> Result<()> {
        let state = self.add(
            "key_state",
            "1 for its state.",
            &["provider", "key", "state"],
        )?;
        let rest = self.add(
            "key_resting",
            "1 while it rests.",
            &["provider", "key", "cause"],
        )?;
        for ProviderStatus {
            standing: provider,
            keys,
            ..
        } in providers
        {
            for key in keys {
                states(key)
                    .for_each(|(label, value)| state(&[&provider.name, &key.name, label], value));
                key.holds
                    .iter()
                    .for_each(|it| rest(&[&provider.name, &key.name, it.cause.name()], 1));
            }
        }
        Ok(())
    }

    fn of_quotas(&self, providers: &[&ProviderStatus]) -> Result<()> {
        let remaining = self.add("quota_remaining", "What is left of a limit.", QUOTA_LABELS)?;
        let limit = self.add("quota_limit", "The size of a limit.", QUOTA_LABELS)?;
        for ProviderStatus {
            standing: provider,
            keys,
            ..
        } in providers
        {
            for (key, standing) in keys
                .iter()
                .map(|key| (&*key.name, key))
                .chain([("", provider)])
            {
                // Of two limits with the same labels, the one with less left is set last.
                let mut limits: Vec<_> = standing.limits.iter().collect();
                limits.sort_by_key(|it| std::cmp::Reverse(it.remaining));
                for it in limits {
                    let window = it
                        .window_seconds
                        .map(|it| format!("{it}s"))
                        .unwrap_or_default();
                    let model = it.model.as_deref().unwrap_or_default();
                    let labels = [&*provider.name, key, model, it.unit.name(), &window];
                    remaining(&labels, it.remaining);
                    it.limit.into_iter().for_each(|size| limit(&labels, size));
                }
            }
        }
        Ok(())
    }
}

fn states(standing: &ScopeStatus) -> impl Iterator<Item = (&'static str, u64)> {
    Availability::ALL
        .into_iter()
        .map(|state| (state.name(), (state == standing.state).into()))
}
