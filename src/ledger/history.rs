//! Questions to the file. They read the disk, so none belongs on a thread that serves requests.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;

use super::requests::Pages;
use super::{ExportFormat, Grouping, Page, Period, Point, Report, Search, traffic, usage};
use crate::limits::Time;
use crate::store::{self, StoreError};

/// The ledger in a data folder, whether or not a gateway is writing to it.
#[derive(Clone)]
pub struct LedgerReader(PathBuf);

impl LedgerReader {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.to_owned())
    }

    pub fn usage(&self, by: &Grouping, period: Period, now: Time) -> Result<Report, StoreError> {
        let report = store::read(&self.0, |file| usage::report(file, by, period, now))?;
        Ok(report.unwrap_or_else(|| Report::empty(by, period)))
    }

    pub fn search(&self, search: &Search) -> Result<Page, StoreError> {
        let page = store::read(&self.0, |file| search.run(file))?;
        Ok(page.unwrap_or_default())
    }

    /// A point for each step up to `now`, empty ones too. The step is made longer where there would
    /// be too many, or the sums of that time are coarser: seconds last two hours, minutes two days.
    pub fn series(&self, since: Time, step: Duration, now: Time) -> Result<Vec<Point>, StoreError> {
        let read = |file: Option<&Connection>| traffic::series(file, since, step, now);
        let points = store::read(&self.0, |file| read(Some(file)))?;
        Ok(points.or_else(|| read(None).ok()).unwrap_or_default())
    }

    /// Writes the rows of the period, oldest first.
    pub fn export(
        &self,
        format: ExportFormat,
        period: Period,
        out: &mut impl Write,
    ) -> io::Result<()> {
        format.write_head(out)?;
        let mut pages = Pages::new(period.range());
        while let Some(rows) = store::read(&self.0, |file| pages.turn(file))
            .map_err(io::Error::other)?
            .flatten()
        {
            rows.iter().try_for_each(|row| format.write_row(row, out))?;
        }
        out.flush()
    }
}
