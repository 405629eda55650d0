//! A chat provider that checks each request and answers from bytes made beforehand.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::Result;
use crate::http::{Connection, chunk, json_message};
use crate::replies::{PACE, Reply};
use crate::requests::{MODEL, Request};
use crate::rows::{Job, Load};

/// The mock takes any key that begins with this.
pub const PROVIDER_KEY: &str = "sk-bench-provider-0123456789abcdefghijklmnopqrstuv";

const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";

pub struct Mock {
    pub address: SocketAddr,
    script: Arc<Script>,
    runtime: Option<Runtime>,
}

struct Script {
    request: Request,
    /// Small requests come as well.
    has_neighbour: bool,
    /// The first bodies that passed the check. Comparing is far cheaper than parsing again.
    approved: [OnceLock<Vec<u8>>; 4],
    reply: Reply,
    /// The reply, cut where the mock waits.
    writes: Vec<Vec<u8>>,
    holding: watch::Sender<bool>,
}

impl Mock {
    /// Serves on a thread of its own until dropped.
    pub fn start(
        &Job {
            request,
            reply,
            load,
            ..
        }: &Job,
    ) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let listener = {
            let _inside = runtime.enter();
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(4096)?
        };
        let address = listener.local_addr()?;
        let approved = Default::default();
        let holding = watch::Sender::new(false);
        let has_neighbour = matches!(load, Load::Lone | Load::Neighbour);
        let script = Arc::new(Script {
            request,
            has_neighbour,
            approved,
            reply,
            writes: writes(reply),
            holding,
        });
        runtime.spawn(accept(listener, script.clone()));
        Ok(Self {
            address,
            script,
            runtime: Some(runtime),
        })
    }

    /// Whether a [`Reply::Held`] stream stops after its first word.
    pub fn hold(&self, holding: bool) {
        self.script.holding.send_replace(holding);
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        // A runtime's own drop blocks, which is not allowed inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn writes(reply: Reply) -> Vec<Vec<u8>> {
    // Providers send each event as a chunk of its own.
    let [before, mut words, after] = reply
        .events()
        .map(|events| events.iter().map(|event| chunk(event)).collect::<Vec<_>>());
    if let Some(first) = words.first_mut() {
        first.insert_str(0, &format!("{STREAM_HEAD}{}", before.concat()));
    }
    if let Some(last) = words.last_mut() {
        last.extend([after.concat(), chunk("")]);
    }
    match reply {
        Reply::Whole => vec![json_message("HTTP/1.1 200 OK", &reply.whole())],
        Reply::Burst { .. } => vec![words.concat().into()],
        Reply::Paced { .. } => words.into_iter().map(Vec::from).collect(),
        Reply::Held => vec![words[..1].concat().into(), words[1..].concat().into()],
    }
}

async fn accept(listener: TcpListener, script: Arc<Script>) {
    while let Ok((socket, _)) = listener.accept().await {
        let script = script.clone();
        // This ends in an error when the proxy hangs up. If that is too soon, the client says so.
        tokio::spawn(async move { script.serve(Connection::new(socket)?).await });
    }
}

impl Script {
    async fn serve(&self, mut connection: Connection) -> Result<()> {
        loop {
            connection.read_head().await?;
            // Some gateways ask for the models, or whether the provider is well.
            if connection.start_line().starts_with("GET") {
                let models = serde_json::json!({"object": "list", "data": [{"id": MODEL, "object": "model"}]});
                connection
                    .send(&json_message("HTTP/1.1 200 OK", &models.to_string()))
                    .await?;
                continue;
            }
            connection.read_body().await?;
            match self.check(&connection) {
                Ok(()) => self.answer(&mut connection).await?,
                Err(fault) => {
                    let body = serde_json::json!({"error": {"message": fault.to_string()}});
                    let refusal = json_message("HTTP/1.1 400 Bad Request", &body.to_string());
                    connection.send(&refusal).await?;
                }
            }
        }
    }

    fn check(&self, request: &Connection) -> Result<()> {
        if !request
            .start_line()
            .starts_with("POST /v1/chat/completions ")
        {
            return Err(format!("the provider was sent {}", request.start_line()).into());
        }
        let key = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "));
        if !key.is_some_and(|key| key.starts_with(PROVIDER_KEY)) {
            return Err("the provider was not sent one of its keys".into());
        }
        if !self
            .approved
            .iter()
            .any(|body| body.get() == Some(&request.body))
        {
            let is_small = self.has_neighbour && request.body.len() < 1000;
            (if is_small {
                Request::SMALL
            } else {
                self.request
            })
            .check(&request.body)?;
            let free = self.approved.iter().find(|body| body.get().is_none());
            free.map(|body| body.get_or_init(|| request.body.clone()));
        }
        Ok(())
    }

    async fn answer(&self, connection: &mut Connection) -> Result<()> {
        let start = Instant::now();
        for (n, bytes) in (0..).zip(&self.writes) {
            match self.reply {
                Reply::Paced { .. } if n > 0 => sleep_until(start + PACE * n).await,
                Reply::Held if n > 0 => {
                    self.holding
                        .subscribe()
                        .wait_for(|holding| !holding)
                        .await?;
                }
                _ => {}
            }
            connection.send(bytes).await?;
        }
        Ok(())
    }
}
