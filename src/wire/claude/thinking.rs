//! When Claude may think, and how it is asked to.

use super::Turn;
use crate::wire::json::Writer;
use crate::wire::neutral::{Request, Role, Thinking, ToolChoice};
use crate::wire::quirks::{Effort, ReasoningSwitch};
use crate::wire::request::Destination;

/// Stands in for the limit on output when neither side gives one.
const DEFAULT_MAX_TOKENS: u64 = 8192;
/// The smallest budget for thinking.
const MIN_BUDGET: u64 = 1024;
const EFFORTS: [Effort; 4] = [Effort::Low, Effort::Medium, Effort::High, Effort::Max];

/// Thinking is refused with a forced tool, with a prefill, and inside a tool loop that began
/// without it.
pub fn may_think(request: &Request<'_>, turns: &[Turn<'_>]) -> bool {
    let is_forced = matches!(request.tool_choice, Some(ToolChoice::Required | ToolChoice::Tool(_)));
    let is_prefilled = turns.last().is_some_and(|(role, _)| *role == Role::Assistant);
    let is_in_loop =
        |(role, parts): &&Turn<'_>| *role == Role::Assistant || parts[0].result().is_some();
    let loop_start = turns.iter().rev().take_while(is_in_loop).last();
    !is_forced
        && !is_prefilled
        && loop_start.is_none_or(|(_, parts)| parts[0].reasoning().is_some())
}

#[derive(Clone, Copy)]
pub enum Switch {
    Budget(u64),
    Adaptive(Option<Effort>),
}

impl Switch {
    pub fn write(self, out: &mut Writer) {
        out.key("thinking").object(|out| {
            match self {
                Self::Budget(tokens) => out.field("type", "enabled").field("budget_tokens", tokens),
                Self::Adaptive(_) => out.field("type", "adaptive"),
            };
        });
    }
}

/// The limit on output, and how to ask for thinking that fits inside it.
pub fn plan_thinking(
    thinking: Option<Thinking>,
    asked: Option<u64>,
    to: &Destination<'_>,
) -> (u64, Option<Switch>) {
    let thinking = thinking.filter(|thinking| !thinking.is_off());
    let budget = thinking.map_or(0, |thinking| thinking.budget().max(MIN_BUDGET));
    let max_tokens = asked.or(to.max_output).unwrap_or(DEFAULT_MAX_TOKENS.saturating_add(budget));
    let switch = thinking.and_then(|thinking| match to.quirks.reasoning_switch {
        ReasoningSwitch::None => None,
        ReasoningSwitch::Level if thinking == Thinking::Auto => Some(Switch::Adaptive(None)),
        ReasoningSwitch::Level => {
            Some(Switch::Adaptive(Some(thinking.effort(&to.quirks.efforts, &EFFORTS))))
        }
        _ => budget_within(budget, max_tokens).map(Switch::Budget),
    });
    (max_tokens, switch)
}

/// A thinking budget that fits under `max_tokens` and leaves some of it for the answer.
pub fn budget_within(budget: u64, max_tokens: u64) -> Option<u64> {
    let fitted = if budget < max_tokens { budget } else { (max_tokens / 4 * 3).max(MIN_BUDGET) };
    (fitted < max_tokens).then_some(fitted)
}
