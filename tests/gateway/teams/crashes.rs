//! Spend and the ledger agree, however the process ends.

use std::io::{self, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;

use nix::sys::signal::Signal;
use rusqlite::Connection;

use super::*;

fn query(setup: &Setup, sql: &str) -> f64 {
    let file = Connection::open(setup.path("data/keyweir.db")).unwrap();
    file.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn wait_for_notes(setup: &Setup, count: usize) {
    let saved = || query(setup, "SELECT count(*) FROM open_calls") == count as f64;
    wait_for("the notes of calls in flight", || saved().then_some(()));
}

/// Stops the gateway, and returns what `ada` has spent.
fn stop_and_compare(mut gateway: Gateway) -> f64 {
    gateway.signal(Signal::SIGTERM);
    gateway.wait_for_exit();
    let spent = |list, column: &str| {
        let entry = first(&gateway.setup, list);
        let name = entry["name"].as_str().unwrap();
        let sum = format!("SELECT total(cost_usd) FROM requests WHERE {column} = '{name}'");
        let spent = entry["spent_usd"].as_f64().unwrap();
        let in_rows = query(&gateway.setup, &sum);
        assert!(
            (spent - in_rows).abs() < 1e-6,
            "{name}: {spent}, and {in_rows} in rows"
        );
        spent
    };
    spent("teams", "team");
    spent("keys", "client")
}

#[test]
fn calls_that_a_kill_cut_off_get_rows_and_cost_what_the_clients_calls_usually_do() {
    let provider = Provider::start(Chat, [Script::answer(), Script::begun().stall()]);
    let gateway = priced(&provider).with(&team("budget.usd = 500")).start();
    // Each may cost $50.
    let call = ask(&gateway, "ada").field("max_tokens", 50 * Format::OUTPUT_TOKENS);
    call.send().assert_answered();
    let cut_off = call.header("x-keyweir-tags", "nightly");
    let _running = [(); 5].map(|()| cut_off.start());
    provider.request(5);
    let noted = "SELECT count(*) FROM open_calls WHERE call LIKE '%nightly%'";
    wait_for("the notes", || {
        (query(&gateway.setup, noted) == 5.0).then_some(())
    });

    let gateway = gateway.restart(Signal::SIGKILL);
    assert_eq!(me(&gateway, "ada").json()["spent_usd"], 6.0);
    let gateway = gateway.restart(Signal::SIGKILL);
    wait_for_notes(&gateway.setup, 0);
    let rows = "SELECT count(*) FROM requests
        WHERE status = 503 AND estimated AND model = 'model-a' AND tags LIKE '%nightly%'";
    assert_eq!(query(&gateway.setup, rows), 5.0);
    assert_eq!(stop_and_compare(gateway), 6.0);
}

#[test]
fn spend_and_rows_agree_after_kills_under_load() {
    let provider = Provider::healthy(Chat);
    let mut gateway = priced(&provider).with(&team("budget.usd = 1e6")).start();
    for _ in 0..4 {
        let rows = |gateway: &Gateway| query(&gateway.setup, "SELECT count(*) FROM requests");
        let before = rows(&gateway);
        let call = ask(&gateway, "ada");
        let request = [call.head().into_bytes(), call.bytes()].concat();
        let address = gateway.address;
        gateway = thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| send_until_killed(address, &request)));
            wait_for("more rows", || {
                (rows(&gateway) > before + 8.0).then_some(())
            });
            gateway.signal(Signal::SIGKILL);
            gateway.wait_for_exit();
            gateway.setup
        })
        .start();
    }
    assert!(stop_and_compare(gateway) >= 32.0);
}

fn send_until_killed(address: SocketAddr, request: &[u8]) -> io::Result<()> {
    let mut connection = BufReader::new(TcpStream::connect(address)?);
    connection.get_ref().set_read_timeout(Some(PATIENCE))?;
    loop {
        connection.get_mut().write_all(request)?;
        Head::read(&mut connection)?.read_body(&mut connection)?;
    }
}

#[test]
fn the_calls_of_a_draining_process_are_charged_once_whether_it_ends_or_is_killed() {
    each([true, false], |is_killed| {
        let gate = Gate::default();
        let slow = Script::begun().wait(&gate).text(TAIL).done();
        let provider = Provider::start(Chat, [slow, Script::answer()]);
        let mut gateway = priced(&provider).with(&team("budget.usd = 50")).start();
        let mut running = ask(&gateway, "ada").start();
        wait_for_notes(&gateway.setup, 1);
        let mut old = gateway.upgrade();
        if is_killed {
            old.signal(Signal::SIGKILL);
        } else {
            gate.open();
            running.finish().assert_answered();
        }
        drop(running);
        old.wait();
        ask(&gateway, "ada").send().assert_answered();
        wait_for_notes(&gateway.setup, 0);
        assert_eq!(stop_and_compare(gateway), 2.0);
    });
}
