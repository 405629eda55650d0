//! Asks a provider for its models. These calls bypass the limiter: they spend no limit, and no
//! answer to them starts a cooldown.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::list::{Page, served_window};
use crate::config::{Key, Listing, Provider};
use crate::providers::{HttpLimits, Upstream, UpstreamRequest, redact};

pub const BOUNDS: HttpLimits = HttpLimits {
    bytes: 32 << 20,
    time: Duration::from_secs(30),
};
const MOST_KEYS: usize = 3;
const MOST_PAGES: usize = 100;
const MOST_MODELS: usize = 10_000;

pub enum FetchError {
    /// Asking again soon would get the same answer.
    NoList,
    /// Another key may do better.
    Refused(u16),
    Failed(String),
}

pub async fn models(
    upstream: &Upstream,
    provider: &Arc<Provider>,
    mut keys: Vec<&Arc<Key>>,
) -> Result<Listing, FetchError> {
    keys.sort_by_key(|key| key.priority);
    let mut outcome = Err(FetchError::NoList);
    for key in keys.into_iter().take(MOST_KEYS) {
        outcome = ListFetcher {
            upstream,
            provider,
            key,
        }
        .models()
        .await;
        if !matches!(outcome, Err(FetchError::Refused(_))) {
            break;
        }
    }
    outcome
}

struct ListFetcher<'a> {
    upstream: &'a Upstream,
    provider: &'a Arc<Provider>,
    key: &'a Arc<Key>,
}

impl ListFetcher<'_> {
    async fn models(&self) -> Result<Listing, FetchError> {
        let endpoint = self.provider.endpoints.first().ok_or(FetchError::NoList)?;
        let path = endpoint.format.models_path();
        let mut listing = Listing::new();
        let mut target = path.to_owned();
        let mut has_props = false;
        for _ in 0..MOST_PAGES {
            let page =
                Page::read(&self.get(endpoint.target(&target)).await?).ok_or(FetchError::NoList)?;
            let before = listing.len();
            listing.extend(page.models.into_iter().take(MOST_MODELS - before));
            has_props |= page.has_props;
            // A server that ignores the query would give its first page for ever.
            let Some(query) = page.next.filter(|_| listing.len() > before) else {
                break;
            };
            target = format!("{path}?{query}");
        }
        if has_props && listing.values().all(|facts| facts.context_window.is_none()) {
            let props = format!("{}/props", endpoint.base_path.trim_end_matches("/v1"));
            let window = self
                .get(props)
                .await
                .ok()
                .and_then(|props| served_window(&props));
            listing
                .values_mut()
                .for_each(|facts| facts.context_window = window);
        }
        Ok(listing)
    }

    async fn get(&self, target: String) -> Result<Bytes, FetchError> {
        let mut call = UpstreamRequest::new(self.provider.clone(), 0, self.key.clone(), target);
        let reply = self.upstream.call(&mut call, BOUNDS).await;
        let reply = reply.map_err(|failure| FetchError::Failed(failure.fault.message))?;
        match reply.status {
            200 => Ok(redact(reply.body, &call.key)),
            300..400 | 404 | 405 | 410 | 501 => Err(FetchError::NoList),
            status @ (400..=403 | 429) => Err(FetchError::Refused(status)),
            status => Err(FetchError::Failed(format!("it answered {status}"))),
        }
    }
}
