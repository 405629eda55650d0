//! `keyweir demo`.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use tracing::level_filters::LevelFilter;

use super::serve::bind;
use super::{Outcome, log, say};
use crate::admission::{Admission, SystemClock};
use crate::clients::Keys;
use crate::config::{Live, Source};
use crate::demo::Demo;
use crate::ledger::Ledger;
use crate::providers::Upstream;
use crate::proxy::{self, Gateway};

/// Reads no file and no key, and stores nothing.
pub fn demo(listen: Option<String>) -> Outcome {
    log::start(LevelFilter::ERROR)?;
    let demo = Demo::new()?;
    let config = Source { listen, ..Source::default() }.load_toml(&demo.config()?)?;
    let bound = bind(config.server.listen)?;
    let address = bound.address;
    say(format_args!(
        r#"keyweir listening on http://{address}
{config}

This is a demo: both providers are SIMULATED, and no real model or key is used.
The main one has tight limits, a revoked key, and an outage every 30 seconds.
Simulated clients are sending bursts of requests. Try one of your own:

curl http://{address}/v1/chat/completions -H 'content-type: application/json' -d '{{"model":"demo","messages":[{{"role":"user","content":"Hello"}}]}}'
"#
    ));
    let admission = Admission::new(Arc::new(SystemClock::new()));
    admission.configure(&config);
    demo.start(address, admission.clone(), show)?;
    let keys = Keys::for_demo(admission.clone())?;
    let ledger = Ledger::new(&config.server.data_dir)?;
    let upstream = Upstream::new(&config);
    Ok(proxy::run(
        &Gateway::new(Arc::new(Live::fixed(config)), admission, keys, ledger, upstream),
        bound,
    )?)
}

/// On a terminal, each line replaces the last.
fn show(line: &str) {
    let mut stdout = std::io::stdout();
    match stdout.is_terminal() {
        true => _ = write!(stdout, "\r{line}\x1b[K").and_then(|()| stdout.flush()),
        false => say(line),
    }
}
