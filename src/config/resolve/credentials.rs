//! What one entry of `keys` proves itself with.

use ring::signature::RsaKeyPair;
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use secrecy::SecretString;
use serde_json::Value;

use crate::config::context::Context;
use crate::config::error::{Checked, Problem, Under, refuse};
use crate::config::schema::{AwsFile, EntraFile, KeyFile, OAuthFile};
use crate::config::{AwsKey, Credential, Grant, Proof, ServiceAccount, Url};

const ENTRA_AUTHORITY: &str = "https://login.microsoftonline.com";
const ENTRA_SCOPE: &str = "https://cognitiveservices.azure.com/.default";
const GOOGLE_TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const GOOGLE_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";

pub(super) enum Material {
    Secret(String),
    Credential(Credential),
}

/// One, unless the entry names a list of secrets.
pub(super) fn resolve(entry: &KeyFile, context: &mut Context<'_>) -> Checked<Vec<Material>> {
    let KeyFile {
        secret,
        oauth,
        entra,
        service_account,
        aws,
        ..
    } = entry;
    let grant = match (secret, oauth, entra, service_account, aws) {
        _ if context.skip_secrets => {
            // Stands in for the key, and differs from the others as the key would.
            return Ok(vec![Material::Secret(format!(
                "unread-{}",
                fastrand::u64(..)
            ))]);
        }
        (Some(secret), None, None, None, None) => match context.value(secret)? {
            json if json.starts_with('{') && json.contains("\"type\"") => google(&json),
            _ => {
                return Ok(context
                    .secrets(secret)?
                    .into_iter()
                    .map(Material::Secret)
                    .collect());
            }
        },
        (None, Some(file), None, None, None) => oauth_grant(file, context).under("oauth"),
        (None, None, Some(file), None, None) => entra_grant(file, context).under("entra"),
        (None, None, None, Some(file), None) => context
            .document(file)
            .and_then(|json| google(&json))
            .under("service_account"),
        (None, None, None, None, Some(file)) => {
            let key = aws_key(file, context).under("aws")?;
            return Ok(vec![Material::Credential(Credential::Aws(key))]);
        }
        _ => refuse(
            "a key needs exactly one of `secret`, `oauth`, `entra`, `service_account` and `aws`",
        ),
    };
    Ok(vec![Material::Credential(Credential::Grant(grant?))])
}

fn oauth_grant(file: &OAuthFile, context: &mut Context<'_>) -> Checked<Grant> {
    let secret = optional(&file.client_secret, context).under("client_secret")?;
    let refresh_token = optional(&file.refresh_token, context).under("refresh_token")?;
    if secret.is_none() && refresh_token.is_none() {
        return refuse("add a `refresh_token`, or a `client_secret` for client credentials");
    }
    let id = context.secret(&file.client_id).under("client_id")?;
    Ok(Grant {
        token_url: context
            .value(&file.token_url)
            .and_then(|text| url(&text))
            .under("token_url")?,
        scope: (!file.scope.is_empty()).then(|| file.scope.join(" ")),
        proof: Proof::Client {
            id,
            secret,
            refresh_token,
            audience: file.audience.clone(),
        },
    })
}

fn entra_grant(file: &EntraFile, context: &mut Context<'_>) -> Checked<Grant> {
    let tenant = context
        .value(&file.tenant)
        .and_then(super::cloud::word)
        .under("tenant")?;
    let authority = file.authority.as_deref().unwrap_or(ENTRA_AUTHORITY);
    let token_url = context.value(authority).and_then(|authority| {
        url(&format!(
            "{}/{tenant}/oauth2/v2.0/token",
            authority.trim_end_matches('/')
        ))
    });
    Ok(Grant {
        token_url: token_url.under("authority")?,
        scope: Some(file.scope.as_deref().unwrap_or(ENTRA_SCOPE).to_owned()),
        proof: Proof::Client {
            id: context.secret(&file.client_id).under("client_id")?,
            secret: Some(
                context
                    .secret(&file.client_secret)
                    .under("client_secret")?
                    .into(),
            ),
            refresh_token: None,
            audience: None,
        },
    })
}

/// A service account's key file, or the file that `gcloud auth application-default login` writes.
fn google(json: &str) -> Checked<Grant> {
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
        Some(_) => {
            return refuse(
                "only Google's `service_account` and `authorized_user` files can be used",
            );
        }
    };
    Ok(Grant {
        token_url: url(&token_url)?,
        scope,
        proof,
    })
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

fn aws_key(file: &AwsFile, context: &mut Context<'_>) -> Checked<AwsKey> {
    let secret = context
        .secret(&file.secret_access_key)
        .under("secret_access_key")?;
    Ok(AwsKey {
        access_key_id: context.secret(&file.access_key_id).under("access_key_id")?,
        secret_access_key: secret.into(),
        session_token: optional(&file.session_token, context).under("session_token")?,
    })
}

fn optional(setting: &Option<String>, context: &mut Context<'_>) -> Checked<Option<SecretString>> {
    setting
        .as_deref()
        .map(|setting| context.secret(setting).map(SecretString::from))
        .transpose()
}

fn url(text: &str) -> Checked<Url> {
    Url::parse(text).map_err(Problem::new)
}
