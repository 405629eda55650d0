//! A LiteLLM config as ours.
//!
//! Each setting that is carried is taken out of the source, and what is left at the end is listed.
//! So a setting that is unknown here can't be lost in silence.

mod connection;
mod deployment;
mod fields;
mod model;
mod providers;
mod report;
mod routes;
mod services;

use std::path::Path;

use serde_json::{Value, json};
use serde_saphyr::DuplicateKeyPolicy;

use self::deployment::Deployment;
use self::fields::Fields;
use self::report::Report;
use self::routes::Routing;
use super::context::Context;
use super::error::{ConfigError, Place};
use super::resolve::Presets;
use super::schema::Table;
use super::{Inputs, Source, read_text, writer};

/// LiteLLM's, so that clients need no change.
const PORT: u16 = 4000;

pub struct Import {
    /// The text of a config file, which holds no secret.
    pub config: String,
    /// What the user must still do, and what wasn't carried. The config begins with these too.
    pub notes: Vec<String>,
}

impl Import {
    pub fn from_litellm(file: &Path, source: &Source) -> Result<Self, ConfigError> {
        let root = with_includes(&source.dir.join(file))?;
        let mut inputs = Inputs::default();
        let mut context = Context::new(&source.dir, &source.env, &mut inputs);
        context.read_dotenv()?;
        let mut report = Report::new(context.variables(), &root);
        let tree = convert(Fields::new("", root), &Presets::built_in()?, &mut report);
        let notes = report.lines();
        let failure = |why: String| Place::File(file.to_owned()).error(why);
        if tree["providers"].as_object().is_none_or(Table::is_empty) {
            let why = "it has no `model_list` with a deployment that can be carried".to_owned();
            return Err(failure([vec![why], notes].concat().join("\n")));
        }
        let mut heading = vec!["Written by `keyweir import litellm`.".to_owned()];
        heading.extend(notes.iter().cloned());
        let config = writer::write(&heading, &tree);
        let checker = Source {
            skip_secrets: true,
            ..Source::default()
        };
        match checker.load_toml(&config) {
            Ok(_) => Ok(Self { config, notes }),
            Err(ConfigError::Invalid { message, .. }) => {
                Err(failure(format!("its config would be refused: {message}")))
            }
            Err(error) => Err(error),
        }
    }
}

fn convert(mut root: Fields, presets: &Presets, report: &mut Report<'_>) -> Value {
    let mut general = root.table("general_settings");
    let mut library = root.table("litellm_settings");
    let mut router = root.table("router_settings");
    let environment = root.table("environment_variables");
    let credentials = root.list("credential_list");
    let defaults = router.table("default_litellm_params").into_table();

    let entries = root.list("model_list").into_iter().enumerate();
    let deployments: Vec<_> = entries
        .filter_map(|(index, entry)| {
            let entry = deployment::complete(entry, &defaults, &credentials);
            Deployment::read(index, entry, presets, report)
        })
        .collect();
    let routing = Routing::take(&mut router, &mut library, report);
    let (providers, targets) =
        providers::pool(deployments, presets, |it| routing.has_fallbacks(it));
    let routes = routing.routes(&targets, report);

    let whole_call = router
        .duration("timeout")
        .or(library.duration("request_timeout"));
    let timeouts = json!({ "reply": whole_call, "first_event": router.duration("stream_timeout") });
    let master_key = general.text("master_key");
    let master_key = master_key
        .map(|key| report.secret(&key, "master", "general_settings.master_key"))
        .or_else(|| report.first_set(&["LITELLM_MASTER_KEY"]));
    let clients = master_key.map(|key| json!({ "default": { "key": key } }));
    // A provider on that port is another LiteLLM, which would still need it.
    let is_on_port = |url: &str| url.contains(&format!(":{PORT}"));
    let is_taken = providers
        .values()
        .any(|it| it["base_url"].as_str().is_some_and(is_on_port));
    let listen = (!is_taken).then(|| format!("127.0.0.1:{PORT}"));

    for section in [root, general, library, router, environment] {
        report.left_over(section, "");
    }
    json!({
        "server": { "listen": listen },
        "timeouts": timeouts,
        "providers": providers,
        "routes": routes,
        "clients": clients,
    })
}

/// As in LiteLLM, an included file adds to lists and replaces anything else.
fn with_includes(file: &Path) -> Result<Table, ConfigError> {
    let mut root = Fields::new("", read_yaml(file)?);
    let included = root.list("include");
    let mut root = root.into_table();
    for name in included.iter().filter_map(Value::as_str) {
        for (section, value) in read_yaml(&file.with_file_name(name))? {
            match (root.get_mut(&section), value) {
                (Some(Value::Array(items)), Value::Array(more)) => items.extend(more),
                (_, value) => _ = root.insert(section, value),
            }
        }
    }
    Ok(root)
}

fn read_yaml(file: &Path) -> Result<Table, ConfigError> {
    let whole = Place::File(file.to_owned());
    let text =
        read_text(file).map_err(|error| whole.clone().error(format!("can't be read: {error}")))?;
    // Python's reader takes the last of two equal keys.
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    match serde_saphyr::from_str_with_options(&text, options) {
        Ok(Value::Object(root)) => Ok(root),
        Ok(_) => Err(whole.error("expected a LiteLLM config, with a `model_list`")),
        // The parser's own words may quote a secret.
        Err(error) => {
            let place = error.location().map_or(whole, |at| Place::Line {
                file: file.to_owned(),
                line: at.line() as usize,
                column: at.column() as usize,
            });
            Err(place.error("not valid YAML; check the indentation and the quotes here"))
        }
    }
}
