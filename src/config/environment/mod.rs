//! The settings that the environment stands for when there is no config file.

mod key_proxy;
mod names;
mod unread;

use serde_json::{Value, json};

use self::names::{ProviderVariable, Setting};
pub(super) use self::unread::left_out_by_file;
use super::clouds;
use super::context::{ADMIN_TOKEN, Context, Variable, Variables};
use super::error::{ConfigError, Place, Problem, Step};
use super::resolve::Presets;
use super::schema::Table;

const DRAIN_DELAY: &str = "KEYWEIR_DRAIN_DELAY";
/// `PROXY_API_KEY` is named like a provider's key, and is the clients'.
const CLIENTS: &str = "proxy";

/// The variables as the tree that a file would give, so that both are checked and resolved alike.
/// The tree refers to secrets by their variables' names, so `keyweir init` can save it.
#[derive(Default)]
pub(super) struct Environment {
    server: Table,
    timeouts: Table,
    providers: Table,
    routes: Table,
    clients: Table,
    origins: Vec<Provenance>,
    warnings: Vec<String>,
}

/// The variable behind one part of the tree.
struct Provenance {
    path: Vec<Step>,
    name: String,
    place: Place,
}

impl Environment {
    pub fn read(context: &mut Context<'_>, presets: &Presets) -> Result<Self, ConfigError> {
        let mut found = Self::default();
        found.warnings.extend(context.adopt_further_dotenvs());
        let variables = context.variables();
        let closed = found.add_providers(variables, presets);
        found.add_own_settings(variables);
        clouds::add(&mut found.providers, variables);
        found.providers.retain(|name, table| {
            let is_usable = table.get("keys").or(table.get("base_url")).is_some();
            if !is_usable {
                let warning = format!("{name} is left out, as it has settings but no key");
                found.warnings.push(warning);
            }
            is_usable
        });
        let read = key_proxy::apply(&mut found, variables);
        let unread = unread::left_out_by_environment(&found.tree(), &read, variables);
        found.warnings.extend(unread);

        let warnings = std::mem::take(&mut found.warnings);
        if found.providers.is_empty() {
            return Err(closed.unwrap_or(ConfigError::NothingConfigured { unused: warnings }));
        }
        context.warnings.extend(warnings);
        Ok(found)
    }

    pub fn tree(&self) -> Value {
        json!({
            "server": self.server,
            "timeouts": self.timeouts,
            "providers": self.providers,
            "routes": self.routes,
            "clients": self.clients,
        })
    }

    pub fn locate(&self, problem: &Problem) -> ConfigError {
        match self
            .origins
            .iter()
            .find(|origin| problem.path.starts_with(&origin.path))
        {
            Some(origin) => variable_error(&origin.name, &origin.place, &problem.message),
            None => Place::Named("the environment".to_owned()).error(problem.with_path()),
        }
    }

    /// Reads the `NAME_API_` variables. Returns the error for a key of a service that has closed.
    fn add_providers(&mut self, variables: &Variables, presets: &Presets) -> Option<ConfigError> {
        let all = names::find(variables, presets, &mut self.warnings);
        let mut strangers = Vec::new();
        let mut closed = None;
        for it in &all {
            let name = it.name;
            let preset = presets.find(&it.provider);
            let has_base = names::has_base(&all, &it.provider);
            let base = format!("{}_API_BASE", it.provider.to_uppercase());
            let closure = preset.and_then(|preset| preset.closure(&base));
            let is_provider = preset.is_some() || has_base;
            match it.setting {
                _ if it.provider == CLIENTS => self.add_client(it),
                Setting::AboutKey if is_provider => self.warnings.push(format!(
                    "{name} is not used, as its name suggests no key; if it is one, rename it"
                )),
                Setting::AboutKey => {}
                _ if let Some(why) = closure.filter(|_| !has_base) => {
                    self.warnings.push(format!("{name} is not used: {why}"));
                    closed = Some(variable_error(name, &it.variable.place, &why));
                }
                _ if is_provider => self.add_to_provider(it),
                _ if clouds::reads(name) => {}
                _ => strangers.push(it),
            }
        }
        self.warnings
            .extend(names::of_no_provider(&strangers, presets));
        self.warnings.extend(names::clients_bases(&all, variables));
        closed
    }

    fn add_own_settings(&mut self, variables: &Variables) {
        if let Some(variable) = variables.get(ADMIN_TOKEN) {
            let path = vec!["server".into(), "admin_token".into()];
            self.note(path, ADMIN_TOKEN, variable);
            let reference = format!("env:{ADMIN_TOKEN}");
            self.server.insert("admin_token".into(), reference.into());
        }
        if let Some(variable) = variables.get(DRAIN_DELAY) {
            let path = vec!["timeouts".into(), "drain_delay".into()];
            self.note(path, DRAIN_DELAY, variable);
            let delay = variable.value.as_str();
            self.timeouts.insert("drain_delay".into(), delay.into());
        }
    }

    /// A guess at what is a key would let callers in with some other setting's value.
    fn add_client(&mut self, it: &ProviderVariable<'_>) {
        let name = it.name;
        match it.setting {
            Setting::Key(_) | Setting::KeyFile => {
                let client = name.to_lowercase().replace("proxy_api_key", "default");
                let path = vec!["clients".into(), client.as_str().into()];
                self.note(path, name, it.variable);
                self.clients
                    .insert(client, json!({ "key": it.reference() }));
            }
            Setting::NamedKey | Setting::AboutKey => self.warnings.push(format!(
                "{name} is not used; callers' keys are PROXY_API_KEY, PROXY_API_KEY_2 and so on"
            )),
            Setting::Base | Setting::Headers => {}
        }
    }

    fn add_to_provider(&mut self, it: &ProviderVariable<'_>) {
        let mut path = vec!["providers".into(), it.provider.as_str().into()];
        let table = self.providers.entry(&it.provider).or_insert(json!({}));
        let (setting, value) = match it.setting {
            Setting::Base => ("base_url", it.reference().into()),
            Setting::Headers => ("headers", it.reference().into()),
            _ => {
                let mut keys = table["keys"].as_array().cloned().unwrap_or_default();
                keys.push(it.reference().into());
                ("keys", Value::Array(keys))
            }
        };
        path.push(setting.into());
        path.extend(value.as_array().map(|keys| Step::Index(keys.len() - 1)));
        table[setting] = value;
        self.note(path, it.name, it.variable);
    }

    fn note(&mut self, path: Vec<Step>, name: &str, variable: &Variable) {
        self.origins.push(Provenance {
            path,
            name: name.to_owned(),
            place: variable.place.clone(),
        });
    }
}

fn variable_error(name: &str, place: &Place, message: &str) -> ConfigError {
    match place {
        Place::Named(_) => place.clone().error(message),
        _ => place.clone().error(format!("{name}: {message}")),
    }
}
