//! Finds the data folder and the running gateway, for commands that need no provider.
//!
//! These commands matter most when something is wrong, so a mistake elsewhere in the config doesn't
//! stop them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::{CommandResult, warn};
use crate::config::{
    Admin, Config, ConfigError, DEFAULT_FILE, Env, Source, default_data_dir, read_text,
};
use crate::server::new_process;
use crate::sharing::{AdminAccess, Link, ProcessRequest, RunFolder};

/// A config must have a provider. This one is never called.
const ANY_PROVIDER: &str = "providers.unused.base_url = 'http://unused.invalid'";
/// How like `data_dir` a word must be to count as a slip for it, from 0 to 1.
const LIKENESS: f64 = 0.7;

pub struct Located {
    pub data_dir: PathBuf,
    pub admin: Admin,
    /// `None` if there is none, or it has a mistake.
    pub config: Option<Config>,
    has_mistake: bool,
}

/// Fails if the config has any mistake.
pub fn strictly(source: Source) -> Result<Located, ConfigError> {
    match without_secrets(source.clone()).load() {
        Ok(config) => Ok(Located {
            data_dir: config.server.data_dir.clone(),
            admin: config.admin.clone(),
            config: Some(config),
            has_mistake: false,
        }),
        // The providers' keys may well be in the environment of another terminal.
        Err(ConfigError::NothingConfigured { .. }) => Ok(Located::by_default(&source.dir)),
        Err(error) => Err(error),
    }
}

/// Only warns of a mistake in the config, unless that leaves `data_dir` in doubt.
pub fn leniently(source: Source) -> CommandResult<Located> {
    source.listen_address()?;
    source.admin_address()?;
    strictly(source.clone()).or_else(|error| {
        let Some(located) = salvage(source) else {
            return Err(error.into());
        };
        warn(format_args!(
            "{error}. Going on with the data_dir {}",
            located.data_dir.display()
        ));
        Ok(Located {
            has_mistake: true,
            ..located
        })
    })
}

impl Located {
    fn by_default(dir: &Path) -> Self {
        let data_dir = default_data_dir(dir);
        Self {
            data_dir,
            admin: Admin::default(),
            config: None,
            has_mistake: false,
        }
    }

    /// The admin listener's settings. A running gateway still has those of its last good config.
    pub fn admin_in_use(self) -> Admin {
        let asked = self
            .has_mistake
            .then(|| ask_admin_access(&self.data_dir).ok())
            .flatten();
        match asked {
            Some(access) => Admin {
                listen: access.address,
                token: access.token.map(Into::into),
            },
            None => self.admin,
        }
    }
}

pub fn ask_admin_access(data_dir: &Path) -> CommandResult<AdminAccess> {
    let folder = RunFolder::open(data_dir)?;
    folder.lock()?;
    let running = new_process::leader(&folder, data_dir)?.ok_or("no gateway runs")?;
    Ok(running
        .ask(ProcessRequest::AdminAccess)?
        .receive(Link::PATIENCE)?)
}

fn without_secrets(source: Source) -> Source {
    // A public address lacks keys until `keys create` has made one.
    Source {
        skip_secrets: true,
        keys_were_made: Some(|_| true),
        ..source
    }
}

/// Reads `data_dir` and the admin settings from a config that doesn't load as a whole.
fn salvage(source: Source) -> Option<Located> {
    let path = source
        .dir
        .join(source.file.as_deref().unwrap_or(Path::new(DEFAULT_FILE)));
    let text = match read_text(&path) {
        // The mistake is in the environment, which can't set `data_dir`.
        Err(error) if error.kind() == ErrorKind::NotFound && source.file.is_none() => {
            return (!path.is_symlink()).then(|| Located::by_default(&source.dir));
        }
        text => text.ok()?,
    };
    let dir = path.parent()?;
    let setting = |name| resolve(&text, name, dir, &source.env);
    let data_dir = match setting("data_dir") {
        Some(config) => config.server.data_dir,
        None if mentions_data_dir(&text) => return None,
        None => default_data_dir(dir),
    };
    let admin = Admin {
        listen: setting("admin_listen").and_then(|config| config.admin.listen),
        token: setting("admin_token").and_then(|config| config.admin.token),
    };
    Some(Located {
        data_dir,
        admin,
        config: None,
        has_mistake: true,
    })
}

/// A config with only the setting `name` of `text`'s `[server]`, if that much can be read.
fn resolve(text: &str, name: &str, dir: &Path, env: &Env) -> Option<Config> {
    let (root, _mistakes) = DeTable::parse_recoverable(text);
    let value = root.get_ref().get("server")?.get_ref().get(name)?;
    // As written, so that a value which the parser had to guess at is refused.
    let alone = format!(
        "{ANY_PROVIDER}\nserver.{name} = {}",
        text.get(value.span())?
    );
    let source = Source {
        dir: dir.to_owned(),
        env: env.clone(),
        ..Source::default()
    };
    without_secrets(source).load_toml(&alone).ok()
}

fn mentions_data_dir(text: &str) -> bool {
    let settings = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let is_separator = |c: char| !c.is_alphanumeric() && !"_-".contains(c);
    let mut words = settings.flat_map(|line| line.split(is_separator));
    words.any(|it| {
        strsim::normalized_damerau_levenshtein(&it.to_lowercase(), "data_dir") >= LIKENESS
    })
}
