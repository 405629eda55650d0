//! Any reply reaches any client the same wherever reads end, and ends properly or in an error.
//! What keyweir writes itself also obeys the whole grammar of the client's format.
//!
//! An input is a byte for the provider, a byte for the client, and the body. Amazon's binary
//! stream is given as lines of a name, a space and the data.

use serde_json::Value;

use super::framing::{amazon_header, amazon_message, frames};
use super::{hash, is_json};
use crate::checks::kit::{Replay, endpoint, reply_options, split};
use crate::seeds;
use crate::wire::{
    Format, ReplyError, ReplyOptions, ReplyWriter, forwarded_usage, stream_transcript,
};

const ARRAY: &str = "/v1beta/models/a:streamGenerateContent";
const GENERATE: &str = "/api/generate";

pub fn seeds() -> Vec<Vec<u8>> {
    let converse = r#"contentBlockDelta {"contentBlockIndex":0,"delta":{"text":"Hi"}}
messageStop {"stopReason":"end_turn"}
metadata {"usage":{"inputTokens":1,"outputTokens":1}}"#;
    let mut all = vec![[&[5, 0], converse.as_bytes()].concat()];
    for (provider, format) in (0..).zip(Format::ALL) {
        for mut body in seeds::replies(format) {
            if body.starts_with(&[0]) {
                let line = |(name, data)| [name, b" ".to_vec(), data, b"\n".to_vec()].concat();
                body = frames(0, [&*body]).into_iter().flat_map(line).collect();
            }
            // Relayed as a stream, and in one other way.
            for client in [provider, hash(&body) as u8] {
                all.push([&[provider, client], &*body].concat());
            }
        }
    }
    all
}

pub fn check(input: &[u8]) {
    let [provider, choices, body @ ..] = input else {
        return;
    };
    let provider = Format::ALL[usize::from(*provider) % Format::ALL.len()];
    let is_binary = provider == Format::Bedrock && !body.starts_with(b"{");
    let body = if is_binary { &binary(body) } else { body };
    forwarded_usage(body);
    let mut transcript = ReplyWriter::new(reply_options(Format::Chat, true));
    let is_complete = stream_transcript(body, &mut transcript).is_ok();
    assert_eq!(transcript.is_finished(), is_complete);

    let [whole, no_usage, resumable, translated] =
        std::array::from_fn(|bit| choices >> (bit + 3) & 1 == 1);
    let mut reply_options = reply_options(Format::Chat, !whole);
    let generates = choices % 8 == 6;
    reply_options.client = match usize::from(choices % 8) {
        5 if !whole => endpoint(ARRAY).client,
        6 => endpoint(GENERATE).client,
        number => self::reply_options(Format::CLIENTS[number % 5], !whole).client,
    };
    let reply_options = ReplyOptions {
        wants_usage: !no_usage,
        resumable,
        ..reply_options
    };
    let run = |pieces: &[&[u8]]| {
        // Ids are made up.
        fastrand::seed(1);
        let mut replay = Replay {
            relays: !translated,
            ..Replay::new(reply_options)
        };
        let result = attempts(&mut replay, provider, pieces);
        (replay, result)
    };
    let (replay, result) = run(&[body]);
    let (in_pieces, same_result) = run(&split(body, hash(input)));
    assert_eq!(
        (&replay.written, &result),
        (&in_pieces.written, &same_result)
    );

    let Some(events) = events(&replay) else {
        return;
    };
    if !resumable {
        let [plain, varied] = [false, true].map(|varies| {
            let (replay, result) = run(&[&reframed(provider, body, varies)]);
            (self::events(&replay), result.is_ok())
        });
        assert_eq!(
            plain, varied,
            "an event is read otherwise when it is like the one before"
        );
    }
    let ending = Ending::of(&replay, &events);
    let expected = if result.is_ok() {
        Ending::Proper
    } else {
        Ending::Error
    };
    assert_eq!(ending, expected, "{result:?}: {}", replay.written);
    if !generates && (translated || provider != reply_options.client.format()) {
        assert_eq!(replay.answer().error.is_some(), result.is_err());
    }
}

/// A stream that can be continued gets its first half, and then the whole again.
fn attempts(replay: &mut Replay, provider: Format, pieces: &[&[u8]]) -> Result<(), ReplyError> {
    let mut result = Err(ReplyError::Cut);
    if replay.reply_options.resumable {
        let body = pieces.concat();
        result = replay.attempt(provider, [&body[..body.len() / 2]]);
    }
    let output = &replay.output;
    if result.is_err() && (!output.is_committed() || output.answered().is_some()) {
        replay.relays &= !output.is_committed();
        result = replay.attempt(provider, pieces);
    }
    // The provider's own words are the `errors` target's concern.
    result.inspect_err(|_| replay.fail(&ReplyError::Cut))
}

/// The same events. If it `varies`, every other one has a space in it, so that none is recognised
/// as a repetition and all are decoded.
fn reframed(provider: Format, body: &[u8], varies: bool) -> Vec<u8> {
    let frames = frames(body.first().copied().unwrap_or_default(), [body]).into_iter();
    let frames = frames.filter(|(_, data)| is_json(data) && data.starts_with(b"{"));
    let framed = frames.enumerate().flat_map(|(number, (name, mut data))| {
        data.retain(|byte| !matches!(byte, b'\r' | b'\n'));
        if varies && number % 2 == 1 {
            data.insert(1, b' ');
        }
        match provider {
            Format::Bedrock => amazon_message(&amazon_header(b":event-type", &name), &data),
            Format::Ollama => [&data[..], b"\n"].concat(),
            _ => [b"event: ", &name[..], b"\ndata: ", &data, b"\n\n"].concat(),
        }
    });
    framed.collect()
}

fn binary(lines: &[u8]) -> Vec<u8> {
    let message = |line: &[u8]| {
        let (name, data) = line.split_at(memchr::memchr(b' ', line)?);
        let kind: &[u8] = if name.ends_with(b"ion") {
            b":exception-type"
        } else {
            b":event-type"
        };
        Some(amazon_message(&amazon_header(kind, name), data))
    };
    lines
        .split(|byte| *byte == b'\n')
        .filter_map(message)
        .flatten()
        .collect()
}

/// What the client got, all of which must be JSON. `None` if a `Value` can't hold it.
fn events(replay: &Replay) -> Option<Vec<Value>> {
    let text = replay.written.as_str();
    let is_array = replay.reply_options.stream && text.starts_with('[');
    let data: Vec<_> = match replay.reply_options.client.format() {
        _ if is_array || !replay.reply_options.stream => vec![text],
        Format::Ollama => text.split_terminator('\n').collect(),
        _ => {
            let lines = text.split(['\n', '\r']);
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with("event: "));
            let data = lines.map(|line| line.strip_prefix("data: ").unwrap_or(line));
            data.map(|data| if data == "[DONE]" { "\"[DONE]\"" } else { data })
                .collect()
        }
    };
    assert!(data.iter().all(|data| is_json(data.as_bytes())), "{text}");
    match is_array {
        true => serde_json::from_str(text).ok(),
        false => data.iter().map(|data| data.parse().ok()).collect(),
    }
}

#[derive(Debug, PartialEq)]
enum Ending {
    Proper,
    Error,
    Missing,
}

impl Ending {
    fn of(replay: &Replay, events: &[Value]) -> Self {
        let Some(last) = events.last() else {
            return Self::Missing;
        };
        let is_proper = match replay.reply_options.client.format() {
            _ if !replay.reply_options.stream => last["error"].is_null(),
            Format::Chat => last == "[DONE]",
            Format::Responses => {
                last["type"] == "response.completed" || last["type"] == "response.incomplete"
            }
            // Its clients go by an event's name.
            Format::Anthropic => replay.written.lines().nth_back(2) == Some("event: message_stop"),
            Format::Ollama => last["done"] == true,
            _ => last["error"].is_null(),
        };
        match is_proper {
            true => Self::Proper,
            false if last["error"].is_null() && last["type"] != "response.failed" => Self::Missing,
            false => Self::Error,
        }
    }
}
