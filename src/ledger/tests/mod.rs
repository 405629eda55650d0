mod search;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;

use super::period::{DAY, HOUR, from_unix_millis};
use super::queue::MOST_WAITING;
use super::*;
use crate::config::{Config, Live, Price};
use crate::limits::{Clock, Time};
use crate::store;
use crate::wire::Usage;

/// 2026-03-02T00:00:00Z.
const MIDNIGHT: i64 = 1_772_409_600;
const PRICE: Price = Price::flat(3.0, 15.0);

fn at(seconds: i64) -> Time {
    from_unix_millis((MIDNIGHT + seconds) * 1000)
}

struct ManualClock(Mutex<Time>);

impl Clock for ManualClock {
    fn now(&self) -> Time {
        *self.0.lock()
    }
}

struct Fixture {
    folder: TempDir,
    ledger: Arc<Ledger>,
    clock: Arc<ManualClock>,
    config: Arc<Live>,
}

impl Fixture {
    fn new(retention: &str) -> Self {
        let config = format!("providers.groq.keys = 'made-up'\nledger.retention = '{retention}'");
        let config = Arc::new(Live::fixed(Config::from_toml(&config).unwrap()));
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::new(folder.path()).unwrap();
        Self {
            folder,
            ledger,
            clock: Arc::new(ManualClock(Mutex::default())),
            config,
        }
    }

    /// Runs a store at that time, for as long as it takes to save `rows`.
    fn save(&self, now: Time, rows: impl IntoIterator<Item = Row>) -> &LedgerReader {
        *self.clock.0.lock() = now;
        let table = self.ledger.table(self.config.clone(), self.clock.clone());
        let _store = store::open(self.folder.path(), vec![table]).unwrap();
        rows.into_iter().for_each(|row| self.ledger.record(row));
        &self.ledger.history
    }

    fn export(&self, format: ExportFormat) -> String {
        let mut out = Vec::new();
        self.ledger
            .history
            .export(format, Period::default(), &mut out)
            .unwrap();
        String::from_utf8(out).unwrap()
    }
}

fn attempt(provider: &str, model: &str, verdict: &'static str, used: Option<Used>) -> AttemptRow {
    let provider = provider.into();
    let model = model.into();
    let key = "k".into();
    AttemptRow {
        provider,
        model,
        key,
        verdict: verdict.into(),
        started_ms: 1,
        duration_ms: 2,
        used,
        ..AttemptRow::default()
    }
}

fn used(input: u64) -> Used {
    Used::new(
        Usage {
            input,
            ..Usage::default()
        },
        Some(&PRICE),
    )
}

fn row(time: Time, client: &str, input: u64) -> Row {
    Row {
        time,
        client: Some(client.into()),
        provider: Some("a".into()),
        model: Some("m".into()),
        key: Some("k".into()),
        status: 200,
        used: used(input),
        attempt_log: vec![attempt("a", "m", "success", None)],
        ..Row::default()
    }
}

fn since(since: Time) -> Period {
    Period {
        since: Some(since),
        until: None,
    }
}

/// Each row's names, joined by a space, and its input tokens.
fn inputs(history: &LedgerReader, by: &str, period: Period, now: Time) -> Vec<(String, i64)> {
    let report = history.usage(&by.parse().unwrap(), period, now).unwrap();
    let rows = report.rows.into_iter().map(|row| {
        let names: Vec<_> = row
            .names
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect();
        (names.join(" "), row.totals.used.input_tokens)
    });
    rows.collect()
}

fn newest(history: &LedgerReader) -> Vec<Row> {
    let search = Search {
        limit: 9,
        ..Search::default()
    };
    history.search(&search).unwrap().rows
}

#[test]
fn each_token_is_priced_once() {
    let usage = Usage {
        input: 1000,
        cached: 600,
        cache_write: 100,
        output: 50,
        reasoning: 40,
        ..Usage::NONE
    };
    let with_cache = Price {
        cache_read: Some(0.25),
        cache_write: Some(4.0),
        ..PRICE
    };
    assert_eq!(
        with_cache.cost(usage),
        (900.0 + 150.0 + 400.0 + 750.0) / 1e6
    );
    assert_eq!(PRICE.cost(usage), (3000.0 + 750.0) / 1e6);
}

#[test]
fn a_row_comes_back_as_it_went_in() {
    let usage = Usage {
        input: 9,
        cached: 4,
        cache_write: 3,
        output: 2,
        reasoning: 1,
        ..Usage::NONE
    };
    let name = |text: &str| Some(text.into());
    let row = Row {
        request_id: "req_1".into(),
        purpose: name("it's \"中\"); --"),
        route: name("r"),
        model: name("m"),
        key: name("k"),
        attempts: 5,
        used: Used::new(usage, Some(&PRICE)),
        estimated: true,
        queued_ms: 6,
        first_token_ms: Some(7),
        duration_ms: 8,
        error: Some("e".into()),
        team: name("t"),
        user: name("u"),
        tags: vec!["a".into(), "b".into()],
        served_model: name("m-2"),
        provider_request_id: name("p"),
        waited_for: vec![WaitRow {
            limit: "rpm".into(),
            scope: "client c".into(),
            started_ms: 1,
            duration_ms: 2,
        }],
        cost_source: Some("config".into()),
        ..row(at(0), "c", 0)
    };
    let rig = Fixture::new("1d");
    let recent = rig.save(
        at(1),
        [
            Row {
                time: at(-1),
                ..Row::default()
            },
            row.clone(),
        ],
    );
    assert_eq!(newest(recent)[0], row);
}

#[test]
fn old_rows_go_and_their_totals_stay() {
    let rig = Fixture::new("2d");
    rig.save(at(0), [row(at(-DAY), "c", 1), row(at(0), "c", 2)]);
    let history = rig.save(at(DAY + 1), []);
    assert_eq!(
        newest(history).iter().map(|it| it.time).collect::<Vec<_>>(),
        [at(0)]
    );
    assert_eq!(
        inputs(history, "client", since(at(-DAY)), at(DAY + 1)),
        [("c".into(), 3)]
    );
}

#[test]
fn a_row_that_a_wrong_clock_dated_lasts_as_long_as_its_neighbours() {
    let rig = Fixture::new("2d");
    let times = [at(0), at(-365 * DAY), at(365 * DAY), at(1)];
    rig.save(at(1), times.map(|time| row(time, "c", 1)));
    let history = rig.save(at(DAY), []);
    assert!(
        newest(history)
            .iter()
            .map(|it| it.time)
            .eq(times.into_iter().rev())
    );
    assert_eq!(
        inputs(history, "client", since(at(0)), at(DAY)),
        [("c".into(), 2)]
    );
    assert_eq!(
        inputs(history, "client", since(Time::default()), at(DAY)),
        [("c".into(), 4)]
    );
    assert_eq!(newest(rig.save(at(3 * DAY), [])).len(), 1);
}

#[test]
fn an_absurd_count_stops_no_batch() {
    let rig = Fixture::new("1d");
    rig.save(at(0), [row(at(0), "c", u64::MAX)]);
    assert_eq!(
        newest(rig.save(at(0), [row(at(0), "c", u64::MAX)])).len(),
        2
    );
}

#[test]
fn a_series_has_every_step_and_close_percentiles() {
    let rig = Fixture::new("1d");
    let timed = |ms: u32| Row {
        duration_ms: ms * 10,
        ..row(at(-7), "c", 1)
    };
    rig.save(at(0), (1..=50).map(timed));
    let failed = Row {
        status: 502,
        duration_ms: 90_000,
        ..row(at(-6), "c", 0)
    };
    let history = rig.save(at(0), (51..=100).map(timed).chain([failed]));

    let points = history
        .series(at(-15), Duration::from_secs(5), at(0))
        .unwrap();
    let counts: Vec<_> = points
        .iter()
        .map(|it| (it.totals.requests, it.totals.errors))
        .collect();
    assert_eq!(counts, [(0, 0), (101, 1), (0, 0), (0, 0)]);
    let found = points[1].duration_ms.unwrap();
    for (found, real) in [(found.p50, 500), (found.p95, 950), (found.p99, 990)] {
        assert!(found.abs_diff(real) * 20 <= real, "{found} for {real}");
    }
    for (since, step) in [(-DAY, 0), (-9 * DAY, 7), (-MIDNIGHT, 1), (-9, u64::MAX)] {
        let points = history
            .series(at(since), Duration::from_secs(step), at(0))
            .unwrap();
        assert!(points.len() <= 1502);
        assert_eq!(points.iter().map(|it| it.totals.requests).sum::<i64>(), 101);
    }
}

#[test]
fn an_export_has_each_row_once_though_many_share_a_millisecond() {
    let rig = Fixture::new("1d");
    rig.save(at(0), (0..4500).map(|n| row(at(0), "c", n)));
    let input = |line: &str| line.parse::<serde_json::Value>().unwrap()["input_tokens"].as_u64();
    assert!(
        rig.export(ExportFormat::Jsonl)
            .lines()
            .map(input)
            .eq((0..4500).map(Some))
    );
}

#[test]
fn no_cell_becomes_a_formula() {
    let cases = [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t-2", "\t'-2"),
        ("a;+1", "a;'+1"),
        ("a,\"b\"\n=c", "\"a,\"\"b\"\"\n'=c\""),
        ("gpt-4", "gpt-4"),
    ];
    let rig = Fixture::new("1d");
    rig.save(at(0), cases.map(|(client, _)| row(at(0), client, 1)));
    let csv = rig.export(ExportFormat::Csv);
    for (_, cell) in cases {
        let line =
            format!("\n2026-03-02T00:00:00.000Z,,{cell},,,a,m,k,200,0,1,0,0,0,0,0.000003,false,");
        assert!(csv.contains(&line), "{cell:?} in {csv}");
    }
}

#[test]
fn since_is_an_age_a_date_or_a_time() {
    let cases = [
        ("90m", -5400),
        (" 7D ", -7 * DAY),
        ("2w", -14 * DAY),
        ("2026-03", -DAY),
        ("2026-03-02", 0),
        ("2026-03-02 01:00", HOUR),
        ("2026-03-02T01:00:00+02:00", -HOUR),
        ("99999w", -MIDNIGHT),
        ("1900-01-01", -MIDNIGHT),
    ];
    for (text, seconds) in cases {
        assert_eq!(parse_time(text, at(0)), Ok(at(seconds)), "{text}");
    }
    for text in ["", "7", "-1d", "nand", "soon", "2026-02-30"] {
        assert!(parse_time(text, at(0)).is_err(), "{text}");
    }
}

#[test]
fn callers_cannot_make_labels_without_end() {
    let ledger = Fixture::new("1d").ledger;
    let record = |client: &str, model: &str, verdict| {
        let attempt_log = vec![attempt("a", model, verdict, None)];
        ledger.record(Row {
            attempt_log,
            ..row(at(0), client, 1)
        });
    };
    (0..300).for_each(|n| record("c", &format!("typo{n}"), "no_such_model"));
    (0..3000).for_each(|n| record(&format!("c{n}"), &format!("m{n}"), "success"));
    let text = ledger.metrics();
    assert!(!text.contains("typo") && text.contains("\"m199\"") && !text.contains("\"m200\""));
    let series = || {
        text.lines()
            .filter(|line| line.starts_with("keyweir_requests_total"))
    };
    assert_eq!(series().count(), 2001);
    let counts = series().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u32>().unwrap());
    assert_eq!(counts.sum::<u32>(), 3300);
}

#[test]
fn rows_that_cannot_wait_are_dropped_and_counted() {
    let rig = Fixture::new("1d");
    let _unserved = rig.ledger.table(rig.config.clone(), rig.clock.clone());
    (0..MOST_WAITING + 3).for_each(|_| rig.ledger.record(Row::default()));
    assert_eq!(rig.ledger.health().dropped, 3);
}

#[test]
fn a_file_that_is_taken_away_is_reported_and_the_rows_wait() {
    let rig = Fixture::new("1d");
    let table = rig.ledger.table(rig.config.clone(), rig.clock.clone());
    let store = store::open(rig.folder.path(), vec![table]).unwrap();
    let [file, aside] = ["keyweir.db", "aside"].map(|name| rig.folder.path().join(name));
    std::fs::rename(&file, &aside).unwrap();
    rig.ledger.record(row(at(0), "c", 1));
    store.flusher().flush();
    assert!(
        rig.ledger
            .health()
            .error
            .unwrap()
            .contains("deleted or replaced")
    );
    std::fs::rename(&aside, &file).unwrap();
    store.flusher().flush();
    assert_eq!(
        (rig.ledger.health().error, newest(&rig.ledger.history).len()),
        (None, 1)
    );
}
