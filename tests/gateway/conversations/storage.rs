//! What is in the data folder and the log, and what happens when nothing can be stored.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::signal::Signal;

use super::*;

const FILE: &str = "data/conversations.db";

fn all_files(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => all_files(path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    };
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| read(&entry.unwrap().path())).collect()
}

fn stored_bytes(gateway: &Gateway) -> f64 {
    let file = rusqlite::Connection::open(gateway.setup.path(FILE)).unwrap();
    let sum = "SELECT total(length(record)) FROM records";
    file.query_row(sum, [], |row| row.get(0)).unwrap()
}

#[test]
fn neither_a_prompt_nor_an_id_is_in_any_file() {
    let provider = Provider::start(Chat, [Script::saying(MARK)]);
    let gateway = setup(&[&provider]).start();
    let first = respond(&gateway, json!({"input": MARK}));
    respond(&gateway, after(&first, "two"));
    retrieve(&gateway, &first, ALICE);
    retrieve(&gateway, &first, BOB);
    let mistyped = format!("{}/output", path_of(&first));
    gateway
        .ask(Chat)
        .key(ALICE)
        .get(&mistyped)
        .send()
        .error(404);
    gateway.wait_for_log("there is no route", 1);
    let log = gateway.log();

    let gateway = gateway.restart(Signal::SIGTERM);
    assert_eq!(retrieve(&gateway, &first, ALICE).json(), first);
    let written = all_files(&gateway.setup.path("data")) + &log;
    assert!(!written.contains(MARK));
    assert!(!written.contains(secret_of(&first)));
    let permissions = fs::metadata(gateway.setup.path(FILE))
        .unwrap()
        .permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);
}

#[derive(Clone, Copy, Debug)]
enum Style {
    PreviousResponse,
    References,
    WholeItems,
}

#[test]
fn two_hundred_turns_take_twice_the_space_of_one_hundred() {
    each(
        [
            Style::PreviousResponse,
            Style::References,
            Style::WholeItems,
        ],
        |style| {
            let provider = counting(Chat);
            let gateway = setup(&[&provider]).start();
            let mut history = Vec::new();
            let mut last = Value::Null;
            let mut halfway = 0.0;
            for turn in 1..=200 {
                let question = format!("question {turn}");
                history.push(user(&question));
                let fields = match style {
                    Style::PreviousResponse => after(&last, &question),
                    Style::References | Style::WholeItems => json!({"input": history}),
                };
                last = respond(&gateway, fields);
                history.push(match style {
                    Style::References => references(&last).remove(0),
                    _ => last["output"][0].clone(),
                });
                if turn == 100 {
                    halfway = stored_bytes(&gateway);
                }
            }
            let all = stored_bytes(&gateway);
            println!("{style:?}: {halfway} bytes after 100 turns, and {all} after 200");
            assert!(all < 2.2 * halfway && all < 200.0 * 2000.0);

            respond(&gateway, after(&last, "the end"));
            let turns =
                (0..200).flat_map(|at| [format!("question {}", at + 1), format!("answer {at}")]);
            let expected: Vec<_> = turns.chain(["the end".into()]).collect();
            assert_eq!(last_texts(&provider), expected);
        },
    );
}

#[test]
fn nothing_is_stored_if_the_request_or_the_config_says_so() {
    each([(false, "30d"), (true, "off")], |(store, retention)| {
        let provider = counting(Chat);
        let config = format!("conversations.retention = '{retention}'");
        let gateway = setup(&[&provider]).with(&config).start();
        let first = respond(&gateway, json!({"input": "one", "store": store}));
        assert_eq!(first["store"], false);
        let refused = request(&gateway, after(&first, "two")).key(ALICE).send();
        assert_contains(&refused.error(400), "`previous_response_id`");
        assert!(!gateway.setup.path(FILE).exists());
    });
}

#[test]
fn a_turn_expires() {
    let provider = counting(Chat);
    let gateway = setup(&[&provider]).start();
    let first = respond(&gateway, json!({"input": "one"}));
    gateway.reload_with("conversations.retention = '1ms'");
    retrieve(&gateway, &first, ALICE).error(404);
}

#[test]
fn a_turn_that_cannot_be_stored_is_answered_and_then_missing() {
    let provider = counting(Chat);
    let gateway = setup(&[&provider])
        .with("conversations.max_disk = '100'")
        .start();
    let first = respond(&gateway, json!({"input": "one"}));
    request(&gateway, after(&first, "two"))
        .key(ALICE)
        .send()
        .error(404);
    gateway.wait_for_log("`conversations.max_disk`", 1);

    let broken = setup(&[&provider]);
    fs::create_dir_all(broken.path(FILE)).unwrap();
    let gateway = broken.start();
    let first = respond(&gateway, json!({"input": "one", "stream": true}));
    request(&gateway, after(&first, "two"))
        .key(ALICE)
        .send()
        .error(503);
    assert_eq!(provider.count(), 2);
}
