//! The `[routes]` table, and the route that `--model` stands for.

use std::sync::Arc;

use serde_json::Value;

use crate::config::error::{Checked, Problem, Under, refuse, shown};
use crate::config::reader::{Short, read};
use crate::config::schema::{RouteFile, Table, TargetFile};
use crate::config::{Config, Glob, Provider, Route, RoutePolicy, RouteTarget, Strategy, When};

pub(super) fn resolve(table: &Table, providers: &[Arc<Provider>]) -> Checked<Vec<Route>> {
    let routes = table
        .iter()
        .map(|(name, value)| route(name, value, providers).under(name.as_str()));
    let mut routes = routes.collect::<Checked<Vec<_>>>()?;
    routes.sort_by_key(|route| route.name.rank());
    Ok(routes)
}

/// Sends every name that has no other route to `model`, a route or a target, in place of the file's own `"*"`.
pub(super) fn catch_all(model: &str, config: &mut Config) -> Checked<()> {
    let (targets, policy) = match config.routes.iter().find(|route| *route.name.0 == *model) {
        Some(route) => (route.targets.clone(), route.policy),
        None => (
            vec![sole_target(model, &config.providers)?],
            RoutePolicy::default(),
        ),
    };
    let name = Glob("*".into());
    config.routes.retain(|route| route.name != name);
    config.routes.push(Route {
        name,
        targets,
        policy,
    });
    Ok(())
}

/// With one provider, a model's name is enough.
fn sole_target(model: &str, providers: &[Arc<Provider>]) -> Checked<RouteTarget> {
    match providers {
        [only] if !model.contains('/') && model != &*only.name => {
            target(&format!("{}/{model}", only.name), providers)
        }
        _ => target(model, providers),
    }
}

fn route(name: &str, value: &Value, providers: &[Arc<Provider>]) -> Checked<Route> {
    if name.trim().is_empty() {
        return refuse("a route needs a name");
    }
    if value.is_boolean() || value.is_number() {
        return refuse(
            "this is a setting of one route; write it under [routes.NAME], beside `targets`",
        );
    }
    let Short::<RouteFile>(file) = read(value)?;
    let targets = file
        .targets
        .iter()
        .enumerate()
        .map(|(index, Short(entry))| entry_target(entry, file.strategy, providers).under(index));
    let targets = match targets.collect::<Checked<Vec<_>>>() {
        Ok(targets) if targets.is_empty() => refuse(r#"it has no targets; add a "provider/model""#),
        targets if value.is_object() => targets.under("targets"),
        targets => targets,
    }?;
    let usual = RoutePolicy::default();
    let policy = RoutePolicy {
        patience: file.patience.unwrap_or(usual.patience),
        max_attempts: file.max_attempts.unwrap_or(usual.max_attempts),
        resume: file.resume,
        same_embeddings: file.same_embeddings,
        strategy: file.strategy,
    };
    Ok(Route {
        name: Glob(name.trim().into()),
        targets,
        policy,
    })
}

fn entry_target(
    entry: &TargetFile,
    strategy: Strategy,
    providers: &[Arc<Provider>],
) -> Checked<RouteTarget> {
    let TargetFile { weight, when, .. } = *entry;
    if weight.is_some() && strategy != Strategy::Ordered {
        return refuse("this route's `strategy` decides the order; remove one of the two")
            .under("weight");
    }
    if when.min_prompt_tokens > when.max_prompt_tokens.or(Some(u64::MAX)) {
        return refuse("no prompt is in this range: min_prompt_tokens is above max_prompt_tokens")
            .under("when");
    }
    Ok(RouteTarget {
        weight,
        when,
        ..target(&entry.target, providers)?
    })
}

fn target(text: &str, providers: &[Arc<Provider>]) -> Checked<RouteTarget> {
    let names: Vec<&str> = providers.iter().map(|provider| &*provider.name).collect();
    let (name, model) = text.split_once('/').unwrap_or((text, ""));
    let name = name.trim();
    let model = model.trim();
    let exact = providers.iter().find(|provider| *provider.name == *name);
    let provider = exact.or_else(|| {
        providers
            .iter()
            .find(|other| other.name.eq_ignore_ascii_case(name))
    });
    match (provider, model) {
        (Some(_), "") => refuse(format!(
            r#"it names no model; write "{name}/MODEL", or "{name}/*" to keep the name asked for"#
        )),
        (Some(provider), _) => Ok(RouteTarget {
            provider: Arc::clone(provider),
            model: model.into(),
            weight: None,
            when: When::default(),
        }),
        (None, "") => refuse(format!(
            "`{}` names no provider; write provider/model, with one of: {}",
            shown(name),
            names.join(", ")
        )),
        (None, _) => Err(Problem::unknown("provider", name, &names)),
    }
}
