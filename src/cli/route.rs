//! `keyweir check --route`: where a name goes, and why.

use crate::config::{Config, Strategy};
use crate::console::say;
use crate::providers::Discovery;
use crate::routing::{Match, Plan, Target, resolve};
use crate::server::CommandResult;

pub fn explain_route(config: &Config, name: &str) -> CommandResult {
    Discovery::restore(config);
    let plan = resolve(config, name).map_err(|fault| fault.message)?;
    let route = &plan.route;
    say(match plan.matched {
        Match::Route => format!("`{name}` is a route."),
        Match::Pattern => format!(
            "`{name}` is no route's name, and `{route}` is the most specific pattern for it."
        ),
        Match::ProviderAndModel => format!("`{name}` names a provider and a model."),
        Match::Model => format!("`{name}` matches no route, and can only mean `{route}`."),
    });
    if plan.targets.len() > 1 {
        say(describe_order(&plan));
    }
    for (index, (target, when)) in plan.targets.iter().zip(plan.conditions()).enumerate() {
        match plan.policy.strategy {
            Strategy::Ordered => say(format_args!("\n{}. {target}", index + 1)),
            // A number would read as its place in the order.
            _ => say(format_args!("\n-  {target}")),
        }
        let when = Some(when.to_string()).filter(|text| !text.is_empty());
        let choice = [
            when.map(|when| format!("only for requests with {when}")),
            plan.weight(index)
                .map(|weight| format!("weight {weight} among its neighbours that have one")),
        ];
        for line in choice.into_iter().flatten().chain(describe_target(target)) {
            say(format_args!("   {line}"));
        }
    }
    Ok(())
}

fn describe_order(plan: &Plan) -> String {
    let order = match plan.policy.strategy {
        Strategy::Ordered => "in this order",
        Strategy::Cheapest => "from the cheapest for each request, and those without a price last",
        Strategy::Fastest => "from the quickest to begin its answer lately",
    };
    let patience = plan.policy.patience;
    format!(
        "Its targets are tried {order}. A request waits up to {patience:?} for the first, and then takes one that has room."
    )
}

fn describe_target(
    Target {
        provider, settings, ..
    }: &Target,
) -> impl Iterator<Item = String> {
    let formats = provider.endpoints.iter().map(|endpoint| endpoint.format);
    let formats = formats.filter(|format| settings.format.is_none_or(|only| only == *format));
    let formats: Vec<_> = formats.map(|format| format.to_string()).collect();
    let price = settings
        .price
        .as_ref()
        .map_or("no price is known".into(), |price| {
            let source = settings.price_source.name();
            format!(
                "${} in and ${} out for a million tokens ({source})",
                price.input, price.output
            )
        });
    let passed_over = |ability: Option<bool>, what: &str| {
        (ability == Some(false))
            .then(|| format!("takes no {what}, so such requests prefer another target"))
    };
    let lines = [
        Some(format!("asked in the format {}", formats.join(" or "))),
        Some(price),
        settings
            .context_window
            .map(|tokens| format!("a context window of {tokens} tokens")),
        passed_over(settings.tools, "tools"),
        passed_over(settings.vision, "images"),
        provider
            .budget
            .map(|budget| format!("passed over once {} has spent {budget}", provider.name)),
    ];
    lines.into_iter().flatten()
}
