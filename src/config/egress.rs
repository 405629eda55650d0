//! Which proxy, if any, a connection leaves through.

use std::net::IpAddr;
use std::sync::Arc;

use secrecy::SecretString;

use super::Origin;

/// An HTTP proxy that takes `CONNECT`.
#[derive(Debug)]
pub struct Proxy {
    pub origin: Origin,
    /// The value of `Proxy-Authorization`.
    pub authorization: Option<SecretString>,
}

#[derive(Clone, Debug)]
pub enum Egress {
    Direct,
    Through(Arc<Proxy>),
    /// As `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say.
    Environment {
        https: Option<Arc<Proxy>>,
        http: Option<Arc<Proxy>>,
        exempt: Arc<[Exempt]>,
    },
}

impl Egress {
    pub fn proxy_for(&self, server: &Origin) -> Option<&Arc<Proxy>> {
        match self {
            Self::Direct => None,
            Self::Through(proxy) => Some(proxy),
            Self::Environment { https, http, exempt } => {
                let proxy = if server.tls { https } else { http }.as_ref()?;
                let is_exempt = server.is_loopback() || exempt.iter().any(|it| it.covers(server));
                (!is_exempt).then_some(proxy)
            }
        }
    }
}

/// One entry of `NO_PROXY`.
#[derive(Debug)]
pub struct Exempt {
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Debug)]
enum Hosts {
    All,
    /// With its subdomains.
    Domain(String),
    /// An address, and how many of its leading bits count.
    Network(IpAddr, u32),
}

impl Exempt {
    pub(super) fn list(text: &str) -> Arc<[Self]> {
        let entries = text.split([',', ';', ' ']).map(str::trim).filter(|entry| !entry.is_empty());
        entries.map(|entry| Self::parse(&entry.to_lowercase())).collect()
    }

    fn parse(entry: &str) -> Self {
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, port.parse().ok())
            }
            _ => (entry, None),
        };
        let (address, bits) = host.split_once('/').unwrap_or((host, ""));
        let hosts = match address.trim_matches(['[', ']']).parse() {
            Ok(address) => Hosts::Network(address, bits.parse().unwrap_or(u128::BITS)),
            Err(_) if host == "*" => Hosts::All,
            Err(_) => Hosts::Domain(host.trim_matches(['*', '.']).to_owned()),
        };
        Self { hosts, port }
    }

    fn covers(&self, server: &Origin) -> bool {
        let has_host = match &self.hosts {
            Hosts::All => true,
            Hosts::Domain(domain) => (server.host.trim_end_matches('.').strip_suffix(domain))
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
            Hosts::Network(network, bits) => match (server.host.parse(), network) {
                (Ok(IpAddr::V4(address)), IpAddr::V4(network)) => {
                    (address.to_bits() ^ network.to_bits()).leading_zeros() >= u32::BITS.min(*bits)
                }
                (Ok(IpAddr::V6(address)), IpAddr::V6(network)) => {
                    (address.to_bits() ^ network.to_bits()).leading_zeros() >= *bits
                }
                _ => false,
            },
        };
        has_host && self.port.is_none_or(|port| port == server.port)
    }
}
