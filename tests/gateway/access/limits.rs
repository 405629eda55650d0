//! A client's own limits.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::*;

const OTHER: &str = "clients.other.key = 'made-up-other'";

#[test]
fn a_burst_is_paced_and_not_refused() {
    let provider = Provider::healthy(Chat);
    let gateway = with_client(&[&provider], "limits.min_interval = '100ms'").start();
    let began = Instant::now();
    each(0..5, |_| {
        _ = gateway.ask(Chat).key(KEY).send().assert_answered()
    });
    assert!(provider.request(4).arrived - began >= Duration::from_millis(400));
}

#[test]
fn waiters_go_in_order_and_hold_no_slot_of_the_provider() {
    let (provider, gate) = held();
    let setup = with_client(&[&provider], "limits.max_concurrent = 1")
        .with(OTHER)
        .with(PINGS);
    let gateway = setup.with("providers.a.limits.max_concurrent = 2").start();
    let start = |key, prompt| {
        let mut connection = gateway.ask(Chat).key(key).prompt(prompt).streamed().start();
        assert_eq!(connection.status(), 200);
        connection
    };
    let first = start(KEY, "first");
    provider.request(0);
    let [second, leaver, third] = ["second", "leaver", "third"].map(|prompt| start(KEY, prompt));
    let other = start("made-up-other", "other");
    provider.request(1);
    drop(leaver);
    gateway.wait_for_log("status=499", 1);
    gate.open();
    for mut connection in [first, second, third, other] {
        connection.finish().assert_answered();
    }
    let requests = provider.requests();
    let prompts: Vec<_> = requests
        .iter()
        .map(|it| it.json()["messages"][0]["content"].clone())
        .collect();
    assert_eq!(prompts, ["first", "other", "second", "third"]);
}

#[test]
fn a_limit_that_no_wait_can_meet_is_named_and_outlives_a_restart() {
    let provider = Provider::healthy(Chat);
    let gateway = with_client(&[&provider], "limits.rpd = 2")
        .with(OTHER)
        .start();
    gateway.ask(Chat).key(KEY).send().assert_answered();
    gateway.reload_with("timeouts.idle = '1m'");
    let gateway = gateway.restart(Signal::SIGTERM);
    gateway.ask(Chat).key(KEY).send().assert_answered();
    for format in Format::ALL {
        let reply = gateway.ask(format).key(KEY).send();
        assert_contains(
            &reply.error(429),
            "`ci` is at its limit of 2 requests per day (rpd)",
        );
        assert!(reply.header("retry-after").parse::<u32>().unwrap() > 80_000);
    }
    gateway
        .ask(Chat)
        .key("made-up-other")
        .send()
        .assert_answered();
}

#[test]
fn tokens_count_as_the_provider_reports_them() {
    let provider = Provider::healthy(Chat);
    let most = 5 * (Format::INPUT_TOKENS + Format::OUTPUT_TOKENS);
    let gateway = with_client(&[&provider], &format!("limits.tpd = {most}")).start();
    let call = gateway.ask(Chat).key(KEY);
    call.clone().prompt(&"word ".repeat(1000)).send().error(413);
    let served = (0..10).take_while(|_| call.send().status == 200).count();
    assert!((4..=5).contains(&served), "{served}");
    assert_contains(&call.send().error(429), "(tpd)");
}

#[test]
fn a_wait_ends_with_the_queue_timeout() {
    let (provider, _gate) = held();
    let setup = with_client(&[&provider], "limits.max_concurrent = 1");
    let gateway = setup.with("timeouts.queue = '50ms'").start();
    let _first = gateway.ask(Chat).key(KEY).start();
    provider.request(0);
    assert_contains(
        &gateway.ask(Chat).key(KEY).send().error(429),
        "max_concurrent",
    );
}

#[test]
fn a_wait_for_a_clients_own_limit_takes_a_place_in_the_queue() {
    let (provider, _gate) = held();
    let setup = with_client(&[&provider], "limits.max_concurrent = 1").with(PINGS);
    let gateway = setup.with("server.max_queue = 2").start();
    let call = gateway.ask(Chat).key(KEY);
    let mut running_and_waiting = [(); 3].map(|()| call.clone().streamed().start());
    running_and_waiting
        .iter_mut()
        .for_each(|it| assert_eq!(it.status(), 200));
    assert_contains(&call.send().error(429), "max_queue");
}

#[test]
fn a_change_reaches_requests_that_wait() {
    let (provider, _gate) = held();
    let setup = with_client(&[&provider], "limits.max_concurrent = 1").with(PINGS);
    let made = create(&setup, &["app", "--max-concurrent", "1"]);
    let gateway = setup.start();
    let [_running, _also_running, mut raised, mut revoked] = [KEY, &made, KEY, &made].map(|key| {
        let mut connection = gateway.ask(Chat).key(key).streamed().start();
        assert_eq!(connection.status(), 200);
        connection
    });
    gateway.setup.command(&["keys", "revoke", "app"]).unwrap();
    assert_contains(&revoked.finish().answer().error.unwrap(), "unknown");
    gateway.reload_with("clients.ci.limits.max_concurrent = 2");
    raised.read_until(HEAD, 1);
    assert_eq!(provider.count(), 3);
}
