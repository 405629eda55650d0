//! What requests are grouped by, and the names that a request has there.

use rusqlite::{Connection, Result};

use super::period::seconds;
use super::requests::{json_unless_empty, read_json, read_used};
use super::row::{Target, shares};
use super::{AttemptRow, Row, Totals, Used};

/// Joins a request's names in several dimensions into the name of its group.
pub const SEPARATOR: char = '\u{1f}';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Client,
    Purpose,
    Provider,
    Model,
    Key,
    Team,
    User,
    /// A request's name here is the JSON list of all its tags, so that it is in one group only.
    Tag,
}

impl Dimension {
    pub const ALL: [Self; 8] = [
        Self::Client,
        Self::Purpose,
        Self::Provider,
        Self::Model,
        Self::Key,
        Self::Team,
        Self::User,
        Self::Tag,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Purpose => "purpose",
            Self::Provider => "provider",
            Self::Model => "model",
            Self::Key => "key",
            Self::Team => "team",
            Self::User => "user",
            Self::Tag => "tag",
        }
    }
}

/// The part of a row that is summed. A name that the request lacks is empty.
struct Summand<'a> {
    second: i64,
    status: u16,
    used: &'a Used,
    client: &'a str,
    purpose: &'a str,
    team: &'a str,
    user: &'a str,
    tags: &'a str,
    last_target: Target<'a>,
    attempts: &'a [AttemptRow],
}

/// Puts rows in their groups, and calls `found` with each one's Unix second, group and totals.
pub struct Grouper<'a, F> {
    dimensions: &'a [Dimension],
    found: F,
    /// Reused, so that a row allocates nothing.
    group: String,
}

impl<'a, F: FnMut(i64, &str, &Totals)> Grouper<'a, F> {
    pub fn new(dimensions: &'a [Dimension], found: F) -> Self {
        Self {
            dimensions,
            found,
            group: String::new(),
        }
    }

    pub fn add_row(&mut self, row: &Row) {
        let tags = json_unless_empty(&row.tags).unwrap_or_default();
        self.add(&Summand {
            second: seconds(row.time),
            status: row.status,
            used: &row.used,
            client: row.client.as_deref().unwrap_or_default(),
            purpose: row.purpose.as_deref().unwrap_or_default(),
            team: row.team.as_deref().unwrap_or_default(),
            user: row.user.as_deref().unwrap_or_default(),
            tags: tags.as_deref().unwrap_or_default(),
            last_target: row.target(),
            attempts: &row.attempt_log,
        });
    }

    /// Adds the stored rows that meet `condition`, which is SQL.
    pub fn add_stored(&mut self, connection: &Connection, condition: &str) -> Result<()> {
        // A name that isn't asked for is left unread.
        let names = Dimension::ALL.map(|dimension| match dimension {
            // It is also a part of each model's and key's name.
            Dimension::Provider => "provider",
            _ if !self.dimensions.contains(&dimension) => "NULL",
            Dimension::Tag => "tags",
            _ => dimension.name(),
        });
        let mut select = connection.prepare(&format!(
            "SELECT time, status, input_tokens, cached_tokens, cache_write_tokens, output_tokens,
                reasoning_tokens, cost_usd, iif(attempts > 1, attempt_log, NULL), {}
             FROM requests WHERE {condition}",
            names.join(", ")
        ))?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let name = |dimension: Dimension| -> Result<&str> {
                let name = row.get_ref(9 + dimension as usize)?.as_str_or_null()?;
                Ok(name.unwrap_or_default())
            };
            // One that can't be read must not hold up the indexer, and with it every write.
            let attempts: Vec<AttemptRow> = read_json(row, 8).unwrap_or_default();
            self.add(&Summand {
                second: row.get::<_, i64>(0)? / 1000,
                status: row.get(1)?,
                used: &read_used(row, 2)?,
                client: name(Dimension::Client)?,
                purpose: name(Dimension::Purpose)?,
                team: name(Dimension::Team)?,
                user: name(Dimension::User)?,
                tags: name(Dimension::Tag)?,
                last_target: Target {
                    provider: name(Dimension::Provider)?,
                    model: name(Dimension::Model)?,
                    key: name(Dimension::Key)?,
                },
                attempts: &attempts,
            });
        }
        Ok(())
    }

    /// A request counts for its last attempt's target, and tokens for the target that used them.
    fn add(&mut self, row: &Summand) {
        let mut of_last = Totals::default();
        of_last.add_request(row.status);
        for (target, used) in shares(row.last_target, row.used, row.attempts) {
            if target == row.last_target {
                of_last.add_used(used);
            } else {
                let mut of_earlier = Totals::default();
                of_earlier.add_used(used);
                self.report(row, target, &of_earlier);
            }
        }
        self.report(row, row.last_target, &of_last);
    }

    fn report(&mut self, row: &Summand, target: Target, totals: &Totals) {
        let group = &mut self.group;
        group.clear();
        for (position, dimension) in self.dimensions.iter().enumerate() {
            if position > 0 {
                group.push(SEPARATOR);
            }
            let name = match dimension {
                Dimension::Client => row.client,
                Dimension::Purpose => row.purpose,
                Dimension::Provider => target.provider,
                Dimension::Model => target.model,
                Dimension::Key => target.key,
                Dimension::Team => row.team,
                Dimension::User => row.user,
                Dimension::Tag => row.tags,
            };
            if matches!(dimension, Dimension::Model | Dimension::Key) && !name.is_empty() {
                push_name(group, target.provider);
                group.push('/');
            }
            push_name(group, name);
        }
        (self.found)(row.second, group, totals);
    }
}

/// A separator within a caller's text would shift the names after it into other dimensions.
fn push_name(group: &mut String, name: &str) {
    if name.contains(SEPARATOR) {
        group.push_str(&name.replace(SEPARATOR, "\u{fffd}"));
    } else {
        group.push_str(name);
    }
}
