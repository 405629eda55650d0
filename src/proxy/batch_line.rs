//! Serves a batch's line as a client's request, and takes its reply.

use std::io::Cursor;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, header};
use pingora::http::ResponseHeader;
use pingora::protocols::http::subrequest::server::{HttpSession, SubrequestHandle};
use pingora::protocols::http::{HttpTask, ServerSession};

use super::Gateway;
use super::dispatch::{self, Arrival};
use super::subrequest::Launcher;
use crate::batches::{Line, LineReply};
use crate::config::Class;

/// The line carries its caller, so no key is sent or kept.
pub async fn send_line(gateway: Arc<Gateway>, launcher: Arc<Launcher>, mut line: Line) {
    let Ok((mut session, handle)) = session_for(&line).await else {
        return;
    };
    let arrival = Arrival::Line(line.control.clone());
    // The session is dropped at the end of this, which ends the reply.
    let serve = async move { dispatch::serve(&gateway, &launcher, &mut session, arrival).await };
    let ((), reply) = tokio::join!(serve, receive(handle));
    line.reply = reply.map(|(head, body)| {
        let text = |name: HeaderName| head.headers.get(name)?.to_str().ok();
        let seconds = text(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        LineReply {
            status: head.status.as_u16(),
            request_id: text(super::respond::REQUEST_ID).unwrap_or_default().into(),
            retry_after: seconds.map(Duration::from_secs),
            is_permanent: text(super::respond::SHOULD_RETRY) == Some("false"),
            body,
        }
    });
}

/// A session that has read the line's head, and whose client is the handle.
async fn session_for(line: &Line) -> pingora::Result<(ServerSession, SubrequestHandle)> {
    let head = format!(
        "POST {} HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         x-keyweir-class: {}\r\nx-keyweir-purpose: {}\r\nx-keyweir-tags: {}\r\n\r\n",
        line.endpoint,
        line.body.len(),
        Class::Batch.name(),
        line.labels.purpose.as_deref().unwrap_or_default(),
        line.labels.tags.join(","),
    );
    let mut template = ServerSession::new_http1(Box::new(Cursor::new(head.into_bytes())));
    template.read_request().await?;
    let (mut session, handle) = HttpSession::new_from_session(&template);
    session.read_request().await?;
    // The channel is new, so it has room.
    _ = handle
        .tx
        .try_send(HttpTask::Body(Some(line.body.clone()), true));
    Ok((ServerSession::new_subrequest(session), handle))
}

async fn receive(mut handle: SubrequestHandle) -> Option<(Box<ResponseHeader>, Vec<u8>)> {
    let mut head = None;
    let mut body = Vec::new();
    while let Some(task) = handle.rx.recv().await {
        match task {
            HttpTask::Header(header, _) => head = Some(header),
            HttpTask::Body(Some(piece), _) => body.extend_from_slice(&piece),
            _ => {}
        }
    }
    Some((head?, body))
}
