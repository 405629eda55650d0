//! Azure's managed identity. `reqsign` can ask for one only on behalf of Azure's storage.

use bytes::Bytes;
use reqsign_core::time::Timestamp;
use reqsign_core::{Error, HttpSend, Result};
use serde_json::Value;

use super::host::Host;
use crate::config::CloudIdentity;
use crate::providers::credentials::cached_token::Token;
use crate::providers::text::escaped;

const METADATA_SERVICE: &str = "http://169.254.169.254";

pub(super) async fn token(
    host: &Host,
    identity: &CloudIdentity,
    resource: &str,
    client_id: Option<&str>,
) -> Result<Token> {
    let mut query = format!("resource={}", escaped(resource));
    query.extend(client_id.map(|id| format!("&client_id={}", escaped(id))));
    let endpoint = identity.variable("IDENTITY_ENDPOINT");
    let request = match endpoint.zip(identity.variable("IDENTITY_HEADER")) {
        // App Service, Functions and Container Apps.
        Some((endpoint, secret)) => {
            http::Request::get(format!("{endpoint}?api-version=2019-08-01&{query}"))
                .header("x-identity-header", secret)
        }
        None => {
            let moved = identity.variable("AZURE_POD_IDENTITY_AUTHORITY_HOST");
            let root = moved.unwrap_or(METADATA_SERVICE).trim_end_matches('/');
            let path = "/metadata/identity/oauth2/token?api-version=2018-02-01";
            http::Request::get(format!("{root}{path}&{query}")).header("metadata", "true")
        }
    };
    let reply = host
        .without_proxy()
        .http_send(request.body(Bytes::new())?)
        .await?;
    let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let Some(secret) = body["access_token"].as_str() else {
        let reason = body["error_description"]
            .as_str()
            .or(body["message"].as_str());
        return Err(Error::unexpected(format!(
            "the managed identity's service answered {}, {}",
            reply.status().as_u16(),
            reason.unwrap_or("with no token")
        )));
    };
    let end = &body["expires_on"];
    let end = end.as_i64().or_else(|| end.as_str()?.parse().ok());
    super::token(
        secret.to_owned(),
        None,
        end.map(Timestamp::from_second).transpose()?,
    )
}
