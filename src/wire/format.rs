//! The list of wire formats: the one place that names them all.

use std::fmt;

use http::{HeaderMap, Uri};
use serde::Deserialize;

use super::codec::{ClientFormat, Endpoint, Operation, UpstreamFormat};
use super::{anthropic, chat};

/// A way to ask a model for a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// OpenAI Chat Completions.
    Chat,
    /// Anthropic Messages.
    Anthropic,
}

impl Format {
    pub const ALL: [Self; 2] = [Self::Chat, Self::Anthropic];

    /// The name in a config file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Anthropic => "anthropic",
        }
    }

    /// What a provider's base URL ends in, when it is given without a version.
    pub fn version_path(self) -> &'static str {
        "/v1"
    }

    pub fn upstream(self) -> &'static dyn UpstreamFormat {
        match self {
            Self::Chat => &chat::Chat,
            Self::Anthropic => &anthropic::Anthropic,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Endpoint {
    /// What a request asks for. For a path that no format has, the format to say so in.
    pub fn find(uri: &Uri, headers: &HeaderMap) -> Result<Self, &'static dyn ClientFormat> {
        let path = unversioned(uri.path());
        let generate = |client| Ok(Self { client, operation: Operation::Generate { model: None } });
        match path {
            "/chat/completions" => generate(&chat::Chat),
            "/messages" => generate(&anthropic::Anthropic),
            "/models" => Ok(Self { client: by_headers(headers), operation: Operation::ListModels }),
            _ => Err(by_headers(headers)),
        }
    }
}

/// Base URLs get typed with and without `/v1`, and SDKs add their own.
fn unversioned(path: &str) -> &str {
    let mut path = path.trim_end_matches('/');
    while let Some(rest) = ["/v1", "/"]
        .iter()
        .find_map(|prefix| path.strip_prefix(prefix).filter(|rest| rest.starts_with('/')))
    {
        path = rest;
    }
    path
}

/// The format of a client whose path doesn't give it away.
fn by_headers(headers: &HeaderMap) -> &'static dyn ClientFormat {
    if headers.contains_key("anthropic-version") { &anthropic::Anthropic } else { &chat::Chat }
}
