//! The `[clients]` tables. Only the hash of a client's key is kept.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::config::context::Context;
use crate::config::error::{Checked, Problem, Under, refuse};
use crate::config::label::label;
use crate::config::reader::read;
use crate::config::schema::{ClientFile, Table};
use crate::config::{Client, Terms, unix_second};

pub(super) fn resolve(
    tables: &BTreeMap<String, ClientFile>,
    teams: &Table,
    context: &mut Context<'_>,
) -> Checked<HashMap<[u8; 32], Arc<Client>>> {
    let mut clients = HashMap::new();
    for (name, file) in tables {
        check_team(file, teams).under("team").under(name.as_str())?;
        let (hash, client) = client(name, file, context).under(name.as_str())?;
        if let Some(other) = clients.insert(hash, Arc::new(client)) {
            let message = format!(
                "the client `{}` has the same key; give each its own",
                other.name
            );
            return refuse(message).under(name.as_str());
        }
    }
    Ok(clients)
}

/// The `[teams]` tables.
pub(super) fn teams(tables: &Table) -> Checked<BTreeMap<Arc<str>, Terms>> {
    let team = |name: &str, table| {
        let terms: Terms = read(table)?;
        if terms.team.is_some() {
            return refuse("a team can't belong to another; remove this").under("team");
        }
        Ok((label(name)?, terms))
    };
    tables
        .iter()
        .map(|(name, table)| team(name, table).under(name.as_str()))
        .collect()
}

fn check_team(client: &ClientFile, teams: &Table) -> Checked<()> {
    match &client.team {
        Some(team) if !teams.contains_key(&**team) => refuse(format!(
            "the config has no team named {team:?}; correct the name, or add it under [teams]"
        )),
        _ => Ok(()),
    }
}

fn client(name: &str, file: &ClientFile, context: &mut Context<'_>) -> Checked<([u8; 32], Client)> {
    let hash = match (&file.key, &file.key_sha256) {
        (Some(key), None) => Sha256::digest(context.secret(key).under("key")?).into(),
        (None, Some(hash)) => {
            let unread = hex::encode(Sha256::digest(name));
            context
                .value_or(hash, &unread)
                .and_then(|hash| parse_hash(&hash))
                .under("key_sha256")?
        }
        (None, None) => return refuse(r#"it has no key; add key = "env:NAME", or key_sha256"#),
        (Some(_), Some(_)) => return refuse("it has both key and key_sha256; keep one"),
    };
    let expires = file
        .expires
        .as_deref()
        .map(expiry)
        .transpose()
        .under("expires")?;
    let terms = Terms {
        models: file.models.clone(),
        limits: file.limits,
        budget: file.budget,
        class: file.class,
        team: file.team.clone(),
    };
    Ok((
        hash,
        Client {
            name: label(name)?,
            terms,
            expires,
        },
    ))
}

fn expiry(text: &str) -> Checked<i64> {
    unix_second(text).ok_or_else(|| {
        Problem::new("expected a date such as 2030-01-31, or a time such as 2030-01-31T18:00:00Z")
    })
}

/// Takes `sha256sum`'s whole line too.
fn parse_hash(text: &str) -> Checked<[u8; 32]> {
    let digits = text.split_whitespace().next().unwrap_or_default();
    let mut hash = [0; 32];
    hex::decode_to_slice(digits, &mut hash)
        .map(|()| hash)
        .map_err(|_| {
            Problem::new("expected 64 hexadecimal digits, as from: printf %s \"$KEY\" | sha256sum")
        })
}
