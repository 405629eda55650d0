//! A provider's `[models]` tables, each with what it inherits.

use std::sync::Arc;

use serde_json::Value;

use super::endpoints::check_served;
use crate::config::document::overlay;
use crate::config::error::{Checked, Under};
use crate::config::provider::{RESOURCE_PREFIX, names_models_in_paths};
use crate::config::reader::read;
use crate::config::schema::{ModelFile, ProviderFile, Table};
use crate::config::{Endpoint, Glob, Model, ModelTable, PriceSource};

/// The settings for each pair of patterns, and for all other models.
///
/// The two layers are matched apart, so that no pattern of the preset's hides one of the user's.
pub(super) fn resolve(
    preset: &Table,
    own: &Table,
    endpoints: &[Endpoint],
) -> Checked<(Vec<ModelTable>, Arc<Model>)> {
    let prefix = if names_models_in_paths(endpoints) {
        RESOURCE_PREFIX
    } else {
        ""
    };
    let preset = Layer::new(preset, prefix);
    let own = Layer::new(own, prefix);
    let table = |in_preset: Glob, in_own: Glob| -> Checked<ModelTable> {
        let preset_table = preset.table_for(&in_preset);
        let own_table = own.table_for(&in_own);
        let mut merged = preset_table.clone();
        overlay(&mut merged, &own_table);
        let file: ModelFile = read(&merged.into())?;
        let price_source = match own_table.contains_key("price") {
            true => PriceSource::Config,
            false => PriceSource::Preset,
        };
        Ok(ModelTable {
            own: in_own,
            preset: in_preset,
            settings: Arc::new(Model {
                price_source,
                ..file.into()
            }),
            preset_table,
            own_table,
        })
    };
    let mut tables = Vec::new();
    for own in own.patterns() {
        for preset in if own.is_exact() {
            vec![own.clone()]
        } else {
            preset.patterns()
        } {
            tables.push(table(preset, own.clone()).under("models")?);
        }
    }
    Ok((tables, table(any(), any())?.settings))
}

pub(super) fn check_formats(own: &ProviderFile, endpoints: &[Endpoint]) -> Checked<()> {
    let served: Vec<_> = endpoints.iter().map(|endpoint| endpoint.format).collect();
    own.models.iter().try_for_each(|(name, model)| {
        let checked = model
            .format
            .map_or(Ok(()), |format| check_served(format, &served));
        checked.under("format").under(name.as_str())
    })
}

/// What a preset, or a user's table, says of models.
struct Layer<'a> {
    quirks: Table,
    /// The `models` tables, from the least specific.
    tables: Vec<(Glob, &'a Table)>,
}

impl<'a> Layer<'a> {
    /// Patterns lose `prefix`, as the names that they are matched against do.
    fn new(layer: &'a Table, prefix: &str) -> Self {
        let models = layer
            .get("models")
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        let mut tables: Vec<_> = models
            .filter_map(|(names, table)| Some((names, table.as_object()?)))
            .flat_map(|(names, table)| {
                let names = names.split('|').map(str::trim);
                let names = names.map(move |name| name.strip_prefix(prefix).unwrap_or(name));
                names.map(move |name| (name.to_owned().into(), table))
            })
            .collect();
        tables.sort_by_key(|(glob, _): &(Glob, _)| std::cmp::Reverse(glob.rank()));
        let quirks = layer
            .get("quirks")
            .map(|all| ("quirks".to_owned(), all.clone()));
        Self {
            quirks: quirks.into_iter().collect(),
            tables,
        }
    }

    /// The layer's patterns, from the most specific down to `*`.
    fn patterns(&self) -> Vec<Glob> {
        let mut all: Vec<_> = self
            .tables
            .iter()
            .map(|(glob, _)| glob.clone())
            .chain([any()])
            .collect();
        all.sort_by(|a, b| (a.rank(), &a.0).cmp(&(b.rank(), &b.0)));
        all.dedup();
        all
    }

    fn table_for(&self, pattern: &Glob) -> Table {
        let mut merged = self.quirks.clone();
        // A glob that matches a pattern's own text matches every name that the pattern does.
        for (_, table) in self
            .tables
            .iter()
            .filter(|(glob, _)| glob.matches(&pattern.0))
        {
            overlay(&mut merged, table);
        }
        merged
    }
}

fn any() -> Glob {
    Glob("*".into())
}
