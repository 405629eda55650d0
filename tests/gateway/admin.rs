//! The admin listener: who may use it, and where it listens.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

const TOKEN: &str = "made-up-admin-token";
const CLIENT: &str = "made-up-key-of-a-client";
const READS: [&str; 9] = [
    "/metrics",
    "/api/status",
    "/api/usage",
    "/api/series",
    "/api/requests",
    "/api/report",
    "/api/batches",
    "/api/keys",
    "/api/teams",
];

fn locked(provider: &Provider) -> Setup {
    Setup::new(&[provider]).with(&format!(
        "server.admin_token = '{TOKEN}'\nclients.ci.key = '{CLIENT}'"
    ))
}

fn switch_off(gateway: &Gateway) -> Call {
    gateway.act("/api/switch", json!({"provider": "a", "on": false}))
}

#[test]
fn a_gateway_key_never_opens_admin_and_the_token_never_spends() {
    let provider = Provider::healthy(Chat);
    let gateway = locked(&provider).start();
    each(READS, |path| {
        let call = gateway.admin(path);
        assert_eq!(call.send().status, 401);
        assert_eq!(call.clone().key(CLIENT).send().status, 401);
        let reply = call.key(TOKEN).send();
        assert_eq!(reply.status, 200);
        for secret in [TOKEN, CLIENT, &Setup::secret('a')] {
            assert_lacks(&reply.body, secret);
        }
    });
    let refused = switch_off(&gateway).key(CLIENT).send();
    assert_contains(refused.header("www-authenticate"), "Bearer");
    gateway.ask(Chat).key(TOKEN).send().error(401);
    gateway.ask(Chat).key(CLIENT).send().assert_answered();
    assert_eq!(
        gateway
            .ask(Chat)
            .get("/api/status")
            .key(CLIENT)
            .send()
            .status,
        404
    );
    assert_lacks(&gateway.log(), TOKEN);
}

#[test]
fn once_callers_need_keys_changes_need_the_token_in_the_data_folder() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    let made = gateway
        .act("/api/keys", json!({"name": "first"}))
        .send()
        .json();
    let key = made["secret"].as_str().unwrap();
    let file = gateway.setup.path("data/admin-token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let printed = gateway.setup.command(&["admin-token"]).unwrap();
    assert_eq!(printed, std::fs::read_to_string(&file).unwrap());
    let token = printed.trim();

    for path in READS {
        let reply = gateway.admin(path).send();
        assert_eq!(reply.status, 200);
        assert_lacks(&reply.body, token);
    }
    gateway
        .admin("/api/status")
        .header("host", "other.example")
        .send()
        .error(403);
    let changes = [
        gateway.act("/api/keys", json!({"name": "second"})),
        gateway.act("/api/keys/revoke", json!({"name": "first"})),
        gateway.act("/api/clear", json!({"provider": "a"})),
        switch_off(&gateway),
    ];
    for change in changes {
        assert_contains(&change.send().error(401), "keyweir admin-token");
        change.clone().key(key).send().error(401);
        assert!(change.key(token).send().status < 300);
    }
    assert_lacks(&gateway.log(), token);

    let gateway = gateway.restart(nix::sys::signal::Signal::SIGKILL);
    assert_eq!(switch_off(&gateway).key(token).send().status, 200);
    std::fs::write(&file, "").unwrap();
    assert_contains(&switch_off(&gateway).key("").send().error(503), "delete it");
    std::fs::remove_file(&file).unwrap();
    switch_off(&gateway).key(token).send().error(401);
    assert_ne!(gateway.setup.command(&["admin-token"]).unwrap(), printed);
}

#[test]
fn the_demo_asks_for_no_token() {
    let gateway = Setup::bare().start_with(&["demo"]);
    for name in ["first", "second"] {
        assert_eq!(
            gateway
                .act("/api/keys", json!({"name": name}))
                .send()
                .status,
            201
        );
    }
}

#[test]
fn the_cookie_lasts_until_sign_out_or_a_new_token() {
    let provider = Provider::healthy(Chat);
    let gateway = locked(&provider).start();
    let sign_in = || {
        let reply = gateway.act("/api/session", json!({"token": TOKEN})).send();
        assert_contains(reply.header("set-cookie"), "HttpOnly; SameSite=Strict");
        assert_lacks(reply.header("set-cookie"), TOKEN);
        format!(
            "other=é; {}",
            reply.header("set-cookie").split(';').next().unwrap()
        )
    };
    let status = |cookie: &str| {
        gateway
            .admin("/api/status")
            .header("cookie", cookie)
            .send()
            .status
    };
    let (first, second) = (sign_in(), sign_in());
    assert_eq!(
        [
            status(&first),
            status(&second),
            status(&format!("{first}x"))
        ],
        [200, 200, 401]
    );
    gateway
        .act("/api/session", json!({}))
        .method("DELETE")
        .header("cookie", &first)
        .send();
    assert_eq!([status(&first), status(&second)], [401, 200]);
    gateway.reload_with("server.admin_token = 'another-made-up-token'");
    assert_eq!(status(&second), 401);
}

#[test]
fn a_page_on_another_site_can_neither_read_nor_act() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider])
        .with("server.cors_origins = ['https://app.example']")
        .start();
    let foreign = switch_off(&gateway).header("origin", "https://other.example");
    assert_contains(&foreign.send().error(403), "cors_origins");
    gateway
        .admin("/api/status")
        .header("host", "other.example")
        .send()
        .error(403);

    // A listed page may use the gateway. What it can send here without a preflight is refused.
    let listed = switch_off(&gateway).header("origin", "https://app.example");
    listed
        .clone()
        .header("content-type", "text/plain")
        .send()
        .error(403);
    assert_eq!(
        listed
            .method("OPTIONS")
            .send()
            .head
            .get("access-control-allow-origin"),
        None
    );
    gateway.ask(Chat).send().assert_answered();

    let page = gateway.admin("/").send();
    assert_contains(page.header("content-security-policy"), "default-src 'none'");
    assert_contains(
        page.header("content-security-policy"),
        "frame-ancestors 'none'",
    );
}

#[test]
fn bad_input_gets_an_error_that_names_it() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    let switch = |body| gateway.act("/api/switch", body);
    let cases = [
        (gateway.admin("/api/usage?by=colour"), 400, "client"),
        (gateway.admin("/api/usage?since=soon"), 400, "since"),
        (gateway.admin("/api/requests?limit=-1"), 400, "limit"),
        (gateway.admin("/api/requests?limit=1001"), 400, "1 to 1000"),
        (gateway.admin("/api/series?step=0"), 400, "step"),
        (gateway.admin("/api/usage?since="), 400, "since"),
        (gateway.admin("/api/usage?by=key&by=model"), 400, "twice"),
        (
            gateway.admin("/api/usage?sinse=1h"),
            400,
            r#"sinse\"; this route takes: by, since"#,
        ),
        (gateway.admin("/api/requests?failed"), 400, "takes: id, "),
        (
            gateway.admin("/api/series?by=key"),
            400,
            "takes: since, step",
        ),
        (gateway.admin("/api/keys?name=ci"), 400, "takes: none"),
        (gateway.admin("/api/status?provider=a"), 400, "provider"),
        (gateway.admin("/metrics?name=x"), 400, "name"),
        (gateway.admin("/api/usage?%62y=day&"), 200, "["),
        (
            switch(json!({"provider": "a", "on": false})).at("/api/switch?key=z"),
            400,
            "key",
        ),
        (
            gateway.act("/api/keys", json!({"name": "x", "expire": null})),
            400,
            "name, expires",
        ),
        (
            gateway.act("/api/keys", json!({"name": "x", "limits": {"rmp": 1}})),
            400,
            "rmp",
        ),
        (gateway.admin("/assets/../Cargo.toml"), 404, "no route"),
        (
            switch(json!({"provider": "z", "on": false})),
            404,
            "no provider",
        ),
        (
            switch(json!({"provider": "a", "key": "z", "on": false})),
            404,
            "no key",
        ),
        (
            switch(json!({"provider": "a", "kye": "z", "on": false})),
            400,
            "kye",
        ),
        (
            gateway.act("/api/keys", json!({"name": "x", "expires": "soon"})),
            400,
            "expires",
        ),
        (
            gateway.act("/api/keys/revoke", json!({"name": "nobody"})),
            404,
            "nobody",
        ),
    ];
    for (call, status, part) in cases {
        let reply = call.send();
        assert_eq!(reply.status, status, "{}", reply.body);
        assert_contains(&reply.body, part);
    }
    gateway.ask(Chat).send().assert_answered();
}

#[test]
fn a_session_stays_ended_when_the_token_file_is_changed_back() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with(&format!("clients.ci.key = '{CLIENT}'"));
    let gateway = setup.start();
    let token = gateway.setup.command(&["admin-token"]).unwrap();
    let signed_in = gateway
        .act("/api/session", json!({ "token": token }))
        .send();
    let cookie = signed_in.header("set-cookie").split(';').next().unwrap();
    let change = switch_off(&gateway).header("cookie", cookie);
    assert_eq!(change.send().status, 200);
    gateway.setup.file("data/admin-token", TOKEN);
    gateway.setup.file("data/admin-token", &token);
    assert_eq!(change.send().status, 401);
}

#[test]
fn settings_that_would_expose_admin_are_refused() {
    let provider = Provider::down(Chat);
    let cases = [
        (
            "server.admin_listen = '0.0.0.0:0'".to_owned(),
            "admin_token",
        ),
        (
            "server.admin_token = 'fifteen-letters'".to_owned(),
            "16 characters",
        ),
        (
            format!("server.admin_token = '{CLIENT}'\nclients.ci.key = '{CLIENT}'"),
            "its own",
        ),
    ];
    for (setting, hint) in cases {
        let said = Setup::new(&[&provider])
            .with(&setting)
            .run(&["check"])
            .unwrap_err();
        assert_contains(&said, hint);
        assert_lacks(&said, CLIENT);
    }
    let public = Setup::bare().env("LOCAL_API_BASE", &provider.url());
    let check = ["check", "--admin-listen", "0.0.0.0:0"];
    assert_contains(&public.run(&check).unwrap_err(), "KEYWEIR_ADMIN_TOKEN");
    public
        .env("KEYWEIR_ADMIN_TOKEN", TOKEN)
        .run(&check)
        .unwrap();
}

#[test]
fn a_busy_port_is_an_error_if_it_was_chosen_and_else_a_warning() {
    let (provider, taken) = (
        Provider::healthy(Chat),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let address = taken.local_addr().unwrap().to_string();
    let chosen = Setup::new(&[&provider]).run(&["--listen", "0", "--admin-listen", &address]);
    assert_contains(
        &chosen.unwrap_err(),
        &format!("{address}: the port is in use"),
    );

    // If this fails, something else has the port, which serves as well.
    let _default = TcpListener::bind("127.0.0.1:8788");
    let gateway = Setup::bare()
        .env("LOCAL_API_BASE", &provider.url())
        .start_as_given(&["--listen", "0"]);
    gateway
        .ask(Chat)
        .model("local/small")
        .send()
        .assert_answered();
    assert_contains(&gateway.wait_for_log("127.0.0.1:8788", 1), "admin_listen");
}
