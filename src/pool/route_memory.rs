//! What routes that choose their order go by: how quick each target is, and where each conversation is.

use std::time::Duration;

use parking_lot::Mutex;

use super::recent::Recent;
use crate::limits::Time;

/// How long providers keep a prompt in their cache. A latency that is older says little too.
const FRESH_FOR: Duration = Duration::from_secs(300);

/// Targets and conversations go by their hashes.
#[derive(Default)]
pub struct RouteMemory {
    latencies: Mutex<Recent<(Duration, Time)>>,
    targets: Mutex<Recent<(u64, Time)>>,
}

impl RouteMemory {
    pub fn latency(&self, target: u64) -> Option<Duration> {
        self.latencies.lock().get(target).map(|(mean, _)| mean)
    }

    pub fn note_latency(&self, target: u64, latency: Duration, now: Time) {
        let mut latencies = self.latencies.lock();
        let recent = latencies
            .get(target)
            .filter(|(_, at)| now < *at + FRESH_FOR);
        let mean = recent.map_or(latency, |(mean, _)| (mean * 2 + latency) / 3);
        latencies.insert(target, (mean, now));
    }

    /// The target whose cache still has the conversation.
    pub fn warm_target(&self, conversation: u64, now: Time) -> Option<u64> {
        let (target, at) = self.targets.lock().get(conversation)?;
        (now < at + FRESH_FOR).then_some(target)
    }

    pub fn note_target(&self, conversation: u64, target: u64, now: Time) {
        self.targets.lock().insert(conversation, (target, now));
    }
}
