//! Reports, against sums that are made straight from the rows.

use std::collections::BTreeMap;

use clap::ValueEnum;

use super::super::period::timestamp;
use super::*;

fn random_moment(random: &mut fastrand::Rng) -> Time {
    let range = random.choice([200, 3 * HOUR, 5 * DAY, 40 * DAY]).unwrap();
    let grain = random.choice([1, 60_000, DAY * 1000]).unwrap();
    let age = random.i64(0..range * 1000);
    from_unix_millis(MIDNIGHT * 1000 - age + age % grain)
}

fn random_row(random: &mut fastrand::Rng) -> Row {
    let mut name = |names: &[&str]| {
        random
            .choice(names)
            .filter(|it| !it.is_empty())
            .map(|it| Arc::from(*it))
    };
    let client = name(&["a", "b"]).unwrap();
    let purpose = name(&["", "review", "chat"]);
    let team = name(&["", "red", "blue"]);
    let user = name(&["", "ann", "bo"]);
    let model = name(&["m", "n"]).unwrap();
    let tags = [name(&["", "eu"]), name(&["", "prod"])];
    Row {
        purpose,
        team,
        user,
        tags: tags.into_iter().flatten().collect(),
        attempt_log: vec![attempt("a", &model, "success", None)],
        model: Some(model),
        ..row(random_moment(random), &client, random.u64(1..99))
    }
}

fn names_of(row: &Row, by: By) -> Vec<String> {
    let text = |name: &Option<Arc<str>>| name.as_deref().unwrap_or_default().to_owned();
    let time = timestamp(row.time.unix().as_millis() as i64).to_string();
    vec![match by {
        By::Tag if !row.tags.is_empty() => {
            return row.tags.iter().map(|it| it.to_string()).collect();
        }
        By::Tag => String::new(),
        By::Client => text(&row.client),
        By::Team => text(&row.team),
        By::User => text(&row.user),
        By::Purpose => text(&row.purpose),
        By::Provider => text(&row.provider),
        By::Model => format!("a/{}", text(&row.model)),
        By::Key => "a/k".into(),
        By::Hour => format!("{}:00Z", &time[..13]),
        By::Day => time[..10].into(),
        By::Month => time[..7].into(),
    }]
}

#[test]
fn any_grouping_of_any_period_equals_the_sums_of_its_rows() {
    let mut random = fastrand::Rng::with_seed(6);
    let rig = Fixture::new("forever");
    let now = at(0);
    let rows: Vec<_> = (0..600).map(|_| random_row(&mut random)).collect();
    // Each start indexes the rows before it, so the last batch stays in the backlog.
    for batch in rows.chunks(200) {
        rig.save(now, batch.to_vec());
    }
    let history = &rig.ledger.history;
    for _ in 0..300 {
        let mut ends = [random_moment(&mut random), random_moment(&mut random)];
        ends.sort();
        let [since, until] = ends.map(|end| (random.u8(..4) > 0).then_some(end));
        let period = Period { since, until };
        let columns = [(); 2].map(|()| *random.choice(By::value_variants()).unwrap());
        let both = format!("{},{}", columns[0].name(), columns[1].name());
        let grouping: Grouping = both.parse().or(columns[0].name().parse()).unwrap();

        let mut wanted = BTreeMap::<String, i64>::new();
        let mut total = 0;
        let is_within = |row: &&Row| {
            since.is_none_or(|it| row.time >= it) && until.is_none_or(|it| row.time < it)
        };
        for row in rows.iter().filter(is_within) {
            let mut groups = names_of(row, columns[0]);
            if let [_, second] = grouping.columns() {
                let pairs = groups.iter().flat_map(|first| {
                    names_of(row, *second)
                        .into_iter()
                        .map(move |it| format!("{first} {it}"))
                });
                groups = pairs.collect();
            }
            for group in groups {
                *wanted.entry(group).or_default() += row.used.input_tokens;
            }
            total += row.used.input_tokens;
        }
        let by: Vec<_> = grouping.columns().iter().map(|it| it.name()).collect();
        let found = BTreeMap::from_iter(inputs(history, &by.join(","), period, now));
        assert_eq!(found, wanted, "{by:?} {period}");
        let report = history.usage(&grouping, period, now).unwrap();
        assert_eq!(report.total.used.input_tokens, total);
    }
}

#[test]
fn a_caller_with_endless_users_and_tags_crowds_out_nobody() {
    let call = |client, user: String, tags: &[&str]| Row {
        purpose: Some(user.as_str().into()),
        user: Some(user.into()),
        tags: tags.iter().map(|tag| Arc::from(*tag)).collect(),
        ..row(at(0), client, 1)
    };
    let rig = Fixture::new("forever");
    let flood = (0..1500).map(|n| call("noisy", format!("u{n}"), &["prod", &format!("t{n}")]));
    rig.save(at(1), flood);
    rig.save(at(1), [call("quiet", "ann".into(), &["eu"])]);
    let history = rig.save(at(1), []);
    let sums = |by| BTreeMap::from_iter(inputs(history, by, Period::default(), at(1)));
    for by in ["user", "purpose"] {
        let sums = sums(by);
        assert_eq!((sums.len(), sums["ann"], sums["(other)"]), (1002, 1, 500));
    }
    let tags = sums("client,tag");
    assert_eq!(
        (tags["quiet eu"], tags["noisy prod"], tags["noisy (other)"]),
        (1, 1500, 501)
    );
}

#[test]
fn rows_are_indexed_before_they_are_deleted_and_their_ids_may_be_used_again() {
    let rig = Fixture::new("1d");
    rig.save(at(0), [row(at(0), "c", 1), row(at(0), "c", 2)]);
    assert_eq!(newest(rig.save(at(9 * DAY), [])), []);
    rig.save(at(9 * DAY), [row(at(9 * DAY), "c", 4)]);
    let history = rig.save(at(9 * DAY), []);
    let found = inputs(history, "client,model", Period::default(), at(9 * DAY));
    assert_eq!(found, [("c a/m".into(), 7)]);
}

#[test]
fn what_only_the_basic_totals_have_is_shown_as_unknown() {
    let rig = Fixture::new("1d");
    rig.save(at(DAY), [row(at(2 * HOUR), "c", 1), row(at(DAY), "c", 2)]);
    let history = rig.save(at(9 * DAY), []);
    assert_eq!(
        inputs(history, "client,model", since(at(HOUR)), at(9 * DAY)),
        [("c a/m".into(), 2), ("(unknown) (unknown)".into(), 1)]
    );
}

#[test]
fn a_name_with_the_separator_stays_in_its_dimension() {
    let rig = Fixture::new("1d");
    let odd = Row {
        purpose: Some("x\u{1f}y".into()),
        ..row(at(0), "c", 1)
    };
    let history = rig.save(at(0), [odd]);
    assert_eq!(
        inputs(history, "provider", Period::default(), at(0)),
        [("a".into(), 1)]
    );
}

#[test]
fn a_request_without_an_attempt_log_keeps_its_cost() {
    let rig = Fixture::new("1d");
    let bare = Row {
        attempt_log: Vec::new(),
        ..row(at(0), "c", 5)
    };
    let history = rig.save(at(0), [bare]);
    assert_eq!(
        inputs(history, "model", Period::default(), at(0)),
        [("a/m".into(), 5)]
    );
}

#[test]
fn periods_are_in_order_and_names_by_spend() {
    let rig = Fixture::new("forever");
    let history = rig.save(
        at(9),
        [
            row(at(-DAY - 1), "x", 1),
            row(at(-1), "y", 4),
            row(at(0), "x", 2),
        ],
    );
    let by = |by| format!("{:?}", inputs(history, by, since(Time::default()), at(9)));
    assert_eq!(by("client"), r#"[("y", 4), ("x", 3)]"#);
    assert_eq!(by("month"), r#"[("2026-02", 1), ("2026-03", 6)]"#);
    assert_eq!(
        by("day"),
        r#"[("2026-02-28", 1), ("2026-03-01", 4), ("2026-03-02", 2)]"#
    );
    assert!(by("hour").ends_with(r#"("2026-03-01T23:00Z", 4), ("2026-03-02T00:00Z", 2)]"#));
}

#[test]
fn tokens_count_for_the_provider_that_used_them() {
    let cut = attempt("a", "m", "transient", Some(used(10)));
    let attempt_log = vec![cut, attempt("b", "m", "success", Some(used(30)))];
    let rig = Fixture::new("1d");
    let history = rig.save(
        at(0),
        [Row {
            attempt_log,
            attempts: 2,
            ..row(at(0), "c", 40)
        }],
    );
    let rows = history
        .usage(&"model".parse().unwrap(), since(at(0)), at(0))
        .unwrap()
        .rows
        .into_iter();
    let rows: Vec<_> = rows
        .map(|it| {
            (
                it.names[0].clone().unwrap(),
                it.totals.requests,
                it.totals.used.input_tokens,
            )
        })
        .collect();
    assert_eq!(rows, [("b/m".into(), 1, 30), ("a/m".into(), 0, 10)]);
}

#[test]
fn callers_cannot_make_totals_without_end() {
    let job = |day, n| Row {
        purpose: Some(format!("job{n}").into()),
        ..row(at(day * DAY), "c", 1)
    };
    let rig = Fixture::new("forever");
    let history = rig.save(at(DAY), (0..1200).map(|n| job(0, n)).chain([job(1, 1200)]));
    let totals = inputs(history, "purpose", since(at(0)), at(DAY));
    assert_eq!((totals.len(), &totals[0]), (1002, &("(other)".into(), 200)));
}
