//! A pool of keys, of which some are bad.

use crate::support::*;

const THREE_KEYS: &str = "providers.a.keys = ['one', 'two', 'three']";

/// A provider that plays `script` for one key, and answers for the others.
fn refusing(key: &'static str, script: Script) -> Provider {
    Provider::choosing(
        Chat,
        move |it| if it.key() == key { script.clone() } else { Script::answer() },
    )
}

fn uses(provider: &Provider, key: &str) -> usize {
    provider.keys().iter().filter(|used| *used == key).count()
}

fn ask_times(gateway: &Gateway, times: usize) {
    (0..times).for_each(|_| _ = gateway.ask(Chat).send().assert_answered());
}

#[test]
fn balanced_rotation_spreads_requests_evenly() {
    let provider = Provider::healthy(Chat);
    ask_times(&Setup::new(&[&provider]).with(THREE_KEYS).start(), 9);
    assert_eq!(["one", "two", "three"].map(|key| uses(&provider, key)), [3; 3]);
}

#[test]
fn sequential_rotation_uses_a_key_until_it_has_no_room() {
    let provider = Provider::healthy(Chat);
    let config = "providers.a = { rotation = 'sequential', key_limits.rpd = 2 }";
    ask_times(&Setup::new(&[&provider]).with(THREE_KEYS).with(config).start(), 5);
    assert_eq!(provider.keys(), ["one", "one", "two", "two", "three"]);
}

#[test]
fn a_long_conversation_stays_on_one_key() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).with(THREE_KEYS).start();
    let call = gateway.ask(Anthropic).prompt(&"A long prompt. ".repeat(1000));
    (0..4).for_each(|_| _ = call.send().assert_answered());
    assert_eq!(uses(&provider, provider.request(0).key()), 4);
}

#[test]
fn a_refused_key_rests_and_the_next_one_answers() {
    let refusals = [
        Script::error(401, "Incorrect API key provided"),
        Script::error(402, "Insufficient credits"),
        Script::rate_limit("600"),
    ];
    for refusal in refusals {
        let provider = refusing("one", refusal);
        ask_times(&Setup::new(&[&provider]).with(THREE_KEYS).start(), 6);
        assert_eq!((uses(&provider, "one"), provider.count()), (1, 7));
    }
}

#[test]
fn a_pool_of_bad_keys_never_blames_the_client() {
    each_format(|client| {
        let provider = Provider::start(Chat, [Script::error(401, "Incorrect API key provided")]);
        let gateway = Setup::new(&[&provider]).with(THREE_KEYS).start();
        for _ in 0..2 {
            let reply = gateway.ask(client).send();
            reply.error(502);
            assert_eq!(reply.header("x-should-retry"), "false");
        }
        assert_eq!(provider.count(), 3);
    });
}

#[test]
fn f8_one_budget_covers_all_keys() {
    let provider =
        Provider::start(Chat, [Script::error(429, "Rate limit").header("retry-after-ms", "700")]);
    let keys: Vec<_> = (0..20).map(|number| format!("key{number}")).collect();
    let config = format!("providers.a = {{ keys = {keys:?}, health.throttle_detection = false }}");
    let gateway = Setup::new(&[&provider]).with(&config).start();
    gateway.ask(Chat).send().error(429);
    assert_eq!(provider.count(), 8);
}

#[test]
fn f9_an_exhausted_pool_names_the_earliest_key() {
    each_format(|client| {
        let provider = Provider::choosing(Chat, |request| match request.key() {
            "one" => Script::error(401, "Incorrect API key provided"),
            "two" => Script::rate_limit("200"),
            _ => Script::rate_limit("280"),
        });
        let gateway = Setup::new(&[&provider]).with(THREE_KEYS).start();
        for stream in [false, true] {
            let reply = gateway.ask(client).streamed_if(stream).send();
            assert_contains(&reply.error(429), "rate limited");
            let wait: u32 = reply.header("retry-after").parse().unwrap();
            assert!((170..=230).contains(&wait), "{wait}");
        }
        assert_eq!(provider.count(), 3);
    });
}
