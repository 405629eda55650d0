//! Simulated clients. They come in bursts that no key could take at once, and never retry.

use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Map, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::Observations;
use super::provider::ANSWER;
use crate::clients::{KeyError, KeySpec, Keys, TeamSpec};

const BURST: usize = 6;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct SimulatedClient {
    key: String,
    path: &'static str,
    /// How long its prompts are.
    words: Range<usize>,
    stream: bool,
}

/// Makes a gateway key for each, and their teams.
pub fn clients(keys: &Keys) -> Result<Vec<SimulatedClient>, KeyError> {
    for team in ["engineering", "support"] {
        keys.create_team(&TeamSpec {
            name: team.into(),
            terms: Map::new(),
        })?;
    }
    let chat = "/v1/chat/completions";
    let all = [
        (
            "coding-agent",
            "engineering",
            "/v1/messages",
            1000..5000,
            true,
        ),
        ("support-chat", "support", chat, 100..900, true),
        ("batch-jobs", "engineering", chat, 500..1500, false),
    ];
    let client = |(name, team, path, words, stream): (&str, &str, _, _, _)| {
        let spec = KeySpec {
            name: name.into(),
            expires: None,
            terms: Map::from_iter([("team".into(), team.into())]),
        };
        Ok(SimulatedClient {
            key: keys.create(spec)?.0,
            path,
            words,
            stream,
        })
    };
    all.into_iter().map(client).collect()
}

pub async fn send(gateway: SocketAddr, clients: Vec<SimulatedClient>, score: Arc<Observations>) {
    // The last word arrives whole, however the answer is cut into events.
    let ending = ANSWER.rsplit(' ').next().unwrap_or(ANSWER);
    loop {
        let askers = clients.iter().cycle().take(BURST).cloned();
        let mut burst: JoinSet<_> = askers.map(|client| client.ask(gateway)).collect();
        while let Some(reply) = burst.join_next().await {
            let count = match reply {
                Ok(Ok(reply)) if reply.starts_with("HTTP/1.1 200") && reply.contains(ending) => {
                    &score.answered
                }
                // Its key has been revoked in the dashboard.
                Ok(Ok(reply)) if reply.starts_with("HTTP/1.1 401") => continue,
                _ => &score.lost,
            };
            count.fetch_add(1, Ordering::Relaxed);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

impl SimulatedClient {
    async fn ask(self, gateway: SocketAddr) -> io::Result<String> {
        let Self {
            key,
            path,
            words,
            stream,
        } = self;
        let question = json!({"role": "user", "content": "Hello ".repeat(fastrand::usize(words))});
        let body =
            json!({"model": "demo", "max_tokens": 50, "stream": stream, "messages": [question]});
        let body = body.to_string();
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: {gateway}\r\nx-api-key: {key}\r\nconnection: close\r\n\
             content-length: {}\r\n\r\n",
            body.len()
        );
        let mut connection = TcpStream::connect(gateway).await?;
        let mut reply = String::new();
        connection.write_all((head + &body).as_bytes()).await?;
        connection.read_to_string(&mut reply).await?;
        Ok(reply)
    }
}
