//! A client's identity, for what the gateway keeps for it and does on its behalf.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::key::ClientKey;
use super::keys::Keys;
use crate::limits::Time;
use crate::store::KeyRow;
use crate::wire::{Fault, FaultKind};

/// Stands for one client, and holds no secret. It outlasts an update and a rotation, but a later
/// client with the same name has another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientId {
    pub name: Arc<str>,
    /// Tells the holders of one name apart. `None` for callers without a key.
    pub origin: Option<String>,
}

impl Caller {
    pub fn id(&self) -> ClientId {
        ClientId {
            name: self.name(),
            origin: self.key.as_deref().map(origin),
        }
    }
}

impl Keys {
    /// The client with this id, as if it had sent a key. Fails once it has none that is good.
    pub fn caller(&self, id: &ClientId, now: Time) -> Result<Caller, Fault> {
        if id.origin.is_none() && self.is_open() {
            return Ok(Caller::default());
        }
        let is_its_key = |key: &Arc<ClientKey>| {
            key.client.name == id.name
                && id.origin == Some(origin(key))
                && self.client_key(&key.digest, now).is_ok()
        };
        let keys = self.all().into_iter().filter(is_its_key);
        // A secret that was rotated out may stop working while a request waits.
        if let Some(key) = keys.min_by_key(|key| key.is_revoked()) {
            return self.with_team(key);
        }
        self.check_known()?;
        let message = format!("the client `{}` no longer has a key that works", id.name);
        Err(Fault::new(FaultKind::Unauthenticated, message))
    }
}

/// A client of the config goes by its name alone, so that its secret can be changed.
fn origin(key: &ClientKey) -> String {
    let made = key.made.as_ref();
    made.map_or_else(|| "config".into(), KeyRow::origin)
}
