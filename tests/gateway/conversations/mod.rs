//! Responses with state: turns that the gateway stores, and ids that a provider holds.

mod fleet;
mod held;
mod storage;
mod turns;

use serde_json::{Value, json};

use crate::support::*;

const ALICE: &str = "made-up-key-of-alice";
const BOB: &str = "made-up-key-of-bob";
/// Is in the first question, and must be in nothing that is stored.
const MARK: &str = "zebra-mark-7431";

fn setup(providers: &[&Provider]) -> Setup {
    Setup::new(providers).with(&format!(
        "clients = {{ alice.key = '{ALICE}', bob.key = '{BOB}' }}"
    ))
}

/// Alice's request for the route `main`, with these fields.
fn request(gateway: &Gateway, mut fields: Value) -> Call {
    let model = fields.as_object_mut().unwrap().entry("model");
    model.or_insert("main".into());
    gateway
        .ask(Chat)
        .at("/v1/responses")
        .body(fields.to_string())
}

#[track_caller]
fn respond(gateway: &Gateway, fields: Value) -> Value {
    response_in(&request(gateway, fields).key(ALICE).send())
}

/// The response in a whole reply, or in a stream's last event.
#[track_caller]
fn response_in(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.body);
    match reply.body.rsplit_once("\ndata: ") {
        Some((_, event)) => serde_json::from_str::<Value>(event).unwrap()["response"].take(),
        None => reply.json(),
    }
}

fn after(previous: &Value, input: &str) -> Value {
    json!({"previous_response_id": previous["id"], "input": input})
}

fn references(response: &Value) -> Vec<Value> {
    let items = response["output"].as_array().unwrap().iter();
    items
        .map(|item| json!({"type": "item_reference", "id": item["id"]}))
        .collect()
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn path_of(response: &Value) -> String {
    format!("/v1/responses/{}", response["id"].as_str().unwrap())
}

fn retrieve(gateway: &Gateway, response: &Value, key: &str) -> Reply {
    gateway.ask(Chat).key(key).get(&path_of(response)).send()
}

fn delete(gateway: &Gateway, response: &Value, key: &str) -> Reply {
    let call = gateway.ask(Chat).key(key).get(&path_of(response));
    call.method("DELETE").send()
}

/// The part of a response's id that its items' ids share.
fn secret_of(response: &Value) -> &str {
    response["id"]
        .as_str()
        .unwrap()
        .strip_prefix("resp_kw_")
        .unwrap()
}

/// Answers its first request with "answer 0", and so on.
fn counting(format: Format) -> Provider {
    Provider::choosing(format, |request| {
        Script::saying(&format!("answer {}", request.number))
    })
}

/// The texts of the messages that a chat provider was last sent.
fn last_texts(provider: &Provider) -> Vec<String> {
    let body = provider.requests().pop().unwrap().json();
    let messages = body["messages"].as_array().unwrap().iter();
    messages
        .map(|message| message["content"].as_str().unwrap().to_owned())
        .collect()
}

/// A response as a provider of that format gives it, with ids that end in the request's number.
fn provider_response(request: &Request, stores: bool) -> Script {
    let number = request.number;
    let text =
        json!({"type": "output_text", "text": format!("answer {number}"), "annotations": []});
    let mut response = json!({
        "id": format!("resp_{number}"), "object": "response", "status": "completed", "store": stores,
        "usage": {"input_tokens": 1, "output_tokens": 1},
        "output": [
            {"id": format!("rs_{number}"), "type": "reasoning", "summary": []},
            {"id": format!("ci_{number}"), "type": "code_interpreter_call",
                "container_id": format!("cntr_{number}")},
            {"id": format!("msg_{number}"), "type": "message", "role": "assistant", "content": [text]},
        ],
    });
    if request.json()["stream"] != true {
        return Script::whole(200, response.to_string());
    }
    let completed = json!({"type": "response.completed", "response": response});
    response["output"] = json!([]);
    response["status"] = "in_progress".into();
    let created = json!({"type": "response.created", "response": response});
    let events = [created, completed].map(|event| format!("data: {event}\n\n"));
    Script::pieces(200, events.iter().map(String::as_bytes))
}
