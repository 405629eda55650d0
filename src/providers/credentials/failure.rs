//! How a failure to get a token is worded.

use crate::classify::{Failure, Verdict, scrub};
use crate::config::{Key, Provider};
use crate::wire::{Fault, FaultKind};

pub const BEFORE_DESCRIPTION: &str = ". It says: ";
const MAX_REASON_CHARS: usize = 300;

/// The failure as a client may read it. A token server's description names the operator's tenant
/// and application, so only the log and `check --probe` show it.
pub fn without_description(mut failure: Failure) -> Failure {
    if let Some(start) = failure.fault.message.find(BEFORE_DESCRIPTION) {
        failure.fault.message.truncate(start);
    }
    failure
}

/// A token can't be had just now, which says nothing against the key.
pub fn outage(provider: &Provider, key: &Key, why: &str) -> Failure {
    let message = format!(
        "{} has no access token for {}: {why}",
        provider.name, key.name
    );
    let fault = Fault::new(FaultKind::Upstream, message);
    Failure {
        verdict: Verdict::Transient { wait: None },
        fault,
    }
}

/// Another server's words, without the key's secrets and fit for one line of a log.
pub fn quoted(provider: &Provider, key: &Key, words: &str) -> String {
    let words = scrub(provider, key, words).replace(char::is_control, " ");
    words.chars().take(MAX_REASON_CHARS).collect()
}
