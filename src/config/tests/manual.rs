//! The manual and the example say what the loader does.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::*;
use crate::config::schema::*;
use crate::wire::Quirks;

const MANUAL: &str = include_str!("../../../docs/configuration.md");
const EXAMPLE: &str = include_str!("../../../conf/keyweir.example.toml");

#[test]
fn the_example_and_every_sample_load() {
    let pages = [
        MANUAL,
        include_str!("../../../docs/providers.md"),
        include_str!("../../../docs/routes.md"),
        include_str!("../../../docs/credentials.md"),
    ];
    let blocks = pages
        .iter()
        .flat_map(|page| page.split("```toml\n").skip(1));
    let samples: Vec<_> = blocks
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert!(!samples.is_empty());
    for sample in samples.into_iter().chain([EXAMPLE]) {
        let names = sample
            .split("\"env:")
            .skip(1)
            .map(|rest| rest.split('"').next().unwrap());
        let env = names
            .map(|name| (name.to_owned(), name.to_lowercase()))
            .collect();
        let loaded = Source {
            env,
            ..Source::default()
        }
        .load_toml(sample);
        assert_eq!(
            loaded
                .map(|config| config.warnings)
                .map_err(|e| e.to_string()),
            Ok(vec![])
        );
    }
}

/// A table's keys, as the error for an unknown one lists them.
fn keys<T: DeserializeOwned>() -> Vec<String> {
    let problem = reader::read::<T>(&json!({ "?": 0 })).err().unwrap();
    let (_, list) = problem.message.split_once("use one of: ").unwrap();
    list.split(", ").map(str::to_owned).collect()
}

/// A table of the manual.
struct Listing {
    /// Its first heading, such as `[server]` or `Route`.
    title: &'static str,
    has_defaults: bool,
    /// The first two cells of each row.
    rows: Vec<(&'static str, &'static str)>,
}

fn listings() -> Vec<Listing> {
    let cells = |line: &'static str| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        (cells.next().unwrap(), cells.next().unwrap())
    };
    let tables = MANUAL
        .split("\n\n")
        .filter(|paragraph| paragraph.starts_with('|'));
    let read = |table: &'static str| {
        let (title, second) = cells(table);
        let rows = table.lines().skip(2).map(cells).collect();
        Listing {
            title: title.trim_matches('`'),
            has_defaults: second == "Default",
            rows,
        }
    };
    tables.map(read).collect()
}

/// The items of a cell that holds nothing but code, such as "`a`, `b`".
fn literals(cell: &str) -> Option<Vec<&str>> {
    let items = cell
        .split(", ")
        .map(|item| item.strip_prefix('`')?.strip_suffix('`'));
    items
        .map(|item| item.filter(|code| !code.contains('`')))
        .collect()
}

#[test]
fn each_table_of_the_manual_has_the_keys_that_the_loader_takes() {
    let tables = [
        ("[server]", keys::<ServerFile>()),
        ("[timeouts]", keys::<Timeouts>()),
        ("[providers.NAME]", keys::<ProviderFile>()),
        ("Key", keys::<KeyFile>()),
        ("Limit", keys::<Limits>()),
        ("[providers.NAME.models.\"PATTERN\"]", keys::<ModelFile>()),
        ("discovery", keys::<DiscoveryPolicy>()),
        ("quirks", keys::<Quirks>()),
        ("quirks.rules.NAME", keys::<crate::wire::Rule>()),
        ("health", keys::<Health>()),
        ("Rule", keys::<ErrorRule>()),
        ("limit_headers", keys::<LimitHeaders>()),
        ("[catalog]", keys::<CatalogFile>()),
        ("Route", keys::<RouteFile>()),
        ("[clients.NAME]", keys::<ClientFile>()),
        ("[ledger]", keys::<LedgerFile>()),
        ("[capture]", keys::<CaptureFile>()),
        ("[fleet]", keys::<FleetFile>()),
        ("[telemetry]", keys::<TelemetryFile>()),
        ("[alerts]", keys::<AlertsFile>()),
    ];
    let listings = listings();
    for (title, mut taken) in tables {
        let rows = &listings
            .iter()
            .find(|it| it.title == title)
            .expect(title)
            .rows;
        let mut listed: Vec<_> = rows
            .iter()
            .flat_map(|row| literals(row.0).unwrap())
            .collect();
        listed.sort_unstable();
        taken.sort_unstable();
        assert_eq!(listed, taken, "in {title}");
    }
    assert_eq!(keys::<Limits>(), Limits::NAMES);
}

#[test]
fn the_manual_names_every_section_and_the_keys_of_small_tables() {
    let tables = [
        keys::<TlsFile>(),
        keys::<EndpointFile>(),
        keys::<AccountFile>(),
        keys::<Price>(),
        keys::<TargetFile>(),
        keys::<Budget>(),
    ];
    let names = tables.iter().flatten().map(|name| format!("`{name}`"));
    let sections = keys::<ConfigFile>()
        .into_iter()
        .map(|name| format!("[{name}"));
    let missing: Vec<_> = names
        .chain(sections)
        .filter(|name| !MANUAL.contains(name))
        .collect();
    assert_eq!(missing, [""; 0]);
}

/// Has each table that has defaults, with only what it can't do without.
const BARE: &str = "
    providers.p.base_url = 'http://127.0.0.1:1'
    providers.p.keys.secret = 'made-up'
    routes.r.targets = 'p/m'
    catalog.source = 'http://127.0.0.1:1'
    fleet.redis_url = 'redis://127.0.0.1:1'
    alerts.webhook = 'http://127.0.0.1:1'
    capture.file = 'capture.jsonl'";

/// All that the config comes to, with `setting` added.
fn outcome(setting: &str) -> String {
    let mut config = load(&format!("{BARE}\n{setting}"));
    config.admin.listen = Some(config.admin.address());
    format!("{config:?}")
}

#[test]
fn writing_out_a_default_of_the_manual_changes_nothing() {
    let usual = outcome("");
    assert_ne!(outcome("timeouts.idle = '1s'"), usual);
    let mut settings = Vec::new();
    for Listing { title, rows, .. } in listings().iter().filter(|it| it.has_defaults) {
        let path = match *title {
            "[providers.NAME]" => "providers.p".to_owned(),
            "Key" => "providers.p.keys".to_owned(),
            "Route" => "routes.r".to_owned(),
            _ if title.starts_with('[') => title.trim_matches(['[', ']']).to_owned(),
            _ => format!("providers.p.{title}"),
        };
        for (names, defaults) in rows {
            let needs_one = matches!(*title, "[server]" | "[timeouts]" | "health");
            assert!(
                !(needs_one && defaults.is_empty()),
                "{names} has no default"
            );
            let pairs = literals(names).unwrap().into_iter();
            let pairs = pairs.zip(literals(defaults).unwrap_or_default());
            settings.extend(pairs.map(|(name, value)| format!("{path}.{name} = {value}")));
        }
    }
    assert!(settings.len() > 50, "{settings:?}");
    settings.retain(|setting| outcome(setting) != usual);
    assert_eq!(settings, [""; 0]);
}
