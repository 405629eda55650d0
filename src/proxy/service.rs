//! Puts the gateway on its sockets, and takes it off them again.

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::{fmt, io, thread};

use async_trait::async_trait;
use pingora::apps::{HttpServerApp, ServerApp};
use pingora::listeners::ListenerConfig;
use pingora::listeners::tls::TlsSettings;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::default_h2_options;
use pingora::protocols::l4::stream::L4BufferSettings;
use pingora::protocols::{ALPN, Stream};
use pingora::proxy::{HttpProxy, http_proxy};
use pingora::server::configuration::ServerConf;
use pingora::server::{
    ListenFds, RunArgs, Server, ShutdownSignal, ShutdownSignalWatch, ShutdownWatch,
};
use pingora::services::{self, listening};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, watch};

use super::Gateway;
use super::connection::Connection;
use super::phases::Phases;
use super::subrequest::Launcher;
use super::warm::warm_all;
use crate::config::Live;
use crate::providers::{ADDRESS_TRIES, with_each_config};

/// With HTTP/2's default of 64 KiB, a prompt of a megabyte would take sixteen round trips.
const H2_STREAM_WINDOW: u32 = 1 << 20;
const H2_CONNECTION_WINDOW: u32 = 4 << 20;
/// A client may put all of its long streams on one connection.
const H2_STREAMS: u32 = 1024;

/// The running listeners.
pub struct Service {
    shared: Arc<Shared>,
    closed: watch::Sender<bool>,
}

struct Shared {
    gateway: Arc<Gateway>,
    /// The listeners and the attempts share it, and so one pool of connections.
    proxy: Arc<HttpProxy<Phases>>,
    connections: AtomicUsize,
    hang_up: Notify,
    end: Notify,
}

impl Service {
    /// Serves the sockets that `fds` has for `addresses`. They are bound beforehand, as Pingora
    /// would only panic on a busy port.
    pub fn start(
        gateway: &Arc<Gateway>,
        addresses: &[SocketAddr],
        fds: ListenFds,
    ) -> io::Result<Self> {
        let settings = gateway.config.current().server.clone();
        let conf = ServerConf {
            threads: settings.threads,
            // A request and its attempts are one task, so there is little to steal.
            work_stealing: false,
            max_retries: ADDRESS_TRIES,
            // Pingora multiplies this by the threads.
            upstream_keepalive_pool_size: settings.pool_size.div_ceil(settings.threads),
            ..ServerConf::default()
        };
        let mut server = Server::new_with_opt_and_conf(None, conf);
        server.bootstrap();
        let mut proxy = http_proxy(&server.configuration, Phases(gateway.clone()));
        proxy
            .h2_options
            .insert(default_h2_options())
            .initial_window_size(H2_STREAM_WINDOW)
            .initial_connection_window_size(H2_CONNECTION_WINDOW)
            .max_concurrent_streams(H2_STREAMS);
        proxy.server_options.get_or_insert_default().h2_idle_timeout =
            Some(gateway.config.current().timeouts.client_idle);
        let (connections, hang_up, end) = Default::default();
        let (gateway, proxy) = (gateway.clone(), Arc::new(proxy));
        let shared = Arc::new(Shared { gateway, proxy, connections, hang_up, end });

        let mut listening = listening::Service::new("keyweir".into(), App(shared.clone()));
        for address in addresses {
            // Heads, bodies and TLS each have a buffer of their own to be read into.
            let buffers = L4BufferSettings::default().read(0);
            let listener = ListenerConfig::tcp(address.to_string()).l4_buffer(buffers);
            listening.add_listener(match settings.tls {
                Some(_) => listener.tls(tls(&shared.gateway.config)?),
                None => listener,
            });
        }
        let ((closed, closing), (started, has_started)) = (watch::channel(false), mpsc::channel());
        server.add_service(Listening { shared: shared.clone(), listening, fds, closing, started });
        let end = App(shared.clone());
        let run = || server.run(RunArgs { shutdown_signal: Box::new(end) });
        thread::Builder::new().name("server".into()).spawn(run)?;
        has_started.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
        Ok(Self { shared, closed })
    }

    /// Takes no more connections, and has clients leave theirs after the next reply.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    /// After [`Self::close`]: also closes the connections that wait for a request.
    pub fn hang_up(&self) {
        self.shared.hang_up.notify_one();
    }

    pub fn fail_readiness(&self) {
        self.shared.gateway.stopping.store(true, Relaxed);
    }

    /// Has the requests that still run dropped, soon.
    pub fn cut(&self) {
        self.shared.end.notify_one();
    }

    pub fn requests(&self) -> usize {
        self.shared.gateway.in_flight()
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Relaxed)
    }
}

fn tls(config: &Arc<Live>) -> io::Result<TlsSettings> {
    // With a resolver, no path is read.
    let mut settings = TlsSettings::intermediate("", "").map_err(io::Error::other)?;
    settings.set_cert_resolver(Arc::new(Certificate(config.clone())));
    settings.enable_h2();
    Ok(settings)
}

/// Gives each handshake the certificate of the config at that moment.
struct Certificate(Arc<Live>);

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.current().server.tls.as_ref()?.identity.clone()
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Certificate")
    }
}

struct App(Arc<Shared>);

#[async_trait]
impl ServerApp for App {
    async fn process_new(
        self: &Arc<Self>,
        stream: Stream,
        shutdown: &ShutdownWatch,
    ) -> Option<Stream> {
        let open = Open::new(self.0.clone());
        // The task that Pingora gives a connection keeps 9 KiB for a handshake that is over.
        tokio::spawn(open.serve(Connection::admit(&self.0.gateway, stream)?, shutdown.clone()));
        None
    }

    async fn cleanup(&self) {
        self.0.hang_up.notified().await;
        self.0.proxy.cleanup().await;
    }
}

/// Signals and the drain are the caller's: Pingora's would sleep through all of its grace period.
#[async_trait]
impl ShutdownSignalWatch for App {
    async fn recv(&self) -> ShutdownSignal {
        self.0.end.notified().await;
        ShutdownSignal::FastShutdown
    }
}

/// Counts as a connection while it lives.
struct Open(Arc<Shared>);

impl Open {
    fn new(shared: Arc<Shared>) -> Self {
        shared.connections.fetch_add(1, Relaxed);
        Self(shared)
    }

    async fn serve(self, mut stream: Stream, shutdown: ShutdownWatch) {
        let proxy = &self.0.proxy;
        if matches!(stream.selected_alpn_proto(), Some(ALPN::H2)) {
            proxy.process_new(stream, &shutdown).await;
            return;
        }
        // `process_new` would do this too, but with 4 KiB set aside for HTTP/2.
        loop {
            let mut session = ServerSession::new_http1(stream);
            // Without a limit, as the connection times the wait for a head itself.
            session.set_keepalive(Some(0));
            let Some(reusable) = proxy.process_new_http(session, &shutdown).await else { return };
            (stream, _) = reusable.consume();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

struct Listening {
    shared: Arc<Shared>,
    listening: listening::Service<App>,
    fds: ListenFds,
    closing: ShutdownWatch,
    started: mpsc::Sender<pingora::Result<()>>,
}

#[async_trait]
impl services::Service for Listening {
    async fn start_service(&mut self, _: Option<ListenFds>, _: ShutdownWatch, per_fd: usize) {
        let gateway = self.shared.gateway.clone();
        let launcher = Launcher::new(self.shared.proxy.clone()).await;
        _ = self.started.send(launcher.map(|launcher| _ = gateway.launcher.set(launcher)));
        // On this runtime, since a pooled connection stays with the one that made it.
        let live = gateway.config.clone();
        tokio::spawn(with_each_config(live, move |config| warm_all(gateway.clone(), config)));
        self.listening.start_service(Some(self.fds.clone()), self.closing.clone(), per_fd).await;
    }

    fn name(&self) -> &str {
        self.listening.name()
    }
}
