//! What `reqsign` may use of this machine: the network as one key reaches it, files and commands.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::task::spawn_blocking;

use crate::config::{CloudIdentity, Key, Origin, Provider, Url, read_text};
use crate::providers::credentials::crypto::Ring;
use crate::providers::http::{self as client, Http, HttpLimits};
use crate::providers::peer::token_server_authorities;
use crate::providers::{NetworkPath, cause};

const LONGEST_COMMAND: Duration = Duration::from_secs(30);
const COMMAND_CHECK: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Host {
    http: Arc<Http>,
    provider: Arc<Provider>,
    key: Arc<Key>,
    env: StaticEnv,
    uses_proxy: bool,
    /// A token server may echo a token that came from a file.
    files_read: Arc<Mutex<Vec<SecretString>>>,
}

/// Shows nothing, as the variables hold secrets.
impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").finish_non_exhaustive()
    }
}

impl Host {
    pub fn new(
        http: &Arc<Http>,
        provider: &Arc<Provider>,
        key: &Arc<Key>,
        identity: &CloudIdentity,
    ) -> Self {
        let variables = identity.variables.iter();
        let mut envs: HashMap<_, _> = variables
            .map(|(name, value)| (name.clone(), value.expose_secret().to_owned()))
            .collect();
        if let Some(region) = &provider.region {
            envs.entry("AWS_REGION".into()).or_insert(region.clone());
        }
        let home_dir = identity.variable("HOME").map(Into::into);
        Self {
            http: http.clone(),
            provider: provider.clone(),
            key: key.clone(),
            env: StaticEnv { home_dir, envs },
            uses_proxy: true,
            files_read: Arc::default(),
        }
    }

    /// For a metadata service, which would answer a proxy with the proxy's own identity.
    pub fn without_proxy(&self) -> Self {
        Self {
            uses_proxy: false,
            ..self.clone()
        }
    }

    pub fn context(&self) -> Context {
        Context::new()
            .with_env(self.env.clone())
            .with_http_send(self.clone())
            .with_file_read(self.clone())
            .with_command_execute(self.clone())
            .with_crypto(Ring)
    }

    pub fn files_read(&self) -> Vec<SecretString> {
        self.files_read.lock().clone()
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let url = Url::parse(&request.uri().to_string()).map_err(Error::config_invalid)?;
        let head =
            client::head_of(&url, &request).map_err(|it| Error::request_invalid(cause(&it)))?;
        let ca = token_server_authorities(&self.provider).await;
        let mut path = NetworkPath::new(&url.origin, &self.provider, &self.key);
        path.ca = ca.as_ref();
        path.proxy = path
            .proxy
            .filter(|_| self.uses_proxy && !is_link_local(&url.origin));
        let reply = self
            .http
            .send(path, head, request.into_body(), HttpLimits::TOKEN)
            .await;
        let reply = reply.map_err(Error::unexpected)?;
        let mut response = Response::builder().status(reply.status).body(reply.body)?;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        let read = spawn_blocking(move || read_text(path.as_ref())).await;
        let text = read.map_err(io::Error::other)??;
        if !text.trim().contains('\n') {
            self.files_read.lock().push(text.trim().into());
        }
        Ok(text.into_bytes())
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(args);
        let output = spawn_blocking(move || run(command)).await;
        Ok(output.map_err(io::Error::other)??)
    }
}

/// A file for Google's federation may name another cloud's metadata service.
fn is_link_local(server: &Origin) -> bool {
    server
        .host
        .parse()
        .is_ok_and(|it: Ipv4Addr| it.is_link_local())
}

/// The command's standard error is left out, as it may hold secrets that keyweir doesn't know.
fn run(mut command: Command) -> io::Result<CommandOutput> {
    let command = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn()?;
    let deadline = Instant::now() + LONGEST_COMMAND;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            child.kill()?;
            child.wait()?;
            return Err(io::Error::other(format!(
                "the command didn't end in {LONGEST_COMMAND:?}"
            )));
        }
        thread::sleep(COMMAND_CHECK);
    }
    let output = child.wait_with_output()?;
    Ok(CommandOutput {
        status: output.status.code().unwrap_or(-1),
        stdout: output.stdout,
        stderr: Vec::new(),
    })
}
