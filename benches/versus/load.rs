//! The load generator: one run of one row against one proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Result;
use crate::http::Connection;
use crate::mock::{Mock, PROVIDER_KEY};
use crate::proxy::{CLIENT_KEY, Running};
use crate::replies::{PACE, Reply};
use crate::requests::Format;
use crate::rows::{Load, Row};

const WARM_UP: Duration = Duration::from_millis(250);
const WINDOW: Duration = Duration::from_secs(1);
/// Paced streams start evenly over this time, so that their events don't come in waves.
const RAMP: Duration = Duration::from_millis(503);
/// A paced stream has fallen behind when one of its events is this late.
const BEHIND: Duration = Duration::from_millis(250);
const GIVE_UP: Duration = Duration::from_secs(60);

pub struct Sample {
    /// The first is the row's headline, by which runs are ranked and the target is judged.
    pub figures: Vec<Figure>,
    /// A proxy that falls behind handles events in batches, so its CPU looks better than it is.
    pub fell_behind: bool,
}

pub struct Figure {
    pub name: &'static str,
    pub value: f64,
}

impl Sample {
    /// Beaten by every real sample.
    pub const NONE: Self = Self { figures: Vec::new(), fell_behind: true };

    fn of<const N: usize>(figures: [(&'static str, f64); N]) -> Self {
        let figures = figures.map(|(name, value)| Figure { name, value }).into();
        Self { figures, fell_behind: false }
    }

    pub fn beats(&self, other: &Self) -> bool {
        let rank = |sample: &Self| {
            let headline = sample.figures.first();
            (sample.fell_behind, headline.map_or(f64::INFINITY, |figure| figure.value))
        };
        rank(self) < rank(other)
    }
}

pub async fn measure(row: &Row, proxy: &Running, mock: &Mock) -> Result<Sample> {
    let format = if proxy.translates { row.client } else { Format::Chat };
    let call = Call::new(row, format, proxy.address, CLIENT_KEY);
    let run = async {
        match row.load {
            Load::Busy { connections } => busy(&call, proxy, connections).await,
            Load::Paced { streams } => paced(&call, proxy, streams).await,
            Load::Held { streams } => held(&call, proxy, mock, streams).await,
            Load::Single => {
                single(&call, &Call::new(row, Format::Chat, mock.address, PROVIDER_KEY)).await
            }
        }
    };
    timeout(GIVE_UP, run).await.map_err(|_| format!("the run took over {GIVE_UP:?}"))?
}

async fn busy(call: &Call, proxy: &Running, connections: usize) -> Result<Sample> {
    let clients = call.connect_many(connections).await?;
    let clients = repeat(clients, WARM_UP).await?.0;
    let before = proxy.process.cpu()?;
    let (_still_open, requests) = repeat(clients, WINDOW).await?;
    let cpu = proxy.process.cpu()? - before;
    Ok(Sample::of([("CPU µs/request", micros(cpu) / requests as f64)]))
}

/// Keeps every client busy for a time, and counts the requests.
async fn repeat(clients: Vec<Client>, time: Duration) -> Result<(Vec<Client>, usize)> {
    let end = Instant::now() + time;
    let done = together(clients.into_iter().map(|mut client| async move {
        let mut requests = 0;
        while Instant::now() < end {
            client.round_trip().await?;
            requests += 1;
        }
        Ok((client, requests))
    }));
    let (clients, counts): (_, Vec<usize>) = done.await?.into_iter().unzip();
    Ok((clients, counts.iter().sum()))
}

async fn paced(call: &Call, proxy: &Running, streams: usize) -> Result<Sample> {
    let clients = call.connect_many(streams).await?;
    // Start-up work, which other rows leave in their warm-up, ends meanwhile.
    sleep(WARM_UP).await;
    let (start, gap) = (Instant::now(), RAMP / streams.try_into()?);
    let before = proxy.process.cpu()?;
    let delays = together((0..).zip(clients).map(|(n, mut client)| async move {
        sleep_until(start + gap * n).await;
        client.follow().await
    }));
    let worst = delays.await?.into_iter().max().unwrap_or_default();
    let cpu = proxy.process.cpu()? - before;
    let figures = [
        ("CPU µs/event", micros(cpu) / (streams * call.reply.length()) as f64),
        ("latest event, ms", micros(worst) / 1000.0),
    ];
    Ok(Sample { fell_behind: worst > BEHIND, ..Sample::of(figures) })
}

async fn held(call: &Call, proxy: &Running, mock: &Mock, streams: usize) -> Result<Sample> {
    call.connect().await?.round_trip().await?;
    let before = proxy.process.memory_kib()?;
    mock.hold(true);
    let mut open = Vec::new();
    // A few at a time, so that no listen queue overflows.
    while open.len() < streams {
        let clients = call.connect_many((streams - open.len()).min(50)).await?;
        let begun = together(clients.into_iter().map(|mut client| async move {
            client.begin().await?;
            client.connection.read_piece().await?;
            Ok(client)
        }));
        open.extend(begun.await?);
    }
    let grown = proxy.process.memory_kib()? - before;
    mock.hold(false);
    for client in &mut open {
        client.connection.read_body().await?;
        client.check()?;
    }
    Ok(Sample::of([("KiB/stream", grown / streams as f64)]))
}

/// Requests through the proxy alternate with requests straight to the mock. What the proxy
/// adds is the difference between the same percentile of the two.
async fn single(proxied: &Call, direct: &Call) -> Result<Sample> {
    let mut clients = [proxied.connect().await?, direct.connect().await?];
    let mut times = [Vec::new(), Vec::new()];
    let warm = Instant::now() + WARM_UP;
    while Instant::now() < warm + WINDOW {
        let counts = Instant::now() >= warm;
        for (client, times) in clients.iter_mut().zip(&mut times) {
            let time = client.round_trip().await?;
            times.extend(counts.then_some(time));
        }
    }
    let [proxied, direct] = times.map(|mut times| {
        times.sort();
        move |percent: usize| times.get(times.len() * percent / 100).copied().map(micros)
    });
    let [Some(p50), Some(p99), Some(direct_p50), Some(direct_p99)] =
        [proxied(50), proxied(99), direct(50), direct(99)]
    else {
        return Err("no request began within the measured time".into());
    };
    Ok(Sample::of([
        ("round trip p50, µs", p50),
        ("round trip p99, µs", p99),
        ("added p50, µs", p50 - direct_p50),
        ("added p99, µs", p99 - direct_p99),
    ]))
}

/// Runs the jobs at once, and stops at the first failure.
async fn together<T: Send + 'static>(
    jobs: impl Iterator<Item: Future<Output = Result<T>> + Send + 'static>,
) -> Result<Vec<T>> {
    let mut running: JoinSet<_> = jobs.collect();
    let mut results = Vec::new();
    while let Some(result) = running.join_next().await {
        results.push(result??);
    }
    Ok(results)
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// A request, where it goes, and what must come back.
#[derive(Clone)]
struct Call {
    address: SocketAddr,
    message: Arc<[u8]>,
    format: Format,
    reply: Reply,
}

impl Call {
    fn new(row: &Row, format: Format, address: SocketAddr, key: &str) -> Self {
        let message = row.request.message(format, row.reply != Reply::Whole, key).into();
        Self { address, message, format, reply: row.reply }
    }

    async fn connect(&self) -> Result<Client> {
        Ok(Client { connection: Connection::open(self.address).await?, call: self.clone() })
    }

    async fn connect_many(&self, count: usize) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        for _ in 0..count {
            clients.push(self.connect().await?);
        }
        Ok(clients)
    }
}

struct Client {
    connection: Connection,
    call: Call,
}

impl Client {
    /// Sends the request, and reads the head of a good reply.
    async fn begin(&mut self) -> Result<()> {
        let connection = &mut self.connection;
        connection.send(&self.call.message).await?;
        connection.read_head().await?;
        if connection.start_line().starts_with("HTTP/1.1 200") {
            return Ok(());
        }
        connection.read_body().await?;
        let body = String::from_utf8_lossy(&connection.body);
        Err(format!("{}: {body}", connection.start_line()).into())
    }

    fn check(&self) -> Result<Vec<usize>> {
        self.call.reply.check(self.call.format, &self.connection.body)
    }

    /// One checked exchange, and how long it took without the check.
    async fn round_trip(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.begin().await?;
        self.connection.read_body().await?;
        let time = start.elapsed();
        self.check()?;
        Ok(time)
    }

    /// One checked paced stream, and how far behind its schedule the latest word came.
    async fn follow(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.begin().await?;
        let mut arrivals = Vec::new();
        while self.connection.read_piece().await? {
            arrivals.push((self.connection.body.len(), start.elapsed()));
        }
        let mut worst = Duration::ZERO;
        for (n, offset) in (0..).zip(self.check()?) {
            let piece = arrivals.partition_point(|&(length, _)| length < offset);
            let (_, time) = arrivals.get(piece).ok_or("the stream came as one body")?;
            worst = worst.max(time.saturating_sub(PACE * n));
        }
        Ok(worst)
    }
}
