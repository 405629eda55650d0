//! What a gateway and the script say to each other. Times are milliseconds by the server's clock.
//!
//! A scope's [`ServerState`] is stored on the server and read by gateways of other versions, so a
//! change must still read what was written before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::limits::{CountClaim, CountKind, Owner, ScopeClaim, ScopeId, Time};

/// The latest time that the script can store.
pub const FOREVER: u64 = (1 << 44) - 1;
/// The largest amount that it counts exactly.
const MOST: u64 = (1 << 52) - 1;
const END_DIGITS: usize = 11;
const AMOUNT_DIGITS: usize = 13;

/// Amounts, by the time at which they stop counting.
pub type SumsByEnd = BTreeMap<u64, u64>;

#[derive(Serialize)]
pub struct ScriptBatch<'a> {
    pub member: &'a str,
    /// It counts up, so that a member can ask whether a batch arrived.
    pub number: u64,
    pub deadline: u64,
    pub lease: u64,
    pub reports: Vec<ScopeDelta<'a>>,
    pub claims: Vec<&'a [ScopeRequest]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beat: Option<Beat>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Beat {
    /// The cursor of the last beat.
    pub since: u64,
    /// The most changed scopes to send.
    pub page: usize,
    pub leave: bool,
}

/// What a gateway now holds of a scope, and what it has yet to tell of it.
#[derive(Serialize)]
pub struct ScopeDelta<'a> {
    pub scope: &'a str,
    #[serde(flatten)]
    pub held: Holdings,
    pub leave_line: bool,
    pub sent: u64,
    /// A count's name, the end of one of its sums, and what to add to that.
    pub changes: Vec<(&'a str, u64, i64)>,
    pub offers: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<&'a CountsCopy>,
    pub notes: BTreeMap<&'a str, &'a StoredNote>,
    pub urgent: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Holdings {
    pub slots: u64,
    /// Calls under an interval that have yet to leave.
    pub unsent: u64,
    pub reserved: u64,
}

/// A gateway's copy of a scope's counts, for a server that may have lost them.
#[derive(Serialize)]
pub struct CountsCopy {
    pub born: u64,
    pub version: u64,
    pub counts: BTreeMap<String, String>,
}

/// One part of a claim.
#[derive(Serialize)]
pub struct ScopeRequest {
    pub scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<f64>,
    pub counters: Vec<CountRequest>,
}

#[derive(Serialize)]
pub struct CountRequest {
    pub name: String,
    pub limit: u64,
    pub needs: u64,
    pub takes: u64,
    pub reserves: bool,
    /// The end of the sum that it goes into.
    pub ends: u64,
    #[serde(skip)]
    pub counter: CountClaim,
}

/// The server's time in microseconds, `+` or `-` for each claim, and the scopes' states. For a
/// beat: the number of gateways, whether this one was unknown, the cursor, and whether more waits.
pub type ScriptReply = (u64, String, Vec<String>, u64, bool, u64, bool);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerState {
    pub name: String,
    /// When the server first had it. 0 if it hasn't been heard of.
    pub born: u64,
    pub version: u64,
    /// When the server drops it.
    pub ends: u64,
    /// When the last call under an interval left.
    pub sent: u64,
    /// By member.
    pub holds: BTreeMap<String, MemberLease>,
    /// By name, each as [`pack`] writes it.
    pub counts: BTreeMap<String, String>,
    /// By topic.
    pub notes: BTreeMap<String, StoredNote>,
}

/// A member's lease on what it holds of a scope.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct MemberLease {
    pub slots: u64,
    pub unsent: u64,
    /// Lua writes a large number with an exponent.
    pub reserved: f64,
    /// Its place in the line for a slot, or 0. The lowest goes first.
    pub waiting: u64,
    pub ends: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredNote {
    pub by: Arc<str>,
    pub rank: u64,
    pub ends: u64,
    pub text: Arc<str>,
}

impl ScopeRequest {
    pub fn new(
        ScopeClaim {
            scope,
            slots,
            interval,
            counters,
        }: ScopeClaim,
        now: u64,
    ) -> Self {
        let wanted = |counter: CountClaim| CountRequest {
            name: count_name(counter.count),
            limit: counter.limit.min(MOST),
            needs: counter.needs.min(MOST),
            takes: counter.takes.min(MOST),
            reserves: matches!(counter.count, CountKind::Spend(_)),
            ends: millis((counter.ends)(time(now))),
            counter,
        };
        let mut counters: Vec<_> = counters.into_iter().map(wanted).collect();
        // Several limits may go by one count, which a call adds to once.
        counters.sort_by(|a, b| (&a.name, a.limit).cmp(&(&b.name, b.limit)));
        counters.dedup_by(|later, tightest| later.name == tightest.name);
        let interval = interval.map(|interval| interval.as_secs_f64() * 1000.0);
        Self {
            scope,
            slots,
            interval,
            counters,
        }
    }
}

impl CountRequest {
    pub fn ends_if_sent(&self, now: u64) -> u64 {
        millis((self.counter.ends)(time(now)))
    }
}

pub fn millis(time: Time) -> u64 {
    u64::try_from(time.steady().as_millis()).map_or(FOREVER, |millis| millis.min(FOREVER))
}

pub fn time(millis: u64) -> Time {
    if millis >= FOREVER {
        Time::NEVER
    } else {
        Time::from_steady(Duration::from_millis(millis))
    }
}

pub fn signed(amount: u64) -> i64 {
    amount.min(MOST).cast_signed()
}

/// The key under which the server keeps a scope.
pub fn scope_name(owner: &Owner, id: &ScopeId) -> String {
    match owner {
        Owner::Provider(name) => format!("provider:{}", serde_json::json!([name, id])),
        Owner::Client(name) => format!("client:{name}"),
    }
}

/// `None` for a name that is no limiter's scope.
pub fn read_scope_name(name: &str) -> Option<(Owner, ScopeId)> {
    if let Some(client) = name.strip_prefix("client:") {
        return Some((Owner::Client(client.into()), ScopeId::default()));
    }
    let (provider, id) = serde_json::from_str(name.strip_prefix("provider:")?).ok()?;
    Some((Owner::Provider(provider), id))
}

pub fn count_name(count: CountKind) -> String {
    fn word(value: impl Serialize) -> String {
        serde_json::to_string(&value)
            .unwrap_or_default()
            .replace('"', "")
    }
    match count {
        CountKind::Window(unit, millis) => format!("{}:{millis}", word(unit)),
        CountKind::Estimates(unit) => format!("odometer:{}", word(unit)),
        CountKind::Spend(per) => format!("spend:{}", word(per)),
    }
}

/// `None` for a count that only a later version knows.
pub fn read_count_name(name: &str) -> Option<CountKind> {
    fn word<T: DeserializeOwned>(word: &str) -> Option<T> {
        serde_json::from_value(word.into()).ok()
    }
    match name.split_once(':')? {
        ("odometer", unit) => word(unit).map(CountKind::Estimates),
        ("spend", per) => word(per).map(CountKind::Spend),
        (unit, millis) => Some(CountKind::Window(word(unit)?, millis.parse().ok()?)),
    }
}

/// In hex: the total, and then each sum's end and amount.
pub fn pack(sums: &SumsByEnd) -> String {
    let mut total = 0;
    let mut text = String::new();
    for (ends, amount) in sums {
        let amount = (MOST - total).min(*amount);
        total += amount;
        text += &format!("{ends:0END_DIGITS$x}{amount:0AMOUNT_DIGITS$x}");
    }
    format!("{total:0AMOUNT_DIGITS$x}{text}")
}

pub fn unpack(text: &str) -> SumsByEnd {
    let hex = |at, digits| u64::from_str_radix(text.get(at..at + digits)?, 16).ok();
    let starts = (AMOUNT_DIGITS..text.len()).step_by(END_DIGITS + AMOUNT_DIGITS);
    starts
        .filter_map(|at| hex(at, END_DIGITS).zip(hex(at + END_DIGITS, AMOUNT_DIGITS)))
        .collect()
}
