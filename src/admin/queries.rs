//! Questions to what is stored: the ledger, and the batches.

use std::time::Duration;

use serde_json::json;

use super::AdminServer;
use super::message::{AdminReply, AdminRequest, AdminResult};
use crate::batches;
use crate::config::Config;
use crate::ledger::{Cursor, Filters, MOST_ROWS, Period, Report, Search, format_time, parse_time};
use crate::limits::Time;
use crate::sharing::{MissingLedgers, missing_ledgers};
use crate::store::StoreError;

const SEARCH_PARAMETERS: &[&str] = &[
    "id",
    "provider_request_id",
    "client",
    "team",
    "user",
    "tag",
    "purpose",
    "provider",
    "model",
    "key",
    "status",
    "retried",
    "queued",
    "since",
    "until",
    "limit",
    "before",
];

impl AdminServer {
    /// The rows of a report, as a list or as CSV.
    pub(super) fn usage(&self, request: &AdminRequest) -> AdminResult {
        request.check_parameters(&["by", "since", "until", "format"])?;
        let is_csv = request.parameter("format", "json", |text| match text {
            "json" => Ok(false),
            "csv" => Ok(true),
            _ => Err("use json or csv"),
        })?;
        let report = self.read_report(request, self.gateway.admission.now())?;
        if !is_csv {
            return Ok(AdminReply::json(&report.named_rows()));
        }
        let csv = report.to_csv();
        let csv = csv.map_err(|error| AdminReply::error(500, error))?;
        let attachment = format!("attachment; filename=\"{}\"", file_name(&report));
        Ok(AdminReply::new("text/csv; charset=utf-8", csv)
            .header("content-disposition", attachment))
    }

    /// The rows with their total, and what exactly they cover.
    pub(super) fn report(&self, request: &AdminRequest, config: &Config) -> AdminResult {
        request.check_parameters(&["by", "since", "until"])?;
        let now = self.gateway.admission.now();
        let report = self.read_report(request, now)?;
        let Period { since, until } = report.period;
        Ok(AdminReply::json(&json!({
            "since": since.map(format_time),
            "until": until.map(format_time),
            "now": format_time(now),
            "zone": "UTC",
            "missing_ledgers": self.missing_ledgers(config, report.period),
            "total": report.total,
            "rows": report.named_rows(),
        })))
    }

    pub(super) fn series(&self, request: &AdminRequest) -> AdminResult {
        request.check_parameters(&["since", "step"])?;
        let step = request.parameter("step", "60", |text| count(text, u32::MAX as usize))?;
        let step = Duration::from_secs(step as u64);
        let now = self.gateway.admission.now();
        let since = request.parameter("since", "1h", |text| parse_time(text, now))?;
        let points = self.gateway.ledger.history.series(since, step, now)?;
        Ok(AdminReply::json(&points))
    }

    /// A page of rows. A `Link` header has the address of the next.
    pub(super) fn search(&self, request: &AdminRequest) -> AdminResult {
        request.check_parameters(SEARCH_PARAMETERS)?;
        let search = Search {
            filters: filters(request)?,
            period: period(request, self.gateway.admission.now())?,
            before: request.optional("before")?,
            limit: request.parameter("limit", "100", |text| count(text, MOST_ROWS))?,
        };
        let page = self.gateway.ledger.history.search(&search)?;
        let reply = AdminReply::json(&page.rows);
        Ok(match page.next {
            Some(next) => reply.header("link", next_link(request, next)),
            None => reply,
        })
    }

    fn read_report(&self, request: &AdminRequest, now: Time) -> Result<Report, AdminReply> {
        let by = request.parameter("by", "client", str::parse)?;
        let period = period(request, now)?;
        Ok(self.gateway.ledger.history.usage(&by, period, now)?)
    }

    fn missing_ledgers(&self, config: &Config, period: Period) -> Option<MissingLedgers> {
        let in_fleet = self.gateway.fleet.is_some();
        missing_ledgers(
            &config.server.data_dir,
            in_fleet,
            period.since.unwrap_or_default(),
        )
    }
}

pub fn batches(config: &Config) -> AdminResult {
    let summaries = batches::summaries(&config.server.data_dir);
    let unreadable = |error| AdminReply::error(503, format!("the batches can't be read ({error})"));
    Ok(AdminReply::json(&summaries.map_err(unreadable)?))
}

fn period(request: &AdminRequest, now: Time) -> Result<Period, AdminReply> {
    let since = request.optional::<String>("since")?;
    let until = request.optional::<String>("until")?;
    Period::parse(since.as_deref(), until.as_deref(), now)
        .map_err(|problem| AdminReply::error(400, problem))
}

fn filters(request: &AdminRequest) -> Result<Filters, AdminReply> {
    Ok(Filters {
        id: request.name("id"),
        provider_request_id: request.name("provider_request_id"),
        client: request.name("client"),
        team: request.name("team"),
        user: request.name("user"),
        tag: request.name("tag"),
        purpose: request.name("purpose"),
        provider: request.name("provider"),
        model: request.name("model"),
        key: request.name("key"),
        status: request.optional("status")?,
        retried: request.parameter("retried", "false", str::parse)?,
        queued: request.parameter("queued", "false", str::parse)?,
    })
}

/// Only a query, so that the link also holds under a reverse proxy's prefix.
fn next_link(request: &AdminRequest, next: Cursor) -> String {
    let given = request.head.uri.query().unwrap_or_default().split('&');
    let kept = given.filter(|pair| !pair.is_empty() && !pair.starts_with("before="));
    let query: String = kept.map(|pair| pair.replace('>', "%3E") + "&").collect();
    format!("<?{query}before={next}>; rel=\"next\"")
}

/// Says what the file covers, which its rows don't.
fn file_name(report: &Report) -> String {
    let mut name = String::from("keyweir-usage");
    for by in report.grouping.columns() {
        name += &format!("-{}", by.name());
    }
    for (word, end) in [
        ("from", report.period.since),
        ("until", report.period.until),
    ] {
        if let Some(time) = end.map(format_time) {
            let time = time.trim_end_matches("T00:00:00.000Z").replace(':', "");
            name += &format!("-{word}-{time}");
        }
    }
    name + ".csv"
}

fn count(text: &str, most: usize) -> Result<usize, String> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (1..=most).contains(number));
    number.ok_or_else(|| format!("expected a whole number from 1 to {most}"))
}

impl From<StoreError> for AdminReply {
    fn from(error: StoreError) -> Self {
        Self::error(503, error)
    }
}
