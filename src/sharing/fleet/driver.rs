//! The task that talks to the server: it joins, sends one batch at a time, and rejoins.
//!
//! Whatever comes up while a batch is under way goes in the next, so a busy gateway makes fewer
//! calls than it has requests.

use std::convert::Infallible;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::FleetCoordinator;
use super::connection::ServerConnection;
use super::listener::FleetListener;
use super::protocol::{Beat, ServerState};
use super::replica::PAGE;
use super::roster::Roster;
use crate::config::{self, Live};
use crate::limits::{Time, jittered};

const BEAT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(500);
/// After an outage, a gateway keeps to its share until the others are back, for at most so long.
/// Until they are, the server doesn't know what they hold.
const REGROUP: Duration = Duration::from_secs(3);

pub struct Driver {
    pub fleet: Arc<FleetCoordinator>,
    pub live: Arc<Live>,
    /// `None` for a command that shares only tokens.
    pub listener: Option<FleetListener>,
    /// Keeps the number of gateways, for a start while the server is away.
    pub size_file: PathBuf,
    pub roster: Roster,
    /// Dropped once the first attempt to join is over.
    pub first_attempt: Option<mpsc::Sender<Infallible>>,
}

/// What is kept for the life of one connection.
struct FleetSession {
    connection: ServerConnection,
    began: Instant,
    next_beat: Instant,
    cursor: u64,
    /// The server has this gateway as a member.
    is_known: bool,
}

impl Driver {
    /// Returns once the gateway has left.
    pub async fn run(mut self) {
        while let Some(settings) = self.settings() {
            self.fleet
                .membership
                .lock()
                .server
                .clone_from(&settings.server);
            let ended = match self.alone_until(ServerConnection::open(settings)).await {
                Ok(connection) => self
                    .converse(connection)
                    .await
                    .inspect_err(|_| self.cut_off()),
                Err(error) => Err(error),
            };
            let Err(error) = ended else { return };
            self.note_failure(error);
            self.alone_until(sleep(jittered(RETRY, self.fleet.clock.now(), 0)))
                .await;
        }
    }

    fn settings(&self) -> Option<config::Fleet> {
        self.live
            .current()
            .fleet
            .clone()
            .filter(|_| !self.fleet.is_leaving())
    }

    /// Judges claims here while `work` goes on.
    async fn alone_until<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        self.fleet.replica.lock().tidy(self.fleet.now());
        loop {
            self.deliver();
            tokio::select! {
                done = &mut work => return done,
                () = self.fleet.work.notified() => {}
            }
        }
    }

    async fn converse(&mut self, mut connection: ServerConnection) -> Result<(), String> {
        let asked = self.fleet.clock.now();
        self.fleet
            .set_clock(asked, self.alone_until(connection.time()).await?);
        let in_doubt = self.fleet.replica.lock().member_in_doubt();
        if let Some(member) = in_doubt {
            let number = self.alone_until(connection.last_applied(&member)).await?;
            self.fleet.replica.lock().note_last_applied(number);
        }
        let began = Instant::now();
        let mut session = FleetSession {
            connection,
            began,
            next_beat: began,
            cursor: 0,
            is_known: false,
        };
        loop {
            while let Ok(message) = session.connection.messages.try_recv() {
                self.apply(&message, &mut session);
            }
            self.deliver();
            let leave = self.fleet.is_leaving();
            let is_due = leave || session.next_beat <= Instant::now();
            if is_due || self.fleet.replica.lock().has_batch() {
                if is_due && let Some(listener) = &self.listener {
                    listener.publish();
                    self.roster.update(&self.fleet);
                }
                let beat = is_due.then_some(Beat {
                    since: session.cursor,
                    page: PAGE,
                    leave,
                });
                if self.exchange(&mut session, beat).await? && leave {
                    return Ok(());
                }
                continue;
            }
            tokio::select! {
                Some(message) = session.connection.messages.recv() => {
                    self.apply(&message, &mut session);
                }
                () = self.fleet.work.notified() => {}
                () = sleep_until(session.next_beat) => {}
            }
        }
    }

    /// Returns whether the server has had every report.
    async fn exchange(
        &mut self,
        session: &mut FleetSession,
        beat: Option<Beat>,
    ) -> Result<bool, String> {
        let fleet = self.fleet.clone();
        let settings = &session.connection.settings;
        if beat.is_some() && self.live.current().fleet.as_ref() != Some(settings) {
            return Err("[fleet] has changed in the config".into());
        }
        let (batch, sent) = {
            let mut replica = fleet.replica.lock();
            let now = fleet.now();
            match beat {
                Some(Beat { leave: true, .. }) => replica.leave(),
                Some(_) => replica.tidy(now),
                None => {}
            }
            replica.batch(beat, now + settings.timeout.as_millis() as u64)
        };
        let asked = fleet.clock.now();
        let (micros, verdicts, states, gateways, is_new, cursor, more) =
            match session.connection.exchange(&batch).await {
                Ok(reply) => reply,
                Err(error) => {
                    fleet.replica.lock().unanswered(sent);
                    return Err(error);
                }
            };
        fleet.set_clock(asked, micros);
        self.count_round_trip(asked);
        let states = states.iter().filter_map(|it| read(it));
        let is_complete = sent.is_complete;
        let states = states.collect();
        fleet
            .replica
            .lock()
            .answered(sent, &verdicts, states, fleet.now());
        if beat.is_some_and(|beat| !beat.leave) {
            if std::mem::replace(&mut session.is_known, true) && is_new {
                return Err("the server has forgotten this gateway".into());
            }
            let is_level = is_complete && !more;
            session.cursor = cursor;
            session.next_beat = Instant::now() + if is_level { BEAT } else { Duration::ZERO };
            if is_level {
                self.count_gateways(gateways, session.began);
            }
        }
        Ok(is_complete)
    }

    fn count_round_trip(&self, asked: Time) {
        let mut membership = self.fleet.membership.lock();
        membership.round_trips += 1;
        membership.round_trip_seconds += self.fleet.clock.now().since(asked).as_secs_f64();
    }

    fn apply(&self, message: &str, session: &mut FleetSession) {
        if message.is_empty() {
            session.next_beat = Instant::now();
        } else if let Some(state) = read(message) {
            self.fleet.replica.lock().published(state, self.fleet.now());
        }
    }

    /// Joins, unless others that were there before an outage may still come back.
    fn count_gateways(&mut self, gateways: u64, connected: Instant) {
        let mut membership = self.fleet.membership.lock();
        membership.error = None;
        let regrouping = !membership.joined && self.first_attempt.is_none();
        if regrouping && gateways < membership.gateways && connected.elapsed() < REGROUP {
            return;
        }
        let is_first = !self.fleet.has_ever_joined.load(Acquire);
        if std::mem::replace(&mut membership.gateways, gateways) != gateways || is_first {
            let file = self.size_file.clone();
            tokio::task::spawn_blocking(move || std::fs::write(file, format!("{gateways}\n")));
        }
        let was_joined = std::mem::replace(&mut membership.joined, true);
        let server = membership.server.clone();
        drop(membership);
        if !was_joined {
            self.fleet.replica.lock().join();
            self.deliver();
            self.fleet.has_ever_joined.store(true, Release);
            tracing::info!(server, gateways, "joined the fleet");
            self.first_attempt = None;
        }
    }

    fn cut_off(&self) {
        let others = self.fleet.membership.lock().gateways.saturating_sub(1);
        self.fleet.replica.lock().cut_off(others);
        self.deliver();
    }

    fn note_failure(&mut self, error: String) {
        let mut membership = self.fleet.membership.lock();
        membership.outages += u64::from(std::mem::take(&mut membership.joined));
        let has_changed = membership.error.replace(error) != membership.error;
        let now = membership.clone();
        drop(membership);
        if has_changed {
            tracing::warn!("{now}");
        }
        self.first_attempt = None;
    }

    /// Limiters get the latest totals of a scope before any claim on it is answered.
    fn deliver(&self) {
        let (changed, answers) = self.fleet.replica.lock().take_changes(self.fleet.now());
        if let Some(listener) = &self.listener {
            changed.iter().for_each(|scope| listener.changed(scope));
        }
        answers
            .into_iter()
            .for_each(|(answer, granted)| answer(granted));
        let mut replica = self.fleet.replica.lock();
        let now = self.fleet.now();
        changed
            .iter()
            .for_each(|scope| replica.pass_turn(scope, now));
    }
}

fn read(state: &str) -> Option<ServerState> {
    let state = serde_json::from_str(state);
    state
        .inspect_err(|error| tracing::debug!(%error, "a shared state can't be read"))
        .ok()
}
