//! What is shown of keys and teams, to the operator and to a caller. Times are RFC 3339, in UTC.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::caller::Caller;
use super::key::{ClientKey, Team};
use super::keys::Keys;
use super::limiter::ClientLimiter;
use crate::config::Terms;
use crate::limits::{Time, from_usd, renews, to_usd};
use crate::wire::Fault;

#[derive(Debug, Serialize)]
pub struct KeyInfo {
    pub name: String,
    /// `store`, or `config` for a client that can only be changed there.
    pub source: &'static str,
    /// `active`, `expired` or `revoked`.
    pub state: &'static str,
    pub last_four: Option<String>,
    pub created: Option<String>,
    pub last_used: Option<String>,
    pub expires: Option<String>,
    pub revoked: Option<String>,
    /// Until when a secret that was rotated out still works.
    pub overlap_ends: Option<String>,
    #[serde(flatten)]
    pub standing: Standing,
}

#[derive(Debug, Serialize)]
pub struct TeamInfo {
    pub name: Arc<str>,
    pub source: &'static str,
    /// The clients whose keys aren't revoked.
    pub members: Vec<Arc<str>>,
    pub last_used: Option<String>,
    #[serde(flatten)]
    pub standing: Standing,
}

/// A client's or a team's terms, and how it stands against its budget.
#[derive(Debug, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub terms: Terms,
    /// In the budget's period, or else this month.
    pub spent_usd: f64,
    /// When `spent_usd` starts again.
    pub renews: Option<String>,
    pub refused: Option<SpentBudget>,
}

/// The budget for which calls are refused.
#[derive(Debug, Serialize)]
pub struct SpentBudget {
    /// `key` or `team`.
    pub by: &'static str,
    /// `None` if it never starts again.
    pub until: Option<String>,
}

impl Standing {
    fn new(by: &'static str, terms: &Terms, limits: &ClientLimiter, now: Time) -> Self {
        let per = terms.budget.map(|budget| budget.per).unwrap_or_default();
        let spent = limits.spent(per, now);
        let renews = shown(renews(per, now).map(Time::unix_second));
        let is_spent = terms.budget.is_some_and(|it| spent >= from_usd(it.usd));
        Self {
            terms: terms.clone(),
            spent_usd: to_usd(spent),
            refused: is_spent.then(|| SpentBudget {
                by,
                until: renews.clone(),
            }),
            renews,
        }
    }

    fn of_team(team: &Team, now: Time) -> Self {
        Self::new("team", &team.client.terms, &team.limits, now)
    }

    /// If both the key's budget and its team's are spent, the one that lasts longer is named.
    fn of_key(key: &ClientKey, team: Option<&Team>, now: Time) -> Self {
        let own = Self::new("key", &key.client.terms, &key.limits, now);
        let by_team = team.and_then(|team| Self::of_team(team, now).refused);
        let refusals = by_team.into_iter().chain(own.refused);
        Self {
            refused: refusals.max_by_key(|it| (it.until.is_none(), it.until.clone())),
            ..own
        }
    }
}

impl Keys {
    /// Every key, those of the config and revoked ones too, by name and then by age. A key is
    /// listed once, however often it was rotated.
    pub fn list(&self) -> Vec<KeyInfo> {
        let now = self.admission.now();
        let keys = self.all();
        let mut overlaps = HashMap::new();
        let mut listed = Vec::new();
        for key in &keys {
            match key.made.as_ref().and_then(|row| row.overlap_ends) {
                None => listed.push(key),
                Some(end) if key.works_at(now) => {
                    let latest = overlaps.entry(&key.client.name).or_insert(end);
                    *latest = end.max(*latest);
                }
                Some(_) => {}
            }
        }
        let info = |key: &Arc<ClientKey>| {
            let overlap_ends = overlaps.get(&key.client.name).filter(|_| !key.is_revoked());
            self.key_info(key, overlap_ends.copied())
        };
        let mut list: Vec<_> = listed.into_iter().map(info).collect();
        let age = |key: &KeyInfo| (key.revoked.is_none(), key.created.clone());
        list.sort_by(|a, b| a.name.cmp(&b.name).then_with(|| age(a).cmp(&age(b))));
        list
    }

    /// Every team, by name.
    pub fn list_teams(&self) -> Vec<TeamInfo> {
        let keys = self.all();
        let teams = self.teams();
        teams.iter().map(|it| self.team_info(it, &keys)).collect()
    }

    pub(super) fn key_info(&self, key: &ClientKey, overlap_ends: Option<i64>) -> KeyInfo {
        let now = self.admission.now();
        let made = key.made.as_ref();
        let revoked = made.and_then(|made| made.revoked);
        // The limiter is the name's, which a later key may have taken over.
        let while_held = |used: &i64| {
            made.is_none_or(|made| (made.created..=revoked.unwrap_or(i64::MAX)).contains(used))
        };
        KeyInfo {
            name: key.client.name.to_string(),
            source: source(made.is_some()),
            state: match (key.is_revoked(), key.has_expired(now)) {
                (true, _) => "revoked",
                (_, true) => "expired",
                _ => "active",
            },
            last_four: made.map(|made| made.last_four.clone()),
            created: shown(made.map(|made| made.created)),
            last_used: shown(key.limits.activity.last_used().filter(while_held)),
            expires: shown(key.client.expires),
            revoked: shown(revoked),
            overlap_ends: shown(overlap_ends),
            standing: Standing::of_key(key, self.team_of(key).as_deref(), now),
        }
    }

    pub(super) fn team_info(&self, team: &Team, keys: &[Arc<ClientKey>]) -> TeamInfo {
        let name = team.client.name.clone();
        let members = keys
            .iter()
            .filter(|key| !key.is_revoked() && key.client.terms.team.as_ref() == Some(&name));
        let mut members: Vec<_> = members.map(|key| key.client.name.clone()).collect();
        members.sort();
        TeamInfo {
            name,
            source: source(team.made.is_some()),
            members,
            last_used: shown(team.limits.activity.last_used()),
            standing: Standing::of_team(team, self.admission.now()),
        }
    }
}

impl Caller {
    /// The body of `GET /v1/me`. It says nothing of the team's other members.
    pub fn describe(&self, keys: &Keys, now: Time) -> Result<Bytes, Fault> {
        let mut body = json!({
            "models": null, "limits": {}, "budget": null,
            "spent_usd": null, "renews": null, "refused": null,
        });
        let mut expires = None;
        if let Some(key) = &self.key {
            keys.check_loaded()?;
            body = json!(Standing::of_key(key, self.team.as_deref(), now));
            let overlap_ends = key.made.as_ref().and_then(|row| row.overlap_ends);
            expires = key.client.expires.into_iter().chain(overlap_ends).min();
        }
        body["client"] = json!(self.name());
        body["class"] = json!(self.class());
        body["expires"] = json!(shown(expires));
        body["team"] = json!(self.team.as_ref().map(|team| {
            let mut shared = json!(Standing::of_team(team, now));
            shared["name"] = json!(team.client.name);
            shared
        }));
        Ok(body.to_string().into())
    }
}

fn source(is_stored: bool) -> &'static str {
    if is_stored { "store" } else { "config" }
}

fn shown(second: Option<i64>) -> Option<String> {
    Some(Timestamp::from_second(second?).ok()?.to_string())
}
