//! What an operator sees and does: the status, its gauges, clearing and the switches.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const TWO_KEYS: &str = "providers.a.keys = [
    { name = 'one', secret = 'secret-one' }, { name = 'two', secret = 'secret-two' }]";

fn status(gateway: &Gateway) -> Value {
    gateway.admin("/api/status").send().json()
}

#[track_caller]
fn act(gateway: &Gateway, action: &str, body: Value) {
    let reply = gateway.act(&format!("/api/{action}"), body).send();
    assert_eq!(reply.status, 200, "{}", reply.body);
}

#[track_caller]
fn assert_gauges(gateway: &Gateway, lines: &[&str]) {
    let metrics = gateway.admin("/metrics").send().body;
    lines
        .iter()
        .for_each(|line| assert_contains(&metrics, &format!("\nkeyweir_{line}\n")));
}

fn command(gateway: &Gateway, setup: &Setup) -> Result<String, String> {
    setup.run(&[
        "status",
        "--admin-listen",
        &gateway.admin_address().to_string(),
    ])
}

#[test]
fn status_shows_each_key_what_is_left_and_when_it_returns() {
    let answer = Script::answer()
        .header("x-ratelimit-limit-tokens", "9000")
        .header("x-ratelimit-remaining-tokens", "1234")
        .header("x-ratelimit-reset-tokens", "10m");
    let provider = Provider::start(Chat, [Script::rate_limit("600"), answer]);
    let limits = "providers.a.key_limits.rpd = 10";
    let gateway = Setup::new(&[&provider]).with(TWO_KEYS).with(limits).start();
    gateway.ask(Chat).send().assert_answered();

    let said = command(&gateway, &Setup::bare()).unwrap();
    let (one, two) = said.split_once("  two ").unwrap();
    assert_contains(one, "one  resting  rate limited (model-a), back in ");
    assert_contains(two, "ready    9 of 10 requests a day left");
    assert_contains(two, "1234 of 9000 tokens");
    assert_gauges(
        &gateway,
        &[
            r#"key_state{key="one",provider="a",state="resting"} 1"#,
            r#"key_state{key="two",provider="a",state="resting"} 0"#,
            r#"key_resting{cause="rate_limited",key="one",provider="a"} 1"#,
            r#"quota_remaining{key="two",model="",provider="a",unit="requests",window="86400s"} 9"#,
        ],
    );
}

#[test]
fn status_needs_the_token_but_no_provider_key() {
    let provider = Provider::healthy(Chat);
    let token = "server.admin_token = 'made-up-admin-token'";
    let mut gateway = Setup::new(&[&provider]).with(token).start();
    assert_contains(
        &command(&gateway, &Setup::bare()).unwrap_err(),
        "admin token",
    );
    let elsewhere = Setup::new(&[&provider])
        .with(token)
        .with("providers.a.keys = ['env:UNSET']");
    assert_contains(&command(&gateway, &elsewhere).unwrap(), "ready");
    gateway.signal(Signal::SIGINT);
    gateway.wait_for_exit();
    assert_contains(&command(&gateway, &elsewhere).unwrap_err(), "keyweir serve");
}

#[test]
fn the_queue_says_why_and_clearing_a_rest_serves_it() {
    let provider = Provider::start(Chat, [Script::rate_limit("100"), Script::answer()]);
    let gateway = Setup::new(&[&provider]).with(TWO_KEYS).start();
    act(
        &gateway,
        "switch",
        json!({"provider": "a", "key": "two", "on": false}),
    );
    let mut request = gateway.ask(Chat).start();
    let line = wait_for("the queue", || status(&gateway)["queue"].get(0).cloned());
    assert_contains(line["reason"].as_str().unwrap(), "rate limited");
    assert_gauges(
        &gateway,
        &[
            "requests_in_flight 1",
            r#"provider_queue_depth{provider="a"} 1"#,
        ],
    );

    act(
        &gateway,
        "clear",
        json!({"provider": "a", "key": "one", "model": "another"}),
    );
    assert_eq!(
        status(&gateway)["providers"][0]["keys"][0]["state"],
        "resting"
    );
    act(&gateway, "clear", json!({"provider": "a", "key": "one"}));
    request.finish().assert_answered();
    assert_eq!(provider.keys(), ["secret-one"; 2]);
}

#[test]
fn an_open_breaker_shows_until_it_is_cleared() {
    let (a, b) = (Provider::down(Chat), Provider::healthy(Chat));
    let health = "providers.a.health = { breaker_failures = 1, breaker_open = '1h', max_breaker_open = '1h' }";
    let gateway = Setup::new(&[&a, &b]).with(health).start();
    gateway.ask(Chat).send().assert_answered_by("b");
    a.come_up();
    gateway.ask(Chat).send().assert_answered_by("b");
    assert_eq!(
        status(&gateway)["providers"][0]["holds"][0]["cause"],
        "breaker_open"
    );
    assert_gauges(&gateway, &[r#"breakers_open{provider="a"} 1"#]);
    act(&gateway, "clear", json!({"provider": "a"}));
    gateway.ask(Chat).send().assert_answered_by("a");
}

#[test]
fn switching_off_moves_those_who_wait_and_spares_what_runs() {
    let gate = Gate::default();
    let a = Provider::start(Chat, [Script::new().wait(&gate).open().text(ANSWER).done()]);
    let b = Provider::healthy(Chat);
    let one_at_once = "providers.a.limits.max_concurrent = 1\nroutes.main.patience = '1m'";
    let gateway = Setup::new(&[&a, &b]).with(one_at_once).start();
    let mut running = gateway.ask(Chat).streamed().start();
    a.request(0);
    let mut waiting = gateway.ask(Chat).start();
    wait_for("the queue", || {
        (status(&gateway)["queued"] == 1).then_some(())
    });
    act(&gateway, "switch", json!({"provider": "a", "on": false}));
    waiting.finish().assert_answered_by("b");
    gate.open();
    running.finish().assert_answered_by("a");
    assert_contains(
        &gateway.ask(Chat).model("a/model-a").send().error(503),
        "switched off",
    );
}

#[test]
fn a_switch_outlasts_a_reload_and_a_restart() {
    let provider = Provider::healthy(Chat);
    let restart = |mut gateway: Gateway| {
        // Once it serves, it handles signals.
        gateway.ask(Chat).get("/healthz").send();
        gateway.signal(Signal::SIGTERM);
        assert!(gateway.wait_for_exit().success());
        gateway.setup.start()
    };
    let ask_twice =
        |gateway: &Gateway| (0..2).for_each(|_| _ = gateway.ask(Chat).send().assert_answered());
    let gateway = Setup::new(&[&provider]).with(TWO_KEYS).start();
    act(
        &gateway,
        "switch",
        json!({"provider": "a", "key": "one", "on": false}),
    );
    gateway.reload_with("providers.a.key_limits.rpm = 100");
    let gateway = restart(gateway);
    ask_twice(&gateway);
    assert_eq!(provider.keys(), ["secret-two"; 2]);

    act(
        &gateway,
        "switch",
        json!({"provider": "a", "key": "one", "on": true}),
    );
    ask_twice(&gateway);
    assert_contains(&provider.keys().concat(), "secret-one");
    assert_eq!(
        status(&restart(gateway))["providers"][0]["keys"][0]["state"],
        "ready"
    );
}

#[test]
fn the_last_reload_is_reported() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    gateway.setup.file("keyweir.toml", "[servr]");
    gateway.wait_for_log("config not reloaded", 1);
    assert_contains(&command(&gateway, &Setup::bare()).unwrap(), "servr");
    assert_gauges(&gateway, &["config_reload_failing 1"]);
    gateway.reload_with("timeouts.idle = '5s'");
    assert_gauges(
        &gateway,
        &[
            "config_reload_failing 0",
            r#"config_reloads_total{result="success"} 1"#,
        ],
    );
}

#[test]
fn commands_find_the_gateway_in_spite_of_a_bad_config() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with("server.admin_token = 'env:TOKEN'");
    setup.file(".env", "TOKEN=made-up-admin-token");
    setup.command(&["keys", "create", "app"]).unwrap();
    let gateway = setup.start();
    let (setup, good) = (&gateway.setup, gateway.setup.config_with(""));
    let mistakes = [
        setup.config_with("server.threds = 1"),
        setup.config_with("routes.main.targets = ['nobody/m']"),
        format!("{good}\n[broken"),
        format!("\u{feff}name = \"unclosed\n{good}").replace('\n', "\r\n"),
    ];
    for config in mistakes {
        setup.file("keyweir.toml", &config);
        setup.command(&["check"]).unwrap_err();
        assert_contains(
            &setup.command(&["status", "-c", "keyweir.toml"]).unwrap(),
            "ready",
        );
        assert_contains(&setup.command(&["keys", "list"]).unwrap(), "app");
        assert_eq!(
            setup.command(&["admin-token"]).unwrap(),
            "made-up-admin-token\n"
        );
        setup.command(&["usage"]).unwrap();
        setup.command(&["forget-counts"]).unwrap();
    }
    // To guess at the folder would put the key where no gateway looks.
    for line in [
        "data_dri = 'data'",
        "data_dir = 'data",
        "data_dir = data",
        "data_dir = []",
    ] {
        setup.file("keyweir.toml", &format!("[server]\n{line}\n"));
        assert_contains(
            &setup.command(&["keys", "create", "lost"]).unwrap_err(),
            "keyweir.toml",
        );
    }
}

#[test]
fn forgetting_counts_keeps_keys_spend_and_switches() {
    each([true, false], |is_running| {
        let provider = Provider::choosing(Chat, |request| match request.json()["model"].as_str() {
            Some("limited") => Script::rate_limit("3000"),
            _ => Script::answer(),
        });
        let setup = Setup::new(&[&provider]).with(TWO_KEYS).with(
            "providers.a.models.model-a.key_limits.rpd = 1
            providers.a.models.'*'.price = { input = 1000, output = 1000 }",
        );
        assert_contains(&setup.command(&["forget-counts"]).unwrap(), "Forgot");
        let mut gateway = setup.start();
        act(
            &gateway,
            "switch",
            json!({"provider": "a", "key": "one", "on": false}),
        );
        gateway.ask(Chat).model("a/limited").send().error(429);
        let key = gateway
            .act("/api/keys", json!({"name": "app", "limits": {"rpd": 1}}))
            .send()
            .json();
        let ask = |gateway: &Gateway| {
            gateway
                .ask(Chat)
                .key(key["secret"].as_str().unwrap())
                .send()
        };
        ask(&gateway).assert_answered();
        ask(&gateway).error(429);
        assert_eq!(
            status(&gateway)["providers"][0]["keys"][1]["state"],
            "resting"
        );

        if !is_running {
            gateway.signal(Signal::SIGTERM);
            gateway.wait_for_exit();
        }
        gateway.setup.command(&["forget-counts"]).unwrap();
        if !is_running {
            gateway = gateway.setup.start();
        }
        let keys = &status(&gateway)["providers"][0]["keys"];
        assert_eq!([&keys[0]["state"], &keys[1]["state"]], ["off", "ready"]);
        assert_eq!(
            gateway.admin("/api/keys").send().json()[0]["spent_usd"],
            0.018
        );
        gateway.ask(Chat).send().error(401);
        ask(&gateway).assert_answered();
        ask(&gateway).error(429);

        gateway.setup.command(&["forget-counts"]).unwrap();
        ask(&gateway.restart(Signal::SIGKILL)).assert_answered();
    });
}

#[test]
fn the_demo_has_priced_usage_by_client_and_leaves_no_file() {
    let setup = Setup::bare();
    let folder = setup.path("tmp");
    std::fs::create_dir(&folder).unwrap();
    let mut gateway = setup
        .env("TMPDIR", folder.to_str().unwrap())
        .start_with(&["demo"]);
    wait_for("several clients to have spent", || {
        let usage = gateway.admin("/api/usage?by=client").send().json();
        (usage[1]["cost_usd"].as_f64()? > 0.0).then_some(())
    });
    gateway.signal(Signal::SIGINT);
    gateway.wait_for_exit();
    assert_eq!(folder.read_dir().unwrap().count(), 0);
}

#[test]
fn status_shows_a_learned_rule_as_the_lines_that_pin_it_until_it_is_forgotten() {
    let provider = Provider::choosing(Chat, |request| match request.json().get("seed") {
        Some(_) => Script::error(400, "Unknown parameter: 'seed'."),
        None => Script::answer(),
    });
    let attempts = |gateway: &Gateway| {
        gateway
            .ask(Chat)
            .field("seed", 1)
            .send()
            .assert_answered()
            .attempts()
    };
    let gateway = Setup::new(&[&provider]).start();
    assert_eq!([attempts(&gateway), attempts(&gateway)], [2, 1]);
    let admin = gateway.admin_address().to_string();
    let command = |args: &[&str]| {
        gateway
            .setup
            .command(&[args, &["--admin-listen", &admin]].concat())
    };
    let status = command(&["status"]).unwrap();
    let (_, lines) = status.split_once("clears these.").unwrap();
    assert_contains(lines, r#"drop = ["chat:seed"]"#);
    assert_eq!(attempts(&Setup::new(&[&provider]).with(lines).start()), 1);

    assert_contains(&command(&["forget-rules", "z"]).unwrap_err(), "no provider");
    command(&["forget-rules", "a/other"]).unwrap();
    assert_eq!(attempts(&gateway), 1);
    command(&["forget-rules", "a"]).unwrap();
    assert_lacks(&command(&["status"]).unwrap(), "seed");
    assert_eq!(attempts(&gateway), 2);
}

#[test]
fn a_provider_is_not_ready_when_none_of_its_keys_is() {
    let provider = Provider::start(Chat, [Script::rate_limit("600")]);
    let setup = Setup::new(&[&provider]).with(TWO_KEYS);
    let gateway = setup.with("timeouts.queue = '0s'").start();
    assert_eq!(status(&gateway)["providers"][0]["outages"], json!([]));
    gateway.ask(Chat).send().error(429);
    assert_contains(
        &command(&gateway, &Setup::bare()).unwrap(),
        "a      resting  can't serve (model-a), back in ",
    );
    assert_gauges(
        &gateway,
        &[r#"provider_state{provider="a",state="ready"} 0"#],
    );

    act(&gateway, "clear", json!({"provider": "a", "key": "two"}));
    assert_eq!(status(&gateway)["providers"][0]["state"], "ready");
    act(
        &gateway,
        "switch",
        json!({"provider": "a", "key": "two", "on": false}),
    );
    assert_eq!(
        status(&gateway)["providers"][0]["outages"][0]["model"],
        "model-a"
    );
}
