//! The `[telemetry]` and `[alerts]` tables: where traces and alerts are sent.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::context::Context;
use super::error::{Checked, Problem, Under};
use super::units::period;
use super::url::Url;

const TRACES_PATH: &str = "/v1/traces";
const BREAKER_OPEN_FOR: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TelemetryFile {
    otlp: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AlertsFile {
    webhook: String,
    #[serde(default, deserialize_with = "period")]
    breaker_open_for: Option<Duration>,
}

/// An OpenTelemetry collector that takes OTLP over HTTP.
#[derive(Clone, PartialEq)]
pub struct Collector {
    /// With the path for traces.
    pub url: Url,
    pub headers: HashMap<String, String>,
    pub service_name: Option<String>,
}

#[derive(Clone)]
pub struct AlertSettings {
    pub webhook: Url,
    pub breaker_open_for: Duration,
}

/// The path and the headers may be secrets, so only the server is shown.
impl fmt::Debug for Collector {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Collector")
            .field(&self.url.origin)
            .finish()
    }
}

/// A webhook's path is its secret.
impl fmt::Debug for AlertSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("AlertSettings")
            .field("webhook", &self.webhook.origin)
            .field("breaker_open_for", &self.breaker_open_for)
            .finish()
    }
}

impl Collector {
    /// The table names the collector, or else the standard variables do.
    pub(super) fn resolve(
        file: Option<&TelemetryFile>,
        context: &mut Context<'_>,
    ) -> Checked<Option<Self>> {
        let is = |name: &str, value: &str| {
            variable(context, name).is_some_and(|it| it.eq_ignore_ascii_case(value))
        };
        if context.skip_secrets
            || is("OTEL_SDK_DISABLED", "true")
            || is("OTEL_TRACES_EXPORTER", "none")
        {
            return Ok(None);
        }
        let url = match file {
            Some(file) => Some(with_traces_path(
                read_url(&file.otlp, context).under("otlp")?,
            )),
            // The variables may be meant for another program, so a fault in them stops nothing.
            None => url_from_variables(context).unwrap_or_else(|why| {
                context
                    .warnings
                    .push(format!("no traces are sent, as {why}"));
                None
            }),
        };
        let listed = exporter_variable(context, "HEADERS").unwrap_or_default();
        let headers = listed.split(',').filter_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            let value = percent_decode_str(value.trim()).decode_utf8_lossy();
            Some((name.trim().to_owned(), value.into_owned()))
        });
        Ok(url.map(|url| Self {
            url,
            headers: headers.collect(),
            service_name: variable(context, "OTEL_SERVICE_NAME").map(str::to_owned),
        }))
    }
}

impl AlertSettings {
    pub(super) fn resolve(
        file: Option<&AlertsFile>,
        context: &mut Context<'_>,
    ) -> Checked<Option<Self>> {
        let Some(file) = file.filter(|_| !context.skip_secrets) else {
            return Ok(None);
        };
        Ok(Some(Self {
            webhook: read_url(&file.webhook, context).under("webhook")?,
            breaker_open_for: file.breaker_open_for.unwrap_or(BREAKER_OPEN_FOR),
        }))
    }
}

fn read_url(setting: &str, context: &mut Context<'_>) -> Checked<Url> {
    Url::parse(&context.value(setting)?).map_err(Problem::new)
}

fn url_from_variables(context: &Context<'_>) -> Result<Option<Url>, String> {
    let whole = variable(context, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").map(Url::parse);
    let base = variable(context, "OTEL_EXPORTER_OTLP_ENDPOINT").map(Url::parse);
    let url = whole
        .or(base.map(|base| base.map(with_traces_path)))
        .transpose();
    let url =
        url.map_err(|why| format!("the endpoint in OTEL_EXPORTER_OTLP_* can't be used: {why}"))?;
    if url.is_some() && exporter_variable(context, "PROTOCOL") == Some("grpc") {
        return Err(
            "OTEL_EXPORTER_OTLP_PROTOCOL asks for gRPC; set `otlp` in [telemetry] to the \
                    collector's HTTP port, usually 4318"
                .into(),
        );
    }
    Ok(url)
}

fn with_traces_path(mut url: Url) -> Url {
    let base = url.path.trim_end_matches('/').trim_end_matches(TRACES_PATH);
    url.path = format!("{base}{TRACES_PATH}");
    url
}

/// The exporter's setting for traces, or else for all signals.
fn exporter_variable<'c>(context: &'c Context<'_>, setting: &str) -> Option<&'c str> {
    variable(context, &format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(context, &format!("OTEL_EXPORTER_OTLP_{setting}")))
}

fn variable<'c>(context: &'c Context<'_>, name: &str) -> Option<&'c str> {
    context.variables().get(name).map(|set| set.value.as_str())
}
