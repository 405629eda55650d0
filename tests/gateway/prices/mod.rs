//! What a call costs.

mod abandoned;
mod rates;
mod sources;

use serde_json::{Value, json};

use crate::support::*;

/// The ledger's rows, once it has that many.
fn rows(gateway: &Gateway, count: usize) -> Vec<Value> {
    wait_for("the rows", || {
        let lines = gateway.setup.command(&["usage", "export"]).unwrap();
        let rows: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
        (rows.len() == count).then_some(rows)
    })
}

/// A whole reply in the chat format.
fn completion(model: &str, usage: Value) -> Value {
    let message = json!({"role": "assistant", "content": ANSWER});
    json!({"id": "c", "model": model, "usage": usage,
        "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
}

fn tokens(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output})
}

/// Answers each request with its next reply.
fn replying(format: Format, replies: impl IntoIterator<Item = Value>) -> Provider {
    let scripts = replies
        .into_iter()
        .map(|reply| Script::whole(200, reply.to_string()));
    Provider::start(format, scripts.collect::<Vec<_>>())
}

/// What the reply to a request for `model` says that it cost.
fn cost_of(gateway: &Gateway, model: &str) -> Option<String> {
    let reply = gateway.ask(Chat).model(model).send();
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.head.get("x-keyweir-cost-usd").map(str::to_owned)
}
