//! Turns conditions into alerts: each once, across restarts and across a fleet.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, oneshot};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64;

use super::conditions::{Condition, ConditionKind, Watched};
use super::webhook::Outbox;
use crate::classify::Unit;
use crate::config::{AlertSettings, Config, DAY};
use crate::limits::{CountClaim, CountKind, ScopeClaim, Time};
use crate::providers::Upstream;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A condition that comes back within this time of its alert is the same event.
const QUIET: Duration = Duration::from_secs(3600);
/// For how many days a budget that never starts again is remembered by the fleet.
const LONGEST_DAYS: u32 = 400;
/// In `data_dir`.
const FILE: &str = "alerts";

/// The events that have had their alert, by the hash of their id, and until when each stays known
/// once it has ended.
type Reported = BTreeMap<u64, Time>;

pub struct Alerts {
    watched: Watched,
    upstream: Arc<Upstream>,
    /// The job starts over with each config, and takes this with it.
    memory: Mutex<Option<AlertMemory>>,
}

#[derive(Default)]
struct AlertMemory {
    reported: Reported,
    saved: Reported,
    /// Since when each open breaker has been seen.
    open_since: HashMap<u64, Time>,
    outbox: Outbox,
}

impl Alerts {
    pub fn new(watched: Watched, upstream: Arc<Upstream>) -> Arc<Self> {
        Arc::new(Self {
            watched,
            upstream,
            memory: Mutex::default(),
        })
    }

    /// Watches for as long as it is polled. Without `[alerts]`, it ends at once.
    pub async fn watch(self: Arc<Self>, config: Arc<Config>) {
        let Some(settings) = &config.alerts else {
            return;
        };
        let file = config.server.data_dir.join(FILE);
        let mut memory = self.memory.lock().await;
        let memory = memory.get_or_insert_with(|| AlertMemory::read(&file));
        loop {
            sleep(LOOK_INTERVAL).await;
            let now = self.watched.admission.now();
            self.look(memory, settings, &config, now).await;
            memory
                .outbox
                .post(&settings.webhook, &self.upstream, &config, now)
                .await;
            memory.save(file.clone()).await;
        }
    }

    async fn look(
        &self,
        memory: &mut AlertMemory,
        settings: &AlertSettings,
        config: &Config,
        now: Time,
    ) {
        let conditions = self.watched.conditions(config, now).into_iter();
        let current: BTreeMap<_, _> = conditions
            .map(|it| (xxh3_64(it.id.as_bytes()), it))
            .collect();
        memory
            .reported
            .retain(|id, until| *until > now || current.contains_key(id));
        memory.open_since.retain(|id, _| current.contains_key(id));
        for (id, condition) in current {
            if let ConditionKind::Breaker { is_failing } = condition.kind {
                let since = *memory.open_since.entry(id).or_insert(now);
                if !is_failing || now < since + settings.breaker_open_for {
                    continue;
                }
            }
            if memory.reported.contains_key(&id) || memory.outbox.is_full() {
                continue;
            }
            let known_for = match condition.kind {
                ConditionKind::Budget(renews) => renews.since(now).min(LONGEST_DAYS * DAY),
                _ => QUIET,
            };
            if self.is_first(id, &condition, known_for).await {
                memory.outbox.add(id, &condition.text);
            }
            memory.reported.insert(id, now + known_for);
        }
    }

    /// Whether no other gateway has reported the event. Each event is a limit of one at the arbiter.
    /// A gateway that is cut off would rather repeat an alert than lose it.
    async fn is_first(&self, id: u64, condition: &Condition, known_for: Duration) -> bool {
        let is_local = matches!(condition.kind, ConditionKind::Local);
        let arbiter = self.watched.admission.arbiter();
        let Some(arbiter) = arbiter.filter(|it| !is_local && it.is_reachable()) else {
            return true;
        };
        let once = CountClaim {
            count: CountKind::window(Unit::Requests, QUIET),
            limit: 1,
            needs: 1,
            takes: 1,
            ends: Box::new(move |sent| (sent + known_for).round_up(QUIET / 60)),
        };
        let part = ScopeClaim {
            scope: format!("alert:{id:016x}"),
            counters: vec![once],
            ..ScopeClaim::default()
        };
        let (answer, answered) = oneshot::channel();
        let claim = arbiter.claim(vec![part], Box::new(|granted| _ = answer.send(granted)));
        let is_granted = answered.await.unwrap_or(false);
        if is_granted {
            arbiter.sent(claim);
        }
        arbiter.settle(claim, &|_| None);
        is_granted || !arbiter.is_reachable()
    }
}

impl AlertMemory {
    /// Without a file that can be read, an alert may come a second time.
    fn read(file: &Path) -> Self {
        let saved = fs::read(file)
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok());
        let saved: Reported = saved.unwrap_or_default();
        Self {
            reported: saved.clone(),
            saved,
            ..Self::default()
        }
    }

    /// An alert that has yet to be posted isn't saved, so the next process finds it again.
    async fn save(&mut self, file: PathBuf) {
        let mut posted = self.reported.clone();
        posted.retain(|id, _| !self.outbox.holds(*id));
        if posted != self.saved {
            let text = serde_json::to_vec(&posted).unwrap_or_default();
            self.saved = posted;
            _ = spawn_blocking(move || fs::write(file, text)).await;
        }
    }
}
