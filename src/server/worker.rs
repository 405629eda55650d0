//! A thread that serves connections. Each has its own Pingora proxy, and so its own connections to
//! providers: from the client's socket to the provider's, a request wakes no other thread.

use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::{io, thread};

use pingora::apps::{HttpServerApp, ServerApp};
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::default_h2_options;
use pingora::protocols::{ALPN, Stream};
use pingora::proxy::{HttpProxy, http_proxy};
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;

use super::connection::{Connection, Handshake};
use crate::batches::{Line, LineSender};
use crate::config::Config;
use crate::heap;
use crate::providers::{ADDRESS_TRIES, with_each_config};
use crate::proxy::{Gateway, Launcher, Phases, send_line, warm_all};

/// With HTTP/2's default of 64 KiB, a prompt of a megabyte would take sixteen round trips.
const H2_STREAM_WINDOW: u32 = 1 << 20;
const H2_CONNECTION_WINDOW: u32 = 4 << 20;
/// A client may put all of its long streams on one connection.
const H2_STREAMS: u32 = 1024;

/// Gives the lines of batches to the workers in turn.
pub struct LineSpreader {
    workers: Arc<[Arc<Worker>]>,
    sent: AtomicUsize,
}

pub struct Worker {
    pub runtime: Handle,
    gateway: Arc<Gateway>,
    proxy: Arc<HttpProxy<Phases<Connection>>>,
    launcher: Arc<Launcher>,
    /// The same for all workers, so that a TLS session resumes on any.
    handshake: Arc<Handshake>,
    closing: ShutdownWatch,
    /// Ends HTTP/1 keep-alive, ahead of `closing`. HTTP/2's GOAWAY would turn new clients away.
    stopping: ShutdownWatch,
    connections: AtomicUsize,
    end: Notify,
}

impl Worker {
    pub fn start(
        gateway: &Arc<Gateway>,
        handshake: Arc<Handshake>,
        closing: ShutdownWatch,
        stopping: ShutdownWatch,
    ) -> io::Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let slot = Arc::new(OnceLock::new());
        let phases = Phases {
            gateway: gateway.clone(),
            launcher: Arc::clone(&slot),
            connection: PhantomData,
        };
        let proxy = Arc::new(proxy(phases, &gateway.config.current()));
        let launcher = runtime
            .block_on(Launcher::new(proxy.clone()))
            .map_err(io::Error::other)?;
        let launcher = slot.get_or_init(|| Arc::new(launcher)).clone();

        let live = gateway.config.clone();
        let upstream = gateway.upstream.clone();
        let warmer = launcher.clone();
        let warm = move |config| warm_all(upstream.clone(), warmer.clone(), config);
        runtime.spawn(with_each_config(live, warm));
        let watched = gateway.clone();
        runtime.spawn(heap::keep_tidy(move || watched.in_flight() == 0));
        let worker = Arc::new(Self {
            runtime: runtime.handle().clone(),
            gateway: gateway.clone(),
            proxy,
            launcher,
            handshake,
            closing,
            stopping,
            connections: AtomicUsize::new(0),
            end: Notify::new(),
        });
        let own = worker.clone();
        thread::Builder::new()
            .name("worker".into())
            .spawn(move || {
                runtime.block_on(own.end.notified());
                runtime.shutdown_background();
            })?;
        Ok(worker)
    }

    /// Serves a connection that was just accepted.
    pub fn adopt(self: &Arc<Self>, socket: TcpStream, peer: SocketAddr) {
        let open = OpenConnection::new(self.clone());
        self.runtime.spawn(async move {
            let OpenConnection(worker) = &open;
            // Boxed, so that an open connection keeps no room for it.
            let stream = Box::pin(worker.handshake.complete(socket, peer)).await?;
            worker
                .serve(Connection::admit(&worker.gateway, stream)?)
                .await
        });
    }

    async fn serve(&self, mut stream: Stream) -> Option<Stream> {
        if matches!(stream.selected_alpn_proto(), Some(ALPN::H2)) {
            return self.proxy.process_new(stream, &self.closing).await;
        }
        // `process_new` would do this too, but with 4 KiB set aside for HTTP/2.
        loop {
            let mut session = ServerSession::new_http1(stream);
            // Without a limit, as the connection times the wait for a head itself.
            session.set_keepalive(Some(0));
            (stream, _) = self
                .proxy
                .process_new_http(session, &self.stopping)
                .await?
                .consume();
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Closes the connections that wait for a request.
    pub fn hang_up(&self) {
        let proxy = self.proxy.clone();
        self.runtime.spawn(async move { proxy.cleanup().await });
    }

    /// Has the requests that wait for a provider end in an error.
    pub fn cut(&self) {
        _ = self.launcher.cut.set(());
    }

    /// Drops all that still runs.
    pub fn end(&self) {
        self.end.notify_one();
    }
}

impl LineSpreader {
    pub fn new(workers: Arc<[Arc<Worker>]>) -> Self {
        Self {
            workers,
            sent: AtomicUsize::new(0),
        }
    }
}

impl LineSender for LineSpreader {
    fn send(&self, line: Line) {
        let turn = self
            .sent
            .fetch_add(1, Relaxed)
            .checked_rem(self.workers.len());
        if let Some(worker) = turn.and_then(|turn| self.workers.get(turn)) {
            worker
                .runtime
                .spawn(send_line(worker.launcher.clone(), line));
        }
    }
}

fn proxy(
    phases: Phases<Connection>,
    Config {
        server, timeouts, ..
    }: &Config,
) -> HttpProxy<Phases<Connection>> {
    let conf = ServerConf {
        threads: 1,
        max_retries: ADDRESS_TRIES,
        upstream_keepalive_pool_size: server.pool_size.div_ceil(server.threads),
        ..ServerConf::default()
    };
    let mut proxy = http_proxy(&Arc::new(conf), phases);
    (proxy.h2_options.insert(default_h2_options()))
        .initial_window_size(H2_STREAM_WINDOW)
        .initial_connection_window_size(H2_CONNECTION_WINDOW)
        .max_concurrent_streams(H2_STREAMS);
    proxy.server_options.get_or_insert_default().h2_idle_timeout = Some(timeouts.client_idle);
    proxy
}

/// Counts as one of the worker's connections until it is dropped.
struct OpenConnection(Arc<Worker>);

impl OpenConnection {
    fn new(worker: Arc<Worker>) -> Self {
        worker.connections.fetch_add(1, Relaxed);
        Self(worker)
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}
