//! Keys that aren't sent as they are: they are traded for a token, or they sign each call.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ring::signature::RsaKeyPair;
use secrecy::{ExposeSecret, SecretString};

use super::Url;

#[derive(Debug)]
pub enum Credential {
    Grant(Grant),
    Aws(AwsKey),
}

/// What is traded for credentials that expire.
#[derive(Debug)]
pub enum Grant {
    OAuth(OAuthGrant),
    Cloud(CloudIdentity),
}

/// The identity that a cloud gives to this machine or its user.
#[derive(Debug)]
pub struct CloudIdentity {
    pub source: IdentitySource,
    /// The cloud's own variables, which say where its credentials are.
    pub variables: BTreeMap<String, SecretString>,
}

#[derive(Debug)]
pub enum IdentitySource {
    Aws {
        profile: Option<String>,
    },
    /// The JSON that sets up workload identity federation, or impersonation.
    GoogleFile(SecretString),
    GoogleMetadata,
    AzureManaged {
        resource: String,
        client_id: Option<String>,
    },
}

/// An OAuth2 grant, for which a token server gives access tokens.
#[derive(Debug)]
pub struct OAuthGrant {
    pub token_url: Url,
    pub scope: Option<String>,
    pub proof: Proof,
}

#[derive(Debug)]
pub enum Proof {
    /// With a refresh token, that grant; without, client credentials.
    Client {
        id: String,
        secret: Option<SecretString>,
        refresh_token: Option<SecretString>,
        audience: Option<String>,
    },
    ServiceAccount(Box<ServiceAccount>),
    /// Client credentials with an assertion, which Kubernetes keeps fresh in a file.
    Federated {
        id: String,
        token_file: PathBuf,
    },
}

/// A Google service account, which signs its own assertions.
#[derive(Debug)]
pub struct ServiceAccount {
    pub email: String,
    pub key_id: Option<String>,
    /// The key pair's `Debug` shows only the public half.
    pub key: RsaKeyPair,
    /// The token URL as the account's file has it.
    pub audience: String,
    pub project: Option<String>,
}

#[derive(Debug)]
pub struct AwsKey {
    pub access_key_id: String,
    pub secret_access_key: SecretString,
    pub session_token: Option<SecretString>,
}

/// The clouds' variables that hold a secret.
const SECRET_VARIABLES: [&str; 4] = [
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "IDENTITY_HEADER",
];
/// Those that say who the gateway is. The others may differ between the gateways of a fleet.
const IDENTIFYING_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN"];

impl Credential {
    /// What a server might echo, and nobody may see.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let secrets = match self {
            Self::Aws(key) => [
                Some(&key.secret_access_key),
                key.session_token.as_ref(),
                None,
                None,
            ],
            Self::Grant(Grant::OAuth(grant)) => match &grant.proof {
                Proof::Client {
                    secret,
                    refresh_token,
                    ..
                } => [secret.as_ref(), refresh_token.as_ref(), None, None],
                _ => [None; 4],
            },
            Self::Grant(Grant::Cloud(cloud)) => SECRET_VARIABLES.map(|it| cloud.variables.get(it)),
        };
        secrets
            .into_iter()
            .flatten()
            .map(ExposeSecret::expose_secret)
    }

    /// Text that tells it from any other, secrets included.
    pub(super) fn identity(&self) -> String {
        let public = match self {
            Self::Aws(key) => key.access_key_id.clone(),
            Self::Grant(Grant::OAuth(grant)) => grant.identity(),
            Self::Grant(Grant::Cloud(cloud)) => return cloud.identity(),
        };
        self.secrets()
            .fold(public, |text, secret| text + "\n" + secret)
    }
}

impl OAuthGrant {
    fn identity(&self) -> String {
        let who = match &self.proof {
            Proof::Client { id, audience, .. } => {
                [id, audience.as_deref().unwrap_or_default()].join("\n")
            }
            Proof::ServiceAccount(account) => {
                format!("{}\n{}", account.email, hex::encode(account.key.public()))
            }
            Proof::Federated { id, .. } => id.clone(),
        };
        let url = &self.token_url;
        let scope = self.scope.as_deref().unwrap_or_default();
        [&url.origin.authority, &url.target(), scope, &who].join("\n")
    }
}

impl CloudIdentity {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(ExposeSecret::expose_secret)
    }

    fn identity(&self) -> String {
        match &self.source {
            IdentitySource::Aws { profile } => {
                let who = IDENTIFYING_VARIABLES.map(|name| self.variable(name).unwrap_or_default());
                format!(
                    "aws\n{}\n{}",
                    profile.as_deref().unwrap_or_default(),
                    who.join("\n")
                )
            }
            IdentitySource::GoogleFile(json) => json.expose_secret().to_owned(),
            IdentitySource::GoogleMetadata => "google\nmetadata".to_owned(),
            IdentitySource::AzureManaged {
                resource,
                client_id,
            } => {
                format!(
                    "azure\n{resource}\n{}",
                    client_id.as_deref().unwrap_or_default()
                )
            }
        }
    }
}
