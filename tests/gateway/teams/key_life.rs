//! Updating and rotating a key.

use super::*;

#[test]
fn an_update_keeps_the_secret_the_spend_and_the_other_terms() {
    let provider = Provider::healthy(Chat);
    let setup = priced(&provider).with("clients.fixed.key = 'fixed'");
    let create = "keys create ci --budget 1 --per day --rpm 50 --tpm 9000 --expires 9d";
    let key = run(&setup, create).unwrap();
    let gateway = setup.start();
    let setup = &gateway.setup;
    ask(&gateway, &key).send().assert_answered();
    ask(&gateway, &key).send().error(429);
    run(
        setup,
        "keys update ci --budget 2 --class batch --unset rpm,expires",
    )
    .unwrap();
    wait_for("the new budget", || {
        (ask(&gateway, &key).send().status == 200).then_some(())
    });
    ask(&gateway, &key).send().error(429);
    let seen = me(&gateway, &key).json();
    assert_eq!(seen["budget"], json!({"usd": 2.0, "per": "day"}));
    assert_eq!(seen["limits"], json!({"tpm": 9000}));
    assert_eq!(seen["class"], "batch");
    assert_eq!(seen["expires"], Value::Null);

    for (line, words) in [
        ("keys update none --rpm 1", "no key named"),
        ("keys update fixed --rpm 1", "in the config"),
        ("keys update ci --rpm 0", "rpm"),
        ("keys update ci --team none", "no team named"),
        ("keys rotate fixed", "in the config"),
        ("keys rotate ci --overlap soon", "overlap: expected"),
        ("keys rotate ci --overlap=-1h", "overlap: expected"),
    ] {
        assert_contains(&run(setup, line).unwrap_err(), words);
    }
    assert_eq!(first(setup, "keys")["limits"], seen["limits"]);
}

#[test]
fn overlapping_secrets_are_one_client_until_a_rotation_or_a_revocation_ends_them() {
    let provider = Provider::healthy(Chat);
    let setup = priced(&provider);
    let old = run(&setup, "keys create ci --rpd 2").unwrap();
    let new = run(&setup, "keys rotate ci --overlap 1h").unwrap();
    let gateway = setup.start();
    let statuses = |keys: [&str; 2]| keys.map(|key| ask(&gateway, key).send().status);
    assert_eq!(statuses([&old, &new]), [200, 200]);
    assert_eq!(statuses([&old, &new]), [429, 429]);
    let change = json!({"name": "ci", "limits": {"rpd": 50}});
    assert_eq!(act(&gateway, "/api/keys/update", change).status, 200);
    assert_eq!(statuses([&old, &new]), [200, 200]);
    let listed = gateway.admin("/api/keys").send().json();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!(listed[0]["spent_usd"], 4.0);
    assert_eq!(listed[0]["last_four"], new[new.len() - 4..]);
    assert_eq!(
        listed[0]["overlap_ends"].as_str().unwrap(),
        me(&gateway, &old).json()["expires"]
    );

    let rotate = |body| act(&gateway, "/api/keys/rotate", body).json()["secret"].take();
    let third = rotate(json!({"name": "ci"}));
    assert_eq!(statuses([&old, &new]), [401, 401]);
    let fourth = rotate(json!({"name": "ci", "overlap": "7d"}));
    let last_two = [&third, &fourth].map(|it| it.as_str().unwrap());
    assert_eq!(statuses(last_two), [200, 200]);
    assert_eq!(statuses([&old, &new]), [401, 401]);
    act(&gateway, "/api/keys/revoke", json!({"name": "ci"}));
    assert_eq!(statuses(last_two), [401, 401]);
}

#[test]
fn an_old_secret_stops_when_its_overlap_is_over() {
    let provider = Provider::healthy(Chat);
    let setup = priced(&provider);
    let old = run(&setup, "keys create ci").unwrap();
    let new = run(&setup, "keys rotate ci --overlap 1s").unwrap();
    let gateway = setup.start();
    wait_for_status(&gateway, &old, 401);
    ask(&gateway, &new).send().assert_answered();
}

#[test]
fn a_caller_without_a_key_is_told_that_it_has_no_terms() {
    let provider = Provider::healthy(Chat);
    let seen = me(&priced(&provider).start(), "any").json();
    assert_eq!(seen["client"], "anonymous");
    assert_eq!(seen.get("budget"), Some(&Value::Null));
}
