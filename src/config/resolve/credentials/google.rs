//! A `service_account` key: a file of Google's, or its application default credentials.

use ring::signature::RsaKeyPair;
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::Value;

use super::{cloud_identity, url};
use crate::config::context::Context;
use crate::config::error::{Checked, Problem, refuse};
use crate::config::{Grant, IdentitySource, OAuthGrant, Proof, ServiceAccount};

const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub(super) fn grant(setting: &str, is_default: bool, context: &mut Context<'_>) -> Checked<Grant> {
    let file = match is_default {
        true => default_file(context),
        false => Some(setting.to_owned()),
    };
    match file {
        Some(file) => from_json(&context.document(&file)?, context),
        None => Ok(cloud_identity(IdentitySource::GoogleMetadata, context)),
    }
}

/// The file that a variable names, or else that of `gcloud auth application-default login`.
fn default_file(context: &Context<'_>) -> Option<String> {
    context
        .reference_to("GOOGLE_APPLICATION_CREDENTIALS")
        .or_else(|| {
            let moved = context.variables().get("CLOUDSDK_CONFIG");
            let folder = moved.map_or("~/.config/gcloud", |it| &it.value);
            let file = format!("{folder}/application_default_credentials.json");
            context
                .path(&file)
                .is_file()
                .then(|| format!("file:{file}"))
        })
}

pub(super) fn from_json(json: &str, context: &Context<'_>) -> Checked<Grant> {
    let file: Value = serde_json::from_str(json)
        .or_else(|_| refuse("expected the JSON key file of a Google service account"))?;
    let text = |name: &str| file.get(name).and_then(Value::as_str).map(str::to_owned);
    let needed = |name: &str| {
        text(name)
            .ok_or_else(|| Problem::new(format!("the key file has no `{name}`; download it again")))
    };
    let token_url = text("token_uri").unwrap_or_else(|| GOOGLE_TOKEN_URL.to_owned());
    let (scope, proof) = match text("type").as_deref() {
        Some("service_account") | None => {
            let account = ServiceAccount {
                email: needed("client_email")?,
                key_id: text("private_key_id"),
                key: rsa_key(&needed("private_key")?)?,
                audience: token_url.clone(),
                project: text("project_id"),
            };
            (
                Some(GOOGLE_SCOPE.to_owned()),
                Proof::ServiceAccount(Box::new(account)),
            )
        }
        Some("authorized_user") => {
            let id = needed("client_id")?;
            let secret = Some(needed("client_secret")?.into());
            let refresh_token = Some(needed("refresh_token")?.into());
            (
                None,
                Proof::Client {
                    id,
                    secret,
                    refresh_token,
                    audience: None,
                },
            )
        }
        Some("external_account" | "impersonated_service_account") => {
            return Ok(cloud_identity(
                IdentitySource::GoogleFile(json.into()),
                context,
            ));
        }
        Some(_) => {
            return refuse(
                "only Google's files of the types `service_account`, `authorized_user`, \
                 `external_account` and `impersonated_service_account` can be used",
            );
        }
    };
    Ok(Grant::OAuth(OAuthGrant {
        token_url: url(&token_url)?,
        scope,
        proof,
    }))
}

/// A key that has been through a shell or a secret store often has `\n` for its line ends.
fn rsa_key(pem: &str) -> Checked<RsaKeyPair> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(pem.replace("\\n", "\n").as_bytes()).ok();
    der.and_then(|der| RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok())
        .ok_or_else(|| {
            Problem::new(
                "`private_key` is no RSA key of 2048 bits or more; download the file again",
            )
        })
}
