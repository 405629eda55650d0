//! Puts the gateway on its sockets, and takes it off them again.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::connection::Handshake;
use super::worker::Worker;
use crate::proxy::Gateway;

/// How long accepting rests after a failure, such as running out of file descriptors.
const PAUSE: Duration = Duration::from_millis(100);

/// The running listeners and workers.
pub struct Listeners {
    gateway: Arc<Gateway>,
    workers: Arc<[Arc<Worker>]>,
    closed: watch::Sender<bool>,
    stopped: watch::Sender<bool>,
}

impl Listeners {
    pub fn start(gateway: &Arc<Gateway>, listeners: Vec<TcpListener>) -> io::Result<Self> {
        let (closed, closing) = watch::channel(false);
        let (stopped, stopping) = watch::channel(false);
        let threads = gateway.config.current().server.threads;
        let handshake = Arc::new(Handshake::new(&gateway.config)?);
        let start = |_| {
            Worker::start(
                gateway,
                handshake.clone(),
                closing.clone(),
                stopping.clone(),
            )
        };
        let workers: Arc<[_]> = (0..threads).map(start).collect::<io::Result<_>>()?;
        let first = workers
            .first()
            .ok_or_else(|| io::Error::other("there is no thread"))?;
        let _entered = first.runtime.enter();
        for listener in listeners {
            tokio::spawn(accept(
                listener.try_into()?,
                workers.clone(),
                closing.clone(),
            ));
        }
        Ok(Self {
            gateway: gateway.clone(),
            workers: workers.clone(),
            closed,
            stopped,
        })
    }

    pub fn workers(&self) -> Arc<[Arc<Worker>]> {
        self.workers.clone()
    }

    /// Takes no more connections, and has clients leave theirs after the next reply.
    pub fn close(&self) {
        self.stopped.send_replace(true);
        self.closed.send_replace(true);
    }

    /// After [`Self::close`]: also closes the connections that wait for a request.
    pub fn hang_up(&self) {
        self.workers.iter().for_each(|worker| worker.hang_up());
    }

    /// Also has HTTP/1 clients reconnect after their next reply, so that a balancer can move them.
    pub fn fail_readiness(&self) {
        self.stopped.send_replace(true);
        self.gateway.note_stopping();
    }

    /// Has the requests that still run end in an error.
    pub fn cut(&self) {
        // First, as the room that one worker gives up would go to the waiters of the next.
        self.gateway.cut();
        self.workers.iter().for_each(|worker| worker.cut());
    }

    /// Has whatever is left dropped, soon.
    pub fn end(&self) {
        self.workers.iter().for_each(|worker| worker.end());
    }

    pub fn requests(&self) -> usize {
        self.gateway.in_flight()
    }

    pub fn connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections()).sum()
    }
}

/// Gives each connection to the worker that has the fewest. Pingora's own loop picks one at random,
/// and leaves the socket's events with the thread that accepted it.
async fn accept(
    listener: tokio::net::TcpListener,
    workers: Arc<[Arc<Worker>]>,
    mut closing: watch::Receiver<bool>,
) {
    let mut is_failing = false;
    loop {
        let accepted = tokio::select! {
            biased;
            _ = closing.wait_for(|closed| *closed) => return,
            accepted = listener.accept() => accepted,
        };
        match accepted.and_then(|(socket, peer)| Ok((socket.into_std()?, peer))) {
            Ok((socket, peer)) => {
                is_failing = false;
                if let Some(worker) = workers.iter().min_by_key(|worker| worker.connections()) {
                    worker.adopt(socket, peer);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "connections can't be accepted");
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
