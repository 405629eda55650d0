//! keyweir beside nginx: the same mock provider, the same load, and every reply checked.
//! `scripts/bench` runs this, and `docs/performance.md` has the method.

mod bare;
mod chart;
mod client;
mod http;
mod launch;
mod load;
mod mock;
mod peers;
mod process;
mod proxy;
mod replies;
mod report;
mod requests;
mod rows;
mod sample;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::mock::Mock;
use crate::peers::Peer;
use crate::proxy::Proxy;
use crate::report::Outcome;
use crate::rows::{FURTHER, GROWTH, HEADLINE, Job, Load, Row};
use crate::sample::Sample;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures keyweir beside nginx. Fails if a reply is wrong or a target is missed.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// The rows to measure [default: all]
    #[arg(value_parser = HEADLINE.iter().chain(&FURTHER).chain(&GROWTH).map(|row| row.name).collect::<Vec<_>>())]
    rows: Vec<String>,
    /// Measure this binary, instead of the one that scripts/optimise builds from this tree
    #[arg(long, value_name = "PATH")]
    keyweir: Option<PathBuf>,
    /// Runs of each program on each row, of which the best counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Install Switchyard, smg, LiteLLM and Portkey, and measure them too, with no network but loopback
    #[arg(long)]
    peers: bool,
    /// With --peers, also measure this binary of Busbar
    #[arg(long, value_name = "PATH", requires = "peers")]
    busbar: Option<PathBuf>,
    /// Draw the first table in this SVG file
    #[arg(long, value_name = "PATH")]
    chart: Option<PathBuf>,
    /// Be the bare Pingora proxy, from the first address to the second.
    #[arg(long, hide = true, num_args = 2)]
    bare: Vec<SocketAddr>,
    /// The bare proxy's provider speaks HTTP/2.
    #[arg(long, hide = true)]
    h2c: bool,
    /// Cargo adds this flag.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let [listen, provider] = options.bare[..] {
        bare::serve(listen, provider, options.h2c);
    }
    match compare(options) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Prints the table, and says whether every target was met.
#[tokio::main(flavor = "current_thread")]
async fn compare(options: Options) -> Result<bool> {
    // An open stream takes two sockets here, and two in the proxy, which inherits the limit.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let caller = std::env::var_os("KEYWEIR_BENCH_CWD")
        .map(PathBuf::from)
        .unwrap_or_default();
    let binary = options
        .keyweir
        .unwrap_or_else(|| env!("CARGO_BIN_EXE_keyweir").into());
    let keyweir = Proxy::Keyweir(std::path::absolute(caller.join(binary))?);
    let mut peers = vec![Proxy::Bare];
    if let Some(binary) = options.busbar {
        let program = std::path::absolute(caller.join(binary))?;
        peers.push(Proxy::Peer(Peer::Busbar, program));
    }
    if options.peers {
        let installed = std::env::var_os("KEYWEIR_BENCH_PEERS").ok_or("run scripts/bench")?;
        let folder = PathBuf::from(installed);
        peers.extend(Peer::INSTALLED.map(|(peer, path)| Proxy::Peer(peer, folder.join(path))));
    }

    report::machine(options.runs)?;
    let is_chosen =
        |row: &&Row| options.rows.is_empty() || options.rows.iter().any(|it| it == row.name);
    let mut met = true;
    let mut chart = options.chart;
    for (rows, floor, peers) in [
        (&HEADLINE[..], "nginx", &peers[..]),
        (&FURTHER, "nginx", &[]),
        (&GROWTH, "usual", &[]),
    ] {
        let mut outcomes = Vec::new();
        for row in rows.iter().filter(is_chosen) {
            if outcomes.is_empty() {
                report::heading(floor, &peers.iter().map(Proxy::name).collect::<Vec<_>>());
            }
            let outcome = measure(row, &keyweir, peers, options.runs).await?;
            met &= report::row(&outcome);
            outcomes.push(outcome);
        }
        if let Some(path) = chart.take() {
            std::fs::write(caller.join(path), chart::draw(&outcomes))?;
        }
    }
    Ok(met)
}

/// keyweir and its floor take turns, so that a slow spell of the machine falls on both. Each run
/// has a new process, so that none inherits another's heap or connections.
async fn measure(
    row: &'static Row,
    keyweir: &Proxy,
    peers: &[Proxy],
    runs: u32,
) -> Result<Outcome> {
    let mut outcome = Outcome {
        row,
        floor: Sample::NONE,
        keyweir: Sample::NONE,
        peers: Vec::new(),
    };
    let (floor, floor_job) = row
        .usual
        .as_ref()
        .map_or((&Proxy::Nginx, &row.job), |job| (keyweir, job));
    let runs = match row.job.load {
        Load::Released { .. } => 1,
        Load::Turns { .. } => runs.min(3),
        _ => runs,
    };
    for _ in 0..runs {
        outcome
            .floor
            .keep_best(run(row, floor_job, floor, 1).await?);
        outcome
            .keyweir
            .keep_best(run(row, &row.job, keyweir, 1).await?);
    }
    for peer in peers {
        let sample = measure_peer(row, peer, runs).await;
        let sample = sample.inspect_err(|error| eprintln!("{error}")).ok();
        outcome.peers.push((peer.name(), sample));
    }
    Ok(outcome)
}

/// A peer is slow to start and gains from staying warm, so its runs share one process. Not where
/// memory is measured, as a second run would find that already there.
async fn measure_peer(row: &Row, peer: &Proxy, runs: u32) -> Result<Sample> {
    let (processes, runs) = match row.job.load {
        Load::Held { .. } => (1, 1),
        Load::Turns { .. } => (runs, 1),
        _ => (1, runs),
    };
    let mut best = Sample::NONE;
    for _ in 0..processes {
        best.keep_best(run(row, &row.job, peer, runs).await?);
    }
    Ok(best)
}

/// The best of some runs in one process.
async fn run(row: &Row, job: &Job, proxy: &Proxy, runs: u32) -> Result<Sample> {
    let mock = Mock::start(job)?;
    let mut front = None;
    if job.setup.tls {
        let has_tls = proxy.takes_certificate();
        front = Some(
            Proxy::Front { has_tls }
                .start(job.setup, mock.address, None)
                .await?,
        );
    }
    let provider = front.as_ref().map_or(mock.address, |front| front.address);
    let certificate = front.as_ref().and_then(|front| front.certificate());
    let running = proxy
        .start(job.setup, provider, certificate.as_deref())
        .await?;
    let mut best = Sample::NONE;
    for _ in 0..runs {
        best.keep_best(load::measure(job, &running, &mock).await.map_err(|error| {
            let log = running.last_words();
            format!(
                "{} failed on `{}`: {error}\nIts log ends:\n{log}",
                proxy.name(),
                row.name
            )
        })?);
        // Such runs take long, and another would come to the same.
        if best.fell_behind {
            break;
        }
    }
    Ok(best)
}
