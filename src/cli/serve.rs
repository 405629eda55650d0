//! `keyweir serve`.

use std::sync::Arc;
use std::thread;

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use super::sockets::Sockets;
use super::{Outcome, load, log, say};
use crate::admission::{Admission, SystemClock};
use crate::clients::Keys;
use crate::config::{Live, Source};
use crate::ledger::Ledger;
use crate::providers::{Background, Discovery, Upstream};
use crate::store;

pub fn serve(source: Source) -> Outcome {
    log::start(LevelFilter::INFO)?;
    let config = load(&source)?;
    let sockets = Sockets::bind(&config)?;
    // Each stream takes two descriptors, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let live = Arc::new(Live::new(source, config));
    let config = live.current();
    let clock = Arc::new(SystemClock::new());
    let admission = Admission::new(clock.clone());
    let keys = Keys::new(&config.server.data_dir, admission.clone());
    keys.configure(&config);
    keys.watch()?;
    let ledger = Ledger::new(&config.server.data_dir)?;
    let tables = vec![keys.table(), ledger.table(live.clone(), clock)];
    let _store = store::open(&config.server.data_dir, &admission, tables).inspect_err(|error| {
        tracing::warn!(
            "{error}. Until then no usage is saved, and a restart forgets counts and rests"
        )
    });
    admission.configure(&config);
    let upstream = Upstream::new(&config);
    live.on_reload({
        let admission = admission.clone();
        move |config| admission.configure(config)
    });
    live.on_reload({
        let keys = keys.clone();
        move |config| keys.configure(config)
    });
    live.watch()?;
    reload_on_hangup(live.clone())?;
    let background = Background::start(live.clone())?;
    Discovery::start(&live.current(), upstream.clone(), &background);
    let tokens = upstream.tokens().clone();
    background.run(move |config| tokens.clone().keep_fresh(config));

    say(format_args!("{sockets}\n{}", live.current()));
    sockets.serve(live, admission, keys, ledger, upstream.clone())?;
    background.finish(upstream.tokens().settle());
    Ok(())
}

fn reload_on_hangup(live: Arc<Live>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut hangups = runtime.block_on(async { signal(SignalKind::hangup()) })?;
    thread::Builder::new().name("reload".into()).spawn(move || {
        while runtime.block_on(hangups.recv()).is_some() {
            live.reload();
        }
    })?;
    Ok(())
}
