//! Vendors' prices, from the data of the `genai-prices` crate.
//!
//! The crate prices calls, and doesn't show its rates. A model's [`Price`] is therefore worked out
//! once from what a few sample calls would cost, and a request then needs only arithmetic.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::SystemTime;

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey as Key};
use parking_lot::Mutex;

use super::price::{Price, PriceSource, PricedAs, PromptSize};
use crate::wire::ServiceTier;

/// No long-context tier begins beyond this many tokens.
const LONGEST_PROMPT: u64 = 1 << 24;
/// Refreshed data could have any number of long-context tiers.
const MOST_THRESHOLDS: usize = 8;
const MILLION: f64 = 1e6;

pub struct PriceData {
    /// Asked before the bundled data.
    refreshed: Option<Calculator>,
    bundled: &'static Calculator,
    kept: Mutex<KeptPrices>,
}

/// The prices that have been asked for. It has at most the data's own number of models.
struct KeptPrices {
    /// When they hold. Some go by the date, or by the time of day.
    at: SystemTime,
    /// With each price is a name that found its model.
    prices: HashMap<ModelId, (String, Price)>,
}

/// A model as the data knows it. Many names may lead to one.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ModelId {
    is_refreshed: bool,
    vendor: String,
    model: String,
}

impl fmt::Debug for PriceData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PriceData").finish_non_exhaustive()
    }
}

impl PriceData {
    /// The first call decodes the data and compiles its patterns, so no worker may make it.
    pub fn bundled(now: SystemTime) -> Self {
        let data = Self {
            refreshed: None,
            bundled: Calculator::bundled(),
            kept: Mutex::new(KeptPrices {
                at: now,
                prices: HashMap::new(),
            }),
        };
        // The crate compiles one more pattern when it first misses a model.
        data.find(&"openai".to_owned().into(), "");
        data
    }

    /// Data in the crate's JSON format, with the bundled data for the models that it lacks.
    pub fn refreshed(text: &[u8], now: SystemTime) -> Result<Self, String> {
        let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text);
        let calculator = Calculator::from_json(text)
            .map_err(|error| format!("it is not in the v2 format of genai-prices: {error}"))?;
        Ok(Self {
            refreshed: Some(calculator),
            ..Self::bundled(now)
        })
    }

    pub fn has_vendor(&self, vendor: &str) -> bool {
        let mut all = self.refreshed.iter().chain([self.bundled]);
        all.any(|data| data.providers().any(|known| known.id() == vendor))
    }

    pub fn find(&self, priced_as: &PricedAs, name: &str) -> Option<(Price, PriceSource)> {
        let vendor = &priced_as.vendor;
        let name = priced_as.model.as_deref().unwrap_or(name);
        // The crate would take a part of a vendor's name for that vendor.
        if !self.has_vendor(vendor) {
            return None;
        }
        let refreshed = self.find_in(true, vendor, name);
        refreshed
            .map(|price| (price, PriceSource::Refreshed))
            .or_else(|| Some((self.find_in(false, vendor, name)?, PriceSource::Bundled)))
    }

    fn find_in(&self, is_refreshed: bool, vendor: &str, name: &str) -> Option<Price> {
        let mut kept = self.kept.lock();
        let sampler = self.sampler(is_refreshed, vendor, name, kept.at)?;
        let found = sampler.cost(&[])?;
        let id = ModelId {
            is_refreshed,
            vendor: found.provider_id,
            model: found.model_id,
        };
        if let Some((_, price)) = kept.prices.get(&id) {
            return Some(price.clone());
        }
        let price = sampler.price()?;
        kept.prices.insert(id, (name.to_owned(), price.clone()));
        Some(price)
    }

    /// Moves on to the prices that hold `now`. Returns whether one that was asked for may differ.
    pub fn advance(&self, now: SystemTime) -> bool {
        let earlier = {
            let mut kept = self.kept.lock();
            kept.at = now;
            kept.prices.clone()
        };
        let mut has_changed = false;
        for (id, (name, old)) in earlier {
            let sampler = self.sampler(id.is_refreshed, &id.vendor, &name, now);
            let new = sampler.and_then(Sampler::price);
            if let Some(new) = new.filter(|new| *new != old) {
                self.kept.lock().prices.insert(id, (name, new));
                has_changed = true;
            }
        }
        has_changed
    }

    fn sampler<'a>(
        &'a self,
        is_refreshed: bool,
        vendor: &'a str,
        model: &'a str,
        at: SystemTime,
    ) -> Option<Sampler<'a>> {
        let calculator = match is_refreshed {
            true => self.refreshed.as_ref()?,
            false => self.bundled,
        };
        Some(Sampler {
            calculator,
            vendor,
            model,
            tier: None,
            at,
        })
    }
}

/// Asks what sample calls to one model would cost.
#[derive(Clone, Copy)]
struct Sampler<'a> {
    calculator: &'a Calculator,
    vendor: &'a str,
    model: &'a str,
    tier: Option<ServiceTier>,
    at: SystemTime,
}

impl Sampler<'_> {
    fn price(self) -> Option<Price> {
        let mut price = self.tiered_price()?;
        let standard = self.text_rates(1);
        for tier in ServiceTier::ALL {
            let sampler = Self {
                tier: Some(tier),
                ..self
            };
            if sampler.text_rates(1) != standard {
                let own = sampler.tiered_price();
                price.service_tier.extend(own.map(|own| (tier, own)));
            }
        }
        Some(price)
    }

    /// The price in one service tier, with its long-context tiers.
    fn tiered_price(self) -> Option<Price> {
        let mut above = BTreeMap::new();
        let mut shortest = 1;
        while above.len() < MOST_THRESHOLDS
            && let Some(threshold) = self.next_threshold(shortest)
        {
            shortest = threshold + 1;
            above.insert(PromptSize(threshold), self.rates(shortest)?);
        }
        Some(Price {
            above,
            ..self.rates(1)?
        })
    }

    /// The longest prompt that has the rates of one of `tokens`. `None` if all longer ones do.
    fn next_threshold(self, tokens: u64) -> Option<u64> {
        let rates = self.text_rates(tokens);
        if self.text_rates(LONGEST_PROMPT) == rates {
            return None;
        }
        let mut same = tokens;
        let mut other = LONGEST_PROMPT;
        while other - same > 1 {
            let middle = same.midpoint(other);
            match self.text_rates(middle) == rates {
                true => same = middle,
                false => other = middle,
            }
        }
        Some(same)
    }

    /// The rates for input and for output, in a call with a prompt of this many tokens.
    fn text_rates(self, prompt: u64) -> Option<(f64, f64)> {
        let tokens = prompt as f64;
        let cost = self.cost(&[(Key::INPUT_TOKENS, tokens), (Key::OUTPUT_TOKENS, MILLION)])?;
        let input = cost.input_price / tokens * MILLION;
        Some((rounded(input), rounded(cost.output_price)))
    }

    /// Every rate, in a call with a prompt of this many tokens.
    fn rates(self, prompt: u64) -> Option<Price> {
        let (input, output) = self.text_rates(prompt)?;
        let tokens = prompt as f64;
        // A kind of token is also counted under each wider kind that it belongs to.
        let input_rate = |kinds: &[Key]| {
            let kinds = kinds.iter().cloned().chain([Key::INPUT_TOKENS]);
            let counts: Vec<_> = kinds.map(|kind| (kind, tokens)).collect();
            Some(rounded(self.cost(&counts)?.input_price / tokens * MILLION))
        };
        let output_rate = |kind: Key| {
            let counts = [
                (Key::INPUT_TOKENS, tokens),
                (Key::OUTPUT_TOKENS, MILLION),
                (kind, MILLION),
            ];
            Some(rounded(self.cost(&counts)?.output_price))
        };
        let request = self.cost(&[])?.total_price;
        let unit_rate = |counts: &[(Key, f64)]| {
            Some(rounded(self.cost(counts)?.total_price - request)).filter(|usd| *usd > 0.0)
        };
        let cache_write = input_rate(&[Key::CACHE_WRITE_TOKENS]);
        let for_an_hour = input_rate(&[Key::CACHE_WRITE_TOKENS, Key::CACHE_WRITE_1H_TOKENS]);
        Some(Price {
            cache_read: input_rate(&[Key::CACHE_READ_TOKENS]),
            cache_write,
            cache_write_1h: for_an_hour.filter(|_| for_an_hour != cache_write),
            audio_input: input_rate(&[Key::INPUT_AUDIO_TOKENS]),
            audio_cache_read: input_rate(&[
                Key::INPUT_AUDIO_TOKENS,
                Key::CACHE_READ_TOKENS,
                Key::CACHE_AUDIO_READ_TOKENS,
            ]),
            audio_output: output_rate(Key::OUTPUT_AUDIO_TOKENS),
            image_input: input_rate(&[Key::INPUT_IMAGE_TOKENS]),
            image_output: output_rate(Key::OUTPUT_IMAGE_TOKENS),
            request: (request > 0.0).then(|| rounded(request)),
            web_search: unit_rate(&[(Key::WEB_SEARCHES, 1.0)]),
            file_search: unit_rate(&[(Key::STORAGE_SEARCHES, 1.0)]),
            characters: unit_rate(&[(Key::INPUT_CHARACTERS, MILLION)]),
            audio_minute: unit_rate(&[
                (Key::AUDIO_SECONDS, 60.0),
                (Key::INPUT_AUDIO_SECONDS, 60.0),
            ]),
            ..Price::flat(input, output)
        })
    }

    fn cost(self, counts: &[(Key, f64)]) -> Option<PriceCalculation> {
        let usage: Usage = counts.iter().cloned().collect();
        let request = PriceRequest::new(self.model, &usage)
            .with_provider_id(self.vendor)
            .with_timestamp(self.at);
        let request = match self.tier {
            None => request,
            Some(ServiceTier::Batch) => request.with_price_context("processing", "batch"),
            Some(tier) => request.with_price_context("service_tier", tier.name()),
        };
        self.calculator.calculate(&request).ok()
    }
}

/// Takes off what scaling adds in the last binary digits.
fn rounded(usd: f64) -> f64 {
    (usd * 1e10).round() / 1e10
}
