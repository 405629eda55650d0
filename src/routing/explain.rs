//! What a client is told when no target can serve it.

use std::time::Duration;

use super::advice::{did_you_mean, list};
use super::plan::Target;
use super::target_state::TargetState;
use crate::classify::{Failure, Refusal, Unit, Verdict};
use crate::config::MINUTE;
use crate::limits::{Blocked, Cause, LimitSource, Rate, ScopeLevel, Time};
use crate::pool::Admission;
use crate::wire::{Fault, FaultKind};

/// The `Retry-After` when nobody can know.
const SOON: Duration = Duration::from_secs(1);
/// How many other targets' troubles are added to the message.
const OTHERS: usize = 3;
/// How many keys a message names.
const KEYS: usize = 5;

/// The most useful of the targets' faults, with a word on the others.
pub fn give_up(states: &[TargetState], now: Time) -> Fault {
    let mut faults: Vec<_> = states
        .iter()
        .filter_map(|state| Some(with_suggestion(fault(state, now)?, &state.target)))
        .collect();
    faults.sort_by_key(|fault| (uselessness(fault), fault.retry_after));
    let mut faults = faults.into_iter();
    let Some(mut fault) = faults.next() else {
        return Fault::new(FaultKind::Unavailable, "The route has no target to try.");
    };
    // A fault of the request keeps its exact words, which clients match on.
    if fault.status() >= 429 {
        for other in faults.take(OTHERS) {
            fault.message = format!("{} Also: {}", sentence(&fault.message), other.message);
        }
    }
    fault
}

/// The error of a request that would have waited for `cause` to end.
pub fn queue_is_full(cause: Fault) -> Fault {
    let message = format!(
        "{} The gateway's queue is full, so the request can't wait (see `max_queue` and `max_queue_bytes` in [server]).",
        sentence(&cause.message)
    );
    let retry_after = cause.retry_after.or(Some(SOON));
    Fault {
        retry_after,
        ..Fault::new(FaultKind::Unavailable, message)
    }
}

/// A limit that is reached while the gateway is cut off from its fleet may be only its share.
pub fn note_share(mut fault: Fault, admission: &Admission) -> Fault {
    let is_cut_off = || admission.arbiter().is_some_and(|it| !it.is_reachable());
    if fault.kind == FaultKind::RateLimited && is_cut_off() {
        fault.message += " This gateway is cut off from its fleet and keeps to its share, so there \
                          may be room sooner.";
    }
    fault
}

pub fn always_stale(provider: &str) -> Fault {
    Fault::new(
        FaultKind::Upstream,
        format!("{provider} keeps closing connections without a reply."),
    )
}

/// What the client can act on comes first: a shorter prompt, a wait, a retry.
fn uselessness(fault: &Fault) -> u8 {
    match fault.kind {
        FaultKind::ContextOverflow { .. } => 0,
        FaultKind::RateLimited if !fault.permanent => 1,
        FaultKind::Upstream | FaultKind::Unavailable | FaultKind::Timeout if !fault.permanent => 2,
        FaultKind::Upstream | FaultKind::RateLimited => 3,
        FaultKind::NoSuchModel => 5,
        _ => 4,
    }
}

fn fault(state: &TargetState, now: Time) -> Option<Fault> {
    match (&state.failure, &state.blocked) {
        (Some((failure, _)), Some(blocked)) if blocked.is_waitable() && !state.closed => {
            let mut fault = blocked_fault(state, blocked, now);
            fault.message = format!(
                "{} Its last reply: {}",
                fault.message, failure.fault.message
            );
            fault.code = failure
                .fault
                .code
                .clone()
                .filter(|_| failure.fault.kind == fault.kind);
            Some(fault)
        }
        (Some((failure, key)), _) => Some(failed(state, failure, *key)),
        (None, blocked) => state
            .unsuitable
            .clone()
            .or_else(|| Some(blocked_fault(state, blocked.as_ref()?, now))),
    }
}

/// Adds the provider's nearest names to the error for a model that it lacks.
fn with_suggestion(
    mut fault: Fault,
    Target {
        provider, model, ..
    }: &Target,
) -> Fault {
    if fault.kind == FaultKind::NoSuchModel {
        let listing = provider.known.discovered();
        let offered = listing
            .keys()
            .filter(|name| provider.discovery.offers(name));
        let names = offered
            .chain(provider.named_models())
            .filter(|name| *name != model);
        let names = names.map(|name| format!("{}/{name}", provider.name));
        if let Some(guess) = did_you_mean(&format!("{}/{model}", provider.name), names) {
            fault.message = format!("{} {guess}", sentence(&fault.message));
        }
    }
    fault
}

/// `key` is the fingerprint of the key that had the failure.
fn failed(state: &TargetState, failure: &Failure, key: u64) -> Fault {
    let fault = failure.fault.clone();
    match failure.verdict {
        // Never a 401 or a 402, which would blame the client's own key.
        _ if failure.blames_key() => {
            let message = match state
                .target
                .provider
                .keys
                .iter()
                .find(|it| it.fingerprint == key)
            {
                Some(key) => format!("{} (with the gateway's key `{}`)", fault.message, key.name),
                None => fault.message,
            };
            let kind = FaultKind::Upstream;
            Fault {
                kind,
                message,
                permanent: true,
                retry_after: None,
                ..fault
            }
        }
        Verdict::RateLimited { wait, .. }
        | Verdict::QuotaUsedUp { wait, .. }
        | Verdict::Concurrency { wait }
        | Verdict::AddressThrottled { wait } => Fault {
            kind: FaultKind::RateLimited,
            retry_after: wait.or(Some(SOON)),
            ..fault
        },
        Verdict::Transient { wait } => Fault {
            retry_after: fault.retry_after.or(wait),
            ..fault
        },
        _ => fault,
    }
}

fn blocked_fault(state: &TargetState, blocked: &Blocked, now: Time) -> Fault {
    let kind = match blocked.cause {
        Cause::Cooldown(Refusal::BadKey | Refusal::NoCredit) | Cause::NoKeyLeft => {
            FaultKind::Upstream
        }
        Cause::Cooldown(Refusal::NoSuchModel) => FaultKind::NoSuchModel,
        Cause::BreakerOpen { .. } | Cause::SwitchedOff | Cause::TooManyModels => {
            FaultKind::Unavailable
        }
        // By our estimate alone, so no reason to make the client compact.
        Cause::TooLarge { .. } => FaultKind::TooLarge,
        _ => FaultKind::RateLimited,
    };
    let mut fault = Fault::new(kind, format!("{} {}.", state.target, describe(blocked)));
    if blocked.cause == Cause::BudgetSpent {
        return until_renewal(fault, blocked.until, now);
    }
    fault.permanent = kind == FaultKind::Upstream;
    if matches!(
        blocked.cause,
        Cause::Cooldown(Refusal::BadKey | Refusal::NoCredit)
    ) {
        let keys = key_names(state);
        let seconds = whole_seconds(blocked.until.since(now));
        fault.message += &format!(" Check {keys}. The next probe is in {seconds} s.");
    }
    if !blocked.backlog.is_zero() {
        fault.message += " Earlier requests are waiting for it.";
    }
    let passes = matches!(kind, FaultKind::RateLimited | FaultKind::Unavailable);
    if passes && !matches!(blocked.cause, Cause::SwitchedOff | Cause::TooManyModels) {
        return try_again(fault, blocked.turn_comes(), now);
    }
    fault
}

fn key_names(state: &TargetState) -> String {
    list(state.target.provider.keys.iter().map(|key| &key.name), KEYS)
}

fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs_f64().ceil().max(1.0) as u64
}

/// Tells the client when to come back, in words and in `Retry-After`.
pub fn try_again(mut fault: Fault, until: Time, now: Time) -> Fault {
    let known = (until != Time::NEVER).then(|| until.since(now));
    let seconds = whole_seconds(known.unwrap_or(SOON));
    fault.retry_after = Some(Duration::from_secs(seconds));
    fault.message += &format!(" Try again in {seconds} s.");
    fault
}

/// Tells the client when a spent budget starts again, and that no retry before then can help.
pub fn until_renewal(mut fault: Fault, renews: Time, now: Time) -> Fault {
    let wait = (renews != Time::NEVER).then(|| renews.since(now));
    fault.message += &match wait {
        Some(wait) => format!(" It starts again in {} h.", wait.as_secs().div_ceil(3600)),
        None => " The gateway's operator can raise it.".into(),
    };
    Fault {
        permanent: true,
        retry_after: wait,
        ..fault
    }
}

/// A budget can't count what has no price.
pub fn unpriced(target: &Target) -> Fault {
    let message = format!(
        "{} has a budget, and {target} has no price to count against it; give the model a `price` \
         in the gateway's config (zeros if it is free)",
        target.provider.name
    );
    Fault::new(FaultKind::Forbidden, message)
}

/// The amount and the setting of the limit behind `cause`. Empty if it is no limit.
pub fn name_limit(cause: Cause) -> String {
    match cause {
        Cause::Concurrency { limit, .. } => format!("{limit} at once (max_concurrent)"),
        Cause::Interval(gap) => format!("one request in {gap:?} (min_interval)"),
        Cause::Rate {
            unit,
            window,
            limit,
            ..
        } => rate(unit, window, limit),
        _ => String::new(),
    }
}

/// What is in the way, as the rest of a sentence about the target.
pub fn describe(blocked: &Blocked) -> String {
    let at_limit = |source| {
        let limit = name_limit(blocked.cause);
        let holder = match blocked.level {
            ScopeLevel::Provider => "the provider",
            ScopeLevel::Model => "the model",
            ScopeLevel::Key => "each key",
            ScopeLevel::KeyModel | ScopeLevel::AccountModel => "the model on each key",
            ScopeLevel::Account => "the account",
            ScopeLevel::Client => "the client",
            ScopeLevel::Team => "the team",
        };
        let source = match source {
            LimitSource::Config => "set in the gateway's config",
            LimitSource::Headers => "from the provider's rate-limit headers",
            LimitSource::Error => "learned from the provider's refusals",
        };
        format!("is at its limit of {limit} for {holder} ({source})")
    };
    match blocked.cause {
        Cause::Concurrency { source, .. } | Cause::Rate { source, .. } => at_limit(source),
        Cause::Interval(_) => at_limit(LimitSource::Config),
        Cause::Share {
            unit,
            window,
            limit,
        } => {
            let limit = rate(unit, Some(window), Some(limit));
            let others = if window == MINUTE {
                "other callers"
            } else {
                "callers outside the batch class"
            };
            format!(
                "has given this caller its share of the provider's {limit}, and keeps the rest for {others}"
            )
        }
        Cause::Cooldown(refusal) => resting(refusal).into(),
        Cause::Claiming => "is waiting for the fleet's answer".into(),
        Cause::Turn => "is busy with requests that came first".into(),
        Cause::BreakerOpen { .. } if blocked.level == ScopeLevel::Provider => {
            "can't be reached: its breaker is open".into()
        }
        Cause::BreakerOpen { .. } => "keeps failing: its breaker is open".into(),
        Cause::TooLarge { limit } => format!("takes no prompt of more than {limit} tokens"),
        Cause::TooManyModels => {
            "can't be counted against its limits, as thousands of other model names are; give it a \
             table under the provider's `models`"
                .into()
        }
        Cause::BudgetSpent if blocked.level == ScopeLevel::Provider => {
            "can't be used: the provider's `budget` in the gateway's config is spent".into()
        }
        Cause::BudgetSpent => {
            "can't be used: each key's `budget` in the gateway's config is spent".into()
        }
        Cause::BudgetReserved => "has calls in flight that may use the rest of its budget".into(),
        Cause::NoKeyLeft => "has no key left to try".into(),
        Cause::SwitchedOff if blocked.level == ScopeLevel::Provider => {
            "is switched off by the gateway's operator".into()
        }
        Cause::SwitchedOff => "has its keys switched off by the gateway's operator".into(),
    }
}

fn resting(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::BadKey => "has no working key: the provider rejects the gateway's keys",
        Refusal::NoCredit => "has no working key: the provider says that the credit is used up",
        Refusal::RateLimited => "is rate limited by the provider on every usable key",
        Refusal::QuotaUsedUp => "has used up the provider's quota on every usable key",
        Refusal::AddressThrottled => "is resting: the provider throttles the gateway's address",
        Refusal::NoSuchModel => {
            "is not found by the provider; check the model's name, that the keys may use it, and the \
             provider's `base_url`"
        }
    }
}

/// Such as "30 requests per minute (rpm)".
fn rate(unit: Unit, window: Option<Duration>, limit: Option<u64>) -> String {
    let amount = limit.map(|limit| format!("{limit} ")).unwrap_or_default();
    let (what, letter) = match unit {
        Unit::Requests => ("requests", "r"),
        Unit::Tokens => ("tokens", "t"),
        Unit::InputTokens => ("input tokens", "it"),
        Unit::OutputTokens => ("output tokens", "ot"),
    };
    let setting = window.and_then(|span| Rate::setting_name(unit, span));
    let setting = setting.map(|name| format!(" ({name})")).unwrap_or_default();
    let per = match window.map(|window| window.as_secs()) {
        None => String::new(),
        Some(60) => format!(" per minute ({letter}pm)"),
        Some(3600) => format!(" per hour{setting}"),
        Some(86_400) => format!(" per day ({letter}pd)"),
        Some(2_419_200..=2_678_400) => format!(" per month ({letter}pmo)"),
        Some(seconds) => format!(" in {seconds} s{setting}"),
    };
    format!("{amount}{what}{per}")
}

fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches(['.', ' ']))
}
