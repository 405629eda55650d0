use std::process::Command;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::*;

const PROVIDERS: &str = r#"
    [providers.groq]
    keys = ["env:NOT_SET_HERE", "gsk-provider-secret"]
    models.big = { context_window = 131072, max_output = 8192 }
    models.tiny = { context_window = 8192 }
    models.text-embedding = { context_window = 999999 }
    [providers.anthropic]
    keys = ["file:not-here.key"]
    models."claude-*" = { context_window = 200000 }
"#;

/// `PROVIDERS` and `rest` as the config file, or with `None` no config at all.
fn run(
    client: ClientProgram,
    rest: Option<&str>,
    listen: &str,
    model: &str,
) -> CommandResult<Script> {
    let dir = tempfile::tempdir()?;
    if let Some(rest) = rest {
        std::fs::write(
            dir.path().join("keyweir.toml"),
            format!("{PROVIDERS}\n{rest}"),
        )?;
    }
    let flag = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let listen = flag(listen);
    let model = flag(model);
    let dir = dir.path().to_owned();
    script(
        client,
        Source {
            listen,
            model,
            dir,
            ..Source::default()
        },
    )
}

/// What a real shell prints for `then` after the script, or its complaint.
fn shell(script: &Script, first: &str, then: &str) -> Result<String, String> {
    let code = format!("{first}\n{}\n{then}", script.lines.join("\n"));
    let output = Command::new("/bin/sh")
        .env_clear()
        .args(["-c", &code])
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

fn is_pasted(client: ClientProgram) -> bool {
    use ClientProgram::{Cline, Continue, Cursor, Zed};
    matches!(client, Cline | Continue | Cursor | Zed)
}

fn variable(script: &Script, name: &str) -> String {
    shell(
        script,
        &format!("{name}=stale"),
        &format!(r#"printf %s "${name}""#),
    )
    .unwrap()
}

#[test]
fn claude_code_gets_a_model_a_small_model_and_a_window() {
    let cases = [
        ("", "", ["groq/big", "groq/big", "131072", "8192"]),
        ("", "groq/tiny", ["groq/tiny", "groq/tiny", "8192", ""]),
        ("", "groq/new", ["groq/new", "groq/new", "", ""]),
        ("mine = ['groq/tiny']", "", ["mine", "mine", "8192", ""]),
        (
            "fast = ['groq/tiny']\nsmart = ['groq/big']",
            "",
            ["smart", "fast", "131072", "8192"],
        ),
        (
            "'*' = ['groq/tiny']\nsmart = ['groq/big']",
            "",
            ["groq/tiny", "groq/tiny", "8192", ""],
        ),
        (
            "'*' = ['groq/tiny', 'groq/big']",
            "",
            ["keyweir", "keyweir", "8192", ""],
        ),
        ("'*' = ['anthropic/*']", "", ["", "", "200000", ""]),
        ("'claude-*' = ['groq/tiny']", "", ["", "", "8192", ""]),
    ];
    let names = [
        "ANTHROPIC_MODEL",
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
    ];
    for (routes, model, expected) in cases {
        let script = run(
            ClientProgram::Claude,
            Some(&format!("[routes]\n{routes}")),
            "",
            model,
        )
        .unwrap();
        assert_eq!(
            names.map(|name| variable(&script, name)),
            expected,
            "{routes} {model}"
        );
    }
}

#[test]
fn the_address_is_one_that_a_client_can_reach() {
    let open = Some("[server]\nlisten = '0.0.0.0:9000'\nallow_anonymous = true");
    let cases = [
        (None, "", "http://127.0.0.1:8787/v1"),
        (None, "9001", "http://127.0.0.1:9001/v1"),
        (open, "", "http://127.0.0.1:9000/v1"),
        (open, "[::]:9002", "http://[::1]:9002/v1"),
        (Some(""), "192.0.2.7:80", "http://192.0.2.7:80/v1"),
    ];
    for (config, listen, expected) in cases {
        let script = run(ClientProgram::Openai, config, listen, "").unwrap();
        assert_eq!(variable(&script, "OPENAI_BASE_URL"), expected);
    }
}

#[test]
fn a_key_comes_from_the_shell_and_is_never_printed() {
    let config = Some("[clients.me]\nkey = 'kw_clientsecret'");
    for &client in ClientProgram::value_variants() {
        let script = run(client, config, "", "").unwrap();
        let printed = format!("{script:?}").replace("secrets.KEYWEIR_KEY", "");
        assert!(!printed.contains("secret"), "{script:?}");
        if is_pasted(client) {
            continue;
        }
        assert!(
            shell(&script, "", "")
                .unwrap_err()
                .contains("PROXY_API_KEY: set it")
        );
        assert!(
            shell(&script, "PROXY_API_KEY=kw_mine", "export -p")
                .unwrap()
                .contains("kw_mine")
        );
    }
    let open = run(ClientProgram::Ollama, Some(""), "", "").unwrap();
    assert_eq!(variable(&open, "OLLAMA_API_KEY"), "unused");
}

#[test]
fn a_name_stays_text_in_the_shell_in_json_and_in_toml() {
    let name = r#"groq/it's "$HOME" `echo` \ é[1m]"#;
    let script = |client| run(client, Some(""), "", name).unwrap();
    assert_eq!(
        variable(&script(ClientProgram::Gemini), "GEMINI_MODEL"),
        name
    );

    let config = variable(&script(ClientProgram::Opencode), "OPENCODE_CONFIG_CONTENT");
    let config: Value = serde_json::from_str(&config).unwrap();
    assert_eq!(config["model"], format!("keyweir/{name}"));
    let models = &config["provider"]["keyweir"]["models"];
    assert_eq!(models[name], json!({}));
    assert_eq!(
        models["groq/big"]["limit"],
        json!({ "context": 131072, "output": 8192 })
    );

    let arguments = shell(
        &script(ClientProgram::Codex),
        r#"command() { printf %s "$3"; }"#,
        "codex",
    );
    assert_eq!(
        arguments.unwrap().parse::<toml::Table>().unwrap()["model"].as_str(),
        Some(name)
    );
}

#[test]
fn without_a_config_the_flags_are_enough() {
    let script = run(ClientProgram::Claude, None, "", "groq/big").unwrap();
    assert_eq!(variable(&script, "ANTHROPIC_MODEL"), "groq/big");
    assert!(script.notes[0].contains("context window of groq/big is not known"));
    assert!(run(ClientProgram::Codex, None, "", "").unwrap().notes[0].contains("--model"));
}

#[test]
fn what_cannot_work_is_refused_with_the_fix() {
    let error = |client, config, listen, model| run(client, config, listen, model).unwrap_err();
    let cases = [
        (
            error(ClientProgram::Claude, Some(""), "", "grok/big"),
            "Did you mean `groq/big`?",
        ),
        (
            error(ClientProgram::Claude, None, "127.0.0.1:0", ""),
            "with --listen",
        ),
        (
            error(ClientProgram::Claude, None, "nowhere", ""),
            "--listen: expected an IP address",
        ),
        (
            error(ClientProgram::Opencode, None, "", ""),
            "name one with --model",
        ),
    ];
    for (error, expected) in cases {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn a_gateway_can_be_named_by_its_url() {
    for url in ["https://llm.example.com", " https://llm.example.com/v1/"] {
        let script = run(ClientProgram::Claude, Some(""), url, "").unwrap();
        assert_eq!(
            variable(&script, "ANTHROPIC_BASE_URL"),
            "https://llm.example.com"
        );
    }
    for wrong in [
        "llm.example.com:443",
        "ftp://llm.example.com",
        "https://a.example/$(id)",
    ] {
        let error = run(ClientProgram::Claude, Some(""), wrong, "")
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains("a URL such as"), "{error}");
    }
}

#[test]
fn an_editor_gets_the_address_and_the_chosen_model_first() {
    let name = r#"groq/a: "b" #c"#;
    let url = "http://127.0.0.1:8787/v1";
    let text = |client| run(client, Some(""), "", name).unwrap().lines.join("\n");

    let config: Value = serde_saphyr::from_str(&text(ClientProgram::Continue)).unwrap();
    assert_eq!(config["models"][0]["model"], name);
    assert_eq!(config["models"][0]["apiBase"], url);
    assert_eq!(
        config["models"][1]["defaultCompletionOptions"]["contextLength"],
        131072
    );

    let settings: Value = serde_json::from_str(&text(ClientProgram::Zed)).unwrap();
    let provider = &settings["language_models"]["openai_compatible"]["keyweir"];
    assert_eq!(provider["api_url"], url);
    assert_eq!(provider["available_models"][0]["name"], name);
    assert_eq!(
        provider["available_models"][1],
        json!({ "name": "groq/big", "max_tokens": 131072, "max_output_tokens": 8192 })
    );

    for client in [ClientProgram::Cursor, ClientProgram::Cline] {
        assert!(text(client).contains(url) && text(client).contains(name));
    }
    let aider = run(ClientProgram::Aider, Some(""), "", name).unwrap();
    assert_eq!(variable(&aider, "AIDER_MODEL"), format!("openai/{name}"));
    let webui = run(ClientProgram::OpenWebui, Some(""), "", "").unwrap();
    assert_eq!(variable(&webui, "OPENAI_API_BASE_URL"), url);
}
