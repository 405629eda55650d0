//! What the client is told.

use super::*;
use crate::wire::FaultKind;

#[test]
fn the_client_gets_the_providers_words() {
    let provider = custom("");
    for (reply, status, message) in [
        (r#"400 {"error":{"message":"Bad 'a b'."}}"#, 400, "Bad 'a b'."),
        (r#"400 {"error":{"code":"content_filter","message":"No."}}"#, 400, "No."),
        (r#"422 {"detail":[{"loc":["body","n"],"msg":"Too big"}]}"#, 400, "n: Too big"),
        (r#"400 {"error":{"message":"Cut sho"#, 400, "Cut sho"),
        (r#"401 {"error":"Bad key sk-li***wxyz."}"#, 502, "acme answered 401: Bad key [redacted]."),
        ("402 Pay\r\nnow", 502, "acme answered 402: Pay now"),
        ("503", 503, "acme answered 503"),
        ("200", 502, "acme answered 200 with no usable reply"),
        ("502 <html><title>Down</title><p>…", 502, "acme answered 502 with a web page: Down"),
        (
            r#"429 {"error":{"message":"Provider returned error","metadata":{"raw":"{\"error\":\"Slow\"}"}}}"#,
            429,
            "acme answered 429: Slow",
        ),
    ] {
        let fault = judge(&provider, reply).fault;
        assert_eq!((fault.status(), &*fault.message), (status, message));
    }
}

#[test]
fn the_fault_keeps_the_code_the_param_and_the_wait() {
    let reply = r#"429 [retry-after: 3] {"error":{"type":"t","code":"c","param":"p"}}"#;
    let fault = judge(&custom(""), reply).fault;
    assert_eq!((fault.code.as_deref(), fault.param.as_deref()), (Some("c"), Some("p")));
    assert_eq!(fault.retry_after, Some(Duration::from_secs(3)));
}

#[test]
fn an_overflow_whose_repair_fails_still_makes_the_client_compact() {
    let reply = "400 input length and `max_tokens` exceed context limit: 1000 + 4000 > 2000";
    let expected = FaultKind::ContextOverflow { limit: Some(2000), sent: Some(5000) };
    assert_eq!(judge(&custom(""), reply).fault.kind, expected);
}

#[test]
fn a_long_message_is_cut_after_its_secrets_are_removed() {
    let reply = format!("400 {}{SECRET} {}", "é".repeat(995), "z".repeat(60_000));
    let message = judge(&custom(""), &reply).fault.message;
    assert_eq!(message, format!("{}[redacted]…", "é".repeat(995)));
}

#[test]
fn secrets_are_removed_in_every_spelling() {
    let provider = custom("headers = { x-org = 'Bearer org-secret-1', x-title = 'my-own-app' }");
    let scrubbed = |text: &str| scrub(&provider, &provider.keys[0], text);
    for echo in [
        SECRET,
        r"sk-live\/Ab3\u002BdEf6hIj9kLm2\u003dwxyz",
        r"sk-live\\\/Ab3+dEf6hIj9kLm2=wxyz",
        "sk-live%2FAb3%2bdEf6hIj9kLm2%3Dwxyz",
        "sk-live/Ab3+dEf6hIj",
        "sk-li*******wxyz",
        "sk-...wxyz",
        "sk-live…",
        "****wxyz",
        "org-secret-1",
    ] {
        assert_eq!(scrubbed(&format!("?key={echo}&é")), "?key=[redacted]&é", "{echo}");
    }
    let harmless = r"my-own-app asks... **z** 100% \u12 sk-other";
    assert_eq!(scrubbed(harmless), harmless);
}

#[test]
fn a_short_key_is_not_removed_from_within_words() {
    let provider = custom("");
    let key = Key { secret: Some("test".into()), ..Key::clone(&provider.keys[0]) };
    assert_eq!(scrub(&provider, &key, "latest key: test."), "latest key: [redacted].");
}
