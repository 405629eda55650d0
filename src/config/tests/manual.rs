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
        include_str!("../../../docs/credentials.md"),
    ];
    let blocks = pages.iter().flat_map(|page| page.split("```toml\n").skip(1));
    let samples: Vec<_> = blocks.map(|block| block.split("```").next().unwrap()).collect();
    assert!(!samples.is_empty());
    for sample in samples.into_iter().chain([EXAMPLE]) {
        let names = sample.split("\"env:").skip(1).map(|rest| rest.split('"').next().unwrap());
        let env = names.map(|name| (name.to_owned(), name.to_lowercase())).collect();
        let loaded = Source { env, ..Source::default() }.load_toml(sample);
        assert_eq!(loaded.map(|config| config.warnings).map_err(|e| e.to_string()), Ok(vec![]));
    }
}

/// A table's keys, as the error for an unknown one lists them.
fn keys<T: DeserializeOwned>() -> Vec<String> {
    let problem = reader::read::<T>(&json!({ "?": 0 })).err().unwrap();
    let (_, list) = problem.message.split_once("use one of: ").unwrap();
    list.split(", ").map(str::to_owned).collect()
}

#[test]
fn the_manual_has_every_key() {
    let tables = [
        keys::<ServerFile>(),
        keys::<Timeouts>(),
        keys::<LedgerFile>(),
        keys::<CaptureFile>(),
        keys::<ProviderFile>(),
        keys::<EndpointFile>(),
        keys::<KeyFile>(),
        keys::<AccountFile>(),
        keys::<Limits>(),
        keys::<ModelFile>(),
        keys::<Price>(),
        keys::<DiscoveryPolicy>(),
        keys::<CatalogFile>(),
        keys::<Quirks>(),
        keys::<Health>(),
        keys::<RouteFile>(),
        keys::<TargetFile>(),
        keys::<ClientFile>(),
        keys::<Budget>(),
    ];
    let names = tables.iter().flatten().map(String::as_str);
    let mut missing: Vec<_> = names.filter(|name| !MANUAL.contains(&format!("`{name}`"))).collect();
    let sections = keys::<ConfigFile>();
    missing.extend(
        sections.iter().map(String::as_str).filter(|name| !MANUAL.contains(&format!("[{name}"))),
    );
    assert_eq!(missing, [""; 0]);
}
