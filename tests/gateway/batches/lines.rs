//! How a batch's lines run, and how a batch ends.

use std::ops::RangeBounds;

use super::*;
use crate::stored::machine::Machine;

#[track_caller]
fn wait_for_queue(gateway: &Gateway, length: impl RangeBounds<u64>) {
    let queued = || gateway.admin("/api/status").send().json()["queued"].as_u64();
    wait_for("the queue", || queued().filter(|it| length.contains(it)));
}

#[test]
fn a_person_passes_the_lines_that_wait() {
    let (provider, gate) = echoing(0);
    let gateway = Setup::new(&[&provider])
        .with("providers.a.limits.max_concurrent = 1")
        .start();
    let client = Client::of(&gateway);
    let id = client.submit(&numbered(10));
    wait_for_queue(&gateway, 9..);
    let mut person = client.call().prompt("person").start();
    wait_for_queue(&gateway, 10..);
    gate.open();
    assert_eq!(person.finish().answer().text, "person");
    assert_eq!(prompt_of(&provider.request(1)), "person");
    client.wait_for_end(&id, "completed");
}

#[test]
fn lines_run_as_their_owners_requests_through_routes_and_translation() {
    let refusing = Provider::start(Chat, [Script::error(500, "down")]);
    let claude = Provider::choosing(Anthropic, |request| match request.body.contains("poison") {
        true => Script::error(400, "no such thing"),
        false => Script::answer(),
    });
    let gateway = &Setup::new(&[&refusing, &claude])
        .with("clients.ci = { key = 'made-up-key-of-ci', models = ['main', 'b/*'] }")
        .start();
    let client = Client {
        gateway,
        key: "made-up-key-of-ci",
    };
    let lines = [
        ("routed", "main"),
        ("direct", "b/x"),
        ("poison", "b/x"),
        ("barred", "a/x"),
    ];
    let file = lines
        .map(|(id, model)| line(id, model))
        .join(" \n")
        .replace('\n', "\r\n");
    let id = client.submit(&format!("\u{feff}{file}"));
    let batch = client.wait_for_end(&id, "completed");
    let [output, errors] = client.results(&batch);
    assert_eq!(output.len(), 2);
    for result in output.values() {
        assert_eq!(
            result["response"]["body"]["choices"][0]["message"]["content"],
            ANSWER
        );
    }
    assert_eq!(batch["usage"]["output_tokens"], 2 * Format::OUTPUT_TOKENS);
    assert_eq!(errors["poison"]["response"]["status_code"], 400);
    assert_eq!(errors["barred"]["response"]["status_code"], 403);

    let request_id = &output["routed"]["response"]["request_id"];
    let row = wait_for("the line's row", || {
        let rows = gateway.setup.command(&["usage", "export"]).unwrap();
        let mut rows = rows.lines().map(|row| row.parse::<Value>().unwrap());
        rows.find(|row| row["request_id"] == *request_id)
    });
    assert_eq!((&row["client"], &row["tags"]), (&json!("ci"), &json!([id])));
    assert_lacks(&gateway.log(), "poison");
    for path in stored(gateway) {
        assert_lacks(
            &std::fs::read_to_string(path).unwrap_or_default(),
            client.key,
        );
    }
    assert_contains(&client.cancel(&id).error(400), "completed");
}

#[test]
fn an_embedding_that_comes_on_many_lines_is_stored_on_one() {
    let embedding = json!({"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5, -1.0]}]});
    let provider = Provider::start(Chat, [Script::whole(200, format!("{embedding:#}\n"))]);
    let gateway = Setup::new(&[&provider]).start();
    let client = Client::of(&gateway);
    let (url, body) = ("/v1/embeddings", json!({"model": "main", "input": "river"}));
    let line = json!({"custom_id": "a", "method": "POST", "url": url, "body": body});
    let id = id_of(&client.create(&client.upload(&line.to_string()), url, "24h"));
    let [output, _] = client.results(&client.wait_for_end(&id, "completed"));
    assert_eq!(output["a"]["response"]["body"]["data"], embedding["data"]);
    assert!(provider.request(0).path().ends_with("/embeddings"));
}

#[test]
fn a_bad_line_fails_the_batch_before_anything_is_sent() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    let client = Client::of(&gateway);
    let id = client.submit(&format!("{}\n{{oops\n{}", numbered(3), line("1", "main")));
    let batch = client.wait_for_end(&id, "failed");
    let errors = batch["errors"]["data"].as_array().unwrap().iter();
    let errors: Vec<_> = errors.map(|it| json!([it["line"], it["code"]])).collect();
    assert_eq!(
        json!(errors),
        json!([[5, "invalid_json_line"], [6, "duplicate_custom_id"]])
    );
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_line_that_finds_no_room_or_a_passing_failure_is_sent_again() {
    let (slow, gate) = echoing(0);
    let gateway = Setup::new(&[&slow])
        .with("server.max_queue = 2\nproviders.a.limits.max_concurrent = 3")
        .start();
    let client = Client::of(&gateway);
    let id = client.submit(&numbered(10));
    client.wait_until(&id, |batch| batch["waiting_for"].is_string());
    gate.open();
    assert_echoed(
        &client.results(&client.wait_for_end(&id, "completed"))[0],
        10,
    );
    assert_eq!(slow.count(), 10);

    let absent = Provider::down(Chat);
    let gateway = Setup::new(&[&absent]).start();
    let client = Client::of(&gateway);
    let id = client.submit(&numbered(1));
    gateway.wait_for_log("status=502", 1);
    absent.come_up();
    assert_eq!(
        client.results(&client.wait_for_end(&id, "completed"))[0].len(),
        1
    );
}

#[test]
fn a_cancelled_or_expired_batch_keeps_the_calls_in_flight_and_sends_no_more() {
    each(["cancelled", "expired"], |ending| {
        let (provider, gate) = echoing(3);
        let config = "providers.a.limits.max_concurrent = 2\nserver.threads = 1";
        let (mut machine, setup) = Machine::under(Setup::new(&[&provider]).with(config));
        let gateway = setup.start();
        let client = Client::of(&gateway);
        let file = client.upload(&numbered(50));
        let id = id_of(&client.create(&file, CHAT, "2m"));
        client.delete(&file);
        provider.request(4);
        wait_for_queue(&gateway, 14..);
        if ending == "cancelled" {
            assert_eq!(client.cancel(&id).json()["status"], "cancelling");
        } else {
            machine.sleep(120);
        }
        wait_for_queue(&gateway, ..1);
        gate.open();
        let [output, errors] = client.results(&client.wait_for_end(&id, ending));
        assert_echoed(&output, 5);
        assert_eq!((provider.count(), errors.len()), (5, 45));
        assert_eq!(errors["49"]["error"]["code"], format!("batch_{ending}"));
    });
}

#[test]
fn a_spent_budget_stops_a_batch_and_keeps_its_results() {
    let (provider, _) = echoing(usize::MAX);
    let dollar_each = 1e6 / Format::OUTPUT_TOKENS as f64;
    let gateway = &Setup::new(&[&provider])
        .with("clients.ci = { key = 'made-up-key-of-ci', budget = { usd = 5, per = 'total' } }")
        .with(&format!(
            "providers.a.models.model-a.price = {{ input = 0, output = {dollar_each} }}"
        ))
        .start();
    let client = Client {
        gateway,
        key: "made-up-key-of-ci",
    };
    let batch = client.wait_for_end(&client.submit(&numbered(100)), "failed");
    assert_eq!(batch["errors"]["data"][0]["code"], "budget_spent");
    let [output, errors] = client.results(&batch);
    assert_echoed(&output, 5);
    assert_eq!(
        (provider.count(), &errors["99"]["error"]["code"]),
        (5, &json!("budget_spent"))
    );
}

#[test]
fn a_revoked_key_stops_its_batches_and_their_results_stay_on_the_disk() {
    let (provider, gate) = echoing(3);
    let setup =
        Setup::new(&[&provider]).with("providers.a.limits.max_concurrent = 1\nserver.threads = 1");
    let key = &create_key(&setup, "ann");
    let gateway = &setup.start();
    let id = Client { gateway, key }.submit(&numbered(50));
    provider.request(3);
    wait_for_queue(gateway, 14..);
    gateway.setup.command(&["keys", "revoke", "ann"]).unwrap();
    wait_for_queue(gateway, ..1);
    gate.open();
    gateway.wait_for_log("batch ended", 1);
    let read = |name: String| {
        let path = stored(gateway)
            .into_iter()
            .find(|path| path.ends_with(&name));
        std::fs::read_to_string(path.unwrap()).unwrap()
    };
    let batch = &read(format!("{id}.json")).parse::<Value>().unwrap()["object"];
    assert_eq!(batch["errors"]["data"][0]["code"], "key_revoked");
    let output = read(format!(
        "{}.jsonl",
        batch["output_file_id"].as_str().unwrap()
    ));
    assert_echoed(&by_custom_id(&output), 4);
    assert_eq!(provider.count(), 4);
}

#[test]
fn a_batch_goes_on_when_its_owners_key_is_rotated() {
    let (provider, gate) = echoing(0);
    let setup = Setup::new(&[&provider]);
    let old = setup
        .command(&["keys", "create", "ann", "--max-concurrent", "2"])
        .unwrap();
    let gateway = &setup.start();
    let client = Client {
        gateway,
        key: old.trim(),
    };
    let id = client.submit(&numbered(20));
    provider.request(1);
    let new = gateway
        .setup
        .command(&["keys", "rotate", "ann", "--overlap", "0s"])
        .unwrap();
    wait_for("the old key's end", || {
        (client.get("/v1/files").status == 401).then_some(())
    });
    gate.open();
    let client = Client {
        gateway,
        key: new.trim(),
    };
    assert_echoed(
        &client.results(&client.wait_for_end(&id, "completed"))[0],
        20,
    );
}

#[test]
fn a_clients_fifth_batch_waits_its_turn_and_can_be_cancelled_meanwhile() {
    let (provider, gate) = echoing(0);
    let gateway = Setup::new(&[&provider]).start();
    let client = Client::of(&gateway);
    let ids = [(); 6].map(|()| client.submit(&numbered(1)));
    provider.request(3);
    client.cancel(&ids[5]);
    client.wait_for_end(&ids[5], "cancelled");
    assert_eq!(provider.count(), 4);
    gate.open();
    client.wait_for_end(&ids[4], "completed");
}

#[test]
fn a_batch_whose_results_fill_the_quota_waits_for_room() {
    let (provider, _) = echoing(usize::MAX);
    let gateway = Setup::new(&[&provider])
        .with("batches.max_disk_per_client = '100KB'")
        .start();
    let client = Client::of(&gateway);
    let ballast = client.upload(&"x".repeat(75_000));
    let id = client.submit(&numbered(100));
    let batch = client.wait_until(&id, |batch| batch["waiting_for"].is_string());
    assert_contains(
        batch["waiting_for"].as_str().unwrap(),
        "max_disk_per_client",
    );
    assert!(provider.count() < 100);
    client.create(&ballast, CHAT, "24h").error(413);
    client.delete(&ballast);
    assert_echoed(
        &client.results(&client.wait_for_end(&id, "completed"))[0],
        100,
    );
}
