use std::time::Duration;

use super::*;
use crate::config::Class::{self, Batch, Interactive, Normal};
use crate::routing::{Demand, NextStep};

const THREE_HUNDRED: &str = "key_limits = { rpm = 100 }";

fn demand(client: &str, class: Class) -> Demand {
    Demand {
        client: client.into(),
        class,
        has_rivals: true,
        ..Demand::default()
    }
}

/// Sends requests until one isn't served at once, and counts them.
fn burst(rig: &Rig, demand: &Demand) -> usize {
    let goes = |_: &usize| {
        let mut request = rig.demand("a/m", demand.clone());
        let NextStep::Go(go) = request.poll() else {
            return false;
        };
        RigAttempt { request, go }.succeed();
        true
    };
    (0..10_000).take_while(goes).count()
}

#[test]
fn a_burst_stops_short_of_the_limit_only_where_there_are_others() {
    let lone = Demand {
        has_rivals: false,
        ..demand("job", Normal)
    };
    let lone_batch = Demand {
        class: Batch,
        ..lone.clone()
    };
    for (keys, limits, demand, expected) in [
        (3, THREE_HUNDRED, &demand("job", Normal), 291),
        (3, THREE_HUNDRED, &lone, 300),
        (3, THREE_HUNDRED, &lone_batch, 291),
        // Small limits add up.
        (20, "key_limits = { rpm = 5 }", &demand("job", Normal), 97),
        (3, "key_limits = { rpm = 10 }", &demand("job", Normal), 30),
        (3, "limits = { rpm = 100 }", &demand("job", Normal), 97),
        (2, "key_limits = { rpd = 50 }", &demand("job", Normal), 100),
        (2, "key_limits = { rpd = 50 }", &lone_batch, 80),
    ] {
        let rig = Rig::new(&provider("a", keys, limits));
        assert_eq!(burst(&rig, demand), expected, "{limits}, {demand:?}");
    }
}

#[test]
fn a_key_that_is_out_of_use_has_no_room_to_keep() {
    let rig = Rig::new(&provider("a", 3, THREE_HUNDRED));
    rig.admission.switch("a", Some("k2"), false).unwrap();
    assert_eq!(burst(&rig, &demand("job", Normal)), 194);
}

#[test]
fn a_newcomer_passes_those_who_have_had_their_share() {
    for (limits, class) in [
        (THREE_HUNDRED, Interactive),
        (
            "key_limits = { rpd = 100 }\n[timeouts]\nlong_queue = '24h'",
            Batch,
        ),
    ] {
        let rig = Rig::new(&provider("a", 3, limits));
        burst(&rig, &demand("job", class));
        rig.pass(secs(20));
        let _backlog = ["job", "job"].map(|job| rig.demand("a/m", demand(job, class)).waiting());
        for _ in 0..9 {
            rig.demand("a/m", demand("person", Normal)).go().succeed();
        }
    }
}

#[test]
fn a_later_burst_is_not_slowed_by_an_earlier_backlog() {
    let rig = Rig::new(&provider("a", 3, THREE_HUNDRED));
    for _ in 0..2 {
        assert_eq!(burst(&rig, &demand("job", Normal)), 291);
        rig.pass(secs(61));
    }
}

#[test]
fn a_higher_class_goes_first_and_a_lower_one_still_moves() {
    let rig = Rig::new(&provider("a", 1, "limits = { max_concurrent = 1 }"));
    let mut running = rig.request("a/m").go();
    let classes = [Batch, Normal, Interactive].map(|class| [class; 40]);
    let join = |class: &Class| (*class, rig.demand("a/m", demand("one", *class)).waiting());
    let mut waiters: Vec<_> = classes.as_flattened().iter().map(join).collect();
    let mut order = String::new();
    for _ in 0..24 {
        running.succeed();
        let served = waiters
            .iter_mut()
            .enumerate()
            .find_map(
                |(at, (_, waiter))| match waiter.is_woken().then(|| waiter.poll())? {
                    NextStep::Go(go) => Some((at, go)),
                    _ => None,
                },
            );
        let (at, go) = served.unwrap();
        let (class, request) = waiters.remove(at);
        order.push_str(&class.name()[..1]);
        running = RigAttempt { request, go };
    }
    assert_eq!(order, "i".repeat(19) + "nbiii");
}

#[test]
fn a_wait_that_is_known_to_be_too_long_is_refused_at_once() {
    let rig = Rig::new(&provider("a", 3, THREE_HUNDRED));
    burst(&rig, &demand("job", Normal));
    let mut backlog = Vec::new();
    let fault = loop {
        let mut request = rig.demand("a/m", demand("job", Normal));
        match request.poll() {
            NextStep::Refuse(fault) => break fault,
            _ => backlog.push(request),
        }
    };
    // Room returns after a minute, at five requests a second, until the timeout of two minutes.
    assert!((290..315).contains(&backlog.len()), "{}", backlog.len());
    assert_eq!((fault.status(), fault.retry_after), (429, Some(secs(121))));

    let batch = || rig.demand("a/m", demand("job", Batch)).waiting();
    let _all: Vec<_> = std::iter::repeat_with(batch).take(2000).collect();
    rig.demand("a/m", demand("person", Normal)).go();
}

#[test]
fn a_stream_is_judged_before_its_head_and_then_waits_on() {
    let stream = || Demand {
        is_stream: true,
        ..Demand::default()
    };
    let rig = Rig::new(&provider("a", 1, "limits = { max_concurrent = 1 }"));
    let running = rig.request("a/m").go();
    let mut patient = rig.demand("a/m", stream());
    assert_eq!(patient.wait(), Duration::from_millis(54_750));
    let mut patient = patient.slept().slept();
    assert_eq!(patient.wait(), secs(2 * 3600 - 120));
    running.succeed();
    let running = patient.go();

    // What is learned while a stream waits still gets it a status.
    let _first = rig.request("a/m").waiting();
    let mut doomed = rig.demand("a/m", stream());
    let last_look = doomed.wait();
    drop(running.fail(limited(Some(600))));
    rig.pass(last_look);
    assert_eq!(doomed.refused().status(), 429);
}

#[test]
fn a_full_queue_sheds_the_newest_of_whoever_holds_most() {
    let bounds = "limits = { max_concurrent = 1 }\n[server]\nmax_queue = 4\nmax_queue_bytes = 1000";
    let rig = Rig::new(&provider("a", 1, bounds));
    let ask = |client, body_bytes| {
        let demand = Demand {
            body_bytes,
            ..demand(client, Normal)
        };
        rig.demand("a/m", demand)
    };
    let _running = ask("job", 0).go();
    let [first, second, third, fourth] = [(); 4].map(|()| ask("job", 200).waiting());
    assert_eq!(ask("job", 0).refused().status(), 503);
    let _small = ask("person", 10).waiting();
    assert!(fourth.is_woken() && !third.is_woken());
    assert!(fourth.refused().message.contains("queue is full"));
    // A body that would itself hold most of the bytes makes nobody else give way.
    drop(third);
    assert_eq!(ask("other", 700).refused().status(), 503);
    let _kept = [first.waiting(), second.waiting()];
    assert_eq!(rig.admission.waits()[0].waiting, 2);
}
