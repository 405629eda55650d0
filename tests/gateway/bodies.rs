//! Bodies that are large, compressed, chunked or not what they should be.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::support::*;

const ENCODINGS: [&str; 2] = ["gzip", "zstd"];
const WHOLE: &str = r#"{"choices":[{"message":{"content":"Packed."},"finish_reason":"stop"}]}"#;
const STREAM: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"Packed.\"},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

fn compress(encoding: &str, bytes: &[u8]) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::encode_all(bytes, 1).unwrap();
    }
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compressed(call: &Call, encoding: &str) -> Call {
    call.clone().header("content-encoding", encoding).body(compress(encoding, &call.bytes()))
}

fn send_chunked(call: Call) -> Reply {
    let mut connection = call.clone().header("transfer-encoding", "chunked").send_head();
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
        compressed(&gateway.ask(Chat), encoding).send().assert_answered();
        assert_eq!(provider.request(number).head.get("content-encoding"), None);
    }
}

#[test]
fn a_compressed_reply_reaches_the_client_plain() {
    each(ENCODINGS, |encoding| {
        let scripts = [
            Script::whole(200, compress(encoding, WHOLE.as_bytes())),
            Script::pieces(200, compress(encoding, STREAM.as_bytes()).chunks(9)),
            Script::whole(400, compress(encoding, br#"{"error":{"message":"Invalid schema"}}"#)),
        ];
        let provider =
            Provider::start(Chat, scripts.map(|it| it.header("content-encoding", encoding)));
        let gateway = Setup::new(&[&provider]).start();
        assert_eq!(gateway.ask(Chat).send().answer().text, "Packed.");
        assert_eq!(gateway.ask(Anthropic).streamed().send().answer().text, "Packed.");
        assert_contains(&gateway.ask(Chat).send().error(400), "Invalid schema");
    });
}

#[test]
fn max_body_holds_however_the_body_is_sent() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).with("server.max_body = 2000").start();
    for client in Format::ALL {
        let padding = 2000 - gateway.ask(client).prompt("").bytes().len();
        let of_size = |over: usize| gateway.ask(client).prompt(&"x".repeat(padding + over));
        of_size(0).send().assert_answered();
        send_chunked(of_size(0)).assert_answered();
        assert_contains(&of_size(1).send().error(413), "max_body");
        send_chunked(of_size(1)).error(413);
        of_size(4 << 20).send().error(413);
        for encoding in ENCODINGS {
            compressed(&of_size(1), encoding).send().error(413);
        }
    }
    assert_eq!(provider.count(), 4);
}

#[test]
fn a_client_that_expects_100_gets_it_unless_its_body_is_too_large() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).with("server.max_body = 2000").start();
    let call = gateway.ask(Chat).header("expect", "100-continue");
    let mut connection = call.send_head();
    assert_eq!(connection.status(), 100);
    connection.write(&call.bytes());
    connection.finish().assert_answered();
    assert_eq!(provider.request(0).head.get("expect"), None);
    assert_eq!(call.prompt(&"x".repeat(2000)).send_head().status(), 413);
}

#[test]
fn a_body_that_is_no_request_is_refused_in_the_clients_format() {
    let provider = Provider::healthy(Chat);
    let gateway = Setup::new(&[&provider]).start();
    for client in Format::ALL {
        let call = || gateway.ask(client);
        for body in [&b""[..], b"[]", b"{\"model\":\"main\",", b"{\"messages\":[]}", b"\xff\xfe"] {
            call().body(body).send().error(400);
        }
        for encoding in ["gzip", "zstd", "br"] {
            call().header("content-encoding", encoding).send().error(400);
        }
    }
    assert_eq!(provider.count(), 0);
}
