//! Who is calling, and what they may ask for.

use std::borrow::Cow;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use crate::config::{Client, Config};
use crate::wire::{Fault, FaultKind};

const HOW: &str = "send a gateway key as `Authorization: Bearer KEY` or in `x-api-key`";

/// The caller of a request. A gateway without client keys serves anyone.
#[derive(Clone, Debug, Default)]
pub struct Caller(Option<Arc<Client>>);

impl Caller {
    /// Judges the first key sent. `query` is given only where a key may stand in it.
    pub fn identify(
        config: &Config,
        headers: &HeaderMap,
        query: Option<&str>,
    ) -> Result<Self, Fault> {
        if config.clients.is_empty() {
            return Ok(Self(None));
        }
        let refuse = |problem| {
            Fault::new(FaultKind::Unauthenticated, format!("the API key is {problem}: {HOW}"))
        };
        let key = first_key(headers, query).map_err(refuse)?;
        let digest: [u8; 32] = Sha256::digest(&*key).into();
        let client = config.clients.get(&digest).ok_or_else(|| refuse("unknown"))?;
        Ok(Self(Some(client.clone())))
    }

    pub fn name(&self) -> Arc<str> {
        self.0.as_ref().map_or_else(|| "anonymous".into(), |client| client.name.clone())
    }

    pub fn may_use(&self, model: &str) -> bool {
        self.0.as_ref().is_none_or(|client| client.may_use(model))
    }

    pub fn check_model(&self, model: &str) -> Result<(), Fault> {
        if self.may_use(model) {
            return Ok(());
        }
        let model = &model[..model.floor_char_boundary(128)];
        let message =
            format!("this key may not use the model {model:?}; /v1/models lists those it may");
        Err(Fault::new(FaultKind::Forbidden, message))
    }
}

/// The key, or the word for what is wrong with it.
fn first_key<'a>(
    headers: &'a HeaderMap,
    query: Option<&'a str>,
) -> Result<Cow<'a, [u8]>, &'static str> {
    let header = |name: &str| {
        Some(headers.get(name)?.as_bytes().trim_ascii()).filter(|value| !value.is_empty())
    };
    if let Some(value) = header(AUTHORIZATION.as_str()) {
        return match value.split_at_checked("bearer ".len()) {
            Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => {
                Ok(key.trim_ascii().into())
            }
            _ => Err("malformed"),
        };
    }
    let in_query = || query?.split('&').find_map(|pair| pair.strip_prefix("key="));
    let in_header = header("x-api-key").or_else(|| header("x-goog-api-key")).map(Cow::from);
    in_header.or_else(|| in_query().map(|key| percent_decode_str(key).into())).ok_or("missing")
}
