//! Gateways that share their conversations through a real Valkey.

use std::fs;

use super::held::{THREE_KEYS, mentions, storing};
use super::*;
use crate::fleet::valkey::Valkey;

const MANUAL: &str = include_str!("../../../docs/fleet.md");

/// A server with the user that the manual describes.
fn server(config: &str) -> Option<Valkey> {
    let mut valkey = Valkey::stopped()?;
    let user = MANUAL
        .lines()
        .find(|line| line.starts_with("user keyweir on"));
    let port = valkey.port;
    valkey.start_with(&format!(
        "port {port}\nrdbcompression no\n{}\n{config}",
        user.unwrap()
    ));
    Some(valkey)
}

fn member(valkey: &Valkey, provider: &Provider) -> Setup {
    let url = valkey.url().replace("//", "//keyweir:PASSWORD@");
    setup(&[provider]).with(&format!(
        "fleet = {{ redis_url = '{url}', timeout = '5s' }}"
    ))
}

#[test]
fn a_conversation_goes_on_at_any_gateway_and_valkey_cannot_read_it() {
    let Some(valkey) = server("") else { return };
    let provider = counting(Chat);
    let gateways = [(); 2].map(|()| member(&valkey, &provider).start());
    let first = respond(&gateways[0], json!({"input": MARK}));
    let mut last = first.clone();
    for turn in 1..20 {
        let mut next = after(&last, "more");
        next["stream"] = (turn % 3 == 0).into();
        last = respond(&gateways[turn % 2], next);
    }
    assert_eq!(last_texts(&provider).len(), 39);

    valkey.ask::<()>(&["SAVE"]);
    let dump = fs::read(valkey.path("dump.rdb")).unwrap();
    let dump = String::from_utf8_lossy(&dump);
    assert!(dump.contains("keyweir:stored:"));
    assert!(!dump.contains(MARK) && !dump.contains(secret_of(&first)));

    retrieve(&gateways[1], &first, BOB).error(404);
    assert_eq!(delete(&gateways[1], &first, ALICE).status, 200);
    retrieve(&gateways[0], &first, ALICE).error(404);
    request(&gateways[0], after(&last, "more"))
        .key(ALICE)
        .send()
        .error(404);
}

#[test]
fn each_gateway_knows_the_key_and_the_owner_of_a_providers_state() {
    let Some(valkey) = server("") else { return };
    let provider = storing();
    let gateways = [(); 2].map(|()| member(&valkey, &provider).with(THREE_KEYS).start());
    respond(&gateways[0], json!({"input": "one"}));
    for fields in mentions() {
        request(&gateways[1], fields.clone())
            .key(BOB)
            .send()
            .error(404);
        respond(&gateways[1], fields);
    }
    assert_eq!(provider.keys(), ["made-up-key-one"; 5]);
}

#[test]
fn turns_stay_under_their_cap_and_leave_the_server_room() {
    let cases = [("", "1MiB"), ("maxmemory 6mb", "256MiB")];
    each(cases, |(of_server, cap)| {
        let Some(valkey) = server(of_server) else {
            return;
        };
        let provider = counting(Chat);
        let cap = format!("conversations.max_fleet_memory = '{cap}'");
        let gateway = member(&valkey, &provider).with(&cap).start();
        let bobs = response_in(&request(&gateway, json!({"input": "one"})).key(BOB).send());
        let long = json!({"input": "word ".repeat(20_000)});
        let all: Vec<_> = (0..50).map(|_| respond(&gateway, long.clone())).collect();

        retrieve(&gateway, &all[0], ALICE).error(404);
        assert_eq!(retrieve(&gateway, &all[49], ALICE).status, 200);
        assert_eq!(retrieve(&gateway, &bobs, BOB).status, 200);
        assert_lacks(&valkey.ask::<String>(&["INFO", "errorstats"]), "OOM");
    });
}

#[test]
fn an_outage_fails_only_what_needs_a_stored_turn() {
    let Some(mut valkey) = server("") else { return };
    let provider = counting(Chat);
    let gateway = member(&valkey, &provider).start();
    let first = respond(&gateway, json!({"input": "one"}));
    valkey.kill();
    respond(&gateway, json!({"input": "another"}));
    request(&gateway, after(&first, "two"))
        .key(ALICE)
        .send()
        .error(503);
}
