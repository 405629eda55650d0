//! What typed clients require of a reply that a provider leaves out.

use serde_json::{Value, json};

use super::kit::*;
use crate::wire::Format::{self, Anthropic, Chat, Ollama, Responses};

/// The events, or the one whole reply, that a client gets.
fn written(provider: Format, client: Format, body: &str, stream: bool) -> Vec<Value> {
    let mut replay = Replay::new(reply_options(client, stream));
    replay.attempt(provider, [body]).unwrap();
    let lines = replay.written.lines();
    let data = lines.map(|line| line.strip_prefix("data: ").unwrap_or(line));
    data.filter(|data| data.starts_with('{'))
        .map(parse)
        .collect()
}

#[test]
fn a_translated_message_starts_with_an_estimate_of_its_input() {
    for usage in [
        Value::Null,
        json!({"prompt_tokens": 0, "completion_tokens": 0}),
    ] {
        let body = sse(&[
            json!({"choices": [{"delta": {"content": "Hi"}}], "usage": usage}),
            json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 30, "completion_tokens": 1}}),
        ]);
        let events = written(Chat, Anthropic, &body, true);
        assert_eq!(
            events[0]["message"]["usage"]["input_tokens"],
            INPUT_ESTIMATE
        );
        assert_eq!(events[events.len() - 2]["usage"]["input_tokens"], 30);
    }
}

#[test]
fn relayed_responses_usage_has_both_details() {
    let given = json!({"input_tokens": 3, "output_tokens": 2, "output_tokens_details": null});
    let response = json!({"id": "r", "status": "completed", "output": [], "usage": given});
    let usage = json!({
        "input_tokens": 3, "output_tokens": 2, "total_tokens": 5,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    });
    let whole = written(Responses, Responses, &response.to_string(), false);
    assert_eq!(whole[0]["usage"], usage);
    let stream = sse(&[json!({"type": "response.completed", "response": response})]);
    let events = written(Responses, Responses, &stream, true);
    assert_eq!(events.last().unwrap()["response"]["usage"], usage);
}

#[test]
fn every_chunk_of_a_bare_chat_stream_has_the_same_head() {
    let says = |text| json!({"choices": [{"index": 0, "delta": {"content": text}}]});
    let ending = json!({"choices": [{"finish_reason": "stop"}], "created": 12.5});
    let events = written(
        Chat,
        Chat,
        &sse(&[says("a"), says("b"), says("c"), ending]),
        true,
    );
    assert_eq!(events[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(events[2]["choices"][0]["delta"], json!({"content": "c"}));
    assert_eq!(events[3]["choices"][0]["delta"], json!({}));
    assert_eq!(events[3]["created"], 12);
    for event in &events {
        assert!(event["id"].is_string() && event["created"].is_u64());
        assert_eq!(
            (&event["id"], &event["model"]),
            (&events[0]["id"], &json!(MODEL))
        );
    }
}

#[test]
fn a_bare_messages_stream_is_started_once() {
    let says = |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
    let ending = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}});
    let body = sse(&[says("a"), says("b"), says("c"), ending]);
    assert_eq!(replay(Anthropic, &body, Anthropic, true).text, "abc");
}

#[test]
fn ollamas_last_line_has_a_message() {
    let body = "{\"message\":{\"content\":\"a\"},\"done\":false}\n{\"done\":true}\n";
    for line in written(Ollama, Ollama, body, true) {
        assert_eq!(line["message"]["role"], "assistant");
    }
}
