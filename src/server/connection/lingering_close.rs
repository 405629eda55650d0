//! Ends a connection on which the client may still be sending.
//!
//! Closing a socket with bytes unread resets it, and the client then loses the reply.

use std::time::Duration;

use http::StatusCode;
use pingora::protocols::Stream;
use pingora::protocols::http::ServerSession;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::time::timeout;

use crate::wire::{ClientFormat, Fault, Writer};

/// How long a refused client may go on sending, and how long it may pause.
const LINGER: Duration = Duration::from_secs(30);
const SILENCE: Duration = Duration::from_secs(5);

/// All of the reply to a request that Pingora never handed over.
pub fn refusal(format: &dyn ClientFormat, fault: &Fault) -> Vec<u8> {
    let mut body = Writer::default();
    format.write_error(fault, &mut body);
    let status = StatusCode::from_u16(fault.status()).unwrap_or(StatusCode::BAD_REQUEST);
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body.take()].concat()
}

pub async fn close(mut stream: BufWriter<Stream>, last_reply: &[u8]) {
    let linger = async {
        if !last_reply.is_empty() {
            stream.write_all(last_reply).await?;
            stream.shutdown().await?;
        }
        let mut discarded = vec![0; 16 << 10];
        while timeout(SILENCE, stream.read(&mut discarded)).await?? > 0 {}
        std::io::Result::Ok(())
    };
    _ = timeout(LINGER, linger).await;
}

/// The same for one stream of HTTP/2, as some clients take its reset for a failure.
pub async fn finish_stream(session: &mut ServerSession) {
    let linger = async {
        while let Ok(Ok(Some(_))) = timeout(SILENCE, session.read_request_body()).await {}
    };
    _ = timeout(LINGER, linger).await;
}
