//! Lists to embed that are longer than their target takes.

use super::*;

const TWO_A_CALL: &str = "providers.a.quirks.rules.embeddings.max_inputs = 2";

#[track_caller]
fn assert_in_order(reply: &Reply, count: usize) {
    let item = |it| json!({"object": "embedding", "index": it, "embedding": [it, 0.5]});
    assert_eq!(
        reply.json()["data"],
        (0..count).map(item).collect::<Value>(),
        "{}",
        reply.body
    );
    assert_eq!(reply.json()["usage"]["total_tokens"], 3 * count);
}

fn sizes(provider: &Provider) -> Vec<usize> {
    let size = |request: &Request| request.json()["input"].as_array().unwrap().len();
    provider.requests().iter().map(size).collect()
}

#[test]
fn each_part_has_its_own_attempts_and_usage_adds_up() {
    let provider = Provider::choosing(Chat, |request| match request.number % 2 {
        0 => Script::error(500, "Oops"),
        _ => vectors_for(request),
    });
    let gateway = Setup::new(&[&provider])
        .with(TWO_A_CALL)
        .with("routes.main.max_attempts = 2")
        .with("providers.a.models.'*'.price = { input = 1000, output = 0 }")
        .start();
    let reply = embed_numbers(&gateway, 7);
    assert_in_order(&reply, 7);
    assert_eq!(sizes(&provider), [2, 2, 2, 2, 2, 2, 1, 1]);
    assert_eq!(provider.request(7).json()["vendors_own"], 1);
    assert_eq!(reply.header("x-keyweir-cost-usd"), "0.021");
    assert_eq!(last_row(&gateway, 1)["input_tokens"], 21);
}

#[test]
fn each_part_counts_against_limits_and_what_was_answered_is_paid_for() {
    let [a, b] = [(); 2].map(|()| Provider::choosing(Chat, vectors_for));
    let setup = || {
        Setup::new(&[&a, &b])
            .with(TWO_A_CALL)
            .with("providers.a.limits.rpd = 2")
    };
    let gateway = setup().start();
    embed_numbers(&gateway, 7).error(429);
    assert_eq!(last_row(&gateway, 1)["input_tokens"], 12);
    assert_eq!(b.count(), 0);
    let gateway = setup().with("routes.main.same_embeddings = true").start();
    assert_in_order(&embed_numbers(&gateway, 7), 7);
    assert_eq!(sizes(&b), [3]);
}

#[test]
fn a_part_needs_room_only_for_its_own_tokens() {
    let provider = Provider::choosing(Chat, vectors_for);
    let gateway = Setup::new(&[&provider])
        .with(TWO_A_CALL)
        .with("providers.a.limits.tpm = 1000")
        .start();
    let input: Vec<_> = (0..40)
        .map(|it| format!("{it}{}", " \n\t".repeat(150)))
        .collect();
    assert_in_order(
        &post(
            &gateway,
            "/v1/embeddings",
            &json!({"model": "main", "input": input}),
        ),
        40,
    );
}

#[test]
fn a_refusal_shortens_the_list_and_a_stated_count_is_remembered() {
    for (refusal, first, second) in [
        (
            "batch size is invalid, it should not be larger than 4.",
            &[10, 4, 4, 2][..],
            &[4, 4, 2][..],
        ),
        (
            "Too many tokens overall, split into more batches.",
            &[10, 5, 2, 2, 2, 2, 2],
            &[10, 5, 2, 2, 2, 2, 2],
        ),
    ] {
        let provider = Provider::choosing(Chat, move |request| {
            match request.json()["input"].as_array().unwrap().len() {
                ..=4 => vectors_for(request),
                _ => Script::error(400, refusal),
            }
        });
        let gateway = Setup::new(&[&provider]).start();
        assert_in_order(&embed_numbers(&gateway, 10), 10);
        assert_in_order(&embed_numbers(&gateway, 10), 10);
        assert_eq!(sizes(&provider), [first, second].concat());
    }
}

#[test]
fn inputs_with_different_settings_go_in_different_calls() {
    let provider = Provider::choosing(Chat, vectors_for);
    let gateway = Setup::new(&[&provider]).start();
    let request = |dimensions| json!({"content": {"parts": [{"text": "7"}]}, "outputDimensionality": dimensions});
    let body = json!({"requests": [request(2), request(2), request(1)]});
    let reply = post(&gateway, "/v1beta/models/main:batchEmbedContents", &body).json();
    let full = json!({"values": [7, 0.5]});
    assert_eq!(reply["embeddings"], json!([full, full, {"values": [1.0]}]));
    assert_eq!(sizes(&provider), [2, 1]);
}

#[test]
fn a_list_that_would_take_too_many_calls_is_refused_before_any() {
    let provider = Provider::choosing(Chat, vectors_for);
    let gateway = Setup::new(&[&provider]).with(TWO_A_CALL).start();
    assert_contains(
        &embed_numbers(&gateway, 5000).error(400),
        "send a shorter list",
    );
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_refusal_of_one_input_teaches_no_count() {
    let provider = Provider::choosing(Chat, |request| match request.body.contains("bad") {
        true => Script::error(400, "The text at position 1 of the batch is invalid"),
        false => vectors_for(request),
    });
    let gateway = Setup::new(&[&provider]).start();
    let body = json!({"model": "main", "input": ["0", "bad"]});
    post(&gateway, "/v1/embeddings", &body).error(400);
    assert_in_order(&embed_numbers(&gateway, 5), 5);
    assert_eq!(sizes(&provider).last(), Some(&5));
}
