//! `keyweir usage`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::table::{align, dollars, printable};
use super::{CommandResult, locate, say, warn};
use crate::config::Source;
use crate::ledger::{By, ExportFormat, Grouping, LedgerReader, Period, Report, Totals};
use crate::limits::{Clock, SystemClock, Time};
use crate::sharing::missing_ledgers;

#[derive(Args)]
pub struct UsageArgs {
    #[command(subcommand)]
    export: Option<Export>,
    /// What to group by: client, team, user, tag, purpose, provider, model, key, hour, day or
    /// month. Or two, as in client,model
    #[arg(long, default_value = "client")]
    by: Grouping,
    #[command(flatten)]
    period: PeriodArgs,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Print CSV instead of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Args)]
pub struct PeriodArgs {
    /// An age such as 24h or 7d, a month such as 2026-03, a date or a time. UTC unless it has an
    /// offset [default: all]
    #[arg(long, global = true, value_name = "WHEN")]
    since: Option<String>,
    /// Leave out the requests from then on, written as for --since
    #[arg(long, global = true, value_name = "WHEN")]
    until: Option<String>,
}

impl PeriodArgs {
    pub fn resolve(&self, now: Time) -> Result<Period, String> {
        Period::parse(self.since.as_deref(), self.until.as_deref(), now)
            .map_err(|problem| format!("--{problem}"))
    }
}

#[derive(Subcommand)]
enum Export {
    /// Print a row for each request, oldest first
    Export {
        #[arg(long, default_value = "jsonl", ignore_case = true)]
        format: ExportFormat,
    },
}

pub fn usage(args: UsageArgs, source: Source) -> CommandResult {
    let now = SystemClock::new().now();
    let period = args.period.resolve(now)?;
    let data_dir = find_ledger(source, period)?;
    let history = LedgerReader::new(&data_dir);
    if let Some(Export::Export { format }) = args.export {
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        return unless_reader_left(history.export(format, period, &mut out));
    }
    let report = history.usage(&args.by, period, now)?;
    if args.csv {
        unless_reader_left(io::stdout().write_all(&report.to_csv()?))?;
    } else if args.json {
        say(serde_json::to_string_pretty(&report.named_rows())?);
    } else if report.rows.is_empty() {
        let folder = data_dir.display();
        say(format_args!(
            "The ledger in {folder} has no requests {period}."
        ));
    } else {
        say(table(&report));
    }
    Ok(())
}

/// The data folder. Warns if other gateways of a fleet have a part of the period's requests.
pub fn find_ledger(source: Source, period: Period) -> CommandResult<PathBuf> {
    let located = locate::leniently(source)?;
    let in_fleet = located.config.is_some_and(|config| config.fleet.is_some());
    let since = period.since.unwrap_or_default();
    if let Some(missing) = missing_ledgers(&located.data_dir, in_fleet, since) {
        warn(printable(&missing.to_string()));
    }
    Ok(located.data_dir)
}

/// A pipe that is closed early, as by `head`, is no failure.
fn unless_reader_left(written: io::Result<()>) -> CommandResult {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn table(report: &Report) -> String {
    let columns = report.grouping.columns();
    let figures = ["REQUESTS", "ERRORS", "INPUT", "CACHED", "OUTPUT", "COST"].map(String::from);
    let head = columns.iter().map(|by| by.name().to_uppercase());
    let mut lines = vec![head.chain(figures).collect()];
    for row in &report.rows {
        let names = row.names.iter().map(|it| it.as_deref().unwrap_or("(none)"));
        lines.push(cells(names, &row.totals));
    }
    lines.push(cells(
        ["total", ""].into_iter().take(columns.len()),
        &report.total,
    ));

    let mut text = format!(
        "{}\n\nRequests {}.",
        align(&lines, columns.len()),
        report.period
    );
    if columns.contains(&By::Tag) {
        text += "\nA request counts under each of its tags, and once in the total.";
    }
    if report.total.unpriced > 0 {
        let calls = report.total.unpriced;
        text += &format!("\nCalls left out of COST, as their model has no price: {calls}");
    }
    text
}

fn cells<'a>(names: impl Iterator<Item = &'a str>, totals: &Totals) -> Vec<String> {
    let counts = [
        totals.requests,
        totals.errors,
        totals.used.input_tokens,
        totals.used.cached_tokens,
        totals.used.output_tokens,
    ];
    let mut cells: Vec<_> = names.map(String::from).collect();
    cells.extend(counts.map(|count| count.to_string()));
    cells.push(dollars(totals.used.cost_usd));
    cells
}
