//! keyweir beside nginx: the same mock provider, the same load, and every reply checked.
//! `scripts/bench` runs this, and `docs/performance.md` has the method.

mod http;
mod load;
mod mock;
mod process;
mod proxy;
mod replies;
mod report;
mod requests;
mod rows;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::load::Sample;
use crate::mock::Mock;
use crate::proxy::Proxy;
use crate::rows::{ROWS, Row};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Measures keyweir beside nginx. Fails if a reply is wrong or a target is missed.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// The rows to measure [default: all]
    #[arg(value_parser = ROWS.map(|row| row.name))]
    rows: Vec<String>,
    /// Measure this binary, instead of the one built from this tree
    #[arg(long, value_name = "PATH")]
    keyweir: Option<PathBuf>,
    /// Runs of each program on each row, of which the best counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Cargo adds this flag.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match compare(Options::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Prints the table, and says whether every target was met.
async fn compare(options: Options) -> Result<bool> {
    // An open stream takes two sockets here, and two in the proxy, which inherits the limit.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let caller = std::env::var_os("KEYWEIR_BENCH_CWD").map(PathBuf::from).unwrap_or_default();
    let binary = options.keyweir.unwrap_or_else(|| env!("CARGO_BIN_EXE_keyweir").into());
    let proxies = [Proxy::Nginx, Proxy::Keyweir(std::path::absolute(caller.join(binary))?)];

    report::heading(options.runs)?;
    let mut met = true;
    for row in &ROWS {
        if options.rows.is_empty() || options.rows.iter().any(|name| name == row.name) {
            let [nginx, keyweir] = best_runs(row, &proxies, options.runs).await?;
            met &= report::row(row, &nginx, &keyweir);
        }
    }
    Ok(met)
}

/// The programs take turns, so that a slow spell of the machine falls on all of them.
async fn best_runs<const N: usize>(
    row: &Row,
    proxies: &[Proxy; N],
    runs: u32,
) -> Result<[Sample; N]> {
    let mut best = [const { Sample::NONE }; N];
    for _ in 0..runs {
        for (proxy, best) in proxies.iter().zip(&mut best) {
            let sample = run(row, proxy).await?;
            if sample.beats(best) {
                *best = sample;
            }
        }
    }
    Ok(best)
}

/// Each run has processes of its own, so that none inherits another's heap or connections.
async fn run(row: &Row, proxy: &Proxy) -> Result<Sample> {
    let mock = Mock::start(row.request, row.reply)?;
    let running = proxy.start(mock.address).await?;
    load::measure(row, &running, &mock).await.map_err(|error| {
        let log = running.last_words();
        format!("{} failed on `{}`: {error}\nIts log ends:\n{log}", proxy.name(), row.name).into()
    })
}
