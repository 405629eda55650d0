//! A data folder of each released schema version opens, and a newer or a damaged one is left alone.
//!
//! `schema-N.sql` is a dump of the tables of that version, and `files/` is the rest of the folder.
//! They come from a gateway that served two requests for the client `ci` with the key `good`, had
//! the key `off` switched off, rotated a refresh token and listed a provider's models.

#[cfg(target_os = "linux")]
mod clock;
#[cfg(target_os = "linux")]
mod disk;
#[cfg(target_os = "linux")]
pub mod machine;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use regex_lite::{Captures, Regex};
use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use crate::support::*;

const FIRST: usize = 3;
/// From the first released version on.
const DUMPS: [&str; 1] = [include_str!("schema-3.sql")];
const LATEST: usize = FIRST + DUMPS.len() - 1;
const KEY: &str = "kw_j7mvTeyDH0zi3ycyzxI8p8ItIxi0wn2LaUaYb19O";
const REVOKED_KEY: &str = "kw_dlhlYjgXsrMNngzPeJywbbO9J6kAh0FUv0CwvwRy";
/// When the dumps were made, in Unix seconds.
const WRITTEN: i64 = 1_798_192_320;
const DAY: i64 = 24 * 3600;

/// The dump with its times moved by whole days, so that no count or row has lapsed.
fn as_of_today(dump: &str) -> String {
    let shift = (jiff::Timestamp::now().as_second() - WRITTEN).div_euclid(DAY) * DAY;
    let time = Regex::new(r"\b(\d{10})(\d{9}|\d{3}|)\b").unwrap();
    let moved = time.replace_all(dump, |found: &Captures| {
        match found[1].parse::<i64>().unwrap() {
            second if (second - WRITTEN).abs() < 40 * DAY => {
                format!("{}{}", second + shift, &found[2])
            }
            _ => found[0].to_owned(),
        }
    });
    moved.into_owned()
}

/// Makes the data folder, and gives its database.
fn restore(setup: &Setup, version: usize) -> Connection {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gateway/stored/files");
    for (name, bytes) in contents(&stored) {
        let file = setup.path("data").join(name.strip_prefix(&stored).unwrap());
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, bytes).unwrap();
    }
    let database = open(setup);
    database
        .execute_batch(&as_of_today(DUMPS[version - FIRST]))
        .unwrap();
    database.pragma_update(None, "journal_mode", "WAL").unwrap();
    database
}

fn open(setup: &Setup) -> Connection {
    Connection::open(setup.path("data/keyweir.db")).unwrap()
}

/// Every file but SQLite's index of its log, which holds no data and changes when it is read, and
/// the sockets of a running gateway.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => contents(&path),
        false => BTreeMap::from([(path.clone(), fs::read(path).unwrap())]),
    };
    paths
        .filter(|path| !path.ends_with("keyweir.db-shm") && !path.ends_with("run"))
        .flat_map(read)
        .collect()
}

/// The version, and what defines each table and index.
fn schema(setup: &Setup) -> (u32, String) {
    let query = "SELECT user_version, (SELECT group_concat(sql ORDER BY name) FROM sqlite_schema)
                 FROM pragma_user_version";
    open(setup)
        .query_row(query, [], |row| row.try_into())
        .unwrap()
}

#[test]
fn a_folder_of_each_version_opens_with_all_that_it_holds() {
    let fresh = Setup::new(&[&Provider::down(Chat)]);
    fresh.command(&["keys", "create", "first"]).unwrap();
    assert!(
        schema(&fresh).0 as usize <= LATEST + 1,
        "each released version needs a dump"
    );
    each(FIRST..=LATEST, |version| {
        let (provider, unreachable) = (Provider::healthy(Chat), Provider::down(Chat));
        let tokens = Provider::start(Chat, [Script::whole(200, r#"{"access_token":"made-up"}"#)]);
        let setup = Setup::new(&[&provider]).with(&format!(
            "[providers.a]
            keys = ['made-up-off', 'made-up-good']
            rotation = 'sequential'
            key_limits.rpmo = 3
            models.'*'.price = {{ input = 1000, output = 2000 }}
            [providers.listing]
            base_url = 'http://listing.invalid'
            proxy = 'http://{0}'
            [providers.sso]
            base_url = 'http://{0}'
            keys.oauth.token_url = 'http://{1}/token'
            keys.oauth.client_id = 'app'
            keys.oauth.refresh_token = 'made-up-first-token'",
            unreachable.address, tokens.address
        ));
        drop(restore(&setup, version));
        // Listing migrates nothing, so the gateway of that version could still start.
        let listed = setup.command(&["keys", "list", "--json"]).unwrap();
        assert_contains(&listed, r#""spent_usd": 0.05"#);
        assert_eq!(schema(&setup).0 as usize, version);
        let mut gateway = setup.start();
        let call = gateway.ask(Chat).key(KEY).model("a/m");

        call.send().assert_answered();
        assert_contains(&call.send().error(429), "rpmo");
        assert_eq!(provider.keys(), ["made-up-good"]);
        assert_contains(
            &tokens.request(0).body,
            "refresh_token=made-up-rotated-token",
        );
        let models = call.get("/v1/models");
        wait_for("the list", || {
            models
                .send()
                .body
                .contains("listing/listed-model")
                .then_some(())
        });

        gateway.ask(Chat).key(REVOKED_KEY).send().error(401);
        let keys = gateway.admin("/api/keys").send().json();
        assert_eq!(
            (&keys[0]["name"], &keys[0]["spent_usd"]),
            (&"ci".into(), &0.075.into())
        );
        assert_eq!(keys[1]["state"], "revoked");

        gateway.signal(Signal::SIGTERM);
        assert!(gateway.wait_for_exit().success());
        let rows = gateway.setup.command(&["usage", "export"]).unwrap();
        assert_eq!(
            rows.lines()
                .filter(|row| row.contains(r#""cost_usd":0.025"#))
                .count(),
            3
        );
        assert_eq!(schema(&gateway.setup), schema(&fresh));

        // The old key can join a team and be rotated, and keeps its spend.
        let setup = gateway.setup;
        setup.command(&["teams", "create", "lab"]).unwrap();
        setup
            .command(&["keys", "update", "ci", "--team", "lab"])
            .unwrap();
        setup
            .command(&["keys", "rotate", "ci", "--overlap", "1h"])
            .unwrap();
        let seen = setup.start().ask(Chat).key(KEY).get("/v1/me").send().json();
        assert_eq!(seen["team"]["name"], "lab");
        assert_eq!(seen["spent_usd"], 0.075);
    });
}

#[test]
fn an_older_folder_with_keys_stays_closed_without_its_database() {
    let provider = Provider::healthy(Chat);
    let setup = Setup::new(&[&provider]);
    restore(&setup, LATEST)
        .execute("UPDATE client_keys SET revoked = 1", [])
        .unwrap();
    let mut gateway = setup.start();
    gateway.signal(Signal::SIGTERM);
    gateway.wait_for_exit();
    fs::remove_file(gateway.setup.path("data/keyweir.db")).unwrap();
    gateway.setup.start().ask(Chat).send().error(401);
}

#[derive(Clone, Copy, Debug)]
enum Flaw {
    Newer,
    /// Its last changes are still in SQLite's log, as after a crash.
    NewerWithLog,
    Foreign,
    NoDatabase,
    CutShort,
    Overwritten,
}

impl Flaw {
    /// Makes such a folder, and gives what must be said of it.
    fn make(self, setup: &Setup) -> &'static str {
        let database = restore(setup, LATEST);
        let keeps_log = matches!(self, Self::NewerWithLog);
        database
            .set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keeps_log)
            .unwrap();
        if keeps_log || matches!(self, Self::Newer) {
            database.pragma_update(None, "user_version", 99).unwrap();
            return "written by a newer keyweir (schema 99";
        }
        drop(database);
        let file = setup.path("data/keyweir.db");
        let mut bytes = fs::read(&file).unwrap();
        match self {
            Self::Foreign => bytes[68..72].copy_from_slice(b"else"),
            Self::NoDatabase => bytes = b"Some notes that were saved under this name.".into(),
            Self::CutShort => bytes.truncate(5000),
            _ => bytes[4096..].fill(0xAB),
        }
        fs::write(file, bytes).unwrap();
        "is damaged or isn't keyweir's"
    }
}

#[test]
fn a_newer_or_damaged_folder_is_named_and_left_byte_for_byte() {
    use Flaw::*;
    let flaws = [
        Newer,
        NewerWithLog,
        Foreign,
        NoDatabase,
        CutShort,
        Overwritten,
    ];
    each(flaws, |flaw| {
        let provider = Provider::healthy(Chat);
        let setup = Setup::new(&[&provider]).with("clients.ops.key = 'made-up-key'");
        let words = flaw.make(&setup);
        let before = contents(&setup.path("data"));
        let commands = [
            &["keys", "list"][..],
            &["keys", "create", "new"],
            &["keys", "revoke", "ci"],
        ];
        for command in commands {
            assert_contains(&setup.command(command).unwrap_err(), words);
        }

        assert_contains(&setup.command(&["usage"]).unwrap_err(), words);
        let mut gateway = setup.start();
        assert_contains(&gateway.wait_for_log(words, 1), "keyweir.db");
        gateway
            .ask(Chat)
            .key("made-up-key")
            .send()
            .assert_answered();
        gateway.ask(Chat).key(KEY).send().error(503);
        gateway.signal(Signal::SIGTERM);
        gateway.wait_for_exit();
        let after = contents(&gateway.setup.path("data"));
        assert!(
            after == before,
            "{:?} became {:?}",
            before.keys(),
            after.keys()
        );
    });
}
