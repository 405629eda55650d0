//! The course of a run: traffic with upgrades, a rest, traffic again, a rest, and the audit.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::books::{Books, Receipt};
use super::caps::{Calls, Caps};
use super::client::{Client, request};
use super::judge::judge;
use super::provider::Provider;
use super::rest::{Growth, Held, sum};
use super::ticket::Ticket;
use super::{Breach, Format, config};
use crate::support::{self, Call, Gateway, PATIENCE, Setup, assert_lacks, wait_for};

const CLIENTS: usize = 48;
const RELOAD_EVERY: u64 = 500;
/// What a gateway at rest may keep beyond a cold start: counters, caches, and partly used pages.
const WARMING: Growth = Growth {
    heap_kib: 2 << 10,
    resident_kib: 20 << 10,
};
/// A short run doesn't wait for Pingora's timers, which are more the longer its traffic took.
const TIMERS: Growth = Growth {
    heap_kib: 1 << 10,
    resident_kib: 0,
};
/// In a run of so many requests the gateway is warm half way, and must then grow no more.
const LONG_RUN: u64 = 500_000;
const DRIFT: Growth = Growth {
    heap_kib: 256,
    resident_kib: 2 << 10,
};
/// Pingora keeps a timer for up to a minute, and then the allocator must give its memory back.
const SETTLING: Duration = Duration::from_secs(70);

pub struct Options {
    pub seed: u64,
    pub requests: u64,
    /// The requests are spread over this time. They take longer if the machine is too slow.
    pub duration: Duration,
    pub binary: Option<PathBuf>,
    /// Sets the run up to break its own checks.
    pub rigged: bool,
}

/// What the clients and the providers share.
pub struct World {
    pub options: Options,
    pub caps: Caps,
    pub calls: Mutex<Calls>,
    pub books: Mutex<Books>,
    /// How many calls each of the latest tickets has led to.
    attempts: Vec<AtomicU8>,
}

impl World {
    pub fn attempts(&self, ticket: &Ticket) -> &AtomicU8 {
        &self.attempts[ticket.number as usize % self.attempts.len()]
    }

    fn send(&self, client: &mut Client, number: u64) {
        let ticket = Ticket::new(self.options.seed, number);
        self.attempts(&ticket).store(0, Relaxed);
        let reply = client.ask(&ticket);
        let verdict = match &reply {
            Ok(Some((head, body))) => judge(&ticket, head, body).map(|it| Some((head, it))),
            Ok(None) => Ok(None),
            Err(error) => Err((Breach::Malformed, error.to_string())),
        };
        let mut books = self.books.lock();
        books.requests += 1;
        match verdict {
            Ok(None) => books.count("clients", "left"),
            Ok(Some((head, receipt))) => {
                let outcome = match receipt {
                    Receipt::Answered { .. } => "answered",
                    Receipt::Refused(_) => "got an error",
                    Receipt::BrokeOff => "got an error in the stream",
                };
                books.count("clients", outcome);
                books
                    .receipts
                    .insert(head.get("x-request-id").unwrap().into(), receipt);
            }
            Err((breach, why)) => books.breach(breach, format!("{ticket:?}: {why}\n{reply:?}")),
        }
    }
}

pub struct Run {
    pub world: Arc<World>,
    gateway: Gateway,
    metrics: Call,
    providers: Vec<Provider>,
    dead: support::Provider,
    began: Instant,
    reloads: usize,
    upgrades: u64,
    at_start: Held,
}

impl Run {
    pub fn start(options: Options) -> Self {
        let daily = (options.requests / 20) as usize;
        let caps = Caps {
            provider: 3,
            key: 2,
            client: 2,
            daily,
        };
        let attempts = (0..1 << 16).map(|_| AtomicU8::new(0)).collect();
        let (calls, books) = Default::default();
        let world = Arc::new(World {
            options,
            caps,
            calls,
            books,
            attempts,
        });
        let providers: Vec<_> = Format::ALL
            .map(|format| Provider::start(format, &world))
            .into();
        let dead = support::Provider::down(support::Chat);
        // The allocator's count of the heap is late for full pages that a thread has let go of, by
        // more than a slow leak would add. This setting has each thread keep its pages.
        let mut setup = Setup::bare()
            .env("MIMALLOC_PAGE_FULL_RETAIN", "-1")
            .env("KEYWEIR_LOG", "error");
        if let Some(binary) = &world.options.binary {
            setup = setup.binary(binary);
        }
        let gateway = setup
            .with(&config_text(0, &world, &providers, &dead))
            .start();
        let metrics = gateway.admin("/metrics");
        let (at_start, began) = (Held::by(gateway.pid(), &metrics), Instant::now());
        Self {
            world,
            gateway,
            metrics,
            providers,
            dead,
            began,
            reloads: 0,
            upgrades: 0,
            at_start,
        }
    }

    pub fn all(&mut self) {
        let Options { requests, seed, .. } = self.world.options;
        self.note(format!("at the start: {:?}", self.at_start));
        self.traffic(0..requests / 2);
        let mut allowed = self.at_start.plus(WARMING);
        if requests < LONG_RUN {
            allowed = allowed.plus(TIMERS);
        }
        let half_way = self.rest("half way", allowed);
        if requests >= LONG_RUN {
            allowed = allowed.within(half_way.plus(DRIFT));
        }
        self.traffic(requests / 2..requests);
        let seconds = self.began.elapsed().as_secs();
        self.rest("at the end", allowed);
        self.gateway.signal(Signal::SIGTERM);
        assert!(self.gateway.wait_for_exit().success());
        assert_lacks(&self.gateway.log(), "panicked");

        let Calls { peaks, metered, .. } = *self.world.calls.lock();
        self.note(format!(
            "most calls at once for a provider, a key and a client: {peaks:?}"
        ));
        self.note(format!(
            "calls with each quota of {}: {metered:?}",
            self.world.caps.daily
        ));
        self.note(format!("seed {seed}, {seconds} s"));
        let mut books = self.world.books.lock();
        books.audit(&self.gateway.setup.path("data/keyweir.db"));
        books.audit_spend(&self.gateway.setup, self.world.caps.budget());
        // An error for every request would break no other rule.
        if books.counts.get(&("clients", "answered")) < Some(&(requests / 2)) {
            books.breach(Breach::WrongAnswer, "fewer than half were answered".into());
        }
    }

    fn note(&self, note: String) {
        self.world.books.lock().notes.push(note);
    }

    pub fn traffic(&mut self, tickets: Range<u64>) {
        let (world, address) = (self.world.clone(), self.gateway.address);
        let Options {
            requests, duration, ..
        } = world.options;
        let (next, began) = (AtomicU64::new(tickets.start), Instant::now());
        let work = || {
            let mut client = Client::new(address);
            let numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for number in numbers.take_while(|number| tickets.contains(number)) {
                let due = duration.mul_f64((number - tickets.start) as f64 / requests as f64);
                thread::sleep(due.saturating_sub(began.elapsed()));
                world.send(&mut client, number);
            }
        };
        thread::scope(|scope| {
            (0..CLIENTS).for_each(|_| _ = scope.spawn(work));
            let marks = (tickets.start + RELOAD_EVERY / 2..tickets.end).step_by(RELOAD_EVERY as _);
            for mark in marks {
                while next.load(Relaxed) < mark {
                    thread::sleep(Duration::from_millis(10));
                }
                // Upgrades come early, so that the last process has time to show a leak.
                if mark <= requests / 3 && self.upgrades < mark * 16 / requests {
                    self.upgrade();
                }
                self.reload();
            }
        });
    }

    fn upgrade(&mut self) {
        self.upgrades += 1;
        assert!(self.gateway.upgrade().wait().success());
        self.world.books.lock().count("upgrades", "done");
    }

    /// Every third is first tried with a fault in it.
    fn reload(&mut self) {
        self.reloads += 1;
        let text = config_text(self.reloads, &self.world, &self.providers, &self.dead);
        let faulty = self
            .reloads
            .is_multiple_of(3)
            .then(|| (format!("{text}\nnonsense = 1"), "failure"));
        for (text, result) in faulty.into_iter().chain([(text, "success")]) {
            let name = format!("keyweir_config_reloads_total{{result=\"{result}\"}}");
            let count = || sum(&self.metrics.send().body, &[&name]);
            let (before, setup) = (count(), &self.gateway.setup);
            setup.file("next.toml", &text);
            fs::rename(setup.path("next.toml"), setup.path("keyweir.toml")).unwrap();
            self.gateway.signal(Signal::SIGHUP);
            wait_for("the reload", || (count() > before).then_some(()));
            self.world.books.lock().count("reloads", result);
        }
    }

    fn held(&self) -> Held {
        Held::by(self.gateway.pid(), &self.metrics)
    }

    /// Waits until the gateway holds no more than `allowed`.
    fn rest(&self, when: &str, allowed: Held) -> Held {
        if self.world.options.requests >= LONG_RUN {
            self.providers.iter().for_each(Provider::hang_up);
            thread::sleep(SETTLING);
        }
        let began = Instant::now();
        let held = loop {
            let held = self.held();
            if held.beyond(allowed).is_empty() || began.elapsed() > PATIENCE {
                break held;
            }
            if held.slots == 0 {
                self.providers.iter().for_each(Provider::hang_up);
            }
            thread::sleep(Duration::from_millis(20));
        };
        self.check(when, held, allowed);
        held
    }

    fn check(&self, when: &str, held: Held, allowed: Held) {
        self.note(format!("{when}: {held:?}"));
        for breach in held.beyond(allowed) {
            self.world
                .books
                .lock()
                .breach(breach, format!("{when}, beyond {allowed:?}"));
        }
    }

    /// Checks the gateway while it is still sent a large request, and then while it is gone.
    pub fn leave_a_mess(&mut self) {
        let any_memory = Held {
            heap_kib: u64::MAX,
            resident_kib: u64::MAX,
            ..self.at_start
        };
        let before = self.rest("before", any_memory);
        let mut client = Client::new(self.gateway.address);
        let large = request(&Ticket {
            padding: 30 << 20,
            ..Ticket::new(0, 0)
        });
        let _uploads = [(); 3].map(|()| {
            let mut connection = client.connect().unwrap();
            connection
                .get_mut()
                .write_all(&large[..large.len() - 1])
                .unwrap();
            connection
        });
        self.check("during uploads", self.held(), before.plus(WARMING));
        self.gateway.signal(Signal::SIGKILL);
        self.gateway.wait_for_exit();
        let stays = (0..).find(|n| Ticket::new(self.world.options.seed, *n).leaves.is_none());
        self.world.send(&mut client, stays.unwrap());
        let file = self.gateway.setup.path("data/keyweir.db");
        let lose_rows = "DELETE FROM requests WHERE client = 'free' AND id % 2 = 0";
        rusqlite::Connection::open(&file)
            .unwrap()
            .execute(lose_rows, [])
            .unwrap();
        let mut books = self.world.books.lock();
        books.audit(&file);
        books.audit_spend(&self.gateway.setup, self.world.caps.budget());
    }
}

fn config_text(
    version: usize,
    world: &World,
    providers: &[Provider],
    dead: &support::Provider,
) -> String {
    let addresses: Vec<_> = providers.iter().map(|provider| provider.address).collect();
    let raised = Caps {
        provider: 100,
        key: 100,
        client: 100,
        daily: 1000,
    };
    let caps = if world.options.rigged {
        raised
    } else {
        world.caps
    };
    config::text(version, &addresses, dead.address, caps)
}
