//! Totals by any names, through the admin API and `keyweir usage`.

use serde_json::{Value, json};

use super::{gateway_with_rows, get, run, run_json};
use crate::support::*;

/// The values of `fields` in each row.
fn columns(rows: &Value, fields: &[&str]) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| Value::from_iter(fields.iter().map(|field| row[field].clone())))
        .collect()
}

#[test]
fn the_api_and_the_command_agree_and_no_price_is_never_zero() {
    let (_provider, gateway, _) = gateway_with_rows();
    let cases = [
        ("team", json!([["red", 0.05], [null, null]])),
        ("user", json!([[null, 0.025], ["ann+1", 0.025]])),
        ("tag", json!([["prod", 0.05], ["eu", 0.025], [null, null]])),
        (
            "client,model",
            json!([
                ["app", "a/priced", 0.05],
                ["ci", "a/no-price", null],
                ["ci", "a/refused", 0.0]
            ]),
        ),
    ];
    each(cases, |(by, wanted)| {
        let rows = run_json(&gateway.setup, &format!("usage --by {by} --since 30d"));
        let fields: Vec<_> = by.split(',').chain(["cost_usd"]).collect();
        assert_eq!(columns(&rows, &fields), wanted);
        assert_eq!(
            get(&gateway, &format!("/api/usage?by={by}&since=30d")),
            rows
        );
        let report = get(&gateway, &format!("/api/report?by={by}&since=30d"));
        let total = columns(
            &json!([report["total"]]),
            &["requests", "cost_usd", "unpriced"],
        );
        assert_eq!(total, json!([[4, 0.05, 1]]));
        assert_eq!(
            (&report["rows"], &report["missing_ledgers"]),
            (&rows, &Value::Null)
        );
    });

    let table = run(&gateway.setup, "usage --by model --until 2500-01").unwrap();
    let line = |name| table.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(line("a/no-price").ends_with(" unpriced"), "{table}");
    assert_contains(
        &table,
        "from the first request until 2500-01-01 00:00:00 UTC",
    );
    assert_contains(
        &run(&gateway.setup, "requests --model no-price").unwrap(),
        "unpriced",
    );
    assert_contains(
        &gateway.admin("/metrics").send().body,
        r#"keyweir_unpriced_calls_total{client="ci",model="no-price",provider="a"} 1"#,
    );

    let csv = run(&gateway.setup, "usage --by team,purpose --csv").unwrap();
    assert!(
        csv.starts_with("team,purpose,requests,errors,unpriced,"),
        "{csv}"
    );
    assert_contains(&csv, "\nred,'=code review,1,0,0,11,0,0,7,0,0.025\n");
    let download = gateway
        .admin("/api/usage?by=team,purpose&format=csv")
        .send();
    assert_eq!(download.body, csv);

    for (by, problem) in [
        ("day,month", "unit of time"),
        ("client,client", "two different"),
        ("client,model,key", "at most two"),
        ("clinet", "use one of"),
    ] {
        assert_contains(
            &run(&gateway.setup, &format!("usage --by {by}")).unwrap_err(),
            problem,
        );
    }
}
