//! How the sources of a model's facts add up.

use std::time::{Duration, UNIX_EPOCH};

use crate::config::{Config, Facts, Informant, Listing, Price, PriceData, Provider};

fn windows(entries: &[(&str, u64)]) -> Listing {
    let facts = |tokens| Facts {
        context_window: Some(tokens),
        ..Facts::default()
    };
    entries
        .iter()
        .map(|&(name, tokens)| (name.into(), facts(tokens)))
        .collect()
}

fn window(provider: &Provider, model: &str) -> Option<u64> {
    provider.settings(&model.into()).context_window
}

fn config() -> Config {
    Config::from_toml("[providers.vllm]\nmodels.a.context_window = 1").unwrap()
}

#[test]
fn the_config_beats_errors_which_beat_the_list_which_beats_the_catalog() {
    let provider = &config().providers[0];
    let all = || ["a", "b", "c", "d"].map(|model| window(provider, model).unwrap_or(0));
    assert_eq!(all(), [1, 0, 0, 0]);
    provider.known.set_listing(
        Informant::Provider,
        windows(&[("a", 3), ("b", 3), ("c", 3)]),
    );
    provider.known.set_listing(
        Informant::Catalog,
        windows(&[("a", 4), ("b", 4), ("c", 4), ("d", 4)]),
    );
    provider.known.learn_window(&"a".into(), 2, UNIX_EPOCH);
    provider.known.learn_window(&"b".into(), 2, UNIX_EPOCH);
    provider
        .known
        .forget_old(UNIX_EPOCH + Duration::from_secs(3599));
    assert_eq!(all(), [1, 2, 3, 4]);
    provider
        .known
        .forget_old(UNIX_EPOCH + Duration::from_secs(3600));
    assert_eq!(all(), [1, 3, 3, 4]);
}

#[test]
fn the_most_specific_name_wins_and_a_mere_prefix_does_not() {
    let provider = &config().providers[0];
    let entries = [
        ("m", 1),
        ("m-mini", 2),
        ("m-mini-0613", 3),
        ("n-20240101", 4),
        ("n-20250101", 5),
    ];
    provider
        .known
        .set_listing(Informant::Catalog, windows(&entries));
    for (model, expected) in [
        ("m-mini-0613", Some(3)),
        ("m-mini-2024-07-18", Some(2)),
        ("m-mini:nitro", Some(2)),
        ("m-latest", Some(1)),
        ("n", Some(5)),
        ("m-turbo", None),
        ("é河", None),
    ] {
        assert_eq!(window(provider, model), expected, "{model}");
    }
}

#[test]
fn a_flood_of_names_does_not_wipe_what_was_learned() {
    let provider = &config().providers[0];
    provider.known.learn_window(&"real".into(), 2, UNIX_EPOCH);
    (0..5000).for_each(|number| assert_eq!(window(provider, &number.to_string()), None));
    assert_eq!(window(provider, "real"), Some(2));
}

#[test]
fn a_price_that_goes_by_the_time_of_day_follows_the_clock() {
    let at_hour = |hour: u64| UNIX_EPOCH + Duration::from_secs(1_772_409_600 + hour * 3600);
    let text = r#"[{"id": "v", "name": "V", "api_pattern": "none", "models": [
        {"id": "m", "match": {"equals": "m"}, "prices": [{"prices": {"input_mtok": 1}},
        {"constraint": {"start_time": "08:00:00Z", "end_time": "16:00:00Z"},
         "prices": {"input_mtok": 2}}]}]}]"#;
    let data = PriceData::refreshed(text.as_bytes(), at_hour(7)).unwrap();
    let input = || data.find(&"v".to_owned().into(), "m").unwrap().0.input;
    assert_eq!(input(), 1.0);
    assert!(data.advance(at_hour(8)));
    assert_eq!(input(), 2.0);
    assert!(!data.advance(at_hour(9)));
}

#[test]
fn every_vendor_that_a_preset_names_is_in_the_bundled_prices() {
    let data = PriceData::bundled(UNIX_EPOCH);
    let presets = crate::config::resolve::Presets::built_in().unwrap();
    let vendors = presets
        .all()
        .iter()
        .filter_map(|preset| preset.table.get("models")?["*"]["priced_as"].as_str());
    let vendors: Vec<_> = vendors.collect();
    assert!(vendors.contains(&"openai"));
    for vendor in vendors {
        assert!(data.has_vendor(vendor), "{vendor}");
    }
}

#[test]
fn a_listed_price_gets_the_tiers_of_a_bundled_one_that_it_agrees_with() {
    let config = Config::from_toml("providers.openai.keys = ['made-up']").unwrap();
    let provider = &config.providers[0];
    let data = PriceData::bundled(UNIX_EPOCH + Duration::from_secs(1_798_000_000));
    provider.known.set_price_data(Some(data.into()));
    for (input, of_long_prompt) in [(5.0, 10.0), (4.0, 4.0)] {
        let facts = Facts {
            price: Some(Price::flat(input, 30.0)),
            ..Facts::default()
        };
        let listing = [("gpt-5.5".into(), facts)].into();
        provider.known.set_listing(Informant::Catalog, listing);
        let settings = provider.settings(&"gpt-5.5".into());
        let price = settings.price.as_ref().unwrap();
        assert_eq!(price.for_prompt(300_000).input, of_long_prompt);
        // A bundled window may be out of date, and would then refuse prompts that fit.
        assert_eq!(settings.context_window, None);
    }
}
