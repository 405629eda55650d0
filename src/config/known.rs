//! What is found out about a provider's models while keyweir runs, and what that adds up to.
//!
//! This is the one part of a config that changes. A reload hands it on.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::{Abilities, LearnedRule, LearnedRules, Model, Price, PriceData, PriceSource};
use crate::wire::TokenEstimator;

/// Clients choose model names, so those of which nothing was learned give way beyond this many.
const MOST_MODELS: usize = 4096;
/// A server may be restarted with a larger window, and a router's next backend may have one.
const WINDOW_MEMORY: Duration = Duration::from_secs(3600);

/// What one source says of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
    pub price: Option<Price>,
    pub tools: Option<bool>,
    pub vision: Option<bool>,
    #[serde(skip_serializing_if = "Abilities::is_empty")]
    pub abilities: Abilities,
}

/// What one source says of a provider's models, by name.
pub type Listing = BTreeMap<Arc<str>, Facts>;

#[derive(Clone, Copy)]
pub enum Informant {
    Provider,
    Catalog,
}

#[derive(Debug, Default)]
pub struct Known {
    state: RwLock<KnownModels>,
    /// Set once the price data has been loaded, or found not to be needed.
    has_price_data: SetOnce<()>,
}

#[derive(Clone, Debug, Default)]
struct KnownModels {
    discovered: Arc<Listing>,
    catalog: Arc<Listing>,
    price_data: Option<Arc<PriceData>>,
    models: HashMap<Arc<str>, KnownModel>,
    /// Some model's `has_changed_rules` is set.
    has_changed_rules: bool,
}

#[derive(Clone, Debug)]
struct KnownModel {
    estimator: Arc<TokenEstimator>,
    /// The window that an error stated, and until when that is believed.
    window: Option<(u64, SystemTime)>,
    rules: LearnedRules,
    has_changed_rules: bool,
    /// All sources together. `None` after one has changed.
    settings: Option<Arc<Model>>,
}

impl Known {
    /// The models that the provider lists.
    pub fn discovered(&self) -> Arc<Listing> {
        self.state.read().discovered.clone()
    }

    pub fn set_listing(&self, from: Informant, listing: Listing) {
        let mut state = self.state.write();
        match from {
            Informant::Provider => state.discovered = Arc::new(listing),
            Informant::Catalog => state.catalog = Arc::new(listing),
        }
        state.unsettle();
    }

    pub fn price_data(&self) -> Option<Arc<PriceData>> {
        self.state.read().price_data.clone()
    }

    /// Also to be called when the prices of the same data have changed.
    pub fn set_price_data(&self, data: Option<Arc<PriceData>>) {
        let mut state = self.state.write();
        state.price_data = data;
        state.unsettle();
        _ = self.has_price_data.set(());
    }

    pub(super) fn has_price_data(&self) -> &SetOnce<()> {
        &self.has_price_data
    }

    /// An error has stated a model's window.
    pub fn learn_window(&self, model: &Arc<str>, tokens: u64, now: SystemTime) {
        let mut state = self.state.write();
        let entry = state.entry(model);
        entry.window = Some((tokens, now + WINDOW_MEMORY));
        entry.settings = None;
    }

    /// A model has taken more than the window that it was thought to have.
    pub fn doubt_window(&self, model: &str) {
        if let Some(entry) = self.state.write().models.get_mut(model) {
            entry.forget_window_if(|_| true);
        }
    }

    /// A request has succeeded with this rule, after it was refused without.
    pub fn learn_rule(&self, learned: LearnedRule) {
        let model = learned.model.clone();
        self.state
            .write()
            .change_rules(&model, |rules| rules.learn(learned));
    }

    /// Every model's rules, by model, and then in the order in which they are applied.
    pub fn learned_rules(&self) -> Vec<LearnedRule> {
        let state = self.state.read();
        let mut rules: Vec<_> = state
            .models
            .values()
            .flat_map(|entry| entry.rules.active().to_vec())
            .collect();
        rules.sort_by(|a, b| a.model.cmp(&b.model));
        rules
    }

    /// Forgets the rules of one model, or of all.
    pub fn forget_rules(&self, model: Option<&str>) {
        let mut state = self.state.write();
        let names = state
            .models
            .keys()
            .filter(|name| model.is_none_or(|model| ***name == *model));
        for name in names.cloned().collect::<Vec<_>>() {
            state.change_rules(&name, LearnedRules::clear);
        }
    }

    pub fn rules_of(&self, model: &str) -> LearnedRules {
        let state = self.state.read();
        state
            .models
            .get(model)
            .map(|entry| entry.rules.clone())
            .unwrap_or_default()
    }

    /// Adds what another process has learned of a model, and what was cleared there.
    pub fn merge_rules(&self, model: &Arc<str>, other: &LearnedRules, now: SystemTime) {
        let mut other = other.clone();
        other.expire(now);
        if !other.is_empty() {
            self.state
                .write()
                .change_rules(model, |rules| rules.merge(&other));
        }
    }

    /// The models whose rules were learned, merged or cleared since the last call.
    pub fn take_changed_rules(&self) -> Vec<Arc<str>> {
        if !self.state.read().has_changed_rules {
            return Vec::new();
        }
        let mut state = self.state.write();
        state.has_changed_rules = false;
        let changed = state.models.iter_mut().filter_map(|(model, entry)| {
            std::mem::take(&mut entry.has_changed_rules).then(|| model.clone())
        });
        changed.collect()
    }

    /// Forgets the windows and the rules whose time is up.
    pub fn forget_old(&self, now: SystemTime) {
        for entry in self.state.write().models.values_mut() {
            entry.forget_window_if(|until| until <= now);
            if entry.rules.expire(now) {
                entry.settings = None;
            }
        }
    }

    /// The catalog and the price data are kept too, until the new config's have been read.
    pub(super) fn inherit(&self, old: &Self) {
        let mut state = old.state.read().clone();
        state.unsettle();
        if state.price_data.is_some() {
            _ = self.has_price_data.set(());
        }
        *self.state.write() = state;
    }

    /// A model's settings, with the gaps in those that are `configured` filled: from errors, else
    /// from the provider's list, else from the catalog, else from the price data.
    pub(super) fn settings(
        &self,
        model: &Arc<str>,
        configured: impl FnOnce(&Facts) -> Model,
    ) -> Arc<Model> {
        let settled = self
            .state
            .read()
            .models
            .get(model)
            .and_then(|entry| entry.settings.clone());
        settled.unwrap_or_else(|| self.state.write().settle(model, configured))
    }
}

impl KnownModels {
    fn settle(&mut self, model: &Arc<str>, configured: impl FnOnce(&Facts) -> Model) -> Arc<Model> {
        let found = [find(&self.discovered, model), find(&self.catalog, model)];
        // A catalog describes a model, and not how this provider wants to be asked.
        let listed = Facts {
            max_output: found.iter().flatten().find_map(|facts| facts.max_output),
            ..found[0].clone().unwrap_or_default()
        };
        let mut settings = configured(&listed);
        if settings.price.is_none()
            && let Some((price, source)) = self.find_price(model, &settings, &found)
        {
            settings.price = Some(price);
            settings.price_source = source;
        }
        let entry = self.entry(model);
        settings.estimator = entry.estimator.clone();
        settings.learned = entry
            .rules
            .active()
            .iter()
            .map(|learned| learned.rule.clone())
            .collect();
        let learned = entry.window.map(|(tokens, _)| tokens);
        settings.context_window = settings.context_window.or(learned);
        for facts in found.into_iter().flatten() {
            settings.context_window = settings.context_window.or(facts.context_window);
            settings.max_output = settings.max_output.or(facts.max_output);
            settings.tools = settings.tools.or(facts.tools);
            settings.vision = settings.vision.or(facts.vision);
        }
        entry.settings.insert(Arc::new(settings)).clone()
    }

    /// `found` is what the provider's list and the catalog say.
    fn find_price(
        &self,
        model: &str,
        settings: &Model,
        found: &[Option<Facts>; 2],
    ) -> Option<(Price, PriceSource)> {
        let from_data = || {
            let priced_as = settings.priced_as.as_ref()?;
            self.price_data.as_ref()?.find(priced_as, model)
        };
        let mut listed = found.iter().zip([PriceSource::List, PriceSource::Catalog]);
        let listed =
            listed.find_map(|(facts, source)| Some((facts.as_ref()?.price.clone()?, source)));
        let Some((mut price, source)) = listed else {
            return from_data();
        };
        // Lists give few rates. Where the data agrees with those, it has the others too.
        if let Some((fuller, _)) = from_data() {
            price.complete_from(fuller);
        }
        Some((price, source))
    }

    fn change_rules(&mut self, model: &Arc<str>, change: impl FnOnce(&mut LearnedRules)) {
        let entry = self.entry(model);
        let before = entry.rules.clone();
        change(&mut entry.rules);
        if entry.rules != before {
            entry.settings = None;
            entry.has_changed_rules = true;
            self.has_changed_rules = true;
        }
    }

    fn unsettle(&mut self) {
        self.models
            .values_mut()
            .for_each(|entry| entry.settings = None);
    }

    fn entry(&mut self, model: &Arc<str>) -> &mut KnownModel {
        if self.models.len() >= MOST_MODELS && !self.models.contains_key(model) {
            self.models.retain(|_, entry| {
                entry.window.is_some() || !entry.rules.is_empty() || entry.estimator.is_corrected()
            });
            if self.models.len() > MOST_MODELS / 2 {
                self.models.clear();
            }
        }
        let new = || KnownModel {
            estimator: Arc::new(TokenEstimator::new(model)),
            window: None,
            rules: LearnedRules::default(),
            has_changed_rules: false,
            settings: None,
        };
        self.models.entry(model.clone()).or_insert_with(new)
    }
}

impl KnownModel {
    fn forget_window_if(&mut self, is_over: impl Fn(SystemTime) -> bool) {
        if self.window.take_if(|(_, until)| is_over(*until)).is_some() {
            self.settings = None;
        }
    }
}

/// The most specific entry for a model: its own, else that of its name without a date or a tag,
/// else that of its latest dated version. `gpt-4` says nothing of `gpt-4-turbo`.
fn find(listing: &Listing, model: &str) -> Option<Facts> {
    if let Some(facts) = listing.get(model) {
        return Some(facts.clone());
    }
    if let Some((untagged, _)) = model.rsplit_once(':') {
        // A tag such as `:free` changes the price.
        return listing.get(untagged).map(|facts| Facts {
            price: None,
            ..facts.clone()
        });
    }
    let stem = undated(model);
    let versions = || {
        let from_stem = listing.range(Arc::from(stem)..);
        let alike = from_stem.take_while(|(name, _)| name.starts_with(stem));
        alike
            .filter(|(name, _)| undated(name) == stem)
            .last()
            .map(|(_, facts)| facts)
    };
    listing.get(stem).or_else(versions).cloned()
}

/// A name without its `-2025-04-14`, `-20250929`, `@20250929`, `-0613` or `-latest`.
fn undated(model: &str) -> &str {
    let shaped = |tail: &str, shape: &str| {
        let fits = |(byte, wanted): (u8, u8)| match wanted {
            b'0' => byte.is_ascii_digit(),
            _ => byte == wanted,
        };
        tail.bytes().zip(shape.bytes()).all(fits)
    };
    let shapes = [
        "-0000-00-00",
        "-00000000",
        "@00000000",
        "-0000",
        "-000",
        "-latest",
    ];
    let stem = shapes.into_iter().find_map(|shape| {
        let (stem, tail) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
        shaped(tail, shape).then_some(stem)
    });
    stem.unwrap_or(model)
}
