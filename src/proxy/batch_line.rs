//! Sends a batch's line through the phases as a client's request, and takes its reply.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, header};

use super::subrequest::Launcher;
use crate::batches::{Line, LineReply};
use crate::config::Class;

/// The line carries its caller, so no key is sent or kept.
pub async fn send_line(launcher: Arc<Launcher>, mut line: Line) {
    let head = format!(
        "POST {} HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         x-keyweir-class: {}\r\nx-keyweir-purpose: {}\r\nx-keyweir-tags: {}\r\n\r\n",
        line.endpoint,
        line.body.len(),
        Class::Batch.name(),
        line.labels.purpose.as_deref().unwrap_or_default(),
        line.labels.tags.join(","),
    );
    let exchange = launcher.exchange(head, line.body.clone(), line.control.clone());
    line.reply = exchange.await.map(|(head, body)| {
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
