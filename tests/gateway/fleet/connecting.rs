//! Passwords, TLS, and settings that are wrong.

use super::*;

const PASSWORD: &str = "made-up/valkey-password";
const IN_URL: &str = "made-up%2Fvalkey-password";

/// Everything that a gateway shows of itself.
fn shown(gateway: &Gateway) -> String {
    let pages = ["/api/status", "/metrics"].map(|path| gateway.admin(path).send().body);
    pages.concat() + &gateway.log() + &gateway.setup.command(&["check"]).unwrap()
}

#[test]
fn a_fleet_works_over_tls_as_a_user_with_the_manuals_rights() {
    let Some(mut valkey) = Valkey::stopped() else {
        return;
    };
    crate::support::make_certificates(&valkey.path(""));
    let manual = include_str!("../../../docs/fleet.md");
    let user = manual
        .lines()
        .find(|line| line.starts_with("user keyweir"))
        .unwrap();
    valkey.start_with(&format!(
        "port 0\ntls-port {}\ntls-cert-file cert.pem\ntls-key-file cert.key\ntls-auth-clients no
        user default off\n{}",
        valkey.port,
        user.replace("PASSWORD", PASSWORD),
    ));
    let provider = Provider::healthy(Chat);
    let url = format!("rediss://keyweir:{IN_URL}@127.0.0.1:{}/3", valkey.port);
    let setup = || {
        let config = "fleet.redis_url = 'env:VALKEY_URL'\nproviders.a.limits.rpd = 5
            server.allow_anonymous = true";
        member(&valkey, &[&provider])
            .env("VALKEY_URL", &url)
            .with(config)
    };
    let trusting = format!("fleet.ca = '{}'", valkey.path("ca.pem").display());
    let site = Site::of((0..3).map(|_| setup().with(&trusting).start()).collect());
    site.wait_until_joined();
    assert_eq!(site.burst(9, "(rpd)"), 5);
    site.wait_for_status("/fleet/outages", 0);
    assert_lacks(&shown(&site.gateways[0]), "valkey-password");

    let doubting = setup().start();
    assert_contains(
        status(&doubting)["fleet"]["error"].as_str().unwrap(),
        "certificate",
    );
    doubting.ask(Chat).send().assert_answered();
}

#[test]
fn a_wrong_password_is_reported_without_being_shown_and_is_mended_by_a_reload() {
    let Some(mut valkey) = Valkey::stopped() else {
        return;
    };
    valkey.start_with(&format!("port {}\nrequirepass {PASSWORD}", valkey.port));
    let provider = Provider::healthy(Chat);
    let url = |password| format!("redis://:{password}@127.0.0.1:{}", valkey.port);
    let setup = member(&valkey, &[&provider])
        .with("fleet.redis_url = 'file:url'\nserver.allow_anonymous = true");
    setup.file("url", &url("wrong-valkey-password"));
    let site = Site::of(vec![setup.start()]);
    let gateway = &site.gateways[0];
    assert_contains(
        &gateway.wait_for_log("Cut off", 1).to_lowercase(),
        "password",
    );
    assert_lacks(&shown(gateway), "valkey-password");
    site.serve(1);
    gateway.reload_by(|| gateway.setup.file("url", &url(IN_URL)));
    site.wait_until_joined();
}

#[test]
fn a_server_that_quotes_the_password_back_does_not_get_it_shown() {
    let Some(mut valkey) = Valkey::stopped() else {
        return;
    };
    valkey.start_with(&format!("port {}\nrename-command HELLO \"\"", valkey.port));
    let provider = Provider::healthy(Chat);
    let url = format!(
        "fleet.redis_url = 'redis://:{IN_URL}@127.0.0.1:{}'",
        valkey.port
    );
    let gateway = member(&valkey, &[&provider]).with(&url).start();
    gateway.wait_for_log("Cut off", 1);
    assert_lacks(&shown(&gateway), "valkey-password");
}

#[test]
fn a_faulty_setting_is_named_and_never_quoted() {
    let provider = Provider::healthy(Chat);
    for (table, named) in [
        (
            "redis_url = 'http://:valkey-password@127.0.0.1'",
            "expected a URL",
        ),
        (
            "redis_url = 'redis://me:1/valkey-password@127.0.0.1'",
            "percent-encode",
        ),
        (
            "redis_url = 'redis://:valkey-password@127.0.0.1', ca = 'ca.pem'",
            "rediss://",
        ),
        (
            "redis_url = 'redis://:valkey-password@127.0.0.1', timeout = '6s'",
            "at most 5s",
        ),
        (
            "redis_url = 'redis://:valkey-password@127.0.0.1', name = 'a:b'",
            "fleet.name",
        ),
    ] {
        let setup = Setup::new(&[&provider]).with(&format!("fleet = {{ {table} }}"));
        let said = setup.run(&["check"]).unwrap_err();
        assert_contains(&said, named);
        assert_lacks(&said, "valkey-password");
    }
}
