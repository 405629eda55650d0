//! The routes for gateway keys and teams.

use serde::Deserialize;
use serde_json::json;

use super::AdminServer;
use super::message::{AdminReply, AdminRequest, AdminResult};
use crate::clients::{KeyError, KeySpec};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revoke {
    name: String,
}

impl AdminServer {
    pub(super) fn route_clients(
        &self,
        method: &str,
        path: &str,
        request: &AdminRequest,
    ) -> AdminResult {
        match (method, path) {
            ("GET", "/api/keys") => Ok(AdminReply::json(&self.gateway.keys.list())),
            ("POST", "/api/keys") => self.create_key(request.json()?),
            ("POST", "/api/keys/revoke") => self.revoke_key(request.json()?),
            _ => Err(self.no_route(method, path)),
        }
    }

    fn create_key(&self, spec: KeySpec) -> AdminResult {
        let (secret, info) = self.gateway.keys.create(spec)?;
        tracing::info!(client = info.name, "an operator made a gateway key");
        Ok(AdminReply {
            status: 201,
            ..AdminReply::json(&json!({"secret": secret, "key": info}))
        })
    }

    fn revoke_key(&self, Revoke { name }: Revoke) -> AdminResult {
        self.gateway.keys.revoke(&name)?;
        tracing::info!(client = name, "an operator revoked a gateway key");
        Ok(AdminReply::done())
    }
}

impl From<KeyError> for AdminReply {
    fn from(error: KeyError) -> Self {
        let status = match error {
            KeyError::Invalid(_) => 400,
            KeyError::Unknown(_) => 404,
            KeyError::Taken(_) | KeyError::Configured(_) | KeyError::KeysRemain => 409,
            KeyError::NoRandomness | KeyError::Store(_) => 500,
        };
        Self::error(status, error)
    }
}
