//! The requests that have gone to a provider, and have no ledger row yet.
//!
//! If the process dies, these notes are all that is left of them. Each says what its row would, and
//! how much of its cost is in its client's spend already, so spend and rows can be made to agree.

use std::borrow::Cow;
use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::limiter::ClientLimiter;
use crate::ledger::{Row, Used};
use crate::limits::{Time, from_usd};
use crate::routing::{Go, Target};
use crate::wire::Usage;

const CUT_OFF: &str = "the gateway was killed before it recorded how this request ended";

/// This is stored as JSON, so a change must still read what was written before.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallNote {
    pub request_id: String,
    pub began: Time,
    pub client: Option<Arc<str>>,
    pub team: Option<Arc<str>>,
    pub purpose: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub tags: Vec<Arc<str>>,
    pub route: Option<Arc<str>>,
    pub provider: Option<Arc<str>>,
    pub model: Option<Arc<str>>,
    pub key: Option<Arc<str>>,
    pub attempts: u32,
    /// By the attempts that have ended, and an estimate for one that is under way.
    pub used: Used,
    pub cost_source: Option<Cow<'static, str>>,
    /// The part of its cost that is in the spend of its client and team, in billionths of a dollar.
    pub charged: u64,
}

/// What an attempt that is under way asks for.
#[derive(Clone)]
pub(super) struct CallSize {
    pub input_tokens: u64,
    /// For each choice.
    pub max_output: Option<u64>,
    pub choices: u64,
}

#[derive(Clone)]
struct Entry {
    note: CallNote,
    /// Its client's, which knows how long that client's answers usually are.
    limits: ClientLimiter,
    running: Option<(Target, CallSize)>,
    is_changed: bool,
    /// A copy of the note has been taken, which will have to be discarded.
    was_taken: bool,
}

#[derive(Default)]
pub struct OpenCalls {
    entries: Mutex<Entries>,
    /// Shared while a cost is added to spend and to its note. Held alone while both are copied.
    charging: RwLock<()>,
}

#[derive(Default)]
struct Entries {
    open: HashMap<u64, Entry>,
    /// Those that have ended, and whose rows may not have been collected.
    ended: Vec<Entry>,
    is_collecting: bool,
    last_number: u64,
}

/// Keeps a request's note. Drop it once the request's row is with the ledger.
pub struct OpenCall {
    calls: Arc<OpenCalls>,
    pub(super) number: u64,
}

impl OpenCalls {
    pub(super) fn open(self: &Arc<Self>, note: CallNote, limits: ClientLimiter) -> OpenCall {
        let entry = Entry {
            note,
            limits,
            running: None,
            is_changed: false,
            was_taken: false,
        };
        let mut entries = self.entries.lock();
        entries.last_number += 1;
        let number = entries.last_number;
        entries.open.insert(number, entry);
        OpenCall {
            calls: self.clone(),
            number,
        }
    }

    pub(super) fn begin_attempt(&self, number: u64, go: &Go, size: CallSize) {
        if let Some(entry) = self.entries.lock().open.get_mut(&number) {
            entry.note.attempts += 1;
            entry.note.provider = Some(go.target.provider.name.clone());
            entry.note.model = Some(go.target.model.clone());
            entry.note.key = Some(go.permit.key().name.clone());
            let settings = &go.target.settings;
            if settings.price.is_some() {
                entry.note.cost_source = Some(settings.price_source.name().into());
            }
            entry.running = Some((go.target.clone(), size));
            entry.is_changed = true;
        }
    }

    /// Notes what the attempts so far have `used`. `charge` adds to the spend, and returns all that
    /// it has added for this request.
    pub(super) fn end_attempt(
        &self,
        number: Option<u64>,
        used: Used,
        charge: impl FnOnce() -> u64,
    ) {
        let _charging = self.charging.read();
        let charged = charge();
        if let Some(number) = number
            && let Some(entry) = self.entries.lock().open.get_mut(&number)
        {
            entry.note.used = used;
            entry.note.charged = charged;
            entry.running = None;
            entry.is_changed = entry.note.attempts > 0;
        }
    }

    /// Call this just before the ledger's rows are collected. It returns the ids of the notes that
    /// were taken earlier, and whose rows are sure to be among those.
    pub fn begin_collecting(&self) -> Vec<String> {
        let mut entries = self.entries.lock();
        entries.is_collecting = true;
        let ended = take(&mut entries.ended).into_iter();
        let taken = ended.filter(|entry| entry.was_taken);
        taken.map(|entry| entry.note.request_id).collect()
    }

    /// Call this just after. It returns the notes that have changed, as of the same moment at which
    /// `copy_spend` ran.
    pub fn collect(&self, copy_spend: impl FnOnce(), now: Time) -> Vec<CallNote> {
        let charging = self.charging.write();
        copy_spend();
        let mut entries = self.entries.lock();
        entries.is_collecting = false;
        let Entries { open, ended, .. } = &mut *entries;
        let mut changed = Vec::new();
        for entry in open.values_mut().chain(ended) {
            if take(&mut entry.is_changed) {
                entry.was_taken = true;
                changed.push(entry.clone());
            }
        }
        drop(entries);
        drop(charging);
        changed
            .into_iter()
            .map(|it| it.with_estimate(now))
            .collect()
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        let mut entries = self.calls.entries.lock();
        if let Some(entry) = entries.open.remove(&self.number)
            && (entry.was_taken || entries.is_collecting)
        {
            entries.ended.push(entry);
        }
    }
}

impl Entry {
    /// An attempt under way counts for its prompt, and for an answer of the client's usual length.
    fn with_estimate(mut self, now: Time) -> CallNote {
        if let Some((target, size)) = self.running {
            let bounds = size
                .max_output
                .into_iter()
                .chain(target.settings.max_output);
            let (input, output) = self.limits.expect(size.input_tokens, bounds.min(), now);
            let usage = Usage {
                input,
                output: output.saturating_mul(size.choices),
                ..Usage::default()
            };
            let estimate = Used::new(usage, target.settings.price.as_ref());
            self.note.used.add(&estimate);
        }
        self.note
    }
}

impl CallNote {
    /// What its row costs beyond what is in the spend, in billionths of a dollar.
    pub fn uncharged(&self) -> u64 {
        from_usd(self.used.cost_usd.unwrap_or(0.0)).saturating_sub(self.charged)
    }

    /// The row of a request whose process has died.
    pub fn into_row(self, now: Time) -> Row {
        Row {
            time: now,
            request_id: self.request_id,
            client: self.client,
            team: self.team,
            purpose: self.purpose,
            user: self.user,
            tags: self.tags,
            route: self.route,
            provider: self.provider,
            model: self.model,
            key: self.key,
            status: 503,
            attempts: self.attempts,
            used: self.used,
            cost_source: self.cost_source,
            estimated: true,
            error: Some(CUT_OFF.into()),
            ..Row::default()
        }
    }
}
