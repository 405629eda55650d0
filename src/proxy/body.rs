//! Reads a client's body, once, under the size limit.

use bytes::{Bytes, BytesMut};
use http::header;
use pingora::proxy::Session;

use crate::wire::{Fault, FaultKind, InflateError, Inflater};

pub async fn read(session: &mut Session, max: usize) -> Result<Bytes, Fault> {
    let stated = str::from_utf8(session.get_header_bytes(header::CONTENT_LENGTH)).ok();
    let stated = stated.and_then(|length| length.trim().parse::<usize>().ok());
    if stated.is_some_and(|length| length > max) {
        return Err(too_large(max));
    }
    let unreadable = |error| match error {
        InflateError::TooLarge => too_large(max),
        _ => Fault::new(FaultKind::Invalid, format!("the request body {error}")),
    };
    let encoding = session.get_header_bytes(header::CONTENT_ENCODING);
    let inflater = Inflater::new(encoding, max).map_err(unreadable)?;
    let body = receive(session, stated, max).await?;
    match inflater {
        Some(mut inflater) => inflater.inflate(&body).map(Bytes::from).map_err(unreadable),
        None => Ok(body),
    }
}

async fn receive(session: &mut Session, stated: Option<usize>, max: usize) -> Result<Bytes, Fault> {
    let cut = |_| Fault::new(FaultKind::Invalid, "the request body stopped before its end");
    if session.get_header_bytes(header::EXPECT).eq_ignore_ascii_case(b"100-continue") {
        session.write_continue_response().await.map_err(cut)?;
    }
    let mut body = BytesMut::new();
    while let Some(piece) = session.read_request_body().await.map_err(cut)? {
        if body.len() + piece.len() > max {
            return Err(too_large(max));
        }
        if body.is_empty() && session.is_body_done() {
            return Ok(piece);
        }
        body.reserve(stated.unwrap_or(0).saturating_sub(body.len()));
        body.extend_from_slice(&piece);
    }
    Ok(body.freeze())
}

fn too_large(max: usize) -> Fault {
    let message =
        format!("the request body is over {max} bytes; send less, or raise `server.max_body`");
    Fault::new(FaultKind::TooLarge, message)
}
