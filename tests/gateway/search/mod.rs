//! Questions to the ledger: finding requests, and totals for any period.

mod finding;
mod migration;
mod totals;

use serde_json::Value;

use crate::support::*;

/// `app` is in the team `red`, and `ci` in none. Only the model `priced` has a price.
const CLIENTS: &str = "
    teams.red = {}
    clients.app = { key = 'made-up-app', team = 'red' }
    clients.ci.key = 'made-up-ci'
    providers.a.models.priced.price = { input = 1000, output = 2000 }";

/// A gateway that has served four requests, and their ids from the oldest.
fn gateway_with_rows() -> (Provider, Gateway, [String; 4]) {
    let provider = Provider::choosing(Chat, |request| match request.json()["model"].as_str() {
        Some("refused") => Script::error(400, "The request is invalid"),
        _ => Script::answer(),
    });
    let gateway = Setup::new(&[&provider]).with(CLIENTS).start();
    let app = gateway.ask(Chat).key("made-up-app").model("a/priced");
    let ci = gateway.ask(Chat).key("made-up-ci");
    let calls = [
        app.clone()
            .field("user", "ann+1")
            .header("x-keyweir-tags", "prod,eu"),
        app.header("x-keyweir-tags", "prod")
            .header("x-keyweir-purpose", "=code review"),
        ci.clone().model("a/no-price"),
        ci.model("a/refused"),
    ];
    let ids = std::array::from_fn(|index| {
        let id = calls[index].send().header("x-request-id").to_owned();
        let count = || get(&gateway, "/api/requests").as_array().map(Vec::len);
        wait_for("the row", || count().filter(|rows| *rows > index));
        id
    });
    (provider, gateway, ids)
}

#[track_caller]
fn get(gateway: &Gateway, path: &str) -> Value {
    let reply = gateway.admin(path).send();
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.json()
}

fn run(setup: &Setup, command: &str) -> Result<String, String> {
    setup.command(&command.split(' ').collect::<Vec<_>>())
}

fn run_json(setup: &Setup, command: &str) -> Value {
    run(setup, &format!("{command} --json"))
        .unwrap()
        .parse()
        .unwrap()
}
