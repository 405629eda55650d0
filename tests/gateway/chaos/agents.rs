//! Agents' turns through two gateways, with TLS and HTTP/2 between them. It has what the chaos run
//! lacks, so that the two together can train an optimised build: long prompts with tools, long
//! streams, and encrypted connections.

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::option;
use crate::support::{self, Anthropic, Chat, Gateway, Provider, Script, Setup, each};

const AGENTS: u64 = 8;
const KEY: &str = "made-up-key-of-the-outer-gateway";
/// The formats between the gateways, each with the base of its paths.
const FORMATS: [(&str, &str); 5] = [
    ("chat", "/v1"),
    ("responses", "/v1"),
    ("anthropic", "/v1"),
    ("gemini", "/v1beta"),
    ("ollama", ""),
];
const WORDS: [&str; 12] = [
    " the",
    " value",
    " of",
    " `path`",
    " is",
    " returned",
    ",",
    ".\n",
    " \"ok\"",
    "\n\tif",
    " naïve",
    " 水",
];

fn words(dice: &mut Rng, count: usize) -> impl Iterator<Item = &'static str> {
    (0..count).map(|_| WORDS[dice.usize(..WORDS.len())])
}

/// The words that answer a turn, which both its provider and its agent can work out.
fn answer_to(turn: u64) -> Vec<&'static str> {
    let dice = &mut Rng::with_seed(turn);
    let count = dice.usize(1..300);
    words(dice, count).collect()
}

/// A chat request's messages: some calls with their results, and then the turn's number.
fn messages(turn: u64, dice: &mut Rng) -> Vec<Value> {
    let mut messages = vec![
        json!({"role": "system", "content": words(dice, 200).collect::<String>()}),
        json!({"role": "user", "content": "Find the fault."}),
    ];
    for call in 0..dice.usize(..24) {
        let id = format!("call_{call}");
        let arguments = json!({"path": format!("src/{call}.py")}).to_string();
        let function = json!({"name": "read", "arguments": arguments});
        let calls = json!([{"id": id, "type": "function", "function": function}]);
        let length = dice.usize(1..2000);
        let result: String = words(dice, length).collect();
        messages.push(json!({"role": "assistant", "content": "Reading.", "tool_calls": calls}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": result}));
    }
    messages.push(json!({"role": "user", "content": format!("This is turn #{turn}.")}));
    messages
}

fn tools() -> Value {
    let path = json!({"type": "string", "description": "The file's \"path\""});
    let parameters = json!({"type": "object", "properties": {"path": path}, "required": ["path"]});
    let tool =
        |name| json!({"type": "function", "function": {"name": name, "parameters": parameters}});
    ["read", "write", "list", "search"].map(tool).into()
}

fn provider(format: support::Format) -> Provider {
    Provider::choosing(format, |request| {
        let (_, rest) = request.body.rsplit_once("turn #").unwrap();
        let turn = rest.split_once('.').unwrap().0.parse().unwrap();
        let words = answer_to(turn).into_iter();
        words.fold(Script::new().open(), Script::text).done()
    })
}

fn start(setup: Setup) -> Gateway {
    match option("BINARY") {
        Some(binary) => setup.binary(binary).start(),
        None => setup.start(),
    }
}

#[test]
fn long_turns_cross_every_format_over_http2() {
    let providers = [Chat, Anthropic].map(provider);
    let inner = Setup::new(&[&providers[0], &providers[1]]).with(&format!(
        "server.tls = {{ cert = 'cert.pem', key = 'cert.key' }}
        clients.outer.key = '{KEY}'
        routes = {{ first = 'a/model-a', second = 'b/model-b' }}"
    ));
    support::make_certificates(&inner.path(""));
    let inner = start(inner);
    let mut outer = Setup::bare().with("server.data_dir = 'data'");
    for (format, base) in FORMATS {
        outer = outer.with(&format!(
            "[providers.to-{format}]
            format = '{format}'
            base_url = 'https://{}{base}'
            ca = {:?}
            keys = ['{KEY}']
            key_limits = {{ rpm = 1000000, tpm = 10000000000 }}
            discovery = false",
            inner.address,
            inner.setup.path("ca.pem"),
        ));
    }
    let outer = start(outer);

    let turns = option("REQUESTS").map_or(80, |text| text.parse::<u64>().unwrap() / 10);
    each(0..AGENTS, |agent| {
        let mut connection = outer.ask(Chat).connect();
        for turn in (agent..turns).step_by(AGENTS as usize) {
            let dice = &mut Rng::with_seed(!turn);
            let (format, _) = FORMATS[dice.usize(..FORMATS.len())];
            let route = ["first", "second"][dice.usize(..2)];
            let call = (outer.ask(Chat).model(&format!("to-{format}/{route}")))
                .field("messages", messages(turn, dice))
                .field("tools", tools())
                .streamed_if(dice.u8(..5) > 0);
            let answer = call.send_on(&mut connection).answer();
            assert_eq!(
                answer.text,
                answer_to(turn).concat(),
                "{format}: {answer:?}"
            );
        }
    });
    for mut gateway in [outer, inner] {
        gateway.signal(Signal::SIGTERM);
        assert!(gateway.wait_for_exit().success());
    }
}
