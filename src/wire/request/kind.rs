//! What a request is for, where its reading, its reply or its cost depend on that.

use crate::wire::Format;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallKind {
    /// A model's turn, or a call of which keyweir knows only the model.
    #[default]
    Other,
    /// OpenAI's older route for a text's continuation.
    Completion,
    Embeddings(EmbeddingApi),
    Images,
    ImageEdit,
    Speech,
    /// A transcription, or a translation of a recording.
    Transcript,
}

/// A way to ask for embeddings. Clients speak the first five.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EmbeddingApi {
    OpenAi,
    GeminiList,
    GeminiSingle,
    OllamaList,
    OllamaSingle,
    VertexPredict,
    VertexSingle,
    Titan,
    Cohere,
}

impl CallKind {
    /// `path` is the one under a provider's base URL, as in `Operation::Forward`.
    pub(super) fn of(client: Format, path: &str) -> Self {
        match path {
            "/completions" => Self::Completion,
            "/images/generations" => Self::Images,
            "/images/edits" => Self::ImageEdit,
            "/audio/speech" => Self::Speech,
            "/audio/transcriptions" | "/audio/translations" => Self::Transcript,
            "/embeddings" if client == Format::Ollama => {
                Self::Embeddings(EmbeddingApi::OllamaSingle)
            }
            "/embeddings" => Self::Embeddings(EmbeddingApi::OpenAi),
            "/embed" => Self::Embeddings(EmbeddingApi::OllamaList),
            "/models/{model}:embedContent" => Self::Embeddings(EmbeddingApi::GeminiSingle),
            "/models/{model}:batchEmbedContents" => Self::Embeddings(EmbeddingApi::GeminiList),
            _ => Self::Other,
        }
    }
}
