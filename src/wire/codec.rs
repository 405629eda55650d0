//! What a wire format provides, toward clients and toward providers.

use super::json::{Edits, Json, Text, Writer};
use super::neutral::{Block, Head, ReasoningSignature, ReplyEvent, Request, Stop, WholeReply};
use super::quirks::{MarkerSupport, ThinkingMode};
use super::request::{Destination, FieldChanges, IdRule};
use super::{Fault, Format, Usage};

/// A format as a client speaks it.
pub trait ClientFormat: Sync {
    fn format(&self) -> Format;

    /// Reads the few fields that routing needs. Runs for every request.
    fn summarize<'a>(&self, body: Json<'a>) -> Result<RequestSummary<'a>, Fault>;

    /// Whether a stream is to end in its usage.
    fn wants_usage(&self, _body: Json<'_>) -> bool {
        true
    }

    /// How many answers a body asks for.
    fn choices<'a>(&self, _body: Json<'a>) -> Json<'a> {
        Json::ABSENT
    }

    /// The end user that a body names.
    fn user<'a>(&self, _body: Json<'a>) -> Json<'a> {
        Json::ABSENT
    }

    /// The format that a body is written in, which some clients don't match to the route.
    fn body_format(&self, _body: Json<'_>) -> Format {
        self.format()
    }

    /// Whether a body has shapes of another format, so that even this format's providers need it
    /// translated.
    fn is_mixed(&self, _body: Json<'_>) -> bool {
        false
    }

    /// Reads a body into the neutral model.
    ///
    /// Fails, naming the field, on what would change its meaning in another format.
    fn decode<'a>(&self, body: Json<'a>, changes: &mut FieldChanges) -> Result<Request<'a>, Fault>;

    /// Where the client's own body goes, if not to the format's usual [`UpstreamFormat::path`].
    fn own_path(&self) -> Option<&'static str> {
        None
    }

    /// The reply to a request that has nothing to say, and only asks for `model` to be loaded.
    fn acknowledge(&self, _body: Json<'_>, _model: &str) -> Option<String> {
        None
    }

    /// Notes what must change in a body that goes to a provider of the same format.
    fn splice(
        &self,
        body: Json<'_>,
        to: &Destination<'_>,
        edits: &mut Edits,
        changes: &mut FieldChanges,
    );

    /// Whether a body has tools whose calls would lose their form in the neutral model.
    fn has_native_tools(&self, _body: Json<'_>) -> bool {
        false
    }

    /// Whether a body asks for more in its reply than the neutral model holds, such as several choices.
    fn needs_relay(&self, body: Json<'_>) -> bool {
        self.has_native_tools(body)
    }

    /// Names the model in the body of an [`Operation::Forward`].
    fn name_model(&self, body: Json<'_>, to: &Destination<'_>, edits: &mut Edits) {
        to.name_model(body, edits);
    }

    /// Whether the format's clients may send their key as `?key=`.
    fn takes_key_in_query(&self) -> bool {
        false
    }

    /// The headers that go with a spliced body.
    fn own_headers(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the format's clients send back the signatures that they are given.
    fn keeps_signatures(&self) -> bool {
        true
    }

    /// The latest state in a body that only the key which issued it can use.
    fn keyed_state<'a>(&self, _body: Json<'a>) -> Json<'a> {
        Json::ABSENT
    }

    /// The tool call ids that a client may be given.
    fn reply_ids(&self) -> IdRule {
        IdRule::ANY
    }

    fn encoder(&self, wants_usage: bool) -> Box<dyn StreamEncoder>;

    /// `head` stands in for what the provider leaves out.
    fn relay(&self, wants_usage: bool, head: Head) -> Box<dyn Relay>;

    fn write_reply(&self, reply: &WholeReply, out: &mut Writer);

    /// Notes the edits without which clients would misread a whole reply of the same format.
    /// `head` stands in for what the provider leaves out.
    fn normalize_reply(&self, _reply: Json<'_>, _head: &Head, _edits: &mut Edits) {}

    /// The body of an error reply.
    fn write_error(&self, fault: &Fault, out: &mut Writer);

    fn write_models(&self, models: &[ModelCard<'_>], out: &mut Writer);

    fn write_model(&self, model: &ModelCard<'_>, out: &mut Writer);

    /// The answer to [`Operation::CountTokens`].
    fn write_count(&self, tokens: u64, out: &mut Writer) {
        out.object(|out| _ = out.field("input_tokens", tokens));
    }

    fn stream_type(&self) -> &'static str {
        "text/event-stream"
    }

    /// Bytes that may stand before and between events, and mean nothing.
    fn keep_alive(&self) -> &'static str;
}

/// A format as a provider speaks it.
pub trait UpstreamFormat: Sync {
    /// What follows the provider's base URL. `model` is a client's text, so it must be escaped.
    fn path(&self, model: &str, stream: bool) -> std::borrow::Cow<'static, str>;

    /// The headers that every call needs.
    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    fn ids(&self) -> IdRule;

    fn abilities(&self, to: &Destination<'_>) -> FormatAbilities;

    /// Whether the format's models usually continue a final assistant message.
    fn prefills(&self) -> bool {
        false
    }

    /// Writes a request whose history is in order: roles alternate, but for system messages, and
    /// each turn of calls is followed by a user message that starts with their results.
    fn encode(
        &self,
        request: &Request<'_>,
        to: &Destination<'_>,
        out: &mut Writer,
        changes: &mut FieldChanges,
    ) -> Result<(), Fault>;

    /// Rewrites how a body asks for reasoning, for a model that knows only one `mode`.
    fn convert_thinking(
        &self,
        _body: Json<'_>,
        _mode: ThinkingMode,
        _to: &Destination<'_>,
        _edits: &mut Edits,
    ) {
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder>;

    /// Whether the format's streams may be bare JSON objects rather than server-sent events.
    fn streams_json(&self) -> bool {
        false
    }

    /// Whether the format's streams are in Amazon's binary framing.
    fn streams_binary(&self) -> bool {
        false
    }
}

/// What a provider's format can be told. keyweir emulates the rest, or refuses the request.
#[derive(Clone, Copy, Debug)]
pub struct FormatAbilities {
    /// How many stop sequences the provider takes.
    pub stops: usize,
    /// Whether a stop sequence may be all white space.
    pub blank_stops: bool,
    /// Whether a reply can be limited to one call.
    pub single_call: bool,
    /// Whether a call can be required.
    pub forced_call: bool,
    /// Whether calls can be forbidden in a conversation that has some.
    pub forbidden_calls: bool,
    /// Whether a tool's result can be marked as an error.
    pub error_results: bool,
    /// Whether a tool's schema may be other than a plain object at its root.
    pub root_unions: bool,
    pub markers: MarkerSupport,
    /// Whether a request can have a cache marker that the provider places by itself.
    pub automatic_marker: bool,
    /// Whether the provider takes `prompt_cache_key`.
    pub cache_key: bool,
}

impl FormatAbilities {
    /// The abilities of a format that lacks nothing, and caches without being asked.
    pub const USUAL: Self = Self {
        stops: usize::MAX,
        blank_stops: true,
        single_call: true,
        forced_call: true,
        forbidden_calls: true,
        error_results: true,
        root_unions: true,
        markers: MarkerSupport::None,
        automatic_marker: false,
        cache_key: false,
    };
}

/// Takes each event that a decoder finds.
pub type Emit<'e> = &'e mut dyn FnMut(ReplyEvent<'_>);

/// Reads one reply, streamed or whole.
pub trait ReplyDecoder: Send + Sync {
    /// Takes one event, or a whole reply. What it doesn't know, it passes over.
    fn decode(&mut self, name: &str, data: Json<'_>, emit: Emit<'_>);

    /// Whether the events that follow this one, and differ from it only in their piece of text,
    /// may pass by this decoder and the format's relay: neither would change for them.
    fn may_repeat(&self, _data: Json<'_>) -> bool {
        false
    }

    /// A string field at the top of each event that differs every time, and means nothing.
    fn padding(&self) -> &'static str {
        ""
    }
}

/// Writes one stream. It gets `start`, then blocks that never overlap, then `finish`.
/// `fail` may come at any point outside a block, also first.
pub trait StreamEncoder: Send + Sync {
    fn start(&mut self, head: &Head, out: &mut Writer);
    fn open(&mut self, block: &Block, out: &mut Writer);
    fn delta(&mut self, text: &Text<'_>, out: &mut Writer);
    /// Only reasoning has a signature. `whole` is false if the block was cut short.
    fn close(&mut self, signature: Option<&ReasoningSignature<'_>>, whole: bool, out: &mut Writer);
    fn finish(&mut self, stop: &Stop, usage: &Usage, out: &mut Writer);
    fn fail(&mut self, fault: &Fault, out: &mut Writer);
    /// How many bytes are kept, for a format whose last event repeats the reply.
    fn held(&self) -> usize {
        0
    }
}

/// Hands on a stream that is already in the client's format, correcting what clients would misread.
pub trait Relay: Send + Sync {
    fn event(&mut self, name: &str, data: Json<'_>, out: &mut Writer);
    /// Writes whatever the provider left out of the stream's ending.
    fn finish(&mut self, stop: &Stop, usage: &Usage, out: &mut Writer);
    /// Closes what is open, and writes the error event.
    fn fail(&mut self, fault: &Fault, out: &mut Writer);
    /// How many bytes are kept, for a format whose last event repeats the reply.
    fn held(&self) -> usize {
        0
    }
}

/// What routing needs to know of a request.
#[derive(Debug)]
pub struct RequestSummary<'a> {
    pub model: Json<'a>,
    pub stream: bool,

    pub max_tokens: Option<u64>,
    /// The client's own id for the conversation.
    pub conversation: Json<'a>,
    /// The system prompt and the first user message, which no later turn changes.
    pub opening: [Json<'a>; 2],
}

/// An entry in a list of models.
#[derive(Debug)]
pub struct ModelCard<'a> {
    pub name: &'a str,
    pub owner: &'a str,
    pub context_window: Option<u64>,
    pub max_output: Option<u64>,
}

/// What a client asks for, by the path of its request.
pub struct ClientEndpoint {
    pub client: &'static dyn ClientFormat,
    pub operation: Operation,
}

/// Where a variant's `model` is `None`, the body names the model.
#[derive(Debug, PartialEq, Eq)]
pub enum Operation {
    Generate {
        model: Option<String>,
    },
    CountTokens {
        model: Option<String>,
    },
    ListModels,
    /// The caller's own spend, budget and limits.
    DescribeCaller,
    DescribeModel {
        model: Option<String>,
    },
    /// A call other than for a model's turn. It goes to a provider that serves one of `formats`, at
    /// `path` under its base URL, with `{model}` in it replaced. Embeddings also go to others.
    Forward {
        model: Option<String>,
        formats: &'static [Format],
        path: &'static str,
    },
    /// JSON that never changes.
    Fixed(&'static str),
}
