//! Model groups with their fallbacks and aliases, as routes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fields::{Fields, text};
use super::providers::Target;
use super::report::Report;
use crate::config::schema::Table;
use crate::config::{Glob, RoutePolicy};

const MAX_WEIGHT: f64 = 1e6;

pub(super) struct Routing {
    /// By group. Those under `*` are for each group that has none of its own.
    fallbacks: BTreeMap<String, Vec<String>>,
    /// Likewise, for a prompt that is too long.
    larger: BTreeMap<String, Vec<String>>,
    aliases: Vec<(String, String)>,
    strategy: Option<&'static str>,
}

/// Targets of which LiteLLM picks any, each with its name in a route.
type Tier<'t> = Vec<(String, &'t Target)>;

impl Routing {
    pub fn take(router: &mut Fields, library: &mut Fields, report: &mut Report<'_>) -> Self {
        let mut routing = Self {
            fallbacks: BTreeMap::new(),
            larger: BTreeMap::new(),
            aliases: Vec::new(),
            strategy: strategy(router, report),
        };
        // The router's settings go before the library's.
        for section in [library, router] {
            let for_all = section.take("default_fallbacks", names);
            routing
                .fallbacks
                .extend(for_all.map(|all| ("*".to_owned(), all)));
            routing
                .fallbacks
                .extend(section.take("fallbacks", by_group).into_iter().flatten());
            let larger = section.take("context_window_fallbacks", by_group);
            routing.larger.extend(larger.into_iter().flatten());
            for field in ["model_alias_map", "model_group_alias"] {
                routing
                    .aliases
                    .extend(section.take(field, aliases).into_iter().flatten());
            }
        }
        for group in routing.larger.keys() {
            report.differs("context_window_fallbacks serve after any failure", group);
        }
        routing
    }

    pub fn has_fallbacks(&self, group: &str) -> bool {
        self.fallbacks_of(group).next().is_some()
    }

    fn fallbacks_of(&self, group: &str) -> impl Iterator<Item = &String> {
        let lists = [&self.fallbacks, &self.larger].map(|it| it.get(group).or(it.get("*")));
        lists.into_iter().flatten().flatten()
    }

    pub fn routes(&self, targets: &[Target], report: &mut Report<'_>) -> Table {
        let groups = targets.iter().map(|it| &it.deployment.group);
        let aliases = self.aliases.iter().map(|(alias, _)| alias);
        let with_fallbacks = self.fallbacks.keys().chain(self.larger.keys());
        let mut routes = Table::new();
        for name in groups
            .chain(aliases)
            .chain(with_fallbacks.filter(|it| *it != "*"))
        {
            if routes.contains_key(name) {
                continue;
            }
            let tiers = self.tiers(name, targets, report);
            let route = self.route(name, &tiers, report);
            routes.insert(name.clone(), route);
        }
        routes
    }

    /// The group's own targets, and then those of its fallbacks and of theirs.
    fn tiers<'t>(
        &self,
        name: &str,
        targets: &'t [Target],
        report: &mut Report<'_>,
    ) -> Vec<Tier<'t>> {
        let mut tiers: Vec<Tier<'t>> = Vec::new();
        let mut seen = Vec::new();
        let mut pending = vec![name];
        while let Some(asked) = pending.pop() {
            if seen.contains(&asked) {
                continue;
            }
            seen.push(asked);
            let alias = self.aliases.iter().find(|(alias, _)| alias == asked);
            let group = alias.map_or(asked, |(_, group)| group);
            let mut members = members(group, targets);
            if members.is_empty() {
                report.differs(
                    "a fallback or an alias names a group with no deployment here",
                    group,
                );
            }
            members.retain(|(it, _)| tiers.iter().flatten().all(|(earlier, _)| earlier != it));
            members.sort_by_key(|(_, it)| it.deployment.order);
            let equals =
                members.chunk_by(|(_, a), (_, b)| a.deployment.order == b.deployment.order);
            tiers.extend(equals.map(<[_]>::to_vec));

            let owner = if self.fallbacks.contains_key(asked) {
                asked
            } else {
                group
            };
            let next: Vec<_> = self.fallbacks_of(owner).map(String::as_str).collect();
            pending.extend(next.into_iter().rev());
        }
        tiers
    }

    /// Null if the name needs no route.
    fn route(&self, name: &str, tiers: &[Tier<'_>], report: &mut Report<'_>) -> Value {
        let Some((first, later)) = tiers.split_first() else {
            return Value::Null;
        };
        let strategy = self.strategy.filter(|_| first.len() > 1);
        if strategy.is_some() && !later.is_empty() {
            report.differs(
                "routing_strategy becomes a shuffle, as it would promote the fallbacks",
                name,
            );
        }
        let strategy = strategy.filter(|_| later.is_empty());
        if later.iter().any(|tier| tier.len() > 1) {
            report.differs(
                "fallback deployments are tried in order, not shuffled",
                name,
            );
        }
        let mut targets = match first.len() > 1 && strategy.is_none() {
            true => weighted(first),
            false => first.iter().map(|(target, _)| json!(target)).collect(),
        };
        targets.extend(later.iter().flatten().map(|(target, _)| json!(target)));

        // Each key gets a turn, as each deployment did.
        let turns: usize = tiers
            .iter()
            .flatten()
            .map(|(_, it)| it.keys.len().max(1))
            .sum();
        let attempts = (turns > RoutePolicy::default().max_attempts as usize).then_some(turns);
        // LiteLLM takes a group's deployments for one model, but says nothing of its fallbacks.
        let embeds = first.iter().any(|(target, _)| target.contains("embed"));
        let is_same = (embeds && first.len() > 1 && later.is_empty()).then_some(true);
        if embeds && !later.is_empty() {
            report.differs(
                "embeddings keep to the first model, unless you set same_embeddings",
                name,
            );
        }
        match &targets[..] {
            _ if attempts.is_some() || strategy.is_some() || is_same.is_some() => json!({
                "targets": targets,
                "strategy": strategy,
                "max_attempts": attempts,
                "same_embeddings": is_same,
            }),
            [Value::String(only)] if only.replace("{*}", "*") == name && name.contains('*') => {
                Value::Null
            }
            [only] => only.clone(),
            _ => targets.into(),
        }
    }
}

fn strategy(router: &mut Fields, report: &mut Report<'_>) -> Option<&'static str> {
    match router.text("routing_strategy")?.as_str() {
        "latency-based-routing" => Some("fastest"),
        "cost-based-routing" => Some("cheapest"),
        "simple-shuffle" => None,
        _ => {
            let what = "router_settings.routing_strategy: requests are shuffled, and go where there is room";
            report.differs(what, "");
            None
        }
    }
}

/// As in LiteLLM, a name is a group's, or else a deployment's model's, or else matches a wildcard.
fn members<'t>(name: &str, targets: &'t [Target]) -> Tier<'t> {
    let with = |is_member: &dyn Fn(&Target) -> bool, name_model: &dyn Fn(&str) -> String| {
        let members = targets.iter().filter(|it| is_member(it));
        let named = |it: &'t Target| {
            (
                format!("{}/{}", it.provider, name_model(&it.deployment.model)),
                it,
            )
        };
        Some(members.map(named).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    };
    let by_wildcard = || {
        let patterns = targets
            .iter()
            .map(|it| Glob::from(it.deployment.group.clone()));
        let pattern = patterns
            .filter(|it| it.matches(name))
            .min_by_key(Glob::rank)?;
        let fill = |model: &str| pattern.fill(&with_gap(model), name);
        with(&|it| it.deployment.group == *pattern.0, &fill)
    };
    with(&|it| it.deployment.group == name, &with_gap)
        .or_else(|| with(&|it| it.deployment.source_name == name, &with_gap))
        .or_else(by_wildcard)
        .unwrap_or_default()
}

/// LiteLLM's `*` in a model is what the group's `*` matched.
fn with_gap(model: &str) -> String {
    model.replace('*', "{*}")
}

/// LiteLLM shuffles by `weight`, or else by `rpm` or `tpm` if each deployment has one.
fn weighted(tier: &Tier<'_>) -> Vec<Value> {
    let deployments = || tier.iter().map(|(_, it)| &it.deployment);
    let by_limit = |name: &str| -> Option<Vec<f64>> {
        deployments()
            .map(|it| it.settings["key_limits"][name].as_f64())
            .collect()
    };
    let limits = by_limit("rpm").or_else(|| by_limit("tpm"));
    let each = limits
        .filter(|_| deployments().all(|it| it.weight.is_none()))
        .unwrap_or_else(|| deployments().map(|it| it.weight.unwrap_or(1.0)).collect());
    let shares: Vec<_> = tier
        .iter()
        .zip(each)
        .map(|((_, it), each)| each * it.keys.len().max(1) as f64)
        .collect();
    let largest = shares.iter().copied().fold(0.0, f64::max);
    let fit = shares.iter().all(|it| it.fract() == 0.0) && largest <= MAX_WEIGHT;
    let scale = if fit { 1.0 } else { 1000.0 / largest };
    let entry = |((target, _), share): (&(String, _), f64)| json!({ "target": target, "weight": ((share * scale).round() as u32).max(1) });
    tier.iter().zip(shares).map(entry).collect()
}

fn names(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(text).collect()
}

/// From `[{ group: [fallback, …] }, …]`.
fn by_group(list: &Value) -> Option<Vec<(String, Vec<String>)>> {
    let tables: Option<Vec<_>> = list.as_array()?.iter().map(Value::as_object).collect();
    // The first entry for a group counts, so it is read last.
    let entries = tables?.into_iter().flatten().rev();
    entries
        .map(|(group, list)| Some((group.clone(), names(list)?)))
        .collect()
}

/// From `{ alias: group }` or `{ alias: { model: group } }`.
fn aliases(table: &Value) -> Option<Vec<(String, String)>> {
    let alias = |(alias, it): (&String, &Value)| {
        Some((alias.clone(), text(it.get("model").unwrap_or(it))?))
    };
    table.as_object()?.iter().map(alias).collect()
}
