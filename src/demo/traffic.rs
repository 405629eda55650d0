//! Simulated clients. They come in bursts that no key could take at once, and never retry.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::Score;
use super::provider::ANSWER;

const BURST: usize = 6;
const PAUSE: Duration = Duration::from_secs(1);
const BODY: &str =
    r#"{"model":"demo","max_tokens":50,"messages":[{"role":"user","content":"Hello"}]}"#;

pub async fn send(mut gateway: SocketAddr, score: Arc<Score>) {
    if gateway.ip().is_unspecified() {
        gateway.set_ip(if gateway.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    loop {
        let paths = ["/v1/chat/completions", "/v1/messages"].into_iter().cycle().take(BURST);
        let mut burst: JoinSet<_> = paths.map(|path| ask(gateway, path)).collect();
        while let Some(reply) = burst.join_next().await {
            let is_answer = matches!(reply, Ok(Ok(reply)) if reply.contains(ANSWER));
            let count = if is_answer { &score.answered } else { &score.lost };
            count.fetch_add(1, Ordering::Relaxed);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn ask(gateway: SocketAddr, path: &str) -> io::Result<String> {
    let length = BODY.len();
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: {gateway}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
    );
    let (mut connection, mut reply) = (TcpStream::connect(gateway).await?, String::new());
    connection.write_all((head + BODY).as_bytes()).await?;
    connection.read_to_string(&mut reply).await?;
    Ok(reply)
}
