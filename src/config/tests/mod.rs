//! The loader as a user meets it: text and files in, a config or an error out.

mod environment;
mod errors;
mod families;
mod known;
mod litellm;
mod manual;
mod presets;
mod reloads;
mod settings;

use std::fs;

use secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;

const LOCAL: &str = "[providers.local]\nbase_url = 'http://127.0.0.1:1'\n";

/// An empty working directory, and a source that reads it.
struct Folder {
    dir: TempDir,
    source: Source,
}

impl Folder {
    fn new(env: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let env = env
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let source = Source {
            env,
            dir: dir.path().to_owned(),
            ..Source::default()
        };
        Self { dir, source }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn load(&self) -> Config {
        self.source.load().unwrap()
    }

    fn error(&self) -> String {
        self.source.load().unwrap_err().to_string()
    }
}

fn load(text: &str) -> Config {
    Config::from_toml(text).unwrap()
}

/// The first provider's secrets.
fn secrets(config: &Config) -> Vec<&str> {
    let keys = config.providers[0].keys.iter();
    keys.filter_map(|key| Some(key.secret.as_ref()?.expose_secret()))
        .collect()
}

fn key_names(config: &Config) -> Vec<&str> {
    config.providers[0]
        .keys
        .iter()
        .map(|key| &*key.name)
        .collect()
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
