//! Words a provider's error for the client.

use std::time::Duration;

use super::report::Report;
use super::rules::Sizes;
use super::scrub::scrub;
use super::text::{head, one_line};
use crate::admission::Verdict;
use crate::config::{Key, Provider};
use crate::wire::{Fault, FaultKind};

const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_NAME_BYTES: usize = 200;

pub fn describe(
    provider: &Provider,
    key: &Key,
    report: &Report,
    verdict: Verdict,
    sizes: Sizes,
) -> Fault {
    let clean = |text: &String, bytes| shortened(one_line(&scrub(provider, key, text)), bytes);
    let (kind, retry_after) = kind_and_wait(report, verdict, sizes);
    let words = report.messages.last().map(|text| clean(text, MAX_MESSAGE_BYTES));
    let mut message = match (kind, words.filter(|words| !words.is_empty())) {
        (FaultKind::Invalid | FaultKind::ContentPolicy, Some(words)) => words,
        (_, Some(words)) => format!("{}: {words}", source(provider, report)),
        (_, None) => source(provider, report),
    };
    // A server that knows the path speaks of the model.
    if matches!(report.sent_status, 404 | 405) && !message.to_lowercase().contains("model") {
        message += " (if the model's name is right, check the provider's `base_url` and `format`)";
    }
    Fault {
        kind,
        message,
        code: report.codes.first().map(|code| clean(code, MAX_NAME_BYTES).into()),
        param: report.param.as_ref().map(|param| clean(param, MAX_NAME_BYTES).into()),
        retry_after,
        permanent: matches!(verdict, Verdict::BadKey | Verdict::NoCredit { .. }),
    }
}

fn source(provider: &Provider, report: &Report) -> String {
    let what = match report.sent_status {
        _ if report.html => " with a web page",
        ..300 if report.messages.is_empty() && report.codes.is_empty() => " with no usable reply",
        ..300 => " with an error",
        _ => "",
    };
    format!("{} answered {}{what}", provider.name, report.sent_status)
}

fn kind_and_wait(report: &Report, verdict: Verdict, sizes: Sizes) -> (FaultKind, Option<Duration>) {
    let kind = match verdict {
        Verdict::RateLimited { wait, .. }
        | Verdict::QuotaUsedUp { wait, .. }
        | Verdict::Concurrency { wait }
        | Verdict::AddressThrottled { wait } => return (FaultKind::RateLimited, wait),
        Verdict::Transient { wait } => return (transient_kind(report.status), wait),
        Verdict::NoSuchModel => FaultKind::NoSuchModel,
        Verdict::ContextOverflow { limit, sent } => FaultKind::ContextOverflow { limit, sent },
        Verdict::TooLargeForTier { limit: None, .. } => FaultKind::TooLarge,
        // A limit in tokens is one that the client can get under by compacting.
        Verdict::TooLargeForTier { limit, sent } => FaultKind::ContextOverflow { limit, sent },
        Verdict::Repairable(_) if sizes.prompt.is_some() => {
            FaultKind::ContextOverflow { limit: sizes.limit, sent: sizes.sent }
        }
        Verdict::Repairable(_) if report.status == 402 => FaultKind::Upstream,
        Verdict::Repairable(_) | Verdict::Invalid => FaultKind::Invalid,
        Verdict::ContentPolicy => FaultKind::ContentPolicy,
        _ => FaultKind::Upstream,
    };
    (kind, None)
}

fn transient_kind(status: u16) -> FaultKind {
    match status {
        429 | 503 | 529 => FaultKind::Unavailable,
        408 | 504 | 524 => FaultKind::Timeout,
        _ => FaultKind::Upstream,
    }
}

fn shortened(text: String, bytes: usize) -> String {
    if text.len() <= bytes { text } else { format!("{}…", head(&text, bytes)) }
}
