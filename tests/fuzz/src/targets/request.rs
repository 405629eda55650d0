//! Any request is refused in valid JSON, or becomes valid JSON for every provider, the same each
//! time. An input is two bytes of settings, a path on one line, and the body.

use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue, Uri, header};
use serde_json::{Value, json};

use super::is_json;
use crate::checks::formats::{check_request, rules};
use crate::checks::kit::{quirks, to};
use crate::seeds;
use crate::wire::*;

const MODELS: [&str; 4] = [
    "model-1",
    "anthropic.claude-sonnet-4-5",
    "gemini-3-pro",
    "a \"b\"/../c?d#e",
];

static QUIRKS: LazyLock<[Quirks; 4]> = LazyLock::new(|| {
    [
        "",
        "cache_markers = true\nreasoning_switch = 'level'\nreasoning_field = 'reasoning_details'
         late_system = true\nprefill = false\nefforts = ['low', 'high']",
        "tool_ids = 'nine_alphanumeric'\ndeveloper_role = false\nstream_options = false
         reasoning_field = 'reasoning_content'\nreasoning_switch = 'enable_thinking'",
        "drop = ['user', 'messages.name', 'tools.function.strict']\nreasoning_field = 'none'
         rename = { max_tokens = 'max_completion_tokens' }\nreasoning_switch = 'reasoning_object'
         default = { 'options.a' = 1 }\nforce = { store = false }
         rules.a = { thinking = 'budget', max = { stop = 1, cache_control = 1, temperature = 1 } }
         rules.b = { when = ['tools'], thinking = 'level', as_text = ['messages.content'] }
         rules.c.schemas = { of = ['tools', 'output'], lacks = ['enum', 'oneOf', 'const'], needs = ['items', 'type'] }",
    ]
    .map(quirks)
});

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |path: &str, body: &[u8]| [b"\0\0", path.as_bytes(), b"\n", body].concat();
    let body = br#"{"model":"a","prompt":"Hi","input":"Hi","system":"Be brief."}"#;
    let others = [
        "/api/generate",
        "/v1/embeddings",
        "/v1beta/models/a%2Fb:batchEmbedContents",
    ];
    let mut all = others.map(|path| seed(path, body)).to_vec();
    let with_vectors =
        br#"{"model":"a","input":["a","b"],"dimensions":1,"encoding_format":"base64",
        "requests":[{"content":{"parts":[{"text":"a"}]},"taskType":"CLUSTERING"}],
        "data":[{"index":1,"embedding":[1,2]},{"index":0,"embedding":"AACAPw=="}],
        "embeddings":[[1],[2]],"embedding":[1]}"#;
    for path in [
        "/v1/embeddings",
        "/api/embed",
        "/v1/models/a:batchEmbedContents",
    ] {
        all.push(seed(path, with_vectors));
    }
    let containers: [&[u8]; 6] = [
        b"RIFF....WAVEfmt ................data......",
        b"fLaC......................",
        b"OggS\0OpusHead........",
        b"\0\0\0\x08ftyp\0\0\0\0moov\0\0\0\0mvhd\0...................",
        b"\x1A\x45\xDF\xA3\x44\x89\x88........",
        b"ID3\x04\0\0\0\0\0\0\xFF\xFB\x14",
    ];
    for file in containers {
        let head = b"--b\r\nContent-Disposition: form-data; name=model\r\n\r\na\r\n\
            --b\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n";
        let form = [head, file, b"\r\n--b--\r\n"].concat();
        all.push(seed("/v1/audio/transcriptions", &form));
    }
    for format in Format::CLIENTS {
        all.extend(
            seeds::requests(format)
                .iter()
                .map(|body| seed(rules(format).path(true), body)),
        );
    }
    all
}

pub fn check(input: &[u8]) {
    let [choices, omitted, rest @ ..] = input else {
        return;
    };
    let Some(end) = memchr::memchr(b'\n', rest) else {
        return;
    };
    let Ok(uri) = Uri::try_from(&rest[..end]) else {
        return;
    };
    let Ok(ClientEndpoint { client, operation }) = ClientEndpoint::find(&uri, &HeaderMap::new())
    else {
        return;
    };
    let body = rest[end + 1..].to_vec().into();
    let (read, forwards) = match operation {
        Operation::Generate { model } | Operation::CountTokens { model } => {
            (Incoming::read(client, model, body), false)
        }
        Operation::Forward { model, path, .. } => {
            let form = HeaderValue::from_static("multipart/form-data; boundary=b");
            let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, form)]);
            (
                Incoming::read_forwarded(client, model, path, &headers, body),
                true,
            )
        }
        _ => return,
    };
    let incoming = match read {
        Ok(incoming) => incoming,
        Err(fault) => return check_refusal(client, &fault),
    };
    assert!(
        incoming
            .acknowledgement()
            .is_none_or(|reply| is_json(reply.as_bytes()))
    );
    for format in Format::ALL {
        let to = destination(format, *choices, *omitted);
        if forwards {
            check_forwarded(&incoming, &to, &rest[end + 1..]);
            continue;
        }
        match incoming.prepare(&to) {
            Ok(outgoing) => {
                check_sent(&outgoing, &to, *choices == 0);
                assert_eq!(incoming.prepare(&to).unwrap().body, outgoing.body);
            }
            Err(fault) => check_refusal(client, &fault),
        }
    }
}

/// The request's own `body` stands in for a provider's reply, so that one input shapes both.
fn check_forwarded(incoming: &Incoming, to: &Destination<'_>, body: &[u8]) {
    incoming.most_media();
    let Some(mut embeddings) = Embeddings::new(incoming) else {
        let sent = incoming.prepare_any(to).body;
        let Some(form) = incoming.form_type() else {
            return assert!(is_json(&sent));
        };
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, form.clone())]);
        let path = match incoming.kind {
            CallKind::Transcript => "/audio/transcriptions",
            _ => "/images/edits",
        };
        let again = Incoming::read_forwarded(incoming.client, None, path, &headers, sent);
        return assert_eq!(again.map(|it| it.model), Ok(to.model.to_owned()));
    };
    let outgoing = match embeddings.prepare(incoming, to) {
        Ok((_, outgoing)) => outgoing,
        Err(fault) => return check_refusal(incoming.client, &fault),
    };
    assert!(is_json(&outgoing.body));
    let body = body.to_vec().into();
    let reply = embeddings.take_reply(incoming, outgoing.part.unwrap(), &body, None);
    if let Ok(answer) = reply.body {
        assert!(embeddings.has_parts_left() || answer == body || is_json(&answer));
    }
}

fn destination(format: Format, choices: u8, omitted: u8) -> Destination<'static> {
    let [omits_signatures, omits_prefill, limited, resumed] =
        std::array::from_fn(|bit| omitted >> bit & 1 == 1);
    Destination {
        model: MODELS[usize::from(choices) % 4],
        quirks: &QUIRKS[usize::from(choices) / 4 % 4],
        effects: RuleEffects {
            omits_signatures,
            omits_prefill,
            ..RuleEffects::default()
        },
        max_output: limited.then_some(2000),
        context_window: limited.then_some(8000),
        answered: resumed.then_some("So \"far\" "),
        ..to(format)
    }
}

fn check_sent(outgoing: &Outgoing, to: &Destination<'_>, is_usual: bool) {
    assert!(
        is_json(&outgoing.body),
        "to {}: {:?}",
        to.format,
        outgoing.body
    );
    let dropped = outgoing.changes.dropped().unwrap_or_default();
    assert!(
        http::HeaderValue::try_from(&dropped).is_ok(),
        "{dropped:?} is no header's value"
    );
    let Ok(mut body) = serde_json::from_slice::<Value>(&outgoing.body) else {
        return;
    };
    if !matches!(to.format, Format::Gemini | Format::Bedrock) {
        assert_eq!(body["model"], to.model);
    }
    if is_usual && !outgoing.spliced {
        normalize_carried(&mut body);
        check_request(to.format, &body);
    }
}

/// Some of a client's values are only carried, and are the provider's to refuse.
fn normalize_carried(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize_carried),
        Value::Object(fields) => {
            for (name, value) in fields {
                match (name.as_str(), &*value) {
                    ("url" | "image_url" | "file_url" | "fileUri", Value::String(_)) => {
                        *value = "https://example.com/a".into();
                    }
                    ("data" | "bytes" | "redactedContent", Value::String(_)) => {
                        *value = "AAAA".into();
                    }
                    ("mimeType", _) => *value = "image/png".into(),
                    ("temperature" | "topP", share) if share.as_f64() < Some(0.0) => {
                        *value = 0.into();
                    }
                    ("input_audio", _) => *value = json!({"data": "AAAA", "format": "wav"}),
                    ("json_schema" | "format", Value::Object(named))
                        if named.contains_key("name") =>
                    {
                        value["name"] = "a".into();
                    }
                    ("images", _) => *value = Value::Null,
                    ("detail", _) => *value = "auto".into(),
                    ("maxTokens", most) if most == 0 => *value = 1.into(),
                    _ => normalize_carried(value),
                }
            }
        }
        _ => {}
    }
}

fn check_refusal(client: &dyn ClientFormat, fault: &Fault) {
    assert!(
        !fault.message.is_empty() && fault.message.len() < 1000,
        "{fault}"
    );
    let body = Writer::render(|out| client.write_error(fault, out));
    assert!(
        rules(client.format())
            .whole(&body.parse().unwrap())
            .error
            .is_some()
    );
}
