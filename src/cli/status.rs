//! `keyweir status`, which asks a running gateway how its providers and keys stand, and
//! `keyweir admin-token`.

use secrecy::ExposeSecret;

use super::admin_api::AdminApi;
use super::table::printable;
use super::{CommandResult, locate, say};
use crate::admin::{GatewayStatus, Outage, ProviderSummary, RuleStatus, TokenFile};
use crate::config::Source;
use crate::limits::{Headroom, Hold, Measure, ScopeStatus};

pub fn status(source: Source, json: bool) -> CommandResult {
    let reply = AdminApi::find(source)?.status()?;
    match json {
        true => say(format_args!("{reply:#}")),
        false => say(report(&serde_json::from_value(reply)?).join("\n")),
    }
    Ok(())
}

/// `keyweir admin-token`.
pub fn admin_token(source: Source) -> CommandResult {
    let located = locate::leniently(source)?;
    let file = TokenFile::new(&located.data_dir);
    // The gateway may have a token from an environment that this shell lacks.
    let running = locate::ask_admin_access(&located.data_dir).ok();
    let configured = located
        .admin
        .token
        .map(|token| token.expose_secret().to_owned());
    let token = running
        .map_or(configured, |access| access.token)
        .map_or_else(|| file.read(), Ok);
    say(token.map_err(|error| {
        format!(
            "no `admin_token` is set, and {} can't be read ({error}); the gateway makes it when it \
             starts, so give that one's --config, and run this as its user",
            file.path().display()
        )
    })?);
    Ok(())
}

fn report(status: &GatewayStatus) -> Vec<String> {
    let GatewayStatus {
        version,
        listen,
        in_flight,
        queued,
        ..
    } = status;
    let up = span(status.uptime_seconds.saturating_mul(1000));
    let mut lines = vec![format!(
        "keyweir {version} on {listen}, up {up}: {in_flight} in flight, {queued} queued"
    )];
    if let Some(reload) = &status.reloads.last {
        lines.push(match &reload.error {
            Some(error) => format!("The reload at {} FAILED: {error}", reload.time),
            None => format!("The config was reloaded at {}.", reload.time),
        });
    }
    lines.extend(
        status
            .fleet
            .iter()
            .filter(|fleet| fleet.joined)
            .map(ToString::to_string),
    );
    lines.extend(
        status
            .warnings
            .iter()
            .map(|warning| format!("Warning: {warning}")),
    );
    let names = status
        .providers
        .iter()
        .map(|it| &it.status)
        .flat_map(|provider| {
            provider
                .keys
                .iter()
                .map(|key| key.name.len() + 2)
                .chain([provider.standing.name.len()])
        });
    let width = names.max().unwrap_or(0);
    for ProviderSummary { status, outages } in &status.providers {
        lines.push(String::new());
        lines.extend(rows("", &status.standing, outages, width));
        lines.extend(
            status
                .keys
                .iter()
                .flat_map(|key| rows("  ", key, &[], width)),
        );
    }
    for line in &status.queue {
        let target = format!("{}/{}", line.provider, line.model.escape_debug());
        lines.push(format!(
            "\n{} waiting: {target} {}",
            line.waiting, line.reason
        ));
    }
    if !status.waits.is_empty() {
        lines.push(String::new());
    }
    for wait in &status.waits {
        lines.push(printable(&format!(
            "{} waiting from {}: {} of {}",
            wait.waiting, wait.client, wait.limit, wait.scope
        )));
    }
    lines.extend(learned_rules(&status.learned));
    lines
}

/// The learned rules, as the tables of a config that would pin them.
fn learned_rules(learned: &[RuleStatus]) -> Vec<String> {
    let mut lines = Vec::new();
    if !learned.is_empty() {
        lines.push("\n# Learned from refusals. `keyweir forget-rules` clears these.".to_owned());
    }
    for rules in learned.chunk_by(|a, b| (&a.provider, &a.model) == (&b.provider, &b.model)) {
        let quoted = |name: &str| toml::Value::from(name).to_string();
        let provider = quoted(&rules[0].provider);
        let model = quoted(&rules[0].model);
        lines.push(format!("[providers.{provider}.models.{model}]"));
        for rule in rules {
            lines.push(format!(
                "{}  # for {}",
                rule.quirks,
                span(rule.expires_in_ms)
            ));
        }
    }
    lines
}

/// The name and the state, and beside them one line for each outage, hold, budget and limit.
fn rows(indent: &str, standing: &ScopeStatus, outages: &[Outage], width: usize) -> Vec<String> {
    let name = format!("{indent}{}", standing.name);
    let first = format!("{name:width$}  {:7}", standing.state.name());
    let notes = outages
        .iter()
        .map(outage)
        .chain(standing.holds.iter().map(hold))
        .chain(budget(standing))
        .chain(standing.limits.iter().map(headroom));
    let starts = [first.as_str()].into_iter().chain(std::iter::repeat(""));
    let row = |(start, note)| format!("{start:0$}  {note}", first.len());
    let rows: Vec<_> = starts.zip(notes).map(row).collect();
    if rows.is_empty() {
        vec![first.trim_end().into()]
    } else {
        rows
    }
}

fn outage(outage: &Outage) -> String {
    let end = outage
        .ends_in_ms
        .map_or("until an operator steps in".into(), comeback);
    format!("can't serve{}, {end}", for_model(outage.model.as_deref()))
}

fn hold(hold: &Hold) -> String {
    let cause = hold.cause.name().replace('_', " ");
    let model = for_model(hold.model.as_deref());
    format!("{cause}{model}, {}", comeback(hold.ends_in_ms))
}

fn comeback(ends_in_ms: u64) -> String {
    match ends_in_ms {
        0 => "the next request tests it".into(),
        ms => format!("back in {}", span(ms)),
    }
}

fn budget(standing: &ScopeStatus) -> Option<String> {
    let budget = standing.budget?;
    let spent = format!("${:.2} of ${:.2} spent", budget.spent_usd, budget.usd);
    Some(match budget.renews_in_ms {
        Some(ms) => format!("{spent}, starts again in {}", span(ms)),
        None => spent,
    })
}

fn headroom(headroom: &Headroom) -> String {
    let Headroom {
        remaining, unit, ..
    } = *headroom;
    let limit = headroom
        .limit
        .map(|limit| format!(" of {limit}"))
        .unwrap_or_default();
    let what = match unit {
        Measure::Concurrent => "calls at once".into(),
        rate => rate.name().replace('_', " "),
    };
    let per = match headroom.window_seconds {
        None => String::new(),
        Some(60) => " a minute".into(),
        Some(3600) => " an hour".into(),
        Some(86_400) => " a day".into(),
        Some(2_419_200..=2_678_400) => " a month".into(),
        Some(seconds) => format!(" in {}", span(seconds.saturating_mul(1000))),
    };
    let model = for_model(headroom.model.as_deref());
    let more = headroom
        .returns_in_ms
        .map(|ms| format!(", more in {}", span(ms)));
    format!(
        "{remaining}{limit} {what}{per} left{model}{}",
        more.unwrap_or_default()
    )
}

/// A client chose the name, so it may hold a terminal's control codes.
fn for_model(model: Option<&str>) -> String {
    model
        .map(|model| format!(" ({})", model.escape_debug()))
        .unwrap_or_default()
}

fn span(ms: u64) -> String {
    match ms.div_ceil(1000) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}
