//! The load generator: one run of one row against one proxy.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Result;
use crate::client::{Call, Client};
use crate::launch::bearer;
use crate::mock::{Mock, PROVIDER_KEY};
use crate::proxy::Running;
use crate::replies::PACE;
use crate::requests::{Format, Request};
use crate::rows::{Job, Load};
use crate::sample::{Figure, Sample};

const CONNECTIONS: usize = 32;
const WARM_UP: Duration = Duration::from_millis(250);
const WINDOW: Duration = Duration::from_secs(1);
/// Paced streams start evenly over this time, so that their events don't come in waves.
const RAMP: Duration = Duration::from_millis(503);
/// The same for agents' turns, whose prompts take longer.
const TURNS_RAMP: Duration = Duration::from_millis(3007);
/// A paced stream has fallen behind when one of its events is this late.
const BEHIND: Duration = Duration::from_millis(250);
/// How long a proxy has to give memory back.
const SETTLE: Duration = Duration::from_secs(12);
const GIVE_UP: Duration = Duration::from_secs(60);

pub async fn measure(job: &Job, proxy: &Running, mock: &Mock) -> Result<Sample> {
    let format = if proxy.translates {
        job.client
    } else {
        Format::Chat
    };
    let call = Call::new(job, format, proxy.address, &proxy.credentials);
    let direct = || Call::new(job, Format::Chat, mock.address, &bearer(PROVIDER_KEY));
    let small = || {
        let job = Job {
            request: Request::SMALL,
            ..*job
        };
        Call::new(&job, format, proxy.address, &proxy.credentials)
    };
    let run = async {
        match job.load {
            Load::Busy => busy(&call, proxy).await,
            Load::Weighed => weighed(&call, proxy).await,
            Load::Paced { streams } => paced(&call, proxy, streams).await,
            Load::Turns { streams } => turns(&call, proxy, streams).await,
            Load::Held { streams } => held(&call, proxy, mock, streams).await,
            Load::Released { streams } => released(&call, proxy, mock, streams).await,
            Load::Single => single(&call, &direct(), proxy).await,
            Load::Lone => lone(&call, &direct(), &small(), proxy).await,
            Load::Neighbour => neighbour(&call, &small()).await,
        }
    };
    timeout(GIVE_UP, run)
        .await
        .map_err(|_| format!("the run took over {GIVE_UP:?}"))?
}

async fn busy(call: &Call, proxy: &Running) -> Result<Sample> {
    let clients = call.connect_many(CONNECTIONS).await?;
    let clients = repeat(clients, proxy.warm_up.max(WARM_UP)).await?.0;
    let before = proxy.process.cpu()?;
    let (_still_open, requests) = repeat(clients, WINDOW).await?;
    let cpu = proxy.process.cpu()? - before;
    Ok(Sample::of([(
        "CPU µs/request",
        micros(cpu) / requests as f64,
    )]))
}

async fn weighed(call: &Call, proxy: &Running) -> Result<Sample> {
    let before = proxy.process.reset_peak()?;
    let mut sample = busy(call, proxy).await?;
    let value = (proxy.process.peak_kib()? - before) / 1024.0;
    sample.figures.push(Figure {
        name: "peak growth, MiB",
        value,
    });
    Ok(sample)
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
    let before = proxy.process.cpu()?;
    let worst = follow_all(clients, RAMP).await?;
    let cpu = proxy.process.cpu()? - before;
    let figures = [
        (
            "CPU µs/event",
            micros(cpu) / (streams * call.reply.length()) as f64,
        ),
        ("latest event, ms", micros(worst) / 1000.0),
    ];
    Ok(Sample {
        fell_behind: worst > BEHIND,
        ..Sample::of(figures)
    })
}

async fn turns(call: &Call, proxy: &Running, streams: usize) -> Result<Sample> {
    // The start of a turn, so that no first-time work is counted.
    call.connect().await?.begin().await?;
    sleep(WINDOW).await;
    let memory_before = proxy.process.memory_kib()?;
    let clients = call.connect_many(streams).await?;
    let before = proxy.process.cpu()?;
    let length = PACE * u32::try_from(call.reply.length())?;
    let weigh = async {
        sleep((TURNS_RAMP + length) / 2).await;
        Ok(proxy.process.memory_kib()? - memory_before)
    };
    let (worst, grown) = tokio::try_join!(follow_all(clients, TURNS_RAMP), weigh)?;
    let cpu = proxy.process.cpu()? - before;
    let figures = [
        ("CPU ms/turn", micros(cpu) / 1000.0 / streams as f64),
        ("KiB/stream", grown / streams as f64),
        ("latest event, ms", micros(worst) / 1000.0),
    ];
    Ok(Sample {
        fell_behind: worst > BEHIND,
        ..Sample::of(figures)
    })
}

/// Starts a paced stream on each client, evenly over `ramp`. Gives the delay of the latest event.
async fn follow_all(clients: Vec<Client>, ramp: Duration) -> Result<Duration> {
    let start = Instant::now();
    let gap = ramp / u32::try_from(clients.len())?;
    let delays = together((0..).zip(clients).map(|(n, mut client)| async move {
        sleep_until(start + gap * n).await;
        client.follow().await
    }));
    Ok(delays.await?.into_iter().max().unwrap_or_default())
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

async fn released(call: &Call, proxy: &Running, mock: &Mock, streams: usize) -> Result<Sample> {
    // Each takes two sockets here and two in the proxy, and keyweir keeps a tenth in reserve.
    let streams = streams.min(usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0)? / 100 * 44);
    let before = proxy.process.memory_kib()?;
    let mut sample = held(call, proxy, mock, streams).await?;
    sleep(SETTLE).await;
    let value = (proxy.process.memory_kib()? - before) / streams as f64;
    sample.figures.push(Figure {
        name: "KiB/stream after",
        value,
    });
    sample.figures.push(Figure {
        name: "streams",
        value: streams as f64,
    });
    Ok(sample)
}

async fn single(proxied: &Call, direct: &Call, proxy: &Running) -> Result<Sample> {
    repeat(proxied.connect_many(1).await?, proxy.warm_up).await?;
    let [proxied, direct] = time_by_turns([proxied, direct]).await?;
    Ok(Sample::of([
        ("round trip p50, µs", proxied.p50),
        ("round trip p99, µs", proxied.p99),
        ("added p50, µs", proxied.p50 - direct.p50),
    ]))
}

async fn lone(proxied: &Call, direct: &Call, small: &Call, proxy: &Running) -> Result<Sample> {
    small.connect().await?.round_trip().await?;
    let before = proxy.process.reset_peak()?;
    let size_kib = proxied.message.len() as f64 / 1024.0;
    let growth = || Result::Ok((proxy.process.peak_kib()? - before) / size_kib);
    proxied.connect().await?.round_trip().await?;
    let first = growth()?;
    let [proxied, direct] = time_by_turns([proxied, direct]).await?;
    Ok(Sample::of([
        ("added p50, ms", (proxied.p50 - direct.p50) / 1000.0),
        ("memory ÷ size", first),
        ("after many, ÷ size", growth()?),
    ]))
}

async fn neighbour(large: &Call, small: &Call) -> Result<Sample> {
    let ([_], [small]) = tokio::try_join!(time_by_turns([large]), time_by_turns([small]))?;
    Ok(Sample::of([("round trip p99, ms", small.p99 / 1000.0)]))
}

/// In microseconds.
struct Percentiles {
    p50: f64,
    p99: f64,
}

/// Makes the calls by turns, one at a time, each on a connection of its own.
async fn time_by_turns<const N: usize>(calls: [&Call; N]) -> Result<[Percentiles; N]> {
    let mut clients = Vec::new();
    for call in calls {
        clients.push(call.connect().await?);
        // The mock reads a request in full only the first time.
        call.connect().await?.round_trip().await?;
    }
    let mut times = [const { Vec::new() }; N];
    let warm = Instant::now() + WARM_UP;
    while Instant::now() < warm + WINDOW || times.iter().any(Vec::is_empty) {
        let counts = Instant::now() >= warm;
        for (client, times) in clients.iter_mut().zip(&mut times) {
            let time = client.round_trip().await?;
            times.extend(counts.then_some(time));
        }
    }
    Ok(times.map(|mut times| {
        times.sort();
        let at = |percent| micros(times[times.len() * percent / 100]);
        Percentiles {
            p50: at(50),
            p99: at(99),
        }
    }))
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
