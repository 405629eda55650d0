//! The admin listener: the dashboard, its API, and the metrics.
//!
//! [`listener`] reads a request, [`access`] judges it, and [`AdminServer::route`] says who answers.

mod access;
mod actions;
mod assets;
mod clients;
mod gauges;
mod learned;
mod listener;
mod message;
mod outages;
mod queries;
mod sessions;
mod status;
mod token_file;

use std::net::SocketAddr;
use std::sync::Arc;

pub use learned::RuleStatus;
use message::{AdminReply, AdminRequest, AdminResult};
pub use outages::{Outage, ProviderSummary};
use sessions::Sessions;
pub use status::GatewayStatus;
pub use token_file::TokenFile;

use crate::clients::Keys;
use crate::config::{Config, Live};
use crate::ledger::Ledger;
use crate::limits::Time;
use crate::pool::Admission;
use crate::sharing::FleetCoordinator;

/// The parts of a running gateway that an operator sees and steers.
pub struct GatewayParts {
    /// Where clients reach it.
    pub address: SocketAddr,
    pub config: Arc<Live>,
    pub admission: Arc<Admission>,
    pub keys: Arc<Keys>,
    pub ledger: Arc<Ledger>,
    pub fleet: Option<Arc<FleetCoordinator>>,
    /// How many requests have begun and not ended.
    pub in_flight: Box<dyn Fn() -> usize + Send + Sync>,
    /// Why it should get no traffic, if it shouldn't.
    pub unready: Box<dyn Fn() -> Option<&'static str> + Send + Sync>,
}

pub struct AdminServer {
    gateway: GatewayParts,
    address: SocketAddr,
    started: Time,
    sessions: Arc<Sessions>,
}

impl AdminServer {
    pub fn new(gateway: GatewayParts, address: SocketAddr) -> Self {
        Self {
            started: gateway.admission.now(),
            sessions: Sessions::following(&gateway.config),
            gateway,
            address,
        }
    }

    /// This may block.
    fn answer(&self, request: &AdminRequest) -> AdminReply {
        let config = self.gateway.config.current();
        let answer = self
            .check_site(request, &config)
            .and_then(|()| self.route(request, &config));
        answer.unwrap_or_else(|refusal| refusal)
    }

    fn route(&self, request: &AdminRequest, config: &Config) -> AdminResult {
        let method = match request.head.method.as_str() {
            "HEAD" => "GET",
            method => method,
        };
        let path = request.head.uri.path();
        let plain = || request.check_parameters(&[]).map(|()| request);
        // What it takes to sign in is open to all.
        match (method, path, assets::get(path)) {
            ("GET", _, Some(file)) => return Ok(file),
            ("GET", "/readyz", _) => {
                let problem = (self.gateway.unready)();
                return problem.map_or(Ok(AdminReply::done()), |why| {
                    Err(AdminReply::error(503, why))
                });
            }
            ("POST", "/api/session", _) => return self.sign_in(plain()?, config),
            ("DELETE", "/api/session", _) => return Ok(self.sign_out(plain()?, config)),
            _ => self.check_token(request, config)?,
        }
        match (method, path) {
            ("GET", "/metrics") => plain().and_then(|_| self.metrics(config)),
            ("GET", "/api/status") => {
                let signed_in = self.is_signed_in(plain()?, config);
                Ok(AdminReply::json(&GatewayStatus {
                    signed_in,
                    ..self.status(config)
                }))
            }
            ("GET", "/api/usage") => self.usage(request),
            ("GET", "/api/report") => self.report(request, config),
            ("GET", "/api/series") => self.series(request),
            ("GET", "/api/requests") => self.search(request),
            ("GET", "/api/batches") => plain().and_then(|_| queries::batches(config)),
            _ if path.starts_with("/api/keys") || path.starts_with("/api/teams") => {
                self.route_clients(method, path, plain()?)
            }
            ("POST", "/api/switch") => self.switch(plain()?.json()?, config),
            ("POST", "/api/clear") => self.clear(plain()?.json()?, config),
            ("POST", "/api/forget-rules") => learned::forget(plain()?.json()?, config),
            _ => Err(self.no_route(method, path)),
        }
    }

    fn no_route(&self, method: &str, path: &str) -> AdminReply {
        let message = format!(
            "the admin listener has no route {method} {path}; docs/operations.md lists its routes, \
             and clients are served on {}",
            self.gateway.address
        );
        AdminReply::error(404, message)
    }
}
