//! The model that a request goes to, and what its quirks and rules ask of the request.

use super::FieldChanges;
use super::adjust::selector::{Selector, holds};
use crate::wire::json::{Edits, Json, Text};
use crate::wire::neutral::ReasoningSignature;
use crate::wire::quirks::{Effort, MarkerSupport, ReasoningSwitch, Rule, ThinkingMode};
use crate::wire::{Format, Quirks, ScopedSignatures};

#[derive(Clone, Copy, Debug)]
pub struct Destination<'a> {
    pub format: Format,
    pub model: &'a str,
    pub quirks: &'a Quirks,
    /// What the model's refusals have taught, of this request and of earlier ones.
    pub learned: &'a [Rule],
    /// The most output that may be asked for.
    pub max_output: Option<u64>,
    pub context_window: Option<u64>,
    pub effects: RuleEffects,
    /// The part of the answer that the client already has, which the model is to continue.
    pub answered: Option<&'a str>,
    pub signatures: Option<ScopedSignatures<'a>>,
}

/// What rules say that must be known before a body is written. It is filled in from them when a
/// request is prepared.
#[derive(Clone, Copy, Debug, Default)]
pub struct RuleEffects {
    /// Signed and encrypted reasoning is left out of the history.
    pub omits_signatures: bool,
    /// The request would end in an assistant message, and may not.
    pub omits_prefill: bool,
    /// The model has no prompt caching, so a translation writes no cache marker.
    pub omits_markers: bool,
    pub thinking: Option<ThinkingMode>,
}

impl<'a> Destination<'a> {
    /// A model of which nothing is known but its quirks.
    pub fn new(format: Format, model: &'a str, quirks: &'a Quirks) -> Self {
        Self {
            format,
            model,
            quirks,
            learned: &[],
            max_output: None,
            context_window: None,
            effects: RuleEffects::default(),
            answered: None,
            signatures: None,
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &'a Rule> + use<'a> {
        self.quirks
            .rules
            .0
            .iter()
            .map(|(_, rule)| rule)
            .chain(self.learned)
    }

    /// Fills in `effects` and `max_output` from the rules that fit a client's `body`.
    pub(super) fn under_rules(mut self, body: Json<'_>) -> Self {
        for rule in self.rules() {
            let mut drops = rule
                .drop
                .iter()
                .filter_map(|text| Selector::parse(text, self.format));
            if drops.any(is_cache_marker) && holds(&rule.when, body, self.format) {
                self.effects.omits_markers = true;
            }
            let flags = rule.prefill.or(rule.signatures);
            let has_say = rule.max_output.is_some() || rule.thinking.is_some() || flags.is_some();
            if has_say && holds(&rule.when, body, self.format) {
                let is_prefilled = || self.answered.is_some() || ends_in_prefill(body);
                self.effects.omits_prefill |= rule.prefill == Some(false) && is_prefilled();
                self.effects.omits_signatures |= rule.signatures == Some(false);
                self.effects.thinking = rule.thinking.or(self.effects.thinking);
                self.max_output = rule.max_output.into_iter().chain(self.max_output).min();
            }
        }
        self
    }

    pub fn reasoning_switch(&self) -> ReasoningSwitch {
        match self.effects.thinking {
            Some(ThinkingMode::Level) => ReasoningSwitch::Level,
            Some(ThinkingMode::Budget) => ReasoningSwitch::Format,
            Some(ThinkingMode::None) => ReasoningSwitch::None,
            None => self.quirks.reasoning_switch,
        }
    }

    /// Where a chat or Responses model takes cache markers, which neither format defines.
    pub fn router_markers(&self) -> MarkerSupport {
        let names = |family| self.model.to_ascii_lowercase().contains(family);
        match (self.quirks.cache_control, self.quirks.cache_markers) {
            (Some(stated), _) => stated,
            (None, Some(true)) if names("gemini") => MarkerSupport::System,
            (None, Some(true)) => MarkerSupport::Anywhere,
            (None, _) if names("claude") => MarkerSupport::Anywhere,
            (None, _) => MarkerSupport::None,
        }
    }

    /// A client's header, which is a list with commas, without the values that rules drop.
    pub fn header(&self, name: &str, value: &str, changes: &mut FieldChanges) -> String {
        let drops = self.rules().flat_map(|rule| &rule.drop);
        let drops = drops.filter_map(|text| Selector::parse(text, self.format));
        let drops: Vec<_> = drops.filter(|selector| selector.path == name).collect();
        let is_refused = |text: &str| drops.iter().any(|selector| selector.means_text(text));
        let items = value.split(',').map(str::trim);
        let kept: Vec<_> = items
            .clone()
            .filter(|it| !is_refused(it) && !is_refused(value))
            .collect();
        if kept.len() == items.count() {
            return value.to_owned();
        }
        changes.note_dropped(name);
        changes.note_adjusted(name);
        kept.join(",")
    }

    /// Whether a signature in the provider's format, still escaped, must be kept from it.
    pub fn refuses(&self, signature: &str) -> bool {
        let is_foreign = |signatures: ScopedSignatures<'_>| {
            !signature.is_empty() && signatures.is_foreign(&Text::escaped(signature))
        };
        self.effects.omits_signatures || self.signatures.is_some_and(is_foreign)
    }

    pub fn takes(&self, signature: &ReasoningSignature<'_>) -> bool {
        // One that is still wrapped was damaged on its way back to us.
        let data = signature.data.raw();
        signature.format == self.format
            && !ReasoningSignature::is_wrapped(data)
            && !self.refuses(data)
    }

    /// Names the model in a body that names another.
    pub fn name_model(&self, body: Json<'_>, edits: &mut Edits) {
        if body.get("model").word() != self.model {
            edits.set(body, "model", self.model);
        }
    }

    /// Lowers an object's limit on output to what the model gives.
    pub fn limit_output(&self, object: Json<'_>, name: &str, edits: &mut Edits) {
        if let Some(most) = self.lowered(object.get(name).count()) {
            edits.set(object, name, most);
        }
    }

    /// The lower limit, if `asked` is more output than the model gives.
    pub fn lowered(&self, asked: Option<u64>) -> Option<u64> {
        self.max_output
            .filter(|most| asked.is_some_and(|asked| asked > *most))
    }

    /// Moves a body's `effort` to the nearest level that the model has, in the same letter case.
    pub fn fit_effort(&self, effort: Json<'_>, edits: &mut Edits, changes: &mut FieldChanges) {
        let Some(asked) = Effort::named(effort.word()) else {
            return;
        };
        if let Some(level) = asked
            .nearest(&self.quirks.efforts)
            .filter(|level| *level != asked)
        {
            edits.replace(effort, level.spelled_like(effort.word()));
            changes.note_adjusted("effort");
        }
    }
}

/// Whether a body of any format ends in an assistant message. One that the client has marked for its
/// vendor to continue, as Mistral and Moonshot want, doesn't count.
fn ends_in_prefill(body: Json<'_>) -> bool {
    let messages = body
        .get("messages")
        .or(body.get("contents"))
        .or(body.get("input"));
    messages.items().last().is_some_and(|last| {
        matches!(last.get("role").word(), "assistant" | "model")
            && last.get("prefix").or(last.get("partial")).bool() != Some(true)
    })
}

/// Whether a field is a marker on the prompt's content. A model that refuses those takes none at all.
fn is_cache_marker(field: Selector<'_>) -> bool {
    let is_on_content =
        field.path.ends_with(".content.cache_control") || field.path == "system.cache_control";
    field.value.is_none()
        && (is_on_content || matches!(field.name(), "cachePoint" | "prompt_cache_breakpoint"))
}
