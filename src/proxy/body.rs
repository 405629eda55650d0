//! Reads a client's body, once, under the limits on its size, its time and all bodies together.

use bytes::Bytes;
use http::header;
use pingora::proxy::Session;
use tokio::time::timeout;

use super::capacity::BufferReservation;
use crate::config::{Config, Server};
use crate::wire::{Fault, FaultKind, InflateError, Inflater};

/// A body's buffer grows toward its stated length by this factor, and no faster.
const GROWTH: usize = 4;

pub async fn read(
    session: &mut Session,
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
    let body = in_time(config, receive(session, server, buffers)).await?;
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

pub fn stated_length(session: &Session) -> Option<usize> {
    let stated = str::from_utf8(session.get_header_bytes(header::CONTENT_LENGTH));
    stated.ok()?.trim().parse().ok()
}

/// Readies the session to read a body, and tells a client that waits for it to send one.
pub async fn invite(session: &mut Session) -> Result<(), Fault> {
    session.set_read_timeout(None);
    let expected = session.get_header_bytes(header::EXPECT);
    if expected.eq_ignore_ascii_case(b"100-continue") {
        session.write_continue_response().await.map_err(cut)?;
    }
    Ok(())
}

fn cut<E>(_: E) -> Fault {
    let message = "the request body stopped before its end";
    Fault::new(FaultKind::Invalid, message)
}

async fn receive(
    session: &mut Session,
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
        if let Some(stated) = stated.filter(|_| size > body.capacity()) {
            body.reserve_exact((size * GROWTH).min(stated).saturating_sub(body.len()));
        }
        body.extend_from_slice(&piece);
    }
    Ok(body.into())
}

fn too_large(Server { max_body, .. }: &Server) -> Fault {
    let advice = "send less, or raise `server.max_body`";
    Fault::new(
        FaultKind::TooLarge,
        format!("the request body is over {max_body} bytes; {advice}"),
    )
}
