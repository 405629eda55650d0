//! AWS's sources of credentials, in the order of its SDKs.

use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, Credential as Found,
    DefaultCredentialProvider, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, SharedConfig,
};
use reqsign_core::{Context, Error, ProvideCredential, Result};

use super::host::Host;
use crate::config::{AwsKey, Credential};
use crate::providers::credentials::cached_token::Token;

const CONTAINER_VARIABLES: [&str; 2] = [
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];
/// With one of these, a profile has a key, a role or a sign-in.
const PROFILE_SETTINGS: [&str; 4] = [
    "aws_access_key_id",
    "role_arn",
    "sso_session",
    "sso_start_url",
];

pub(super) async fn token(host: &Host, profile: Option<&str>) -> Result<Token> {
    let found = find(host, profile).await?;
    let found = found.ok_or_else(|| Error::config_invalid("no AWS credentials were found"))?;
    let key = Credential::Aws(AwsKey {
        access_key_id: found.access_key_id,
        secret_access_key: found.secret_access_key.as_str().into(),
        session_token: found.session_token.map(Into::into),
    });
    super::token(found.secret_access_key, Some(key), found.expires_in)
}

/// A `profile` that the key names goes before all else.
async fn find(host: &Host, profile: Option<&str>) -> Result<Option<Found>> {
    let context = host.context();
    let is_set = |name: &str| context.env_var(name).is_some();
    if profile.is_none() && is_set("AWS_ACCESS_KEY_ID") {
        return EnvCredentialProvider::new()
            .provide_credential(&context)
            .await;
    }
    if profile.is_none() && is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
        let source = WebIdentity::new().with_regional_sts_endpoint();
        return source.provide_credential(&context).await;
    }
    let named = profile
        .map(str::to_owned)
        .or(context.env_var("AWS_PROFILE"));
    let name = named.as_deref().unwrap_or("default");
    let profile = SharedConfig::new()
        .with_profile(name)
        .load(&context)
        .await?;
    if let Some(found) = from_profile(&profile, &context).await? {
        return Ok(Some(found));
    }
    if named.is_some() {
        return Err(Error::config_invalid(format!(
            "the profile {name} has no credentials"
        )));
    }
    let local = host.without_proxy().context();
    match CONTAINER_VARIABLES.into_iter().any(is_set) {
        true => {
            ECSCredentialProvider::new()
                .provide_credential(&local)
                .await
        }
        false => {
            IMDSv2CredentialProvider::new()
                .provide_credential(&local)
                .await
        }
    }
}

async fn from_profile(profile: &Profile, context: &Context) -> Result<Option<Found>> {
    let name = profile.name();
    if let Some((role, file)) = profile
        .get("role_arn")
        .zip(profile.get("web_identity_token_file"))
    {
        let source = WebIdentity::with_config(role.to_owned(), file.into());
        source
            .with_regional_sts_endpoint()
            .provide_credential(context)
            .await
    } else if PROFILE_SETTINGS.iter().any(|it| profile.get(it).is_some()) {
        let chain = DefaultCredentialProvider::builder().with_profile(name);
        let chain = chain
            .no_env()
            .no_web_identity()
            .no_process()
            .no_ecs()
            .no_imds();
        let found = chain.build().provide_credential(context).await?;
        let incomplete = || Error::config_invalid(format!("the profile {name} is incomplete"));
        found.ok_or_else(incomplete).map(Some)
    } else if let Some(command) = profile.get("credential_process") {
        let source = ProcessCredentialProvider::new().with_command(command);
        source.provide_credential(context).await
    } else {
        Ok(None)
    }
}
