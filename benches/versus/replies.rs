//! The replies that the mock gives, and the check that one reached the client intact.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::requests::Format;

/// The time between a paced reply's events.
pub const PACE: Duration = Duration::from_millis(20);

const WORDS: [&str; 11] = [
    "The",
    " river",
    " rises",
    ",",
    " the",
    " \"weir\"",
    " holds",
    " —",
    " très",
    " bien",
    ".\n",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    /// Not streamed.
    Whole,
    /// A stream whose events are all written at once. Each holds its word so many times.
    Burst { repeats: usize },
    /// A stream with one event every [`PACE`].
    Paced { events: usize },
    /// A stream that stops after its first word, until the mock is told to go on.
    Held,
}

impl Reply {
    /// The number of words. A stream has one event for each.
    pub fn length(self) -> usize {
        match self {
            Self::Whole | Self::Held => 20,
            Self::Burst { .. } => 200,
            Self::Paced { events } => events,
        }
    }

    fn words(self) -> impl Iterator<Item = String> {
        let repeats = if let Self::Burst { repeats } = self {
            repeats
        } else {
            1
        };
        WORDS
            .into_iter()
            .cycle()
            .take(self.length())
            .map(move |word| word.repeat(repeats))
    }

    fn usage(self) -> Value {
        let output = self.length();
        json!({"prompt_tokens": 80, "completion_tokens": output, "total_tokens": 80 + output})
    }

    pub fn whole(self) -> String {
        let message = json!({"role": "assistant", "content": self.words().collect::<String>()});
        let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
        envelope("chat.completion", &[choice], self.usage()).to_string()
    }

    /// The events that come before the words, those of the words, and those that come after.
    pub fn events(self) -> [Vec<String>; 3] {
        let event = |choices: &[Value], usage| {
            format!(
                "data: {}\n\n",
                envelope("chat.completion.chunk", choices, usage)
            )
        };
        let delta = |delta: Value, finish: Option<&str>| {
            event(
                &[json!({"index": 0, "delta": delta, "finish_reason": finish})],
                Value::Null,
            )
        };
        [
            vec![delta(json!({"role": "assistant", "content": ""}), None)],
            self.words()
                .map(|word| delta(json!({"content": word}), None))
                .collect(),
            vec![
                delta(json!({}), Some("stop")),
                event(&[], self.usage()),
                "data: [DONE]\n\n".into(),
            ],
        ]
    }

    /// Fails unless `body` has every word in order, the usage and a proper ending. For a
    /// stream, gives the offset at which each word's event ends.
    pub fn check(self, format: Format, body: &[u8]) -> Result<Vec<usize>> {
        let body = str::from_utf8(body)?;
        let mut heard = Heard::default();
        let mut offsets = Vec::new();
        if self == Self::Whole {
            heard.add(format, body)?;
        } else {
            let mut offset = 0;
            for line in body.split_inclusive('\n') {
                offset += line.len();
                let before = heard.text.len();
                if let Some(data) = line.strip_prefix("data:") {
                    heard.add(format, data.trim())?;
                }
                if heard.text.len() > before {
                    offsets.push(offset);
                }
            }
        }
        let framed = self == Self::Whole || (heard.ended && offsets.len() == self.length());
        let text: String = self.words().collect();
        if framed && heard.stopped && heard.text == text && heard.tokens == self.length() {
            return Ok(offsets);
        }
        Err(format!(
            "a wrong reply: {}",
            &body[body.floor_char_boundary(body.len().saturating_sub(900))..]
        )
        .into())
    }
}

fn envelope(object: &str, choices: &[Value], usage: Value) -> Value {
    json!({
        "id": "chatcmpl-7Qw3bench0000000000000000000", "object": object, "created": 1_760_000_000,
        "model": "bench-model", "choices": choices, "usage": usage,
    })
}

/// What a client makes of a reply.
#[derive(Default)]
struct Heard {
    text: String,
    tokens: usize,
    stopped: bool,
    ended: bool,
}

impl Heard {
    /// Takes one event, or a whole reply.
    fn add(&mut self, format: Format, data: &str) -> Result<()> {
        match format {
            Format::Chat if data == "[DONE]" => self.ended = true,
            Format::Chat => self.add_chat(serde_json::from_str(data)?),
            Format::Anthropic => self.add_anthropic(serde_json::from_str(data)?),
        }
        Ok(())
    }

    fn add_chat(&mut self, reply: Chat) {
        for choice in reply.choices {
            self.text.extend(choice.delta.content);
            self.stopped |= choice.finish_reason == Some("stop");
        }
        self.tokens = reply
            .usage
            .map_or(self.tokens, |usage| usage.completion_tokens);
    }

    fn add_anthropic(&mut self, reply: Anthropic) {
        self.ended = reply.r#type == Some("message_stop");
        self.stopped |= reply.stop_reason == Some("end_turn");
        self.text.extend(reply.text);
        self.tokens = reply.usage.map_or(self.tokens, |usage| usage.output_tokens);
        for part in reply
            .content
            .into_iter()
            .chain(reply.delta.map(|delta| *delta))
        {
            self.add_anthropic(part);
        }
    }
}

#[derive(Deserialize)]
struct Chat<'a> {
    #[serde(borrow)]
    choices: Vec<Choice<'a>>,
    usage: Option<ChatUsage>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(alias = "message")]
    delta: Delta<'a>,
    finish_reason: Option<&'a str>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    content: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
struct ChatUsage {
    completion_tokens: usize,
}

/// A message, an event, a block or a delta: they share the fields that matter here.
#[derive(Deserialize)]
struct Anthropic<'a> {
    r#type: Option<&'a str>,
    text: Option<Cow<'a, str>>,
    stop_reason: Option<&'a str>,
    usage: Option<AnthropicUsage>,
    #[serde(default)]
    content: Vec<Anthropic<'a>>,
    delta: Option<Box<Anthropic<'a>>>,
}

#[derive(Deserialize)]
struct AnthropicUsage {
    output_tokens: usize,
}
