//! A `.env` of LLM-API-Key-Proxy's, and `keyweir init`.

use std::fs;

use serde_json::json;

use crate::support::*;

fn with_dotenv(provider: &Provider, rest: &str) -> Setup {
    let setup = Setup::bare();
    let dotenv = format!(
        "PROXY_API_KEY=of-callers
        NVIDIA_API_BASE={}
        NVIDIA_NIM_API_KEY_1=made-up-first
        NVIDIA_NIM_API_KEY_2=made-up-second
        ROTATION_MODE_NVIDIA_NIM=sequential
        {rest}",
        provider.url()
    );
    setup.file(".env", &dotenv);
    setup
}

#[test]
fn its_clients_keep_their_names_for_models_before_and_after_init() {
    each([false, true], |has_file| {
        let provider = Provider::healthy(Chat);
        let models = json!({ "warm": { "id": "z/real", "options": { "temperature": 0.25 } } });
        let setup = with_dotenv(&provider, &format!("NVIDIA_NIM_MODELS={models}"));
        if has_file {
            assert_contains(&setup.command(&["init"]).unwrap(), "Wrote keyweir.toml");
        }
        let gateway = setup.start();
        let ask = |model| gateway.ask(Chat).key("of-callers").model(model).send();
        for model in [
            "nvidia_nim/meta/llama",
            "nvidia/meta/llama",
            "nvidia_nim/warm",
        ] {
            ask(model).assert_answered();
        }
        let sent = [0, 1, 2].map(|number| provider.requests()[number].json());
        assert_eq!(
            sent.each_ref().map(|it| &it["model"]),
            ["meta/llama", "meta/llama", "z/real"]
        );
        assert_eq!(sent[2]["temperature"], 0.25);
        assert_eq!(provider.keys(), ["made-up-first"; 3]);
        ask("nvidia_nim/").error(400);
        gateway.ask(Chat).model("nvidia/m").send().error(401);
    });
}

#[test]
fn its_cap_on_a_key_holds() {
    let gate = Gate::default();
    let provider = Provider::start(
        Chat,
        [
            Script::begun().wait(&gate).text(TAIL).done(),
            Script::answer(),
        ],
    );
    let gateway = with_dotenv(&provider, "MAX_CONCURRENT_REQUESTS_PER_KEY_NVIDIA_NIM=1").start();
    let call = gateway
        .ask(Chat)
        .key("of-callers")
        .model("nvidia_nim/m")
        .streamed();
    let mut first = call.start();
    first.read_until(HEAD, 1);
    call.send().assert_answered();
    assert_eq!(provider.keys(), ["made-up-first", "made-up-second"]);
    gate.open();
}

#[test]
fn init_replaces_no_file() {
    let setup = Setup::bare();
    assert_contains(&setup.command(&["init"]).unwrap(), "from an example");
    setup.file("keyweir.toml", "mine");
    assert_contains(
        &setup.command(&["init"]).unwrap_err(),
        "keyweir.toml exists",
    );
    assert_eq!(
        fs::read_to_string(setup.path("keyweir.toml")).unwrap(),
        "mine"
    );
}
