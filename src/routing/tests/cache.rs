//! Cache reads and token limits.

use super::*;
use crate::classify::{Quota, Unit};
use crate::routing::{Demand, NextStep};
use crate::wire::Usage;

const PROMPT: u64 = 150_000;
const WRITTEN: Usage = Usage {
    input: PROMPT,
    cache_write: PROMPT - 100,
    output: 10,
    ..Usage::NONE
};
const READ: Usage = Usage {
    cached: PROMPT - 100,
    cache_write: 0,
    ..WRITTEN
};

fn rig(cache_reads: &str, settings: &str) -> Rig {
    Rig::new(&provider(
        "a",
        1,
        &format!("models.m.cache_reads = '{cache_reads}'\n{settings}"),
    ))
}

fn turn(rig: &Rig, conversation: u64, input_tokens: u64) -> RigRequest<'_> {
    rig.demand(
        "a/m",
        Demand {
            conversation: Some(conversation),
            input_tokens,
            ..Demand::default()
        },
    )
}

fn finish(mut attempt: RigAttempt, usage: Usage, rig: &Rig) {
    attempt
        .request
        .failover
        .succeeded(attempt.go.permit, Some(usage), rig.now());
}

/// How many of 20 turns may be in flight at once.
fn at_once(rig: &Rig, conversation: u64) -> usize {
    let goes = || match turn(rig, conversation, PROMPT).poll() {
        NextStep::Go(go) => Some(go),
        _ => None,
    };
    std::iter::from_fn(goes).take(20).collect::<Vec<_>>().len()
}

#[test]
fn cache_reads_are_reserved_and_settled_by_the_providers_rule() {
    for (cache_reads, expected) in [("counted", 1), ("refunded", 2), ("free", 20)] {
        let rig = rig(cache_reads, "key_limits.tpm = 500000");
        finish(turn(&rig, 1, PROMPT).go(), WRITTEN, &rig);
        finish(turn(&rig, 1, PROMPT).go(), READ, &rig);
        assert_eq!(at_once(&rig, 1), expected, "{cache_reads}");
    }
}

#[test]
fn a_cached_prompt_fits_a_learned_limit_that_is_smaller_than_it() {
    for unit in [Unit::InputTokens, Unit::Tokens] {
        let rig = rig("free", "");
        let left = Quota {
            refills: true,
            ..quota(unit, 30_000, 20_000, 20)
        };
        finish(turn(&rig, 1, PROMPT).go().hear(left), WRITTEN, &rig);
        assert_eq!(at_once(&rig, 1), 20);
    }
}

#[test]
fn a_prefix_is_counted_on_only_while_it_can_be_cached() {
    let rig = rig("free", "key_limits.tpm = 500000");
    finish(turn(&rig, 1, PROMPT).go(), WRITTEN, &rig);
    assert_eq!(at_once(&rig, 2), 2, "another conversation");
    finish(
        turn(&rig, 1, 2000).go(),
        Usage {
            input: 2000,
            ..Usage::default()
        },
        &rig,
    );
    rig.pass(secs(299));
    assert_eq!(at_once(&rig, 1), 20, "after a side call");
    rig.pass(secs(1));
    assert_eq!(at_once(&rig, 1), 3, "after the cache's lifetime");
}

#[test]
fn new_conversations_count_on_the_prefix_that_the_last_one_found() {
    let rig = rig("free", "key_limits.tpm = 500000");
    finish(turn(&rig, 1, PROMPT).go(), READ, &rig);
    assert_eq!(at_once(&rig, 2), 20);
    finish(turn(&rig, 3, PROMPT).go(), WRITTEN, &rig);
    assert_eq!(at_once(&rig, 4), 2);
}

#[test]
fn presets_follow_their_vendors_rules() {
    use crate::config::CacheReads::{Counted, Free, Refunded};
    for (preset, model, expected) in [
        ("anthropic", "claude-next", Free),
        ("azure", "claude-next", Free),
        ("azure", "gpt-5", Counted),
        ("bedrock", "amazon.nova-pro-v1:0", Free),
        ("cerebras", "gpt-oss-120b", Counted),
        ("gemini", "gemini-2.5-pro", Counted),
        ("groq", "openai/gpt-oss-120b", Refunded),
        ("openai", "gpt-5", Counted),
        ("vertex", "claude-next", Free),
        ("vertex", "gemini-2.5-pro", Counted),
    ] {
        let place = match preset {
            "azure" => "resource = 'r'",
            "vertex" => "project = 'p'",
            _ => "",
        };
        let table = format!("[providers.{preset}]\nkeys = ['made-up']\n{place}");
        let config = crate::config::Config::from_toml(&table).unwrap();
        let provider = &config.providers[0];
        assert_eq!(
            provider.cache_reads(provider.model(model)),
            expected,
            "{preset}/{model}"
        );
    }
}
