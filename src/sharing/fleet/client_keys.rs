//! Gateway keys and teams in a fleet. Each gateway stores them all, so it needs no server to check
//! one.
//!
//! A key or a team is a note with its row. Each gateway merges that with its own copy, and posts
//! the result if the note lacks something, so notes may arrive in any order and any number of times.
//!
//! Gateways of schema 3 read two other notes: that a key was made, and that it was revoked. They
//! keep the terms that they first read, and refuse a key whose terms name a team. So a key that an
//! update has narrowed is revoked for them alone, at the time [`KeyRow::WITHDRAWN`].

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::FleetCoordinator;
use crate::clients::{KeyExchange, KeysByDigest, TeamsByName};
use crate::limits::Time;
use crate::providers::{NoteDraft, Peers};
use crate::store::{KeyChanges, KeyRow, TeamRow};

const KEY_PREFIX: &str = "key:";
const TEAM_PREFIX: &str = "team:";
const ROW: &str = "row";
const MADE: &str = "made";
const REVOKED: &str = "revoked";

const NOT_JOINED: &str = "this gateway has never reached the server at `redis_url`, so it doesn't \
    know whether callers need a key; its log says why. To serve anyone meanwhile, set \
    `allow_anonymous = true` in [server]";

pub struct FleetKeys {
    fleet: Arc<FleetCoordinator>,
    /// The keys that may be new here, by their SHA-256, and whether each has been warned of.
    changed: Mutex<HashMap<[u8; 32], bool>>,
    changed_teams: Mutex<HashSet<String>>,
}

impl FleetKeys {
    pub fn new(fleet: Arc<FleetCoordinator>) -> Self {
        Self {
            fleet,
            changed: Mutex::default(),
            changed_teams: Mutex::default(),
        }
    }

    /// The server reports a change to `scope`, which may be a key's or a team's.
    pub fn changed(&self, scope: &str) {
        let mut digest = [0; 32];
        let digits = scope.strip_prefix(KEY_PREFIX);
        if digits.is_some_and(|digits| hex::decode_to_slice(digits, &mut digest).is_ok()) {
            self.changed.lock().entry(digest).or_default();
        } else if let Some(team) = scope.strip_prefix(TEAM_PREFIX) {
            self.changed_teams.lock().insert(team.into());
        }
    }

    fn read<T: DeserializeOwned>(&self, scope: &str, topic: &str) -> Option<T> {
        serde_json::from_str(&self.fleet.note(scope, topic)?.text).ok()
    }

    fn post(&self, scope: &str, topic: &str, body: Value) {
        let note = NoteDraft {
            topic: topic.into(),
            text: body.to_string(),
            ends: Time::NEVER,
            urgent: true,
        };
        self.fleet.post(scope, note);
    }

    /// What the notes say of a key.
    fn key(&self, digest: &[u8; 32]) -> Option<KeyRow> {
        let scope = key_scope(digest);
        let mut row: KeyRow = self.read(&scope, ROW).or_else(|| self.read(&scope, MADE))?;
        row.sha256 = *digest;
        let revoked = KeyRow {
            revoked: self.read(&scope, REVOKED),
            overlap_ends: None,
            ..row.clone()
        };
        Some(row.merged(&revoked))
    }

    fn new_teams(&self, stored: &TeamsByName) -> Vec<TeamRow> {
        let changed = take(&mut *self.changed_teams.lock());
        let rows = changed.into_iter().filter_map(|name| {
            let theirs: TeamRow = self.read(&team_scope(&name), ROW)?;
            let own = stored.get(name.as_str()).and_then(|it| it.made.as_ref());
            own.inspect(|own| self.publish_team(own));
            own.is_none_or(|own| theirs.is_later_than(own))
                .then_some(theirs)
        });
        rows.collect()
    }

    fn new_keys(&self, stored: &KeysByDigest) -> Vec<KeyRow> {
        let changed = take(&mut *self.changed.lock());
        let rows = changed.keys().filter_map(|digest| {
            let theirs = self.key(digest)?;
            let Some(own) = stored.get(digest).and_then(|it| it.made.as_ref()) else {
                return Some(theirs);
            };
            self.publish_key(own);
            Some(own.merged(&theirs)).filter(|merged| merged != own)
        });
        let mut rows: Vec<_> = rows.collect();
        if rows.is_empty() {
            return rows;
        }
        // A revocation frees a name for the key that was made next. A secret that was rotated out
        // comes before the revocation of its successor, which ends its overlap.
        rows.sort_by_key(|row| {
            (
                row.revoked.is_none(),
                row.overlap_ends.is_none(),
                row.created,
                row.sha256,
            )
        });
        let revoked = rows.iter().filter(|row| row.revoked.is_some());
        let revoked: HashSet<_> = revoked.map(|row| row.sha256).collect();
        let active = stored
            .values()
            .filter(|it| !it.is_revoked() && !revoked.contains(&it.digest));
        let mut holders: HashMap<_, _> = active
            .map(|it| (it.client.name.to_string(), it.digest))
            .collect();
        rows.retain(|row| {
            if row.revoked.is_some()
                || *holders.entry(row.name.clone()).or_insert(row.sha256) == row.sha256
            {
                return true;
            }
            self.changed.lock().insert(row.sha256, true);
            if changed.get(&row.sha256) == Some(&false) {
                tracing::warn!(
                    client = row.name,
                    "another gateway has a different key of this name, which doesn't work here; \
                     revoke one of the two on its own gateway"
                );
            }
            false
        });
        rows
    }
}

impl KeyExchange for FleetKeys {
    fn publish_key(&self, own: &KeyRow) {
        let scope = key_scope(&own.sha256);
        let posted = self.read(&scope, ROW).map(|row| KeyRow {
            sha256: own.sha256,
            ..row
        });
        let row = posted
            .as_ref()
            .map_or_else(|| own.clone(), |it| it.merged(own));
        // This goes first: without it, a rotation would read as a plain revocation.
        if row.changed > 0 && posted.as_ref() != Some(&row) {
            self.post(&scope, ROW, json!(row));
        }
        let revoked = row.revoked.or(row.narrowed.then_some(KeyRow::WITHDRAWN));
        let noted: Option<i64> = self.read(&scope, REVOKED);
        if revoked > noted && noted.is_none_or(|at| at == KeyRow::WITHDRAWN) {
            self.post(&scope, REVOKED, json!(revoked));
        }
        if self.fleet.note(&scope, MADE).is_none() {
            self.post(&scope, MADE, json!(for_schema_3(row)));
        }
    }

    fn publish_team(&self, own: &TeamRow) {
        let scope = team_scope(&own.name);
        if self
            .read(&scope, ROW)
            .is_none_or(|posted| own.is_later_than(&posted))
        {
            self.post(&scope, ROW, json!(own));
        }
    }

    fn take_new(&self, keys: &KeysByDigest, teams: &TeamsByName) -> KeyChanges {
        KeyChanges {
            rows: self.new_keys(keys),
            teams: self.new_teams(teams),
            complete: false,
        }
    }

    fn repeat(&self) {
        self.fleet.repeat();
    }

    fn why_unanswered(&self) -> Option<&'static str> {
        (!self.fleet.has_ever_joined.load(Acquire)).then_some(NOT_JOINED)
    }
}

/// A class limits nothing, and a gateway that doesn't know the word would refuse the key for it.
fn for_schema_3(mut row: KeyRow) -> KeyRow {
    if let Ok(mut terms) = serde_json::from_str::<Map<String, Value>>(&row.terms)
        && terms.remove("class").is_some()
    {
        row.terms = Value::Object(terms).to_string();
    }
    KeyRow { changed: 0, ..row }
}

fn key_scope(digest: &[u8; 32]) -> String {
    format!("{KEY_PREFIX}{}", hex::encode(digest))
}

fn team_scope(name: &str) -> String {
    format!("{TEAM_PREFIX}{name}")
}
