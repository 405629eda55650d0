//! Traffic through a config that was imported from LiteLLM's.

use crate::support::*;

#[test]
fn an_imported_config_serves_its_groups_fallbacks_and_wildcards() {
    let busy = Provider::choosing(Chat, |_| Script::rate_limit("3600"));
    let spare = Provider::healthy(Anthropic);
    let local = Provider::healthy(Chat);
    let yaml = format!(
        "model_list:
          - model_name: smart
            litellm_params: &first
              model: openai/big
              api_base: {}
              api_key: os.environ/FIRST
          - model_name: smart
            litellm_params: {{ <<: *first, api_key: os.environ/SECOND }}
          - model_name: spare
            litellm_params: {{ model: anthropic/claude-x, api_base: '{}', api_key: written-out }}
          - model_name: lab/*
            litellm_params: {{ model: openai/team/*, api_base: '{}', temperature: 0.25 }}
        router_settings: {{ fallbacks: [{{ smart: [spare] }}] }}
        general_settings: {{ master_key: os.environ/MASTER }}",
        busy.url(),
        spare.url(),
        local.url()
    );
    let setup = Setup::bare();
    setup.file("config.yaml", &yaml.replace("\n        ", "\r\n"));
    let config = setup
        .command(&["import", "litellm", "config.yaml"])
        .unwrap();
    assert_lacks(&config, "written-out");
    assert_contains(
        &config,
        "LITELLM_ANTHROPIC_1: the value of model_list[2].litellm_params.api_key",
    );
    setup.file("keyweir.toml", &config);
    setup.file(
        ".env",
        "FIRST=one\nSECOND=two\nMASTER=of-callers\nLITELLM_ANTHROPIC_1=moved",
    );
    let gateway = setup.start();
    let ask = |model| gateway.ask(Chat).key("of-callers").model(model).send();

    ask("smart").assert_answered();
    let mut tried = busy.keys();
    tried.sort();
    assert_eq!(tried, ["one", "two"]);
    assert_eq!(spare.keys(), ["moved"]);

    ask("lab/small").assert_answered();
    let sent = local.requests()[0].json();
    assert_eq!(
        (&sent["model"], &sent["temperature"]),
        (&"team/small".into(), &0.25.into())
    );
    gateway.ask(Chat).model("smart").send().error(401);
}
