//! One HTTP call to a provider: where it goes, and its head.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use pingora::http::RequestHeader;
use secrecy::ExposeSecret;

use super::NetworkPath;
use super::credentials::sigv4;
use super::http::address;
use super::text::sensitive;
use crate::config::{Auth, Credential, Endpoint, Key, Provider};

/// Anything shorter is a placeholder such as "not-needed", which a model's name may contain.
const SHORTEST_REAL_SECRET: usize = 16;

pub struct UpstreamRequest {
    pub provider: Arc<Provider>,
    /// Which of the provider's endpoints.
    pub endpoint: usize,
    pub key: Arc<Key>,
    /// The path and query, usually from [`Endpoint::target`].
    pub target: String,
    /// The client's headers that belong to the body's format.
    pub headers: Vec<(&'static str, HeaderValue)>,
    /// The same for every turn of one caller's conversation.
    pub conversation: u64,
    pub body: Bytes,
}

impl UpstreamRequest {
    /// A GET, until it is given a body.
    pub fn new(provider: Arc<Provider>, endpoint: usize, key: Arc<Key>, target: String) -> Self {
        Self {
            provider,
            endpoint,
            key,
            target,
            headers: Vec::new(),
            conversation: 0,
            body: Bytes::new(),
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.provider.endpoints[self.endpoint]
    }

    pub fn network_path(&self) -> NetworkPath<'_> {
        NetworkPath::new(&self.endpoint().origin, &self.provider, &self.key)
    }

    /// Fills in a head that holds nothing of the client's.
    pub fn write_head(&self, head: &mut RequestHeader) -> pingora::Result<()> {
        let endpoint = self.endpoint();
        address(head, &endpoint.origin, &self.target)?;
        if !self.body.is_empty() {
            head.insert_header(
                header::CONTENT_TYPE,
                HeaderValue::from_static("application/json"),
            )?;
            head.insert_header(header::CONTENT_LENGTH, self.body.len())?;
        }
        for &(name, value) in endpoint.format.upstream().headers() {
            head.insert_header(name, value)?;
        }
        for (name, value) in &self.headers {
            head.insert_header(*name, value)?;
        }
        if let Some(name) = &self.provider.session_header {
            head.insert_header(name, format!("{:016x}", self.conversation))?;
        }
        for (name, value) in &self.provider.headers {
            head.insert_header(name, value)?;
        }
        self.prove(head)
    }

    fn prove(&self, head: &mut RequestHeader) -> pingora::Result<()> {
        let Endpoint { origin, auth, .. } = self.endpoint();
        let credential = self.key.credential.as_deref();
        if let Some(Credential::Aws(key)) = credential {
            let region = self.provider.region.as_deref().unwrap_or_default();
            return sigv4::sign(head, &self.body, key, &origin.host, region);
        }
        let Some(secret) = self.key.secret.as_ref().map(ExposeSecret::expose_secret) else {
            return Ok(());
        };
        match auth {
            // An access token is a bearer's, whichever header the provider's own keys go in.
            Auth::Header(name) if credential.is_none() => {
                head.insert_header(name, sensitive(secret)?)
            }
            _ => head.insert_header(
                header::AUTHORIZATION,
                sensitive(&["Bearer ", secret].concat())?,
            ),
        }
    }
}

/// A list of models, without the secrets that the provider may have echoed in it. Never for a
/// model's output, in which the same text may be part of the answer.
pub fn redact(bytes: Bytes, key: &Key) -> Bytes {
    let secrets = key
        .secrets()
        .filter(|secret| secret.len() >= SHORTEST_REAL_SECRET);
    secrets.fold(bytes, |bytes, secret| {
        match memchr::memmem::find(&bytes, secret.as_bytes()) {
            Some(_) => String::from_utf8_lossy(&bytes)
                .replace(secret, "[redacted]")
                .into(),
            None => bytes,
        }
    })
}
