//! The entries are modelled on what each provider sends.

use serde_json::{Value, json};

use super::list::Page;
use super::*;

/// Window, output limit, price, tools and vision of the one model that `entry` lists.
fn summary(entry: &Value) -> String {
    let page = Page::read(json!({ "data": [entry] }).to_string().as_bytes()).unwrap();
    let facts = &page.models["m"];
    let price = facts
        .price
        .as_ref()
        .map(|price| format!("${}/{}", price.input, price.output));
    let parts = [
        facts
            .context_window
            .map(|tokens| format!("window {tokens}")),
        facts.max_output.map(|tokens| format!("output {tokens}")),
        price,
        facts.tools.map(|able| format!("tools {able}")),
        facts.vision.map(|able| format!("vision {able}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

#[test]
fn each_vendors_entry_gives_its_facts() {
    let entries = [
        (
            r#"{"id":"m","context_length":8000,"top_provider":{"max_completion_tokens":900},
            "pricing":{"prompt":"0.0000003","completion":"0.0006"},"supported_parameters":["stop"],
            "architecture":{"input_modalities":["text","image"]}}"#,
            "window 8000, output 900, $0.3/600, tools false, vision true",
        ),
        (
            r#"{"id":"m","pricing":{"prompt":"-1","completion":"-1"},"supported_parameters":[]}"#,
            "",
        ),
        (
            r#"{"id":"m","context_window":8000,"max_tokens":900,"pricing":{"input":"0","output":"0"}}"#,
            "window 8000, output 900, $0/0",
        ),
        (
            r#"{"id":"m","max_output_length":900,"pricing":{"prompt":0.02,"completion":0.1}}"#,
            "output 900, $0.02/0.1",
        ),
        (
            r#"{"id":"m","providers":[{"context_length":4000},
            {"context_length":8000,"pricing":{"input":1,"output":2}}]}"#,
            "window 8000, $1/2",
        ),
        (
            r#"{"id":"m","prompt_text_token_price":2000,"completion_text_token_price":5000}"#,
            "$0.2/0.5",
        ),
        (
            r#"{"id":"m","max_input_tokens":8000,"max_tokens":900}"#,
            "window 8000, output 900",
        ),
        (
            r#"{"name":"models/m","inputTokenLimit":8000,"outputTokenLimit":1}"#,
            "window 8000",
        ),
        (
            r#"{"id":"m","max_context_length":8000,"capabilities":{"function_calling":true,"vision":false}}"#,
            "window 8000, tools true, vision false",
        ),
        (
            r#"{"id":"m","context_length":0,"max_model_len":"8000"}"#,
            "window 8000",
        ),
        (
            r#"{"id":"m","meta":{"n_ctx_train":131072},"context_length":null}"#,
            "",
        ),
        (r#""m""#, ""),
    ];
    for (entry, expected) in entries {
        assert_eq!(
            summary(&serde_json::from_str(entry).unwrap()),
            expected,
            "{entry}"
        );
    }
}

#[test]
fn a_page_says_how_to_ask_for_the_next() {
    for (body, next) in [
        (
            r#"{"data":[{"id":"a"}],"has_more":true,"last_id":"a&b"}"#,
            Some("after_id=a%26b"),
        ),
        (
            r#"{"data":[{"id":"a"}],"has_more":false,"last_id":"a"}"#,
            None,
        ),
        (
            r#"{"models":[{"name":"a"}],"nextPageToken":"x="}"#,
            Some("pageToken=x%3D"),
        ),
        (r#"[{"id":"a"},{"id":""},{"id":"b\n\u0000c"},7]"#, None),
    ] {
        let page = Page::read(body.as_bytes()).unwrap();
        assert_eq!(
            (page.models.len(), page.next.as_deref()),
            (1, next),
            "{body}"
        );
    }
    assert!(
        ["<html>", "{}", r#"{"data":7}"#]
            .iter()
            .all(|it| Page::read(it.as_bytes()).is_none())
    );
}

#[test]
fn a_catalog_is_read_under_each_providers_name_in_it() {
    let config = Config::from_toml("providers.gemini.keys = 'k'").unwrap();
    let model = json!({
        "limit": { "context": 8000, "output": 900 }, "tool_call": false,
        "cost": { "input": 1, "output": 2, "cache_read": 0.1 }, "modalities": { "input": ["text"] },
    });
    let text = json!({ "google": { "models": { "m": model } }, "other": 7 }).to_string();
    catalog::apply(format!("\u{FEFF}{text}").as_bytes(), &config).unwrap();
    for bad in ["[]", "<html>", r#"{"error":"busy"}"#] {
        assert!(catalog::apply(bad.as_bytes(), &config).is_err());
    }
    let it = config.providers[0].settings(&"m".into());
    assert_eq!((it.context_window, it.max_output), (Some(8000), Some(900)));
    assert_eq!((it.tools, it.vision), (Some(false), Some(false)));
    assert_eq!(it.price.as_ref().unwrap().cache_read, Some(0.1));
}

#[test]
fn a_list_that_was_cached_without_abilities_still_reads() {
    let cached = r#"{"m":{"context_window":8000,"max_output":null,"price":null,"tools":true,"vision":null}}"#;
    let listing: Listing = serde_json::from_str(cached).unwrap();
    assert_eq!(listing["m"].context_window, Some(8000));
    assert_eq!(serde_json::to_string(&listing).unwrap(), cached);
}
