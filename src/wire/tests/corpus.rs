//! Traffic recorded from real providers, in every direction.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use serde_json::Value;

use super::formats::{Answer, Said, rules, string};
use super::kit::*;
use crate::wire::{FaultKind, Format};

/// The only things for which a recorded request may be refused: the target has no such thing.
const UNTRANSLATABLE: &[&str] =
    &["file_id", "container_upload", "audio", "n", "cachedContent", "fileData"];
const NOT_IN_OLLAMA: &[&str] =
    &["document file", "document URL", "image URL", "audio URL", "video"];

/// Runs `check` on each exchange, and then fails with the names of all that it failed on.
fn for_each_exchange(check: impl Fn(Format, &Value)) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus");
    if !root.is_dir() {
        return eprintln!("skipped the recorded exchanges: {} is missing", root.display());
    }
    let mut failed = Vec::new();
    for format in Format::ALL {
        for file in fs::read_dir(root.join(format.name())).unwrap() {
            let path = file.unwrap().path();
            let exchange = parse(&fs::read_to_string(&path).unwrap());
            let name = format!("{format}/{}", path.file_stem().unwrap().display());
            let run = || {
                let _note = Note::new(name.clone());
                check(format, &exchange);
            };
            failed.extend(catch_unwind(AssertUnwindSafe(run)).err().map(|_| name.clone()));
        }
    }
    assert!(failed.is_empty(), "failed: {failed:#?}");
}

fn check_replies(cut: impl Fn(&[u8]) -> Vec<&[u8]>) {
    for_each_exchange(|provider, exchange| {
        let pieces = cut(string(&exchange["response"]["body"]).as_bytes());
        for (client, stream, relays) in ways(provider) {
            let _note = Note::new(format!("to {client}, stream {stream}, relays {relays}"));
            let mut replay = Replay { relays, ..Replay::new(audience(client, stream)) };
            check_answer(client, &replay.run(provider, &pieces), &exchange["expect"]);
        }
    });
}

fn check_answer(client: Format, answer: &Answer, expect: &Value) {
    assert_eq!(answer.error.is_some(), expect["error"] == true, "{:?}", answer.error);
    if let Some(text) = expect["text"].as_str() {
        let tagged = text.trim_start().strip_prefix("<think>").filter(|_| answer.text != text);
        let (reasoning, text) = match tagged {
            Some(tagged) => tagged.split_once("</think>").unwrap_or((tagged, "")),
            None => (expect["reasoning"].as_str().unwrap_or(&answer.reasoning), text),
        };
        let text = if tagged.is_some() { text.trim_start_matches('\n') } else { text };
        assert_eq!((&*answer.reasoning, &*answer.text), (reasoning, text));
    }
    if let Some(calls) = expect["tool_calls"].as_array() {
        assert_eq!(answer.calls.len(), calls.len());
        for (call, expected) in answer.calls.iter().zip(calls) {
            assert_eq!(expected["name"], call.name);
            if let Some(arguments) = expected.get("arguments") {
                assert_eq!(parse(&call.arguments), *arguments);
            }
        }
    }
    if let Some(stop) = ["end", "tool", "length", "filter"].iter().find(|s| expect["stop"] == **s) {
        assert_eq!(answer.stop, Some(rules(client).nearest_stop(stop)));
    }
    let counts = [("input_tokens", answer.input_tokens), ("output_tokens", answer.output_tokens)];
    for (name, count) in counts {
        assert_eq!(count, expect[name].as_u64().or(count), "{name}");
    }
}

#[test]
fn every_reply_reaches_every_client() {
    check_replies(|body| vec![body]);
}

#[test]
fn every_reply_survives_arriving_one_byte_at_a_time() {
    check_replies(|body| body.chunks(1).collect());
}

#[test]
fn every_reply_survives_random_splits() {
    check_replies(|body| split(body, body.len() as u64));
}

/// Each translation passes its format's checker, and they all say the same.
#[test]
fn every_request_translates_into_every_other_format() {
    for_each_exchange(|client, exchange| {
        let Some(body) = exchange["request"].get("body") else { return };
        let is_invalid = exchange["response"]["status"] != 200;
        let mut outlines = Vec::new();
        for provider in others(client) {
            match try_send(client, body, &to(provider)) {
                Ok(sent) => {
                    assert_eq!(sent.text, send(client, body, &to(provider)).text);
                    outlines.push((sent.prompt.tools.len(), calls_and_media(&sent.prompt.said)));
                }
                Err(fault) => {
                    assert_eq!(fault.kind, FaultKind::Invalid);
                    let what = fault.param.as_deref().unwrap_or_default();
                    let is_lacking = provider == Format::Ollama && NOT_IN_OLLAMA.contains(&what);
                    assert!(
                        is_invalid || is_lacking || UNTRANSLATABLE.contains(&what),
                        "to {provider}: {fault}"
                    );
                }
            }
        }
        assert!(outlines.windows(2).all(|pair| pair[0] == pair[1]), "{outlines:?}");
    });
}

fn calls_and_media(said: &[Said]) -> (Vec<Said>, usize) {
    let calls = said.iter().filter(|said| matches!(said, Said::Call(..)));
    (calls.cloned().collect(), said.iter().filter(|said| matches!(said, Said::Media(_))).count())
}

#[test]
fn every_request_keeps_its_fields_in_its_own_format() {
    for_each_exchange(|format, exchange| {
        let Some(body) = exchange["request"].get("body") else { return };
        let Ok(sent) = try_send(format, body, &to(format)) else {
            return assert_ne!(exchange["response"]["status"], 200);
        };
        for (name, value) in body.as_object().unwrap() {
            if !["model", "stream_options"].contains(&&**name)
                && exchange["expect"]["error"] != true
            {
                assert_eq!(sent.body[name], *value, "{name}");
            }
        }
    });
}
