//! Finding rows by what they hold, a page at a time.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use rusqlite::{Connection, Result, ToSql};

use super::period::{Period, unix_millis};
use super::requests::{self, COLUMNS};
use super::{Row, indexer};

/// The most rows of a page.
pub const MOST_ROWS: usize = 1000;

/// What rows must have. Each filter that is given must match.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Filters {
    /// The request's id, as in the reply's x-request-id
    #[arg(long)]
    pub id: Option<String>,
    /// The id that a provider gave one of the attempts
    #[arg(long, value_name = "ID")]
    pub provider_request_id: Option<String>,
    /// The caller: a gateway key's name
    #[arg(long, value_name = "NAME")]
    pub client: Option<String>,
    /// The caller's team
    #[arg(long, value_name = "NAME")]
    pub team: Option<String>,
    /// The end user that the request names
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// One of the tags in x-keyweir-tags
    #[arg(long, value_name = "NAME")]
    pub tag: Option<String>,
    /// The text of x-keyweir-purpose
    #[arg(long, value_name = "NAME")]
    pub purpose: Option<String>,
    /// The provider of the last attempt
    #[arg(long, value_name = "NAME")]
    pub provider: Option<String>,
    /// The route, or the last attempt's model, with or without `provider/`
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The provider's key of the last attempt, with or without `provider/`
    #[arg(long, value_name = "NAME")]
    pub key: Option<String>,
    /// A status such as 429, a class such as 5xx, or `error`
    #[arg(long)]
    pub status: Option<StatusFilter>,
    /// Only requests that took more than one attempt
    #[arg(long)]
    pub retried: bool,
    /// Only requests that waited for room
    #[arg(long)]
    pub queued: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatusFilter {
    Within(RangeInclusive<u16>),
    /// What totals count as an error.
    Error,
}

impl FromStr for StatusFilter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let status = text.parse().ok();
        let class = text
            .strip_suffix("xx")
            .and_then(|it| it.parse::<u16>().ok());
        match (status, class) {
            (Some(status @ 100..=999), _) => Ok(Self::Within(status..=status)),
            (_, Some(class @ 1..=5)) => Ok(Self::Within(class * 100..=class * 100 + 99)),
            _ if text == "error" => Ok(Self::Error),
            _ => Err("give a status such as 429, a class such as 5xx, or `error`"),
        }
    }
}

/// The last row of a page, after which the next page starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    time: i64,
    id: i64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.time, self.id)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cursor = text.trim().split_once('-').and_then(|(time, id)| {
            Some(Self {
                time: time.parse().ok()?,
                id: id.parse().ok()?,
            })
        });
        cursor.ok_or("give the value that came with the page before")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    pub filters: Filters,
    pub period: Period,
    pub before: Option<Cursor>,
    /// Up to [`MOST_ROWS`].
    pub limit: usize,
}

#[derive(Debug, Default)]
pub struct Page {
    /// Newest first.
    pub rows: Vec<Row>,
    /// `None` on the last page.
    pub next: Option<Cursor>,
}

impl Search {
    pub(super) fn run(&self, file: &Connection) -> Result<Page> {
        let Some(request_id) = &self.filters.id else {
            let (condition, order) = self.range_and_order();
            return self.select(file, &condition, order, self.limit.clamp(1, MOST_ROWS) + 1);
        };
        // Given the choice, SQLite might go by the period's index instead of the place's.
        let period = self.period.range();
        let period = format!("+time >= {} AND +time < {}", period.start, period.end);
        for place in indexer::places_of(request_id.trim()) {
            let page = self.select(file, &format!("{place} AND {period}"), "", 1)?;
            if !page.rows.is_empty() {
                return Ok(page);
            }
        }
        Ok(Page::default())
    }

    /// Without a period, rows are in the order of writing, which holds even if the clock was wrong.
    fn range_and_order(&self) -> (String, &'static str) {
        let Cursor { time, id } = self.before.unwrap_or(Cursor {
            time: i64::MAX,
            id: i64::MAX,
        });
        if self.period == Period::default() {
            return (format!("id < {id}"), "ORDER BY id DESC");
        }
        let range = self.period.range();
        let last = time.min(range.end - 1);
        let condition = format!(
            "time BETWEEN {} AND {last} AND (+time < {time} OR +id < {id})",
            range.start
        );
        (condition, "ORDER BY time DESC, id DESC")
    }

    /// Reads up to `most` rows. One beyond the page's limit shows that there is a next page.
    fn select(&self, file: &Connection, place: &str, order: &str, most: usize) -> Result<Page> {
        let (conditions, values) = self.filters.to_sql();
        let mut select = file.prepare(&format!(
            "SELECT {COLUMNS}, id FROM requests WHERE {place}{conditions} {order} LIMIT {most}"
        ))?;
        let id_column = select.column_index("id")?;
        let values: Vec<_> = values.iter().map(|it| it as &dyn ToSql).collect();
        let mut found = select.query(&*values)?;
        let mut page = Page::default();
        let mut last = None;
        while let Some(stored) = found.next()? {
            if page.rows.len() == self.limit.clamp(1, MOST_ROWS) {
                page.next = last;
                break;
            }
            let row = requests::read(stored)?;
            last = Some(Cursor {
                time: unix_millis(row.time),
                id: stored.get(id_column)?,
            });
            page.rows.push(row);
        }
        Ok(page)
    }
}

impl Filters {
    /// The conditions, each after an `AND`, and the values of their parameters.
    fn to_sql(&self) -> (String, Vec<&str>) {
        // `attempts > 1` and `instr` spare most rows the parsing of their JSON.
        let by_text = [
            (&self.id, "request_id = ?"),
            (
                &self.provider_request_id,
                "provider_request_id = ? OR (attempts > 1 AND EXISTS (SELECT 1
                    FROM json_each(attempt_log) WHERE value ->> 'provider_request_id' = ?))",
            ),
            (&self.client, "client = ?"),
            (&self.team, "team = ?"),
            (&self.user, "user = ?"),
            (
                &self.tag,
                "instr(tags, json_quote(?)) AND EXISTS (SELECT 1 FROM json_each(tags) WHERE value = ?)",
            ),
            (&self.purpose, "purpose = ?"),
            (&self.provider, "provider = ?"),
            (
                &self.model,
                "? IN (model, route, served_model, provider || '/' || model)",
            ),
            (&self.key, "? IN (key, provider || '/' || key)"),
        ];
        let mut conditions = String::new();
        let mut values = Vec::new();
        for (value, condition) in by_text {
            if let Some(value) = value {
                values.push(value.trim());
                let condition = condition.replace('?', &format!("?{}", values.len()));
                conditions += &format!(" AND ({condition})");
            }
        }
        conditions += &match &self.status {
            None => String::new(),
            Some(StatusFilter::Error) => {
                format!(" AND status >= 400 AND status != {}", Row::CLIENT_LEFT)
            }
            Some(StatusFilter::Within(range)) => {
                format!(" AND status BETWEEN {} AND {}", range.start(), range.end())
            }
        };
        if self.retried {
            conditions += " AND attempts > 1";
        }
        if self.queued {
            conditions += " AND queued_ms > 0";
        }
        (conditions, values)
    }
}
