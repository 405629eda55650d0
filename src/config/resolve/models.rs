//! A provider's `[models]` tables, each with what it inherits.

use std::sync::Arc;

use serde_json::Value;

use super::endpoints::check_served;
use crate::config::document::overlay;
use crate::config::error::{Checked, Under};
use crate::config::reader::read;
use crate::config::schema::{ModelFile, ProviderFile, Table};
use crate::config::{Endpoint, Glob, Model};

type Patterns = Vec<(Glob, Arc<Model>)>;

/// Each pattern's settings, and those of all other models. A later layer overrides an earlier one.
pub(super) fn resolve(layers: [&Table; 2]) -> Checked<(Patterns, Arc<Model>)> {
    let mut patterns: Vec<Glob> =
        layers.into_iter().flat_map(tables).map(|(glob, _)| glob).collect();
    patterns.sort_by(|a, b| (a.rank(), &a.0).cmp(&(b.rank(), &b.0)));
    patterns.dedup();
    let layers = layers.map(|layer| (layer.get("quirks"), tables(layer)));

    let model = |pattern: Option<&Glob>| {
        let mut merged = Table::new();
        for (quirks, tables) in &layers {
            overlay(
                &mut merged,
                &quirks.map(|all| ("quirks".to_owned(), all.clone())).into_iter().collect(),
            );
            // A glob that matches a pattern's own text matches every name that the pattern does.
            let covers = |glob: &Glob| pattern.is_some_and(|pattern| glob.matches(&pattern.0));
            for (_, table) in tables.iter().filter(|(glob, _)| covers(glob)) {
                overlay(&mut merged, table);
            }
        }
        read(&merged.into()).map(|file: ModelFile| Arc::new(file.into()))
    };
    let models = patterns.into_iter().map(|glob| model(Some(&glob)).map(|model| (glob, model)));
    Ok((models.collect::<Checked<_>>().under("models")?, model(None)?))
}

pub(super) fn check_formats(own: &ProviderFile, endpoints: &[Endpoint]) -> Checked<()> {
    let served: Vec<_> = endpoints.iter().map(|endpoint| endpoint.format).collect();
    own.models.iter().try_for_each(|(name, model)| {
        let checked = model.format.map_or(Ok(()), |format| check_served(format, &served));
        checked.under("format").under(name.as_str())
    })
}

/// One layer's tables, from the least specific.
fn tables(layer: &Table) -> Vec<(Glob, &Table)> {
    let models = layer.get("models").and_then(Value::as_object).into_iter().flatten();
    let mut tables: Vec<_> = models
        .filter_map(|(name, table)| Some((Glob(name.trim().into()), table.as_object()?)))
        .collect();
    tables.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.rank()));
    tables
}

impl From<ModelFile> for Model {
    fn from(file: ModelFile) -> Self {
        let ModelFile { format, context_window, max_output, price, limits, key_limits, quirks } =
            file;
        Self { format, context_window, max_output, price, limits, key_limits, quirks }
    }
}
