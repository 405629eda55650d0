//! Bodies that are large, compressed, chunked or not what they should be.

use std::io::Write;

use flate2::write::GzEncoder;

use super::*;

const ENCODINGS: [&str; 2] = ["gzip", "zstd"];
const WHOLE: &str = r#"{"choices":[{"message":{"content":"Packed."},"finish_reason":"stop"}]}"#;
const STREAM: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Packed.\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

pub fn compress(encoding: &str, bytes: &[u8]) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::encode_all(bytes, 1).unwrap();
    }
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn compressed(call: &Call, encoding: &str) -> Call {
    call.clone()
        .header("content-encoding", encoding)
        .body(compress(encoding, &call.bytes()))
}

pub fn send_chunked(call: Call) -> Reply {
    let mut connection = call
        .clone()
        .header("transfer-encoding", "chunked")
        .send_head();
    for piece in call.bytes().chunks(50).chain([&[][..]]) {
        connection.write(&chunk(piece));
    }
    connection.finish()
}

#[test]
fn a_compressed_request_goes_upstream_plain() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    for (number, encoding) in ENCODINGS.into_iter().enumerate() {
        compressed(&gateway.ask(Chat), encoding)
            .send()
            .assert_answered();
        assert_eq!(provider.request(number).head.get("content-encoding"), None);
    }
}

#[test]
fn a_compressed_reply_reaches_the_client_plain() {
    each(ENCODINGS, |encoding| {
        let scripts = [
            Script::whole(200, compress(encoding, WHOLE.as_bytes())),
            Script::pieces(200, compress(encoding, STREAM.as_bytes()).chunks(9)),
            Script::whole(
                400,
                compress(encoding, br#"{"error":{"message":"Invalid schema"}}"#),
            ),
        ];
        let provider = Provider::start(
            Chat,
            scripts.map(|it| it.header("content-encoding", encoding)),
        );
        let gateway = Setup::new(&[&provider]).start();
        assert_eq!(gateway.ask(Chat).send().answer().text, "Packed.");
        assert_eq!(
            gateway.ask(Anthropic).streamed().send().answer().text,
            "Packed."
        );
        assert_contains(&gateway.ask(Chat).send().error(400), "Invalid schema");
    });
}

#[test]
fn max_body_holds_however_the_body_is_sent() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider])
        .with("server.max_body = 2000")
        .start();
    each_client(|client| {
        let ways = |size| {
            let call = client.ask_with_size(&gateway, size);
            let [gzip, zstd] = ENCODINGS.map(|encoding| compressed(&call, encoding).send());
            [call.send(), send_chunked(call), gzip, zstd]
        };
        ways(2000)
            .iter()
            .for_each(|reply| client.assert_answered(reply));
        for reply in ways(2001).iter().chain(&ways(200_000)) {
            client.assert_refused(reply, 413, "max_body");
        }
    });
    assert_eq!(provider.count(), 20);
}

#[test]
fn a_client_that_expects_100_gets_it_unless_its_body_is_too_large() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider])
        .with("server.max_body = 2000")
        .start();
    let call = gateway.ask(Chat).header("expect", "100-continue");
    let mut connection = call.send_head();
    assert_eq!(connection.status(), 100);
    connection.write(&call.bytes());
    connection.finish().assert_answered();
    assert_eq!(provider.request(0).head.get("expect"), None);
    assert_eq!(call.prompt(&"x".repeat(2000)).send_head().status(), 413);
}

#[test]
fn a_connection_outlasts_any_body_and_whatever_follows_it() {
    each([10, 5000, 3 << 20], |size| {
        let provider = Provider::healthy(Chat);
        let gateway = Setup::new(&[&provider]).start();
        let prompt = "x".repeat(size);
        let call = gateway.ask(Chat).prompt(&prompt);
        let expecting = call.clone().header("expect", "100-continue");
        let mut connection = expecting.send_head();
        assert_eq!(connection.status(), 100);
        connection.write(&call.bytes());
        connection.finish().assert_answered();

        let streamed = gateway.ask(Chat).streamed();
        let whole = |call: &Call| [call.head().into_bytes(), call.bytes()].concat();
        connection.write(&[whole(&call), b"\r\n".into(), whole(&streamed)].concat());
        connection.finish().assert_answered();
        connection.finish().assert_answered();
        call.send_on(&mut connection).assert_answered();
        for number in [0, 1, 3] {
            assert!(provider.request(number).json()["messages"][0]["content"] == prompt);
        }
    });
}

#[test]
fn a_body_that_is_no_request_is_refused_in_the_clients_format() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    each_client(|client| {
        let call = || client.ask(&gateway, "Hello");
        for body in [&b""[..], b"[]", b"{\"model\":\"main\",", b"\xff\xfe"] {
            client.assert_refused(&call().body(body).send(), 400, "JSON");
        }
        client.assert_refused(&call().body(r#"{"messages":[]}"#).send(), 400, "`");
        for encoding in ["gzip", "zstd", "br"] {
            let reply = call().header("content-encoding", encoding).send();
            client.assert_refused(&reply, 400, "encoding");
        }
    });
    assert_eq!(provider.count(), 0);
}
