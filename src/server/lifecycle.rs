//! A gateway from when it serves until it has drained.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::listeners::Listeners;
use super::notify;
use super::signals::{Event, Signals};
use super::sockets::{Socket, Sockets};
use super::upgrade::old_process::UpgradePeer;
use super::worker::LineSpreader;
use crate::admin::{AdminServer, GatewayParts};
use crate::batches::{Batches, Scheduler};
use crate::config::Live;
use crate::conversations::Conversations;
use crate::heap;
use crate::ledger::Ledger;
use crate::providers::Upstream;
use crate::proxy::Gateway;
use crate::sharing::{FleetCoordinator, Limiters};
use crate::telemetry::Traces;

const DRAIN_CHECK: Duration = Duration::from_millis(20);
/// After its last request, how long a process waits for clients to leave their connections. Most
/// keep an idle one for about so long, and might be sending on it as it closes.
const LINGER: Duration = Duration::from_secs(5);
/// How long a connection that has just been accepted may take to show in the count.
const HANDSHAKE: Duration = Duration::from_secs(1);
/// How long the errors of requests that are cut off have to reach their clients.
const LAST_ERRORS: Duration = Duration::from_millis(500);
/// What systemd is asked to allow after the drain, for saving the ledger.
const LAST_STEPS: Duration = Duration::from_secs(30);

pub struct RunningGateway {
    pub traces: Arc<Traces>,
    sockets: Sockets,
    config: Arc<Live>,
    service: Listeners,
    /// Taken at the end, to wait until its results are saved.
    scheduler: Option<Scheduler>,
    admin_closed: watch::Sender<bool>,
}

struct Drain {
    deadline: Instant,
    /// When a request was last seen, or else when the drain began.
    busy: Instant,
    /// Until then, connections may still be on their way.
    settled: Instant,
    /// Idle connections are still served.
    is_patient: bool,
}

impl RunningGateway {
    pub fn start(
        sockets: Sockets,
        config: Arc<Live>,
        Limiters { admission, keys }: Limiters,
        ledger: Arc<Ledger>,
        upstream: Arc<Upstream>,
        conversations: Arc<Conversations>,
        fleet: Option<Arc<FleetCoordinator>>,
    ) -> io::Result<Self> {
        let port = sockets.address().port();
        let batches = Batches::new(config.clone(), keys.clone(), admission.clone(), port);
        let gateway = Gateway::new(
            config.clone(),
            admission.clone(),
            keys.clone(),
            ledger.clone(),
            upstream,
            batches.clone(),
            conversations,
        );
        let traces = gateway.traces.clone();
        let (admin_closed, closing) = watch::channel(false);
        if let Some(admin) = &sockets.admin {
            let counted = gateway.clone();
            let asked = gateway.clone();
            let parts = GatewayParts {
                address: sockets.address(),
                config: config.clone(),
                admission,
                keys,
                ledger,
                fleet,
                in_flight: Box::new(move || counted.in_flight()),
                unready: Box::new(move || asked.unready()),
            };
            AdminServer::new(parts, admin.address).serve(admin.listener()?, closing)?;
        }
        let listeners = sockets
            .gateway
            .iter()
            .map(Socket::listener)
            .collect::<io::Result<_>>()?;
        let service = Listeners::start(&gateway, listeners)?;
        let lines = Box::new(LineSpreader::new(service.workers()));
        Ok(Self {
            traces,
            scheduler: Some(Scheduler::start(batches, lines)?),
            sockets,
            config,
            service,
            admin_closed,
        })
    }

    /// Returns after SIGINT, or when SIGTERM or an upgrade has let the requests finish.
    pub fn serve(&mut self, signals: &Signals, mut peer: Option<&mut UpgradePeer>) {
        notify::ready();
        let mut drain: Option<Drain> = None;
        let mut drain_begins: Option<Instant> = None;
        loop {
            heap::tidy(false);
            let patience = if drain.is_some() || drain_begins.is_some() {
                DRAIN_CHECK
            } else {
                heap::TIDY_INTERVAL
            };
            match (signals.next(patience), &mut peer) {
                (Some(Event::Interrupt), _) => break,
                (Some(Event::Drain), peer) if drain.is_none() => {
                    peer.iter().for_each(|peer| peer.presence.note_stopping());
                    // A second signal ends the delay.
                    drain_begins = Some(match drain_begins {
                        None => self.announce_stop(),
                        Some(_) => Instant::now(),
                    });
                }
                (Some(Event::Drain) | None, _) => {}
                (Some(event), Some(peer)) => {
                    if peer.handle(event, &self.sockets) {
                        let retired = self.retire();
                        drain.get_or_insert(retired);
                    }
                }
                (Some(_), None) => tracing::warn!(
                    "this gateway has no data_dir of its own, so it can't be upgraded"
                ),
            }
            if drain.is_none() && drain_begins.is_some_and(|time| time <= Instant::now()) {
                drain = Some(self.stop());
            }
            // systemd ends them all with the main process, and they need it to count for them.
            let has_followers = peer.as_ref().is_some_and(|peer| peer.has_followers());
            if drain
                .as_mut()
                .is_some_and(|drain| drain.is_over(&self.service, has_followers))
            {
                break;
            }
        }
        self.stop_batches();
        self.cut();
        drop(self.scheduler.take());
    }

    fn stop_batches(&self) {
        self.scheduler.iter().for_each(Scheduler::stop);
    }

    /// Fails `/readyz`, and returns the time at which the drain is to begin.
    fn announce_stop(&self) -> Instant {
        let timeouts = self.config.current().timeouts;
        let delay = timeouts.drain_delay;
        self.service.fail_readiness();
        self.stop_batches();
        notify::stopping(delay + timeouts.drain + LAST_STEPS);
        if !delay.is_zero() {
            tracing::info!("no longer ready; requests are taken for another {delay:?}");
        }
        Instant::now() + delay
    }

    fn stop(&mut self) -> Drain {
        tracing::info!(requests = self.service.requests(), "draining");
        let drain = self.close(false);
        self.service.hang_up();
        drain
    }

    /// Leaves the sockets and the config to the process that has taken over.
    fn retire(&mut self) -> Drain {
        self.stop_batches();
        self.admin_closed.send_replace(true);
        self.sockets.admin = None;
        let drain = self.close(true);
        self.config.freeze();
        drain
    }

    fn close(&mut self, is_patient: bool) -> Drain {
        self.service.close();
        self.sockets.gateway.clear();
        let now = Instant::now();
        let deadline = now + self.config.current().timeouts.drain;
        let settled = now + if is_patient { HANDSHAKE } else { DRAIN_CHECK };
        Drain {
            deadline,
            busy: now,
            settled,
            is_patient,
        }
    }

    fn cut(&self) {
        let service = &self.service;
        let requests = self.service.requests();
        if requests == 0 {
            return;
        }
        tracing::warn!(requests, "cutting off the requests that still run");
        service.close();
        service.cut();
        service.hang_up();
        wait_until(|| service.connections() == 0, LAST_ERRORS);
        service.end();
        wait_until(|| service.requests() == 0, LINGER);
    }
}

fn wait_until(is_done: impl Fn() -> bool, most: Duration) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < most {
        thread::sleep(DRAIN_CHECK);
    }
}

impl Drain {
    fn is_over(&mut self, service: &Listeners, has_followers: bool) -> bool {
        let now = Instant::now();
        if service.requests() > 0 {
            self.busy = now;
        }
        // An HTTP/2 connection may still be sending a reply whose request has ended.
        let is_quiet = service.connections() == 0 || now >= self.busy + LINGER;
        let is_idle = is_quiet && self.busy < now && now >= self.settled;
        if is_idle && std::mem::take(&mut self.is_patient) {
            service.hang_up();
            self.settled = now + DRAIN_CHECK;
            return false;
        }
        (is_idle && !has_followers) || now >= self.deadline
    }
}
