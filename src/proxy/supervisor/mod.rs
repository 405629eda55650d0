//! Owns a request from its route to its end: runs its attempts one after another, keeps its timers,
//! and makes every write to the client.

mod final_usage;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, Sleep, sleep};

use super::attempt::{Attempt, AttemptHandle, Interruption, Outcome};
use super::respond::Responder;
use super::retry::{RequestEnd, Retries};
use super::state::{ReplySource, RequestState};
use super::storing::Storing;
use super::subrequest::{Launcher, RunningSubrequest};
use super::wake_filter::WakeFilter;
use super::{Gateway, cut_off};
use crate::heap;
use crate::limits::Time;
use crate::wire::Fault;

/// Stands in for "never" on the timer.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// After a failed reply of this size, its memory goes back to the system before the next attempt.
const LARGE_REPLY: usize = 8 << 20;

pub struct Supervisor<'a, 's> {
    gateway: &'a Arc<Gateway>,
    launcher: &'a Launcher,
    client: &'a mut Responder<'s>,
    retries: Retries,
    /// Only for a request with `store` on, until its reply has ended.
    storing: Option<Box<Storing>>,
    /// The latest attempt. It has the request's state while it runs.
    attempt: Option<AttemptHandle>,
    /// The attempt has yet to send its call, as last seen.
    is_waiting: bool,
    ping_interval: Duration,
    /// When a stream's client gets a keep-alive, and its head if it has none yet.
    next_ping: Time,
}

/// What needs the supervisor while an attempt runs.
enum Wakeup {
    AttemptEnded,
    Output,
    /// The timer has fired. The attempt has until `deadline`.
    Timer {
        deadline: Time,
    },
    /// The client has left, or the process can wait no longer.
    Cancelled,
}

impl<'a, 's> Supervisor<'a, 's> {
    /// A stream's head is held back for up to `hold`, and it is then pinged every `ping_interval`.
    pub fn new(
        gateway: &'a Arc<Gateway>,
        launcher: &'a Launcher,
        client: &'a mut Responder<'s>,
        state: &RequestState,
        storing: Option<Box<Storing>>,
        hold: Duration,
        ping_interval: Duration,
    ) -> Self {
        Self {
            gateway,
            launcher,
            client,
            retries: Retries::new(&state.request),
            storing,
            attempt: None,
            is_waiting: false,
            ping_interval,
            next_ping: match state.request.incoming.stream {
                true => gateway.now() + hold,
                false => Time::NEVER,
            },
        }
    }

    /// Fails only while the client can still be given an error's own status.
    pub async fn run(mut self, mut state: Box<RequestState>) -> Result<(), Fault> {
        let ending = loop {
            let attempt = self.begin_attempt(state);
            self.run_attempt(&attempt).await;
            let ending;
            (state, ending) = self.end_attempt().ok_or_else(cut_off)?;
            if ending.is_some() || self.client.is_gone() {
                break ending;
            }
            if self.launcher.cut.initialized() {
                break Some(self.retries.give_up(cut_off().into(), &mut state));
            }
            if let Some(permit) = &mut state.client_permit {
                let record = &self.client.record;
                permit.prepare_retry(record.usage, record.cost_usd, self.gateway.now());
            }
            // The allocator would keep the failed reply's pages while the next attempt takes more.
            if state.request.buffers.release_reply() >= LARGE_REPLY {
                heap::tidy(true);
            }
        };
        self.charge_client(&mut state);
        self.end_reply(ending, state).await
    }

    fn begin_attempt(&mut self, state: Box<RequestState>) -> AttemptHandle {
        let options = self.retries.next_options();
        let capture = self.client.record.capture.clone();
        let attempt = Attempt::new(self.gateway.clone(), state, options, capture);
        self.attempt.insert(AttemptHandle::new(attempt)).clone()
    }

    /// Runs the attempt through Pingora's phases, until it ends or must be cut short.
    async fn run_attempt(&mut self, attempt: &AttemptHandle) {
        let mut subrequest = self.launcher.launch(attempt.clone());
        let Some(reason) = self.serve_client(attempt, &mut subrequest).await else {
            return;
        };
        // Boxed, so that an open stream keeps no room for it.
        if self.client.is_gone() && Box::pin(final_usage::read(attempt, &mut subrequest)).await {
            return;
        }
        let is_connected = attempt.interrupt(reason);
        subrequest.cancel(is_connected).await;
    }

    /// Sends output and pings while an attempt runs. Returns why it must be cut short, if it must.
    async fn serve_client(
        &mut self,
        attempt: &AttemptHandle,
        subrequest: &mut RunningSubrequest,
    ) -> Option<Interruption> {
        let mut cut = pin!(self.launcher.cut.wait());
        let mut timer = Timer {
            sleep: pin!(sleep(LONGEST_SLEEP)),
            due: Time::NEVER,
        };
        let rare = WakeFilter::new();
        while !self.client.is_gone() {
            let wakeup = self.next_wakeup(attempt, subrequest, &mut timer, cut.as_mut(), &rare);
            match wakeup.await {
                Wakeup::AttemptEnded => return None,
                Wakeup::Output => {
                    let part = attempt.take_output().ok()?;
                    self.send(attempt, part.bytes, part.is_last).await;
                }
                Wakeup::Timer { deadline } => {
                    let now = self.gateway.now();
                    if deadline <= now {
                        return Some(Interruption::TimedOut);
                    }
                    if self.next_ping <= now {
                        self.send(attempt, self.client.keep_alive(), false).await;
                    }
                    timer.due = Time::NEVER;
                }
                Wakeup::Cancelled => break,
            }
        }
        Some(Interruption::ClientLeft)
    }

    /// `rare` stands before the timer, the cut and the client's departure, so that an event of a
    /// stream polls none of them.
    async fn next_wakeup(
        &mut self,
        attempt: &AttemptHandle,
        subrequest: &mut RunningSubrequest,
        timer: &mut Timer<'_>,
        mut cut: Pin<&mut impl Future>,
        rare: &WakeFilter,
    ) -> Wakeup {
        // Over HTTP/2, a write may take the place of the waker that waits for a departure.
        let is_http2 = self.client.session.is_http2();
        let mut departure = pin!(self.client.departure());
        let is_waiting = &mut self.is_waiting;
        poll_fn(|cx| {
            let is_due = rare.is_due(cx) || is_http2;
            // First, or a stream that always has output would never get to it.
            if is_due && cut.as_mut().poll(&mut rare.context()).is_ready() {
                return Poll::Ready(Wakeup::Cancelled);
            }
            // Room may come in the same moment as the client leaves.
            if *is_waiting && departure.as_mut().poll(&mut rare.context()).is_ready() {
                return Poll::Ready(Wakeup::Cancelled);
            }
            let polled = subrequest.poll(cx, || attempt.ready_bytes());
            let (Poll::Pending, Ok(status)) = (polled, attempt.status()) else {
                return Poll::Ready(Wakeup::AttemptEnded);
            };
            *is_waiting = !status.is_sent;
            if status.has_output {
                return Poll::Ready(Wakeup::Output);
            }
            let deadline = status.deadline;
            let has_moved = timer.advance_to(deadline.min(self.next_ping), self.gateway);
            if !is_due && !has_moved {
                return Poll::Pending;
            }
            if timer.poll(&mut rare.context()).is_ready() {
                return Poll::Ready(Wakeup::Timer { deadline });
            }
            if departure.as_mut().poll(&mut rare.context()).is_ready() {
                return Poll::Ready(Wakeup::Cancelled);
            }
            if !rare.try_rest() {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }

    /// Sends part of a stream. No ping follows the last.
    async fn send(&mut self, attempt: &AttemptHandle, bytes: Bytes, is_last: bool) {
        if !self.client.is_streaming() {
            let attempts = self.client.record.attempts() + 1;
            let source = attempt.source();
            let id = source.as_ref().and_then(|_| attempt.provider_request_id());
            self.client.record.provider_request_id = id;
            self.client.name_source(source, attempts);
        }
        match &mut self.storing {
            None => {}
            Some(_) if is_last => self.store(&bytes, attempt.source()).await,
            Some(storing) => {
                storing.note_part(&self.gateway.conversations, &bytes, || attempt.source())
            }
        }
        self.client.stream(bytes, false).await;
        self.next_ping = match is_last {
            true => Time::NEVER,
            false => self.gateway.now() + self.ping_interval,
        };
    }

    /// Stores a reply before its client has the end of it, and can refer to it.
    async fn store(&mut self, ending: &[u8], source: Option<ReplySource>) {
        if let Some(storing) = self.storing.take() {
            // Boxed, so that an open stream keeps no room for it.
            Box::pin(storing.note_ending(&self.gateway.conversations, ending, source)).await;
        }
    }

    /// Takes the state back, records the outcome, and finds whether the request ends with it.
    fn end_attempt(&mut self) -> Option<(Box<RequestState>, Option<RequestEnd>)> {
        let (mut state, outcome) = self.attempt.take()?.finish()?;
        let now = self.gateway.now();
        if let (Outcome::Called(report), Some(source)) = (&outcome, &state.source) {
            self.client.record.add_call(source, report, now);
        }
        let ending = self.retries.after(outcome, &mut state, self.gateway, now);
        Some((state, ending))
    }

    /// Charges the client for all attempts, once no other can follow.
    fn charge_client(&mut self, state: &mut RequestState) {
        let now = self.gateway.now();
        let record = &mut *self.client.record;
        if let Some(permit) = &mut state.client_permit {
            permit.settle(record.usage, record.cost_usd, now);
        }
        record.queued = state.failover.queued(now);
        record.note_waits(state.failover.take_waits(now));
    }

    /// Sends what is left of the reply. Without an `ending`, the client has gone.
    async fn end_reply(
        &mut self,
        ending: Option<RequestEnd>,
        mut state: Box<RequestState>,
    ) -> Result<(), Fault> {
        if !self.client.is_streaming() {
            let attempts = self.client.record.attempts();
            self.client.name_source(state.source.clone(), attempts);
        }
        match ending {
            None => self.client.record.note_departure(),
            Some(RequestEnd::Forwarded(body, content_type)) => {
                self.client.whole(body, content_type).await
            }
            Some(RequestEnd::Answered) => self.send_rest(&mut state).await,
            Some(RequestEnd::Failed(fault))
                if !self.client.is_streaming() && state.output.ready() == 0 =>
            {
                return Err(*fault);
            }
            Some(RequestEnd::Failed(fault)) => {
                state.output.fail(&fault);
                self.send_rest(&mut state).await;
                self.client.record.note_fault(&fault);
            }
        }
        Ok(())
    }

    async fn send_rest(&mut self, state: &mut RequestState) {
        let rest = state.take_output(&self.gateway.signature_cache);
        self.store(&rest, state.source.take()).await;
        match state.request.incoming.stream {
            true => self.client.stream(rest, true).await,
            false => self.client.whole(rest, None).await,
        }
    }
}

/// A request that the end of the process drops in mid-attempt is charged for what it has used.
impl Drop for Supervisor<'_, '_> {
    fn drop(&mut self) {
        if let Some(attempt) = &self.attempt {
            attempt.interrupt(Interruption::ClientLeft);
        }
        if let Some((mut state, _)) = self.end_attempt() {
            self.charge_client(&mut state);
        }
    }
}

/// The one timer for an attempt's deadline and for pings.
struct Timer<'p> {
    sleep: Pin<&'p mut Sleep>,
    due: Time,
}

impl Timer<'_> {
    /// The timer is only ever moved earlier. Deadlines move later with every event, and one early
    /// wake-up is cheaper than resetting a timer for each. Returns whether it has moved.
    fn advance_to(&mut self, due: Time, gateway: &Gateway) -> bool {
        let is_earlier = due < self.due;
        if is_earlier {
            self.due = due;
            let wait = due.since(gateway.now()).min(LONGEST_SLEEP);
            self.sleep.as_mut().reset(Instant::now() + wait);
        }
        is_earlier
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.due {
            Time::NEVER => Poll::Pending,
            _ => self.sleep.as_mut().poll(cx),
        }
    }
}
