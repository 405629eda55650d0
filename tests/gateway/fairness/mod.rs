//! Fair pacing, classes and waiting.

use serde_json::Value;

use crate::support::*;

const CLIENTS: &str = "
    [clients]
    job.key = 'made-up-job-key'
    person.key = 'made-up-person-key'
    nightly = { key = 'made-up-nightly-key', class = 'batch' }";
const ONE_SLOT: &str = "providers.a.limits.max_concurrent = 1";
/// With this, a stream's 200 shows that its request is waiting.
const SHORT_HOLD: &str = "timeouts.hold = '50ms'";

fn ask(gateway: &Gateway, client: &str) -> Call {
    gateway.ask(Chat).key(&format!("made-up-{client}-key"))
}

/// A stream that is known to be in the queue.
fn queued(call: Call) -> Connection {
    let mut stream = call.streamed().start();
    assert_eq!(stream.status(), 200);
    stream
}

/// A gateway whose only slot is taken until the gate opens.
fn crowded(provider: &Provider, settings: &str) -> (Gateway, Connection) {
    let setup = Setup::new(&[provider]).with(ONE_SLOT).with(SHORT_HOLD);
    let gateway = setup.with(settings).with(CLIENTS).start();
    let running = ask(&gateway, "job").start();
    provider.request(0);
    (gateway, running)
}

fn gated(gate: &Gate) -> Provider {
    Provider::start(Chat, [Script::new().wait(gate).open().text(ANSWER).done()])
}

fn prompts(provider: &Provider) -> Vec<Value> {
    let requests = provider.requests().into_iter().skip(1);
    requests
        .map(|it| it.json()["messages"][0]["content"].clone())
        .collect()
}

#[test]
fn a_job_leaves_room_for_a_person_and_is_told_when_to_come_back() {
    let provider = Provider::healthy(Chat);
    let settings = "providers.a.limits.rpm = 100\ntimeouts.queue = '0s'";
    let gateway = Setup::new(&[&provider])
        .with(settings)
        .with(CLIENTS)
        .start();
    for _ in 0..97 {
        ask(&gateway, "job").send().assert_answered();
    }
    let refused = ask(&gateway, "job").streamed().send();
    assert_contains(&refused.error(429), "keeps the rest for other callers");
    let seconds: u64 = refused.header("retry-after").parse().unwrap();
    assert!((2..=61).contains(&seconds), "{seconds}");
    for _ in 0..3 {
        ask(&gateway, "person").send().assert_answered();
    }
    assert_contains(&ask(&gateway, "person").send().error(429), "rpm");
    assert_eq!(provider.count(), 100);
}

#[test]
fn a_higher_class_goes_first_and_the_header_can_only_lower_it() {
    let gate = Gate::default();
    let provider = gated(&gate);
    let (gateway, _running) = crowded(&provider, "");
    let with_class = |client, class| ask(&gateway, client).header("x-keyweir-class", class);
    let mut streams = [
        queued(with_class("nightly", "interactive").prompt("raised")),
        queued(with_class("person", " Batch").prompt("lowered")),
        queued(ask(&gateway, "person").prompt("usual")),
    ];
    let mistyped = with_class("person", "urgent").send();
    assert_contains(&mistyped.error(400), "interactive, normal or batch");
    gate.open();
    for stream in &mut streams {
        stream.finish().assert_answered();
    }
    assert_eq!(prompts(&provider), ["usual", "raised", "lowered"]);
}

#[test]
fn a_batch_leaves_part_of_a_daily_quota() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with("providers.a.key_limits.rpd = 10");
    let gateway = setup.start();
    let batch = gateway.ask(Chat).header("x-keyweir-class", "batch");
    for _ in 0..8 {
        batch.send().assert_answered();
    }
    assert_contains(&batch.send().error(429), "outside the batch class");
    for _ in 0..2 {
        gateway.ask(Chat).send().assert_answered();
    }
}

#[test]
fn a_batch_and_a_stream_with_its_head_outwait_the_queue_timeout() {
    let gate = Gate::default();
    let provider = gated(&gate);
    let (gateway, _running) = crowded(&provider, "timeouts.queue = '2s'");
    let mut batch = ask(&gateway, "nightly").start();
    let mut stream = queued(ask(&gateway, "person"));
    // It came last, so both have waited for longer by the time that it is refused.
    ask(&gateway, "job").send().error(429);
    gate.open();
    stream.finish().assert_answered();
    batch.finish().assert_answered();
}

#[test]
fn a_backlog_gives_way_in_a_full_queue() {
    let gate = Gate::default();
    let provider = gated(&gate);
    let (gateway, _running) = crowded(&provider, "server.max_queue = 3");
    let mut backlog = ["1", "2", "3"].map(|text| queued(ask(&gateway, "job").prompt(text)));
    ask(&gateway, "job").send().error(503);
    let mut person = queued(ask(&gateway, "person").prompt("person"));
    assert!(backlog[2].finish().answer().error.is_some());
    gate.open();
    person.finish().assert_answered();
    backlog[1].finish().assert_answered();
    assert_eq!(prompts(&provider), ["1", "person", "2"]);
}
