//! Deployments, pooled into providers.
//!
//! Any key of a provider serves any of its models. So two models share a provider only if they had
//! the same keys, and no key is spent on a model that it wasn't meant for.

use serde_json::{Value, json};

use super::deployment::Deployment;
use crate::config::resolve::Presets;
use crate::config::schema::Table;

/// Leaves room for a number within a name's 128 characters.
const MAX_STEM: usize = 100;

/// The deployments of a group that differ only in their keys.
pub(super) struct Target {
    pub deployment: Deployment,
    pub keys: Vec<Value>,
    pub provider: String,
}

/// Returns the `[providers]` table, and the targets in the order of the source.
pub(super) fn pool(
    deployments: Vec<Deployment>,
    presets: &Presets,
    has_fallbacks: impl Fn(&str) -> bool,
) -> (Table, Vec<Target>) {
    let mut targets = merge_keys(deployments);
    let mut members: Vec<Vec<usize>> = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        let fits =
            |others: &&mut Vec<usize>| others.iter().all(|it| may_share(target, &targets[*it]));
        match members.iter_mut().find(fits) {
            Some(others) => others.push(index),
            None => members.push(vec![index]),
        }
    }
    let mut providers = Table::new();
    for indices in members {
        let own: Vec<_> = indices.iter().map(|it| &targets[*it]).collect();
        let Some(first) = own.first() else { continue };
        let is_free = |name: &str| {
            let is_its_preset = |it: &str| first.deployment.connection.table["preset"] == it;
            !providers.contains_key(name)
                && presets
                    .find(name)
                    .is_none_or(|preset| is_its_preset(&preset.name))
                && !hides_a_route(name, &own, &targets, &has_fallbacks)
        };
        let name = free_name(&first.deployment.connection.stem, is_free);
        providers.insert(name.clone(), table(&name, first, &own));
        for index in indices {
            targets[index].provider.clone_from(&name);
        }
    }
    (providers, targets)
}

fn merge_keys(deployments: Vec<Deployment>) -> Vec<Target> {
    let mut targets: Vec<Target> = Vec::new();
    for deployment in deployments {
        let key = deployment.connection.key.clone();
        let is_alike = |it: &&mut Target| all_but_key(&it.deployment) == all_but_key(&deployment);
        match targets.iter_mut().find(is_alike) {
            Some(target) => {
                let new = key.filter(|key| !target.keys.contains(key));
                target.keys.extend(new);
            }
            None => targets.push(Target {
                deployment,
                keys: key.into_iter().collect(),
                provider: String::new(),
            }),
        }
    }
    targets
}

fn all_but_key(it: &Deployment) -> impl PartialEq {
    (
        &it.group,
        &it.model,
        &it.connection.table,
        &it.settings,
        it.weight,
        it.order,
    )
}

fn may_share(a: &Target, b: &Target) -> bool {
    let has_same_keys = a.keys.len() == b.keys.len() && a.keys.iter().all(|it| b.keys.contains(it));
    let (a, b) = (&a.deployment, &b.deployment);
    // The models that a pattern matches inherit its settings.
    let spreads = |it: &Deployment| it.model.contains('*') && it.settings != json!({});
    let agree = match a.model == b.model {
        true => a.settings == b.settings,
        false => !spreads(a) && !spreads(b),
    };
    has_same_keys && agree && a.connection.table == b.connection.table
}

/// `provider/model` goes before a route such as `name/*`. That is right only if the route would
/// send every model to this provider, and nowhere else.
fn hides_a_route(
    name: &str,
    own: &[&Target],
    all: &[Target],
    has_fallbacks: impl Fn(&str) -> bool,
) -> bool {
    let prefix = format!("{name}/");
    all.iter().any(|target| {
        let Deployment { group, model, .. } = &target.deployment;
        let is_own = own.iter().any(|it| std::ptr::eq(*it, target));
        let says_the_same = is_own && *group == format!("{prefix}{model}") && !has_fallbacks(group);
        group.starts_with(&prefix) && group.contains('*') && !says_the_same
    })
}

fn free_name(stem: &str, is_free: impl Fn(&str) -> bool) -> String {
    let legal = stem
        .chars()
        .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c));
    let mut stem: String = legal.take(MAX_STEM).collect();
    if stem.is_empty() {
        stem = "server".to_owned();
    }
    let numbered = (2_u32..).map(|number| format!("{stem}-{number}"));
    let mut names = std::iter::once(stem.clone()).chain(numbered);
    names.find(|name| is_free(name)).unwrap_or_default()
}

fn table(name: &str, first: &Target, all: &[&Target]) -> Value {
    let mut table = first.deployment.connection.table.clone();
    if table["preset"] == name {
        table["preset"] = Value::Null;
    }
    if !first.keys.is_empty() {
        table["keys"] = first.keys.clone().into();
    }
    for Deployment {
        model, settings, ..
    } in all.iter().map(|it| &it.deployment)
    {
        if *settings != json!({}) {
            table["models"][model] = settings.clone();
        }
    }
    table
}
