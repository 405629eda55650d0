//! Rows as JSON lines and as CSV, and reports as CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use serde_json::Value;

use super::requests::COLUMNS;
use super::{Report, Row};

/// The columns of a report after its names.
const TOTALS: &str = "requests,errors,unpriced,input_tokens,cached_tokens,cache_write_tokens,\
    output_tokens,reasoning_tokens,cost_usd";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ExportFormat {
    Jsonl,
    Csv,
}

impl ExportFormat {
    pub(super) fn write_head(self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Jsonl => Ok(()),
            Self::Csv => writeln!(out, "{COLUMNS}"),
        }
    }

    pub(super) fn write_row(self, row: &Row, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Jsonl => {
                serde_json::to_writer(&mut *out, row)?;
                writeln!(out)
            }
            Self::Csv => {
                let row = serde_json::to_value(row)?;
                let cells = COLUMNS.split(',').map(|name| cell(&row[name]).into_owned());
                let mut writer = csv::Writer::from_writer(Vec::new());
                writer.write_record(cells)?;
                out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
            }
        }
    }
}

impl Report {
    /// A line for each row, and none for the total, so that a spreadsheet can sum a column.
    pub fn to_csv(&self) -> io::Result<Vec<u8>> {
        let names = self.grouping.columns().iter().map(|by| by.name());
        let columns: Vec<_> = names.chain(TOTALS.split(',').map(Into::into)).collect();
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&columns)?;
        for row in self.named_rows() {
            let row = serde_json::to_value(row)?;
            writer.write_record(columns.iter().map(|name| cell(&row[name]).into_owned()))?;
        }
        writer.into_inner().map_err(|error| error.into_error())
    }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => inert(text),
        // With no exponent, which not every reader takes.
        Value::Number(number) if number.is_f64() => {
            number.as_f64().unwrap_or_default().to_string().into()
        }
        other => inert(&other.to_string()).into_owned().into(),
    }
}

/// Puts an apostrophe before what a spreadsheet would run as a formula: at the start, and after a
/// semicolon or a tab, where a spreadsheet that is set to those delimiters starts a new cell.
fn inert(text: &str) -> Cow<'_, str> {
    const SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    if !text.contains(SIGNS) {
        return text.into();
    }
    let pieces = text
        .split_inclusive([';', '\t', '\r', '\n'])
        .flat_map(|piece| {
            let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
            [if start.starts_with(SIGNS) { "'" } else { "" }, piece]
        });
    pieces.collect::<String>().into()
}
