//! Counts calls as the providers see them, and holds the counts against the caps.

use std::net::TcpStream;
use std::sync::Arc;

use super::Format;
use super::config::KEYS;
use crate::support::is_closed;

#[derive(Clone, Copy)]
pub struct Caps {
    /// Calls at once to a provider, with a key, and for the capped client.
    pub provider: usize,
    pub key: usize,
    pub client: usize,
    /// Calls in all with a metered key.
    pub daily: usize,
}

impl Caps {
    /// The dollars of a client, and of a team, that each ask for about twice as much.
    pub fn budget(self) -> f64 {
        self.daily as f64 / 50.0
    }
}

pub struct Call {
    pub stream: Arc<TcpStream>,
    pub provider: Format,
    pub key: usize,
    pub capped: bool,
}

#[derive(Default)]
pub struct Calls {
    running: Vec<Call>,
    /// The most at once for a provider, a key and the capped client.
    pub peaks: [usize; 3],
    /// By provider.
    pub metered: [usize; 6],
}

impl Calls {
    /// Fails with the cap that the call exceeds.
    pub fn begin(&mut self, call: Call, caps: Caps) -> Result<(), String> {
        let (provider, key, capped) = (call.provider, call.key, call.capped);
        self.running.push(call);
        let counts = |running: &[Call]| {
            let same = running.iter().filter(|call| call.provider == provider);
            let for_client = running.iter().filter(|call| capped && call.capped).count();
            [
                same.clone().count(),
                same.filter(|call| call.key == key).count(),
                for_client,
            ]
        };
        let exceed = |counts: [usize; 3], most: [usize; 3]| (0..3).any(|at| counts[at] > most[at]);
        // A call that the gateway has closed is over, even if its thread hasn't noticed yet.
        if exceed(counts(&self.running), self.peaks) {
            self.running.retain(|call| !is_closed(&call.stream));
        }
        let counts = counts(&self.running);
        let most = [caps.provider, caps.key, caps.client];
        self.peaks = [0, 1, 2].map(|at| self.peaks[at].max(counts[at].min(most[at])));
        let metered = &mut self.metered[provider as usize];
        if KEYS[key] == "metered" {
            *metered += 1;
            if *metered > caps.daily {
                return Err(format!("call {metered} of the day to {provider:?}"));
            }
        }
        match exceed(counts, most) {
            true => Err(format!(
                "{counts:?} at once for {provider:?}, its key and the client"
            )),
            false => Ok(()),
        }
    }

    pub fn end(&mut self, stream: &Arc<TcpStream>) {
        self.running
            .retain(|call| !Arc::ptr_eq(&call.stream, stream));
    }
}
