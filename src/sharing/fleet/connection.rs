//! The limits' connection to the server, which carries the script's calls and what it publishes.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, PushInfo,
    PushKind, RedisError, RedisResult, Script, TlsCertificates,
};
use secrecy::ExposeSecret;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::protocol::ScriptReply;
use crate::config;

/// The least time that connecting is given, since it takes several round trips.
const CONNECT: Duration = Duration::from_secs(2);
/// A message that finds no room is made up for by the next beat.
const MOST_MESSAGES: usize = 1024;

pub struct ServerConnection {
    server: MultiplexedConnection,
    script: Script,
    prefix: String,
    channel: String,
    pub settings: config::Fleet,
    /// A scope's state, or nothing as a call for a beat.
    pub messages: mpsc::Receiver<String>,
}

impl ServerConnection {
    /// Errors here are fit to be shown.
    pub async fn open(settings: config::Fleet) -> Result<Self, String> {
        let time = settings.timeout.max(CONNECT);
        let opened = within(time, &settings, Self::connect(settings.clone())).await;
        opened.map_err(|error| format!("{error}{}", advice(&error, &settings)))
    }

    async fn connect(settings: config::Fleet) -> RedisResult<Self> {
        let client = client(&settings)?;
        let prefix = format!("{}:", settings.name);
        // A server's databases share their channels.
        let database = connection_info(&settings)?.redis_settings().db();
        let channel = format!("{prefix}{database}");
        let (publish, messages) = mpsc::channel(MOST_MESSAGES);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(move |push| {
                message(push)
                    .into_iter()
                    .for_each(|text| _ = publish.try_send(text));
                Ok::<(), ()>(())
            });
        let mut server = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        server.subscribe(&channel).await?;
        let script = Script::new(include_str!("exchange.lua"));
        script.load_async(&mut server).await?;
        Ok(Self {
            server,
            script,
            prefix,
            channel,
            settings,
            messages,
        })
    }

    /// The server's time, in microseconds.
    pub async fn time(&mut self) -> Result<u64, String> {
        let command = redis::cmd("TIME");
        let asked = command.query_async::<(u64, u64)>(&mut self.server);
        let (seconds, micros) = within(self.settings.timeout, &self.settings, asked).await?;
        Ok(seconds.saturating_mul(1_000_000).saturating_add(micros))
    }

    /// The number of a member's last batch that changed a count.
    pub async fn last_applied(&mut self, member: &str) -> Result<Option<u64>, String> {
        let command = redis::Cmd::get(format!("{}last-batch:{member}", self.prefix));
        let asked = command.query_async(&mut self.server);
        within(self.settings.timeout, &self.settings, asked).await
    }

    pub async fn exchange(&mut self, batch: &str) -> Result<ScriptReply, String> {
        let mut call = self.script.key(&self.prefix);
        call.arg(&self.channel).arg(batch);
        within(
            self.settings.timeout,
            &self.settings,
            call.invoke_async(&mut self.server),
        )
        .await
    }
}

pub fn client(settings: &config::Fleet) -> RedisResult<Client> {
    let info = connection_info(settings)?;
    let Some(pem) = &settings.ca else {
        return Client::open(info);
    };
    let certificates = TlsCertificates {
        client_tls: None,
        root_cert: Some(pem.clone().into_bytes()),
    };
    Client::build_with_tls(info, certificates)
}

/// What would most likely mend a failure to connect.
fn advice(error: &str, settings: &config::Fleet) -> String {
    let says = |words: &[&str]| words.iter().any(|word| error.to_lowercase().contains(word));
    if says(&["noperm"]) {
        format!(
            "; let its user have the keys and channels that start with `{}:`",
            settings.name
        )
    } else if says(&["auth", "wrongpass"]) {
        "; check the user and the password in `redis_url`".into()
    } else if says(&["no answer", "reset", "end of file"]) {
        "; check `redis_url`, which starts with rediss:// only for a server with TLS".into()
    } else {
        String::new()
    }
}

fn connection_info(settings: &config::Fleet) -> RedisResult<ConnectionInfo> {
    let info = settings.url.expose_secret().into_connection_info()?;
    // Only RESP3 takes commands on a connection that has subscribed.
    let redis = info
        .redis_settings()
        .clone()
        .set_protocol(ProtocolVersion::RESP3);
    Ok(info
        .set_redis_settings(redis)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

fn message(push: PushInfo) -> Option<String> {
    match push.kind {
        PushKind::Message => redis::from_redis_value(push.data.into_iter().nth(1)?).ok(),
        PushKind::Disconnection => Some(String::new()),
        _ => None,
    }
}

pub async fn within<T>(
    time: Duration,
    settings: &config::Fleet,
    work: impl Future<Output = RedisResult<T>>,
) -> Result<T, String> {
    let done = timeout(time, work)
        .await
        .map_err(|_| format!("no answer within {time:?}"))?;
    done.map_err(|error| without_password(&error, settings))
}

/// A server that doesn't know a command quotes its arguments, or only their start.
fn without_password(error: &RedisError, settings: &config::Fleet) -> String {
    let text = error.to_string();
    let text = text
        .split(", with args")
        .next()
        .unwrap_or_default()
        .replace(char::is_control, " ");
    let info = connection_info(settings).ok();
    match info
        .as_ref()
        .and_then(|info| info.redis_settings().password())
    {
        Some(password) if !password.is_empty() => text.replace(password, "[password]"),
        _ => text,
    }
}
