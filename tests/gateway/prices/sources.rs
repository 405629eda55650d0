//! Where a price comes from.

use nix::sys::signal::Signal;

use super::*;

const AS_OPENAI: &str = "providers.a.models.'*'.priced_as = 'openai'";

fn sources(gateway: &Gateway, count: usize) -> Value {
    let rows = rows(gateway, count);
    rows.iter().map(|row| row["cost_source"].clone()).collect()
}

fn price_data(input: f64) -> Value {
    json!([{"id": "openai", "name": "OpenAI", "api_pattern": "none", "models": [
        {"id": "gpt-next", "match": {"equals": "gpt-next"}, "prices": {"input_mtok": input}}]}])
}

#[test]
fn with_only_a_vendors_key_the_first_request_of_a_budgeted_key_is_priced() {
    let claude = json!({"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn",
        "usage": {"input_tokens": 1000, "output_tokens": 100}});
    let gpt = completion("", tokens(1000, 100));
    let cases = [
        ("OPENAI", "openai/gpt-4o-mini", gpt.clone(), 0.00021),
        ("ANTHROPIC", "anthropic/claude-haiku-4-5", claude, 0.0015),
        ("GEMINI", "gemini/gemini-2.5-flash", gpt, 0.00055),
    ];
    each(cases, |(vendor, model, reply, usd)| {
        let provider = replying(Chat, [reply]);
        let setup = Setup::bare()
            .env(&format!("{vendor}_API_KEY"), "made-up-vendor-key")
            .env(&format!("{vendor}_API_BASE"), &provider.url());
        let create = ["keys", "create", "thrifty", "--budget", "5"];
        let made = setup.command(&create).unwrap();
        let gateway = setup.start();
        let reply = gateway.ask(Chat).key(made.trim()).model(model).send();
        reply.assert_answered();
        assert_eq!(reply.header("x-keyweir-cost-usd"), usd.to_string());
        let row = &rows(&gateway, 1)[0];
        assert_eq!(row["cost_usd"], usd);
        assert_eq!(row["cost_source"], "bundled");
    });
}

#[test]
fn the_config_beats_the_reply_which_beats_the_list_the_catalog_and_the_bundled_data() {
    let plain = completion("", tokens(1000, 0));
    let stated = completion("", json!({"prompt_tokens": 1000, "cost": 0.25}));
    let replies = [&stated, &stated, &plain, &plain, &plain, &plain];
    let provider = replying(Chat, replies.map(Value::clone));
    let listed = json!({"id": "gpt-4o", "pricing": {"input": 7, "output": 7}});
    provider.publish("/v1/models", &json!({"data": [listed]}));
    let cost = json!({"cost": {"input": 9, "output": 9}});
    let catalog = json!({"a": {"models": {"gpt-4o": cost, "gpt-4.1": cost}}});
    let setup = Setup::new(&[&provider])
        .with(AS_OPENAI)
        .with("providers.a.models.o3.price = { input = 3, output = 3 }")
        .with("providers.a.discovery = true\ncatalog.source = 'catalog.json'");
    setup.file("catalog.json", &catalog.to_string());
    let gateway = setup.start();
    gateway.wait_for_log("models discovered", 1);
    for (model, usd) in [
        ("a/o3", Some("0.003")),
        ("a/gpt-4o", Some("0.25")),
        ("a/gpt-4o", Some("0.007")),
        ("a/gpt-4.1", Some("0.009")),
        ("a/gpt-4o-mini", Some("0.00015")),
        ("a/unheard-of", None),
    ] {
        assert_eq!(cost_of(&gateway, model).as_deref(), usd, "{model}");
    }
    assert_eq!(
        sources(&gateway, 6),
        json!(["config", "reported", "list", "catalog", "bundled", null])
    );
}

#[test]
fn a_local_preset_is_free_and_neither_an_address_nor_a_name_gives_a_price() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider, &provider])
        .with("providers.a.preset = 'vllm'")
        .start();
    assert_eq!(cost_of(&gateway, "a/gpt-4o").unwrap(), "0");
    assert_eq!(cost_of(&gateway, "b/gpt-4o"), None);
    assert_eq!(sources(&gateway, 2), json!(["preset", null]));
}

#[test]
fn an_alias_costs_what_the_model_that_answered_does_unless_it_is_priced_as_another() {
    let reply = completion("gpt-4o-2024-08-06", tokens(1000, 0));
    let provider = replying(Chat, [reply.clone(), reply]);
    let gateway = Setup::new(&[&provider])
        .with(AS_OPENAI)
        .with("providers.a.models.mini.priced_as = 'openai/gpt-4o-mini'")
        .start();
    assert_eq!(cost_of(&gateway, "a/deployment").unwrap(), "0.0025");
    assert_eq!(cost_of(&gateway, "a/mini").unwrap(), "0.00015");
    assert_eq!(rows(&gateway, 2)[0]["served_model"], "gpt-4o-2024-08-06");
}

#[test]
fn refreshed_prices_outlast_a_restart_and_a_source_that_breaks() {
    let provider = replying(Chat, vec![completion("", tokens(1000, 0)); 3]);
    provider.publish("/v1/models/prices.json", &price_data(40.0));
    let source = format!("prices.source = '{}/models/prices.json'", provider.url());
    let setup = Setup::new(&[&provider]).with(AS_OPENAI).with(&source);
    let gateway = setup.start();
    gateway.wait_for_log("price data read", 1);
    assert_eq!(cost_of(&gateway, "a/gpt-next").unwrap(), "0.04");
    assert_eq!(cost_of(&gateway, "a/gpt-4o").unwrap(), "0.0025");
    assert_eq!(sources(&gateway, 2), json!(["refreshed", "bundled"]));

    provider.publish("/v1/models/prices.json", &json!({"error": "gone"}));
    let gateway = gateway.restart(Signal::SIGTERM);
    gateway.wait_for_log("the price data can't be read", 1);
    assert_eq!(cost_of(&gateway, "a/gpt-next").unwrap(), "0.04");
}

#[test]
fn a_file_of_prices_is_read_again_at_a_reload_however_it_was_saved() {
    let provider = replying(Chat, vec![completion("", tokens(1000, 0)); 2]);
    let setup = Setup::new(&[&provider])
        .with(AS_OPENAI)
        .with("prices.source = 'prices.json'");
    setup.file("prices.json", &price_data(40.0).to_string());
    let gateway = setup.start();
    assert_eq!(cost_of(&gateway, "a/gpt-next").unwrap(), "0.04");
    gateway.wait_for_log("price data read", 1);
    let saved = format!("\u{FEFF} {:#}\n\n", price_data(50.0)).replace('\n', "\r\n");
    gateway.setup.file("prices.json", &saved);
    gateway.reload_with("providers.a.models.other.priced_as = 'opnai'");
    gateway.wait_for_log("`priced_as` names \"opnai\"", 1);
    assert_eq!(cost_of(&gateway, "a/gpt-next").unwrap(), "0.05");
}

#[test]
fn the_providers_request_id_reaches_the_client_and_the_row_unless_it_is_no_id() {
    let with_id = |id: &str| Script::answer().header("x-request-id", id);
    let failure = Script::error(500, "down").header("request-id", "req_0");
    let a = Provider::start(Chat, [failure]);
    let echo = format!("req-{}", Setup::secret('b'));
    let long = "x".repeat(200);
    let ids = ["req_1", "req_2", &echo, &long, "<b>"];
    let b = Provider::start(Chat, ids.map(with_id));
    let gateway = Setup::new(&[&a, &b]).start();
    let header = "x-keyweir-provider-request-id";
    assert_eq!(gateway.ask(Chat).send().header(header), "req_1");
    let direct = || gateway.ask(Chat).model("b/m");
    assert_eq!(direct().streamed().send().header(header), "req_2");
    for _ in 0..3 {
        assert_eq!(direct().send().head.get(header), None);
    }
    let row = &rows(&gateway, 5)[0];
    assert_eq!(row["provider_request_id"], "req_1");
    let attempts = row["attempt_log"].as_array().unwrap();
    let facts = |attempt: &Value| json!([attempt["status"], attempt["provider_request_id"]]);
    assert_eq!(facts(&attempts[0]), json!([500, "req_0"]));
    assert_eq!(facts(attempts.last().unwrap()), json!([200, "req_1"]));
}
