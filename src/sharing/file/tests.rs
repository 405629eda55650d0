use std::fs;
use std::path::Path;

use rusqlite::Connection;

use super::FileCoordinator;
use crate::classify::{Unit, Verdict};
use crate::clients::Keys;
use crate::routing::tests::{Rig, provider, quota, secs};
use crate::sharing::Limiters;
use crate::store::{self, FILE_NAME, Store, StoreError};

fn open(folder: &Path, rig: &Rig) -> Result<Store, StoreError> {
    let limiters = Limiters {
        admission: rig.admission.clone(),
        keys: Keys::new(folder, rig.admission.clone()),
    };
    store::open(
        folder,
        FileCoordinator::new(limiters).tables(crate::ledger::Ledger::new(folder).unwrap()),
    )
}

fn start(folder: &Path, config: &str) -> (Rig, Store) {
    let rig = Rig::unconfigured(config);
    let store = open(folder, &rig).unwrap();
    rig.admission.configure(&rig.config);
    (rig, store)
}

fn refusal(folder: &Path) -> String {
    let before = fs::read(folder.join(FILE_NAME)).ok();
    let error = open(folder, &Rig::new(&provider("a", 1, "")))
        .err()
        .unwrap();
    assert!(
        before == fs::read(folder.join(FILE_NAME)).ok(),
        "the file was changed"
    );
    error.to_string()
}

#[test]
fn counts_cooldowns_and_learned_limits_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let config = provider("day", 1, "key_limits = { rpd = 2 }")
        + &provider("bad", 1, "")
        + &provider("told", 1, "");
    let (rig, store) = start(folder.path(), &config);
    rig.serve("day/m");
    rig.request("bad/m").go().fail(Verdict::BadKey);
    rig.request("told/m")
        .go()
        .hear(quota(Unit::Requests, 100, 1, 3000))
        .succeed();
    drop(store);
    let saved = fs::read(folder.path().join(FILE_NAME)).unwrap();
    assert!(!String::from_utf8_lossy(&saved).contains("secret"));

    let (rig, _store) = start(folder.path(), &config);
    rig.serve("day/m");
    assert!(
        rig.request("day/m")
            .refused()
            .message
            .contains("2 requests per day")
    );
    assert_eq!(rig.request("bad/m").refused().status(), 502);
    rig.serve("told/m");
    assert!(rig.request("told/m").refused().message.contains("headers"));
}

#[test]
fn a_cooldown_that_ended_stays_ended() {
    let folder = tempfile::tempdir().unwrap();
    let config = provider("a", 1, "");
    let (rig, store) = start(folder.path(), &config);
    rig.request("a/m").go().fail(Verdict::BadKey);
    drop(store);
    let (rig, store) = start(folder.path(), &config);
    rig.pass(secs(10));
    rig.serve("a/m");
    drop(store);
    start(folder.path(), &config).0.serve("a/m");
}

#[test]
fn a_provider_added_by_a_reload_finds_its_counts() {
    let folder = tempfile::tempdir().unwrap();
    let config = provider("a", 1, "limits = { rpmo = 1 }");
    let (rig, store) = start(folder.path(), &config);
    rig.serve("a/m");
    drop(store);
    let (mut rig, _store) = start(folder.path(), &provider("b", 1, ""));
    rig.reload(&config);
    assert_eq!(rig.request("a/m").refused().status(), 429);
}

#[test]
fn a_newer_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    drop(start(folder.path(), &provider("a", 1, "")));
    Connection::open(folder.path().join(FILE_NAME))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert!(refusal(folder.path()).contains("newer keyweir (schema 99"));
}

#[test]
fn a_damaged_or_foreign_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(FILE_NAME);
    Connection::open(&path)
        .unwrap()
        .execute_batch("CREATE TABLE other (x)")
        .unwrap();
    assert!(refusal(folder.path()).contains("another program's"));

    fs::remove_file(&path).unwrap();
    drop(start(folder.path(), &provider("a", 1, "")));
    let whole = fs::read(&path).unwrap();
    let mut scribbled = whole.clone();
    scribbled[4096..].fill(0xAB);
    for damaged in [
        &scribbled,
        &whole[..5000],
        b"not a database, but long enough to tell",
    ] {
        fs::write(&path, damaged).unwrap();
        let message = refusal(folder.path());
        assert!(
            message.contains("damaged") && message.contains(FILE_NAME),
            "{message}"
        );
    }
}

#[test]
fn a_folder_that_cannot_be_made_names_the_setting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(refusal(&file.path().join("data")).contains("`data_dir`"));
}

#[test]
fn gateways_that_share_a_folder_keep_it_whole() {
    let folder = tempfile::tempdir().unwrap();
    let config = |n| provider(&format!("p{n}"), 1, "limits = { rpd = 1 }");
    std::thread::scope(|threads| {
        for n in 0..4 {
            let folder = folder.path();
            threads.spawn(move || start(folder, &config(n)).0.serve(&format!("p{n}/m")));
        }
    });
    let (rig, _store) = start(folder.path(), &(0..4).map(config).collect::<String>());
    for n in 0..4 {
        assert_eq!(rig.request(&format!("p{n}/m")).refused().status(), 429);
    }
}

#[test]
fn made_up_names_do_not_push_out_a_real_models_counts_at_a_restart() {
    let config = provider("a", 1, "models.'*'.limits = { rpd = 1 }");
    let folder = tempfile::tempdir().unwrap();
    let (rig, store) = start(folder.path(), &config);
    rig.serve("a/real");
    store.flusher().flush();
    (0..600).for_each(|n| {
        _ = rig
            .request(&format!("a/typo{n}"))
            .go()
            .fail(Verdict::NoSuchModel)
    });
    store.flusher().flush();
    (600..900).for_each(|n| {
        _ = rig
            .request(&format!("a/typo{n}"))
            .go()
            .fail(Verdict::NoSuchModel)
    });
    drop(store);
    let (rig, _store) = start(folder.path(), &config);
    assert!(rig.request("a/real").refused().message.contains("per day"));
}
