//! What one call cost, from the best source that says.

use std::sync::Arc;

use crate::config::{Model, Price, PriceSource};
use crate::routing::Target;
use crate::wire::{Billing, Iteration, Usage};

#[derive(Clone, Copy)]
pub struct Charge {
    pub usd: f64,
    pub source: PriceSource,
}

impl Charge {
    /// `None` if the call has no price.
    pub fn of(
        target: &Target,
        usage: Usage,
        served_model: Option<&Arc<str>>,
        iterations: &[Iteration],
    ) -> Option<Self> {
        let own = &target.settings;
        let is_configured = own.price.is_some() && own.price_source == PriceSource::Config;
        if let Some(reported) = usage.billing.reported_cost.filter(|_| !is_configured) {
            return Some(Self {
                usd: reported.usd(),
                source: PriceSource::Reported,
            });
        }
        let served = served_model
            .filter(|name| **name != target.model && goes_by_name(own))
            .and_then(|name| priced(target, name));
        let settings = served.as_ref().unwrap_or(own);
        let price = settings.price.as_ref()?;
        let usd = match iterations {
            [] => price.cost(usage),
            _ => cost_of_iterations(target, usage.billing, iterations, price),
        };
        // Such a model isn't free: its reply has left out what it is paid by.
        let is_by_unit = price.characters.or(price.audio_minute).or(price.image);
        (usd > 0.0 || is_by_unit.is_none_or(|rate| rate == 0.0)).then_some(Self {
            usd,
            source: settings.price_source,
        })
    }
}

/// Whether a model's price was only looked up by the name that it was asked by. That may be an
/// alias or a deployment's name, and the vendor bills the model that answered.
fn goes_by_name(settings: &Model) -> bool {
    let is_looked_up = matches!(
        settings.price_source,
        PriceSource::Bundled | PriceSource::Refreshed
    );
    let priced_as = settings.priced_as.as_ref();
    (settings.price.is_none() || is_looked_up) && priced_as.is_some_and(|it| it.model.is_none())
}

/// The settings of another model of the target's provider, if it has a price.
fn priced(target: &Target, name: &Arc<str>) -> Option<Arc<Model>> {
    Some(target.provider.settings(name)).filter(|settings| settings.price.is_some())
}

/// Each iteration has its own prompt, and may have its own model. `whole` is of the whole call.
fn cost_of_iterations(
    target: &Target,
    whole: Billing,
    iterations: &[Iteration],
    price: &Price,
) -> f64 {
    let of_tokens = |iteration: &Iteration| {
        let name = iteration.model.as_deref();
        let other = name.and_then(|name| priced(target, &name.into()));
        let own_price = other.as_ref().and_then(|other| other.price.as_ref());
        let price = own_price.unwrap_or(price);
        let mut usage = iteration.usage;
        usage.billing.tier = whole.tier;
        // The fee for the call is charged once, with its searches.
        let fee = Usage {
            billing: Billing {
                tier: whole.tier,
                ..Billing::NONE
            },
            ..Usage::NONE
        };
        price.cost(usage) - price.cost(fee)
    };
    let without_tokens = Usage {
        billing: whole,
        ..Usage::NONE
    };
    iterations.iter().map(of_tokens).sum::<f64>() + price.cost(without_tokens)
}
