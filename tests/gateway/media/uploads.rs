//! Multipart forms: what reaches the provider, what is refused, and what it costs.

use super::*;

#[test]
fn a_form_fails_over_whole_with_only_its_model_changed() {
    // Long enough to span the parser's pieces, with near misses of the boundary.
    let file = "\r\n--xy\r\n\r\nmodel main ".repeat(20_000);
    let with = |model| {
        form(&[
            (FILE, &file),
            ("model", model),
            ("prompt", "é"),
            ("model", model),
        ])
    };
    for path in [TRANSCRIPTIONS, "/v1/audio/translations", "/v1/images/edits"] {
        let a = Provider::healthy(Anthropic);
        let b = Provider::start(Chat, [Script::error(503, "busy")]);
        let c = Provider::start(Chat, [whole(&json!({"text": "Hi"}))]);
        let gateway = Setup::new(&[&a, &b, &c])
            // The file would be far over this if it counted as text.
            .with("providers.c.limits.tpm = 500")
            .start();
        let reply = upload(&gateway, path, with("main")).send();
        assert_eq!((reply.status, &*reply.body), (200, r#"{"text":"Hi"}"#));
        assert_eq!(a.count(), 0);
        assert!(b.request(0).body == with("model-b"));
        let sent = c.request(0);
        assert!(sent.body == with("model-c"));
        assert_eq!(sent.path(), path);
        assert_eq!(sent.head.get("content-type"), Some(FORM_TYPE));
    }
}

#[test]
fn a_malformed_or_oversized_form_is_refused_with_its_cause() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider])
        .with("server.max_body = '1MiB'")
        .start();
    let with = |name, value| form(&[("model", "main"), (FILE, "sound"), (name, value)]);
    let good = with("language", "en");
    let other_model = form(&[("model", "a/dear")]);
    let cases = [
        (String::new(), 400, "lacks the boundary"),
        (good[..good.len() - 9].to_owned(), 400, "closing boundary"),
        (good.replace("\r\n", "\n"), 400, "CRLF"),
        (
            format!("--xyz\r\n{}", "a".repeat(500_000)),
            400,
            "blank line",
        ),
        (good.replace("; name=\"language\"", ""), 400, "one `name`"),
        (with("x\"; name=\"model", "a/dear"), 400, "one `name`"),
        (with("model", "a/dear"), 400, "`model` is given twice"),
        (with("Model", "a/dear"), 400, "`model` is given twice"),
        (good.clone() + &other_model, 400, "after the last"),
        (with("prompt", "\n--xyz\n"), 400, "inside a part"),
        (form(&[(FILE, "sound")]), 400, "`model`"),
        (form(&[("model", "main")]), 400, "`file` is missing"),
        (form(&[("model", "main"); 300]), 413, "parts"),
    ];
    for (body, status, cause) in cases {
        assert_contains(
            &upload(&gateway, TRANSCRIPTIONS, body).send().error(status),
            cause,
        );
    }
    let as_json = post(&gateway, TRANSCRIPTIONS, &json!({"model": "main"}));
    assert_contains(&as_json.error(400), "multipart/form-data");
    let too_large = upload(
        &gateway,
        TRANSCRIPTIONS,
        with("prompt", &"a".repeat(1 << 20)),
    );
    assert_contains(&too_large.send_head().finish().error(413), "max_body");
    assert_eq!(provider.count(), 0);
}

#[test]
fn a_transcript_is_priced_by_its_reply_or_else_by_its_recording() {
    let text = || Script::whole(200, "Hello there.").header("content-type", "text/plain");
    let seconds = json!({"text": "", "usage": {"type": "duration", "seconds": 30}});
    let tokens = json!({"text": "", "usage": {"input_tokens": 110, "output_tokens": 10,
        "input_token_details": {"audio_tokens": 100}}});
    let cases = [
        ("a/minutes", "json", whole(&seconds), "0.003", false),
        (
            "a/minutes",
            "verbose_json",
            whole(&json!({"duration": 120.0})),
            "0.012",
            false,
        ),
        (
            "a/minutes",
            "json",
            whole(&json!({"text": "Hi"})),
            "0.001",
            true,
        ),
        ("a/minutes", "text", text(), "0.001", true),
        ("a/tokens", "json", whole(&tokens), "0.00072", false),
    ];
    let provider = Provider::start(Chat, cases.clone().map(|case| case.2));
    let gateway = Setup::new(&[&provider])
        .with("providers.a.models.minutes.price = { input = 0, output = 0, audio_minute = 0.006 }")
        .with("providers.a.models.tokens.price = { input = 2, output = 10, audio_input = 6 }")
        .start();
    // Ten seconds, at 4,096 bytes each.
    let head =
        "RIFF\0\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\0\x10\0\0\0\x10\0\0\x01\0\x08\0data\0\0\0\0";
    let wav = head.to_owned() + &"\0".repeat(40_960);
    for ((model, format, _, usd, is_estimate), rows) in cases.into_iter().zip(1..) {
        let body = form(&[("model", model), ("response_format", format), (FILE, &wav)]);
        let reply = upload(&gateway, TRANSCRIPTIONS, body).send();
        assert_eq!(reply.header("x-keyweir-cost-usd"), usd, "{model} {format}");
        assert_eq!(reply.body == "Hello there.", format == "text");
        assert_eq!(last_row(&gateway, rows)["estimated"], is_estimate);
    }
}

#[test]
fn a_budget_reserves_what_media_may_cost() {
    let (sound, words) = ("a".repeat(1 << 20), "a".repeat(1000));
    let cases = [
        (TRANSCRIPTIONS, form(&[("model", "main"), (FILE, &sound)])),
        (
            "/v1/images/edits",
            form(&[("model", "main"), ("n", "2"), (FILE, "png")]),
        ),
        (
            "/v1/images/generations",
            json!({"model": "main", "n": 2}).to_string(),
        ),
        (
            "/v1/audio/speech",
            json!({"model": "main", "input": words}).to_string(),
        ),
    ];
    for (path, body) in cases {
        let provider = Provider::start(Chat, [Script::new().stall(), whole(&json!({}))]);
        let gateway = Setup::new(&[&provider])
            .with(
                "providers.a.models.'*'.price = { input = 0, output = 0, audio_minute = 1, image = 1, characters = 2000 }
                clients.app = { key = 'kw_madeUpClientKey', budget = { usd = 1.5, per = 'day' } }
                timeouts.queue = 0",
            )
            .start();
        let call = upload(&gateway, path, body).key("kw_madeUpClientKey");
        let _first = call.start();
        provider.request(0);
        assert_contains(&call.send().error(429), "calls in flight");
    }
}
