//! One entry of `model_list`.

use serde_json::{Value, json};

use super::connection::Connection;
use super::fields::{Fields, variable};
use super::model;
use super::report::Report;
use super::services::{Service, implied_by};
use crate::config::error::shown;
use crate::config::resolve::Presets;
use crate::config::schema::Table;

/// Ours can't refer to a variable, so these get the value that it has now.
const FIXED: [&str; 5] = ["model", "rpm", "tpm", "timeout", "stream_timeout"];
/// They choose one of Bedrock's APIs, and aren't part of a model's name.
const BEDROCK_ROUTES: [&str; 2] = ["converse/", "invoke/"];

pub(super) struct Deployment {
    /// The name that clients ask for.
    pub group: String,
    /// The model as the source names it, by which a fallback may refer to it.
    pub source_name: String,
    pub model: String,
    pub connection: Connection,
    /// The model's table.
    pub settings: Value,
    pub weight: Option<f64>,
    /// Lower numbers are tried first.
    pub order: u64,
}

/// Adds to an entry's parameters what it takes from `credential_list` and from the `defaults`.
pub(super) fn complete(mut entry: Value, defaults: &Table, credentials: &[Value]) -> Table {
    if let Some(params) = entry
        .get_mut("litellm_params")
        .and_then(Value::as_object_mut)
    {
        let name = params.get("litellm_credential_name");
        let named = credentials
            .iter()
            .find(|it| name == Some(&it["credential_name"]));
        let values = named.and_then(|it| it["credential_values"].as_object());
        if values.is_some() {
            params.shift_remove("litellm_credential_name");
        }
        for (name, value) in values.into_iter().flatten().chain(defaults) {
            params.entry(name).or_insert_with(|| value.clone());
        }
    }
    entry.as_object().cloned().unwrap_or_default()
}

impl Deployment {
    /// `None` for one that can't be carried, which is then in the report.
    pub fn read(
        index: usize,
        entry: Table,
        presets: &Presets,
        report: &mut Report<'_>,
    ) -> Option<Self> {
        let place = format!("model_list[{index}]");
        let mut entry = Fields::new("", entry);
        fix_variable(&mut entry, "model_name", "", report);
        let Some(group) = entry.text("model_name") else {
            report.differs("a deployment is left out, as it has no model_name", &place);
            return None;
        };
        Self::read_named(&group, &place, entry, presets, report)
            .inspect_err(|why| {
                report.differs(format!("a deployment is left out, as {why}"), &group)
            })
            .ok()
    }

    fn read_named(
        group: &str,
        place: &str,
        mut entry: Fields,
        presets: &Presets,
        report: &mut Report<'_>,
    ) -> Result<Self, String> {
        let mut params = entry.table("litellm_params");
        let mut info = entry.table("model_info");
        for field in FIXED {
            fix_variable(&mut params, field, group, report);
        }
        let source_name = params.text("model").ok_or("it has no model")?;
        let (mut service, model) = service_and_model(&source_name, &mut params, presets)?;
        check_names(group, &model, &service)?;

        let connection =
            Connection::take(&mut service, &mut params, place, group, presets, report)?;
        let mut settings = json!({});
        let model = match model.strip_prefix("responses/") {
            Some(model) if service.is("openai") || service.is("azure") => {
                settings["format"] = "responses".into();
                model.to_owned()
            }
            _ => model,
        };
        model::take_facts(&mut params, &mut info, &mut settings);
        model::take_defaults(&mut params, &service, &model, &mut settings);
        let base_model = info
            .text("base_model")
            .or_else(|| params.text("base_model"));
        if let Some(base) = base_model {
            match model::priced_as(&service, &base) {
                Some(priced_as) => settings["priced_as"] = priced_as.into(),
                None => report.differs("base_model gives no price here; set `price`", group),
            }
        }
        if params.count("dimensions").is_some() {
            let advice = "vectors have their full length, unless clients send `dimensions`";
            report.differs(advice, group);
        }
        let weight = params.number("weight");
        let order = match params.count("order") {
            // LiteLLM's shuffle never picks it.
            _ if weight == Some(0.0) => u64::MAX,
            order => order.unwrap_or(u64::MAX - 1),
        };
        for fields in [entry, params, info] {
            report.left_over(fields, group);
        }
        let group = group.to_owned();
        Ok(Self {
            group,
            source_name,
            model,
            connection,
            settings,
            weight,
            order,
        })
    }
}

fn fix_variable(fields: &mut Fields, field: &str, group: &str, report: &mut Report<'_>) {
    if let Some(value) = fields.get_mut(field)
        && let Some(name) = value.as_str().and_then(variable).map(str::to_owned)
        && let Some(now) = report.value_of(&name)
    {
        *value = now.into();
        report.differs(format!("{field} is fixed at the value of {name}"), group);
    }
}

fn service_and_model<'p>(
    name: &str,
    params: &mut Fields,
    presets: &'p Presets,
) -> Result<(Service<'p>, String), String> {
    if let Some(variable) = variable(name) {
        return Err(format!("its model is in {variable}, which isn't set here"));
    }
    if name == "*" {
        return Err("it stands for every provider; add those that you use to [providers]".into());
    }
    let has_base = params.get_mut("api_base").is_some();
    let named = params.text("custom_llm_provider");
    let (provider, model) = match (named.as_deref(), name.split_once('/')) {
        (Some(provider), Some((prefix, model))) if prefix == provider => (provider, model),
        (Some(provider), _) => (provider, name),
        (None, Some(parts)) => parts,
        (None, None) => {
            let provider = implied_by(name).or(has_base.then_some("openai"));
            (provider.ok_or("its model names no provider")?, name)
        }
    };
    let service = Service::named(provider, presets)
        .ok_or_else(|| format!("keyweir doesn't know the provider {}", shown(provider)))?;
    let route = BEDROCK_ROUTES.iter().filter(|_| service.is("bedrock"));
    let model = route.fold(model, |model, route| model.trim_start_matches(route));
    Ok((service, model.trim().to_owned()))
}

fn check_names(group: &str, model: &str, service: &Service<'_>) -> Result<(), &'static str> {
    let stars = |name: &str| name.matches('*').count();
    let is_partners = service.is("vertex") && model.contains('/');
    if model.is_empty() {
        Err("it has no model")
    } else if variable(group).is_some() || model.contains("os.environ/") || model.contains("${") {
        Err("a name of it is in a variable")
    } else if stars(model) > stars(group) || stars(group) > 1 {
        Err("its wildcards have no equivalent")
    } else if is_partners {
        Err("only Google's and Anthropic's models are called on Vertex")
    } else {
        Ok(())
    }
}
