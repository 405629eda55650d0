//! The key of a request, and whose it is.

use std::borrow::Cow;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};

use super::key::{ClientKey, Team};
use super::keys::{CLOSED_TO_ALL, Keys, Mode};
use crate::config::{Class, Client};
use crate::limits::Time;
use crate::wire::{Fault, FaultKind, query_parameter};

/// The name of a caller who needs no key.
pub(super) const ANONYMOUS: &str = "anonymous";
/// What every key that keyweir makes starts with.
pub(super) const PREFIX: &str = "kw_";
const HOW: &str = "send a gateway key as `Authorization: Bearer KEY` or in `x-api-key`";

/// The caller of a request. A gateway without client keys serves anyone.
#[derive(Clone, Default)]
pub struct Caller {
    pub(super) key: Option<Arc<ClientKey>>,
    pub(super) team: Option<Arc<Team>>,
}

impl Keys {
    /// Judges the first key sent. `query` is given only where a key may stand in it.
    pub fn identify(
        &self,
        headers: &HeaderMap,
        query: Option<&str>,
        now: Time,
    ) -> Result<Caller, Fault> {
        if self.is_open() && self.mode != Mode::Demo {
            return Ok(Caller::default());
        }
        let key = first_key(headers, query);
        if self.is_open()
            && !key
                .as_ref()
                .is_ok_and(|key| key.starts_with(PREFIX.as_bytes()))
        {
            return Ok(Caller::default());
        }
        let client_key = self.client_key(
            &Sha256::digest(key.map_err(|it| self.refuse(it))?).into(),
            now,
        )?;
        client_key.limits.activity.note_use(now);
        self.with_team(client_key)
    }

    /// A key whose team is missing is refused, as it would go without that team's limits.
    pub(super) fn with_team(&self, key: Arc<ClientKey>) -> Result<Caller, Fault> {
        let team = self.team_of(&key);
        if let (Some(name), None) = (&key.client.terms.team, &team) {
            let message = format!(
                "this key belongs to the team `{name}`, which doesn't exist; the gateway's \
                 operator can make it with `keyweir teams create`, or change the key's team with \
                 `keyweir keys update`"
            );
            return Err(Fault::new(FaultKind::Forbidden, message));
        }
        team.iter()
            .for_each(|team| team.limits.activity.note_use(self.admission.now()));
        Ok(Caller {
            key: Some(key),
            team,
        })
    }

    /// The key with this digest, if it is good at this moment.
    pub(super) fn client_key(&self, digest: &[u8; 32], now: Time) -> Result<Arc<ClientKey>, Fault> {
        match self
            .find(digest)
            .filter(|client_key| client_key.works_at(now))
        {
            Some(client_key) if client_key.has_expired(now) => Err(Fault::new(
                FaultKind::Unauthenticated,
                "the API key has expired: ask the gateway's operator for a new one",
            )),
            Some(client_key) => Ok(client_key),
            None => Err(self.refuse("unknown")),
        }
    }

    /// With the key store unread, nobody can say that a key is wrong, or that one is needed.
    pub(super) fn check_known(&self) -> Result<(), Fault> {
        self.check_loaded()?;
        let undecided = self.why_undecided();
        undecided.map_or(Ok(()), |why| Err(Fault::new(FaultKind::Unavailable, why)))
    }

    fn refuse(&self, problem: &str) -> Fault {
        self.check_known().err().unwrap_or_else(|| {
            let advice = if self.is_closed_to_all() {
                CLOSED_TO_ALL
            } else {
                HOW
            };
            Fault::new(
                FaultKind::Unauthenticated,
                format!("the API key is {problem}: {advice}"),
            )
        })
    }
}

impl Caller {
    pub fn name(&self) -> Arc<str> {
        self.key.as_ref().map_or_else(
            || ANONYMOUS.into(),
            |client_key| client_key.client.name.clone(),
        )
    }

    pub fn team(&self) -> Option<Arc<str>> {
        Some(self.team.as_ref()?.client.name.clone())
    }

    /// Its own, or else its team's.
    pub fn class(&self) -> Class {
        let stated = self.holders().find_map(|holder| holder.terms.class);
        stated.unwrap_or_default()
    }

    /// Whose terms a request must meet: the client's, and then its team's.
    pub(super) fn holders(&self) -> impl Iterator<Item = &Client> {
        let own = self.key.iter().map(|key| &*key.client);
        own.chain(self.team.iter().map(|team| &*team.client))
    }

    pub(super) fn has_budget(&self) -> bool {
        self.holders().any(|holder| holder.terms.budget.is_some())
    }

    pub fn may_use(&self, model: &str) -> bool {
        self.holders().all(|holder| holder.may_use(model))
    }

    pub fn check_model(&self, model: &str) -> Result<(), Fault> {
        if self.may_use(model) {
            return Ok(());
        }
        let who = match self.holders().next() {
            Some(own) if own.may_use(model) => "this key's team",
            _ => "this key",
        };
        let model = &model[..model.floor_char_boundary(128)];
        let message =
            format!("{who} may not use the model {model:?}; /v1/models lists those it may");
        Err(Fault::new(FaultKind::Forbidden, message))
    }
}

/// The key, or the word for what is wrong with it.
fn first_key<'a>(
    headers: &'a HeaderMap,
    query: Option<&'a str>,
) -> Result<Cow<'a, [u8]>, &'static str> {
    let header = |name: &str| {
        Some(headers.get(name)?.as_bytes().trim_ascii()).filter(|value| !value.is_empty())
    };
    if let Some(value) = header(AUTHORIZATION.as_str()) {
        return match value.split_at_checked("bearer ".len()) {
            Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => {
                Ok(key.trim_ascii().into())
            }
            _ => Err("malformed"),
        };
    }
    let in_header = header("x-api-key")
        .or_else(|| header("x-goog-api-key"))
        .map(Cow::from);
    in_header
        .or_else(|| query_parameter(query, "key").map(|key| key.into_bytes().into()))
        .ok_or("missing")
}
