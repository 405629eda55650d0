//! A ledger of schema 3 answers before, during and after its migration.

use nix::sys::signal::Signal;
use rusqlite::Connection;

use super::run_json;
use crate::support::*;

/// As a gateway of schema 3 writes a row and one of its sums.
const OLD_WRITE: &str = "
    INSERT INTO requests (time, request_id, client, purpose, route, provider, model, key, status,
        attempts, input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
        cost_usd, estimated, queued_ms, first_token_ms, duration_ms, error, attempt_log)
    VALUES (1798192400000, 'req_77de4410aa52e8c1f3a1c09b', 'late', NULL, 'a/m', 'a', 'm', 'k', 200,
        1, 1, 0, 0, 1, 0, 0.5, 0, 0, NULL, 1, NULL, '[]');
    INSERT INTO totals VALUES (86400, 'client', 1798156800, 'late', 1, 0, 0, 1, 0, 0, 1, 0, 0.5)";

#[test]
fn totals_and_random_ids_are_there_at_each_step() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]).with("ledger.retention = 'forever'");
    std::fs::create_dir(setup.path("data")).unwrap();
    let old = Connection::open(setup.path("data/keyweir.db")).unwrap();
    old.execute_batch(include_str!("../stored/schema-3.sql"))
        .unwrap();
    old.pragma_update(None, "journal_mode", "WAL").unwrap();
    let number = |query| {
        old.query_row(query, [], |row| row.get::<_, i64>(0))
            .unwrap()
    };
    let first_id = "SELECT request_id FROM requests";
    let first_id: String = old.query_row(first_id, [], |row| row.get(0)).unwrap();

    let check = |setup: &Setup| {
        for by in ["client", "client,model", "client,team"] {
            let rows = run_json(setup, &format!("usage --by {by}"));
            let ci = rows
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["client"] == "ci");
            assert_eq!(ci.unwrap()["cost_usd"], 0.05, "{by}: {rows}");
        }
        let found = run_json(setup, &format!("requests --id {first_id}"));
        assert_eq!(found[0]["client"], "ci");
        assert_contains(&setup.command(&["usage", "export"]).unwrap(), &first_id);
    };
    check(&setup);
    assert_eq!(number("PRAGMA user_version"), 3, "reading must not migrate");

    let mut gateway = setup.start();
    wait_for("the index", || {
        (number("SELECT count(*) FROM request_ids") > 0).then_some(())
    });
    old.execute_batch(OLD_WRITE).unwrap();
    gateway.signal(Signal::SIGTERM);
    assert!(gateway.wait_for_exit().success());
    check(&gateway.setup);
    let late = run_json(&gateway.setup, "requests --id req_77de4410aa52e8c1f3a1c09b");
    assert_eq!(late[0]["client"], "late");
    assert_eq!(
        run_json(&gateway.setup, "usage --by client,key")[0]["client"],
        "late"
    );
    let finding: String = old
        .query_row("PRAGMA integrity_check", [], |row| row.get(0))
        .unwrap();
    assert_eq!(finding, "ok");
}
