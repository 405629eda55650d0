//! A fleet uses what its limits allow, shares that fairly, and asks the server only when it must.

use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::*;

#[test]
fn one_cap_and_one_daily_quota_are_held_exactly_and_used_in_full() {
    // Long enough for a busy machine. benches/fleet.py has short calls.
    const CALL: Duration = Duration::from_secs(10);
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::choosing(Chat, |_| {
        thread::sleep(CALL);
        Script::answer()
    });
    let config = "providers.a = { limits.max_concurrent = 7, key_limits.rpd = 14 }";
    let site = Site::fleet(&valkey, &[&provider], config);
    assert_eq!(
        (site.burst(30, "(rpd)"), provider.count(), provider.peak()),
        (14, 14, 7)
    );
    let turn = |slot| provider.request(slot + 7).arrived - provider.request(slot).arrived;
    let used = (CALL * 7).div_duration_f64((0..7).map(turn).sum());
    assert!(used >= 0.95, "the slots were in use for {used} of the time");
}

#[test]
fn a_long_queue_on_one_gateway_does_not_starve_another() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let (provider, gate) = held();
    let config = format!("{SHORT_HOLD}\nproviders.a.limits.max_concurrent = 1");
    let site = Site::fleet(&valkey, &[&provider], &config);
    let mut crowd = [(); 10].map(|()| site.gateways[0].ask(Chat).streamed().start());
    crowd
        .iter_mut()
        .for_each(|stream| assert_eq!(stream.status(), 200));
    provider.request(0);
    let mut late = site.gateways[1].ask(Chat).prompt("late").streamed().start();
    wait_for("it to queue", || {
        (status(&site.gateways[1])["queued"] == 1).then_some(())
    });
    gate.open();
    late.finish().assert_answered();
    assert!(provider.request(1).body.contains("late"));
}

#[test]
fn a_killed_gateways_slots_come_back_and_a_live_ones_do_not() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let stall = Script::begun().stall();
    let provider = Provider::start(
        Chat,
        [stall.clone(), stall.clone(), stall, Script::answer()],
    );
    let config = "providers.a.limits = { max_concurrent = 3, rpd = 10 }";
    let mut site = Site::fleet(&valkey, &[&provider], config);
    let mut running = [0, 2, 2].map(|index| site.gateways[index].ask(Chat).streamed().start());
    running
        .iter_mut()
        .for_each(|stream| stream.read_until(HEAD, 1));
    site.gateways.pop().unwrap().signal(Signal::SIGKILL);
    let killed = Instant::now();
    site.gateways[1].ask(Chat).send().assert_answered();
    assert!(provider.request(3).arrived - killed < Duration::from_secs(15));
    site.wait_until_joined();
    site.wait_for_status("/providers/0/limits/1/remaining", 2);
    assert_eq!(site.burst(12, "(rpd)"), 6);
    assert!(provider.peak() <= 3);
}

#[test]
fn an_idle_gateway_sees_a_killed_ones_slot_come_back() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::start(Chat, [Script::begun().stall()]);
    let mut site = Site::fleet(
        &valkey,
        &[&provider],
        "providers.a.limits.max_concurrent = 1",
    );
    let _running = site.gateways[2].ask(Chat).start();
    site.wait_for_status("/providers/0/limits/0/remaining", 0);
    site.gateways.pop().unwrap().signal(Signal::SIGKILL);
    site.wait_for_status("/providers/0/limits/0/remaining", 1);
}

#[test]
fn a_gateway_that_stops_leaves_at_once_and_counts_nothing_twice() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let mut site = Site::fleet(&valkey, &[&provider], "providers.a.limits.rpd = 10");
    site.serve(6);
    let restarted = site.gateways.pop().unwrap().restart(Signal::SIGTERM);
    assert_eq!(status(&restarted)["fleet"]["gateways"], 3);
    site.gateways.push(restarted);
    assert_eq!(site.burst(9, "(rpd)"), 4);
}

#[test]
fn an_upgrade_in_a_fleet_counts_nothing_twice() {
    let client = format!("clients.ci.key = '{KEY}'\nclients.ci");
    each(["providers.a", &client], |holder| {
        let Some(valkey) = Valkey::running() else {
            return;
        };
        let (provider, gate) = held();
        let config = format!("{SHORT_HOLD}\n{holder}.limits = {{ max_concurrent = 4, rpd = 12 }}");
        let mut site = Site::fleet(&valkey, &[&provider], &config);
        let stream = |gateway: &Gateway| gateway.ask(Chat).key(KEY).streamed().start();
        let mut before = [(); 2].map(|()| stream(&site.gateways[0]));
        before
            .iter_mut()
            .for_each(|stream| stream.read_until(HEAD, 1));
        let _draining = site.gateways[0].upgrade();
        let mut after = [(); 4].map(|()| stream(&site.gateways[0]));
        after
            .iter_mut()
            .for_each(|stream| assert_eq!(stream.status(), 200));
        provider.request(3);
        gate.open();
        before
            .iter_mut()
            .chain(&mut after)
            .for_each(|it| _ = it.finish().assert_answered());
        assert_eq!((site.burst(12, "(rpd)"), provider.peak()), (6, 4));
        site.wait_until_joined();
    });
}

#[test]
fn a_gateway_brings_its_counts_and_spend_into_a_new_fleet() {
    let limits = [
        ("providers.a.key_limits.rpd = 10".into(), "(rpd)"),
        (budget(10), "budget"),
    ];
    each(limits, |(config, limit)| {
        let Some(valkey) = Valkey::running() else {
            return;
        };
        let provider = Provider::healthy(Chat);
        let mut alone = Site::of(vec![Setup::new(&[&provider]).with(&config).start()]);
        let first = &mut alone.gateways[0];
        let fleet = format!(
            "fleet = {{ redis_url = '{}', timeout = '5s' }}",
            valkey.url()
        );
        first
            .setup
            .file("keyweir.toml", &first.setup.config_with(&fleet));
        first.wait_for_log("[fleet] was added or removed", 1);
        (0..6).for_each(|_| _ = first.ask(Chat).key(KEY).send().assert_answered());
        let _old = first.upgrade();
        let second = Site::of(vec![member(&valkey, &[&provider]).with(&config).start()]);
        second.wait_for_status("/fleet/gateways", 2);
        assert_eq!(second.burst(9, limit), 4);
    });
}

#[test]
fn a_request_under_no_shared_limit_leaves_the_server_alone() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let config = format!("clients.ci.key = '{KEY}'\nproviders.a.models.other.limits.rpm = 10");
    let site = Site::fleet(&valkey, &[&provider], &config);
    let scopes = || {
        let keys: Vec<String> = valkey.ask(&["KEYS", "*"]);
        let of_fleet = ["keyweir:members", "keyweir:gateways", "keyweir:changed"];
        keys.iter()
            .filter(|key| !of_fleet.contains(&key.as_str()))
            .count()
    };
    site.serve(9);
    assert_eq!(scopes(), 0);
    site.ask().model("a/other").send().assert_answered();
    assert_eq!(scopes(), 1);
}

#[test]
fn a_clients_limit_and_a_providers_are_claimed_in_one_round_trip() {
    const REQUESTS: u64 = 40;
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let config =
        format!("clients.ci = {{ key = '{KEY}', limits.rpd = 99 }}\nproviders.a.limits.rpd = 99");
    let site = Site::of(vec![member(&valkey, &[&provider]).with(&config).start()]);
    site.wait_until_joined();
    let trips = || {
        status(&site.gateways[0])["fleet"]["round_trips"]
            .as_u64()
            .unwrap()
    };
    let (began, before) = (std::time::Instant::now(), trips());
    site.serve(REQUESTS as usize);
    let (made, beats) = (trips() - before, began.elapsed().as_secs() + 1);
    assert!(
        (REQUESTS..REQUESTS * 5 / 4 + beats).contains(&made),
        "{made}"
    );
}

#[test]
fn fleets_with_different_names_share_nothing() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    for name in ["staging", "production"] {
        let config = format!("fleet.name = '{name}'\nproviders.a.limits.rpd = 2");
        let site = Site::of(vec![member(&valkey, &[&provider]).with(&config).start()]);
        assert_eq!(site.burst(3, "(rpd)"), 2);
    }
}
