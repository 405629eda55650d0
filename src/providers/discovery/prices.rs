//! Gives the providers their price data: the bundled data, or what `[prices]` names.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use super::cache;
use crate::config::{Config, PriceData};

/// Prices that go by the date or the time of day change on a quarter of an hour.
const PRICE_PERIOD_SECONDS: u64 = 15 * 60;

/// Loads the data from the binary and the disk. A config that has no use for it is spared that.
pub fn restore(config: &Config) {
    if !are_needed(config) {
        return share(None, config);
    }
    let now = SystemTime::now();
    // What is wrong with the source is reported when it is next refreshed.
    let refreshed = config.prices.as_ref().and_then(|prices| {
        let text = cache::read_saved(&prices.source, config);
        let read = text.and_then(|text| PriceData::refreshed(&text, now).ok());
        read.map(Arc::new).or_else(|| in_use(config))
    });
    let data = refreshed.unwrap_or_else(|| Arc::new(PriceData::bundled(now)));
    warn_of_unknown_vendors(&data, config);
    share(Some(data), config);
}

pub fn are_needed(config: &Config) -> bool {
    let mut providers = config.providers.iter();
    providers.any(|provider| provider.price_vendors().next().is_some())
}

/// Takes the text of `[prices]`. One that can't be read changes nothing.
pub fn apply(text: &[u8], config: &Config) -> Result<(), String> {
    let data = PriceData::refreshed(text, SystemTime::now())?;
    share(Some(Arc::new(data)), config);
    Ok(())
}

/// Keeps up with the prices that go by the date or the time of day.
pub async fn follow_clock(config: Arc<Config>) {
    loop {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let left = PRICE_PERIOD_SECONDS - since_epoch.as_secs() % PRICE_PERIOD_SECONDS;
        sleep(Duration::from_secs(left)).await;
        if let Some(data) = in_use(&config).filter(|data| data.advance(SystemTime::now())) {
            share(Some(data), &config);
        }
    }
}

fn in_use(config: &Config) -> Option<Arc<PriceData>> {
    let mut providers = config.providers.iter();
    providers.find_map(|provider| provider.known.price_data())
}

fn share(data: Option<Arc<PriceData>>, config: &Config) {
    for provider in &config.providers {
        provider.known.set_price_data(data.clone());
    }
}

fn warn_of_unknown_vendors(data: &PriceData, config: &Config) {
    for provider in &config.providers {
        let vendors: BTreeSet<_> = provider.price_vendors().collect();
        for vendor in vendors.into_iter().filter(|it| !data.has_vendor(it)) {
            tracing::warn!(
                provider = &*provider.name,
                "`priced_as` names {vendor:?}, which the price data doesn't have; \
                 docs/prices.md lists the vendors"
            );
        }
    }
}
