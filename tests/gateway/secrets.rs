//! Who may call, and what never crosses the gateway.

use serde_json::json;

use crate::support::*;

const CLIENTS: &str = "
    clients.ci.key = 'made-up-key-of-ci'
    clients.narrow = { key = 'made-up-key-of-narrow', models = ['a/small-*'] }";

#[test]
fn only_the_formats_own_headers_go_upstream() {
    const PRIVATE: [&str; 7] = [
        "authorization",
        "x-api-key",
        "x-goog-api-key",
        "cookie",
        "openai-organization",
        "x-forwarded-for",
        "x-stainless-os",
    ];
    each_pair(|client, upstream| {
        let provider = Provider::healthy(upstream);
        let gateway = Setup::new(&[&provider]).with("providers.a.headers.X-Title = 'app'").start();
        let call = gateway.ask(client).at(&format!("{}?key=private", client.path()));
        let call = PRIVATE.iter().fold(call, |call, name| call.header(name, "Bearer private"));
        call.header("anthropic-beta", "new-thing").send().assert_answered();
        let head = provider.request(0).head;
        assert_lacks(&format!("{head:?}"), "private");
        assert_eq!(head.get("x-title"), Some("app"));
        assert_eq!(head.get("host"), Some(&*provider.address.to_string()));
        assert_eq!(head.get("anthropic-version").is_some(), upstream == Anthropic);
        assert_eq!(
            head.get("anthropic-beta").is_some(),
            (client, upstream) == (Anthropic, Anthropic)
        );
    });
}

#[test]
fn a_providers_key_never_comes_back_or_reaches_the_log() {
    let secret = Setup::secret('a');
    let quote = format!("You sent {secret}.");
    let error_event =
        format!("data: {}\n\n", json!({"type": "error", "error": {"message": quote}}));
    let echoes = [
        Script::saying(&quote).header("x-echo", &secret).header("set-cookie", &secret),
        Script::whole(
            400,
            json!({"error": {"message": quote, "code": secret, "param": secret}}).to_string(),
        ),
        Script::begun().bytes(error_event).end(),
        Script::whole(500, quote.clone()),
        Script::error(401, &quote),
    ];
    each_pair(|client, upstream| {
        let provider = Provider::choosing(upstream, {
            let echoes = echoes.clone();
            move |request| {
                echoes[request.json()["max_tokens"].as_u64().unwrap() as usize - 1].clone()
            }
        });
        let gateway = Setup::new(&[&provider]).env("KEYWEIR_LOG", "debug").start();
        for echo in 1..=echoes.len() {
            let reply = gateway.ask(client).field("max_tokens", echo).streamed().send();
            assert_contains(&reply.body, "You sent");
            assert_lacks(&format!("{reply:?}"), &secret);
            gateway.wait_for_log(reply.header("x-request-id"), 1);
        }
        assert_lacks(&gateway.log(), &secret);
        assert_lacks(&gateway.log(), "river");
    });
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Provider::healthy(Chat);
    let location = format!("{}/chat/completions", elsewhere.url());
    let provider = Provider::start(Chat, [Script::whole(307, "").header("location", &location)]);
    let reply = Setup::new(&[&provider]).start().ask(Chat).send();
    reply.error(502);
    assert_eq!((reply.head.get("location"), elsewhere.count()), (None, 0));
}

#[test]
fn a_caller_needs_a_known_key() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).with(CLIENTS).start();
    for client in Format::ALL {
        assert_contains(&gateway.ask(client).send().error(401), "missing");
        assert_contains(&gateway.ask(client).key("made-up-key-of-c").send().error(401), "unknown");
        gateway.ask(client).get("/v1/models").send().error(401);
        gateway.ask(client).key("made-up-key-of-ci").send().assert_answered();
    }
    assert_eq!(gateway.ask(Chat).get("/healthz").send().status, 200);
    assert_eq!(provider.count(), 2);
    gateway.wait_for_log(r#"client="ci""#, 2);
    assert_lacks(&gateway.log(), "made-up-key");
}

#[test]
fn a_caller_keeps_to_its_models() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).with(CLIENTS).start();
    let call = gateway.ask(Anthropic).key("made-up-key-of-narrow");
    call.send().error(403);
    assert_lacks(&call.clone().get("/v1/models").send().body, "main");
    call.model("a/small-1").send().assert_answered();
}

#[test]
fn a_public_address_needs_client_keys() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]);
    assert_contains(&setup.run(&["--listen", "0.0.0.0:0"]).unwrap_err(), "allow_anonymous");
    setup.with(CLIENTS).run(&["check", "--listen", "0.0.0.0:0"]).unwrap();
}
