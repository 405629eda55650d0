//! One `[providers]` table, laid over its preset.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use jiff::tz::TimeZone;
use serde_json::Value;

use super::{Preset, Presets, cloud, endpoints, keys, models, network};
use crate::config::context::{Context, Reference};
use crate::config::document::overlay;
use crate::config::error::{Checked, Problem, Under, closest, refuse, shown};
use crate::config::families::Family;
use crate::config::label::label;
use crate::config::reader::read;
use crate::config::schema::{ProviderFile, Table};
use crate::config::units::fixed_offset;
use crate::config::{ErrorRule, Health, Provider, Reset};

pub(super) fn resolve(
    name: &str,
    table: &Value,
    timeouts: Option<&Value>,
    presets: &Presets,
    context: &mut Context<'_>,
) -> Checked<Provider> {
    if name.contains(['/', '*']) {
        return refuse("a provider's name can't contain / or *");
    }
    // Read alone first, so that a fault in it is reported in its own terms.
    let own: ProviderFile = read(table)?;
    let table: Table = read(table)?;
    let preset = preset(name, &own, presets)?;
    if let Some(why) = preset
        .closure("base_url")
        .filter(|_| own.base_url.is_none())
    {
        return refuse(why);
    }

    let mut merged = preset.table.clone();
    endpoints::follow_base(&mut merged, &own, context);
    overlay(
        &mut merged,
        &timeouts
            .map(|all| ("timeouts".to_owned(), all.clone()))
            .into_iter()
            .collect(),
    );
    overlay(&mut merged, &table);
    let mut file: ProviderFile = read(&merged.into())?;

    if file.keys.is_empty() && own.base_url.is_none() && !preset.is_local() {
        let variable = name
            .to_uppercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        return refuse(format!(
            "it has no keys; add keys = [\"env:{variable}_API_KEY\"]"
        ));
    }
    let keys = keys::resolve(name, &file, context)?;
    cloud::fill(
        &mut file,
        &own,
        preset.table.get("base_url").and_then(Value::as_str),
        &keys,
        context,
    )?;
    let endpoints = endpoints::resolve(&file, &own, context)?;
    let (models, other_models) = models::resolve(&preset.table, &table, &endpoints)?;
    models::check_formats(&own, &endpoints).under("models")?;
    let session_header = file.session_header.as_deref().map(endpoints::header_name);
    Ok(Provider {
        name: label(name)?,
        endpoints,
        headers: headers(file.headers.as_ref(), context).under("headers")?,
        budget: file.budget,
        has_budget: file.budget.is_some() || keys.iter().any(|key| key.budget.is_some()),
        keys,
        warm: file.warm.unwrap_or(true),
        region: file.region,
        probe_model: file.probe_model,
        egress: match &file.proxy {
            Some(setting) => network::egress(setting, context).under("proxy")?,
            None => network::environment(context)?,
        },
        ca: file
            .ca
            .as_deref()
            .filter(|_| !context.skip_secrets)
            .map(|ca| network::authorities(ca, context))
            .transpose()
            .under("ca")?,
        rotation: file.rotation,
        limits: file.limits,
        families: families(&file.families).under("families")?,
        models,
        other_models,
        discovery: file.discovery.map(|table| table.0).unwrap_or_default(),
        catalog_id: file.catalog_id.unwrap_or(preset.name),
        known: Default::default(),
        context_margin: file.context_margin,
        session_header: session_header.transpose().under("session_header")?,
        timeouts: file.timeouts,
        health: health(file.health),
        reset: file
            .reset_zone
            .as_deref()
            .map(reset)
            .transpose()
            .under("reset_zone")?,
        router: file.router,
        errors: error_rules(own.errors, &preset.table).under("errors")?,
        limit_headers: file.limit_headers,
    })
}

/// The preset that a provider names or is named like. One that has none gets an empty table.
fn preset(name: &str, own: &ProviderFile, presets: &Presets) -> Checked<Preset> {
    match (&own.preset, presets.get(name)) {
        (Some(preset), _) => presets.get(preset).cloned().under("preset"),
        (None, Ok(preset)) => Ok(preset.clone()),
        (None, Err(_)) if own.base_url.is_some() => Ok(Preset::blank(name)),
        (None, Err(_)) => refuse(match closest(name, &presets.names()) {
            Some(meant) => {
                format!("no preset has this name; did you mean `{meant}`? If not, add a base_url")
            }
            None => format!(
                "no preset has this name; add a base_url, or a preset: {}",
                presets.names().join(", ")
            ),
        }),
    }
}

fn families(names: &[String]) -> Checked<Vec<&'static Family>> {
    let named = |(index, name): (usize, &String)| Family::named(name).under(index);
    names.iter().enumerate().map(named).collect()
}

/// The user's rules go before the preset's, where any other list would replace the preset's.
fn error_rules(mut rules: Vec<ErrorRule>, preset: &Table) -> Checked<Vec<ErrorRule>> {
    if let Some(index) = rules.iter().position(ErrorRule::is_unconditional) {
        return refuse("this rule would fit every error; add a status, a code or a message")
            .under(index);
    }
    if let Some(index) = rules.iter().position(ErrorRule::is_wrongly_tentative) {
        return refuse("only bad_key, no_credit and no_such_model can be `tentative`").under(index);
    }
    if let Some(inherited) = preset.get("errors") {
        rules.extend(read::<Vec<ErrorRule>>(inherited)?);
    }
    Ok(rules)
}

fn headers(setting: Option<&Value>, context: &mut Context<'_>) -> Checked<HeaderMap> {
    let table: Table = match setting {
        None => Table::new(),
        Some(Value::String(text)) if !matches!(Reference::parse(text), Reference::Text(_)) => {
            serde_json::from_str(&context.value_or(text, "{}")?)
                .or_else(|_| refuse(r#"expected a JSON object, such as {"X-Title": "my-app"}"#))?
        }
        Some(table) => read(table)?,
    };
    let mut headers = HeaderMap::new();
    for (name, value) in &table {
        let added = header(name, value, context).and_then(|(name, value)| {
            headers
                .try_insert(name, value)
                .or_else(|_| refuse("there are too many headers"))
        });
        added.under(name.as_str())?;
    }
    Ok(headers)
}

fn header(
    name: &str,
    value: &Value,
    context: &mut Context<'_>,
) -> Checked<(HeaderName, HeaderValue)> {
    let name = endpoints::header_name(name)?;
    let framing = [
        header::CONNECTION,
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
    ];
    if framing.contains(&name) {
        return refuse(format!("keyweir sets {name} itself; remove it"));
    }
    let mut value = HeaderValue::try_from(context.value_or(&read::<String>(value)?, "")?)
        .or_else(|_| refuse("a header's value can't hold a line break or a control character"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

/// A first step that is set above its ceiling raises the ceiling.
fn health(health: Health) -> Health {
    Health {
        max_rest: health.max_rest.max(health.rest),
        max_breaker_open: health.max_breaker_open.max(health.breaker_open),
        ..health
    }
}

fn reset(zone: &str) -> Checked<Reset> {
    let zone = zone.trim();
    let known = if zone.eq_ignore_ascii_case("utc") {
        Some(TimeZone::UTC)
    } else {
        fixed_offset(zone)
            .map(TimeZone::fixed)
            .or_else(|| TimeZone::get(zone).ok())
    };
    known.map(Reset).ok_or_else(|| {
        Problem::new(format!(
            r#"unknown time zone `{}`; write "UTC", "+08:00" or a name like "America/Los_Angeles""#,
            shown(zone)
        ))
    })
}
