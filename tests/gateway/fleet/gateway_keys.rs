//! A gateway key that is made or revoked on one gateway is so on all.

use serde_json::json;

use super::*;

fn create(gateway: &Gateway, name: &str) -> String {
    gateway
        .setup
        .command(&["keys", "create", name, "--rpd", "4"])
        .unwrap()
        .trim()
        .to_owned()
}

fn status_with(gateway: &Gateway, key: &str) -> u16 {
    gateway.ask(Chat).key(key).get("/v1/models").send().status
}

#[track_caller]
fn wait_until(gateways: &[Gateway], key: &str, status: u16) {
    for gateway in gateways {
        // A gateway that has heard of no key yet takes any.
        let is_locked = || status_with(gateway, "kw_unknown") == 401;
        wait_for("a key's change", || {
            (is_locked() && status_with(gateway, key) == status).then_some(())
        });
    }
}

#[test]
fn a_key_works_everywhere_under_one_limit_until_it_is_revoked() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "");
    let key = create(&site.gateways[0], "app");
    wait_until(&site.gateways, &key, 200);
    let statuses = [0, 1, 2, 0, 1, 2].map(|at| site.gateways[at].ask(Chat).key(&key).send().status);
    assert_eq!(statuses, [200, 200, 200, 200, 429, 429]);

    let names: Vec<String> = valkey.ask(&["KEYS", "keyweir:*:*"]);
    assert!(names.iter().any(|name| name.starts_with("keyweir:key:")));
    names
        .iter()
        .for_each(|name| assert_lacks(&valkey.ask::<String>(&["GET", name]), &key[3..20]));

    let setup = &site.gateways[2].setup;
    assert_contains(&setup.command(&["forget-counts"]).unwrap_err(), "fleet");
    let revoke = site.gateways[2].act("/api/keys/revoke", json!({"name": "app"}));
    revoke.send().error(401);
    assert!(
        revoke
            .key(setup.command(&["admin-token"]).unwrap().trim())
            .send()
            .status
            < 300
    );
    let next = create(&site.gateways[2], "app");
    wait_until(&site.gateways, &key, 401);
    wait_until(&site.gateways, &next, 200);
}

#[test]
fn keys_and_revocations_outlast_an_outage_and_reach_a_new_gateway() {
    let Some(mut valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "");
    let [kept, revoked] = ["kept", "revoked"].map(|name| create(&site.gateways[0], name));
    wait_until(&site.gateways, &revoked, 200);
    valkey.kill();
    site.wait_for_status("/fleet/joined", false);
    site.gateways[1]
        .setup
        .command(&["keys", "revoke", "revoked"])
        .unwrap();
    let late = create(&site.gateways[2], "late");
    wait_until(&site.gateways, &kept, 200);
    valkey.start();
    wait_until(&site.gateways, &revoked, 401);
    wait_until(&site.gateways, &late, 200);
    let new = member(&valkey, &[&provider]).start();
    assert_eq!(
        [&kept, &revoked, &late].map(|key| status_with(&new, key)),
        [200, 401, 200]
    );
}

#[test]
fn a_new_gateway_serves_nobody_until_it_knows_whether_the_fleet_has_keys() {
    each([true, false], |has_key| {
        let Some(mut valkey) = Valkey::stopped() else {
            return;
        };
        let provider = Provider::healthy(Chat);
        let [old, new] = [(); 2].map(|()| member(&valkey, &[&provider]).start());
        let key = has_key.then(|| create(&old, "app"));
        assert_contains(&new.ask(Chat).send().error(503), "redis_url");
        assert_eq!(new.ask(Chat).get("/readyz").send().status, 503);
        assert_eq!(provider.count(), 0);

        valkey.start();
        let gateways = [new];
        let status = if has_key { 401 } else { 200 };
        wait_for("the fleet's answer", || {
            (status_with(&gateways[0], "no-key") == status).then_some(())
        });
        if let Some(key) = key {
            return wait_until(&gateways, &key, 200);
        }
        // Once it has been told, an outage doesn't close it, even across a restart.
        let [new] = gateways;
        valkey.kill();
        let new = new.restart(nix::sys::signal::Signal::SIGTERM);
        new.ask(Chat).send().assert_answered();
    });
}

#[test]
fn two_keys_of_one_name_stay_apart_until_one_is_revoked() {
    let Some(mut valkey) = Valkey::stopped() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let gateways = [(); 2].map(|()| member(&valkey, &[&provider]).start());
    let keys = gateways.each_ref().map(|gateway| create(gateway, "app"));
    valkey.start();
    gateways[0].wait_for_log("a different key of this name", 1);
    assert_eq!(
        keys.each_ref().map(|key| status_with(&gateways[0], key)),
        [200, 401]
    );
    gateways[0]
        .setup
        .command(&["keys", "revoke", "app"])
        .unwrap();
    wait_until(&gateways, &keys[1], 200);
    wait_until(&gateways, &keys[0], 401);
}

#[test]
fn a_revocation_holds_on_a_gateway_that_cannot_save_it() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "");
    let (key, ailing) = (create(&site.gateways[0], "app"), &site.gateways[1]);
    wait_until(&site.gateways, &key, 200);
    let file = rusqlite::Connection::open(ailing.setup.path("data/keyweir.db")).unwrap();
    let refuse =
        "CREATE TRIGGER full BEFORE INSERT ON client_keys BEGIN SELECT raise(ABORT, 'full'); END";
    file.execute_batch(refuse).unwrap();
    site.gateways[0]
        .setup
        .command(&["keys", "revoke", "app"])
        .unwrap();
    wait_until(&site.gateways, &key, 401);
    let next = create(&site.gateways[0], "next");
    wait_for("the next key", || {
        assert_eq!(status_with(ailing, &key), 401);
        (status_with(ailing, &next) == 200).then_some(())
    });
    file.execute_batch("DROP TRIGGER full").unwrap();
    let saved = || {
        file.prepare("SELECT 1 FROM client_keys WHERE revoked")
            .unwrap()
            .exists([])
    };
    wait_for("the revocation to be saved", || {
        saved().unwrap().then_some(())
    });
}

fn run(gateway: &Gateway, line: &str) -> String {
    let output = gateway.setup.command(&line.split(' ').collect::<Vec<_>>());
    output.unwrap().trim().to_owned()
}

#[track_caller]
fn wait_until_told(gateways: &[Gateway], key: &str, pointer: &str, value: u64) {
    for gateway in gateways {
        let told = || gateway.ask(Chat).key(key).get("/v1/me").send().json();
        wait_for(pointer, || {
            (told().pointer(pointer) == Some(&value.into())).then_some(())
        });
    }
}

#[test]
fn teams_updates_and_rotations_reach_every_gateway() {
    let Some(mut valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "");
    let all = &site.gateways;
    run(&all[0], "teams create lab --rpd 2");
    let old = run(&all[0], "keys create app --team lab");
    wait_until(all, &old, 200);
    let statuses = [0, 1, 2].map(|at| all[at].ask(Chat).key(&old).send().status);
    assert_eq!(statuses, [200, 200, 429]);

    let new = run(&all[1], "keys rotate app --overlap 1h");
    wait_until(all, &new, 200);
    valkey.kill();
    run(&all[2], "keys update app --rpm 7");
    run(&all[0], "teams update lab --rpd 5");
    run(&all[1], "teams update lab --rpd 9");
    valkey.start();
    for key in [&old, &new] {
        wait_until_told(all, key, "/limits/rpm", 7);
        wait_until_told(all, key, "/team/limits/rpd", 9);
    }
    run(&all[0], "keys revoke app");
    wait_until(all, &old, 401);
    wait_until(all, &new, 401);
}

/// Such a gateway reads only the notes `made` and `revoked`, and keeps the terms that it first read.
#[test]
fn a_gateway_of_schema_3_loses_only_the_keys_that_it_would_serve_too_freely() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "");
    let all = &site.gateways;
    let key = run(&all[0], "keys create app --rpd 4 --class batch");
    wait_until(all, &key, 200);
    let notes = || {
        let names: Vec<String> = valkey.ask(&["KEYS", "keyweir:key:*"]);
        let state: String = valkey.ask(&["GET", &names[0]]);
        serde_json::from_str::<Value>(&state).unwrap()["notes"].take()
    };
    run(&all[0], "keys update app --rpd 8");
    wait_until_told(all, &key, "/limits/rpd", 8);
    assert_lacks(&notes()["made"].to_string(), "class");
    assert_eq!(notes()["revoked"], Value::Null);

    run(&all[0], "keys update app --rpd 2");
    wait_until_told(all, &key, "/limits/rpd", 2);
    wait_for("the withdrawal", || {
        (notes()["revoked"]["text"] == "0").then_some(())
    });
    let late = [member(&valkey, &[&provider]).start()];
    wait_until_told(&late, &key, "/limits/rpd", 2);
    run(&all[1], "keys revoke app");
    wait_until(&late, &key, 401);
}
