//! A thread that serves connections. Each has its own Pingora proxy, and so its own connections to
//! providers: from the client's socket to the provider's, a request wakes no other thread.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use pingora::proxy::{HttpProxy, http_proxy};
use pingora::server::ShutdownWatch;
use pingora::server::configuration::ServerConf;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;

use super::connection::{Connection, Handshake};
use super::http::HttpServer;
use crate::batches::{Line, LineSender};
use crate::heap;
use crate::providers::{ADDRESS_TRIES, with_each_config};
use crate::proxy::{Gateway, Launcher, Phases, send_line, warm_all};

/// Gives the lines of batches to the workers in turn.
pub struct LineSpreader {
    workers: Arc<[Arc<Worker>]>,
    sent: AtomicUsize,
}

pub struct Worker {
    pub runtime: Handle,
    http: Arc<HttpServer>,
    /// The same for all workers, so that a TLS session resumes on any.
    handshake: Arc<Handshake>,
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
        let launcher = Arc::new(Launcher::new(Arc::new(proxy(gateway))));

        let live = gateway.config.clone();
        let upstream = gateway.upstream.clone();
        let warmer = launcher.clone();
        let warm = move |config| warm_all(upstream.clone(), warmer.clone(), config);
        runtime.spawn(with_each_config(live, warm));
        let watched = gateway.clone();
        runtime.spawn(heap::keep_tidy(move || watched.in_flight() == 0));
        let worker = Arc::new(Self {
            runtime: runtime.handle().clone(),
            http: HttpServer::new(gateway.clone(), launcher, closing, stopping),
            handshake,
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
            let stream = Connection::admit(&worker.http.gateway, stream)?;
            worker.http.serve(stream).await
        });
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    /// Closes the connections that wait for a request.
    pub fn hang_up(&self) {
        _ = self.http.hang_up.set(());
    }

    /// Has the requests that wait for a provider end in an error.
    pub fn cut(&self) {
        _ = self.http.launcher.cut.set(());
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
            let http = &worker.http;
            let sending = send_line(http.gateway.clone(), http.launcher.clone(), line);
            worker.runtime.spawn(sending);
        }
    }
}

fn proxy(gateway: &Gateway) -> HttpProxy<Phases> {
    let server = &gateway.config.current().server;
    let conf = ServerConf {
        threads: 1,
        max_retries: ADDRESS_TRIES,
        upstream_keepalive_pool_size: server.pool_size.div_ceil(server.threads),
        ..ServerConf::default()
    };
    let upstream = gateway.upstream.clone();
    http_proxy(&Arc::new(conf), Phases { upstream })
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
