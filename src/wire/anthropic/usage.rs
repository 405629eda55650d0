//! The usage of a Messages reply.

use crate::wire::codec::Emit;
use crate::wire::json::Json;
use crate::wire::neutral::ReplyEvent;
use crate::wire::usage::{Billing, Iteration, ReportedCost, ServiceTier, Usage, capped};

/// Further iterations are counted with the last of these.
const MOST_ITERATIONS: usize = 256;
const LONGEST_MODEL_NAME: usize = 256;

/// The totals so far, whose `input` is without the cache counts, as the format has it.
#[derive(Default)]
pub struct RunningUsage(Usage);

impl RunningUsage {
    pub fn update(&mut self, given: Json<'_>, emit: Emit<'_>) {
        self.take(given);
        let mut totals = self.totals();
        let iterations = read_iterations(given.get("iterations"));
        if !iterations.is_empty() {
            // The format's totals leave out a compaction and an advisor's turn, which are billed.
            let parts = iterations.iter().map(|iteration| iteration.usage);
            totals = Usage {
                reasoning: totals.reasoning,
                billing: totals.billing,
                ..parts.fold(Usage::NONE, Usage::plus)
            };
            emit(ReplyEvent::Iterations(iterations));
        }
        emit(ReplyEvent::Usage(totals));
    }

    /// Each count is a running total, and one that is left out stays as it was.
    fn take(&mut self, given: Json<'_>) {
        let usage = &mut self.0;
        for (total, count) in [
            (&mut usage.input, given.get("input_tokens")),
            (&mut usage.cached, given.get("cache_read_input_tokens")),
            (
                &mut usage.cache_write,
                given.get("cache_creation_input_tokens"),
            ),
            (&mut usage.output, given.get("output_tokens")),
            (
                &mut usage.reasoning,
                given.get("output_tokens_details").get("thinking_tokens"),
            ),
        ] {
            *total = count.count().unwrap_or(*total);
        }
        take_billing(&mut usage.billing, given);
    }

    fn totals(&self) -> Usage {
        let usage = self.0;
        let input = usage
            .input
            .saturating_add(usage.cached)
            .saturating_add(usage.cache_write);
        Usage { input, ..usage }
    }
}

fn take_billing(billing: &mut Billing, given: Json<'_>) {
    let for_an_hour = given.get("cache_creation").get("ephemeral_1h_input_tokens");
    let searches = given.get("server_tool_use").get("web_search_requests");
    for (total, count) in [
        (&mut billing.cache_write_1h, for_an_hour),
        (&mut billing.web_searches, searches),
    ] {
        *total = count.count().map_or(*total, capped);
    }
    billing.tier = ServiceTier::read(given.get("speed"))
        .or(billing.tier)
        .or(ServiceTier::read(given.get("service_tier")));
    billing.reported_cost = ReportedCost::read(given);
}

fn read_iterations(list: Json<'_>) -> Vec<Iteration> {
    let mut iterations: Vec<Iteration> = Vec::new();
    for given in list.items() {
        let mut running = RunningUsage::default();
        running.take(given);
        let usage = running.totals();
        if let Some(last) = iterations.get_mut(MOST_ITERATIONS - 1) {
            last.usage = last.usage.plus(usage);
        } else if usage.total() > 0 {
            let name = given.get("model").word();
            let is_named = (1..=LONGEST_MODEL_NAME).contains(&name.len());
            let model = is_named.then(|| name.to_owned());
            iterations.push(Iteration { model, usage });
        }
    }
    iterations
}
