//! Which API a model is asked in, at which path, and how much one call takes.

use crate::wire::Format;
use crate::wire::quirks::EmbeddingDialect;
use crate::wire::request::Destination;
use crate::wire::request::kind::EmbeddingApi;

/// A translated call takes no more, so that its reply of floats is never too large to hold.
const MOST_TRANSLATED: usize = 512;

impl EmbeddingApi {
    /// The API in which `to` is asked for what a client has asked in this one. `None` if it has none.
    pub fn toward(self, to: &Destination<'_>) -> Option<Self> {
        let names = |word| to.model.to_ascii_lowercase().contains(word);
        let is_vertex = to.quirks.embeddings == EmbeddingDialect::Vertex;
        // Vertex AI has moved its later models from `predict` to `embedContent`.
        let predicts = || {
            !(names("gemini") || names("maas")) || names("embedding-001") || names("embedding-exp")
        };
        Some(match to.format {
            Format::Chat | Format::Responses => Self::OpenAi,
            Format::Gemini if is_vertex && predicts() => Self::VertexPredict,
            Format::Gemini if self == Self::GeminiSingle => self,
            Format::Gemini if is_vertex => Self::VertexSingle,
            Format::Gemini => Self::GeminiList,
            Format::Ollama if self == Self::OllamaSingle => self,
            Format::Ollama => Self::OllamaList,
            Format::Bedrock => match to.quirks.embeddings {
                EmbeddingDialect::Titan => Self::Titan,
                EmbeddingDialect::Cohere => Self::Cohere,
                _ if names("titan") => Self::Titan,
                _ if names("cohere") => Self::Cohere,
                _ => return None,
            },
            Format::Anthropic => return None,
        })
    }

    /// What follows the provider's base URL.
    pub(super) fn path(self, to: &Destination<'_>) -> String {
        let path = match self {
            Self::OpenAi | Self::OllamaSingle => "/embeddings",
            Self::OllamaList => "/embed",
            Self::GeminiList => "/models/{model}:batchEmbedContents",
            Self::GeminiSingle | Self::VertexSingle => "/models/{model}:embedContent",
            Self::VertexPredict => "/models/{model}:predict",
            Self::Titan | Self::Cohere => "/model/{model}/invoke",
        };
        to.path(path).into_owned()
    }

    /// How many inputs one call to `to` takes.
    pub(super) fn most_inputs(self, to: &Destination<'_>, is_translated: bool) -> usize {
        let usual = match self {
            Self::OpenAi | Self::OllamaList if is_translated => MOST_TRANSLATED,
            Self::OpenAi => 2048,
            Self::OllamaList => usize::MAX,
            Self::GeminiList => 100,
            Self::VertexPredict if to.model.contains("gemini") => 1,
            Self::VertexPredict => 250,
            Self::Cohere => 96,
            Self::GeminiSingle | Self::OllamaSingle | Self::VertexSingle | Self::Titan => 1,
        };
        let ruled = to.rules().filter_map(|rule| rule.max_inputs);
        ruled.fold(usual, usize::min).max(1)
    }

    /// How many tokens one call takes: three quarters of the vendor's limit, as they are estimated.
    pub(super) fn most_tokens(self) -> u64 {
        match self {
            Self::OpenAi => 225_000,
            Self::VertexPredict => 15_000,
            _ => u64::MAX,
        }
    }
}
