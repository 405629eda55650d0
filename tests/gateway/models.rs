//! Discovery and the catalog.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

const DISCOVERED: &str = "models discovered";
const ASK_A: &str = "providers.a.discovery = true";

fn listing(format: Format, entries: &Value) -> Provider {
    let provider = Provider::healthy(format);
    provider.publish("/v1/models", &json!({ "data": entries }));
    provider
}

/// Each listed name, with its window if that is known.
fn listed(gateway: &Gateway) -> Vec<String> {
    let list = gateway.ask(Chat).get("/v1/models").send().json();
    let line = |model: &Value| match (model["id"].as_str().unwrap(), &model["context_window"]) {
        (name, Value::Null) => name.to_owned(),
        (name, window) => format!("{name} {window}"),
    };
    list["data"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn all_pages_are_listed_less_what_the_globs_leave_out() {
    let a = Provider::healthy(Anthropic);
    let first = json!([{"id": "model-a", "max_input_tokens": 8000}, {"id": "other"}]);
    a.publish(
        "/v1/models",
        &json!({"data": first, "has_more": true, "last_id": "other"}),
    );
    a.publish(
        "/v1/models?after_id=other",
        &json!({"data": [{"id": "model-old"}, {"id": "model-z"}]}),
    );
    let globs = "providers.a.discovery = { allow = 'model-*', ignore = '*-old' }";
    let gateway = Setup::new(&[&a]).with(globs).start();
    gateway.wait_for_log(DISCOVERED, 1);
    assert_eq!(
        listed(&gateway),
        ["main 8000", "a/model-a 8000", "a/model-z"]
    );
    assert_eq!(a.lookups()[0].get("x-api-key"), Some(&*Setup::secret('a')));
    gateway
        .ask(Chat)
        .model("a/model-old")
        .send()
        .assert_answered();
}

#[test]
fn a_bare_name_works_when_one_provider_lists_it() {
    let (a, b) = (
        listing(Chat, &json!(["both"])),
        listing(Chat, &json!(["both", "model-b"])),
    );
    let gateway = Setup::new(&[&a, &b])
        .with(ASK_A)
        .with("providers.b.discovery = true")
        .start();
    gateway.wait_for_log(DISCOVERED, 2);
    gateway
        .ask(Chat)
        .model("model-b")
        .send()
        .assert_answered_by("b");
    assert_contains(
        &gateway.ask(Chat).model("both").send().error(404),
        "`a/both`, `b/both`",
    );
}

#[test]
fn it_spends_no_limit_and_rests_no_key() {
    let a = listing(Chat, &json!(["m"]));
    let keys = "[providers.a]\nkeys = ['revoked', 'good']\nrotation = 'sequential'\nlimits.rpd = 1";
    let gateway = Setup::new(&[&a]).with(ASK_A).with(keys).start();
    gateway.wait_for_log(DISCOVERED, 1);
    gateway.ask(Chat).send().assert_answered();
    assert_eq!(
        (a.lookups().len(), a.keys()),
        (2, vec!["revoked".to_owned()])
    );
}

#[test]
fn a_provider_that_never_answers_delays_nothing_and_one_that_is_off_is_not_asked() {
    let (a, b) = (Provider::healthy(Chat), listing(Chat, &json!(["m"])));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let table = format!(
        "providers.silent.base_url = '{}'",
        silent.local_addr().unwrap()
    );
    let gateway = Setup::new(&[&a, &b])
        .with(&table)
        .with("providers.b.discovery = true")
        .start();
    let _held = silent.accept().unwrap();
    gateway.wait_for_log(DISCOVERED, 1);
    gateway.ask(Chat).send().assert_answered_by("a");
    assert!(a.lookups().is_empty());
}

#[test]
fn a_list_is_refreshed_and_outlasts_failures_a_reload_and_a_restart() {
    let a = listing(Chat, &json!(["old"]));
    let gateway = Setup::new(&[&a])
        .with("providers.a.discovery.refresh = '20ms'")
        .start();
    gateway.wait_for_log(DISCOVERED, 1);
    a.publish("/v1/models", &json!([{"id": "new", "max_model_len": 8000}]));
    let expected = ["main", "a/model-a", "a/new 8000"];
    wait_for("the new list", || {
        (listed(&gateway) == expected).then_some(())
    });

    gateway.reload_with("providers.a.keys = 'revoked'");
    gateway.wait_for_log("it answered 401", 1);
    assert_eq!(listed(&gateway), expected);

    assert_eq!(
        listed(&gateway.restart(nix::sys::signal::Signal::SIGKILL)),
        expected
    );
}

#[test]
fn llama_cpp_is_asked_for_the_window_that_it_serves() {
    let entry = json!({"id": "model-a", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}});
    let a = listing(Chat, &json!([entry]));
    a.publish(
        "/props",
        &json!({"default_generation_settings": {"n_ctx": 4096}}),
    );
    let gateway = Setup::new(&[&a]).with(ASK_A).start();
    gateway.wait_for_log(DISCOVERED, 1);
    assert_eq!(listed(&gateway), ["main 4096", "a/model-a 4096"]);
}

#[test]
fn a_catalog_from_a_file_or_a_url_fills_the_gaps() {
    let limit = json!({"limit": {"context": 9000, "output": 500}});
    let catalog = json!({"acme": {"models": {"model-a": limit, "own": limit}}});
    each([true, false], |is_file| {
        let a = listing(Chat, &json!([{"id": "own", "context_length": 7000}]));
        a.publish("/api.json", &catalog);
        let source = if is_file {
            "api.json".into()
        } else {
            format!("http://{}/api.json", a.address)
        };
        let setup = Setup::new(&[&a])
            .with(ASK_A)
            .with("providers.a.catalog_id = 'acme'");
        setup.file("api.json", &catalog.to_string());
        let gateway = setup.with(&format!("catalog.source = '{source}'")).start();
        gateway.wait_for_log(DISCOVERED, 1);
        gateway.wait_for_log("catalog read", 1);
        assert_eq!(
            listed(&gateway),
            ["main 9000", "a/model-a 9000", "a/own 7000"]
        );
        gateway.ask(Chat).model("a/own").send().assert_answered();
        assert_eq!(a.request(0).json()["max_tokens"], 500);
    });
}

#[test]
fn a_key_that_is_switched_off_is_not_used_to_list_models() {
    let a = listing(Chat, &json!(["m"]));
    let keys = "providers.a.keys = [{ name = 'one', secret = 'first' }, { secret = 'second' }]";
    let gateway = Setup::new(&[&a]).with(keys).start();
    let off = json!({"provider": "a", "key": "one", "on": false});
    assert_eq!(gateway.act("/api/switch", off).send().status, 200);
    gateway.reload_with(ASK_A);
    gateway.wait_for_log(DISCOVERED, 1);
    assert_eq!(a.lookups().len(), 1);
    assert_eq!(a.lookups()[0].get("authorization"), Some("Bearer second"));
}
