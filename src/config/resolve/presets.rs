//! The providers that keyweir knows by name.

use std::path::Path;

use crate::config::document::Document;
use crate::config::error::{Checked, ConfigError, Problem};
use crate::config::reader::read;
use crate::config::schema::Table;

/// Each is a `[providers]` table that the user's own is laid over.
pub(in crate::config) struct Presets(Table);

impl Presets {
    pub fn built_in() -> Result<Self, ConfigError> {
        let text = include_str!("../../../conf/presets.toml");
        let document = Document::parse(Path::new("presets.toml"), text)?;
        read(&document.tree()).map(Self).map_err(|problem| document.locate(&problem))
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_ok()
    }

    pub fn get(&self, name: &str) -> Checked<&Table> {
        let preset = self.0.get(&name.trim().to_lowercase()).and_then(|table| table.as_object());
        preset.ok_or_else(|| Problem::unknown("preset", name, &self.names()))
    }
}
