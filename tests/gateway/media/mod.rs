//! Recordings, images and embeddings.

mod embeddings;
mod splitting;
mod transcripts;
mod uploads;

use serde_json::{Value, json};

use crate::support::*;

const TRANSCRIPTIONS: &str = "/v1/audio/transcriptions";
const FORM_TYPE: &str = "multipart/form-data; boundary=xyz";
/// What follows a part's `name="` to make it a file.
const FILE: &str = "file\"; filename=\"talk.mp3";

fn form(parts: &[(&str, &str)]) -> String {
    let part = |(name, value): &(&str, &str)| {
        format!("--xyz\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    parts.iter().map(part).collect::<String>() + "--xyz--\r\n"
}

fn upload(gateway: &Gateway, path: &str, body: impl Into<Vec<u8>>) -> Call {
    let call = gateway.ask(Chat).at(path);
    call.content_type(Some(FORM_TYPE)).body(body)
}

fn post(gateway: &Gateway, path: &str, body: &Value) -> Reply {
    gateway.ask(Chat).at(path).body(body.to_string()).send()
}

fn whole(reply: &Value) -> Script {
    Script::whole(200, reply.to_string())
}

/// The ledger's newest row, once it has that many.
fn last_row(gateway: &Gateway, count: usize) -> Value {
    wait_for("the row", || {
        let rows = gateway.setup.command(&["usage", "export"]).unwrap();
        rows.lines().nth(count - 1).map(|row| row.parse().unwrap())
    })
}

/// Answers in OpenAI's shape, last input first. The text `"7"` gets the vector `[7, 0.5]`.
fn vectors_for(request: &Request) -> Script {
    let body = request.json();
    let inputs = body["input"].as_array().unwrap();
    let item = |(index, text): (usize, &Value)| {
        let number: u64 = text.as_str().unwrap().trim().parse().unwrap();
        json!({"index": index, "embedding": [number, 0.5]})
    };
    let data: Vec<_> = inputs.iter().enumerate().rev().map(item).collect();
    whole(&json!({"data": data, "usage": {"prompt_tokens": 3 * inputs.len()}}))
}

/// Asks the route `main` to embed the numbers below `count`.
fn embed_numbers(gateway: &Gateway, count: usize) -> Reply {
    let input: Vec<_> = (0..count).map(|it| it.to_string()).collect();
    let body = json!({"model": "main", "input": input, "vendors_own": 1});
    post(gateway, "/v1/embeddings", &body)
}
