//! What a team's members share.

use super::*;

#[test]
fn members_share_a_budget_beside_their_own() {
    let provider = Provider::healthy(Chat);
    let gateway = priced(&provider)
        .with(&team("budget = { usd = 3, per = 'day' }, class = 'batch'"))
        .with("clients.ada.budget = { usd = 1, per = 'total' }\nclients.ada.class = 'normal'")
        .with("clients.solo.key = 'solo'")
        .start();
    ask(&gateway, "ada").send().assert_answered();
    assert_contains(
        &ask(&gateway, "ada").send().error(429),
        "The client `ada` has spent",
    );
    (0..2).for_each(|_| _ = ask(&gateway, "bob").send().assert_answered());
    assert_contains(
        &ask(&gateway, "bob").send().error(429),
        "The team `lab` has spent",
    );
    ask(&gateway, "solo").send().assert_answered();

    let bob = me(&gateway, "bob").json();
    let by_team = json!({"by": "team", "until": bob["team"]["renews"].as_str().unwrap()});
    assert_eq!(bob["client"], "bob");
    assert_eq!(bob["class"], "batch");
    assert_eq!(bob["spent_usd"], 2.0);
    assert_eq!(bob["refused"], by_team);
    assert_eq!(bob["team"]["name"], "lab");
    assert_eq!(bob["team"]["spent_usd"], 3.0);
    assert_lacks(&bob.to_string(), "ada");
    assert_eq!(me(&gateway, "ada").json()["class"], "normal");

    let keys = gateway.admin("/api/keys").send().json();
    assert_eq!(keys[0]["refused"], json!({"by": "key", "until": null}));
    assert_eq!(keys[1]["refused"], by_team);
    assert_eq!(keys[2]["refused"], Value::Null);
    let teams = gateway.admin("/api/teams").send().json();
    assert_eq!(teams[0]["members"], json!(["ada", "bob"]));
    assert_eq!(teams[0]["refused"], by_team);
}

#[test]
fn a_burst_from_all_members_uses_the_budget_and_no_more() {
    let (provider, gate) = held();
    let setup = priced(&provider).with(&team("budget.usd = 5"));
    let gateway = setup.with(PINGS).start();
    let start = |at: usize| ask(&gateway, ["ada", "bob"][at % 2]).streamed().start();
    let mut burst: [_; 16] = std::array::from_fn(start);
    burst.iter_mut().for_each(|it| assert_eq!(it.status(), 200));
    gate.open();
    let errors = burst.map(|mut it| it.finish().answer().error);
    assert_eq!((errors.iter().flatten().count(), provider.count()), (11, 5));
}

#[test]
fn a_request_that_the_team_refuses_takes_nothing_from_its_client() {
    let provider = Provider::healthy(Chat);
    let setup = priced(&provider).with(&team("limits.rpd = 1"));
    let gateway = setup.with("clients.bob.limits.rpd = 1").start();
    ask(&gateway, "ada").send().assert_answered();
    for _ in 0..2 {
        assert_contains(
            &ask(&gateway, "bob").send().error(429),
            "The team `lab` is at",
        );
    }
    gateway.reload_with("teams.lab.limits.rpd = 9");
    ask(&gateway, "bob").send().assert_answered();
    assert_contains(
        &ask(&gateway, "bob").send().error(429),
        "The client `bob` is at",
    );
}

#[test]
fn a_model_must_be_allowed_by_both_and_priced_for_a_team_with_a_budget() {
    let provider = Provider::healthy(Chat);
    let setup = priced(&provider).with(&team("models = ['a/model-*'], budget.usd = 9"));
    let gateway = setup.with("clients.ada.models = ['a/other']").start();
    let call = |key, model| ask(&gateway, key).model(model).send();
    call("bob", "a/model-a").assert_answered();
    assert_contains(&call("ada", "a/model-a").error(403), "this key may not");
    assert_contains(
        &call("ada", "a/other").error(403),
        "this key's team may not",
    );
    assert_contains(&call("bob", "a/model-unpriced").error(403), "`price`");
}

#[test]
fn a_team_that_does_not_exist_is_never_unlimited() {
    let provider = Provider::healthy(Chat);
    let slip = priced(&provider).with("clients.ada = { key = 'ada', team = 'lba' }");
    assert_contains(&run(&slip, "check").unwrap_err(), "no team named \"lba\"");

    let setup = priced(&provider);
    let without_team = setup.config_with("");
    assert_contains(
        &run(&setup, "keys create ci --team lab").unwrap_err(),
        "no team named",
    );
    let setup = setup.with("teams.lab.limits.rpm = 5");
    let key = run(&setup, "keys create ci --team lab").unwrap();
    let gateway = setup.start();
    ask(&gateway, &key).send().assert_answered();
    gateway.reload_by(|| gateway.setup.file("keyweir.toml", &without_team));
    assert_contains(&ask(&gateway, &key).send().error(403), "the team `lab`");
}

#[test]
fn commands_make_change_and_delete_a_team_under_a_running_gateway() {
    let provider = Provider::healthy(Chat);
    let gateway = priced(&provider).with("teams.fixed = {}").start();
    let setup = &gateway.setup;
    run(setup, "teams create a-lab --budget 1 --per week --rpm 50").unwrap();
    let key = run(setup, "keys create ci --team a-lab").unwrap();
    wait_for_status(&gateway, "wrong", 401);
    ask(&gateway, &key).send().assert_answered();
    ask(&gateway, &key).send().error(429);
    run(setup, "teams update a-lab --budget 2 --unset rpm").unwrap();
    wait_for("the new budget", || {
        (ask(&gateway, &key).send().status == 200).then_some(())
    });
    wait_for("the spend", || {
        (first(setup, "teams")["spent_usd"] == 2.0).then_some(())
    });
    let listed = first(setup, "teams");
    assert_eq!(listed["budget"], json!({"usd": 2.0, "per": "week"}));
    assert_eq!(listed["limits"], json!({}));
    assert_contains(&run(setup, "teams list").unwrap(), "$2 a week");

    for (line, words) in [
        ("teams create a-lab", "already a team"),
        ("teams create new --class urgent", "interactive"),
        ("teams update fixed --rpm 1", "in the config"),
        ("teams update none --rpm 1", "no team named"),
        ("teams update a-lab", "nothing to change"),
        ("teams update a-lab --unset team", "unknown term"),
        (
            "teams update a-lab --rpm 1 --unset rpm",
            "both set and unset",
        ),
        ("teams delete a-lab", "`ci`"),
    ] {
        assert_contains(&run(setup, line).unwrap_err(), words);
    }
    run(setup, "keys update ci --unset team").unwrap();
    run(setup, "teams delete a-lab").unwrap();
    assert_eq!(first(setup, "teams")["name"], "fixed");
    wait_for("no team", || {
        me(&gateway, &key).json()["team"].is_null().then_some(())
    });
    ask(&gateway, &key).send().assert_answered();
}

#[test]
fn the_admin_api_manages_teams() {
    let provider = Provider::healthy(Chat);
    let gateway = priced(&provider).with("clients.ops.key = 'ops'").start();
    let post = |path: &str, body| act(&gateway, path, body);
    let lab = json!({"name": "lab", "limits": {"rpm": 5, "tpm": 900}, "class": "batch"});
    assert_eq!(post("/api/teams", lab.clone()).status, 201);
    post("/api/teams", lab).error(409);
    post("/api/teams", json!({"name": "inner", "team": "lab"})).error(400);
    post("/api/keys", json!({"name": "ci", "team": "none"})).error(400);
    let made = post("/api/keys", json!({"name": "ci", "team": "lab"})).json();
    let change = json!({"name": "lab", "limits": {"rpm": null, "rpd": 7}});
    let changed = post("/api/teams/update", change).json();
    assert_eq!(changed["team"]["limits"], json!({"tpm": 900, "rpd": 7}));
    let seen = me(&gateway, made["secret"].as_str().unwrap()).json();
    assert_eq!(seen["team"]["limits"], changed["team"]["limits"]);
    assert_eq!(seen["class"], "batch");
    post("/api/teams/delete", json!({"name": "lab"})).error(409);
    post("/api/keys/revoke", json!({"name": "ci"}));
    assert_eq!(
        post("/api/teams/delete", json!({"name": "lab"})).status,
        200
    );
    post("/api/teams/delete", json!({"name": "lab"})).error(404);
}
