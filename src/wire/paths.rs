//! The gateway's routes: which format a client speaks, and what it asks for.

use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;

use super::anthropic::Anthropic;
use super::chat::Chat;
use super::codec::{ClientEndpoint, ClientFormat, Operation};
use super::gemini::{self, Gemini};
use super::responses::Responses;
use super::{Format, ollama};

const OPENAI_FORMATS: &[Format] = &[Format::Chat, Format::Responses];
/// OpenAI's other routes whose body names a model.
const OPENAI_FORWARDED: [&str; 9] = [
    "/embeddings",
    "/completions",
    "/moderations",
    "/rerank",
    "/images/generations",
    "/images/edits",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
];

impl ClientEndpoint {
    /// What a request asks for. For a path that no format has, the format to say so in.
    pub fn find(uri: &Uri, headers: &HeaderMap) -> Result<Self, &'static dyn ClientFormat> {
        let path = unversioned(uri.path());
        let (client, operation): (&dyn ClientFormat, _) = match path {
            "/chat/completions" => (&Chat, Operation::Generate { model: None }),
            "/responses" => (&Responses, Operation::Generate { model: None }),
            "/responses/input_tokens" => (&Responses, Operation::CountTokens { model: None }),
            "/responses/compact" => {
                let formats = &[Format::Responses];
                let path = "/responses/compact";
                (
                    &Responses,
                    Operation::Forward {
                        model: None,
                        formats,
                        path,
                    },
                )
            }
            "/messages" => (&Anthropic, Operation::Generate { model: None }),
            "/messages/count_tokens" => (&Anthropic, Operation::CountTokens { model: None }),
            "/me" => (caller(uri, headers), Operation::DescribeCaller),
            "/models" if is_codex(uri) => (&Responses, Operation::ListModels),
            "/models" => (caller(uri, headers), Operation::ListModels),

            _ if let Some(name) = path.strip_prefix("/models/") => {
                let name = percent_decode_str(name).decode_utf8_lossy();
                if let Some(endpoint) = gemini::endpoint(&name, uri) {
                    return Ok(endpoint);
                }
                let model = Some(name.into_owned());
                (caller(uri, headers), Operation::DescribeModel { model })
            }
            _ if let Some(path) = OPENAI_FORWARDED.into_iter().find(|known| *known == path) => (
                &Chat,
                Operation::Forward {
                    model: None,
                    formats: OPENAI_FORMATS,
                    path,
                },
            ),
            // The AI SDK leaves out `models/` before a name that has a slash.
            _ if let Some(name) = path.strip_prefix('/')
                && let name = percent_decode_str(name).decode_utf8_lossy()
                && name.contains('/')
                && let Some(endpoint) = gemini::endpoint(&name, uri) =>
            {
                return Ok(endpoint);
            }
            _ if let Some(name) = path.strip_prefix("/api/") => return ollama::endpoint(name),
            _ => return Err(caller(uri, headers)),
        };
        Ok(Self { client, operation })
    }
}

/// Base URLs get typed with and without `/v1`, and SDKs add their own.
pub fn unversioned(path: &str) -> &str {
    let mut path = path.trim_end_matches('/');
    while let Some(rest) = ["/v1", "/v1beta", "/v1alpha", "/"]
        .iter()
        .find_map(|prefix| {
            path.strip_prefix(prefix)
                .filter(|rest| rest.starts_with('/'))
        })
    {
        path = rest;
    }
    path
}

/// The format of a client whose path doesn't give it away.
fn caller(uri: &Uri, headers: &HeaderMap) -> &'static dyn ClientFormat {
    if headers.contains_key("anthropic-version") {
        &Anthropic
    } else if gemini::is_caller(uri, headers) {
        &Gemini::Whole
    } else {
        &Chat
    }
}

/// Whether a request for the list of models comes from Codex, which names its version.
fn is_codex(uri: &Uri) -> bool {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    parameters.any(|pair| pair.starts_with("client_version="))
}
