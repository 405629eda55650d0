//! `keyweir demo`.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use tokio::sync::watch;
use tracing::level_filters::LevelFilter;

use super::{CommandResult, log, say, warn};
use crate::clients::Keys;
use crate::config::{ADMIN_TOKEN, Live, Source};
use crate::conversations::Conversations;
use crate::demo::{Demo, ScratchFolder};
use crate::ledger::Ledger;
use crate::limits::SystemClock;
use crate::pool::Admission;
use crate::providers::Upstream;
use crate::server::{RunningGateway, Signals, Sockets, reachable};
use crate::sharing::Limiters;
use crate::store;

/// Reads no file and no key, and keeps nothing.
pub fn demo(listen: Option<String>, admin_listen: Option<String>) -> CommandResult {
    log::start(LevelFilter::ERROR)?;
    let demo = Demo::new()?;
    let token = std::env::var(ADMIN_TOKEN)
        .ok()
        .filter(|token| !token.trim().is_empty());
    let text = demo.config(token.is_some())?;
    let env = token
        .map(|token| (ADMIN_TOKEN.to_owned(), token))
        .into_iter()
        .collect();
    let mut config = Source {
        listen,
        admin_listen,
        env,
        ..Source::default()
    }
    .load_toml(&text)?;
    let scratch = ScratchFolder::default();
    config.server.data_dir = scratch.path().to_owned();
    let sockets = Sockets::bind(&config, Vec::new())?;
    let signals = Signals::new();
    let address = reachable(sockets.address());
    say(format_args!(
        r#"{sockets}
{config}

This is a demo: both providers are SIMULATED, and no real model or key is used.
The main one has tight limits, a revoked key, and an outage every 30 seconds.
Simulated clients are sending bursts of requests. Try one of your own:

curl http://{address}/v1/chat/completions -H 'content-type: application/json' -d '{{"model":"demo","messages":[{{"role":"user","content":"Hello"}}]}}'
"#
    ));
    let live = Arc::new(Live::fixed(config));
    let clock = Arc::new(SystemClock::new());
    let admission = Admission::new(clock.clone());
    admission.configure(&live.current());
    let keys = Keys::for_demo(admission.clone())?;
    let ledger = Ledger::new(scratch.path())?;
    let tables = vec![ledger.table(live.clone(), clock.clone())];
    let (_store, problem) = store::start(scratch.path(), clock.clone(), tables)?;
    problem.iter().for_each(warn);
    demo.start(address, admission.clone(), &keys, show)?;
    let upstream = Upstream::new(&live.current());
    signals.listen(live.clone())?;
    let limiters = Limiters { admission, keys };
    let (_, has_retired) = watch::channel(false);
    let conversations = Conversations::start(live.clone(), clock, has_retired);
    let mut running = RunningGateway::start(
        sockets,
        live,
        limiters,
        ledger,
        upstream,
        conversations,
        None,
    )?;
    running.serve(&signals, None);
    Ok(())
}

/// On a terminal, each line replaces the last.
fn show(line: &str) {
    let mut stdout = std::io::stdout();
    match stdout.is_terminal() {
        true => _ = write!(stdout, "\r{line}\x1b[K").and_then(|()| stdout.flush()),
        false => say(line),
    }
}
