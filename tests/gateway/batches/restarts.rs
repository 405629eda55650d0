//! What a batch survives.

use std::fs::File;
use std::io::Write;

use nix::sys::signal::Signal;

use super::*;
use crate::stored::machine::Machine;

const LINES: usize = 60;
const ANSWERED: usize = 20;
const IN_FLIGHT: usize = 8;

/// A batch that has some lines answered, some in flight, and the rest to come.
fn half_done(change: impl FnOnce(Setup) -> Setup) -> (Provider, Gate, Gateway, String) {
    let (provider, gate) = echoing(ANSWERED);
    let setup = Setup::new(&[&provider]).with(&format!("batches.concurrency = {IN_FLIGHT}"));
    let gateway = change(setup).start();
    let client = Client::of(&gateway);
    let id = client.submit(&numbered(LINES));
    client.wait_for_answers(&id, ANSWERED as u64);
    provider.request(ANSWERED + IN_FLIGHT - 1);
    (provider, gate, gateway, id)
}

#[track_caller]
fn assert_finishes(gateway: &Gateway, id: &str) {
    let client = Client::of(gateway);
    let batch = client.wait_for_end(id, "completed");
    assert_echoed(&client.results(&batch)[0], LINES);
    assert_eq!(
        batch["usage"]["input_tokens"],
        LINES as u64 * Format::INPUT_TOKENS
    );
}

#[test]
fn after_a_crash_only_the_calls_in_flight_are_sent_again() {
    each([Signal::SIGKILL, Signal::SIGINT], |signal| {
        let (provider, gate, mut gateway, id) = half_done(|setup| setup);
        gateway.signal(signal);
        gateway.wait_for_exit();
        let is_output = |path: &std::path::PathBuf| {
            std::fs::read_to_string(path)
                .unwrap()
                .starts_with("{\"id\":\"batch_req_")
        };
        let output = stored(&gateway).into_iter().find(is_output).unwrap();
        let mut output = File::options().append(true).open(output).unwrap();
        output.write_all(b"{\"id\":\"batch_req_").unwrap();
        gate.open();
        assert_finishes(&gateway.setup.start(), &id);
        assert_eq!(provider.count(), LINES + IN_FLIGHT);
    });
}

#[test]
fn a_stop_waits_for_the_calls_in_flight_and_nothing_is_sent_twice() {
    let (provider, gate, mut gateway, id) = half_done(|setup| setup);
    gateway.signal(Signal::SIGTERM);
    gateway.wait_for_log("draining", 1);
    gate.open();
    assert!(gateway.wait_for_exit().success());
    assert!(provider.count() < LINES);
    assert_finishes(&gateway.setup.start(), &id);
    assert_eq!(provider.count(), LINES);
}

#[test]
fn in_an_upgrade_the_new_process_goes_on_once_the_old_ones_calls_have_ended() {
    let (provider, gate, mut gateway, id) = half_done(|setup| setup);
    let mut old = gateway.upgrade();
    // The new process has passed over the first batch by the time that it has run a later one.
    let client = Client::of(&gateway);
    client.wait_for_end(&client.submit(&line("later", "main")), "completed");
    assert_eq!(provider.count(), ANSWERED + IN_FLIGHT + 1);
    gate.open();
    assert_finishes(&gateway, &id);
    assert!(old.wait().success());
    assert_eq!(provider.count(), LINES + 1);
}

#[test]
fn a_full_disk_pauses_a_batch_and_loses_no_result() {
    let mut machine = None;
    let (provider, gate, gateway, id) = half_done(|setup| {
        let (made, setup) = Machine::under(setup);
        machine = Some(made);
        setup
    });
    let mut machine = machine.unwrap();
    machine.set_disk_full(true);
    assert_contains(
        &Client::of(&gateway).try_upload("x").error(503),
        "No space left",
    );
    gate.open();
    gateway.wait_for_log("batch paused", 1);
    assert_eq!(provider.count(), ANSWERED + IN_FLIGHT);
    machine.set_disk_full(false);
    assert_finishes(&gateway, &id);
    assert_eq!(provider.count(), LINES);
}
