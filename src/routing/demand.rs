//! What routing knows of a request, and what it may cost on a target.

use std::sync::Arc;

use super::plan::Target;
use crate::classify::CACHEABLE;
use crate::config::Class;
use crate::limits::from_usd;
use crate::wire::{Prompt, Usage};

/// The output that is budgeted for when neither the request nor the model's settings bound it.
const UNBOUNDED_OUTPUT: u64 = 32_768;
/// The length of an answer, where targets are compared by cost.
const USUAL_OUTPUT: u64 = 500;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    pub client: Arc<str>,
    pub class: Class,
    /// The gateway has other clients, for whom room is kept.
    pub has_rivals: bool,
    pub is_stream: bool,
    /// How many answers it asks for, if it says.
    pub choices: Option<u64>,
    /// An estimate.
    pub input_tokens: u64,
    /// What must fit a target. `None` for a call such as a batch of embeddings.
    pub prompt: Option<Prompt>,
    pub max_output: Option<u64>,
    /// The most that its recordings, images or speech may use. Only budgets reserve for it.
    pub media: Usage,
    pub body_bytes: usize,
    /// A hash that is the same for each turn of a conversation.
    pub conversation: Option<u64>,
    /// The fingerprint of the key that issued the reasoning state in its history.
    pub prefer_key: Option<u64>,
}

impl Demand {
    /// A bound on output holds for each of the answers that a request asks for.
    pub fn for_all_choices(&self, output: u64) -> u64 {
        output.saturating_mul(self.choices.unwrap_or(1).max(1))
    }

    /// A call's usage, given its tokens of text.
    fn with_media(&self, input: u64, output: u64) -> Usage {
        Usage {
            input: input.saturating_add(self.media.input),
            output: output.saturating_add(self.media.output),
            ..self.media
        }
    }

    /// Its conversation, if the prompt is long enough for a provider to cache.
    pub(super) fn cached_conversation(&self) -> Option<u64> {
        self.conversation.filter(|_| self.input_tokens >= CACHEABLE)
    }
}

impl Target {
    /// What a call costs if it writes all that it may, and its prompt is a quarter above the
    /// estimate. In billionths of a dollar.
    pub fn worst_cost(&self, demand: &Demand) -> Option<u64> {
        let price = self.settings.price.as_ref()?;
        let bounds = demand
            .max_output
            .into_iter()
            .chain(self.settings.max_output);
        let input = demand
            .input_tokens
            .saturating_add(demand.input_tokens.div_ceil(4));
        let output = demand.for_all_choices(bounds.min().unwrap_or(UNBOUNDED_OUTPUT));
        let plain = demand.with_media(input, output);
        let cached = Usage {
            cache_write: input,
            ..plain
        };
        Some(from_usd(price.cost(plain).max(price.cost(cached))))
    }

    /// What a call with an answer of the usual length costs, in dollars.
    pub(super) fn expected_cost(&self, demand: &Demand) -> Option<f64> {
        let counted = demand.prompt.map(|it| self.settings.estimator.tokens(&it));
        let output = demand
            .max_output
            .map_or(USUAL_OUTPUT, |most| most.min(USUAL_OUTPUT));
        let input = counted.unwrap_or(demand.input_tokens);
        let usage = demand.with_media(input, demand.for_all_choices(output));
        Some(self.settings.price.as_ref()?.cost(usage))
    }
}
