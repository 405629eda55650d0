//! Calls of keyweir's own: model lists, catalogs and probes. They need no running gateway.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request};

use super::credentials::Tokens;
use super::http::{self as client, Http, HttpLimits, HttpReply};
use super::{NetworkPath, Resolver, UpstreamRequest, cause};
use crate::classify::{Failure, Verdict};
use crate::config::{Config, Url};
use crate::wire::{Fault, FaultKind};

/// What all calls to providers share. It outlives reloads.
pub struct Upstream {
    http: Arc<Http>,
    tokens: Arc<Tokens>,
}

impl Upstream {
    pub fn new(config: &Config) -> Arc<Self> {
        let http = Arc::<Http>::default();
        Arc::new(Self {
            tokens: Tokens::new(http.clone(), &config.server.data_dir),
            http,
        })
    }

    pub fn tokens(&self) -> &Arc<Tokens> {
        &self.tokens
    }

    pub fn resolver(&self) -> &Arc<Resolver> {
        &self.http.resolver
    }

    /// Makes a call with its key, outside the provider's pacing: a POST, or without a body a GET.
    ///
    /// Fails only if there is no reply. `classify::classify` says what an error status means.
    /// The call is left with the key as it was sent, which is the one to scrub the reply with.
    pub async fn call(
        &self,
        call: &mut UpstreamRequest,
        bounds: HttpLimits,
    ) -> Result<HttpReply, Failure> {
        let method = if call.body.is_empty() {
            Method::GET
        } else {
            Method::POST
        };
        self.call_with(method, call, bounds).await
    }

    /// As [`Self::call`], with any method.
    pub async fn call_with(
        &self,
        method: Method,
        call: &mut UpstreamRequest,
        bounds: HttpLimits,
    ) -> Result<HttpReply, Failure> {
        let reply = self.call_once(method.clone(), call, bounds).await?;
        if reply.status != 401 || call.key.grant().is_none() {
            return Ok(reply);
        }
        self.tokens.discard(&call.key);
        self.call_once(method, call, bounds).await
    }

    async fn call_once(
        &self,
        method: Method,
        call: &mut UpstreamRequest,
        bounds: HttpLimits,
    ) -> Result<HttpReply, Failure> {
        call.key = self.tokens.authorize(&call.provider, &call.key).await?;
        let head = client::blank_head(method)
            .and_then(|mut head| call.write_head(&mut head).map(|()| head))
            .map_err(|error| unreachable(cause(&error)))?;
        self.http
            .send(call.network_path(), head, call.body.clone(), bounds)
            .await
            .map_err(unreachable)
    }

    /// Fetches a URL that belongs to no provider.
    pub async fn get(
        &self,
        url: &Url,
        config: &Config,
        bounds: HttpLimits,
    ) -> Result<HttpReply, String> {
        self.send(url, Request::default(), config, bounds).await
    }

    /// Sends the method, headers and body of `request` to a URL that belongs to no provider.
    pub async fn send(
        &self,
        url: &Url,
        request: Request<Bytes>,
        config: &Config,
        bounds: HttpLimits,
    ) -> Result<HttpReply, String> {
        let server = &url.origin;
        let timeouts = &config.timeouts;
        let network_path = NetworkPath {
            server,
            proxy: config.egress.proxy_for(server),
            ca: None,
            timeouts,
        };
        let head = client::head_of(url, &request).map_err(|error| cause(&error))?;
        self.http
            .send(network_path, head, request.into_body(), bounds)
            .await
    }
}

fn unreachable(message: String) -> Failure {
    Failure {
        verdict: Verdict::Unreachable,
        fault: Fault::new(FaultKind::Upstream, message),
    }
}
