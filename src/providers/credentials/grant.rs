//! Trades a grant for an access token (RFC 6749, and RFC 7523 for service accounts).

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Method, header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::cached_token::Token;
use super::cloud;
use super::crypto::sign_rs256;
use super::failure::{BEFORE_DESCRIPTION, outage, quoted};
use super::peers::Peers;
use super::refresh_files::{RefreshFiles, RefreshLock, RefreshToken};
use super::shared::{RefreshTurn, SharedGrant};
use crate::classify::{Failure, Verdict};
use crate::config::{Grant, Key, OAuthGrant, Proof, Provider, ServiceAccount};
use crate::providers::http::{self as client, Http, HttpLimits};
use crate::providers::peer::token_server_authorities;
use crate::providers::text::escaped;
use crate::providers::{NetworkPath, cause};

/// The life of an assertion, and of a token that states none.
const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// How long another gateway's refresh is waited for. It may take two calls.
const LONGEST_TURN: Duration = Duration::from_secs(75);
const JWT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
/// Error codes that say nothing against the grant.
const PASSING: [&str; 3] = ["temporarily_unavailable", "server_error", "slow_down"];

/// Every new token comes from [`TokenIssuer::issue`].
pub struct TokenIssuer {
    http: Arc<Http>,
    refresh_files: RefreshFiles,
    pub peers: OnceLock<Arc<dyn Peers>>,
}

/// One try at a token server.
#[derive(Clone, Copy)]
struct TokenRequest<'a> {
    grant: &'a OAuthGrant,
    /// The refresh token, or the federated one.
    traded: Option<&'a SecretString>,
    /// The client's secret goes by HTTP Basic, not in the form.
    basic: bool,
    now: SystemTime,
}

struct TokenReply {
    status: u16,
    body: Value,
}

impl TokenIssuer {
    pub fn new(http: Arc<Http>, data_dir: &Path) -> Self {
        Self {
            http,
            refresh_files: RefreshFiles::new(data_dir),
            peers: OnceLock::new(),
        }
    }

    /// A rotated refresh token is on disk before this returns. In a fleet, the token may be one
    /// that another gateway got, but never the `refused` one.
    pub async fn issue(
        &self,
        provider: &Arc<Provider>,
        key: &Arc<Key>,
        refused: Option<&SecretString>,
    ) -> Result<Token, Failure> {
        let outage = |why: &str| outage(provider, key, why);
        let grant = match key.grant().ok_or_else(|| outage("it has no grant"))? {
            Grant::OAuth(grant) => grant,
            Grant::Cloud(identity) => {
                return cloud::issue(&self.http, provider, key, identity).await;
            }
        };
        let shared = self
            .peers
            .get()
            .and_then(|peers| SharedGrant::of(key, peers));
        let turn = match &shared {
            Some(shared) => Some(
                timeout(LONGEST_TURN, shared.turn(refused))
                    .await
                    .map_err(|_| outage("another gateway is still refreshing it"))?,
            ),
            None => None,
        };
        let mut claim = match &grant.proof {
            Proof::Client {
                refresh_token: Some(configured),
                ..
            } => {
                let claim = self.refresh_files.claim(configured).await;
                Some(claim.map_err(|error| outage(&self.unwritable(&error)))?)
            }
            _ => None,
        };
        if let Some((claim, shared)) = claim.as_mut().zip(shared.as_ref()) {
            match shared
                .refresh_token()
                .filter(|refresh_token| refresh_token.generation > claim.latest.generation)
            {
                Some(refresh_token) => self.keep(provider, key, claim, refresh_token).await,
                None => shared.share_refresh_token(&claim.latest),
            }
        }
        let _right = match turn {
            Some(RefreshTurn::Done(token)) => return Ok(token),
            Some(RefreshTurn::Ours(permit)) => Some(permit),
            None => None,
        };
        let spent = match &grant.proof {
            Proof::Federated { token_file, .. } => {
                let token = tokio::fs::read_to_string(token_file).await;
                let unread = |error| outage(&format!("its federated token can't be read: {error}"));
                Some(token.map_err(unread)?.trim().into())
            }
            _ => claim.as_ref().map(|claim| claim.latest.token.clone()),
        };
        let now = SystemTime::now();
        let ask = TokenRequest {
            grant,
            traded: spent.as_ref(),
            basic: false,
            now,
        };
        let answer = self
            .negotiate(provider, key, ask)
            .await
            .map_err(|why| outage(&why))?;
        if let Some((claim, rotated)) = claim.as_mut().zip(answer.text("refresh_token")) {
            let generation = claim.latest.generation.saturating_add(1);
            let refresh_token = RefreshToken {
                token: rotated.into(),
                generation,
            };
            shared
                .iter()
                .for_each(|shared| shared.share_refresh_token(&refresh_token));
            self.keep(provider, key, claim, refresh_token).await;
        }
        let refusal = || {
            answer.failure(
                provider,
                &Key {
                    secret: spent,
                    ..Key::clone(key)
                },
            )
        };
        let token = answer.token(now).ok_or_else(refusal)?;
        shared.iter().for_each(|shared| shared.share_token(&token));
        Ok(token)
    }

    async fn keep(
        &self,
        provider: &Provider,
        key: &Key,
        claim: &mut RefreshLock,
        refresh_token: RefreshToken,
    ) {
        if let Err(error) = self.refresh_files.replace(claim, refresh_token).await {
            let why = self.unwritable(&error);
            tracing::error!(
                "{}: a restart would lose {}: {why}",
                provider.name,
                key.name
            );
        }
    }

    fn unwritable(&self, error: &std::io::Error) -> String {
        let dir = self.refresh_files.dir.display();
        format!("refresh tokens can't be saved in {dir}: {error}; set server.data_dir")
    }

    /// Most servers take the client's secret in the form, and some only by HTTP Basic.
    async fn negotiate(
        &self,
        provider: &Provider,
        key: &Key,
        ask: TokenRequest<'_>,
    ) -> Result<TokenReply, String> {
        let mut network_path = NetworkPath::new(&ask.grant.token_url.origin, provider, key);
        let ca = token_server_authorities(provider).await;
        network_path.ca = ca.as_ref();
        let answer = self.post(network_path, ask).await?;
        let has_secret = matches!(
            ask.grant.proof,
            Proof::Client {
                secret: Some(_),
                ..
            }
        );
        let unknown = answer
            .text("error")
            .map_or(answer.status == 401, |it| it == "invalid_client");
        if has_secret && unknown {
            self.post(network_path, TokenRequest { basic: true, ..ask })
                .await
        } else {
            Ok(answer)
        }
    }

    async fn post(
        &self,
        network_path: NetworkPath<'_>,
        ask: TokenRequest<'_>,
    ) -> Result<TokenReply, String> {
        let form = ask.form().ok_or("its assertion can't be signed")?;
        let head = client::blank_head(Method::POST).and_then(|mut head| {
            client::address(
                &mut head,
                network_path.server,
                &ask.grant.token_url.target(),
            )?;
            head.insert_header(header::ACCEPT, "application/json")?;
            head.insert_header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")?;
            head.insert_header(header::CONTENT_LENGTH, form.len())?;
            if let Some(pair) = ask.basic_pair() {
                head.insert_header(header::AUTHORIZATION, format!("Basic {pair}"))?;
            }
            Ok(head)
        });
        let head = head.map_err(|error| cause(&error))?;
        let reply = self
            .http
            .send(network_path, head, form.into(), HttpLimits::TOKEN)
            .await?;
        let mut text = String::from_utf8_lossy(&reply.body);
        // In this form, `scrub` wouldn't know the client's secret.
        if let Some(pair) = ask.basic_pair() {
            text = text
                .replace(pair.trim_end_matches('='), "[redacted]")
                .into();
        }
        let body = serde_json::from_str(&text).unwrap_or_default();
        Ok(TokenReply {
            status: reply.status,
            body,
        })
    }
}

impl TokenRequest<'_> {
    fn form(&self) -> Option<String> {
        let scope = self.grant.scope.as_deref();
        let signed;
        let fields = match &self.grant.proof {
            Proof::ServiceAccount(account) => {
                signed = assertion(account, scope, self.now)?;
                vec![
                    (
                        "grant_type",
                        Some("urn:ietf:params:oauth:grant-type:jwt-bearer"),
                    ),
                    ("assertion", Some(signed.as_str())),
                ]
            }
            Proof::Federated { id, .. } => vec![
                ("grant_type", Some("client_credentials")),
                ("client_id", Some(id.as_str())),
                ("client_assertion_type", Some(JWT_ASSERTION)),
                (
                    "client_assertion",
                    self.traded.map(ExposeSecret::expose_secret),
                ),
                ("scope", scope),
            ],
            Proof::Client {
                id,
                secret,
                audience,
                ..
            } => vec![
                (
                    "grant_type",
                    Some(
                        self.traded
                            .map_or("client_credentials", |_| "refresh_token"),
                    ),
                ),
                (
                    "refresh_token",
                    self.traded.map(ExposeSecret::expose_secret),
                ),
                ("client_id", Some(id.as_str()).filter(|_| !self.basic)),
                (
                    "client_secret",
                    secret
                        .as_ref()
                        .filter(|_| !self.basic)
                        .map(ExposeSecret::expose_secret),
                ),
                ("scope", scope),
                ("audience", audience.as_deref()),
            ],
        };
        let pairs = fields
            .iter()
            .filter_map(|&(name, value)| Some(format!("{name}={}", escaped(value?))));
        Some(pairs.collect::<Vec<_>>().join("&"))
    }

    fn basic_pair(&self) -> Option<String> {
        let Proof::Client {
            id,
            secret: Some(secret),
            ..
        } = &self.grant.proof
        else {
            return None;
        };
        let pair = format!("{}:{}", escaped(id), escaped(secret.expose_secret()));
        self.basic.then(|| BASE64_STANDARD.encode(pair))
    }
}

impl TokenReply {
    fn text(&self, name: &str) -> Option<&str> {
        self.body
            .get(name)?
            .as_str()
            .map(str::trim)
            .filter(|text| !text.is_empty())
    }

    fn token(&self, issued: SystemTime) -> Option<Token> {
        let secret = self
            .text("access_token")
            .filter(|_| (200..300).contains(&self.status))?;
        let seconds = self.body["expires_in"]
            .as_f64()
            .or_else(|| self.text("expires_in")?.parse().ok());
        let stated = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let life = stated
            .filter(|life| !life.is_zero())
            .unwrap_or(HOUR)
            .min(LONGEST_LIFE);
        let can_be_sent = secret.bytes().all(|byte| byte.is_ascii_graphic());
        can_be_sent.then(|| Token {
            secret: secret.into(),
            signing_key: None,
            issued,
            life,
        })
    }

    fn failure(&self, provider: &Provider, key: &Key) -> Failure {
        let code = self.text("error");
        let clean = |words: &str| quoted(provider, key, words);
        let reason = code.map_or("no token; check its `token_url`".to_owned(), clean);
        let mut why = format!("its token server answered {}, {reason}", self.status);
        if let Some(description) = self.text("error_description") {
            why = format!("{why}{BEFORE_DESCRIPTION}{}", clean(description));
        }
        let mut failure = outage(provider, key, &why);
        let is_refusal = match (self.status, code) {
            (408 | 429 | 500.., _) => false,
            (_, Some(code)) => !PASSING.contains(&code),
            (status, None) => matches!(status, 400 | 401),
        };
        if is_refusal {
            failure.verdict = Verdict::BadKey;
            failure.fault.permanent = true;
        }
        failure
    }
}

/// A JWT, signed with RS256.
fn assertion(account: &ServiceAccount, scope: Option<&str>, now: SystemTime) -> Option<String> {
    let issued = now.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let mut head = json!({ "alg": "RS256", "typ": "JWT" });
    if let Some(id) = &account.key_id {
        head["kid"] = id.as_str().into();
    }
    let claims = json!({
        "iss": account.email,
        "scope": scope,
        "aud": account.audience,
        "iat": issued.as_secs(),
        "exp": (issued + HOUR).as_secs(),
    });
    let message = [head, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = sign_rs256(&account.key, message.as_bytes())?;
    Some(format!(
        "{message}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature)
    ))
}
