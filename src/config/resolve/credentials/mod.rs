//! What one entry of `keys` proves itself with.

mod aws;
mod entra;
mod google;

use secrecy::SecretString;

use crate::config::context::Context;
use crate::config::error::{Checked, Problem, Under, refuse};
use crate::config::schema::{KeyFile, OAuthFile};
use crate::config::{CloudIdentity, Credential, Grant, IdentitySource, OAuthGrant, Proof, Url};

/// How the variables begin that a cloud's chain of credentials reads.
const CLOUD_VARIABLES: [&str; 5] = ["AWS_", "AZURE_POD_", "GCE_", "GOOGLE_", "IDENTITY_"];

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
            json if json.starts_with('{') && json.contains("\"type\"") => {
                google::from_json(&json, context)
            }
            _ => {
                return Ok(context
                    .secrets(secret)?
                    .into_iter()
                    .map(Material::Secret)
                    .collect());
            }
        },
        (None, Some(file), None, None, None) => oauth_grant(file, context).under("oauth"),
        (None, None, Some(file), None, None) => entra::grant(&file.0, context).under("entra"),
        (None, None, None, Some(file), None) => {
            google::grant(file, entry.asks_for_googles_default(), context).under("service_account")
        }
        (None, None, None, None, Some(file)) => {
            let credential = aws::credential(&file.0, context).under("aws")?;
            return Ok(vec![Material::Credential(credential)]);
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
    Ok(Grant::OAuth(OAuthGrant {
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
    }))
}

/// Takes the cloud's variables from the config's, so that `.env` counts for them too.
fn cloud_identity(source: IdentitySource, context: &Context<'_>) -> Grant {
    let is_read =
        |name: &str| name == "HOME" || CLOUD_VARIABLES.iter().any(|it| name.starts_with(it));
    let read = context.variables().iter().filter(|(name, _)| is_read(name));
    let variables = read.map(|(name, it)| (name.clone(), it.value.as_str().into()));
    Grant::Cloud(CloudIdentity {
        source,
        variables: variables.collect(),
    })
}

fn required(setting: Option<String>, name: &str, context: &mut Context<'_>) -> Checked<String> {
    match setting {
        Some(setting) => context.secret(&setting).under(name),
        None => refuse(format!("`{name}` is missing; add it")),
    }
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
