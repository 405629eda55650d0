//! Which models a client should ask for.

use std::cmp::Reverse;

use crate::cli::CommandResult;
use crate::config::{Config, Route};
use crate::routing::{self, Target};
use crate::wire::{FaultKind, Format};

/// A route of one of these names serves a client's background work.
const SMALL_ROUTES: [&str; 2] = ["small", "fast"];

#[derive(Default)]
pub struct ChosenModels {
    /// `None` leaves the choice to the client.
    pub main: Option<ChosenModel>,
    pub small: Option<String>,
    /// For a client's model picker.
    pub listed: Vec<ChosenModel>,
    /// Of the main model, whoever chooses it.
    pub context_window: Option<u64>,
    /// Whether the names that the client uses by itself lead anywhere.
    pub serves_own: bool,
}

/// A name, and what is known of its preferred target.
#[derive(Clone, Default)]
pub struct ChosenModel {
    pub name: String,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub format: Option<Format>,
}

impl ChosenModels {
    /// `own` is typical of the names that the client asks for when it is given none.
    pub fn choose(
        config: Option<&Config>,
        asked: Option<&str>,
        own: Option<&str>,
    ) -> CommandResult<Self> {
        let Some(config) = config else {
            return Ok(Self {
                main: asked.map(ChosenModel::unknown),
                ..Self::default()
            });
        };
        let names = routing::listed(config).into_iter().map(|(name, _)| name);
        let usable = names.filter(|name| !name.to_lowercase().contains("embed"));
        let listed: Vec<_> = usable
            .filter_map(|name| ChosenModel::find(config, &name).ok())
            .collect();
        let own_route = own.and_then(|own| config.routes.iter().find(|it| it.name.matches(own)));
        let own = own
            .and_then(|own| ChosenModel::find(config, own).ok())
            .filter(|_| own_route.is_some());
        let name = match (asked, own_route) {
            (Some(asked), _) => Some(asked.to_owned()),
            (None, Some(route)) if !is_catch_all(route) || keeps_name(route) => None,
            (None, _) => catch_all(config).or_else(|| roomiest(config, &listed)),
        };
        let main = name
            .map(|name| ChosenModel::find(config, &name))
            .transpose()?;
        let small = SMALL_ROUTES.into_iter().find(|name| is_route(config, name));
        Ok(Self {
            context_window: main
                .as_ref()
                .or(own.as_ref())
                .and_then(|model| model.context_window),
            serves_own: own.is_some(),
            small: small.map(str::to_owned),
            main,
            listed,
        })
    }

    /// The main model, for a `client` that has none of its own.
    pub fn needed_by(&self, client: &str) -> CommandResult<&ChosenModel> {
        let missing = || format!("{client} needs a model; name one with --model PROVIDER/MODEL");
        Ok(self.main.as_ref().ok_or_else(missing)?)
    }

    /// The main model, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &ChosenModel> {
        let others = self
            .listed
            .iter()
            .filter(|it| Some(&*it.name) != self.name());
        self.main.iter().chain(others)
    }

    pub fn name(&self) -> Option<&str> {
        self.main.as_ref().map(|model| model.name.as_str())
    }
}

impl ChosenModel {
    fn unknown(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    fn find(config: &Config, name: &str) -> CommandResult<Self> {
        match routing::resolve(config, name) {
            Ok(plan) => Ok(plan
                .targets
                .first()
                .map_or(Self::unknown(name), |it| Self::at(name, it))),
            // Without a file, the gateway's environment may have providers that this one lacks.
            Err(fault) if fault.kind == FaultKind::NoSuchModel && config.file.is_none() => {
                Ok(Self::unknown(name))
            }
            Err(fault) => Err(fault.message.into()),
        }
    }

    fn at(
        name: &str,
        Target {
            provider, settings, ..
        }: &Target,
    ) -> Self {
        Self {
            name: name.to_owned(),
            context_window: settings.context_window,
            max_output: settings.max_output,
            format: settings
                .format
                .or(provider.endpoints.first().map(|it| it.format)),
        }
    }
}

fn is_route(config: &Config, name: &str) -> bool {
    config.routes.iter().any(|route| *route.name.0 == *name)
}

fn is_catch_all(route: &Route) -> bool {
    &*route.name.0 == "*"
}

fn keeps_name(route: &Route) -> bool {
    route
        .targets
        .iter()
        .any(|target| target.model.contains('*'))
}

/// A name that gets all that the route for `"*"` offers.
fn catch_all(config: &Config) -> Option<String> {
    let route = config
        .routes
        .iter()
        .find(|route| is_catch_all(route) && !keeps_name(route))?;
    Some(match route.targets.as_slice() {
        [only] => format!("{}/{}", only.provider.name, only.model),
        _ => "keyweir".to_owned(),
    })
}

/// Routes come before single models, since they fail over; and an agent's prompts are long.
fn roomiest(config: &Config, listed: &[ChosenModel]) -> Option<String> {
    let rank = |model: &&ChosenModel| {
        let is_small = SMALL_ROUTES.contains(&model.name.as_str());
        (
            is_small,
            !is_route(config, &model.name),
            Reverse(model.context_window),
        )
    };
    listed
        .iter()
        .min_by_key(rank)
        .map(|model| model.name.clone())
}
