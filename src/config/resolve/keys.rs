//! A provider's keys, their names, and the accounts that they share.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::credentials::{self, Material};
use super::network;
use crate::config::context::{Context, Reference};
use crate::config::error::{Checked, Under, refuse};
use crate::config::label::label;
use crate::config::schema::{KeyFile, ProviderFile};
use crate::config::{Account, Key, Limits};

pub(super) fn resolve(
    provider: &str,
    file: &ProviderFile,
    context: &mut Context<'_>,
) -> Checked<Vec<Arc<Key>>> {
    let accounts = accounts(file)?;
    if file.keys.is_empty() {
        return Ok(vec![Arc::new(keyless(file.key_limits))]);
    }
    let mut names = chosen_names(file).under("keys")?;
    let mut seen = HashMap::new();
    let mut keys = Vec::new();
    for (index, entry, position, material) in materials(file, context).under("keys")? {
        let (identity, secret, credential) = match material {
            Material::Secret(secret) => (secret.clone(), Some(secret.into()), None),
            Material::Credential(it) => (it.identity(), None, Some(Arc::new(it))),
        };
        let name = match &entry.name {
            Some(name) if *name == identity => {
                return refuse("a key's name is shown, so it can't be the secret")
                    .under(index)
                    .under("keys");
            }
            Some(name) if position == 0 => name.as_str().into(),
            Some(name) => unique(name.as_str().into(), &mut names),
            None => default_name(entry, &identity, index, &mut names),
        };
        if let Some(doubt) = doubt(&identity).filter(|_| credential.is_none()) {
            context.warnings.push(format!("{provider}: {name} {doubt}"));
        }
        let fingerprint = fingerprint(&identity);
        if let Some(first) = seen.get(&fingerprint) {
            let warning =
                format!("{provider}: {name} has the same secret as {first}, so it is left out");
            context.warnings.push(warning);
            continue;
        }
        seen.insert(fingerprint, Arc::clone(&name));
        let account = entry
            .account
            .as_deref()
            .and_then(|name| accounts.get(name))
            .cloned();
        let egress = entry
            .proxy
            .as_deref()
            .map(|proxy| network::egress(proxy, context));
        keys.push(Arc::new(Key {
            name,
            secret,
            credential,
            fingerprint,
            egress: egress
                .transpose()
                .under("proxy")
                .under(index)
                .under("keys")?,
            priority: entry.priority.unwrap_or(1),
            limits: if account.is_some() {
                entry.limits
            } else {
                entry.limits.or(file.key_limits)
            },
            budget: entry.budget,
            account,
        }));
    }
    Ok(keys)
}

/// Each key, with its entry, the entry's index, and the key's position in an entry that is a list.
fn materials<'f>(
    file: &'f ProviderFile,
    context: &mut Context<'_>,
) -> Checked<Vec<(usize, &'f KeyFile, usize, Material)>> {
    let mut all = Vec::new();
    for (index, entry) in entries(file).enumerate() {
        let listed = credentials::resolve(entry, context)
            .under(index)?
            .into_iter();
        all.extend(
            listed
                .enumerate()
                .map(|(position, it)| (index, entry, position, it)),
        );
    }
    Ok(all)
}

/// What is odd about a secret that was probably meant as something else.
fn doubt(secret: &str) -> Option<&'static str> {
    let is_name = secret
        .bytes()
        .all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    if secret.starts_with('$') || (is_name && secret.contains("_API_KEY")) {
        Some(r#"looks like a variable's name, and is sent as it is; write "env:NAME" to read one"#)
    } else if secret.contains(',') {
        Some("has a comma, and is sent as one key; a list goes in a variable named NAME_API_KEYS")
    } else {
        None
    }
}

fn entries(file: &ProviderFile) -> impl Iterator<Item = &KeyFile> {
    file.keys.iter().map(|short| &short.0)
}

fn keyless(limits: Limits) -> Key {
    let fingerprint = fingerprint("");
    Key {
        name: "none".into(),
        secret: None,
        credential: None,
        fingerprint,
        egress: None,
        priority: 1,
        account: None,
        budget: None,
        limits,
    }
}

fn fingerprint(secret: &str) -> u64 {
    Sha256::digest(secret)
        .iter()
        .take(8)
        .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn chosen_names(file: &ProviderFile) -> Checked<HashSet<Arc<str>>> {
    let mut names = HashSet::new();
    for (index, entry) in entries(file).enumerate() {
        let Some(name) = &entry.name else { continue };
        if !names.insert(label(name).under("name").under(index)?) {
            return refuse("another key has this name; give each its own")
                .under("name")
                .under(index);
        }
    }
    Ok(names)
}

/// The variable's name, the file's name, or `key-N`, made unique among `taken`.
fn default_name(
    entry: &KeyFile,
    secret: &str,
    index: usize,
    taken: &mut HashSet<Arc<str>>,
) -> Arc<str> {
    let origin = match Reference::parse(entry.secret.as_deref().unwrap_or_default()) {
        Reference::Variable(name) => Some(name),
        Reference::File(path) => Path::new(path).file_name().and_then(|name| name.to_str()),
        Reference::Text(_) => None,
    };
    let usable = origin
        .filter(|name| *name != secret)
        .and_then(|name| label(name).ok());
    let stem = usable.unwrap_or_else(|| format!("key-{}", index + 1).into());
    unique(stem, taken)
}

fn unique(stem: Arc<str>, taken: &mut HashSet<Arc<str>>) -> Arc<str> {
    let mut name = Arc::clone(&stem);
    let mut copy = 1;
    while !taken.insert(Arc::clone(&name)) {
        copy += 1;
        name = format!("{stem}-{copy}").into();
    }
    name
}

/// An account is one quota, so it gets `key_limits` once, not once for each key. It is at least as
/// large as what any of its keys is said to have, unless its own table says otherwise.
fn accounts(file: &ProviderFile) -> Checked<HashMap<&str, Arc<Account>>> {
    let mut implied: HashMap<&str, (Arc<str>, Limits)> = HashMap::new();
    for (index, entry) in entries(file).enumerate() {
        let Some(account) = &entry.account else {
            continue;
        };
        let name = label(account).under("account").under(index).under("keys")?;
        let limits = entry.limits.or(file.key_limits);
        let (_, shared) = implied.entry(account).or_insert((name, limits));
        *shared = shared.loosest(limits);
    }
    if let Some(unused) = file
        .accounts
        .keys()
        .find(|name| !implied.contains_key(name.as_str()))
    {
        return refuse("no key is in this account; add `account` with this name to its keys")
            .under(unused.as_str())
            .under("accounts");
    }
    let accounts = implied.into_iter().map(|(account, (name, implied))| {
        let limits = file
            .accounts
            .get(account)
            .map_or(implied, |table| table.limits.or(implied));
        (account, Arc::new(Account { name, limits }))
    });
    Ok(accounts.collect())
}
