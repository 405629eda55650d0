//! What an operator can change.

use serde::Deserialize;

use super::AdminServer;
use super::message::{AdminReply, AdminResult};
use crate::config::Config;

/// Unknown fields are refused, as a mistyped `key` would make it the whole provider's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchRequest {
    provider: String,
    key: Option<String>,
    on: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clear {
    provider: String,
    key: Option<String>,
    model: Option<String>,
}

impl AdminServer {
    pub(super) fn switch(
        &self,
        SwitchRequest { provider, key, on }: SwitchRequest,
        config: &Config,
    ) -> AdminResult {
        let key = key.as_deref();
        operate(config, &provider, key, || {
            self.gateway.admission.switch(&provider, key, on)
        })?;
        tracing::info!(
            provider,
            key,
            "an operator switched it {}",
            if on { "on" } else { "off" }
        );
        Ok(AdminReply::done())
    }

    pub(super) fn clear(
        &self,
        Clear {
            provider,
            key,
            model,
        }: Clear,
        config: &Config,
    ) -> AdminResult {
        let key = key.as_deref();
        let model = model.as_deref();
        operate(config, &provider, key, || {
            self.gateway.admission.clear(&provider, key, model)
        })?;
        tracing::info!(
            provider,
            key,
            model,
            "an operator cleared its rests and breakers"
        );
        Ok(AdminReply::done())
    }
}

fn operate(
    config: &Config,
    provider: &str,
    key: Option<&str>,
    act: impl FnOnce() -> Option<()>,
) -> Result<(), AdminReply> {
    let missing =
        |what: String| AdminReply::error(404, format!("{what}; /api/status has the names"));
    config
        .provider(provider)
        .ok_or_else(|| missing(format!("there is no provider {provider:?}")))?;
    act().ok_or_else(|| {
        missing(format!(
            "{provider} has no key {:?}",
            key.unwrap_or_default()
        ))
    })
}
