//! Turns the tree of settings into a [`Config`], checking whatever spans more than one value.

mod admin;
mod capture;
mod catalog;
mod clients;
mod cloud;
mod credentials;
mod endpoints;
mod fleet;
mod keys;
mod models;
mod network;
mod presets;
mod providers;
mod routes;
mod server;

use std::sync::Arc;

use serde_json::Value;

pub(super) use self::presets::{Preset, Presets};
pub use self::server::default_data_dir;
use super::context::Context;
use super::error::{Checked, ConfigError, Place, Problem, Under, refuse};
use super::reader::read;
use super::schema::ConfigFile;
use super::{AlertSettings, Collector, Config, Egress, Inputs, Source};

/// Stands in for an address whose variable or file is missing, in commands that reach no provider.
const UNREAD_URL: &str = "https://unread.invalid";

const MODEL_VARIABLE: &str = "KEYWEIR_MODEL";

pub(super) fn config(
    tree: &Value,
    source: &Source,
    presets: &Presets,
    mut context: Context<'_>,
    locate: impl Fn(Problem) -> ConfigError,
) -> Result<Config, ConfigError> {
    let flag = |name: &str| Place::Named(name.to_owned());
    context.skip_secrets = source.skip_secrets;
    let mut config = settings(tree, presets, &mut context).map_err(&locate)?;

    config.keys_were_made = source
        .keys_were_made
        .is_some_and(|look| look(&config.server.data_dir));
    config.server.listen = source
        .listen_address()?
        .map_or(config.server.listen, |it| vec![it]);
    config
        .check_access(&config.server.listen)
        .map_err(|problem| match source.listen {
            Some(_) => flag("--listen").error(problem.message),
            None => locate(problem.under("listen").under("server")),
        })?;
    config.admin.listen = source.admin_address()?.or(config.admin.listen);
    if !source.skip_secrets {
        config
            .admin
            .check_access()
            .map_err(|problem| match source.admin_listen {
                Some(_) => flag("--admin-listen").error(problem.message),
                None => locate(problem.under("admin_listen").under("server")),
            })?;
        admin::check_token_is_no_key(&config).map_err(&locate)?;
        server::check_no_loop(&config).map_err(&locate)?;
    }

    let variable = context.variables().get(MODEL_VARIABLE);
    let from_flag = source
        .model
        .as_ref()
        .filter(|model| !model.trim().is_empty());
    let model = from_flag.map(|model| (model, flag("--model")));
    if let Some((model, place)) = model.or(variable.map(|set| (&set.value, set.place.clone()))) {
        routes::catch_all(model, &mut config).map_err(|problem| place.error(problem.message))?;
    }
    Ok(Config {
        warnings: context.warnings,
        ..config
    })
}

fn settings(tree: &Value, presets: &Presets, context: &mut Context<'_>) -> Checked<Config> {
    let file: ConfigFile = read(tree)?;
    let providers = file.providers.iter().map(|(name, table)| {
        let provider = providers::resolve(name, table, tree.get("timeouts"), presets, context);
        provider.map(Arc::new).under(name.as_str())
    });
    let providers = providers.collect::<Checked<Vec<_>>>().under("providers")?;
    if providers.is_empty() {
        return refuse(
            "no provider is configured; add one, such as [providers.groq] with \
             keys = [\"env:GROQ_API_KEY\"]",
        );
    }
    let catalog = file
        .catalog
        .map(|table| catalog::resolve(&table.0, context));
    let prices = file.prices.map(|table| catalog::resolve(&table.0, context));
    let capture = file
        .capture
        .as_ref()
        .map(|table| capture::resolve(table, context));
    let fleet = file
        .fleet
        .as_ref()
        .map(|table| fleet::resolve(table, context));
    Ok(Config {
        catalog: catalog.transpose().under("catalog")?,
        prices: prices.transpose().under("prices")?,
        batches: file.batches,
        conversations: file.conversations,
        teams: clients::teams(&file.teams).under("teams")?,
        server: server::resolve(&file.server, context).under("server")?,
        admin: admin::resolve(&file.server, context).under("server")?,
        timeouts: file.timeouts,
        // Each provider that goes by a faulty setting has reported it.
        egress: network::environment(context).unwrap_or(Egress::Direct),
        routes: routes::resolve(&file.routes, &providers).under("routes")?,
        clients: clients::resolve(&file.clients, &file.teams, context).under("clients")?,
        keys_were_made: false,
        providers,
        retention: file.ledger.retention,
        capture: capture.transpose().under("capture")?,
        fleet: fleet.transpose().under("fleet")?,
        collector: Collector::resolve(file.telemetry.as_ref(), context).under("telemetry")?,
        alerts: AlertSettings::resolve(file.alerts.as_ref(), context).under("alerts")?,
        warnings: Vec::new(),
        file: None,
        inputs: Inputs::default(),
    })
}
