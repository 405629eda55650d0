//! The harness: the real binary, scripted providers, and a plain HTTP client.
//!
//! ```text
//! let provider = Provider::start(Chat, [Script::error(503, "busy"), Script::answer()]);
//! let gateway = Setup::new(&[&provider]).with("timeouts.idle = '1s'").start();
//! gateway.ask(Anthropic).streamed().send().assert_answered();
//! ```
//!
//! Tests wait for events, never for a length of time.

mod answer;
mod client;
mod format;
mod gateway;
mod http;
mod provider;
mod script;

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

pub use answer::Answer;
pub use client::{Call, Connection, Reply};
pub use format::Format::{self, Anthropic, Chat};
pub use gateway::{ANY_PORTS, Gateway, Setup};
pub use http::{Head, chunk, read_chunk};
pub use provider::{Provider, Request, is_closed};
pub use script::{ANSWER, Gate, HEAD, Script, TAIL};

/// How long anything may take before a test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Waits until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `test` on all cases at once, each on a thread whose name tells which one failed.
pub fn each<T: std::fmt::Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    test: impl Fn(T) + Sync,
) {
    let parent = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for case in cases {
            let named = thread::Builder::new().name(format!("{parent} {case:?}"));
            named.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

pub fn each_format(test: impl Fn(Format) + Sync) {
    each(Format::ALL, test);
}

/// Runs `test` with each client format and each provider format, in that order.
pub fn each_pair(test: impl Fn(Format, Format) + Sync) {
    let pairs = Format::ALL.map(|client| Format::ALL.map(|provider| (client, provider)));
    each(pairs.into_iter().flatten(), |(client, provider)| {
        test(client, provider)
    });
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}

/// Makes `ca.pem`, and `cert.pem` and `cert.key` for 127.0.0.1.
pub fn make_certificates(folder: &Path) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    for rest in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout cert.key -out cert.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let mut openssl = Command::new("openssl");
        openssl
            .args(new.split(' '))
            .args(rest.split_whitespace())
            .current_dir(folder);
        let made = openssl.output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
}
