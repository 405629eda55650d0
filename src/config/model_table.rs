//! A model's settings from all their sources: its family, the preset, the provider's list and the user.

use std::fmt;
use std::sync::Arc;

use super::document::{Table, overlay};
use super::families::Family;
use super::model::ModelFile;
use super::reader::read;
use super::{Facts, Glob, Model};

/// Each quirk with the rule that says the same in a family. A rule outranks a quirk, so the rule is
/// switched off when the user sets the quirk.
const QUIRK_RULES: [(&str, &str); 2] = [("reasoning_switch", "thinking"), ("prefill", "prefill")];

/// The settings of the models that match both a pattern of the user's and one of the preset's.
pub struct ModelTable {
    pub own: Glob,
    pub preset: Glob,
    /// What the preset and the user say.
    pub settings: Arc<Model>,
    pub(super) preset_table: Table,
    pub(super) own_table: Table,
}

/// The tables as they were written are left out, since `settings` shows what they say.
impl fmt::Debug for ModelTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelTable")
            .field("own", &self.own)
            .field("preset", &self.preset)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl ModelTable {
    /// The settings for one model. From the weakest, the sources are its family, the preset, what is
    /// `listed` of it, and the user.
    pub(super) fn settings_for(&self, model: &str, families: &[&Family], listed: &Facts) -> Model {
        let family = families.iter().find_map(|family| family.describe(model));
        if family.is_none() && listed.abilities.is_empty() {
            return Model::clone(&self.settings);
        }
        let mut table = family.unwrap_or_default();
        if listed.max_output.is_some() {
            table.remove("max_output");
        }
        overlay(&mut table, &self.preset_table);
        listed.abilities.lay_over(&mut table);
        self.switch_off_outranking_rules(&mut table);
        overlay(&mut table, &self.own_table);
        // Each source was checked alone, except for a cached list that someone has edited.
        let read = read::<ModelFile>(&table.into());
        Model {
            price_source: self.settings.price_source,
            ..read.map_or_else(|_| Model::clone(&self.settings), Model::from)
        }
    }

    fn switch_off_outranking_rules(&self, table: &mut Table) {
        let own = self.own_table.get("quirks");
        for (quirk, rule) in QUIRK_RULES {
            let rules = table.get_mut("quirks").and_then(|it| it.get_mut("rules"));
            if own.is_some_and(|own| own.get(quirk).is_some())
                && let Some(rule) = rules.and_then(|rules| rules.get_mut(rule))
            {
                *rule = false.into();
            }
        }
    }
}
