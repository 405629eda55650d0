//! The connection to a server: its address, its TLS, and the proxy on the way.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use pingora::protocols::TcpKeepalive;
use pingora::upstreams::peer::{HttpPeer, HttpUpstreamRequestPolicy};
use pingora::{ErrorType, OrErr};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Resolver;
use super::tunnel::Tunnel;
use crate::config::{Authorities, Key, Origin, Provider, Proxy, Timeouts};

const H2_STREAMS: usize = 100;
/// The connection's window exceeds all its streams' together, so a stalled reader stalls no other.
const H2_STREAM_WINDOW: u32 = 256 << 10;
const H2_CONNECTION_WINDOW: u32 = 32 << 20;
/// A NAT or a firewall forgets a connection that is silent for minutes, as a long call may be.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// A server that has vanished is given up a minute after the first probe.
const TCP_KEEP_ALIVE: TcpKeepalive = TcpKeepalive {
    idle: KEEP_ALIVE,
    interval: Duration::from_secs(10),
    count: 6,
    #[cfg(target_os = "linux")]
    user_timeout: Duration::ZERO,
};
/// Sets the connections that are not to be reused apart from the pool's.
const UNPOOLED: u64 = 1;

/// How one server is reached: directly, or through a proxy.
#[derive(Clone, Copy)]
pub struct NetworkPath<'a> {
    pub server: &'a Origin,
    pub proxy: Option<&'a Arc<Proxy>>,
    /// Trusted in place of the system's.
    pub ca: Option<&'a Authorities>,
    pub timeouts: &'a Timeouts,
}

impl<'a> NetworkPath<'a> {
    /// The way that a provider's key takes to `server`.
    pub fn new(server: &'a Origin, provider: &'a Provider, key: &'a Key) -> Self {
        let proxy = key
            .egress
            .as_ref()
            .unwrap_or(&provider.egress)
            .proxy_for(server);
        Self {
            server,
            proxy,
            ca: provider.ca.as_ref(),
            timeouts: &provider.timeouts,
        }
    }

    /// What is connected to. A proxy resolves the server's name itself.
    pub fn first_hop(&self) -> &'a Origin {
        self.proxy.map_or(self.server, |proxy| &proxy.origin)
    }

    /// The first hop's address, and how many it has.
    pub async fn resolve(&self, resolver: &Arc<Resolver>) -> pingora::Result<(IpAddr, usize)> {
        let lookup = timeout(
            self.timeouts.connect,
            resolver.resolve(&self.first_hop().host),
        );
        let found = lookup.await.or_err(ErrorType::ConnectTimedout, "DNS")?;
        found.or_err(ErrorType::ConnectError, "DNS")
    }

    pub fn peer(&self, address: IpAddr) -> HttpPeer {
        let Origin { tls, host, .. } = self.server;
        let server_name = if *tls { host.clone() } else { String::new() };
        let address = SocketAddr::new(address, self.first_hop().port);
        let mut peer = HttpPeer::new(address, *tls, server_name);
        // There is no read timeout, because one that fires retires a shared HTTP/2 connection.
        let options = &mut peer.options;
        options.total_connection_timeout = Some(self.timeouts.connect);
        options.idle_timeout = Some(self.timeouts.pool_idle);
        options.tcp_keepalive = Some(TCP_KEEP_ALIVE);
        // Heads are written from scratch, so there is nothing to strip from them.
        options.http_upstream_request_policy = HttpUpstreamRequestPolicy::preserve();
        if *tls {
            options.set_http_version(2, 1);
            // Unlike TCP's probes, these reach the server through a tunnel.
            options.h2_ping_interval = Some(KEEP_ALIVE);
            options.max_h2_streams = H2_STREAMS;
            options.h2_stream_window_size = Some(H2_STREAM_WINDOW);
            options.h2_connection_window_size = Some(H2_CONNECTION_WINDOW);
        }
        // Pingora pools by address and server name, which tell neither CAs nor tunnels apart.
        if let Some(ca) = self.ca {
            options.ca = Some(ca.certificates.clone());
            peer.group_key ^= ca.fingerprint;
        }
        if let Some(proxy) = self.proxy {
            let tunnel = Tunnel::new(proxy, self.server);
            peer.group_key ^= tunnel.fingerprint();
            options.custom_l4 = Some(Arc::new(tunnel));
        }
        peer
    }
}

/// A token server may be the provider's neighbour, or a public one. `None` is the system's alone.
pub async fn token_server_authorities(provider: &Provider) -> Option<Authorities> {
    let ca = provider.ca.clone()?;
    spawn_blocking(move || ca.and_the_systems()).await.ok()
}

/// Keeps a call off the pool's idle connections, and has its own closed once it is idle.
pub fn bypass_pool(peer: &mut HttpPeer) {
    peer.group_key ^= UNPOOLED;
    peer.options.idle_timeout = Some(Duration::ZERO);
}

/// Names the server and the proxy, and nothing secret.
impl std::fmt::Display for NetworkPath<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.server.authority)?;
        self.proxy.map_or(Ok(()), |proxy| {
            write!(f, " through {}", proxy.origin.authority)
        })
    }
}

/// Why a connection failed. Pingora's own description may quote the bytes on the wire.
pub fn cause(error: &pingora::Error) -> String {
    match (
        error.root_etype(),
        error.root_cause().downcast_ref::<std::io::Error>(),
    ) {
        (_, Some(io_error)) => io_error.to_string(),
        (ErrorType::ConnectTimedout | ErrorType::TLSHandshakeTimedout, _) => "timed out".into(),
        (ErrorType::ConnectRefused, _) => "connection refused".into(),
        (ErrorType::ConnectionClosed, _) => "closed by the provider".into(),
        (ErrorType::TLSHandshakeFailure, _) => handshake_fault(&error.to_string()),
        (ErrorType::InvalidCert, _) => "its certificate is not valid".into(),
        (ErrorType::ConnectNoRoute, _) => "there is no route to it".into(),
        (ErrorType::InvalidHTTPHeader, _) => "it didn't answer in HTTP; check `base_url`".into(),
        (ErrorType::ReadError | ErrorType::WriteError, _) => "the connection was lost".into(),
        (other, _) => format!("the connection failed ({})", other.as_str()),
    }
}

/// Pingora keeps rustls's error only as text.
fn handshake_fault(description: &str) -> String {
    let after = |words| {
        Some(
            description
                .split_once(words)?
                .1
                .split(", SNI")
                .next()?
                .trim(),
        )
    };
    match (
        after("invalid peer certificate: "),
        after("received fatal alert: "),
    ) {
        (Some("UnknownIssuer"), _) => {
            "its certificate is from an unknown CA; set `ca` to trust it".into()
        }
        (Some(fault), _) => {
            format!(
                "its certificate is not valid: {}",
                fault.replace(char::is_control, " ")
            )
        }
        (_, Some(_)) => "it refused the TLS handshake; check the host's name, and that it offers \
                         TLS 1.2 or later with a current cipher"
            .into(),
        _ => "the TLS handshake failed; if it speaks plain HTTP, start its URL with http://".into(),
    }
}
