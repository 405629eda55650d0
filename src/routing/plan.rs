//! What a model name means.

use std::collections::HashSet;
use std::sync::Arc;

use super::advice::{did_you_mean, list};
use crate::config::{Config, Model, Provider, Route, RoutePolicy, When};
use crate::limits::chance;
use crate::wire::{Fault, FaultKind, Format};

/// Long enough for a Bedrock ARN.
const LONGEST_NAME: usize = 512;
/// How many names an error lists.
const SHOWN: usize = 12;

#[derive(Clone, Debug)]
pub struct Target {
    pub provider: Arc<Provider>,
    pub model: Arc<str>,
    /// All that is known of the model, from the config or from elsewhere.
    pub settings: Arc<Model>,
}

impl Target {
    pub fn new(provider: &Arc<Provider>, model: Arc<str>) -> Self {
        let model = provider.canonical_name(model);
        Self {
            provider: provider.clone(),
            settings: provider.settings(&model),
            model,
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}/{}", self.provider.name, self.model)
    }
}

/// Where a request may go.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The route's name or glob, or else `provider/model`.
    pub route: Arc<str>,
    /// In order of preference. Never empty.
    pub targets: Vec<Target>,
    pub policy: RoutePolicy,
    pub matched: Match,
    /// One for each target of a route. They have weights only where the order is the config's.
    entries: Vec<RouteEntry>,
}

/// What a name was taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Route,
    Pattern,
    ProviderAndModel,
    /// A model's name alone, which only one provider can be meant by.
    Model,
}

/// What a route says of one of its targets.
#[derive(Clone, Copy, Debug)]
pub(super) struct RouteEntry {
    weight: Option<u32>,
    pub when: When,
}

impl Plan {
    fn direct(provider: &Arc<Provider>, model: &str, matched: Match) -> Self {
        let target = Target::new(provider, model.into());
        let route = target.to_string().into();
        Self {
            route,
            targets: vec![target],
            policy: RoutePolicy::default(),
            matched,
            entries: Vec::new(),
        }
    }

    fn routed(route: &Route, asked: &str) -> Self {
        let targets = route.targets.iter().map(|target| {
            let model = &target.model;
            let named = if model.contains('*') {
                route.name.fill(model, asked).into()
            } else {
                model.clone()
            };
            Target::new(&target.provider, named)
        });
        let entries = route.targets.iter().map(|target| RouteEntry {
            weight: target.weight,
            when: target.when,
        });
        Self {
            route: route.name.0.clone(),
            targets: targets.collect(),
            policy: route.policy,
            matched: if route.name.is_exact() {
                Match::Route
            } else {
                Match::Pattern
            },
            entries: entries.collect(),
        }
    }

    /// Whether the preferred target serves `format`.
    pub fn prefers(&self, format: Format) -> bool {
        let endpoints = self
            .targets
            .first()
            .map(|target| &target.provider.endpoints);
        endpoints.is_some_and(|all| all.iter().any(|endpoint| endpoint.format == format))
    }

    /// Keeps the targets that `suit`. If none does, it returns false and changes nothing.
    pub fn narrow(&mut self, suits: impl Fn(&Target) -> bool) -> bool {
        if !self.targets.iter().any(&suits) {
            return false;
        }
        let mut targets = self.targets.iter();
        self.entries.retain(|_| targets.next().is_some_and(&suits));
        self.targets.retain(suits);
        true
    }

    /// As [`Self::narrow`], by what the route says of each target.
    pub(super) fn keep_entries(&mut self, suits: impl Fn(&RouteEntry) -> bool) -> bool {
        if !self.entries.iter().any(&suits) {
            return self.entries.is_empty();
        }
        let mut entries = self.entries.iter();
        self.targets.retain(|_| entries.next().is_some_and(&suits));
        self.entries.retain(suits);
        true
    }

    /// Each target's `when`, until a strategy has changed their order.
    pub fn conditions(&self) -> impl Iterator<Item = When> {
        let stated = self.entries.iter().map(|entry| entry.when);
        stated.chain(std::iter::repeat(When::default()))
    }

    /// A target's weight among its equals, if it has any.
    pub fn weight(&self, index: usize) -> Option<u32> {
        self.entries.get(index)?.weight
    }

    /// A target's rank, which equals share, and its lot among them. Lower goes first.
    pub(super) fn standing(&self, index: usize, seed: u64) -> (usize, f64) {
        let Some(weight) = self.weight(index) else {
            return (index, 0.0);
        };
        let equals_before = self
            .entries
            .iter()
            .take(index)
            .rev()
            .take_while(|it| it.weight.is_some())
            .count();
        // The least of exponential draws falls to each in proportion to its rate.
        let lot = -(1.0 - chance(seed, index as u64)).ln() / f64::from(weight);
        (index - equals_before, lot)
    }
}

/// An exact route beats `provider/model`, which beats a glob, which beats a bare name.
pub fn resolve(config: &Config, model: &str) -> Result<Plan, Fault> {
    check_name(model)?;
    let route = config.routes.iter().find(|route| route.name.matches(model));
    let split = model.split_once('/').filter(|(_, rest)| !rest.is_empty());
    let direct = split.and_then(|(provider, rest)| Some((config.provider(provider)?, rest)));
    match (route, direct) {
        (Some(route), _) if route.name.is_exact() => Ok(Plan::routed(route, model)),
        (_, Some((provider, rest))) => Ok(Plan::direct(provider, rest, Match::ProviderAndModel)),
        (Some(route), None) => {
            let plan = Plan::routed(route, model);
            // What `{*}` leaves of a name may be empty, or a step in a path.
            plan.targets
                .iter()
                .try_for_each(|it| check_name(&it.model))?;
            Ok(plan)
        }
        (None, None) => bare(config, model),
    }
}

/// The name that an Ollama client means: it adds `:latest` to one that has no tag.
pub fn untagged<'m>(config: &Config, model: &'m str) -> &'m str {
    let is_listed = || {
        let is_it = |name: &str| {
            name == model || name.split_once('/').is_some_and(|(_, bare)| bare == model)
        };
        listed(config).iter().any(|(name, _)| is_it(name))
    };
    model
        .strip_suffix(":latest")
        .filter(|_| !is_listed())
        .unwrap_or(model)
}

fn check_name(model: &str) -> Result<(), Fault> {
    let problem = if model.trim().is_empty() {
        "is empty: name a route, or a model as `provider/model`".to_owned()
    } else if model.len() > LONGEST_NAME {
        format!("is longer than {LONGEST_NAME} bytes")
    } else if model.chars().any(char::is_control) {
        "has a control character in it".to_owned()
    } else if is_path_step(model) {
        "ends in `/`, `.` or `..` where a name should be".to_owned()
    } else {
        return Ok(());
    };
    Err(Fault::field("model", problem))
}

/// Some formats put the name in the path, where no escaping keeps these from meaning another.
fn is_path_step(model: &str) -> bool {
    matches!(model.rsplit('/').next(), Some("" | "." | ".."))
}

fn bare(config: &Config, model: &str) -> Result<Plan, Fault> {
    let names = |provider: &&Arc<Provider>| provider.named_models().any(|name| **name == *model);
    let mut candidates: Vec<_> = match config.providers.as_slice() {
        [only] => vec![only],
        all => all.iter().filter(names).collect(),
    };
    // What the config names stays valid, whatever other providers come to list.
    if candidates.is_empty() {
        candidates.extend(
            config
                .providers
                .iter()
                .filter(|provider| provider.offers(model)),
        );
    }
    let advice = match candidates.as_slice() {
        [only] => return Ok(Plan::direct(only, model, Match::Model)),
        [] => advice(config, model),
        several => {
            let names = several
                .iter()
                .map(|provider| format!("{}/{model}", provider.name));
            format!(
                "Several providers have it: ask for one of {}.",
                list(names, SHOWN)
            )
        }
    };
    let message = match model.split_once('/') {
        Some((provider, _)) if candidates.is_empty() => format!(
            "The model `{model}` matches no route, and this gateway has no provider `{provider}`. {advice}"
        ),
        _ => format!("The model `{model}` matches no route and names no provider. {advice}"),
    };
    Err(Fault {
        param: Some("model".into()),
        ..Fault::new(FaultKind::NoSuchModel, message)
    })
}

fn advice(config: &Config, model: &str) -> String {
    if config.providers.is_empty() {
        return "No provider is configured: set a key such as OPENAI_API_KEY, or add a provider to the config.".into();
    }
    let mut names: Vec<_> = listed(config).into_iter().map(|(name, _)| name).collect();
    if let Some((provider, rest)) = model.split_once('/') {
        let is_typo = |name: &&str| {
            strsim::damerau_levenshtein(&name.to_lowercase(), &provider.to_lowercase()) <= 2
        };
        let providers = config.providers.iter().map(|provider| &*provider.name);
        names.extend(
            providers
                .filter(is_typo)
                .map(|name| format!("{name}/{rest}")),
        );
    }
    let guess = did_you_mean(model, names.into_iter())
        .map(|guess| guess + " ")
        .unwrap_or_default();
    let providers = list(
        config.providers.iter().map(|provider| &provider.name),
        SHOWN,
    );
    let routes = match config.routes.as_slice() {
        [] => String::new(),
        routes => {
            format!(
                " or a route ({})",
                list(routes.iter().map(|route| &route.name.0), SHOWN)
            )
        }
    };
    format!(
        "{guess}Ask for `provider/model` (with {providers}){routes}, or add this name to [routes]."
    )
}

/// The names that are known to work, each with its owner: exact routes, then `provider/model`.
pub fn listed(config: &Config) -> Vec<(String, Arc<str>)> {
    let exact = config.routes.iter().filter(|route| route.name.is_exact());
    let routes = exact.map(|route| (route.name.0.to_string(), Arc::from("keyweir")));
    let tables = config.providers.iter().flat_map(|provider| {
        provider
            .named_models()
            .map(move |model| (provider, model.clone()))
    });
    let targets = config.routes.iter().flat_map(|route| &route.targets);
    let targets = targets
        .map(|it| (&it.provider, it.model.clone()))
        .filter(|(_, model)| !model.contains('*'));
    let discovered = config.providers.iter().flat_map(|provider| {
        let names: Vec<_> = provider.known.discovered().keys().cloned().collect();
        names
            .into_iter()
            .filter(|name| provider.discovery.offers(name))
            .map(move |name| (provider, name))
    });
    let models = tables
        .chain(targets)
        .chain(discovered)
        .map(|(provider, model)| (format!("{}/{model}", provider.name), provider.name.clone()));
    let mut seen = HashSet::new();
    routes
        .chain(models)
        .filter(|(name, _)| seen.insert(name.clone()))
        .collect()
}
