//! Short-lived credentials from the identity that a cloud gives to this machine.
//!
//! One source is chosen by what is set up, and its failure is an error. To go on to the next, as
//! `reqsign`'s own chains do, would give a pod whose role is refused the role of its node.

mod aws;
mod azure;
mod host;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqsign_core::time::Timestamp;
use reqsign_core::{Error, ProvideCredential, Result};
use reqsign_google::{StaticCredentialProvider, VmMetadataCredentialProvider};
use secrecy::{ExposeSecret, SecretString};

use self::host::Host;
use super::cached_token::Token;
use super::failure::{BEFORE_DESCRIPTION, outage, quoted};
use crate::classify::{Failure, scrub};
use crate::config::{CloudIdentity, Credential, IdentitySource, Key, Provider};
use crate::providers::http::Http;

/// Credentials that state no end are read again after this, as another program may replace them.
const USUAL_LIFE: Duration = Duration::from_secs(15 * 60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

pub async fn issue(
    http: &Arc<Http>,
    provider: &Arc<Provider>,
    key: &Arc<Key>,
    identity: &CloudIdentity,
) -> std::result::Result<Token, Failure> {
    let host = Host::new(http, provider, key, identity);
    let token = match &identity.source {
        IdentitySource::Aws { profile } => aws::token(&host, profile.as_deref()).await,
        IdentitySource::GoogleFile(json) => {
            let source = StaticCredentialProvider::new(json.expose_secret());
            google_token(source.provide_credential(&host.context()).await)
        }
        IdentitySource::GoogleMetadata => {
            let source = VmMetadataCredentialProvider::new();
            google_token(
                source
                    .provide_credential(&host.without_proxy().context())
                    .await,
            )
        }
        IdentitySource::AzureManaged {
            resource,
            client_id,
        } => azure::token(&host, identity, resource, client_id.as_deref()).await,
    };
    token.map_err(|error| {
        let mut words = error.to_string();
        if let Some(cause) = std::error::Error::source(&error) {
            words = format!("{words}: {cause}");
        }
        for file in host.files_read() {
            let holder = Key {
                secret: Some(file),
                ..Key::clone(key)
            };
            words = scrub(provider, &holder, &words);
        }
        let words = quoted(provider, key, &words);
        outage(
            provider,
            key,
            &format!("the cloud gave none{BEFORE_DESCRIPTION}{words}"),
        )
    })
}

fn google_token(found: Result<Option<reqsign_google::Credential>>) -> Result<Token> {
    match found?.and_then(|credential| credential.token) {
        Some(it) => token(it.access_token, None, it.expires_at),
        None => Err(Error::config_invalid(
            "this machine has no service account; attach one, or set GOOGLE_APPLICATION_CREDENTIALS",
        )),
    }
}

fn token(secret: String, signing_key: Option<Credential>, end: Option<Timestamp>) -> Result<Token> {
    if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::unexpected(
            "the credentials are empty, or can't be sent",
        ));
    }
    let issued = SystemTime::now();
    let life = end.map_or(Ok(USUAL_LIFE), |end| {
        end.as_system_time().duration_since(issued)
    });
    let life = life.map_err(|_| Error::credential_invalid("the credentials have expired"))?;
    Ok(Token {
        secret: SecretString::from(secret),
        signing_key: signing_key.map(Arc::new),
        issued,
        life: life.min(LONGEST_LIFE),
    })
}
