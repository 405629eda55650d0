//! Turns that the gateway stores, as their client sees them.

use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_conversation_goes_on_after_a_crash_an_upgrade_and_a_failover() {
    each([false, true], |stream| {
        let failing = Provider::start(
            Anthropic,
            [Script::saying("first"), Script::error(503, "down")],
        );
        let standby = counting(Chat);
        let gateway = setup(&[&failing, &standby]).start();
        let opening =
            json!({"input": "one", "instructions": "Be brief.", "stream": stream, "store": true});
        let reply = request(&gateway, opening).key(ALICE).send();
        assert_eq!(reply.head.get("x-keyweir-dropped"), None);
        let first = response_in(&reply);
        assert_eq!(first["store"], true);

        let mut gateway = gateway.restart(Signal::SIGKILL);
        let mut next = after(&first, "two");
        next["stream"] = stream.into();
        let second = respond(&gateway, next);
        let _old = gateway.upgrade();
        respond(&gateway, after(&second, "three"));
        // Instructions are for one turn only.
        assert_eq!(
            last_texts(&standby),
            ["one", "first", "two", "answer 0", "three"]
        );

        respond(&gateway, after(&first, "another branch"));
        assert_eq!(last_texts(&standby), ["one", "first", "another branch"]);
    });
}

#[test]
fn a_reference_stands_for_a_message_or_a_call() {
    each([false, true], |stream| {
        let calling = Script::begun().tool_call(r#"{"city":"Oslo"}"#).done();
        let provider = Provider::start(Chat, [calling, Script::answer()]);
        let gateway = setup(&[&provider]).start();
        let first = respond(&gateway, json!({"input": "one", "stream": true}));
        let call_id = &first["output"][1]["call_id"];
        let result = json!({"type": "function_call_output", "call_id": call_id, "output": "sunny"});
        let input = [vec![user("one")], references(&first), vec![result]].concat();
        respond(
            &gateway,
            json!({"input": input, "store": false, "stream": stream}),
        );

        let sent = provider.request(1);
        let messages = &sent.json()["messages"];
        assert_eq!(messages[1]["content"], HEAD);
        assert_eq!(
            messages[1]["tool_calls"][0]["function"]["arguments"],
            r#"{"city":"Oslo"}"#
        );
        assert_eq!(messages[2]["content"], "sunny");
        assert_lacks(&sent.body, secret_of(&first));
    });
}

#[test]
fn a_resumed_stream_is_stored_whole() {
    let cut = Script::begun().close();
    let provider = Provider::start(Chat, [cut, Script::saying(TAIL), Script::answer()]);
    let gateway = setup(&[&provider])
        .with("routes.main.resume = true")
        .start();
    let first = respond(&gateway, json!({"input": "one", "stream": true}));
    respond(&gateway, after(&first, "two"));
    assert_eq!(last_texts(&provider), ["one", ANSWER, "two"]);
}

#[test]
fn a_response_can_be_retrieved_listed_and_deleted() {
    let provider = counting(Chat);
    let gateway = setup(&[&provider]).start();
    let first = respond(&gateway, json!({"input": "one"}));
    let second = respond(&gateway, after(&first, "two"));
    assert_eq!(retrieve(&gateway, &first, ALICE).json(), first);
    assert_eq!(
        retrieve(&gateway, &second, ALICE).json()["previous_response_id"],
        first["id"]
    );

    let list = |query: &str| {
        let path = format!("{}/input_items?{query}", path_of(&second));
        gateway.ask(Chat).key(ALICE).get(&path).send()
    };
    let texts = |page: &Value| -> Vec<Value> {
        let items = page["data"].as_array().unwrap().iter();
        items
            .map(|item| item["content"][0]["text"].clone())
            .collect()
    };
    assert_eq!(texts(&list("").json()), ["two", "answer 0", "one"]);
    let page = list("order=asc&limit=2").json();
    assert_eq!(texts(&page), ["one", "answer 0"]);
    assert_eq!(page["has_more"], true);
    let rest = list(&format!(
        "order=asc&after={}",
        page["last_id"].as_str().unwrap()
    ))
    .json();
    assert_eq!(texts(&rest), ["two"]);
    assert_eq!(rest["has_more"], false);
    assert_contains(&list("limit=0").error(400), "`limit`");

    assert_eq!(delete(&gateway, &first, ALICE).json()["deleted"], true);
    retrieve(&gateway, &first, ALICE).error(404);
    // The later turn is still there, but its history is not, and is never sent in part.
    assert_eq!(retrieve(&gateway, &second, ALICE).status, 200);
    let refused = request(&gateway, after(&second, "three")).key(ALICE).send();
    refused.error(404);
    assert_eq!(
        refused.json()["error"]["code"],
        "previous_response_not_found"
    );
    assert_eq!(provider.count(), 2);
}

#[test]
fn another_client_gets_the_same_answer_as_for_an_unknown_id() {
    let provider = counting(Chat);
    let gateway = setup(&[&provider]).start();
    let known = respond(&gateway, json!({"input": "one"}));
    let unknown = known
        .to_string()
        .replace(secret_of(&known), &"7".repeat(32));
    let errors = |response: &Value| {
        let listing = format!("{}/input_items", path_of(response));
        [
            request(&gateway, after(response, "two")).key(BOB).send(),
            request(&gateway, json!({"input": references(response)}))
                .key(BOB)
                .send(),
            retrieve(&gateway, response, BOB),
            gateway.ask(Chat).key(BOB).get(&listing).send(),
            delete(&gateway, response, BOB),
        ]
        .map(|reply| reply.error(404))
    };
    assert_eq!(
        errors(&known),
        errors(&serde_json::from_str(&unknown).unwrap())
    );
    assert_eq!(provider.count(), 1);
    assert_eq!(retrieve(&gateway, &known, ALICE).status, 200);
}

#[test]
fn tokens_are_counted_with_the_history_and_its_size_is_bounded() {
    let provider = counting(Chat);
    let gateway = setup(&[&provider]).with("server.max_body = '10kB'").start();
    let long = "word ".repeat(1200);
    let first = respond(&gateway, json!({"input": long}));
    let count = request(&gateway, after(&first, "two")).key(ALICE);
    let count = count.at("/v1/responses/input_tokens").send().json();
    assert!(count["input_tokens"].as_u64().unwrap() > 1000, "{count}");
    let refused = request(&gateway, after(&first, &long)).key(ALICE).send();
    assert_contains(&refused.error(413), "`server.max_body`");
}

#[test]
fn a_provider_of_the_same_format_gets_the_history_without_the_gateways_ids() {
    let chat = counting(Chat);
    let native = Provider::choosing(Chat, |request| provider_response(request, true));
    let gateway = setup(&[&chat, &native])
        .with("providers.b.format = 'responses'")
        .start();
    let first = respond(&gateway, json!({"input": "one"}));
    let inputs = [
        after(&first, "two"),
        json!({"input": [user("one"), references(&first)[0], user("two")]}),
        json!({"input": [user("one"), first["output"][0], user("two")]}),
    ];
    for path in ["/v1/responses", "/v1/responses/compact"] {
        for mut fields in inputs.clone() {
            fields["model"] = "b/model-b".into();
            response_in(&request(&gateway, fields).key(ALICE).at(path).send());
            let sent = native.requests().pop().unwrap();
            assert_eq!(sent.json()["input"][1]["content"][0]["text"], "answer 0");
            assert_eq!(sent.json()["input"][2], user("two"));
            assert_lacks(&sent.body, "_kw_");
        }
    }
}

#[test]
fn the_gateway_stores_the_turn_of_a_provider_that_says_it_does_not() {
    each([false, true], |stream| {
        let stateless = Provider::choosing(Chat, |request| provider_response(request, false));
        let gateway = setup(&[&stateless])
            .with("providers.a.format = 'responses'")
            .start();
        let first = respond(&gateway, json!({"input": "one", "stream": stream}));
        assert_eq!(first["store"], true);
        respond(&gateway, after(&first, "two"));
        respond(
            &gateway,
            json!({"input": [user("one"), references(&first)[2], user("two")]}),
        );
        for sent in &stateless.requests()[1..] {
            assert_contains(&sent.body, "answer 0");
            assert_lacks(&sent.body, "previous_response_id");
            assert_lacks(&sent.body, "_kw_");
        }
    });
}
