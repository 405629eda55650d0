//! Making and changing keys and teams, for the commands and the admin API. All of it may block.

use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::caller::{ANONYMOUS, PREFIX};
use super::info::{KeyInfo, TeamInfo};
use super::key::{ClientKey, Team};
use super::keys::Keys;
use super::spec::{KeyPatch, KeySpec, TeamSpec, overlap_end};
use crate::config::{Client, Terms};
use crate::store::{KeyRow, KeyTables, StoreError, TeamRow};

/// Letters and digits after the prefix: 238 bits, too many to guess, so a fast hash is enough.
const LENGTH: usize = 40;
/// How many of a team's members an error names.
const MEMBERS_SHOWN: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is already a key named `{0}`; revoke it, or choose another name")]
    Taken(String),
    #[error("`{0}` is a client in the config or the environment; change it there")]
    Configured(String),
    #[error("there is no key named {0:?} to {1}; `keyweir keys list` shows them")]
    Unknown(String, &'static str),
    #[error("there is already a team named `{0}`; update it, or choose another name")]
    TeamTaken(String),
    #[error("`{0}` is a team in the config; change it there")]
    TeamConfigured(String),
    #[error("there is no team named {0:?}; `keyweir teams list` shows them")]
    UnknownTeam(String),
    #[error("the team `{0}` has members, such as {1}; revoke their keys, or take them out of it")]
    MembersRemain(String, String),
    #[error(
        "callers need a key while there is one; revoke each that `keyweir keys list` shows, and \
         remove any [clients] from the config"
    )]
    KeysRemain,
    #[error("the system gave no random bytes for the key")]
    NoRandomness,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Why a change to the tables was given up. Each change is checked before anything is written.
enum Abort {
    Refused(KeyError),
    Sql(rusqlite::Error),
}

impl From<KeyError> for Abort {
    fn from(error: KeyError) -> Self {
        Self::Refused(error)
    }
}

impl From<rusqlite::Error> for Abort {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl Keys {
    /// Returns the secret, which is kept nowhere.
    pub fn create(&self, spec: KeySpec) -> Result<(String, KeyInfo), KeyError> {
        if spec.name.trim() == ANONYMOUS {
            return Err(KeyError::Invalid(format!(
                "`{ANONYMOUS}` stands for callers without a key; choose another name"
            )));
        }
        let now = self.admission.now().unix_second();
        let client = KeyPatch::from(spec).apply(&Terms::default(), None, now);
        let client = client.map_err(KeyError::Invalid)?;
        if self.is_configured(&client.name) {
            return Err(KeyError::Configured(client.name.to_string()));
        }
        let secret = Secret::new()?;
        let row = KeyRow {
            sha256: secret.digest(),
            name: client.name.to_string(),
            last_four: secret.last_four(),
            terms: json!(client.terms).to_string(),
            created: now,
            expires: client.expires,
            revoked: None,
            origin: None,
            overlap_ends: None,
            changed: self.stamp_after(0),
            narrowed: false,
        };
        self.key_store.lock().make()?;
        let made = self.edit(|tables| {
            self.check_team(tables, &client.terms)?;
            if !tables.put_key(&row)? {
                return Err(KeyError::Taken(row.name.clone()).into());
            }
            Ok(())
        });
        made?.ok_or_else(lost_store)?;
        self.key_store.lock().require_keys();
        Ok((secret.0, self.row_info(row, None)))
    }

    /// Changes a key's terms, for its secret and for any that still overlap with that.
    pub fn update(&self, patch: &KeyPatch) -> Result<KeyInfo, KeyError> {
        let now = self.admission.now().unix_second();
        let (row, overlap_ends) =
            self.edit_key(&patch.name, "update", |tables, mut row, earlier| {
                let old = Client {
                    name: row.name.as_str().into(),
                    terms: read_terms(&row.terms)?,
                    expires: row.expires,
                };
                let new = patch.apply(&old.terms, old.expires, now);
                let new = new.map_err(KeyError::Invalid)?;
                self.check_team(tables, &new.terms)?;
                for secret in earlier.iter_mut().chain([&mut row]) {
                    secret.terms = json!(new.terms).to_string();
                    secret.expires = new.expires;
                    secret.narrowed |= !new.allows_all_of(&old);
                    self.put_changed(tables, secret)?;
                }
                Ok((row, earlier.iter().filter_map(|it| it.overlap_ends).max()))
            })?;
        Ok(self.row_info(row, overlap_ends))
    }

    /// Gives a key a new secret, which is returned. The earlier ones work for at most `overlap`.
    pub fn rotate(&self, name: &str, overlap: Option<&str>) -> Result<(String, KeyInfo), KeyError> {
        let now = self.admission.now().unix_second();
        let end = overlap_end(overlap, now).map_err(KeyError::Invalid)?;
        let secret = Secret::new()?;
        let row = self.edit_key(name, "rotate", |tables, mut old, earlier| {
            let mut new = KeyRow {
                sha256: secret.digest(),
                last_four: secret.last_four(),
                origin: Some(old.origin()),
                narrowed: false,
                ..old.clone()
            };
            self.shorten_overlaps(tables, earlier, end)?;
            old.revoked = Some(now);
            old.overlap_ends = Some(end);
            self.put_changed(tables, &mut old)?;
            self.put_changed(tables, &mut new)?;
            Ok(new)
        })?;
        Ok((secret.0, self.row_info(row, (end > now).then_some(end))))
    }

    pub fn revoke(&self, name: &str) -> Result<(), KeyError> {
        let now = self.admission.now().unix_second();
        self.edit_key(name, "revoke", |tables, mut row, earlier| {
            self.shorten_overlaps(tables, earlier, now)?;
            row.revoked = Some(now);
            self.put_changed(tables, &mut row)
        })
    }

    pub fn create_team(&self, spec: &TeamSpec) -> Result<TeamInfo, KeyError> {
        let terms = spec.apply(&Terms::default()).map_err(KeyError::Invalid)?;
        self.key_store.lock().make()?;
        self.edit_team(&spec.name, |_, name, old| match old {
            Some(_) => Err(KeyError::TeamTaken(name.into()).into()),
            None => Ok(Some(terms)),
        })
    }

    pub fn update_team(&self, spec: &TeamSpec) -> Result<TeamInfo, KeyError> {
        self.edit_team(&spec.name, |_, name, old| {
            let old = read_terms(old.ok_or_else(|| KeyError::UnknownTeam(name.into()))?)?;
            Ok(Some(spec.apply(&old).map_err(KeyError::Invalid)?))
        })
    }

    /// Only a team without members can go, so that no key loses its limits or its service unasked.
    pub fn delete_team(&self, name: &str) -> Result<(), KeyError> {
        let deleted = self.edit_team(name, |tables, name, old| {
            old.ok_or_else(|| KeyError::UnknownTeam(name.into()))?;
            let members = tables.members(name)?.into_iter().take(MEMBERS_SHOWN);
            let members: Vec<_> = members.map(|key| format!("`{}`", key.name)).collect();
            if members.is_empty() {
                return Ok(None);
            }
            Err(KeyError::MembersRemain(name.into(), members.join(", ")).into())
        });
        deleted.map(drop)
    }

    /// Has a gateway that starts from now on serve callers without a key.
    pub fn stop_requiring(&self) -> Result<(), KeyError> {
        let is_done =
            self.configured.load().is_empty() && self.key_store.lock().stop_requiring_keys()?;
        if is_done {
            Ok(())
        } else {
            Err(KeyError::KeysRemain)
        }
    }

    fn is_configured(&self, name: &str) -> bool {
        self.configured
            .load()
            .values()
            .any(|client_key| *client_key.client.name == *name)
    }

    fn is_configured_team(&self, name: &str) -> bool {
        self.team(name).is_some_and(|team| team.made.is_none())
    }

    fn check_team(&self, tables: &KeyTables<'_>, terms: &Terms) -> Result<(), Abort> {
        let Some(name) = &terms.team else {
            return Ok(());
        };
        if self.is_configured_team(name) || tables.team(name)?.is_some_and(|it| it.terms.is_some())
        {
            return Ok(());
        }
        let unknown = KeyError::UnknownTeam(name.to_string());
        Err(KeyError::Invalid(format!("team: {unknown}")).into())
    }

    /// Makes one change to the key store, and follows it. `None` if there is no store.
    fn edit<T>(
        &self,
        change: impl FnOnce(&KeyTables<'_>) -> Result<T, Abort>,
    ) -> Result<Option<T>, KeyError> {
        let mut key_store = self.key_store.lock();
        let outcome = key_store.edit(|tables| match change(tables) {
            Ok(outcome) => Ok(Ok(outcome)),
            Err(Abort::Refused(error)) => Ok(Err(error)),
            Err(Abort::Sql(error)) => Err(error),
        });
        let outcome = outcome?.transpose()?;
        self.follow_own_change(&mut key_store)?;
        Ok(outcome)
    }

    /// `change` is given the key of this name, and its earlier secrets that still work.
    fn edit_key<T>(
        &self,
        name: &str,
        verb: &'static str,
        change: impl FnOnce(&KeyTables<'_>, KeyRow, &mut [KeyRow]) -> Result<T, Abort>,
    ) -> Result<T, KeyError> {
        let name = name.trim();
        let missing = || match self.is_configured(name) {
            true => KeyError::Configured(name.into()),
            false => KeyError::Unknown(name.into(), verb),
        };
        let outcome = self.edit(|tables| {
            let row = tables.key_named(name)?.ok_or_else(missing)?;
            let mut earlier = tables.overlapping(name, self.admission.now().unix_second())?;
            change(tables, row, &mut earlier)
        });
        outcome?.ok_or_else(missing)
    }

    /// `change` is given the team's name and its stored terms, and returns the new ones. A team
    /// without terms doesn't exist.
    fn edit_team(
        &self,
        name: &str,
        change: impl FnOnce(&KeyTables<'_>, &str, Option<&str>) -> Result<Option<Terms>, Abort>,
    ) -> Result<TeamInfo, KeyError> {
        let name = name.trim();
        if self.is_configured_team(name) {
            return Err(KeyError::TeamConfigured(name.into()));
        }
        let row = self.edit(|tables| {
            let old = tables.team(name)?;
            let terms = change(
                tables,
                name,
                old.as_ref().and_then(|it| it.terms.as_deref()),
            )?;
            let row = TeamRow {
                name: name.into(),
                terms: terms.map(|terms| json!(terms).to_string()),
                changed: self.stamp_after(old.map_or(0, |it| it.changed)),
            };
            tables.put_team(&row)?;
            Ok(row)
        });
        let row = row?.ok_or_else(|| KeyError::UnknownTeam(name.into()))?;
        Ok(self.team_info(&Team::stored(row, self.limiters()), &self.all()))
    }

    fn shorten_overlaps(
        &self,
        tables: &KeyTables<'_>,
        rows: &mut [KeyRow],
        end: i64,
    ) -> Result<(), Abort> {
        rows.iter_mut().try_for_each(|row| {
            row.overlap_ends = row.overlap_ends.min(Some(end));
            self.put_changed(tables, row)
        })
    }

    fn put_changed(&self, tables: &KeyTables<'_>, row: &mut KeyRow) -> Result<(), Abort> {
        row.changed = self.stamp_after(row.changed);
        tables.put_key(row)?;
        Ok(())
    }

    /// The time of a change. It is later than the last one, even if another clock dated that.
    fn stamp_after(&self, last: i64) -> i64 {
        let now = i64::try_from(self.admission.now().unix().as_millis());
        now.unwrap_or(i64::MAX).max(last.saturating_add(1))
    }

    fn row_info(&self, row: KeyRow, overlap_ends: Option<i64>) -> KeyInfo {
        self.key_info(&ClientKey::stored(row, self.limiters()), overlap_ends)
    }
}

fn read_terms(stored: &str) -> Result<Terms, KeyError> {
    serde_json::from_str(stored).map_err(|error| {
        KeyError::Invalid(format!(
            "its terms can't be read ({error}); change them with the version that wrote them"
        ))
    })
}

fn lost_store() -> KeyError {
    KeyError::Invalid("the key store was deleted meanwhile; try again".into())
}

struct Secret(String);

impl Secret {
    fn new() -> Result<Self, KeyError> {
        let mut secret = String::from(PREFIX);
        while secret.len() < PREFIX.len() + LENGTH {
            let mut bytes = [0; 256];
            SystemRandom::new()
                .fill(&mut bytes)
                .map_err(|_| KeyError::NoRandomness)?;
            // Passing over the other bytes keeps every character equally likely.
            let characters = bytes.into_iter().filter(u8::is_ascii_alphanumeric);
            secret.extend(characters.map(char::from));
        }
        secret.truncate(PREFIX.len() + LENGTH);
        Ok(Self(secret))
    }

    fn digest(&self) -> [u8; 32] {
        Sha256::digest(&self.0).into()
    }

    fn last_four(&self) -> String {
        self.0[self.0.len() - 4..].into()
    }
}
