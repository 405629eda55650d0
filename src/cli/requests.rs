//! `keyweir requests`.

use super::table::{align, dollars, printable};
use super::usage::{PeriodArgs, find_ledger};
use super::{CommandResult, say};
use crate::config::Source;
use crate::ledger::{Cursor, Filters, LedgerReader, MOST_ROWS, Row, Search, format_time};
use crate::limits::{Clock, SystemClock};

#[derive(clap::Args)]
pub struct RequestsArgs {
    #[command(flatten)]
    filters: Box<Filters>,
    #[command(flatten)]
    period: PeriodArgs,
    /// How many requests a page has
    #[arg(long, default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MOST_ROWS as i64))]
    limit: u16,
    /// Where to go on from, as printed after the page before
    #[arg(long, value_name = "CURSOR")]
    before: Option<Cursor>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

pub fn requests(args: RequestsArgs, source: Source) -> CommandResult {
    let search = Search {
        filters: *args.filters,
        period: args.period.resolve(SystemClock::new().now())?,
        before: args.before,
        limit: args.limit.into(),
    };
    let data_dir = find_ledger(source, search.period)?;
    let page = LedgerReader::new(&data_dir).search(&search)?;
    let folder = data_dir.display();
    match (&page.rows[..], &search.filters.id) {
        (rows, _) if args.json => say(serde_json::to_string_pretty(rows)?),
        ([], Some(id)) => {
            return Err(format!(
                "the ledger in {folder} has no request {id:?}. A request gets its row when it \
                 ends, at the gateway that served it, and keeps it for `ledger.retention`"
            )
            .into());
        }
        ([], None) => say(format_args!("No requests in the ledger in {folder} match.")),
        ([row], Some(_)) => say(format_args!("{}\n\n{}", facts(row), timeline(row))),
        (rows, _) => say(table(rows)),
    }
    if let Some(next) = page.next {
        eprintln!("For older requests, add: --before {next}");
    }
    Ok(())
}

fn table(rows: &[Row]) -> String {
    let head = [
        "ENDED", "ID", "CLIENT", "MODEL", "STATUS", "WAITED", "TOOK", "COST",
    ];
    let mut lines = vec![head.map(String::from)];
    lines.extend(rows.iter().map(|row| {
        [
            format_time(row.time),
            row.request_id.clone(),
            row.client.as_deref().unwrap_or("-").into(),
            model(row).unwrap_or("-".into()),
            row.status.to_string(),
            seconds(row.queued_ms),
            seconds(row.duration_ms),
            cost(row).unwrap_or("-".into()),
        ]
    }));
    align(&lines, 4)
}

fn facts(row: &Row) -> String {
    let text = |name: &Option<std::sync::Arc<str>>| name.as_deref().map(String::from);
    let tokens = format!(
        "{} in, {} out{}",
        row.used.input_tokens,
        row.used.output_tokens,
        if row.estimated { ", estimated" } else { "" }
    );
    let facts = [
        ("request", Some(row.request_id.clone())),
        ("ended", Some(format_time(row.time))),
        ("status", Some(row.status.to_string())),
        ("error", row.error.clone()),
        ("client", text(&row.client)),
        ("team", text(&row.team)),
        ("user", text(&row.user)),
        ("tags", (!row.tags.is_empty()).then(|| row.tags.join(", "))),
        ("purpose", text(&row.purpose)),
        ("route", text(&row.route)),
        ("model", model(row)),
        ("served by", text(&row.served_model)),
        ("tokens", Some(tokens)),
        ("cost", cost(row)),
        ("price from", row.cost_source.as_deref().map(String::from)),
    ];
    let known = facts
        .into_iter()
        .filter_map(|(name, value)| Some([name.into(), value?]));
    align(&known.collect::<Vec<_>>(), 2)
}

/// The waits and the attempts, in the order in which they began.
fn timeline(row: &Row) -> String {
    let mut events = Vec::new();
    for wait in &row.waited_for {
        let what = format!("waited for {} of {}", wait.limit, wait.scope);
        events.push((wait.started_ms, Some(wait.duration_ms), what));
    }
    for attempt in &row.attempt_log {
        let mut what = format!(
            "called {}/{} with key {}: {}",
            attempt.provider, attempt.model, attempt.key, attempt.verdict
        );
        if let Some(status) = attempt.status {
            what += &format!(", status {status}");
        }
        if let Some(id) = &attempt.provider_request_id {
            what += &format!(", provider's id {id}");
        }
        events.push((attempt.started_ms, Some(attempt.duration_ms), what));
    }
    events.extend(
        row.first_token_ms
            .map(|at| (at, None, "first token".into())),
    );
    events.push((
        row.duration_ms,
        None,
        format!("ended with status {}", row.status),
    ));
    events.sort_by_key(|(start, ..)| *start);

    let mut lines = vec![format!("{:>9}  {:>9}  WHAT", "AT", "TOOK")];
    for (start, duration, what) in events {
        let took = duration.map(seconds).unwrap_or_default();
        lines.push(format!(
            "{:>9}  {took:>9}  {}",
            seconds(start),
            printable(&what)
        ));
    }
    lines.join("\n")
}

fn model(row: &Row) -> Option<String> {
    match (&row.provider, &row.model) {
        (Some(provider), Some(model)) => Some(format!("{provider}/{model}")),
        _ => row.route.as_deref().map(String::from),
    }
}

/// `None` for a request that used nothing.
fn cost(row: &Row) -> Option<String> {
    let has_cost = row.used.cost_usd.is_some() || row.is_unpriced();
    has_cost.then(|| dollars(row.used.cost_usd))
}

fn seconds(millis: u32) -> String {
    format!("{:.3}s", f64::from(millis) / 1e3)
}
