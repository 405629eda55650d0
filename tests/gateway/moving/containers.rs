//! Stopping behind a balancer, and the files for Compose and Kubernetes.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal::{SIGINT, SIGTERM};
use serde_json::Value;

use crate::support::*;

const MANIFESTS: &str = include_str!("../../../conf/kubernetes/keyweir.yaml");

#[test]
fn during_the_delay_requests_are_served_and_a_second_signal_ends_it() {
    each([SIGTERM, SIGINT], |second| {
        let provider = Provider::healthy(Chat);
        let setup = Setup::new(&[&provider]).with("timeouts.drain_delay = '1h'");
        let mut gateway = setup.start();
        gateway.signal(SIGTERM);
        gateway.wait_for_log("no longer ready", 1);
        assert_eq!(gateway.ask(Chat).get("/readyz").send().status, 503);
        assert_eq!(gateway.ask(Chat).get("/healthz").send().status, 200);
        let reply = gateway.ask(Chat).send();
        assert_eq!(reply.assert_answered().header("connection"), "close");
        gateway.signal(second);
        assert!(gateway.wait_for_exit().success());
    });
}

#[test]
fn the_drain_follows_the_delay() {
    let gate = Gate::default();
    let provider = Provider::start(Chat, [Script::begun().wait(&gate).text(TAIL).done()]);
    let setup = Setup::new(&[&provider]).with("timeouts.drain_delay = '50ms'");
    let mut gateway = setup.start();
    let mut stream = gateway.ask(Chat).streamed().start();
    stream.read_until(HEAD, 1);
    gateway.signal(SIGTERM);
    wait_for("the port to close", || {
        TcpStream::connect(gateway.address).err()
    });
    gate.open();
    stream.finish().assert_answered();
    assert!(gateway.wait_for_exit().success());
}

/// The kubelet links each file through `..data`, and swaps that link for one to a new folder.
#[test]
fn a_config_map_and_a_secret_are_reloaded_when_their_link_is_swapped() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with("providers.a.keys = ['file:key']");
    let publish = |setup: &Setup, version: &str| {
        let config = setup.config_with(&format!("routes.main.targets = ['a/model-{version}']"));
        fs::create_dir(setup.path(version)).unwrap();
        setup.file(&format!("{version}/keyweir.toml"), &config);
        setup.file(&format!("{version}/key"), &format!("key-{version}"));
        symlink(version, setup.path("..data_tmp")).unwrap();
        fs::rename(setup.path("..data_tmp"), setup.path("..data")).unwrap();
    };
    publish(&setup, "old");
    fs::remove_file(setup.path("keyweir.toml")).unwrap();
    for name in ["keyweir.toml", "key"] {
        symlink(format!("..data/{name}"), setup.path(name)).unwrap();
    }
    let gateway = setup.start();
    gateway.reload_by(|| {
        publish(&gateway.setup, "new");
        fs::remove_dir_all(gateway.setup.path("old")).unwrap();
    });
    gateway.ask(Chat).send().assert_answered();
    let sent = &provider.requests()[0];
    assert_eq!(
        (sent.key(), &sent.json()["model"]),
        ("key-new", &"model-new".into())
    );
}

#[test]
fn the_manifests_config_is_valid_and_its_drain_fits_the_grace_period() {
    let objects: Vec<Value> = serde_saphyr::from_multiple(MANIFESTS).unwrap();
    let of_kind = |kind| objects.iter().find(|it| it["kind"] == kind).unwrap();
    let text = of_kind("ConfigMap")["data"]["keyweir.toml"]
        .as_str()
        .unwrap();
    let setup = Setup::bare().env("VALKEY_URL", "redis://keyweir:made-up@127.0.0.1:1");
    for secret in ["anthropic", "client", "admin-token"] {
        setup.file(secret, &format!("a-made-up-secret-for-{secret}"));
    }
    let here = text
        .replace("/run/secrets/keyweir/", "")
        .replace("/var/lib/keyweir", "data");
    setup.file("keyweir.toml", &here);
    assert_lacks(&setup.run(&["check"]).unwrap(), "warning");

    let config: toml::Table = text.parse().unwrap();
    let seconds = |name: &str| {
        let span = config["timeouts"][name].as_str().unwrap();
        span.parse::<jiff::SignedDuration>().unwrap().as_secs()
    };
    let pod = &of_kind("StatefulSet")["spec"]["template"]["spec"];
    let grace = pod["terminationGracePeriodSeconds"].as_i64().unwrap();
    assert!(seconds("drain_delay") + seconds("drain") < grace);
}
