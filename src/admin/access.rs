//! Who may use the admin listener: the token, or the cookie that it was traded for.

use std::time::Instant;

use cookie::Cookie;
use secrecy::ExposeSecret;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::message::{AdminReply, AdminRequest, AdminResult};
use super::{AdminServer, TokenFile, sessions};
use crate::clients::{Lock, check_direct, check_page};
use crate::config::Config;

const HOW: &str = "send what `keyweir admin-token` prints as `Authorization: Bearer TOKEN`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignIn {
    token: String,
}

struct AdminToken {
    secret: String,
    /// Of the file that holds it. Empty for the config's, whose changes come with a reload.
    revision: String,
}

impl AdminToken {
    /// What a session is tied to.
    fn identity(&self) -> String {
        format!("{}\n{}", self.secret, self.revision)
    }
}

impl AdminServer {
    /// Turns away what a page on another site has made a browser send.
    pub(super) fn check_site(
        &self,
        request: &AdminRequest,
        config: &Config,
    ) -> Result<(), AdminReply> {
        let lock = if config.admin.token.is_some() {
            Lock::Cookie
        } else {
            Lock::Open
        };
        check_page(&request.head.headers, &config.server, self.address, lock)
            .map_err(|fault| AdminReply::error(403, fault.message))?;
        if lock == Lock::Open {
            check_direct(&request.head, &config.server)
                .map_err(|fault| AdminReply::error(403, fault.message))?;
        }
        // Another origin can send this type only after a preflight, and none is ever granted. So a
        // page that `cors_origins` lets use the gateway still can't manage it.
        let is_json = request
            .header("content-type")
            .is_some_and(|it| it.starts_with("application/json"));
        let from_browser = request
            .header("origin")
            .or(request.header("cookie"))
            .is_some();
        if from_browser && !is_json && !request.head.method.is_safe() {
            return Err(AdminReply::error(
                403,
                "a browser's action must be sent as application/json",
            ));
        }
        Ok(())
    }

    pub(super) fn check_token(
        &self,
        request: &AdminRequest,
        config: &Config,
    ) -> Result<(), AdminReply> {
        if config.admin.token.is_none() && request.head.method.is_safe() {
            return Ok(());
        }
        let Some(token) = &self.token(config)? else {
            return Ok(());
        };
        let Some(authorization) = request.header("authorization") else {
            return self.check_cookie(request, token, "missing");
        };
        match authorization.trim().split_once(' ') {
            Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => judge(given, token),
            // A reverse proxy in front may have asked for a password of its own.
            _ => self.check_cookie(request, token, "malformed"),
        }
    }

    /// The config's token, or else the one in `data_dir`, which guards changes while callers need
    /// keys. Without that, any user of the machine could make a key.
    fn token(&self, config: &Config) -> Result<Option<AdminToken>, AdminReply> {
        if let Some(token) = &config.admin.token {
            return Ok(Some(AdminToken {
                secret: token.expose_secret().to_owned(),
                revision: String::new(),
            }));
        }
        if self.gateway.keys.is_open() {
            return Ok(None);
        }
        let file = TokenFile::new(&config.server.data_dir);
        let read = file.read_or_create().and_then(|secret| {
            let revision = file.revision()?;
            Ok(Some(AdminToken { secret, revision }))
        });
        read.map_err(|error| {
            let path = file.path().display();
            let problem = format!(
                "changes need the admin token, and {path} can't be used ({error}); mend that, or \
                 set `admin_token` in [server]"
            );
            AdminReply::error(503, problem)
        })
    }

    pub(super) fn is_signed_in(&self, request: &AdminRequest, config: &Config) -> bool {
        let has_session = |token: AdminToken| self.check_cookie(request, &token, "").is_ok();
        self.cookies(request).next().is_some()
            && self.token(config).ok().flatten().is_some_and(has_session)
    }

    fn check_cookie(
        &self,
        request: &AdminRequest,
        token: &AdminToken,
        problem: &str,
    ) -> Result<(), AdminReply> {
        match self
            .cookies(request)
            .any(|id| self.sessions.has(&id, &token.identity(), Instant::now()))
        {
            true => Ok(()),
            false => Err(unauthorized(format!("the admin token is {problem}: {HOW}"))),
        }
    }

    pub(super) fn sign_in(&self, request: &AdminRequest, config: &Config) -> AdminResult {
        let Some(token) = &self.token(config)? else {
            return Ok(AdminReply::done());
        };
        // The parser's own words would quote the token.
        let malformed = |_| {
            AdminReply::error(
                400,
                r#"the body must be JSON with one field: {"token": "…"}"#,
            )
        };
        judge(&request.json::<SignIn>().map_err(malformed)?.token, token)?;
        let id = self.sessions.begin(&token.identity(), Instant::now());
        let id = id.ok_or_else(|| AdminReply::error(500, "the system gave no random bytes"))?;
        Ok(self.set_cookie(request, &id, sessions::LIFE.as_secs()))
    }

    pub(super) fn sign_out(&self, request: &AdminRequest, config: &Config) -> AdminReply {
        let token = self.token(config).ok().flatten();
        let token = token.map(|it| it.identity()).unwrap_or_default();
        self.cookies(request)
            .for_each(|id| self.sessions.end(&id, &token));
        self.set_cookie(request, "", 0)
    }

    /// It has no `Path`, so it is sent only to `api/`, under whatever prefix a proxy gives that.
    fn set_cookie(&self, request: &AdminRequest, id: &str, seconds: u64) -> AdminReply {
        let is_secure = request
            .header("origin")
            .is_some_and(|it| it.starts_with("https://"));
        let name = self.cookie_name();
        let secure = if is_secure { "; Secure" } else { "" };
        let cookie = format!("{name}={id}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
        AdminReply::done().header("set-cookie", cookie)
    }

    /// The values of this gateway's session cookie.
    fn cookies(&self, request: &AdminRequest) -> impl Iterator<Item = String> {
        let name = self.cookie_name();
        let headers = request.head.headers.get_all("cookie").into_iter();
        // Another program on this host may have set a cookie that isn't UTF-8.
        let texts = headers.map(|header| String::from_utf8_lossy(header.as_bytes()));
        let cookies = texts.flat_map(Cookie::split_parse).flatten();
        let own = cookies.filter(move |cookie| cookie.name() == name);
        own.map(|cookie| cookie.value().to_owned())
    }

    /// A host's ports share their cookies, and two gateways on it shouldn't sign each other out.
    fn cookie_name(&self) -> String {
        format!("keyweir_admin_{}", self.address.port())
    }
}

/// Hashes are compared, so the time that it takes tells nothing of the token.
fn judge(given: &str, token: &AdminToken) -> Result<(), AdminReply> {
    match Sha256::digest(given.trim()) == Sha256::digest(&token.secret) {
        true => Ok(()),
        false => Err(unauthorized("the admin token is wrong".into())),
    }
}

fn unauthorized(message: String) -> AdminReply {
    AdminReply::error(401, message).header("www-authenticate", r#"Bearer realm="keyweir admin""#)
}
