//! What is measured, and what keyweir must reach.

use self::Target::{AtMost, Reported, Times};
use crate::replies::Reply;
use crate::requests::{Format, Request};

#[derive(Clone, Copy)]
pub enum Load {
    /// On 32 connections, each sends its next request when the last is answered. CPU per request.
    Busy,
    /// The same, and the most memory that it took.
    Weighed,
    /// Streams that run side by side at the reply's own pace. CPU per event.
    Paced { streams: usize },
    /// The same, with a large prompt each. CPU per stream, and its memory half way.
    Turns { streams: usize },
    /// Streams that have begun and are kept open. Memory per stream.
    Held { streams: usize },
    /// The same, and the memory that is left when they have ended.
    Released { streams: usize },
    /// One request at a time. Time from its first byte to the reply's last.
    Single,
    /// One request at a time: the time that it adds, and its memory.
    Lone,
    /// One request at a time, and what it does to small ones on another connection.
    Neighbour,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub threads: usize,
    pub provider_keys: usize,
    pub client_keys: usize,
    /// The provider is reached over TLS, and HTTP/2 if the proxy can.
    pub tls: bool,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub request: Request,
    /// What the client speaks to a proxy that translates. The provider always speaks chat.
    pub client: Format,
    pub reply: Reply,
    pub load: Load,
    pub setup: Setup,
}

#[derive(Clone, Copy)]
pub enum Target {
    Reported,
    /// A multiple of the figure that keyweir is compared with.
    Times(f64),
    AtMost(f64),
}

pub struct Row {
    pub name: &'static str,
    pub work: &'static str,
    pub job: Job,
    /// What keyweir itself does for comparison. Without it, nginx does `job`.
    pub usual: Option<Job>,
    /// One for each of the first figures.
    pub targets: &'static [Target],
}

const fn row(name: &'static str, work: &'static str, job: Job, targets: &'static [Target]) -> Row {
    Row {
        name,
        work,
        job,
        usual: None,
        targets,
    }
}

impl Row {
    pub fn is_only_reported(&self) -> bool {
        self.targets.iter().all(|target| matches!(target, Reported))
    }

    const fn beside(self, usual: Job) -> Self {
        Self {
            usual: Some(usual),
            ..self
        }
    }
}

const TEAM: Setup = Setup {
    threads: 1,
    provider_keys: 8,
    client_keys: 1,
    tls: false,
};
const TLS: Setup = Setup { tls: true, ..TEAM };
const AGENT: Request = Request {
    tools: 20,
    calls: 29,
    output: 17,
};

const SMALL: Job = Job {
    request: Request::SMALL,
    client: Format::Chat,
    reply: Reply::Whole,
    load: Load::Busy,
    setup: TEAM,
};
const LARGE: Job = Job {
    request: AGENT,
    ..SMALL
};
const BURST: Job = Job {
    reply: Reply::Burst { repeats: 1 },
    ..SMALL
};
const PACED: Job = translated(Job {
    reply: Reply::Paced { events: 150 },
    load: Load::Paced { streams: 500 },
    ..SMALL
});
const TURN: Job = translated(Job {
    reply: Reply::Paced { events: 500 },
    load: Load::Turns { streams: 300 },
    setup: TLS,
    ..LARGE
});
const HELD: Job = translated(Job {
    reply: Reply::Held,
    load: Load::Held { streams: 5000 },
    ..SMALL
});
const HUGE: Job = Job {
    request: Request {
        output: 425,
        ..AGENT
    },
    load: Load::Lone,
    ..SMALL
};

const fn translated(job: Job) -> Job {
    Job {
        client: Format::Anthropic,
        ..job
    }
}

const fn weighed(request: Request, reply: Reply) -> Job {
    translated(Job {
        request,
        reply,
        load: Load::Weighed,
        ..SMALL
    })
}

const fn small(setup: Setup) -> Job {
    Job { setup, ..SMALL }
}

/// The rows on which other gateways are measured too.
#[rustfmt::skip]
pub static HEADLINE: [Row; 9] = [
    row("small", "400-byte request", SMALL, &[Times(3.0)]),
    row("large", "200 KB agent request", LARGE, &[Times(1.8)]),
    row("large-translated", "the same, Anthropic to chat", translated(LARGE), &[Times(2.4)]),
    row("burst", "200 events at once", BURST, &[Times(2.2)]),
    row("burst-translated", "the same, chat to Anthropic", translated(BURST), &[Times(2.4)]),
    row("paced", "500 translated streams, 50 events/s", PACED, &[Times(1.25)]),
    row("held", "5,000 open translated streams", HELD, &[Times(3.0)]),
    row("latency", "400-byte request, one connection", Job { load: Load::Single, ..SMALL }, &[Times(2.0), AtMost(1000.0)]),
    row("turn", "agents' turns, translated, over TLS", TURN, &[Reported, Reported]),
];

#[rustfmt::skip]
pub static FURTHER: [Row; 6] = [
    row("huge", "4 MB prompt, one connection", HUGE, &[AtMost(5.0), AtMost(3.0)]),
    row("huge-beside", "small requests beside 4 MB prompts", Job { load: Load::Neighbour, ..HUGE }, &[Reported]),
    row("held-many", "up to 10,000 open translated streams", Job { load: Load::Released { streams: 10_000 }, ..HELD }, &[Reported]),
    row("tls-small", "400-byte request, TLS upstream", small(TLS), &[Reported]),
    row("tls-large", "200 KB agent request, TLS upstream", Job { setup: TLS, ..LARGE }, &[Reported]),
    row("tls-paced", "500 translated streams, TLS upstream", Job { setup: TLS, ..PACED }, &[Reported]),
];

const FLAT: &[Target] = &[Times(1.15)];
const IN_STEP: &[Target] = &[Times(10.0), Times(10.0)];
const USUAL_PROMPT: Job = weighed(AGENT, Reply::Whole);
const FEW_HELD: Job = Job {
    load: Load::Held { streams: 2000 },
    ..HELD
};

/// How keyweir's cost grows with the work.
#[rustfmt::skip]
pub static GROWTH: [Row; 8] = [
    row("threads", "2 threads, not 1", small(Setup { threads: 2, ..TEAM }), FLAT).beside(SMALL),
    row("provider-keys", "1,000 provider keys, not 8", small(Setup { provider_keys: 1000, ..TEAM }), FLAT).beside(SMALL),
    row("client-keys", "100,000 client keys, not 1", small(Setup { client_keys: 100_000, ..TEAM }), FLAT).beside(SMALL),
    row("body", "2 MB prompt, not 200 KB", weighed(Request { output: 200, ..AGENT }, Reply::Whole), IN_STEP).beside(USUAL_PROMPT),
    row("messages", "600 messages, not 60", weighed(Request { calls: 299, ..AGENT }, Reply::Whole), IN_STEP).beside(USUAL_PROMPT),
    row("tools", "200 tools, not 20", weighed(Request { tools: 200, ..AGENT }, Reply::Whole), IN_STEP).beside(USUAL_PROMPT),
    row("events", "events of 2 KB, not 200 bytes", weighed(Request::SMALL, Reply::Burst { repeats: 400 }), IN_STEP).beside(weighed(Request::SMALL, BURST.reply)),
    row("held-large", "streams after 200 KB, not 400 bytes", Job { request: AGENT, ..FEW_HELD }, &[Reported]).beside(FEW_HELD),
];
