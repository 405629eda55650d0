//! How many connections and bytes the gateway holds, and the 503 for what there is no room for.
//!
//! Only what is new is refused. What is running may take the total over its bound.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::config::Server;
use crate::wire::{Fault, FaultKind};

/// So many connections beyond the limit are accepted, to be told of it.
const MOST_STANDING: usize = 1024;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Room {
    seated: Count,
    standing: Count,
    bytes: Count,
    /// How many files and sockets the process may have open.
    descriptors: usize,
}

/// A connection's place.
pub struct Seat {
    _share: Share,
    /// The connection is over the limit.
    pub is_standing: bool,
}

/// The bytes that one request holds.
pub struct Holding {
    body: Share,
    reply: Share,
}

impl Default for Room {
    fn default() -> Self {
        let descriptors = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        let (seated, standing, bytes) = Default::default();
        Self { seated, standing, bytes, descriptors: descriptors.try_into().unwrap_or(usize::MAX) }
    }
}

impl Room {
    /// A place for a new connection, unless there is none even to refuse it from.
    pub fn seat(&self, server: &Server) -> Option<Seat> {
        let take = |count: &Count, most, is_standing| {
            let mut share = count.share();
            share.try_add(1, most).then_some(Seat { _share: share, is_standing })
        };
        take(&self.seated, self.most_connections(server), false)
            .or_else(|| take(&self.standing, MOST_STANDING.min(self.descriptors / 10), true))
    }

    /// Each needs a second descriptor for its provider, and the files need some.
    pub fn most_connections(&self, server: &Server) -> usize {
        server.max_connections.min(self.descriptors / 20 * 9)
    }

    pub fn too_many_connections(&self, server: &Server) -> Fault {
        let most = self.most_connections(server);
        let bound = match most < server.max_connections {
            true => "its limit on open files",
            false => "`server.max_connections`",
        };
        overloaded(format_args!("is serving {most} clients"), bound)
    }

    pub fn holding(&self) -> Holding {
        Holding { body: self.bytes.share(), reply: self.bytes.share() }
    }
}

impl Holding {
    /// Makes room for a body of `size` bytes in all.
    pub fn reserve(&mut self, size: usize, server: &Server) -> Result<(), Fault> {
        let (more, most) = (size.saturating_sub(self.body.amount), server.max_buffered);
        if more == 0 || self.body.try_add(more, most) {
            return Ok(());
        }
        Err(overloaded(format_args!("would hold over {most} bytes"), "`server.max_buffered`"))
    }

    pub fn release_body(&mut self) {
        self.body.clear();
    }

    /// Counts a reply's bytes from their arrival until the reply is `flowing` to the client.
    pub fn note_reply(&mut self, arrived: usize, flowing: bool) {
        if flowing { self.reply.clear() } else { _ = self.reply.try_add(arrived, usize::MAX) }
    }
}

fn overloaded(state: std::fmt::Arguments<'_>, bound: &str) -> Fault {
    let message = format!("the gateway is overloaded: it {state}; try again, or raise {bound}");
    Fault { retry_after: Some(RETRY_AFTER), ..Fault::new(FaultKind::Unavailable, message) }
}

#[derive(Default)]
struct Count(Arc<AtomicUsize>);

/// Part of a count, which is given back when this is dropped.
struct Share {
    total: Arc<AtomicUsize>,
    amount: usize,
}

impl Count {
    fn share(&self) -> Share {
        Share { total: self.0.clone(), amount: 0 }
    }
}

impl Share {
    /// A share that is alone may exceed `most`, since no wait would make room for it.
    fn try_add(&mut self, more: usize, most: usize) -> bool {
        let sum = |total: usize| {
            total.checked_add(more).filter(|sum| *sum <= most || total == self.amount)
        };
        let added = self.total.fetch_update(Relaxed, Relaxed, sum).is_ok();
        self.amount += if added { more } else { 0 };
        added
    }

    fn clear(&mut self) {
        if self.amount > 0 {
            self.total.fetch_sub(std::mem::take(&mut self.amount), Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.clear();
    }
}
