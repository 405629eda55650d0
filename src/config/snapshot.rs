//! The resolved config. A value of these types is valid, and never changes.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};

use super::{
    AlertSettings, BatchSettings, Catalog, Client, Collector, ConversationSettings, Egress, Inputs,
    Provider, Route, Terms, Timeouts, Tls,
};

#[derive(Debug)]
pub struct Config {
    pub server: Server,
    pub admin: Admin,
    pub timeouts: Timeouts,
    /// The proxy for calls that belong to no provider.
    pub egress: Egress,
    /// The providers, in the order of the file.
    pub providers: Vec<Arc<Provider>>,
    /// Exact names first, then globs from the most specific to the least.
    pub routes: Vec<Route>,
    /// The clients, by the SHA-256 of their key.
    pub clients: HashMap<[u8; 32], Arc<Client>>,
    pub teams: BTreeMap<Arc<str>, Terms>,
    pub catalog: Option<Catalog>,
    /// Where newer prices than the bundled ones come from.
    pub prices: Option<Catalog>,
    pub batches: BatchSettings,
    pub conversations: ConversationSettings,
    /// Whether `keyweir keys` had made a key when this was loaded.
    pub keys_were_made: bool,
    /// How long the ledger keeps a request's row.
    pub retention: Duration,
    pub capture: Option<Capture>,
    pub fleet: Option<Fleet>,
    pub collector: Option<Collector>,
    pub alerts: Option<AlertSettings>,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<String>,
    /// The config file, as the user named it. `None` if there is none.
    pub file: Option<PathBuf>,
    /// Every file that went into the config.
    pub inputs: Inputs,
}

impl Config {
    pub fn needs_key(&self) -> bool {
        self.keys_were_made || !self.clients.is_empty()
    }

    pub fn provider(&self, name: &str) -> Option<&Arc<Provider>> {
        self.providers
            .iter()
            .find(|provider| *provider.name == *name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// Never empty.
    pub listen: Vec<SocketAddr>,
    pub tls: Option<Tls>,
    /// The proxies whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Whether a public address may be served without client keys.
    pub allow_anonymous: bool,
    /// The web pages that may call. `*` stands for all.
    pub cors_origins: Vec<String>,
    /// Other names than `localhost` by which an open loopback listener may be called.
    pub allowed_hosts: Vec<String>,
    pub data_dir: PathBuf,
    pub threads: usize,
    /// How many unused connections to providers are kept.
    pub pool_size: usize,
    pub max_body: usize,
    /// How many requests may wait for room at once.
    pub max_queue: usize,
    /// How many bytes the bodies of waiting requests may hold together.
    pub max_queue_bytes: usize,
    /// How many clients may be connected, and how many requests may be in flight.
    pub max_connections: usize,
    /// How many bytes all requests' bodies and held replies may come to.
    pub max_buffered: usize,
}

impl Server {
    pub fn is_loopback(&self) -> bool {
        self.widest().ip().to_canonical().is_loopback()
    }

    /// Whether callers need a key even while there is none.
    pub fn is_exposed(&self) -> bool {
        !self.allow_anonymous && !self.is_loopback()
    }

    /// The first address that isn't on loopback, or else the first.
    pub fn widest(&self) -> SocketAddr {
        let public = self
            .listen
            .iter()
            .find(|it| !it.ip().to_canonical().is_loopback());
        public
            .or(self.listen.first())
            .copied()
            .unwrap_or(Self::LISTEN)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// The default of `listen`.
    pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8787);
}

/// The listener for the dashboard, the admin API and the metrics.
#[derive(Clone, Debug, Default)]
pub struct Admin {
    /// `None` if nobody chose an address.
    pub listen: Option<SocketAddr>,
    /// Without a token, the listener is on loopback and asks for none.
    pub token: Option<SecretString>,
}

impl Admin {
    pub fn address(&self) -> SocketAddr {
        self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 8788).into())
    }
}

/// Asks for the bytes of the next few requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capture {
    pub file: PathBuf,
    pub requests: u32,
}

/// The Valkey or Redis server through which gateways share their limits.
#[derive(Clone, Debug)]
pub struct Fleet {
    pub url: SecretString,
    /// The part of the URL that may be shown.
    pub server: String,
    /// The authorities to trust, in PEM, in place of the system's.
    pub ca: Option<String>,
    /// What the names of the fleet's keys start with.
    pub name: String,
    pub timeout: Duration,
}

impl PartialEq for Fleet {
    fn eq(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret()
            && (&self.ca, &self.name, self.timeout) == (&other.ca, &other.name, other.timeout)
    }
}
