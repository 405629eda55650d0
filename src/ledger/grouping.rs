//! What a report of usage is grouped by, as people write it.

use std::str::FromStr;

use clap::ValueEnum;

use super::dimension::Dimension;
use super::period::{DAY, HOUR};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum By {
    Client,
    Team,
    User,
    Tag,
    Purpose,
    Provider,
    Model,
    Key,
    Hour,
    Day,
    Month,
}

/// A unit of the calendar, in UTC.
#[derive(Clone, Copy)]
pub(super) struct TimeUnit {
    /// The longest sums that lie within one unit each, in seconds.
    pub span: i64,
    /// For `strftime`. The results sort by time.
    pub format: &'static str,
}

impl By {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(super) fn dimension(self) -> Option<Dimension> {
        match self {
            Self::Client => Some(Dimension::Client),
            Self::Team => Some(Dimension::Team),
            Self::User => Some(Dimension::User),
            Self::Tag => Some(Dimension::Tag),
            Self::Purpose => Some(Dimension::Purpose),
            Self::Provider => Some(Dimension::Provider),
            Self::Model => Some(Dimension::Model),
            Self::Key => Some(Dimension::Key),
            Self::Hour | Self::Day | Self::Month => None,
        }
    }

    pub(super) fn time_unit(self) -> Option<TimeUnit> {
        let (span, format) = match self {
            Self::Hour => (HOUR, "%Y-%m-%dT%H:00Z"),
            Self::Day => (DAY, "%Y-%m-%d"),
            Self::Month => (DAY, "%Y-%m"),
            _ => return None,
        };
        Some(TimeUnit { span, format })
    }
}

/// One [`By`] or two different ones, of which at most one is a unit of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grouping(Vec<By>);

impl Grouping {
    pub fn columns(&self) -> &[By] {
        &self.0
    }

    pub(super) fn time_unit(&self) -> Option<TimeUnit> {
        self.0.iter().find_map(|by| by.time_unit())
    }
}

impl FromStr for Grouping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |name: &str| {
            By::from_str(name.trim(), true).map_err(|_| {
                let names: Vec<_> = By::value_variants().iter().map(|by| by.name()).collect();
                format!(
                    "use one of: {}; or two, as in client,model",
                    names.join(", ")
                )
            })
        };
        let columns = text.split(',').map(read).collect::<Result<Vec<_>, _>>()?;
        match columns[..] {
            [_] => Ok(Self(columns)),
            [first, second] if first.dimension() != second.dimension() => Ok(Self(columns)),
            [_, _] => Err("give two different names, at most one of them a unit of time".into()),
            _ => Err("group by at most two, as in client,model".into()),
        }
    }
}
