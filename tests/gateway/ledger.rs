//! What the ledger says of each request, and `keyweir usage`.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::*;

const PRICES: &str = "providers.a.models.'*'.price = { input = 2, output = 10 }";

fn export(gateway: &Gateway) -> Vec<Value> {
    let lines = gateway.setup.command(&["usage", "export"]).unwrap();
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

/// The rows, once there are that many.
fn rows(gateway: &Gateway, count: usize) -> Vec<Value> {
    wait_for("the rows", || {
        Some(export(gateway)).filter(|rows| rows.len() == count)
    })
}

fn usage(gateway: &Gateway, by: &str) -> Value {
    gateway
        .setup
        .command(&["usage", "--by", by, "--json"])
        .unwrap()
        .parse()
        .unwrap()
}

fn stop(gateway: &mut Gateway) {
    gateway.signal(Signal::SIGTERM);
    assert!(gateway.wait_for_exit().success());
}

#[track_caller]
fn assert_has(row: &Value, wanted: Value) {
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&row[name], value, "{name} in {row}");
    }
}

#[test]
fn a_row_tells_who_asked_why_and_how_each_attempt_went() {
    let (a, b) = (
        Provider::start(Chat, [Script::error(401, "bad key")]),
        Provider::healthy(Anthropic),
    );
    let setup = Setup::new(&[&a, &b]).with("clients.ci.key = 'made-up-client-key'");
    let gateway = setup
        .with("providers.b.models.'*'.price = { input = 2, output = 10 }")
        .start();
    let call = gateway
        .ask(Chat)
        .key("made-up-client-key")
        .header("x-keyweir-purpose", "=review");
    let reply = call.prompt("a private matter").streamed().send();

    let row = &rows(&gateway, 1)[0];
    assert_has(
        row,
        json!({
            "request_id": reply.header("x-request-id"), "client": "ci", "purpose": "=review",
            "route": "main", "provider": "b", "model": "model-b", "key": reply.header("x-keyweir-key"),
            "status": 200, "attempts": 2, "input_tokens": 11, "output_tokens": 7,
            "estimated": false, "cost_usd": 0.000092,
        }),
    );
    assert_has(
        &row["attempt_log"][0],
        json!({"provider": "a", "verdict": "bad_key"}),
    );
    assert_has(
        &row["attempt_log"][1],
        json!({"provider": "b", "verdict": "success"}),
    );
    let times = [
        &row["attempt_log"][1]["started_ms"],
        &row["first_token_ms"],
        &row["duration_ms"],
    ];
    assert!(times.map(|it| it.as_u64().unwrap()).is_sorted(), "{row}");
    assert_eq!(b.request(0).head.get("x-keyweir-purpose"), None);

    let csv = gateway
        .setup
        .command(&["usage", "export", "--format", "csv"])
        .unwrap();
    assert!(csv.starts_with("time,request_id,client,purpose,"), "{csv}");
    assert_contains(&csv, ",ci,'=review,main,b,model-b,");
    assert_lacks(&csv, "made-up");
    assert_lacks(&csv, "private");
}

#[test]
fn cache_reads_and_writes_have_their_own_prices() {
    let answer = json!({"type": "message", "role": "assistant", "stop_reason": "end_turn",
        "content": [{"type": "text", "text": ANSWER}],
        "usage": {"input_tokens": 100, "cache_read_input_tokens": 1000,
            "cache_creation_input_tokens": 200, "output_tokens": 10}});
    let provider = Provider::start(Anthropic, [Script::whole(200, answer.to_string())]);
    let cache = "providers.a.models.'*'.price = { cache_read = 0.2, cache_write = 2.5 }";
    let gateway = Setup::new(&[&provider]).with(PRICES).with(cache).start();
    gateway.ask(Chat).send().assert_answered();
    assert_has(
        &rows(&gateway, 1)[0],
        json!({
            "input_tokens": 1300, "cached_tokens": 1000, "cache_write_tokens": 200, "cost_usd": 0.001,
        }),
    );
}

#[test]
fn refused_empty_and_aborted_requests_have_rows_and_health_checks_none() {
    let provider = Provider::start(Chat, [Script::new().open().done(), Script::begun().stall()]);
    let gateway = Setup::new(&[&provider]).start();
    assert_eq!(gateway.ask(Chat).get("/healthz").send().status, 200);
    gateway.ask(Chat).body("{").send().error(400);
    assert_has(
        &rows(&gateway, 1)[0],
        json!({"status": 400, "provider": null, "attempts": 0}),
    );
    gateway.ask(Chat).streamed().send();
    assert_has(
        &rows(&gateway, 2)[1],
        json!({"status": 200, "input_tokens": 11, "cost_usd": null}),
    );
    gateway.ask(Chat).streamed().start().read_until(HEAD, 1);
    let aborted = &rows(&gateway, 3)[2];
    assert_has(aborted, json!({"status": 499, "estimated": true}));
    assert_has(&aborted["attempt_log"][0], json!({"verdict": "cancelled"}));
    assert!(aborted["output_tokens"].as_u64() > Some(0));
    assert_has(
        &usage(&gateway, "day")[0],
        json!({"requests": 3, "errors": 1, "unpriced": 2}),
    );
}

#[test]
fn strangers_are_all_counted_but_only_a_sample_is_kept() {
    let provider = Provider::healthy(Chat);
    let mut gateway = Setup::new(&[&provider])
        .with("clients.ci.key = 'made-up-key'")
        .start();
    let scan = gateway.ask(Chat).get("/no-such-page");
    let mut connection = scan.connect();
    (0..3000).for_each(|_| _ = scan.send_on(&mut connection).error(404));
    (0..100).for_each(|_| _ = scan.clone().header("no name", "1").send().error(400));
    gateway.ask(Chat).key("wrong").send().error(401);
    let known = gateway.ask(Chat).key("made-up-key").body("{");
    (0..50).for_each(|_| _ = known.send().error(400));
    let metrics = gateway.admin("/metrics");
    wait_for("the count", || {
        metrics
            .send()
            .body
            .contains("keyweir_stranger_requests_total 3101\n")
            .then_some(())
    });
    stop(&mut gateway);

    let (rows, log) = (export(&gateway), gateway.log());
    let count = |client: Value, status: u16| {
        rows.iter()
            .filter(|row| row["client"] == client && row["status"] == status)
            .count()
    };
    assert_eq!((count(json!("ci"), 400), count(Value::Null, 401)), (50, 1));
    let lines = |text| log.matches(text).count();
    for sample in [
        count(Value::Null, 404),
        lines("no-such-page"),
        lines("request not read"),
    ] {
        assert!((20..30).contains(&sample), "{sample}");
    }
}

#[test]
fn a_prompt_that_the_provider_has_is_never_free() {
    let vector = Script::whole(200, r#"{"data":[{"embedding":[1]}]}"#);
    let provider = Provider::start(Chat, [vector, Script::new().stall()]);
    let gateway = Setup::new(&[&provider]).start();
    gateway
        .ask(Chat)
        .at("/v1/embeddings")
        .body(r#"{"model":"main","input":"Some words"}"#)
        .send();
    let waiting = gateway.ask(Chat).start();
    provider.request(1);
    drop(waiting);
    for (row, status) in rows(&gateway, 2).iter().zip([200, 499]) {
        assert_has(
            row,
            json!({"status": status, "estimated": true, "output_tokens": 0}),
        );
        assert!(row["input_tokens"].as_u64() > Some(0), "{row}");
    }
}

#[test]
fn usage_works_before_during_and_after_a_run() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with(PRICES);
    assert_contains(&setup.command(&["usage"]).unwrap(), "no requests");
    assert!(!setup.path("data").exists());
    assert_contains(
        &setup.command(&["usage", "--since", "soon"]).unwrap_err(),
        "such as 30m",
    );
    assert_contains(&Setup::bare().command(&["usage"]).unwrap(), "no requests");

    let gateway = setup.start();
    gateway.ask(Chat).send().assert_answered();
    rows(&gateway, 1);
    let mut gateway = gateway.restart(Signal::SIGKILL);
    gateway.ask(Chat).send().assert_answered();
    stop(&mut gateway);
    let by_model = ["usage", "--by", "model", "--since", "2020-01"];
    assert_eq!(
        gateway.setup.command(&by_model).unwrap(),
        "MODEL      REQUESTS  ERRORS  INPUT  CACHED  OUTPUT     COST\n\
         a/model-a         2       0     22       0      14  $0.0002\n\
         total             2       0     22       0      14  $0.0002\n\n\
         Requests from 2020-01-01 00:00:00 UTC until now.\n"
    );
    assert_eq!(
        gateway
            .setup
            .command(&["usage", "export", "--since", "2500-01-01"])
            .unwrap(),
        ""
    );
    let until = |when| {
        gateway
            .setup
            .command(&["usage", "export", "--until", when])
            .unwrap()
    };
    assert_eq!(
        (until("1h").is_empty(), until("2500-01").is_empty()),
        (true, false)
    );
}

#[test]
fn a_file_that_cannot_be_written_stops_no_traffic_and_catches_up() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    let file = rusqlite::Connection::open(gateway.setup.path("data/keyweir.db")).unwrap();
    let fail = "CREATE TRIGGER fail BEFORE INSERT ON traffic BEGIN SELECT raise(FAIL, 'full'); END";
    file.execute_batch(fail).unwrap();
    gateway.ask(Chat).send().assert_answered();
    gateway.wait_for_log("can't be written (full)", 1);
    gateway.ask(Chat).send().assert_answered();
    assert_eq!(export(&gateway), [Value::Null; 0]);

    file.execute_batch("DROP TRIGGER fail").unwrap();
    gateway.wait_for_log("is being written again", 1);
    rows(&gateway, 2);
    assert_has(
        &usage(&gateway, "client")[0],
        json!({"requests": 2, "input_tokens": 22}),
    );
}

#[test]
fn ten_thousand_mixed_requests_add_up_to_what_the_providers_served() {
    const REQUESTS: usize = 10_000;
    const CALLERS: usize = 100;
    const KINDS: [&str; 4] = ["whole", "streamed", "failed-over", "aborted"];
    let a = Provider::choosing(Chat, |request| match request.json()["model"].as_str() {
        // This failure rests nothing, so each such request really fails over.
        Some("small") => Script::error(400, "This model's maximum context length is exceeded"),
        // The usage is out before the client leaves, or the provider's own would be unknowable.
        Some("aborted") => Script::begun().finish().stall(),
        _ => Script::answer(),
    });
    let b = Provider::healthy(Anthropic);
    let routes = "routes = { whole = 'a/m', streamed = 'a/m', aborted = 'a/aborted', \
                  failed-over = ['a/small', 'b/m'] }";
    let mut gateway = Setup::new(&[&a, &b])
        .with(PRICES)
        .with(routes)
        .env("KEYWEIR_LOG", "error")
        .start();

    let next = AtomicUsize::new(0);
    each(0..CALLERS, |_| {
        for number in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|n| *n < REQUESTS)
        {
            let (kind, format) = (KINDS[number % 4], Format::ALL[number / 4 % 2]);
            let ask = |format| {
                gateway
                    .ask(format)
                    .model(kind)
                    .header("x-keyweir-purpose", kind)
            };
            match kind {
                "aborted" => ask(Chat).streamed().start().read_until("total_tokens", 1),
                _ => {
                    _ = ask(format)
                        .streamed_if(kind != "whole")
                        .send()
                        .assert_answered()
                }
            }
        }
    });
    stop(&mut gateway);

    let rows = export(&gateway);
    let ids: HashSet<_> = rows.iter().map(|row| row["request_id"].as_str()).collect();
    assert_eq!((rows.len(), ids.len()), (REQUESTS, REQUESTS));
    let sum = |name| {
        rows.iter()
            .map(|row| row[name].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(sum("attempts"), (a.count() + b.count()) as u64);
    assert_eq!(sum("input_tokens"), REQUESTS as u64 * Format::INPUT_TOKENS);
    assert_eq!(
        sum("output_tokens"),
        REQUESTS as u64 * Format::OUTPUT_TOKENS
    );

    let refused = a
        .requests()
        .iter()
        .filter(|it| it.json()["model"] == "small")
        .count();
    assert_eq!(refused, REQUESTS / 4);
    let totals = |answers: usize| {
        let [input, output] =
            [Format::INPUT_TOKENS, Format::OUTPUT_TOKENS].map(|it| it * answers as u64);
        json!({"requests": answers, "errors": 0, "input_tokens": input, "output_tokens": output})
    };
    let by_provider = usage(&gateway, "provider");
    assert_has(&by_provider[0], totals(a.count() - refused));
    assert_has(&by_provider[0], json!({"name": "a", "cost_usd": 0.69}));
    assert_has(&by_provider[1], totals(b.count()));
    let by_purpose = usage(&gateway, "purpose");
    (0..KINDS.len()).for_each(|kind| assert_has(&by_purpose[kind], totals(REQUESTS / 4)));
}
