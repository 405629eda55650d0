//! Without the server, each gateway goes on with its share, and rejoins by itself.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use nix::sys::signal::Signal;

use super::*;

/// Sends five streams to each gateway, and sees each keep to `share` slots.
fn assert_shares(site: &Site, gate: &Gate, share: u64) {
    let mut crowd: Vec<_> = (0..5 * site.gateways.len())
        .map(|_| site.ask().streamed().start())
        .collect();
    site.wait_for_status("/queued", 5 - share);
    site.wait_for_status("/providers/0/in_flight", share);
    gate.open();
    crowd
        .iter_mut()
        .for_each(|stream| _ = stream.finish().assert_answered());
}

#[test]
fn a_quota_outlasts_a_pause_a_kill_and_an_empty_restart() {
    let limits = [
        ("providers.a.key_limits.rpd = 60".into(), "(rpd)"),
        (budget(60), "budget"),
    ];
    each(limits, |(config, limit)| {
        let Some(mut valkey) = Valkey::running() else {
            return;
        };
        let provider = Provider::healthy(Chat);
        let site = Site::fleet(&valkey, &[&provider], &config);
        site.serve(10);

        valkey.signal(Signal::SIGSTOP);
        assert_eq!(site.burst(9, ""), 9);
        site.wait_for_status("/fleet/joined", false);
        valkey.signal(Signal::SIGCONT);
        site.wait_until_joined();
        site.serve(7);
        site.wait_for_fresh_copies();

        valkey.kill();
        site.serve(8);
        site.wait_for_status("/fleet/joined", false);
        valkey.start();
        site.wait_until_joined();
        assert_eq!((site.burst(40, limit), provider.count()), (26, 60));
        site.wait_for_status("/fleet/outages", 2);
    });
}

/// The URL of a relay to the server, which hangs up on the gateway at its first refund. The server
/// gets that refund if it `arrives`.
fn relay_that_cuts_a_refund(valkey: &Valkey, arrives: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let address = valkey.url().replace("redis://", "");
    let has_cut = Arc::new(AtomicBool::new(false));
    thread::spawn(move || {
        for mut gateway in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&address).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), gateway.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let has_cut = has_cut.clone();
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = gateway.read(&mut buffer) {
                    let is_refund = String::from_utf8_lossy(&buffer[..length]).contains(",-1000");
                    let cuts = is_refund && !has_cut.swap(true, Ordering::Relaxed);
                    if cuts {
                        _ = gateway.shutdown(Shutdown::Both);
                    }
                    if arrives || !cuts {
                        _ = server.write_all(&buffer[..length]);
                    }
                }
            });
        }
    });
    url
}

#[test]
fn a_refund_without_an_answer_counts_once() {
    each([true, false], |arrives| {
        let Some(valkey) = Valkey::running() else {
            return;
        };
        let provider = Provider::healthy(Chat);
        let url = relay_that_cuts_a_refund(&valkey, arrives);
        let fleet = format!("fleet = {{ redis_url = '{url}', timeout = '5s' }}");
        let gateway = Setup::new(&[&provider]).with(&fleet).with(&budget(5));
        let site = Site::of(vec![gateway.start()]);
        site.wait_until_joined();

        site.serve(1);
        site.wait_for_status("/fleet/outages", 1);
        site.wait_until_joined();
        // A new gateway has no spend of its own to go by, only the server's count.
        let other = member(&valkey, &[&provider]).with(&budget(5)).start();
        let others = Site::of(vec![other]);
        assert_eq!((others.burst(10, "budget"), provider.count()), (4, 5));
    });
}

#[test]
fn a_gateway_that_is_cut_off_keeps_to_its_share_and_says_so() {
    each([(7, 2), (2, 1)], |(cap, share)| {
        let Some(mut valkey) = Valkey::running() else {
            return;
        };
        let (provider, gate) = held();
        let config = format!("providers.a.limits.max_concurrent = {cap}");
        let mut site = Site::fleet(&valkey, &[&provider], &config);
        let says = |site: &Site, words: &str, metric: &str| {
            let (gateway, address) = (&site.gateways[0], site.gateways[0].admin_address());
            let said = gateway
                .setup
                .command(&["status", "--admin-listen", &address.to_string()]);
            assert_contains(&said.unwrap(), words);
            assert_contains(&gateway.admin("/metrics").send().body, metric);
        };
        says(&site, "In a fleet of 3", "keyweir_fleet_joined 1");
        valkey.kill();
        // It remembers how many there were.
        let restarted = site.gateways.pop().unwrap().restart(Signal::SIGTERM);
        site.gateways.push(restarted);
        site.wait_for_status("/fleet/joined", false);
        says(&site, "keeps to 1/3 of each", "keyweir_fleet_joined 0");
        assert_shares(&site, &gate, share);
    });
}

#[test]
fn what_was_left_of_a_quota_is_split_evenly() {
    let Some(mut valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "providers.a.limits.rpd = 25");
    (0..15).for_each(|_| _ = site.gateways[0].ask(Chat).send().assert_answered());
    site.wait_for_status("/providers/0/limits/0/remaining", 10);
    valkey.kill();
    site.wait_for_status("/fleet/joined", false);
    assert_eq!(site.burst(18, "(rpd)"), 9);
    valkey.start();
    site.wait_until_joined();
    assert_eq!(site.burst(6, "(rpd)"), 1);
}

#[test]
fn a_guess_at_what_others_took_of_a_learned_quota_is_put_right() {
    let Some(mut valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::start(Chat, [leaving(12), Script::answer()]);
    let site = Site::fleet(&valkey, &[&provider], "timeouts.queue = '0s'");
    site.serve(1);
    site.wait_for_status("/providers/0/keys/0/limits/0/remaining", 12);
    valkey.kill();
    site.wait_for_status("/fleet/joined", false);
    let statuses = [(); 5].map(|()| site.gateways[0].ask(Chat).send().status);
    assert_eq!(statuses, [200, 200, 200, 200, 429]);
    assert_contains(
        &site.gateways[0].ask(Chat).send().error(429),
        "keeps to its share",
    );
    valkey.start();
    site.wait_until_joined();
    site.wait_for_status("/providers/0/keys/0/limits/0/remaining", 8);
    assert_eq!(site.burst(12, "rate-limit headers"), 8);
}

#[test]
fn slots_and_rests_are_put_back_into_an_empty_server() {
    let Some(mut valkey) = Valkey::running() else {
        return;
    };
    let (a, b) = (held(), Provider::start(Chat, [Script::rate_limit("600")]));
    let config = "providers.a.limits.max_concurrent = 3";
    let mut site = Site::fleet(&valkey, &[&a.0, &b], config);
    site.ask().model("b/model-b").send().error(429);
    let mut running = [(); 2].map(|()| site.gateways[0].ask(Chat).streamed().start());
    running
        .iter_mut()
        .for_each(|stream| stream.read_until(HEAD, 1));
    valkey.kill();
    site.wait_for_status("/fleet/joined", false);
    valkey.start();
    site.gateways
        .push(member(&valkey, &[&a.0, &b]).with(config).start());
    site.wait_until_joined();
    site.wait_for_status("/providers/0/limits/0/remaining", 1);
    site.wait_for_status("/providers/1/keys/0/state", "resting");
    a.1.open();
    running
        .iter_mut()
        .for_each(|stream| _ = stream.finish().assert_answered());
    site.wait_for_status("/providers/0/limits/0/remaining", 3);
}

#[test]
fn counts_come_back_after_a_flush_and_after_a_restart_from_an_old_snapshot() {
    each(["flush", "snapshot"], |mishap| {
        let Some(mut valkey) = Valkey::running() else {
            return;
        };
        let provider = Provider::healthy(Chat);
        let site = Site::fleet(&valkey, &[&provider], "providers.a.limits.rpd = 20");
        site.serve(4);
        valkey.ask::<()>(&["SAVE"]);
        site.serve(9);
        if mishap == "flush" {
            valkey.ask::<()>(&["FLUSHALL"]);
        } else {
            valkey.kill();
            valkey.start();
        }
        site.wait_for_status("/fleet/outages", 1);
        site.wait_until_joined();
        assert_eq!(site.burst(12, "(rpd)"), 7);
    });
}

#[test]
fn a_server_that_refuses_writes_fails_no_request() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    let site = Site::fleet(&valkey, &[&provider], "providers.a.limits.rpd = 20");
    valkey.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    site.serve(6);
    site.wait_for_status("/fleet/joined", false);
    valkey.ask::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    site.wait_until_joined();
    assert_eq!(site.burst(20, "(rpd)"), 14);
}

#[test]
fn readiness_waits_for_the_first_attempt_to_join() {
    let Some(valkey) = Valkey::running() else {
        return;
    };
    let provider = Provider::healthy(Chat);
    valkey.signal(Signal::SIGSTOP);
    let config = "fleet.timeout = '2s'\nproviders.a.limits.rpd = 5\nserver.allow_anonymous = true";
    let site = Site::of(vec![member(&valkey, &[&provider]).with(config).start()]);
    assert_eq!(site.ask().get("/readyz").send().status, 200);
    let error = status(&site.gateways[0])["fleet"]["error"].to_string();
    assert_contains(&error, "no answer within 2s; check `redis_url`");
    site.serve(2);
    valkey.signal(Signal::SIGCONT);
    site.wait_until_joined();
    assert_eq!(site.burst(5, "(rpd)"), 3);
}
