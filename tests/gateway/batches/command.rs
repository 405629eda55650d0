//! `keyweir batch`.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

fn run(gateway: &Gateway, file: &str) -> Result<String, String> {
    let address = gateway.address.to_string();
    gateway
        .setup
        .command(&["batch", "run", file, "--listen", &address])
}

fn read(gateway: &Gateway, name: &str) -> BTreeMap<String, Value> {
    by_custom_id(&fs::read_to_string(gateway.setup.path(name)).unwrap())
}

#[test]
fn a_run_that_was_interrupted_goes_on_with_the_same_batch() {
    let (provider, gate) = echoing(5);
    let setup = Setup::new(&[&provider]);
    let key = create_key(&setup, "ann");
    let mut gateway = setup.start();
    gateway.setup.file("job.jsonl", &numbered(12));
    assert_contains(&run(&gateway, "job.jsonl").unwrap_err(), "PROXY_API_KEY");
    gateway.setup = gateway.setup.env("PROXY_API_KEY", &key);

    let url = format!("http://{}/v1", gateway.address);
    let first = gateway
        .setup
        .spawn_beside(&["batch", "run", "job.jsonl", "--listen", &url]);
    provider.request(11);
    drop(first);
    gate.open();
    assert_eq!(
        run(&gateway, "job.jsonl").unwrap(),
        "12 answered: job.results.jsonl\n"
    );
    assert_echoed(&read(&gateway, "job.results.jsonl"), 12);
    assert_contains(&run(&gateway, "job.jsonl").unwrap_err(), "exists already");
    assert_eq!(provider.count(), 12);
    let client = Client {
        gateway: &gateway,
        key: &key,
    };
    assert_eq!(client.get("/v1/files").json()["data"], json!([]));
}

#[test]
fn a_second_run_sends_only_the_lines_that_failed() {
    let has_refused = AtomicBool::new(false);
    let provider = Provider::choosing(Chat, move |request| match prompt_of(request) {
        prompt if prompt == "3" && !has_refused.swap(true, Ordering::SeqCst) => {
            Script::error(400, "not now")
        }
        prompt => Script::saying(&prompt),
    });
    let gateway = Setup::new(&[&provider]).start();
    gateway
        .setup
        .file("job.jsonl", &format!("\n{}oops\n", numbered(5)));
    assert_contains(
        &run(&gateway, "job.jsonl").unwrap_err(),
        "line 7: it isn't a JSON object",
    );

    gateway.setup.file("job.jsonl", &numbered(5));
    assert_contains(&run(&gateway, "job.jsonl").unwrap_err(), "1 failed");
    assert!(read(&gateway, "job.results.errors.jsonl").contains_key("3"));
    gateway.setup.file("job.jsonl", &numbered(6));
    assert_contains(&run(&gateway, "job.jsonl").unwrap_err(), "has changed");
    gateway.setup.file("job.jsonl", &numbered(5));
    run(&gateway, "job.jsonl").unwrap();
    assert_echoed(&read(&gateway, "job.results.jsonl"), 5);
    assert!(!gateway.setup.path("job.results.errors.jsonl").exists());
    assert_eq!(provider.count(), 6);
}

#[test]
fn a_batch_can_be_cancelled_by_its_id() {
    let (provider, gate) = echoing(0);
    let gateway = Setup::new(&[&provider]).start();
    let client = Client::of(&gateway);
    let id = client.submit(&numbered(1));
    let address = gateway.address.to_string();
    gateway
        .setup
        .command(&["batch", "cancel", &id, "--listen", &address])
        .unwrap();
    gate.open();
    client.wait_for_end(&id, "cancelled");
}
