//! Searches, page by page.

use super::*;

fn by_id(history: &LedgerReader, id: &str) -> Vec<String> {
    let mut search = Search::default();
    search.filters.id = Some(id.into());
    let rows = history.search(&search).unwrap().rows;
    rows.into_iter().map(|row| row.request_id).collect()
}

#[test]
fn a_request_is_found_by_its_id_whatever_that_says_of_its_time() {
    let ids = [
        new_request_id(at(-1)),
        new_request_id(at(-2 * DAY)),
        new_request_id(at(HOUR)),
        "req_f3a1c09b77de4410aa52e8c1".into(),
        "short".into(),
    ];
    let rig = Fixture::new("forever");
    let rows = ids.clone().map(|request_id| Row {
        request_id,
        ..row(at(0), "c", 1)
    });
    // First from the backlog, and then from the index.
    for rows in [rows.to_vec(), Vec::new()] {
        let history = rig.save(at(0), rows);
        for id in &ids {
            assert_eq!(by_id(history, &format!(" {id} ")), [&**id]);
        }
        assert!(by_id(history, &new_request_id(at(-1))).is_empty());
    }
}

#[test]
fn pages_have_each_match_once_though_many_share_a_millisecond() {
    let rig = Fixture::new("forever");
    let client = |n| if n % 2 == 0 { "even" } else { "odd" };
    let history = rig.save(at(9), (0..60).map(|n| row(at(n / 20), client(n), n as u64)));
    let until = Some(at(2));
    for (period, end) in [(Period::default(), 60), (Period { since: None, until }, 40)] {
        let mut search = Search {
            period,
            limit: 5,
            ..Search::default()
        };
        search.filters.client = Some("even".into());
        let mut found = Vec::new();
        loop {
            let page = history.search(&search).unwrap();
            assert_eq!(page.rows.len(), 5);
            found.extend(page.rows.iter().map(|row| row.used.input_tokens));
            let Some(next) = page.next else { break };
            search.before = Some(next.to_string().parse().unwrap());
        }
        assert_eq!(found, Vec::from_iter((0..end).filter(|n| n % 2 == 0).rev()));
    }
}
