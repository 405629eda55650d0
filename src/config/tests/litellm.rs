use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn try_import(yaml: &str) -> Result<Import, String> {
    let folder = Folder::new(&[("CHOSEN_MODEL", "groq/chosen")]);
    folder.write(
        "more.yaml",
        "model_list: [{model_name: more, litellm_params: {model: xai/m}}]",
    );
    folder.write("config.yaml", yaml);
    Import::from_litellm("config.yaml".as_ref(), &folder.source).map_err(|it| it.to_string())
}

/// The config as a tree, and the notes.
fn import(yaml: &str) -> (Value, String) {
    let import = try_import(yaml).unwrap();
    (
        toml::from_str(&import.config).unwrap(),
        import.notes.join("\n"),
    )
}

/// A `model_list`, from each deployment's group and parameters.
fn list(deployments: &[(&str, &str)]) -> String {
    let entry = |(group, params): &(&str, &str)| {
        format!("- {{model_name: '{group}', litellm_params: {{{params}}}}}\n")
    };
    "model_list:\n".to_owned() + &deployments.iter().map(entry).collect::<String>()
}

#[test]
fn keys_are_pooled_but_never_lent_to_another_model() {
    let (config, notes) = import(&list(&[
        ("a", "model: groq/x, api_key: os.environ/ONE, rpm: 30"),
        ("a", "model: groq/x, api_key: os.environ/TWO, rpm: 30"),
        ("a", "model: gpt-5, rpm: 20"),
        ("b", "model: groq/y, api_key: os.environ/ONE"),
    ]));
    let providers = &config["providers"];
    assert_eq!(providers["groq"]["keys"], json!(["env:ONE", "env:TWO"]));
    assert_eq!(
        providers["groq"]["models"]["x"],
        json!({ "key_limits": { "rpm": 30 } })
    );
    assert_eq!(
        providers["groq-2"],
        json!({ "preset": "groq", "keys": ["env:ONE"] })
    );
    assert_eq!(providers["openai"]["keys"], json!(["env:OPENAI_API_KEY"]));
    let shared =
        json!([{ "target": "groq/x", "weight": 60 }, { "target": "openai/gpt-5", "weight": 20 }]);
    assert_eq!(config["routes"], json!({ "a": shared, "b": "groq-2/y" }));
    assert_eq!(notes, "");
}

#[test]
fn fallbacks_aliases_and_orders_become_a_routes_targets() {
    let yaml = list(&[
        ("a", "model: groq/second, order: 2"),
        ("a", "model: groq/first, order: 1"),
        ("b", "model: xai/b"),
        ("any/*", "model: mistral/*"),
    ]) + "router_settings:
      fallbacks: [{a: [b, gone]}, {b: [a, any/c]}]
      model_group_alias: {nick: b}";
    let (config, notes) = import(&yaml);
    let routes = &config["routes"];
    assert_eq!(
        routes["a"],
        json!(["groq/first", "groq/second", "xai/b", "mistral/c"])
    );
    assert_eq!(
        routes["b"],
        json!(["xai/b", "groq/first", "groq/second", "mistral/c"])
    );
    assert_eq!(routes["nick"], routes["b"]);
    assert_eq!(routes["any/*"], "mistral/{*}");
    assert_contains(&notes, "no deployment here (in gone)");
}

#[test]
fn a_providers_name_hides_no_wildcard() {
    let (config, _) = import(&list(&[
        ("anthropic/*", "model: anthropic/*"),
        ("plain", "model: openai/gpt-5"),
        ("openai/*", "model: openrouter/openai/*"),
    ]));
    let routes = json!({ "plain": "openai-2/gpt-5", "openai/*": "openrouter/openai/{*}" });
    assert_eq!(config["routes"], routes);
    assert!(config["providers"]["anthropic"].is_object());
}

#[test]
fn a_strategy_is_carried_unless_it_would_promote_a_fallback() {
    let yaml = list(&[
        ("a", "model: groq/x"),
        ("a", "model: xai/x"),
        ("b", "model: xai/y"),
    ]) + "router_settings:\n  routing_strategy: latency-based-routing\n";
    assert_eq!(import(&yaml).0["routes"]["a"]["strategy"], "fastest");
    assert_eq!(
        import(&yaml.replace("latency", "cost")).0["routes"]["a"]["strategy"],
        "cheapest"
    );
    let (config, notes) = import(&(yaml + "  fallbacks: [{a: [b]}]"));
    assert_eq!(config["routes"]["a"][2], "xai/y");
    assert_contains(&notes, "routing_strategy becomes a shuffle");
}

#[test]
fn a_groups_embedding_models_are_the_same_and_its_fallbacks_are_not() {
    let yaml = "model_list:
  - {model_name: a, litellm_params: {model: openai/text-embedding-3-small}}
  - {model_name: a, litellm_params: {model: azure/our-embeddings}}
  - {model_name: b, litellm_params: {model: mistral/mistral-embed}}
";
    assert_eq!(import(yaml).0["routes"]["a"]["same_embeddings"], true);
    let (config, notes) = import(&format!("{yaml}router_settings: {{fallbacks: [a: [b]]}}"));
    assert!(config["routes"]["a"].is_array());
    assert_contains(&notes, "embeddings keep to the first model");
}

#[test]
fn a_base_model_prices_its_deployment_and_dimensions_are_named() {
    let (config, notes) = import(
        "model_list:
  - {model_name: a, litellm_params: {model: azure/dep}, model_info: {base_model: azure/gpt-4o}}
  - {model_name: b, litellm_params: {model: openai/text-embedding-3-small, dimensions: 256}}
",
    );
    let deployment = &config["providers"]["azure"]["models"]["dep"];
    assert_eq!(deployment["priced_as"], "azure/gpt-4o");
    assert_contains(&notes, "unless clients send `dimensions`");
}

#[test]
fn each_kind_of_deployment_gets_its_provider() {
    let azure = "https://acme.openai.azure.com";
    for (params, name, table) in [
        (
            "model: bedrock/converse/m, aws_region_name: eu-west-1",
            "bedrock",
            json!({ "region": "eu-west-1", "keys": [{ "aws": "default" }] }),
        ),
        (
            "model: vertex_ai/m, vertex_project: os.environ/P, vertex_credentials: a.json",
            "vertex",
            json!({ "project": "env:P", "location": "us-central1", "keys": [{ "service_account": "a.json" }] }),
        ),
        (
            &format!("model: azure/m, api_base: '{azure}/openai/deployments/m?api-version=1'"),
            "azure",
            json!({ "base_url": azure, "keys": ["env:AZURE_API_KEY"] }),
        ),
        (
            "model: azure/m",
            "azure",
            json!({ "base_url": "env:AZURE_API_BASE", "keys": ["env:AZURE_API_KEY"] }),
        ),
        (
            "model: openai/m, api_base: 'https://llm.acme.example/api/', api_key: none, timeout: 1.5",
            "acme",
            json!({ "base_url": "https://llm.acme.example/api/chat/completions", "timeouts": { "reply": "1500ms" } }),
        ),
        (
            "model: openai/m, api_base: 'https://api.groq.com/openai/v1', api_key: '${K}'",
            "groq",
            json!({ "keys": ["env:K"] }),
        ),
        (
            "model: openai/m, api_base: 'http://ollama:11434/v1'",
            "ollama-2",
            json!({ "base_url": "http://ollama:11434/v1" }),
        ),
        (
            "model: ollama_chat/m, num_ctx: 8192",
            "ollama",
            json!({ "models": { "m": { "format": "ollama", "quirks": { "default": { "options.num_ctx": 8192 } } } } }),
        ),
        (
            "model: xai/m, input_cost_per_token: 0.00000015, output_cost_per_token: 6e-7",
            "xai",
            json!({ "keys": ["env:XAI_API_KEY"], "models": { "m": { "price": { "input": 0.15, "output": 0.6 } } } }),
        ),
    ] {
        let (config, _) = import(&list(&[("a", params)]));
        assert_eq!(config["providers"], json!({ name: table }));
        assert_eq!(config["routes"]["a"], format!("{name}/m"));
    }
}

const FULL: &str = r#"
include: [more.yaml]
shared: &shared { api_key: hunter2-key, tomorrows_setting: hunter2 }
credential_list:
  - { credential_name: c, credential_values: { api_key: hunter2-listed } }
model_list:
  - model_name: a
    litellm_params:
      <<: *shared
      model: openai/m
      api_base: https://llm.example.com/v1?key=hunter2
      extra_headers: { X-Token: hunter2-header, X-Title: app }
      extra_body: { user_token: hunter2 }
      rpm: many
  - { model_name: b, litellm_params: { model: groq/m, litellm_credential_name: c, weight: 0.5 } }
  - { model_name: b, litellm_params: { model: os.environ/CHOSEN_MODEL }, model_info: { id: 7 } }
  - { model_name: c, litellm_params: { model: bedrock/m, aws_access_key_id: hunter2, aws_secret_access_key: hunter2-aws } }
  - { model_name: d, litellm_params: { model: vertex_ai/m, vertex_credentials: '{"private_key": "hunter2"}' } }
  - { model_name: e, litellm_params: { model: sagemaker/m } }
  - { model_name: f, litellm_params: { model: openai/m, api_base: "https://me:hunter2@example.com" } }
litellm_settings: { request_timeout: 90, fallbacks: [{ a: [b] }], cache: true }
general_settings: { master_key: hunter2-master, database_url: "postgres://me:hunter2@db" }
environment_variables: { LANGFUSE_SECRET: hunter2 }
"#;

#[test]
fn no_secret_is_copied_and_all_that_is_left_is_named() {
    let Import { config, notes } = try_import(FULL).unwrap();
    assert!(!config.contains("hunter2"), "{config}");
    assert!(notes.iter().all(|note| config.contains(note)));
    let (config, notes) = import(FULL);
    for named in [
        "the value of model_list[0].litellm_params.api_key",
        "the value of general_settings.master_key",
        "litellm_params.tomorrows_setting (in a)",
        "litellm_params.extra_body (in a)",
        "litellm_params.rpm (in a)",
        "fixed at the value of CHOSEN_MODEL (in b)",
        "model_info.id (in b)",
        "the provider sagemaker (in e)",
        "no plain URL (in f)",
        "litellm_settings.cache",
        "general_settings.database_url",
        "environment_variables.LANGFUSE_SECRET",
    ] {
        assert_contains(&notes, named);
    }
    assert_eq!(config["routes"]["more"], "xai/m");
    assert_eq!(config["timeouts"]["reply"], "90s");
}

#[test]
fn a_file_that_is_no_config_is_refused_without_its_text() {
    for (yaml, expected) in [
        ("a: 1\nb: [hunter2\nc: 'x", "not valid YAML"),
        ("hunter2", "expected a LiteLLM config"),
        (
            "general_settings: { master_key: hunter2 }",
            "it has no `model_list`",
        ),
    ] {
        let error = try_import(yaml).err().unwrap();
        assert_contains(&error, expected);
        assert!(!error.contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_value_of_any_shape_causes_no_panic(
        at: prop::sample::Index,
        value in prop::sample::select(&["null", "[]", "{}", "[[1]]", "-1", "1e300", "'*'", "''", "\"\\n\\x7f\""][..]),
    ) {
        let fields: Vec<_> = FULL.match_indices(": ").map(|(at, _)| at).collect();
        let (before, rest) = FULL.split_at(*at.get(&fields));
        let end = rest.find([',', '}', '\n']).unwrap();
        _ = try_import(&format!("{before}: {value}{}", &rest[end..]));
    }
}
