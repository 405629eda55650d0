//! The tables of the config file, as they are written.
//!
//! No table has `Debug`, as they hold secrets in the clear.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

pub(super) use super::client::ClientFile;
pub(super) use super::document::Table;
pub(super) use super::model::ModelFile;
use super::reader::Short;
pub(super) use super::telemetry::{AlertsFile, TelemetryFile};
use super::units::{lifetime, period, size, small_count, wait};
use super::{
    BatchSettings, Budget, ConversationSettings, DiscoveryPolicy, ErrorRule, Health, LimitHeaders,
    Limits, Rotation, Strategy, Timeouts, When,
};
use crate::wire::{Format, Quirks};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConfigFile {
    pub server: ServerFile,
    pub timeouts: Timeouts,
    pub providers: Table,
    pub routes: Table,
    pub clients: BTreeMap<String, ClientFile>,
    pub teams: Table,
    pub catalog: Option<Short<CatalogFile>>,
    pub prices: Option<Short<CatalogFile>>,
    pub batches: BatchSettings,
    pub conversations: ConversationSettings,
    pub ledger: LedgerFile,
    pub capture: Option<CaptureFile>,
    pub fleet: Option<FleetFile>,
    pub telemetry: Option<TelemetryFile>,
    pub alerts: Option<AlertsFile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FleetFile {
    pub redis_url: String,
    pub ca: Option<String>,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "period")]
    pub timeout: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaptureFile {
    pub file: String,
    #[serde(default, deserialize_with = "small_count")]
    pub requests: Option<u32>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct LedgerFile {
    #[serde(deserialize_with = "lifetime")]
    pub retention: Duration,
}

impl Default for LedgerFile {
    fn default() -> Self {
        Self {
            retention: Duration::from_secs(90 * 24 * 3600),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerFile {
    pub listen: Option<Vec<String>>,
    pub tls: Option<TlsFile>,
    pub trusted_proxies: Vec<String>,
    pub allow_anonymous: bool,
    pub admin_listen: Option<String>,
    pub admin_token: Option<String>,
    pub cors_origins: Vec<String>,
    pub allowed_hosts: Vec<String>,
    pub data_dir: Option<String>,
    #[serde(deserialize_with = "small_count")]
    pub threads: Option<u32>,
    #[serde(deserialize_with = "small_count")]
    pub pool_size: Option<u32>,
    #[serde(deserialize_with = "size")]
    pub max_body: Option<usize>,
    #[serde(deserialize_with = "small_count")]
    pub max_queue: Option<u32>,
    #[serde(deserialize_with = "size")]
    pub max_queue_bytes: Option<usize>,
    #[serde(deserialize_with = "small_count")]
    pub max_connections: Option<u32>,
    #[serde(deserialize_with = "size")]
    pub max_buffered: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TlsFile {
    pub cert: String,
    pub key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CatalogFile {
    pub source: String,
    #[serde(default, deserialize_with = "period")]
    pub refresh: Option<Duration>,
}

/// A provider, or a preset: they have the same keys.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProviderFile {
    pub preset: Option<String>,
    pub format: Option<Vec<Format>>,
    pub base_url: Option<String>,
    pub auth: Option<String>,
    pub endpoints: BTreeMap<String, EndpointFile>,
    /// A table, or a reference to one in JSON.
    pub headers: Option<serde_json::Value>,
    pub proxy: Option<String>,
    pub ca: Option<String>,
    pub warm: Option<bool>,
    pub resource: Option<String>,
    pub project: Option<String>,
    pub location: Option<String>,
    pub location_urls: BTreeMap<String, String>,
    pub region: Option<String>,
    pub probe_model: Option<String>,
    pub keys: Vec<Short<KeyFile>>,
    pub rotation: Rotation,
    pub limits: Limits,
    pub key_limits: Limits,
    pub budget: Option<Budget>,
    pub accounts: BTreeMap<String, AccountFile>,
    pub families: Vec<String>,
    pub models: BTreeMap<String, ModelFile>,
    pub discovery: Option<Short<DiscoveryPolicy>>,
    pub catalog_id: Option<String>,
    pub context_margin: Option<u64>,
    pub session_header: Option<String>,
    pub quirks: Quirks,
    pub timeouts: Timeouts,
    pub health: Health,
    pub reset_zone: Option<String>,
    pub router: bool,
    pub errors: Vec<ErrorRule>,
    pub limit_headers: LimitHeaders,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct EndpointFile {
    pub path: Option<String>,
    pub stream_path: Option<String>,
    pub named_only: bool,
    pub base_url: Option<String>,
    pub auth: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct KeyFile {
    pub secret: Option<String>,
    pub oauth: Option<OAuthFile>,
    pub entra: Option<Short<EntraFile>>,
    pub service_account: Option<String>,
    pub aws: Option<Short<AwsFile>>,
    pub name: Option<String>,
    #[serde(default, deserialize_with = "small_count")]
    pub priority: Option<u32>,
    pub account: Option<String>,
    pub proxy: Option<String>,
    #[serde(default)]
    pub limits: Limits,
    pub budget: Option<Budget>,
}

impl KeyFile {
    pub fn asks_for_googles_default(&self) -> bool {
        let file = self.service_account.as_deref();
        file.is_some_and(|it| it.trim().eq_ignore_ascii_case("default"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OAuthFile {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub refresh_token: Option<String>,
    #[serde(default)]
    pub scope: Vec<String>,
    pub audience: Option<String>,
}

/// Asks for the cloud's own chain of credentials.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Identity {
    Default,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EntraFile {
    pub identity: Option<Identity>,
    pub tenant: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scope: Option<String>,
    pub authority: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AwsFile {
    pub identity: Option<Identity>,
    pub profile: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    pub session_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AccountFile {
    pub limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteFile {
    pub targets: Vec<Short<TargetFile>>,
    #[serde(default, deserialize_with = "wait")]
    pub patience: Option<Duration>,
    #[serde(default, deserialize_with = "small_count")]
    pub max_attempts: Option<u32>,
    #[serde(default)]
    pub resume: bool,
    #[serde(default)]
    pub same_embeddings: bool,
    #[serde(default)]
    pub strategy: Strategy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TargetFile {
    pub target: String,
    #[serde(default, deserialize_with = "small_count")]
    pub weight: Option<u32>,
    #[serde(default)]
    pub when: When,
}
