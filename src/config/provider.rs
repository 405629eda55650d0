//! A provider as the gateway uses it: its preset and the user's settings, merged.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::families::Family;
use super::units::{period, small_count, wait};
use super::{
    Authorities, Budget, CacheReads, Credential, DiscoveryPolicy, Egress, ErrorRule, Grant, Known,
    LimitHeaders, Limits, Model, ModelTable, Origin, Reset, Timeouts,
};
use crate::wire::{Destination, Format};

/// Where a path names the model, as in Gemini's API, `models/NAME` and `NAME` make the same call.
pub(super) const RESOURCE_PREFIX: &str = "models/";
/// The price data takes a small fraction of this, unless its file is on a disk that hangs.
const PRICE_DATA_WAIT: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Provider {
    pub name: Arc<str>,
    /// An endpoint for each format that the provider serves, the preferred one first. Never empty.
    pub endpoints: Vec<Endpoint>,
    /// Headers for every call. The values are marked sensitive.
    pub headers: HeaderMap,
    /// Never empty: a provider that needs no key has one without a secret.
    pub keys: Vec<Arc<Key>>,
    pub rotation: Rotation,
    /// The limits on the provider as a whole.
    pub limits: Limits,
    pub budget: Option<Budget>,
    /// Whether the provider or any of its keys has a budget.
    pub(super) has_budget: bool,
    /// The families of models that the provider serves as their makers do.
    pub(super) families: Vec<&'static Family>,
    /// What the user's and the preset's `[models]` tables say, from the most specific.
    pub models: Vec<ModelTable>,
    /// The settings of a model that no table matches.
    pub other_models: Arc<Model>,
    pub discovery: DiscoveryPolicy,
    /// The provider's name in a catalog.
    pub catalog_id: String,
    pub known: Known,
    /// The tokens of a window that are left unused, in case an estimate is low.
    pub context_margin: Option<u64>,
    /// The header in which the provider wants an id for the conversation.
    pub session_header: Option<HeaderName>,
    pub egress: Egress,
    /// The authorities that are trusted in place of the system's.
    pub ca: Option<Authorities>,
    /// Whether connections are opened before a request needs them.
    pub warm: bool,
    /// The AWS region that calls are signed for, unless the host names one.
    pub region: Option<String>,
    /// The model that `check --probe` asks.
    pub probe_model: Option<String>,
    pub timeouts: Timeouts,
    pub health: Health,
    /// When the provider's day and month quotas start again. `None`: unknown, so they roll.
    pub reset: Option<Reset>,
    /// Whether the provider fronts others, so that an error may concern a single backend.
    pub router: bool,
    /// The error rules that are tried before the built-in ones: the user's, then the preset's.
    pub errors: Vec<ErrorRule>,
    pub limit_headers: LimitHeaders,
}

impl Provider {
    /// Which endpoint a model is asked at. The client's own format needs no translation, so it is
    /// used wherever it is served.
    pub fn endpoint_for(&self, model: &Model, client: Format) -> usize {
        let fits = |endpoint: &Endpoint| match model.format {
            Some(format) => endpoint.format == format,
            None => endpoint.format == client && !endpoint.named_only,
        };
        self.endpoints.iter().position(fits).unwrap_or(0)
    }

    pub fn has_budget(&self) -> bool {
        self.has_budget
    }

    /// What the preset and the user say of a model.
    pub fn model(&self, name: &str) -> &Arc<Model> {
        self.table_of(name)
            .map_or(&self.other_models, |table| &table.settings)
    }

    /// A model's settings from all sources: those of [`Self::model`], its family, and what is
    /// [`Known`]. They are put together once for each name.
    pub fn settings(&self, name: &Arc<str>) -> Arc<Model> {
        self.known
            .settings(name, |listed| match self.table_of(name) {
                Some(table) => table.settings_for(name, &self.families, listed),
                None => Model::clone(&self.other_models),
            })
    }

    /// The vendors in the price data whose prices the provider's models have. One may repeat.
    pub fn price_vendors(&self) -> impl Iterator<Item = &str> {
        let tables = self.models.iter();
        let named = tables.filter_map(|table| table.settings.priced_as.as_ref());
        named
            .map(|priced_as| priced_as.vendor.as_str())
            .filter(|vendor| !vendor.is_empty())
    }

    /// Waits for the price data, which is loaded in the background just after a start. A request
    /// that didn't wait would find its model unpriced.
    pub async fn wait_for_prices(&self) {
        let loaded = self.known.has_price_data();
        if !loaded.initialized() && self.price_vendors().next().is_some() {
            _ = Box::pin(timeout(PRICE_DATA_WAIT, loaded.wait())).await;
        }
    }

    fn table_of(&self, name: &str) -> Option<&ModelTable> {
        self.models
            .iter()
            .find(|table| table.own.matches(name) && table.preset.matches(name))
    }

    /// The one name under which a model is sent, configured and counted, so that no other
    /// spelling of it escapes its limits.
    pub fn canonical_name(&self, name: Arc<str>) -> Arc<str> {
        fn stem(name: &str) -> &str {
            let name = name.trim_start_matches(RESOURCE_PREFIX);
            name.strip_suffix(":latest").unwrap_or(name)
        }
        let bare = name.trim_start_matches(RESOURCE_PREFIX);
        let is_resource = bare.len() < name.len() && names_models_in_paths(&self.endpoints);
        let name = if is_resource { bare.into() } else { name };
        if self.named_models().any(|named| *named == name) {
            return name;
        }
        let alike = self
            .named_models()
            .find(|named| stem(named).eq_ignore_ascii_case(stem(&name)));
        alike.cloned().unwrap_or(name)
    }

    /// Whether a model has a table of its own, or is in the provider's list.
    pub fn lists(&self, model: &str) -> bool {
        self.named_models().any(|named| **named == *model)
            || self.known.discovered().contains_key(model)
    }

    /// How a model's token limits treat cache reads. Unless the config says, that goes by its
    /// format: Anthropic leaves them out, and so do the clouds that serve its models.
    pub fn cache_reads(&self, model: &Model) -> CacheReads {
        let format = model
            .format
            .or(self.endpoints.first().map(|endpoint| endpoint.format));
        model.cache_reads.unwrap_or(match format {
            Some(Format::Anthropic | Format::Bedrock) => CacheReads::Free,
            _ => CacheReads::Counted,
        })
    }

    /// The models that have a table of their own.
    pub fn named_models(&self) -> impl Iterator<Item = &Arc<str>> {
        self.models
            .iter()
            .filter(|table| table.own.is_exact())
            .map(|table| &table.own.0)
    }

    /// Whether the provider's list has a model, and the config lets that be offered.
    pub fn offers(&self, model: &str) -> bool {
        self.known.discovered().contains_key(model) && self.discovery.offers(model)
    }

    /// Takes over what is known of the provider that it replaces, if that is the same service.
    pub(super) fn succeed(&self, old: &Self) {
        let place = |it: &Self| {
            it.endpoints
                .first()
                .map(|at| (at.origin.clone(), at.target("")))
        };
        if place(self) == place(old) && self.discovery.enabled == old.discovery.enabled {
            self.known.inherit(&old.known);
        }
    }
}

pub(super) fn names_models_in_paths(endpoints: &[Endpoint]) -> bool {
    endpoints.iter().any(|endpoint| {
        matches!(endpoint.format, Format::Gemini | Format::Bedrock) || endpoint.paths.is_some()
    })
}

/// Where a provider serves one format.
#[derive(Debug)]
pub struct Endpoint {
    pub format: Format,
    pub origin: Origin,
    /// What the format's paths are appended to, such as `/openai/v1`. No trailing slash.
    pub base_path: String,
    /// The base URL's query, without the `?`.
    pub query: Option<String>,
    pub auth: Auth,
    /// Paths for a whole reply and for a stream, in place of the format's. They may hold `{model}`.
    pub paths: Option<[String; 2]>,
    /// Whether the endpoint serves only the models whose `format` names it.
    pub named_only: bool,
}

impl Endpoint {
    /// The path and query of a request for a model's reply.
    pub fn generating(&self, to: &Destination<'_>, stream: bool) -> String {
        self.target(&match &self.paths {
            Some(paths) => to.path(&paths[usize::from(stream)]),
            None => self.format.upstream().path(to.model, stream),
        })
    }

    /// The path and query of a request for `path`, which follows the base and may have a query.
    pub fn target(&self, path: &str) -> String {
        let before_query = if path.contains('?') { "&" } else { "?" };
        match &self.query {
            Some(query) => [&self.base_path, path, before_query, query].concat(),
            None => [&self.base_path, path].concat(),
        }
    }
}

/// How a key is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Auth {
    Bearer,
    Header(HeaderName),
}

#[derive(Clone, Debug)]
pub struct Key {
    /// Safe to show, and a legal header value.
    pub name: Arc<str>,
    /// What is sent. A grant has none here: a copy of the key gets its access token for each call.
    pub secret: Option<SecretString>,
    pub credential: Option<Arc<Credential>>,
    /// Names the secret across reloads and restarts, without revealing it.
    pub fingerprint: u64,
    /// The key's own proxy, in place of the provider's.
    pub egress: Option<Egress>,
    /// 1 is used first.
    pub priority: u32,
    /// Keys with the same account share one quota.
    pub account: Option<Arc<Account>>,
    /// The key's own limits, over the provider's `key_limits` unless its account has those.
    pub limits: Limits,
    pub budget: Option<Budget>,
}

impl Key {
    pub fn grant(&self) -> Option<&Grant> {
        match self.credential.as_deref()? {
            Credential::Grant(grant) => Some(grant),
            Credential::Aws(_) => None,
        }
    }

    /// Every part of the key that must never be shown.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let hidden = self
            .credential
            .iter()
            .flat_map(|credential| credential.secrets());
        self.secret
            .iter()
            .map(ExposeSecret::expose_secret)
            .chain(hidden)
    }
}

#[derive(Debug)]
pub struct Account {
    pub name: Arc<str>,
    /// The limits on the account's keys together.
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rotation {
    #[default]
    Balanced,
    Sequential,
}

/// How the gateway reacts to a provider's faults.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    /// Whether refused keys rest.
    pub rests: bool,
    /// The rest after a rate limit that states no time. It doubles up to `max_rest`.
    #[serde(deserialize_with = "period")]
    pub rest: Duration,
    #[serde(deserialize_with = "period")]
    pub max_rest: Duration,
    /// The longest time between two probes of a bad key or a used-up quota.
    #[serde(deserialize_with = "period")]
    pub max_probe_interval: Duration,
    pub breakers: bool,
    /// Failures in a row that open a breaker.
    #[serde(deserialize_with = "small_count")]
    pub breaker_failures: u32,
    /// How long a breaker stays open, which doubles up to `max_breaker_open`.
    #[serde(deserialize_with = "period")]
    pub breaker_open: Duration,
    #[serde(deserialize_with = "period")]
    pub max_breaker_open: Duration,
    pub throttle_detection: bool,
    /// Idle keys that must get the same 429 before the address counts as throttled.
    #[serde(deserialize_with = "small_count")]
    pub throttle_keys: u32,
    #[serde(deserialize_with = "period")]
    pub throttle_rest: Duration,
    /// Whether limits and repairs are learned from replies.
    pub learning: bool,
    /// How long a repair is remembered.
    #[serde(deserialize_with = "period")]
    pub repair_memory: Duration,
    /// The pause before a quick retry. It doubles, and is jittered.
    #[serde(deserialize_with = "wait")]
    pub backoff: Duration,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            rests: true,
            rest: Duration::from_secs(10),
            max_rest: Duration::from_secs(300),
            max_probe_interval: Duration::from_secs(3600),
            breakers: true,
            breaker_failures: 5,
            breaker_open: Duration::from_secs(5),
            max_breaker_open: Duration::from_secs(30),
            throttle_detection: true,
            throttle_keys: 3,
            throttle_rest: Duration::from_secs(30),
            learning: true,
            repair_memory: Duration::from_secs(24 * 3600),
            backoff: Duration::from_millis(200),
        }
    }
}
