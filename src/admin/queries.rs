//! Questions to the ledger.

use std::time::Duration;

use super::AdminServer;
use super::message::{AdminReply, AdminRequest, AdminResult};
use crate::ledger::{Filters, MOST_ROWS, Period, Search, parse_time};
use crate::limits::Time;
use crate::store::StoreError;

impl AdminServer {
    pub(super) fn usage(&self, request: &AdminRequest) -> AdminResult {
        let by = request.parameter("by", "client", str::parse)?;
        let (since, now) = self.period(request, "1970-01-01")?;
        let period = Period {
            since: Some(since),
            until: None,
        };
        Ok(AdminReply::json(
            &self
                .gateway
                .ledger
                .history
                .usage(&by, period, now)?
                .named_rows(),
        ))
    }

    pub(super) fn series(&self, request: &AdminRequest) -> AdminResult {
        let step = request.parameter("step", "60", |text| count(text, u32::MAX as usize))?;
        let step = Duration::from_secs(step as u64);
        let (since, now) = self.period(request, "1h")?;
        Ok(AdminReply::json(
            &self.gateway.ledger.history.series(since, step, now)?,
        ))
    }

    pub(super) fn recent(&self, request: &AdminRequest) -> AdminResult {
        let limit = request.parameter("limit", "100", |text| count(text, MOST_ROWS))?;
        Ok(AdminReply::json(
            &self
                .gateway
                .ledger
                .history
                .search(&Search {
                    limit,
                    filters: Filters::default(),
                    ..Search::default()
                })?
                .rows,
        ))
    }

    fn period(&self, request: &AdminRequest, default: &str) -> Result<(Time, Time), AdminReply> {
        let now = self.gateway.admission.now();
        Ok((
            request.parameter("since", default, |text| parse_time(text, now))?,
            now,
        ))
    }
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
