//! Finds out which models the providers have, from their own lists and from a catalog, and
//! what they cost.
//!
//! No request waits for the network here. What it finds goes to each provider's `known`.

mod abilities;
mod cache;
mod catalog;
mod fetch;
mod list;
mod prices;

pub(super) use list::Page;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use self::cache::ListCache;
use self::fetch::FetchError;
use super::{Background, Upstream};
use crate::config::{Catalog, CatalogSource, Config, Informant, Key, Listing, Provider, Url};
use crate::limits::Availability;
use crate::pool::Admission;

/// The wait after a first failure. It doubles, up to the time between refreshes.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub struct Discovery {
    upstream: Arc<Upstream>,
    admission: Arc<Admission>,
    /// When each source last answered, so that a reload asks only those that are new or due.
    answered: Mutex<HashMap<String, Instant>>,
}

impl Discovery {
    /// Reads what is on disk at once, and leaves the network to the background.
    pub fn start(
        config: &Config,
        upstream: Arc<Upstream>,
        admission: Arc<Admission>,
        background: &Background,
    ) {
        restore(config);
        let discovery = Arc::new(Self {
            upstream,
            admission,
            answered: Mutex::default(),
        });
        background.run(move |config| discovery.clone().run(config));
    }

    /// Reads the prices and the saved lists, without the network. This blocks.
    pub fn restore(config: &Config) {
        // First, as the requests just after a start wait for it.
        prices::restore(config);
        restore(config);
    }

    async fn run(self: Arc<Self>, config: Arc<Config>) {
        Self::restore(&config);
        let asked = || {
            config
                .providers
                .iter()
                .filter(|provider| provider.discovery.enabled)
        };
        let mut sources: Vec<_> = asked().map(|provider| with_keys(provider)).collect();
        let documents = [&config.catalog, &config.prices].into_iter().flatten();
        sources.extend(documents.map(|document| document.source.to_string()));
        self.answered
            .lock()
            .retain(|source, _| sources.contains(source));

        let mut jobs = JoinSet::new();
        for provider in asked() {
            jobs.spawn(
                self.clone()
                    .follow_provider(provider.clone(), config.clone()),
            );
        }
        jobs.spawn(self.clone().follow_catalog(config.clone()));
        if prices::are_needed(&config) {
            jobs.spawn(self.clone().follow_prices(config.clone()));
            jobs.spawn(prices::follow_clock(config.clone()));
        }
        loop {
            sleep(TIDY_INTERVAL).await;
            let now = SystemTime::now();
            config
                .providers
                .iter()
                .for_each(|provider| provider.known.forget_old(now));
        }
    }

    async fn follow_provider(self: Arc<Self>, provider: Arc<Provider>, config: Arc<Config>) {
        let what = format!("the list of {}'s models", provider.name);
        let ask = || self.ask_provider(&provider, &config);
        self.repeat(with_keys(&provider), &what, provider.discovery.refresh, ask)
            .await;
    }

    async fn ask_provider(&self, provider: &Arc<Provider>, config: &Config) -> Result<(), String> {
        let name = &*provider.name;
        let keys = self.keys_in_use(provider);
        if keys.is_empty() {
            return Err("it, or each of its keys, is switched off".into());
        }
        match fetch::models(&self.upstream, provider, keys).await {
            Ok(listing) => {
                let count = listing.len();
                if let Ok(bytes) = serde_json::to_vec(&listing) {
                    ListCache::of(&source(provider), config).write(&bytes);
                }
                provider.known.set_listing(Informant::Provider, listing);
                tracing::info!(provider = name, count, "models discovered");
            }
            Err(FetchError::NoList) => {
                tracing::debug!(provider = name, "it doesn't list its models")
            }
            Err(FetchError::Refused(status)) => return Err(format!("it answered {status}")),
            Err(FetchError::Failed(why)) => return Err(why),
        }
        Ok(())
    }

    /// The provider's keys, less those that the operator has switched off.
    fn keys_in_use<'p>(&self, provider: &'p Provider) -> Vec<&'p Arc<Key>> {
        let Some(status) = self.admission.status(&provider.name) else {
            return Vec::new();
        };
        if status.standing.state == Availability::Off {
            return Vec::new();
        }
        let on = status
            .keys
            .iter()
            .filter(|key| key.state != Availability::Off);
        let names: HashSet<_> = on.map(|key| &key.name).collect();
        let keys = provider.keys.iter();
        keys.filter(|key| names.contains(&key.name)).collect()
    }

    async fn follow_catalog(self: Arc<Self>, config: Arc<Config>) {
        if let Some(catalog) = &config.catalog {
            self.follow_document(catalog, "catalog", catalog::apply, &config)
                .await;
        }
    }

    async fn follow_prices(self: Arc<Self>, config: Arc<Config>) {
        if let Some(source) = &config.prices {
            self.follow_document(source, "price data", prices::apply, &config)
                .await;
        }
    }

    /// Keeps reading a file or a URL, and hands its text to `apply`.
    async fn follow_document(
        &self,
        document: &Catalog,
        name: &str,
        apply: fn(&[u8], &Config) -> Result<(), String>,
        config: &Config,
    ) {
        let source = document.source.to_string();
        let read = || async {
            match &document.source {
                CatalogSource::File(path) => {
                    apply(&fs::read(path).map_err(|error| error.to_string())?, config)?
                }
                CatalogSource::Url(url) => {
                    let text = self.download(url, config).await?;
                    apply(&text, config)?;
                    ListCache::of(&source, config).write(&text);
                }
            }
            tracing::info!("{name} read");
            Ok(())
        };
        let what = format!("the {name}");
        self.repeat(source.clone(), &what, document.refresh, read)
            .await;
    }

    async fn download(&self, url: &Url, config: &Config) -> Result<bytes::Bytes, String> {
        let reply = self.upstream.get(url, config, fetch::BOUNDS).await?;
        match reply.status {
            200 => Ok(reply.body),
            status => Err(format!("{} answered {status}", url.origin.authority)),
        }
    }

    /// Reads a source every `refresh`, and sooner after a failure. The last good answer stays.
    async fn repeat<F: Future<Output = Result<(), String>>>(
        &self,
        source: String,
        what: &str,
        refresh: Duration,
        read: impl Fn() -> F,
    ) {
        let mut retry = FIRST_RETRY;
        loop {
            let last = self.answered.lock().get(&source).copied();
            sleep_until(last.map_or_else(Instant::now, |last| last + refresh)).await;
            match read().await {
                Ok(()) => {
                    self.answered.lock().insert(source.clone(), Instant::now());
                    retry = FIRST_RETRY;
                }
                Err(why) => {
                    if retry == FIRST_RETRY {
                        tracing::warn!("{what} can't be read, and will be tried again: {why}");
                    }
                    sleep(retry.min(refresh)).await;
                    retry = retry.saturating_mul(2);
                }
            }
        }
    }
}

/// Fills in what the disk has: the cached lists, and the catalog.
fn restore(config: &Config) {
    for provider in &config.providers {
        if provider.discovery.enabled
            && provider.known.discovered().is_empty()
            && let Some(bytes) = ListCache::of(&source(provider), config).read()
            && let Ok(listing) = serde_json::from_slice(&bytes)
        {
            provider.known.set_listing(Informant::Provider, listing);
        }
        if config.catalog.is_none() {
            provider
                .known
                .set_listing(Informant::Catalog, Listing::new());
        }
    }
    let text = config
        .catalog
        .as_ref()
        .and_then(|catalog| cache::read_saved(&catalog.source, config));
    // What is wrong with it is reported when it is next refreshed.
    _ = text.map(|text| catalog::apply(&text, config));
}

fn source(provider: &Provider) -> String {
    let place = provider
        .endpoints
        .first()
        .map(|it| (&it.origin.authority, it.target("")));
    format!("{} {place:?}", provider.name)
}

/// Other keys may see other models.
fn with_keys(provider: &Provider) -> String {
    let keys = provider
        .keys
        .iter()
        .fold(0, |all, key| all ^ key.fingerprint);
    format!("{} {keys}", source(provider))
}

#[cfg(test)]
mod tests;
