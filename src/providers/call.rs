//! One HTTP call to a provider: where it goes, and its head.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use pingora::http::RequestHeader;
use pingora::upstreams::peer::HttpPeer;
use pingora::{ErrorType, OrErr};
use secrecy::ExposeSecret;

use crate::config::{Auth, Endpoint, Key, Provider};

const USER_AGENT: &str = concat!("keyweir/", env!("CARGO_PKG_VERSION"));
/// Under the minute after which most servers close an idle connection.
const POOL_IDLE: Duration = Duration::from_secs(55);
const H2_STREAMS: usize = 100;
/// The connection's window exceeds all its streams' together, so a stalled reader stalls no other.
const H2_STREAM_WINDOW: u32 = 256 << 10;
const H2_CONNECTION_WINDOW: u32 = 32 << 20;
/// Anything shorter is a placeholder such as "not-needed", which an answer may well contain.
const SHORTEST_REAL_SECRET: usize = 16;

pub struct Call {
    pub provider: Arc<Provider>,
    /// Which of the provider's endpoints.
    pub endpoint: usize,
    pub key: Arc<Key>,
    /// What follows the endpoint's base path. It may have a query.
    pub path: Cow<'static, str>,
    /// The client's headers that belong to the body's format.
    pub headers: Vec<(&'static str, HeaderValue)>,
    pub body: Bytes,
}

impl Call {
    pub fn endpoint(&self) -> &Endpoint {
        &self.provider.endpoints[self.endpoint]
    }

    pub fn peer(&self, address: IpAddr) -> HttpPeer {
        let endpoint = self.endpoint();
        let server_name = if endpoint.tls { endpoint.host.clone() } else { String::new() };
        let mut peer =
            HttpPeer::new(SocketAddr::new(address, endpoint.port), endpoint.tls, server_name);
        // There is no read timeout, because one that fires retires a shared HTTP/2 connection.
        let options = &mut peer.options;
        options.total_connection_timeout = Some(self.provider.timeouts.connect);
        options.idle_timeout = Some(POOL_IDLE);
        if endpoint.tls {
            options.set_http_version(2, 1);
            options.max_h2_streams = H2_STREAMS;
            options.h2_stream_window_size = Some(H2_STREAM_WINDOW);
            options.h2_connection_window_size = Some(H2_CONNECTION_WINDOW);
        }
        peer
    }

    /// Fills in a head that holds nothing of the client's.
    pub fn write_head(&self, head: &mut RequestHeader) -> pingora::Result<()> {
        let endpoint = self.endpoint();
        head.set_raw_path(self.target().as_bytes())?;
        head.insert_header(header::HOST, &endpoint.authority)?;
        head.insert_header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))?;
        head.insert_header(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))?;
        head.insert_header(header::CONTENT_LENGTH, self.body.len())?;
        for &(name, value) in endpoint.format.upstream().headers() {
            head.insert_header(name, value)?;
        }
        for (name, value) in &self.headers {
            head.insert_header(*name, value)?;
        }
        for (name, value) in &self.provider.headers {
            head.insert_header(name, value)?;
        }
        let Some(secret) = self.key.secret.as_ref().map(ExposeSecret::expose_secret) else {
            return Ok(());
        };
        let (name, value) = match &endpoint.auth {
            Auth::Bearer => (header::AUTHORIZATION, ["Bearer ", secret].concat()),
            Auth::Header(name) => (name.clone(), secret.to_owned()),
        };
        let mut value =
            HeaderValue::try_from(value).or_err(ErrorType::InvalidHTTPHeader, "the key")?;
        value.set_sensitive(true);
        head.insert_header(name, value)
    }

    fn target(&self) -> String {
        let endpoint = self.endpoint();
        let before_query = if self.path.contains('?') { "&" } else { "?" };
        match &endpoint.query {
            Some(query) => [&endpoint.base_path, &*self.path, before_query, query].concat(),
            None => [&endpoint.base_path, &*self.path].concat(),
        }
    }
}

/// Part of a reply, without the key that the provider may have echoed in it.
pub fn redact(bytes: Bytes, key: &Key) -> Bytes {
    let secret = key.secret.as_ref().map_or("", ExposeSecret::expose_secret);
    if secret.len() < SHORTEST_REAL_SECRET
        || memchr::memmem::find(&bytes, secret.as_bytes()).is_none()
    {
        return bytes;
    }
    String::from_utf8_lossy(&bytes).replace(secret, "[redacted]").into()
}
