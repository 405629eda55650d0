//! Loads a config from its file, or else from the environment.

use std::path::Path;

use serde_json::Value;

use super::context::{CLIENT_KEY, Context};
use super::document::Document;
use super::environment::{Environment, left_out_by_file};
use super::error::{ConfigError, Place};
use super::resolve::{self, Presets};
use super::{Config, Inputs, Source, writer};

pub const DEFAULT_FILE: &str = "keyweir.toml";
/// Kubernetes signals a pod before it has stopped sending it connections.
const KUBERNETES_DRAIN_DELAY: &str = "5s";

impl Source {
    pub fn load(&self) -> Result<Config, ConfigError> {
        let default = Path::new(DEFAULT_FILE);
        // A dangling link counts as a file, so that it is reported and not passed over.
        let found = self
            .dir
            .join(default)
            .symlink_metadata()
            .is_ok()
            .then_some(default);
        self.load_from(self.file.as_deref().or(found), &mut Inputs::default())
    }

    /// Loads TOML text in place of a file. No `.env` is read.
    pub fn load_toml(&self, text: &str) -> Result<Config, ConfigError> {
        let mut inputs = Inputs::default();
        self.resolve_toml(
            Path::new(DEFAULT_FILE),
            text,
            Context::new(&self.dir, &self.env, &mut inputs),
        )
    }

    /// Loads `file`, or else the environment. `inputs` gets what was read, also after an error.
    pub(super) fn load_from(
        &self,
        file: Option<&Path>,
        inputs: &mut Inputs,
    ) -> Result<Config, ConfigError> {
        let config = match file {
            Some(file) => self.load_file(file, inputs),
            None => self.load_environment(inputs),
        }?;
        Ok(Config {
            file: file.map(Path::to_owned),
            inputs: inputs.clone(),
            ..config
        })
    }

    fn load_file(&self, file: &Path, inputs: &mut Inputs) -> Result<Config, ConfigError> {
        let path = self.dir.join(file);
        let text = inputs.read(&path).map_err(|error| {
            Place::File(file.to_owned()).error(format!("can't be read: {error}"))
        })?;
        let mut context = Context::new(path.parent().unwrap_or(&self.dir), &self.env, inputs);
        context.read_dotenv()?;
        self.resolve_toml(file, &text, context)
    }

    fn resolve_toml(
        &self,
        file: &Path,
        text: &str,
        context: Context<'_>,
    ) -> Result<Config, ConfigError> {
        let document = Document::parse(file, text)?;
        let has_client_key = context.variables().contains_key(CLIENT_KEY);
        let presets = Presets::built_in()?;
        let tree = self.with_platform_defaults(document.tree());
        let left_out = left_out_by_file(&tree, context.variables(), &presets);
        let locate = |problem| document.locate(&problem);
        let mut config = resolve::config(&tree, self, &presets, context, locate)?;
        config.warnings.extend(left_out);
        if has_client_key && !config.needs_key() {
            config.warnings.push(format!(
                "{CLIENT_KEY} is not read when there is a config file, so callers need no key; \
                 to require it, add [clients.default] with key = \"env:{CLIENT_KEY}\""
            ));
        }
        Ok(config)
    }

    /// The text of a config file that says what the environment and the flags say, with no secret
    /// in it; and the warnings about them.
    pub fn describe_environment(&self) -> Result<(String, Vec<String>), ConfigError> {
        let (mut tree, config) = self.resolve_environment(&mut Inputs::default())?;
        tree["server"]["listen"] = self.listen.clone().into();
        tree["server"]["admin_listen"] = self.admin_listen.clone().into();
        let catch_all = config.routes.iter().find(|route| &*route.name.0 == "*");
        if let Some(route) = catch_all.filter(|_| self.model.is_some()) {
            let targets = route.targets.iter();
            let named = targets.map(|it| format!("{}/{}", it.provider.name, it.model));
            tree["routes"]["*"] = named.collect();
        }
        let heading = [
            "Written by `keyweir init`, from the environment and .env.",
            "Only the variables that this file names are read now, so add new keys here too.",
            "`keyweir check` shows what it sets up, and docs/configuration.md has every setting.",
        ];
        let text = writer::write(&heading.map(str::to_owned), &tree);
        Ok((text, config.warnings))
    }

    fn resolve_environment(&self, inputs: &mut Inputs) -> Result<(Value, Config), ConfigError> {
        let mut context = Context::new(&self.dir, &self.env, inputs);
        context.read_dotenv()?;
        let presets = Presets::built_in()?;
        let environment = Environment::read(&mut context, &presets)?;
        let tree = self.with_platform_defaults(environment.tree());
        let locate = |problem| environment.locate(&problem);
        let config = resolve::config(&tree, self, &presets, context, locate)?;
        Ok((environment.tree(), config))
    }

    fn with_platform_defaults(&self, mut tree: Value) -> Value {
        let is_a_table = tree.get("timeouts").is_none_or(Value::is_object);
        if is_a_table && self.env.contains_key("KUBERNETES_SERVICE_HOST") {
            let delay = &mut tree["timeouts"]["drain_delay"];
            if delay.is_null() {
                *delay = KUBERNETES_DRAIN_DELAY.into();
            }
        }
        tree
    }

    fn load_environment(&self, inputs: &mut Inputs) -> Result<Config, ConfigError> {
        // The file can only have been made since the start. Reading it adds it to the watched files.
        let has_file = inputs.read(&self.dir.join(DEFAULT_FILE)).is_ok();
        let (_, mut config) = self.resolve_environment(inputs)?;
        config.warnings.extend(has_file.then(|| {
            format!("{DEFAULT_FILE} is new, and isn't read until `keyweir serve --upgrade`")
        }));
        Ok(config)
    }
}

impl Config {
    /// Loads TOML text, with no variables and no flags.
    #[cfg(any(test, feature = "internals"))]
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Source::default().load_toml(text)
    }
}
