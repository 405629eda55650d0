//! Teams, the life of a key, and what a caller can see of its own terms.

mod crashes;
mod key_life;
mod reserving;
mod sharing;

use serde_json::{Value, json};

use crate::support::*;

/// Each answer costs $1.
fn priced(provider: &Provider) -> Setup {
    let output = 1e6 / Format::OUTPUT_TOKENS as f64;
    Setup::new(&[provider]).with(&format!(
        "providers.a.models.model-a.price = {{ input = 0, output = {output} }}"
    ))
}

/// It may cost $1.
fn ask(gateway: &Gateway, key: &str) -> Call {
    let call = gateway.ask(Chat).key(key);
    call.field("max_tokens", Format::OUTPUT_TOKENS)
}

/// Runs a command that is written with spaces between its arguments.
fn run(setup: &Setup, line: &str) -> Result<String, String> {
    let output = setup.command(&line.split(' ').collect::<Vec<_>>());
    output.map(|text| text.trim().to_owned())
}

/// The first of the `keys` or of the `teams`.
fn first(setup: &Setup, what: &str) -> Value {
    let list = run(setup, &format!("{what} list --json")).unwrap();
    serde_json::from_str::<Value>(&list).unwrap()[0].take()
}

fn me(gateway: &Gateway, key: &str) -> Reply {
    gateway.ask(Chat).key(key).get("/v1/me").send()
}

#[track_caller]
fn wait_for_status(gateway: &Gateway, key: &str, status: u16) {
    wait_for("a key's change", || {
        (me(gateway, key).status == status).then_some(())
    });
}

/// A change through the admin API.
fn act(gateway: &Gateway, path: &str, body: Value) -> Reply {
    let token = run(&gateway.setup, "admin-token").unwrap();
    gateway.act(path, body).key(&token).send()
}

/// The clients `ada` and `bob`, whose keys are their names, in a team with these terms.
fn team(terms: &str) -> String {
    format!(
        "teams.lab = {{ {terms} }}
        clients.ada = {{ key = 'ada', team = 'lab' }}
        clients.bob = {{ key = 'bob', team = 'lab' }}"
    )
}

/// A provider that holds every answer until the gate opens.
fn held() -> (Provider, Gate) {
    let gate = Gate::default();
    let script = Script::begun().wait(&gate).text(TAIL).done();
    (Provider::start(Chat, [script]), gate)
}

/// Makes a stream that waits say so, with a keep-alive.
const PINGS: &str = "timeouts.hold = '20ms'";
