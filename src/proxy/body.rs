//! Reads a client's body, once, under the limits on its size, its time and all bodies together.

use bytes::Bytes;
use http::header;
use pingora::protocols::http::ServerSession;
use tokio::time::timeout;

use super::capacity::BufferReservation;
use super::direct_read::DirectReader;
use crate::config::{Config, Server};
use crate::wire::{Fault, FaultKind, InflateError, Inflater};

/// A body's buffer starts with up to this size, which holds most prompts. It then grows toward the
/// stated length by a factor, and no faster.
const FIRST_BUFFER: usize = 256 << 10;
const GROWTH: usize = 4;

pub async fn read(
    session: &mut ServerSession,
    config: &Config,
    buffers: &mut BufferReservation,
) -> Result<Bytes, Fault> {
    let server = &config.server;
    let unreadable = |error| match error {
        InflateError::TooLarge => too_large(server),
        _ => Fault::new(FaultKind::Invalid, format!("the request body {error}")),
    };
    let encoding = session.get_header_bytes(header::CONTENT_ENCODING);
    let inflater = Inflater::new(encoding, server.max_body).map_err(unreadable)?;
    let mut direct = None;
    let body = in_time(config, receive(session, &mut direct, server, buffers)).await;
    if let Some(direct) = direct {
        direct.restore(session).await.map_err(cut)?;
    }
    let body = body?;
    let Some(mut inflater) = inflater else {
        return Ok(body);
    };
    let plain = inflater.inflate(&body).map_err(unreadable)?;
    buffers.reserve(plain.len(), server)?;
    Ok(plain.into())
}

/// Bounds the whole of `receiving` a body. Pingora's timeout is for each read, which a trickle
/// never meets.
pub async fn in_time<T>(
    config: &Config,
    receiving: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let time = config.timeouts.request;
    timeout(time, receiving).await.map_err(|_| {
        let advice = "send it faster, or raise `timeouts.request`";
        let message = format!("the request body didn't arrive within {time:?}; {advice}");
        Fault::new(FaultKind::TooSlow, message)
    })?
}

pub fn stated_length(session: &ServerSession) -> Option<usize> {
    let stated = str::from_utf8(session.get_header_bytes(header::CONTENT_LENGTH));
    stated.ok()?.trim().parse().ok()
}

/// Readies the session to read a body, and tells a client that waits for it to send one.
pub async fn invite(session: &mut ServerSession) -> Result<(), Fault> {
    session.set_read_timeout(None);
    let expected = session.get_header_bytes(header::EXPECT);
    if expected.eq_ignore_ascii_case(b"100-continue") {
        // Pingora takes this for an answer before the body's end, after which it would hang up.
        let keepalive = session.get_keepalive();
        session.write_continue_response().await.map_err(cut)?;
        session.set_keepalive(keepalive);
    }
    Ok(())
}

fn cut<E>(_: E) -> Fault {
    let message = "the request body stopped before its end";
    Fault::new(FaultKind::Invalid, message)
}

/// If this sets `direct`, that has the session's connection, however the reading ends.
async fn receive(
    session: &mut ServerSession,
    direct: &mut Option<DirectReader>,
    server: &Server,
    buffers: &mut BufferReservation,
) -> Result<Bytes, Fault> {
    let stated = stated_length(session);
    if let Some(stated) = stated {
        if stated > server.max_body {
            return Err(too_large(server));
        }
        // A stated length costs its sender nothing, so it earns an early refusal but takes no room.
        buffers.check(stated, server)?;
    }
    invite(session).await?;
    let mut body = Vec::new();
    while let Some(piece) = session.read_request_body().await.map_err(cut)? {
        let size = body.len() + piece.len();
        if size > server.max_body {
            return Err(too_large(server));
        }
        buffers.reserve(size, server)?;
        if body.is_empty() && session.is_body_done() {
            return Ok(piece);
        }
        if let Some(stated) = stated {
            make_room(&mut body, size, stated);
        }
        body.extend_from_slice(&piece);
        if let Some(stated) = stated.filter(|stated| size < *stated)
            && let Some(reader) = DirectReader::take(session, stated - size)
        {
            let reader = direct.insert(reader);
            while !reader.is_done() {
                let needed = body.len() + 1;
                make_room(&mut body, needed, stated);
                reader.read(&mut body).await.map_err(cut)?;
                buffers.reserve(body.len(), server)?;
            }
            break;
        }
    }
    Ok(body.into())
}

fn make_room(body: &mut Vec<u8>, needed: usize, stated: usize) {
    if needed > body.capacity() {
        let capacity = (needed * GROWTH).max(FIRST_BUFFER).min(stated);
        body.reserve_exact(capacity.saturating_sub(body.len()));
    }
}

fn too_large(Server { max_body, .. }: &Server) -> Fault {
    let advice = "send less, or raise `server.max_body`";
    Fault::new(
        FaultKind::TooLarge,
        format!("the request body is over {max_body} bytes; {advice}"),
    )
}
