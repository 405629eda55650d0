//! Finding requests, through the admin API and `keyweir requests`.

use serde_json::Value;

use super::{gateway_with_rows, get, run, run_json};
use crate::support::*;

fn ids_in(rows: &Value) -> Vec<&str> {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row["request_id"].as_str().unwrap())
        .collect()
}

#[test]
fn each_filter_finds_the_same_rows_in_the_api_and_the_command() {
    let (_provider, gateway, ids) = gateway_with_rows();
    let by_id = format!("id={}", ids[1]);
    let cases: &[(&str, &[usize])] = &[
        (&by_id, &[1]),
        ("client=ci", &[3, 2]),
        ("team=red", &[1, 0]),
        ("tag=eu", &[0]),
        ("tag=pro", &[]),
        ("model=priced", &[1, 0]),
        ("model=a/no-price", &[2]),
        ("provider=a&status=200&client=ci", &[2]),
        ("provider=b", &[]),
        ("key=a/key-1&limit=1", &[3]),
        ("status=4XX", &[3]),
        ("status=error", &[3]),
        ("client='OR'1'='1", &[]),
        ("since=1h&client=app", &[1, 0]),
        ("until=1h", &[]),
    ];
    each(cases, |(query, wanted)| {
        let wanted: Vec<_> = wanted.iter().map(|index| &ids[*index]).collect();
        assert_eq!(
            ids_in(&get(&gateway, &format!("/api/requests?{query}"))),
            wanted
        );
        let command = format!("requests --{}", query.replace('&', " --"));
        assert_eq!(ids_in(&run_json(&gateway.setup, &command)), wanted);
    });
    for (query, index) in [("user=ann%2B1", 0), ("purpose=%3Dcode+review", 1)] {
        let rows = get(&gateway, &format!("/api/requests?{query}"));
        assert_eq!(ids_in(&rows), [&ids[index]]);
    }

    let first = gateway.admin("/api/requests?provider=a&limit=3").send();
    let (next, _) = first.header("link")[1..].split_once('>').unwrap();
    assert_eq!(
        ids_in(&get(&gateway, &format!("/api/requests{next}"))),
        [&ids[0]]
    );

    for (query, problem) in [
        ("status=teapot", "status: give a status"),
        ("before=x", "before: "),
        ("since=2026-04&until=2026-03", "is empty"),
    ] {
        let reply = gateway.admin(&format!("/api/requests?{query}")).send();
        assert_eq!(reply.status, 400);
        assert_contains(&reply.body, problem);
    }
    let missing = run(&gateway.setup, "requests --id req_none").unwrap_err();
    assert_contains(&missing, "has no request \"req_none\"");
}

#[test]
fn a_wait_on_a_clients_own_limit_is_explained_while_it_lasts_and_afterwards() {
    let gate = Gate::default();
    let provider = Provider::start(Chat, [Script::begun().wait(&gate).text(TAIL).done()]);
    let limit = "clients.ci = { key = 'made-up-ci', limits.max_concurrent = 1 }";
    let gateway = Setup::new(&[&provider]).with(limit).start();
    let call = gateway.ask(Chat).key("made-up-ci");
    let mut first = call.start();
    provider.request(0);
    let mut second = call.start();
    wait_for("the wait", || {
        get(&gateway, "/api/status")["waits"].get(0).cloned()
    });
    let status = format!("status --admin-listen {}", gateway.admin_address());
    assert_contains(
        &Setup::bare()
            .run(&status.split(' ').collect::<Vec<_>>())
            .unwrap(),
        "1 waiting from ci: max_concurrent of client ci",
    );

    gate.open();
    first.finish().assert_answered();
    let command = format!("requests --id {}", second.finish().header("x-request-id"));
    let page = wait_for("the row", || run(&gateway.setup, &command).ok());
    let (_, after_wait) = page
        .split_once("waited for max_concurrent of client ci")
        .unwrap();
    assert_contains(after_wait, "called a/model-a with key key-1: success");
}
