//! What a call's usage comes to at a price.

use super::price::Price;
use crate::wire::{Billing, Usage};

/// No call uses this many. The cap keeps one absurd reply from swamping every sum that it is in.
pub const MOST_TOKENS: u64 = u32::MAX as u64;
/// Anthropic bills a write to its one-hour cache at twice the rate of input.
const HOUR_CACHE_FACTOR: f64 = 2.0;
const MILLION: f64 = 1e6;
const MILLIS_PER_MINUTE: f64 = 60_000.0;

impl Price {
    /// US dollars, at the rates for the call's service tier and the length of its prompt.
    pub fn cost(&self, usage: Usage) -> f64 {
        let rates = Rates::new(self, &usage);
        let per_million = input_cost(&usage, &rates) + output_cost(&usage, &rates);
        per_million / MILLION + unit_cost(&usage.billing, &rates)
    }
}

/// The tables of a price that apply to a call, from the most specific.
struct Rates<'p>([&'p Price; 4]);

/// Picks one of a price's optional rates.
type RateOf = fn(&Price) -> Option<f64>;

impl<'p> Rates<'p> {
    fn new(price: &'p Price, usage: &Usage) -> Self {
        let tier = usage.billing.tier;
        let of_tier = tier.and_then(|tier| price.service_tier.get(&tier));
        let of_tier = of_tier.unwrap_or(price);
        Self([
            of_tier.for_prompt(usage.input),
            of_tier,
            price.for_prompt(usage.input),
            price,
        ])
    }

    /// A tier that leaves out the rate for a kind of token has it in the same proportion to `text`,
    /// the rate of plain input or output, as the table that states it.
    fn of_tokens(&self, rate: RateOf, text: fn(&Price) -> f64) -> Option<f64> {
        let stated = self
            .0
            .iter()
            .find_map(|table| Some((rate(table)?, text(table))));
        stated.map(|(rate, beside)| match beside > 0.0 {
            true => rate * (text(self.0[0]) / beside),
            false => rate,
        })
    }

    fn of_unit(&self, rate: RateOf) -> f64 {
        self.0.into_iter().find_map(rate).unwrap_or(0.0)
    }
}

/// In millionths of a dollar.
fn input_cost(usage: &Usage, rates: &Rates<'_>) -> f64 {
    let billing = &usage.billing;
    let rate = |rate: RateOf| rates.of_tokens(rate, |price| price.input);
    let input = rates.0[0].input;
    let cache_read = rate(|price| price.cache_read).unwrap_or(input);
    let cache_write = rate(|price| price.cache_write).unwrap_or(input);
    let for_an_hour = rate(|price| price.cache_write_1h).unwrap_or(input * HOUR_CACHE_FACTOR);
    let cached_audio = rate(|price| price.audio_cache_read).unwrap_or(cache_read);
    let audio = rate(|price| price.audio_input).unwrap_or(input);
    let image = rate(|price| price.image_input).unwrap_or(input);
    let uncached_audio = billing.audio_input.saturating_sub(billing.cached_audio);
    let uncached_parts = [(uncached_audio, audio), (billing.image_input, image)];
    let read_parts = [(billing.cached_audio, cached_audio)];
    let written_parts = [(billing.cache_write_1h, for_an_hour)];
    token_cost(usage.uncached(), input, &uncached_parts)
        + token_cost(usage.cached, cache_read, &read_parts)
        + token_cost(usage.cache_write, cache_write, &written_parts)
}

/// In millionths of a dollar. The output includes the reasoning.
fn output_cost(usage: &Usage, rates: &Rates<'_>) -> f64 {
    let output = rates.0[0].output;
    let rate = |rate: RateOf| {
        rates
            .of_tokens(rate, |price| price.output)
            .unwrap_or(output)
    };
    let parts = [
        (usage.billing.audio_output, rate(|price| price.audio_output)),
        (usage.billing.image_output, rate(|price| price.image_output)),
    ];
    token_cost(usage.output, output, &parts)
}

/// What `tokens` cost at `rate`, apart from the `parts` of them that have a rate of their own.
fn token_cost(tokens: u64, rate: f64, parts: &[(u32, f64)]) -> f64 {
    let mut rest = tokens.min(MOST_TOKENS);
    let mut cost = 0.0;
    for &(count, own_rate) in parts {
        let count = rest.min(count.into());
        cost += count as f64 * own_rate;
        rest -= count;
    }
    cost + rest as f64 * rate
}

/// US dollars, for what isn't counted in tokens.
fn unit_cost(billing: &Billing, rates: &Rates<'_>) -> f64 {
    let characters = f64::from(billing.characters) / MILLION;
    let minutes = f64::from(billing.audio_millis) / MILLIS_PER_MINUTE;
    let units: [(f64, RateOf); 6] = [
        (1.0, |price| price.request),
        (billing.web_searches.into(), |price| price.web_search),
        (billing.file_searches.into(), |price| price.file_search),
        (billing.images.into(), |price| price.image),
        (characters, |price| price.characters),
        (minutes, |price| price.audio_minute),
    ];
    let costs = units.map(|(count, rate)| count * rates.of_unit(rate));
    costs.iter().sum()
}
