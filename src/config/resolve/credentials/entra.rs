//! An `entra` key: an application's secret, or Azure's default. That is the first there is of a
//! secret in the environment, a workload identity and a managed identity.

use super::{cloud_identity, required, url};
use crate::config::context::Context;
use crate::config::error::{Checked, Under};
use crate::config::resolve::cloud::word;
use crate::config::schema::EntraFile;
use crate::config::{Grant, IdentitySource, OAuthGrant, Proof};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const SCOPE: &str = "https://cognitiveservices.azure.com/.default";

pub(super) fn grant(file: &EntraFile, context: &mut Context<'_>) -> Checked<Grant> {
    let is_default = file.identity.is_some();
    let or_variable = |setting: &Option<String>, name: &str| {
        let fallback = context.reference_to(name).filter(|_| is_default);
        setting.clone().or(fallback)
    };
    let tenant = or_variable(&file.tenant, "AZURE_TENANT_ID");
    let client_id = or_variable(&file.client_id, "AZURE_CLIENT_ID");
    let client_secret = or_variable(&file.client_secret, "AZURE_CLIENT_SECRET");
    let authority = or_variable(&file.authority, "AZURE_AUTHORITY_HOST");
    let token_file = or_variable(&None, "AZURE_FEDERATED_TOKEN_FILE");
    let scope = file.scope.as_deref().unwrap_or(SCOPE);

    let proof = match token_file {
        _ if client_secret.is_some() || !is_default => Proof::Client {
            id: required(client_id, "client_id", context)?,
            secret: Some(required(client_secret, "client_secret", context)?.into()),
            refresh_token: None,
            audience: None,
        },
        Some(reference) => Proof::Federated {
            id: required(client_id, "client_id", context)?,
            token_file: context.value(&reference).map(|path| context.path(&path))?,
        },
        None => {
            let client_id = client_id.map(|id| context.secret(&id)).transpose();
            let source = IdentitySource::AzureManaged {
                resource: scope.trim_end_matches("/.default").to_owned(),
                client_id: client_id.under("client_id")?,
            };
            return Ok(cloud_identity(source, context));
        }
    };
    let tenant = word(required(tenant, "tenant", context)?).under("tenant")?;
    let authority = context.value(authority.as_deref().unwrap_or(AUTHORITY));
    let token_url = authority.and_then(|it| {
        url(&format!(
            "{}/{tenant}/oauth2/v2.0/token",
            it.trim_end_matches('/')
        ))
    });
    Ok(Grant::OAuth(OAuthGrant {
        token_url: token_url.under("authority")?,
        scope: Some(scope.to_owned()),
        proof,
    }))
}
