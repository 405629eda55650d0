//! What each client reads its settings from.

use serde_json::{Map, Value, json};

use super::choice::ChosenModel;
use super::script::Script;
use super::{GatewayAccess, editors};
use crate::cli::CommandResult;
use crate::wire::Format;

/// Holds the key for the clients that read it from a variable of our choice.
const KEY_VARIABLE: &str = "KEYWEIR_KEY";
/// What Claude Code and opencode ask for, unless a model allows less.
const AGENT_OUTPUT: u64 = 32_000;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum ClientProgram {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// opencode
    Opencode,
    /// aider
    Aider,
    /// Open WebUI
    OpenWebui,
    /// Cursor: values for its settings panel
    Cursor,
    /// Cline: values for its settings panel
    Cline,
    /// Continue: its config.yaml
    Continue,
    /// Zed: a part of its settings.json
    Zed,
    /// OpenAI's SDKs, and programs built on them
    Openai,
    /// Anthropic's SDKs
    Anthropic,
    /// Ollama's SDKs
    Ollama,
}

impl ClientProgram {
    /// A name like those that an agent asks for when it is given none.
    pub(super) fn own_model(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some("claude-sonnet-"),
            Self::Codex => Some("gpt-"),
            Self::Gemini => Some("gemini-"),
            _ => None,
        }
    }

    pub(super) fn script(self, gateway: &GatewayAccess) -> CommandResult<Script> {
        let mut script = Script::default();
        let out = &mut script;
        match self {
            Self::Claude => claude(gateway, out),
            Self::Codex => codex(gateway, out),
            Self::Gemini => gemini(gateway, out),
            Self::Opencode => opencode(gateway, out)?,
            Self::Aider => aider(gateway, out)?,
            Self::OpenWebui => open_webui(gateway, out),
            Self::Cursor => editors::cursor(gateway, out)?,
            Self::Cline => editors::cline(gateway, out)?,
            Self::Continue => editors::continue_dev(gateway, out)?,
            Self::Zed => editors::zed(gateway, out)?,
            Self::Openai => sdk(gateway, "OPENAI_BASE_URL", "/v1", "OPENAI_API_KEY", out),
            Self::Anthropic => sdk(gateway, "ANTHROPIC_BASE_URL", "", "ANTHROPIC_API_KEY", out),
            Self::Ollama => sdk(gateway, "OLLAMA_HOST", "", "OLLAMA_API_KEY", out),
        }
        let models = &gateway.models;
        if self.own_model().is_some() && models.main.is_none() && !models.serves_own {
            script.note(
                "no model is known here, so the client will ask for its vendor's; \
                 name another with --model PROVIDER/MODEL",
            );
        }
        Ok(script)
    }
}

fn claude(GatewayAccess { url, key, models }: &GatewayAccess, out: &mut Script) {
    out.set("ANTHROPIC_BASE_URL", url);
    // Unlike ANTHROPIC_API_KEY, this needs no approval, and can't replace a provider's key.
    out.set_word("ANTHROPIC_AUTH_TOKEN", key);
    // Subagents and plan mode ask for a tier, whatever the main model is.
    for name in ["MODEL", "DEFAULT_OPUS_MODEL", "DEFAULT_SONNET_MODEL"] {
        out.set_or_clear(&format!("ANTHROPIC_{name}"), models.name());
    }
    out.set_or_clear(
        "ANTHROPIC_DEFAULT_HAIKU_MODEL",
        models.small.as_deref().or(models.name()),
    );
    out.set_or_clear("CLAUDE_CODE_MAX_CONTEXT_TOKENS", models.context_window);
    let max_output = models.main.as_ref().and_then(|model| model.max_output);
    out.set_or_clear(
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
        max_output.filter(|it| *it < AGENT_OUTPUT),
    );
    out.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", 1);
    if let (Some(name), None) = (models.name(), models.context_window) {
        out.note(format!(
            "the context window of {name} is not known, so Claude Code may compact late; \
             set context_window in the model's table"
        ));
    }
}

fn codex(GatewayAccess { url, key, models }: &GatewayAccess, out: &mut Script) {
    let settings = [
        ("model", models.name().map(toml::Value::from)),
        (
            "model_context_window",
            models
                .context_window
                .and_then(|it| toml::Value::try_from(it).ok()),
        ),
        ("model_provider", Some("keyweir".into())),
        ("model_providers.keyweir.name", Some("keyweir".into())),
        (
            "model_providers.keyweir.base_url",
            Some(format!("{url}/v1").into()),
        ),
        ("model_providers.keyweir.env_key", Some(KEY_VARIABLE.into())),
    ];
    let lines = settings
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name} = {}", value?)));
    out.set_word(KEY_VARIABLE, key);
    out.wrap("codex", "-c", &lines.collect::<Vec<_>>());
}

fn gemini(GatewayAccess { url, key, models }: &GatewayAccess, out: &mut Script) {
    out.set("GOOGLE_GEMINI_BASE_URL", url);
    out.set_word("GEMINI_API_KEY", key);
    out.set_or_clear("GEMINI_MODEL", models.name());
    let settings = json!({ "security": { "auth": { "selectedType": "gemini-api-key" } } });
    out.note(format!(
        "Gemini CLI also needs this in ~/.gemini/settings.json: {settings}"
    ));
}

fn opencode(GatewayAccess { url, key, models }: &GatewayAccess, out: &mut Script) -> CommandResult {
    let main = models.needed_by("opencode")?;
    let entries = models.all().map(|it| (it.name.clone(), opencode_model(it)));
    let provider = json!({
        "npm": "@ai-sdk/openai-compatible",
        "options": { "baseURL": format!("{url}/v1"), "apiKey": format!("{{env:{KEY_VARIABLE}}}") },
        "models": entries.collect::<Map<_, _>>(),
    });
    let config = json!({
        "model": format!("keyweir/{}", main.name),
        "small_model": format!("keyweir/{}", models.small.as_ref().unwrap_or(&main.name)),
        "provider": { "keyweir": provider },
    });
    out.set_word(KEY_VARIABLE, key);
    out.set("OPENCODE_CONFIG_CONTENT", format_args!("{config:#}"));
    Ok(())
}

fn opencode_model(model: &ChosenModel) -> Value {
    let mut entry = Map::new();
    // Its chat client forgets signatures and encrypted reasoning, which these formats need back.
    if matches!(
        model.format,
        Some(Format::Anthropic | Format::Responses | Format::Gemini)
    ) {
        entry.insert("provider".into(), json!({ "npm": "@ai-sdk/anthropic" }));
    }
    if let Some(context) = model.context_window {
        let output = model.max_output.unwrap_or(AGENT_OUTPUT.min(context / 4));
        entry.insert(
            "limit".into(),
            json!({ "context": context, "output": output }),
        );
    }
    entry.into()
}

/// Its own variables leave `OPENAI_API_KEY` alone, which may hold a provider's key.
fn aider(GatewayAccess { url, key, models }: &GatewayAccess, out: &mut Script) -> CommandResult {
    let main = &models.needed_by("aider")?.name;
    let small = models.small.as_ref().unwrap_or(main);
    out.set("AIDER_OPENAI_API_BASE", format_args!("{url}/v1"));
    out.set_word("AIDER_OPENAI_API_KEY", key);
    out.set("AIDER_MODEL", format_args!("openai/{main}"));
    out.set("AIDER_WEAK_MODEL", format_args!("openai/{small}"));
    Ok(())
}

fn open_webui(GatewayAccess { url, key, .. }: &GatewayAccess, out: &mut Script) {
    out.set("OPENAI_API_BASE_URL", format_args!("{url}/v1"));
    out.set_word("OPENAI_API_KEY", key);
    out.note(
        "Open WebUI reads these at its first start only; later, enter them under Admin Settings, \
         Connections. From a container, it needs an address other than loopback",
    );
}

fn sdk(
    gateway: &GatewayAccess,
    url_variable: &str,
    path: &str,
    key_variable: &str,
    out: &mut Script,
) {
    out.set(url_variable, format_args!("{}{path}", gateway.url));
    out.set_word(key_variable, &gateway.key);
    out.note(match gateway.models.name() {
        Some(name) => format!("ask for the model {name}"),
        None => "ask for a model as PROVIDER/MODEL".to_owned(),
    });
}
