//! The socket, and a thread of its own that serves it.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use pingora::http::ResponseHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use pingora::protocols::l4::stream::Stream as Socket;
use pingora::{Error, ErrorType, Result};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Admin;
use super::message::{Reply, Request};
use crate::clients::Failures;

const MOST_CONNECTIONS: usize = 256;
/// How many requests are worked on at once. A slow query holds up neither the others nor traffic.
const WORKERS: usize = 4;
const MOST_BODY: usize = 64 << 10;
/// For a request to arrive, and for its reply to be taken.
const PATIENCE: Duration = Duration::from_secs(15);
/// After an error of `accept`, such as having no descriptor left.
const PAUSE: Duration = Duration::from_millis(100);

/// Nothing but the dashboard's own files may run or load, and no text may become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";
const ALWAYS: [(&str, &str); 4] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

impl Admin {
    /// Serves until the process ends. `listener` must not block.
    pub fn serve(self, listener: TcpListener) -> io::Result<()> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime =
            builder.enable_all().max_blocking_threads(WORKERS).thread_name("admin").build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let run = move || runtime.block_on(accept(Arc::new(self), listener));
        std::thread::Builder::new().name("admin".into()).spawn(run).map(drop)
    }
}

async fn accept(admin: Arc<Admin>, listener: tokio::net::TcpListener) {
    let failures = Arc::new(Failures::default());
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        _ = socket.set_nodelay(true);
        let (admin, failures) = (admin.clone(), failures.clone());
        tokio::spawn(async move {
            let mut stream: Stream = Box::new(Socket::from(socket));
            while let Ok(Some(kept)) = exchange(&admin, &failures, stream, peer.ip()).await {
                stream = kept;
            }
            drop(place);
        });
    }
}

/// Answers one request, and gives the connection back if it can take another.
async fn exchange(
    admin: &Arc<Admin>,
    failures: &Failures,
    stream: Stream,
    peer: IpAddr,
) -> Result<Option<Stream>> {
    let mut session = ServerSession::new_http1(stream);
    session.set_write_timeout(Some(PATIENCE));
    let Ok(body) = timeout(PATIENCE, read(&mut session)).await else { return Ok(None) };
    let body = body?;
    let reply = if body.len() > MOST_BODY {
        session.set_keepalive(None);
        Reply::error(413, format!("the request body is over {MOST_BODY} bytes"))
    } else {
        let (admin, head) = (admin.clone(), session.req_header().clone());
        let answer = spawn_blocking(move || admin.answer(&Request { head, body })).await;
        answer.unwrap_or_else(|error| Reply::error(500, error))
    };
    if reply.status == 401 {
        failures.slow(peer).await;
    }
    write(&mut session, reply).await?;
    Ok(session.finish().await?.map(|kept| kept.into_parts().0))
}

/// Reads the head, and the body until it ends or is too large.
async fn read(session: &mut ServerSession) -> Result<Vec<u8>> {
    if !session.read_request().await? {
        return Error::e_explain(ErrorType::ConnectionClosed, "no more requests");
    }
    let mut body = Vec::new();
    while body.len() <= MOST_BODY
        && let Some(piece) = session.read_request_body().await?
    {
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

async fn write(session: &mut ServerSession, reply: Reply) -> Result<()> {
    let mut head = ResponseHeader::build(reply.status, None)?;
    for (name, value) in ALWAYS {
        head.insert_header(name, value)?;
    }
    for (name, value) in reply.headers {
        head.insert_header(name, value)?;
    }
    head.insert_header("content-length", reply.body.len())?;
    session.write_response_header(Box::new(head)).await?;
    session.write_response_body(reply.body, true).await
}
