//! One bounded HTTP exchange that no client is waiting on. It follows no redirect.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, header};
use pingora::connectors::http::Connector;
use pingora::http::RequestHeader;
use pingora::protocols::http::client::HttpSession;
use pingora::{Error, ErrorType, Result};

use super::{NetworkPath, Resolver, cause};
use crate::config::{Origin, Url};
use crate::wire::Inflater;

const USER_AGENT: &str = concat!("keyweir/", env!("CARGO_PKG_VERSION"));
/// How many of a host's addresses one call tries.
pub const ADDRESS_TRIES: usize = 4;

#[derive(Clone, Copy)]
pub struct HttpLimits {
    /// For the reply's body, decompressed.
    pub bytes: usize,
    /// For the whole exchange.
    pub time: Duration,
}

impl HttpLimits {
    /// For a call that asks for credentials.
    pub const TOKEN: Self = Self {
        bytes: 256 << 10,
        time: Duration::from_secs(30),
    };
}

/// A reply of any status.
pub struct HttpReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Default)]
pub struct Http {
    pub resolver: Arc<Resolver>,
    /// Made when first needed, as that reads the system's certificates.
    connector: OnceLock<Connector>,
}

impl Http {
    /// The error is a sentence that names the server, and holds no secret.
    pub async fn send(
        &self,
        network_path: NetworkPath<'_>,
        head: RequestHeader,
        body: Bytes,
        bounds: HttpLimits,
    ) -> Result<HttpReply, String> {
        let exchange = async {
            let connected = self.connect(network_path).await;
            let mut session = connected
                .map_err(|error| format!("{network_path} can't be reached: {}", cause(&error)))?;
            let reply = exchange(&mut session, head, body, bounds.bytes).await;
            reply.map_err(|error| {
                format!(
                    "the reply of {network_path} can't be read: {}",
                    cause(&error)
                )
            })
        };
        let late = |_| {
            Err(format!(
                "{network_path} didn't answer within {:?}",
                bounds.time
            ))
        };
        tokio::time::timeout(bounds.time, exchange)
            .await
            .unwrap_or_else(late)
    }

    /// These calls are rare, so their connections aren't kept.
    async fn connect(&self, network_path: NetworkPath<'_>) -> Result<HttpSession> {
        let connector = self.connector.get_or_init(|| Connector::new(None));
        let mut tries = 0;
        loop {
            let (address, count) = network_path.resolve(&self.resolver).await?;
            let error = match connector
                .get_http_session(&network_path.peer(address))
                .await
            {
                Ok((session, _)) => return Ok(session),
                Err(error) => error,
            };
            self.resolver
                .pass_over(&network_path.first_hop().host, address);
            tries += 1;
            if tries >= count.min(ADDRESS_TRIES) {
                return Err(error);
            }
        }
    }
}

/// The start of every head that keyweir sends.
pub fn address(head: &mut RequestHeader, server: &Origin, target: &str) -> Result<()> {
    head.set_raw_path(target.as_bytes())?;
    head.insert_header(header::HOST, &server.authority)?;
    head.insert_header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))
}

pub fn head_of(url: &Url, request: &Request<Bytes>) -> Result<RequestHeader> {
    let mut head = blank_head(request.method().clone())?;
    address(&mut head, &url.origin, &url.target())?;
    for (name, value) in request.headers() {
        head.insert_header(name, value)?;
    }
    if request.method() != Method::GET {
        head.insert_header(header::CONTENT_LENGTH, request.body().len())?;
    }
    Ok(head)
}

pub fn blank_head(method: Method) -> Result<RequestHeader> {
    RequestHeader::build(method, b"/", None)
}

async fn exchange(
    session: &mut HttpSession,
    mut head: RequestHeader,
    body: Bytes,
    most: usize,
) -> Result<HttpReply> {
    if let HttpSession::H2(h2) = session {
        // `Host` would repeat `:authority`, which some servers refuse.
        if let Some(host) = head.remove_header(&header::HOST) {
            let uri = [b"https://", host.as_bytes(), head.raw_path()].concat();
            head.set_uri(
                uri.try_into()
                    .map_err(|_| unreadable("its URL is not valid"))?,
            );
        }
        h2.write_request_header(Box::new(head), body.is_empty())?;
    } else {
        session.write_request_header(Box::new(head)).await?;
    }
    if !body.is_empty() {
        session.write_request_body(body, true).await?;
    }
    session.finish_request_body().await?;
    let (status, headers) = loop {
        session.read_response_header().await?;
        match session.response_header() {
            Some(head) if head.status.is_informational() => {}
            Some(head) => break (head.status.as_u16(), head.headers.clone()),
            None => return Err(unreadable("it has no head")),
        }
    };
    let body = read_body(session, &headers, most).await?;
    Ok(HttpReply {
        status,
        headers,
        body,
    })
}

async fn read_body(session: &mut HttpSession, headers: &HeaderMap, most: usize) -> Result<Bytes> {
    let encoding = headers
        .get(header::CONTENT_ENCODING)
        .map(HeaderValue::as_bytes);
    let inflater = encoding
        .map(|encoding| Inflater::new(encoding, most))
        .transpose();
    let mut inflater = inflater
        .map_err(|_| unreadable("its encoding is unknown"))?
        .flatten();
    let mut body = Vec::new();
    while let Some(piece) = session.read_response_body().await? {
        let inflated = inflater
            .as_mut()
            .map(|inflater| inflater.inflate(&piece))
            .transpose();
        let inflated = inflated.map_err(|_| unreadable("it is damaged or too large"))?;
        body.extend_from_slice(inflated.as_deref().unwrap_or(&piece));
        if body.len() > most {
            return Err(unreadable("it is too large"));
        }
    }
    Ok(body.into())
}

fn unreadable(why: &'static str) -> Box<Error> {
    Error::new(ErrorType::Custom(why))
}
