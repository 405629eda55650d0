//! What is measured, and what keyweir must reach.

use crate::replies::Reply;
use crate::requests::{Format, Request};

#[derive(Clone, Copy)]
pub enum Load {
    /// Each connection sends its next request when the last is answered. CPU per request.
    Busy { connections: usize },
    /// Streams that run side by side at the reply's own pace. CPU per event.
    Paced { streams: usize },
    /// Streams that have begun and are kept open. Memory per stream.
    Held { streams: usize },
    /// One request at a time. Time from its first byte to the reply's last.
    Single,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    pub request: Request,
    /// What the client speaks to a proxy that translates. The provider always speaks chat.
    pub client: Format,
    pub reply: Reply,
    pub load: Load,
    /// The most that keyweir may cost, as a multiple of nginx.
    pub target: Option<f64>,
}

const SMALL: Row = Row {
    name: "small",
    work: "400-byte request",
    request: Request::Small,
    client: Format::Chat,
    reply: Reply::Whole,
    load: Load::Busy { connections: 32 },
    target: Some(5.0),
};

const LARGE: Row = Row {
    name: "large",
    work: "200 KB agent request",
    request: Request::Agent,
    target: Some(4.0),
    ..SMALL
};

const BURST: Row =
    Row { name: "burst", work: "200 events at once", reply: Reply::Burst, target: None, ..SMALL };

pub const ROWS: [Row; 8] = [
    SMALL,
    LARGE,
    Row {
        name: "large-translated",
        work: "the same, Anthropic to chat",
        client: Format::Anthropic,
        target: None,
        ..LARGE
    },
    BURST,
    Row {
        name: "burst-translated",
        work: "the same, chat to Anthropic",
        client: Format::Anthropic,
        target: None,
        ..BURST
    },
    Row {
        name: "paced",
        work: "500 translated streams, 50 events/s",
        request: Request::Small,
        client: Format::Anthropic,
        reply: Reply::Paced,
        load: Load::Paced { streams: 500 },
        target: Some(2.5),
    },
    Row {
        name: "held",
        work: "5,000 open translated streams",
        request: Request::Small,
        client: Format::Anthropic,
        reply: Reply::Held,
        load: Load::Held { streams: 5000 },
        target: None,
    },
    Row {
        name: "latency",
        work: "400-byte request, one connection",
        load: Load::Single,
        target: None,
        ..SMALL
    },
];
