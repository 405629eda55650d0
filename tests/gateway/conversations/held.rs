//! State that a provider of the Responses format holds.

use nix::sys::signal::Signal;

use super::*;

pub const THREE_KEYS: &str = "[providers.a]
    format = 'responses'
    keys = ['made-up-key-one', 'made-up-key-two', 'made-up-key-three']";

pub fn storing() -> Provider {
    Provider::choosing(Chat, |request| provider_response(request, true))
}

/// Each way to refer to the state of the provider's first response. Each has a conversation of
/// its own, so that nothing but that state ties it to a key.
pub fn mentions() -> [Value; 4] {
    let reasoning = json!({"id": "rs_0", "type": "reasoning", "summary": []});
    let tool = json!({"type": "code_interpreter", "container": "cntr_0"});
    [
        json!({"previous_response_id": "resp_0", "input": "a"}),
        json!({"input": [user("b"), {"type": "item_reference", "id": "msg_0"}]}),
        json!({"input": [user("c"), reasoning]}),
        json!({"input": "d", "tools": [tool]}),
    ]
}

#[test]
fn state_is_used_with_its_key_and_by_its_owner_only_also_after_a_restart() {
    each([false, true], |stream| {
        let provider = storing();
        let gateway = setup(&[&provider]).with(THREE_KEYS).start();
        let first = respond(&gateway, json!({"input": "one", "stream": stream}));
        assert_eq!(first["id"], "resp_0");
        let gateway = gateway.restart(Signal::SIGTERM);
        for fields in mentions() {
            request(&gateway, fields.clone()).key(BOB).send().error(404);
            respond(&gateway, fields);
        }
        assert_eq!(provider.keys(), ["made-up-key-one"; 5]);
    });
}

#[test]
fn a_request_waits_for_its_key_and_holds_up_nobody() {
    let gate = Gate::default();
    let provider = Provider::choosing(Chat, {
        let gate = gate.clone();
        move |request| match request.number {
            1 => Script::new().wait(&gate).close(),
            _ => provider_response(request, true),
        }
    });
    let standby = counting(Chat);
    let limits = "providers.a.key_limits.max_concurrent = 1\ntimeouts.hold = '20ms'";
    let gateway = setup(&[&provider, &standby])
        .with(THREE_KEYS)
        .with(limits)
        .start();
    let first = respond(&gateway, json!({"input": "one"}));
    let mut busy = request(&gateway, after(&first, "two")).key(ALICE).start();
    provider.request(1);
    let mut next = after(&first, "three");
    next["stream"] = true.into();
    let mut waiting = request(&gateway, next).key(ALICE).start();
    assert_eq!(waiting.status(), 200);

    let other = request(&gateway, json!({"input": "other"}))
        .key(ALICE)
        .send();
    assert_eq!(other.header("x-keyweir-provider"), "a");
    assert_eq!(provider.count(), 3);
    gate.open();
    assert_eq!(response_in(&waiting.finish())["status"], "completed");
    response_in(&busy.finish());
    let mut keys = provider.keys();
    assert_ne!(keys.remove(2), "made-up-key-one");
    assert_eq!(keys, ["made-up-key-one"; 4]);
    assert_eq!(standby.count(), 0);
}

#[test]
fn a_key_of_the_same_account_will_do() {
    let provider = Provider::choosing(Chat, |request| match (request.number, request.key()) {
        (1.., "made-up-key-one") => Script::error(401, "Incorrect API key provided"),
        _ => provider_response(request, true),
    });
    let keys = "[providers.a]
        format = 'responses'
        keys = [
            { secret = 'made-up-key-one', account = 'ours' },
            'made-up-key-two',
            { secret = 'made-up-key-three', account = 'ours' },
        ]";
    let gateway = setup(&[&provider]).with(keys).start();
    let first = respond(&gateway, json!({"input": "one"}));
    respond(&gateway, after(&first, "two"));
    assert_eq!(provider.keys().last().unwrap(), "made-up-key-three");
    assert!(!provider.keys().contains(&"made-up-key-two".into()));
}

#[test]
fn an_id_that_was_never_seen_passes_through_and_another_provider_is_never_asked() {
    let provider = storing();
    let other = storing();
    let setup = setup(&[&provider, &other]).with(THREE_KEYS);
    let gateway = setup.with("providers.b.format = 'responses'").start();
    // The reply names this container too, but it wasn't made through the gateway.
    let [.., with_container] = mentions();
    let first = respond(&gateway, with_container.clone());
    response_in(&request(&gateway, with_container).key(BOB).send());
    respond(&gateway, after(&json!({"id": "resp_elsewhere"}), "two"));
    assert_eq!(
        provider.request(2).json()["previous_response_id"],
        "resp_elsewhere"
    );

    let mut elsewhere = after(&first, "two");
    elsewhere["model"] = "b/model-b".into();
    let refused = request(&gateway, elsewhere).key(ALICE).send();
    assert_contains(&refused.error(400), "the provider a holds");
    assert_eq!(other.count(), 0);
}

#[test]
fn the_routes_of_a_response_reach_its_key() {
    let provider = storing();
    let gateway = setup(&[&provider]).with(THREE_KEYS).start();
    respond(&gateway, json!({"input": "one"}));
    let second = respond(&gateway, json!({"input": "two"}));
    let listing = format!("{}/input_items?limit=1", path_of(&second));
    provider.publish(&path_of(&second), &second);
    provider.publish(&listing, &json!({"object": "list"}));

    retrieve(&gateway, &second, BOB).error(404);
    delete(&gateway, &second, BOB).error(404);
    assert_eq!(retrieve(&gateway, &second, ALICE).json(), second);
    let listed = gateway.ask(Chat).key(ALICE).get(&listing).send();
    assert_eq!(listed.json()["object"], "list");
    let mut heads = provider.lookups();
    heads.retain(|head| head.subject().contains("/responses/"));
    assert_eq!(heads.len(), 2);
    let key = provider.request(1).key().to_owned();
    for head in heads {
        assert_eq!(head.get("authorization"), Some(&*format!("Bearer {key}")));
    }
}

#[test]
fn a_deletion_reaches_the_provider() {
    let provider = Provider::choosing(Chat, |request| match request.number {
        0 => provider_response(request, true),
        _ => Script::whole(200, r#"{"deleted":true}"#),
    });
    let gateway = setup(&[&provider]).with(THREE_KEYS).start();
    let first = respond(&gateway, json!({"input": "one"}));
    assert_eq!(delete(&gateway, &first, ALICE).json()["deleted"], true);
    assert_eq!(provider.request(1).path(), "/v1/responses/resp_0");
    assert_eq!(provider.keys(), ["made-up-key-one"; 2]);
}
