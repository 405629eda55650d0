//! LiteLLM's names for providers.

use crate::config::Url;
use crate::config::resolve::{Preset, Presets};

/// Those that are named otherwise than their presets.
const PRESETS: [(&str, &str); 11] = [
    ("azure_ai", "azure"),
    ("bedrock_converse", "bedrock"),
    ("cohere_chat", "cohere"),
    ("fireworks_ai", "fireworks"),
    ("hosted_vllm", "vllm"),
    ("nvidia_nim", "nvidia"),
    ("ollama_chat", "ollama"),
    ("together_ai", "together"),
    ("vercel_ai_gateway", "vercel"),
    ("vertex_ai", "vertex"),
    ("vertex_ai_beta", "vertex"),
];

/// Those without a preset that speak OpenAI's format, with their address if they have a fixed one.
const COMPATIBLE: [(&str, Option<&str>); 16] = [
    ("aiohttp_openai", None),
    ("codestral", Some("https://codestral.mistral.ai/v1")),
    ("custom_openai", None),
    ("databricks", None),
    ("hyperbolic", Some("https://api.hyperbolic.xyz/v1")),
    ("infinity", None),
    ("jina_ai", Some("https://api.jina.ai/v1")),
    ("litellm_proxy", None),
    ("llamafile", None),
    ("nebius", Some("https://api.studio.nebius.ai/v1")),
    ("novita", Some("https://api.novita.ai/v3/openai")),
    ("openai_like", None),
    ("perplexity", Some("https://api.perplexity.ai")),
    (
        "volcengine",
        Some("https://ark.cn-beijing.volces.com/api/v3"),
    ),
    ("voyage", Some("https://api.voyageai.com/v1")),
    ("xinference", None),
];

/// Where the usual variables don't begin with the provider's name.
const VARIABLE_PREFIXES: [(&str, &str); 4] = [
    ("cohere_chat", "COHERE"),
    ("ollama_chat", "OLLAMA"),
    ("perplexity", "PERPLEXITYAI"),
    ("together_ai", "TOGETHERAI"),
];

/// How the names of models begin whose provider may be left out.
const IMPLIED: [(&str, &str); 13] = [
    ("chatgpt-", "openai"),
    ("claude-", "anthropic"),
    ("command", "cohere"),
    ("dall-e-", "openai"),
    ("ft:", "openai"),
    ("gemini-", "vertex_ai"),
    ("gpt-", "openai"),
    ("o1", "openai"),
    ("o3", "openai"),
    ("o4", "openai"),
    ("text-embedding-", "openai"),
    ("tts-", "openai"),
    ("whisper-", "openai"),
];

pub(super) struct Service<'p> {
    /// LiteLLM's name for it.
    pub name: String,
    /// `None` for a server that speaks OpenAI's format.
    pub preset: Option<&'p Preset>,
    pub address: Option<&'static str>,
}

impl<'p> Service<'p> {
    pub fn named(name: &str, presets: &'p Presets) -> Option<Self> {
        let preset = presets.find(look_up(&PRESETS, name).unwrap_or(name));
        let compatible = look_up(&COMPATIBLE, name);
        (preset.is_some() || compatible.is_some()).then(|| Self {
            name: name.to_owned(),
            preset,
            address: compatible.flatten(),
        })
    }

    /// The name of a variable that LiteLLM reads unasked, such as `GROQ_API_KEY`.
    pub fn variable(&self, suffix: &str) -> String {
        let prefix = look_up(&VARIABLE_PREFIXES, &self.name).unwrap_or(&self.name);
        format!("{}_{suffix}", prefix.to_uppercase().replace('-', "_"))
    }

    pub fn is(&self, preset: &str) -> bool {
        self.preset.is_some_and(|it| it.name == preset)
    }
}

/// The provider that LiteLLM takes a model's bare name to be of.
pub(super) fn implied_by(model: &str) -> Option<&'static str> {
    let found = IMPLIED.iter().find(|(start, _)| model.starts_with(start));
    found.map(|(_, provider)| *provider)
}

/// The hosted service whose address is `url`.
pub(super) fn preset_at<'p>(url: &Url, presets: &'p Presets) -> Option<&'p Preset> {
    let address = |preset: &Preset| Url::parse(preset.table.get("base_url")?.as_str()?).ok();
    let target = url.target();
    let is_it = |own: Url| own.origin == url.origin && own.path == target.trim_end_matches('/');
    presets
        .all()
        .iter()
        .find(|it| !it.is_local() && address(it).is_some_and(is_it))
}

fn look_up<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table
        .iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| *value)
}
