//! Transcripts that are streamed.

use super::*;

const DELTA: &str = "data: {\"type\":\"transcript.text.delta\",\"delta\":\"Hello\"}\n\n";
const DONE: &str = "data: {\"type\":\"transcript.text.done\",\"text\":\"Hello\",\"usage\":\
    {\"type\":\"tokens\",\"input_tokens\":14,\"output_tokens\":45}}\n\ndata: [DONE]\n\n";

fn streamed(gateway: &Gateway, format: &str) -> Call {
    let parts = [
        ("model", "main"),
        ("stream", "true"),
        ("response_format", format),
        (FILE, "sound"),
    ];
    upload(gateway, TRANSCRIPTIONS, form(&parts))
}

#[test]
fn events_flow_as_they_arrive_after_a_failover() {
    let gate = Gate::default();
    let a = Provider::start(Chat, [Script::new().head(200).overload().end()]);
    let script = Script::new()
        .head(200)
        .bytes(DELTA)
        .wait(&gate)
        .bytes(DONE)
        .end();
    let b = Provider::start(Chat, [script]);
    let gateway = Setup::new(&[&a, &b]).start();
    let mut stream = streamed(&gateway, "json").start();
    stream.read_until("Hello", 1);
    gate.open();
    assert_eq!(stream.finish().body, [DELTA, DONE].concat());
    let row = last_row(&gateway, 1);
    assert_eq!(
        (&row["input_tokens"], &row["output_tokens"]),
        (&json!(14), &json!(45))
    );
}

#[test]
fn a_cut_transcript_ends_in_an_error() {
    let begun = || Script::new().head(200).bytes(DELTA);
    for script in [begun().end(), begun().close()] {
        let provider = Provider::start(Chat, [script]);
        let gateway = Setup::new(&[&provider]).start();
        let body = streamed(&gateway, "json").send().body;
        assert!(
            body.starts_with(&format!("{DELTA}data: {{\"error\":")),
            "{body}"
        );
        assert_lacks(&body, "[DONE]");
        assert_eq!(last_row(&gateway, 1)["status"], 502);
    }
}

#[test]
fn a_transcript_that_comes_whole_is_streamed() {
    let text = Script::whole(200, "Hello").header("content-type", "text/plain");
    for (format, script) in [("json", whole(&json!({"text": "Hello"}))), ("text", text)] {
        let provider = Provider::start(Chat, [script]);
        let gateway = Setup::new(&[&provider]).start();
        let reply = streamed(&gateway, format).send();
        assert_eq!(reply.header("content-type"), "text/event-stream");
        assert_contains(&reply.body, DELTA);
        assert_contains(
            &reply.body,
            r#"{"type":"transcript.text.done","text":"Hello"}"#,
        );
    }
}
