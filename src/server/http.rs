//! Reads the requests on clients' connections, and has the proxy serve each.

use std::sync::Arc;

use async_trait::async_trait;
use pingora::ErrorType;
use pingora::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{H2Options, default_h2_options};
use pingora::protocols::{ALPN, Stream};
use pingora::server::ShutdownWatch;
use tokio::sync::SetOnce;

use super::connection::Connection;
use crate::proxy::{self, Arrival, Gateway, Launcher};

/// With HTTP/2's default of 64 KiB, a prompt of a megabyte would take sixteen round trips.
const H2_STREAM_WINDOW: u32 = 1 << 20;
const H2_CONNECTION_WINDOW: u32 = 4 << 20;
/// A client may put all of its long streams on one connection.
const H2_STREAMS: u32 = 1024;

/// One worker's HTTP server.
pub struct HttpServer {
    pub gateway: Arc<Gateway>,
    pub launcher: Arc<Launcher>,
    /// Set to close the connections that wait for a request.
    pub hang_up: SetOnce<()>,
    options: HttpServerOptions,
    closing: ShutdownWatch,
    /// Ends HTTP/1 keep-alive, ahead of `closing`. HTTP/2's GOAWAY would turn new clients away.
    stopping: ShutdownWatch,
}

impl HttpServer {
    pub fn new(
        gateway: Arc<Gateway>,
        launcher: Arc<Launcher>,
        closing: ShutdownWatch,
        stopping: ShutdownWatch,
    ) -> Arc<Self> {
        let mut options = HttpServerOptions::default();
        options.h2_idle_timeout = Some(gateway.config.current().timeouts.client_idle);
        Arc::new(Self {
            gateway,
            launcher,
            hang_up: SetOnce::new(),
            options,
            closing,
            stopping,
        })
    }

    /// Returns when the connection has ended.
    pub async fn serve(self: &Arc<Self>, mut stream: Stream) -> Option<Stream> {
        if matches!(stream.selected_alpn_proto(), Some(ALPN::H2)) {
            return self.process_new(stream, &self.closing).await;
        }
        // `process_new` would do this too, but with 4 KiB set aside for HTTP/2.
        let mut read_ahead = None;
        loop {
            let mut session = ServerSession::new_http1(stream);
            // Otherwise any byte after a body, even a stray line end, would count as a hang-up.
            session.set_pipelining_enabled(true);
            if let Some(bytes) = read_ahead {
                session.set_pipelined_prefix(bytes);
            }
            // Without a limit, as the connection times the wait for a head itself.
            session.set_keepalive(Some(0));
            if !self.read_head(&mut session).await {
                return None;
            }
            if *self.stopping.borrow() {
                session.set_keepalive(None);
            }
            // Boxed, so that an idle connection keeps no room for it.
            Box::pin(self.answer(&mut session)).await;
            (stream, read_ahead) = Box::pin(session.finish()).await.ok()??.into_parts();
        }
    }

    /// Returns whether there is a request.
    async fn read_head(&self, session: &mut ServerSession) -> bool {
        let read = tokio::select! {
            biased;
            read = session.read_request() => read,
            _ = self.hang_up.wait() => return false,
        };
        read.unwrap_or_else(|error| {
            if error.etype == ErrorType::InvalidHTTPHeader {
                Connection::refuse_head(session);
            }
            false
        })
    }

    async fn answer(&self, session: &mut ServerSession) {
        let is_over_limit = Connection::begin_request(session);
        let arrival = Arrival::Connection { is_over_limit };
        proxy::serve(&self.gateway, &self.launcher, session, arrival).await;
        Connection::end_request(session).await;
    }
}

/// Pingora runs a connection of HTTP/2, and calls this for each of its streams.
#[async_trait]
impl HttpServerApp for HttpServer {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        _: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.answer(&mut session).await;
        _ = session.finish().await;
        None
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        options
            .initial_window_size(H2_STREAM_WINDOW)
            .initial_connection_window_size(H2_CONNECTION_WINDOW)
            .max_concurrent_streams(H2_STREAMS);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
