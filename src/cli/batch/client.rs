//! Calls to a gateway's Batch API, with files streamed both ways.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, header};
use pingora::connectors::http::v1::Connector;
use pingora::http::RequestHeader;
use pingora::protocols::http::v1::client::HttpSession;
use serde_json::Value;

use crate::cli::locate;
use crate::config::{CLIENT_KEY, Server, Source, Timeouts, Url};
use crate::providers::{NetworkPath, Resolver, address, cause};
use crate::server::{CommandResult, reachable};

/// For each read and write. Checking a large file takes the gateway a while.
const PATIENCE: Duration = Duration::from_secs(300);
const JSON: &str = "application/json";

pub struct BatchClient {
    url: Url,
    key: Option<String>,
    connector: Connector,
    resolver: Arc<Resolver>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no gateway answers at {0} ({1}); start it, or give its address with --listen")]
    Unreachable(String, String),
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error(transparent)]
    File(#[from] io::Error),
}

type CallResult<T> = Result<T, CallError>;

impl BatchClient {
    pub fn find(mut source: Source) -> CommandResult<Self> {
        let key = source.env.get(CLIENT_KEY).map(|key| key.trim().to_owned());
        let url = match source.listen.take_if(|text| text.contains("://")) {
            Some(url) => url,
            None => {
                let given = source.listen_address()?;
                source.listen = None;
                let server = locate::leniently(source)?
                    .config
                    .map(|config| config.server);
                let first = server.as_ref().and_then(|it| it.listen.first().copied());
                let scheme = server.as_ref().map_or("http", Server::scheme);
                let address = reachable(given.or(first).unwrap_or(Server::LISTEN));
                format!("{scheme}://{address}")
            }
        };
        Ok(Self {
            url: Url::parse(&url).map_err(|error| format!("--listen: {error}"))?,
            key: key.filter(|key| !key.is_empty()),
            connector: Connector::new(None),
            resolver: Arc::default(),
        })
    }

    pub async fn get(&self, path: &str) -> CallResult<Value> {
        self.call(Method::GET, path, JSON, []).await
    }

    pub async fn delete(&self, path: &str) -> CallResult<Value> {
        self.call(Method::DELETE, path, JSON, []).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> CallResult<Value> {
        let body = [Ok(body.to_string().into())];
        self.call(Method::POST, path, JSON, body).await
    }

    pub async fn upload(
        &self,
        content: impl Iterator<Item = io::Result<Bytes>>,
    ) -> CallResult<Value> {
        let boundary = format!("{:032x}", fastrand::u128(..));
        let field = format!("--{boundary}\r\ncontent-disposition: form-data; name=");
        let start = format!(
            "{field}\"purpose\"\r\n\r\nbatch\r\n{field}\"file\"; filename=\"input.jsonl\"\r\n\r\n"
        );
        let end = format!("\r\n--{boundary}--\r\n");
        let body = [Ok(start.into())]
            .into_iter()
            .chain(content)
            .chain([Ok(end.into())]);
        let content_type = format!("multipart/form-data; boundary={boundary}");
        self.call(Method::POST, "/files", &content_type, body).await
    }

    pub async fn download(&self, id: &str, to: &mut impl Write) -> CallResult<()> {
        let path = format!("/files/{id}/content");
        let mut session = self.send(Method::GET, &path, JSON, []).await?;
        self.read_body(&mut session, to).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: impl IntoIterator<Item = io::Result<Bytes>>,
    ) -> CallResult<Value> {
        let mut session = self.send(method, path, content_type, body).await?;
        self.read_json(&mut session).await
    }

    /// Returns the session of a 200, with its body still to be read.
    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: impl IntoIterator<Item = io::Result<Bytes>>,
    ) -> CallResult<HttpSession> {
        let begun = self.begin(method, path, content_type).await;
        let mut session = begun.map_err(|error| self.unreachable(&error))?;
        // A write fails if the gateway has refused the request early. Its reply says why.
        for piece in body {
            if session.write_body(&piece?).await.is_err() {
                break;
            }
        }
        _ = session.finish_body().await;
        let read = session.read_response().await;
        read.map_err(|error| self.unreachable(&error))?;
        let status = session.get_status().unwrap_or_default().as_u16();
        if status == 200 {
            return Ok(session);
        }
        let reply = self.read_json(&mut session).await?;
        let message = match (status, reply["error"]["message"].as_str()) {
            (401, Some(message)) => format!("{message} (this command sends {CLIENT_KEY})"),
            (_, Some(message)) => message.into(),
            (_, None) => format!(
                "{} answered {status}; check --listen",
                self.url.origin.authority
            ),
        };
        Err(CallError::Refused { status, message })
    }

    async fn begin(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
    ) -> pingora::Result<HttpSession> {
        let server = &self.url.origin;
        let root = self.url.path.trim_end_matches('/').trim_end_matches("/v1");
        let mut head = RequestHeader::build(method, b"/", None)?;
        address(&mut head, server, &format!("{root}/v1{path}"))?;
        if head.method == Method::POST {
            head.insert_header(header::CONTENT_TYPE, content_type)?;
            head.insert_header(header::TRANSFER_ENCODING, "chunked")?;
        }
        if let Some(key) = &self.key {
            head.insert_header(header::AUTHORIZATION, format!("Bearer {key}"))?;
        }
        let mut session = self.connect().await?;
        session.read_timeout = Some(PATIENCE);
        session.write_timeout = Some(PATIENCE);
        session.write_request_header(Box::new(head)).await?;
        Ok(session)
    }

    /// A name such as `localhost` may have addresses that the gateway doesn't listen on.
    async fn connect(&self) -> pingora::Result<HttpSession> {
        let path = NetworkPath {
            server: &self.url.origin,
            proxy: None,
            ca: None,
            timeouts: &Timeouts::default(),
        };
        let mut tries = 0;
        loop {
            let (address, count) = path.resolve(&self.resolver).await?;
            let mut peer = path.peer(address);
            peer.options.set_http_version(1, 1);
            tries += 1;
            match self.connector.get_http_session(&peer).await {
                Err(_) if tries < count => self.resolver.pass_over(&path.server.host, address),
                connected => return connected.map(|(session, _)| session),
            }
        }
    }

    /// `null` if the body isn't JSON.
    async fn read_json(&self, session: &mut HttpSession) -> CallResult<Value> {
        let mut body = Vec::new();
        self.read_body(session, &mut body).await?;
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn read_body(&self, session: &mut HttpSession, to: &mut impl Write) -> CallResult<()> {
        loop {
            match session.read_body_ref().await {
                Ok(Some(piece)) => to.write_all(piece)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(self.unreachable(&error)),
            }
        }
    }

    fn unreachable(&self, error: &pingora::Error) -> CallError {
        CallError::Unreachable(self.url.origin.authority.clone(), cause(error))
    }
}

impl CallError {
    /// Whether it is what a restart of the gateway looks like, also from behind a proxy.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(..)
                | Self::Refused {
                    status: 502..=504,
                    ..
                }
        )
    }
}
