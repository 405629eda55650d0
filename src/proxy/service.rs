//! Puts the gateway on a socket, and runs it until it is told to stop.

use std::net::{SocketAddr, TcpListener};
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use async_trait::async_trait;
use pingora::apps::ServerApp;
use pingora::listeners::ListenerConfig;
use pingora::protocols::Stream;
use pingora::protocols::l4::stream::L4BufferSettings;
use pingora::proxy::{HttpProxy, http_proxy};
use pingora::server::configuration::ServerConf;
use pingora::server::{ExecutionPhase, ListenFds, RunArgs, Server, ShutdownWatch};
use pingora::services::{Service, listening};

use super::Gateway;
use super::connection::Connection;
use super::phases::Phases;
use super::subrequest::Launcher;
use super::warm::warm_all;
use crate::providers::{ADDRESS_TRIES, with_each_config};

/// Larger reads bypass this buffer, and every open stream has one.
const READ_BUFFER: usize = 4096;
const DRAIN_CHECK: Duration = Duration::from_millis(20);

/// A listening socket. It is bound before Pingora starts, which would only panic on a busy port.
pub struct Bound {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

impl Bound {
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

/// Serves until SIGINT or, after SIGTERM, until the running requests have finished.
pub fn run(gateway: &Arc<Gateway>, bound: Bound) -> io::Result<()> {
    let settings = gateway.config.current().server.clone();
    let conf = ServerConf {
        threads: settings.threads,
        // A request and its attempts are one task, so there is little to steal.
        work_stealing: false,
        max_retries: ADDRESS_TRIES,
        // Pingora multiplies this by the threads.
        upstream_keepalive_pool_size: settings.pool_size.div_ceil(settings.threads),
        // Pingora would sleep through all of this. The drain below ends sooner.
        grace_period_seconds: Some(u64::from(u32::MAX)),
        ..ServerConf::default()
    };
    let mut server = Server::new_with_opt_and_conf(None, conf);
    server.bootstrap();
    let proxy = Arc::new(http_proxy(&server.configuration, Phases(gateway.clone())));
    let mut listening =
        listening::Service::new("keyweir".into(), App(proxy.clone(), gateway.clone()));
    let buffers = L4BufferSettings::default().read(READ_BUFFER);
    listening.add_listener(ListenerConfig::tcp(bound.address.to_string()).l4_buffer(buffers));
    server.add_service(Listening {
        gateway: gateway.clone(),
        proxy,
        bound: Some(bound),
        listening,
    });

    let mut phases = server.watch_execution_phase();
    thread::Builder::new().name("server".into()).spawn(|| server.run(RunArgs::default()))?;
    loop {
        match phases.blocking_recv().map_err(io::Error::other)? {
            ExecutionPhase::ShutdownGracePeriod => break drain(gateway),
            ExecutionPhase::ShutdownRuntimes => break,
            _ => {}
        }
    }
    Ok(())
}

fn drain(gateway: &Gateway) {
    let (began, most) = (Instant::now(), gateway.config.current().timeouts.drain);
    tracing::info!(requests = gateway.in_flight(), "draining");
    loop {
        thread::sleep(DRAIN_CHECK);
        if gateway.in_flight() == 0 || began.elapsed() > most {
            return;
        }
    }
}

/// Lets the listener and the attempts share one proxy, and so one pool of connections.
struct App(Arc<HttpProxy<Phases>>, Arc<Gateway>);

#[async_trait]
impl ServerApp for App {
    async fn process_new(
        self: &Arc<Self>,
        stream: Stream,
        shutdown: &ShutdownWatch,
    ) -> Option<Stream> {
        self.0.process_new(Connection::admit(&self.1, stream)?, shutdown).await
    }

    async fn cleanup(&self) {
        self.0.cleanup().await;
    }
}

struct Listening {
    gateway: Arc<Gateway>,
    proxy: Arc<HttpProxy<Phases>>,
    bound: Option<Bound>,
    listening: listening::Service<App>,
}

#[async_trait]
impl Service for Listening {
    async fn start_service(
        &mut self,
        fds: Option<ListenFds>,
        shutdown: ShutdownWatch,
        per_fd: usize,
    ) {
        match Launcher::new(self.proxy.clone()).await {
            Ok(launcher) => _ = self.gateway.launcher.set(launcher),
            Err(error) => tracing::error!(%error, "no attempt can be started"),
        }
        // On this runtime, since a pooled connection stays with the one that made it.
        let gateway = self.gateway.clone();
        let live = gateway.config.clone();
        tokio::spawn(with_each_config(live, move |config| warm_all(gateway.clone(), config)));
        if let (Some(fds), Some(bound)) = (&fds, self.bound.take()) {
            fds.lock().add(bound.address.to_string(), bound.listener.into_raw_fd());
        }
        self.listening.start_service(fds, shutdown, per_fd).await;
    }

    fn name(&self) -> &str {
        self.listening.name()
    }
}
