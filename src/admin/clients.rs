//! The routes for gateway keys and teams.

use serde::Deserialize;
use serde_json::json;

use super::AdminServer;
use super::message::{AdminReply, AdminRequest, AdminResult};
use crate::clients::{KeyError, KeyPatch, KeySpec, TeamSpec};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rotation {
    name: String,
    overlap: Option<String>,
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
            ("POST", "/api/keys/update") => self.update_key(request.json()?),
            ("POST", "/api/keys/rotate") => self.rotate_key(request.json()?),
            ("GET", "/api/teams") => Ok(AdminReply::json(&self.gateway.keys.list_teams())),
            ("POST", "/api/teams") => self.create_team(request.json()?),
            ("POST", "/api/teams/update") => self.update_team(request.json()?),
            ("POST", "/api/teams/delete") => self.delete_team(request.json()?),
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

    fn revoke_key(&self, Named { name }: Named) -> AdminResult {
        self.gateway.keys.revoke(&name)?;
        tracing::info!(client = name, "an operator revoked a gateway key");
        Ok(AdminReply::done())
    }

    fn update_key(&self, patch: KeyPatch) -> AdminResult {
        let info = self.gateway.keys.update(&patch)?;
        tracing::info!(client = info.name, "an operator changed a gateway key");
        Ok(AdminReply::json(&json!({ "key": info })))
    }

    fn rotate_key(&self, Rotation { name, overlap }: Rotation) -> AdminResult {
        let (secret, info) = self.gateway.keys.rotate(&name, overlap.as_deref())?;
        tracing::info!(client = info.name, "an operator rotated a gateway key");
        Ok(AdminReply::json(&json!({"secret": secret, "key": info})))
    }

    fn create_team(&self, spec: TeamSpec) -> AdminResult {
        let info = self.gateway.keys.create_team(&spec)?;
        tracing::info!(team = &*info.name, "an operator made a team");
        Ok(AdminReply {
            status: 201,
            ..AdminReply::json(&json!({ "team": info }))
        })
    }

    fn update_team(&self, spec: TeamSpec) -> AdminResult {
        let info = self.gateway.keys.update_team(&spec)?;
        tracing::info!(team = &*info.name, "an operator changed a team");
        Ok(AdminReply::json(&json!({ "team": info })))
    }

    fn delete_team(&self, Named { name }: Named) -> AdminResult {
        self.gateway.keys.delete_team(&name)?;
        tracing::info!(team = name, "an operator deleted a team");
        Ok(AdminReply::done())
    }
}

impl From<KeyError> for AdminReply {
    fn from(error: KeyError) -> Self {
        let status = match error {
            KeyError::Invalid(_) => 400,
            KeyError::Unknown(..) | KeyError::UnknownTeam(_) => 404,
            KeyError::Taken(_)
            | KeyError::Configured(_)
            | KeyError::KeysRemain
            | KeyError::TeamTaken(_)
            | KeyError::TeamConfigured(_)
            | KeyError::MembersRemain(..) => 409,
            KeyError::NoRandomness | KeyError::Store(_) => 500,
        };
        Self::error(status, error)
    }
}
