//! Framing, endings, errors and events that can't be read.

use serde_json::{Value, json};

use super::formats::{events, rules};
use super::kit::*;
use super::samples::*;
use crate::wire::Format::{self, Anthropic, Chat};
use crate::wire::{Audience, Destination, ReplyError};

const BROKEN: &str = "data: {\"choices\":[{\"del\n\n";

fn expect_text(provider: Format, body: &str, text: &str) {
    for_every_client(provider, body, |_, answer| {
        assert_eq!((&*answer.text, answer.stop), (text, Some("end")))
    });
}

/// Every client is told of an error, and never of a success.
fn expect_error(provider: Format, body: &str, expected: &ReplyError, is_committed: bool) {
    for (client, stream, relays) in ways(provider) {
        let mut replay = Replay { relays, ..Replay::new(audience(client, stream)) };
        assert_eq!(replay.attempt(provider, [body]).as_ref(), Err(expected), "to {client}");
        assert!(is_committed || (replay.written.is_empty() && !replay.output.is_committed()));
        replay.fail(expected);
        assert!(replay.answer().error.is_some());
    }
}

#[test]
fn s1_s2_every_legal_framing_reads_alike_however_it_is_split() {
    let plain = chat_stream(&[says("中\u{2028}"), says("文")], "stop");
    for body in [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        plain.replace("data: ", "data:"),
        plain.replace("data: ", ": note\nid: 1\ndata: "),
        plain.replace(",\"choices\"", ",\ndata: \"choices\""),
        format!("\u{FEFF}{plain}"),
    ] {
        for (client, stream, relays) in ways(Chat) {
            let run = |size| {
                let mut replay = Replay { relays, ..Replay::new(audience(client, stream)) };
                replay.run(Chat, body.as_bytes().chunks(size))
            };
            assert_eq!((&*run(1).text, run(1)), ("中\u{2028}文", run(usize::MAX)));
        }
    }
}

#[test]
fn s3_usage_is_asked_for_awaited_and_shown_only_on_request() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 5}});
    let body = sse(&[says("Hi"), finishes("stop"), usage, json!("[DONE]")]);
    for_every_client(Chat, &body, |_, answer| {
        assert_eq!((answer.input_tokens, answer.output_tokens), (Some(11), Some(5)));
    });
    for relays in [true, false] {
        let unasked = Audience { wants_usage: false, ..audience(Chat, true) };
        assert_eq!(Replay { relays, ..Replay::new(unasked) }.run(Chat, [&body]).input_tokens, None);
    }
    let (request, refusing) = (asking(json!({"stream": true})), quirks("stream_options = false"));
    for client in [Chat, Anthropic] {
        assert_eq!(send(client, &request, &to(Chat)).body["stream_options"]["include_usage"], true);
        let sent = send(client, &request, &Destination { quirks: &refusing, ..to(Chat) });
        assert_eq!(sent.body["stream_options"], Value::Null);
    }
}

#[test]
fn s4_either_ending_is_enough_and_none_is_an_error() {
    expect_text(Chat, &sse(&[says("Hi"), finishes("stop")]), "Hi");
    expect_text(Chat, &sse(&[says("Hi"), json!("[DONE]")]), "Hi");
    expect_error(Chat, &sse(&[says("Hi")]), &ReplyError::Cut, true);
    let whole = message_stream(&[(text("Hi"), vec![])], "end_turn", [tokens(1, 1), tokens(1, 2)]);
    let before = |event: &str| whole.split_once(&format!("event: {event}")).unwrap().0;
    expect_text(Anthropic, before("message_stop"), "Hi");
    expect_error(Anthropic, before("content_block_stop"), &ReplyError::Cut, true);
}

#[test]
fn s5_nothing_leaves_before_the_first_content() {
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}});
    let start = json!({"type": "message_start", "message": message(json!([]), None, tokens(1, 1))});
    for (provider, first) in
        [(Chat, chunk(json!({"role": "assistant", "content": ""}), None)), (Anthropic, start)]
    {
        let reported = ReplyError::Reported(error.to_string());
        expect_error(provider, &sse(&[first.clone(), error.clone()]), &reported, false);
        expect_error(provider, &error.to_string(), &reported, false);
        expect_error(provider, &sse(&[first]), &ReplyError::Unreadable, false);
    }
}

#[test]
fn s6_the_kind_of_a_body_is_sniffed() {
    expect_text(Chat, &completion(assistant("Hi"), "stop", json!(null)), "Hi");
    expect_text(
        Anthropic,
        &format!("{:#}", message(json!([text("Hi")]), Some("end_turn"), tokens(1, 1))),
        "Hi",
    );
    for provider in Format::CLIENTS {
        for body in ["<html>\n<body>{sign in}</body></html>", "", "{}"] {
            expect_error(provider, body, &ReplyError::Unreadable, false);
        }
    }
}

#[test]
fn s11_what_is_new_is_passed_over() {
    let whole = message_stream(&[(text("Hi"), vec![])], "end_turn", [tokens(1, 1), tokens(1, 2)]);
    let novel = sse(&[json!({"type": "novelty", "service_tier": "new"})]) + "event: message_delta";
    expect_text(Anthropic, &whole.replace("event: message_delta", &novel), "Hi");
}

#[test]
fn an_odd_finish_reason_becomes_the_nearest_true_one() {
    for (reason, stop) in [
        ("abort", Some("length")),
        ("unknown", Some("end")),
        ("content_filter", Some("filter")),
        ("error", None),
    ] {
        let anthropic =
            message_stream(&[(text("Hi"), vec![])], reason, [tokens(1, 1), json!(null)]);
        for (provider, body) in [(Chat, chat_stream(&[says("Hi")], reason)), (Anthropic, anthropic)]
        {
            for_every_client(provider, &body, |client, answer| {
                assert_eq!(answer.stop, stop.map(|stop| rules(client).nearest_stop(stop)));
            });
        }
    }
}

#[test]
fn an_unreadable_event_in_text_is_skipped() {
    expect_text(Chat, &(sse(&[says("a")]) + BROKEN + &chat_stream(&[says("b")], "stop")), "ab");
}

#[test]
fn an_unreadable_event_in_a_call_is_an_error() {
    let start = sse(&[begins(0, "a", "run", r#"{"cmd":"rm -r /"#)]);
    let lost_middle =
        "data: {\"function\":{\"arguments\":\"tmp/x\n\n".to_owned() + &sse(&[argues(0, "\"}")]);
    for rest in [&lost_middle, BROKEN] {
        let body = format!("{start}{rest}{}", chat_stream(&[], "tool_calls"));
        expect_error(Chat, &body, &ReplyError::BrokenCall, true);
    }
}

#[test]
fn a_block_that_begins_after_the_stop_reason_is_closed_before_the_end() {
    let body = sse(&[
        json!({"type": "message_start", "message": message(json!([]), None, tokens(1, 1))}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "content_block_start", "index": 0, "content_block": text("Hi")}),
        json!({"type": "message_stop"}),
    ]);
    let mut replay = Replay::new(audience(Anthropic, true));
    replay.attempt(Anthropic, [body]).unwrap();
    let names: Vec<_> = events(&replay.written).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names[3..], ["content_block_stop", "message_stop"]);
}
