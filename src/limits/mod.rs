//! The one limiter, its queue, and what it counts. No I/O: the time is an argument.
//!
//! A [`Scope`](scope::Scope) is anything that can be limited, such as a provider, a key or a
//! client. A [`Limiter`] guards one owner's [`ScopeSet`]. A request holds a [`QueueSlot`], and
//! acquires a [`Permit`] through it or learns why it is [`Blocked`]. It settles the permit with
//! what it used.
//!
//! A scope's state leaves the limiter as a [`ScopeSnapshot`], and comes in as an [`Update`].

mod arbiter;
mod blocked;
mod budget;
mod cooldown;
mod cost;
mod counter;
mod forecast;
mod learned;
mod limiter;
mod meter;
mod permit;
mod probes;
mod queue;
mod quota_estimate;
mod reset_estimate;
mod scope;
mod scope_set;
mod shared;
mod sliding_window;
mod snapshot;
mod spend;
mod status;
mod supply;
mod time;
mod totals;
mod turns;
mod wait_reason;
mod window;

use std::time::Duration;

pub use arbiter::{AWAIT_CLAIM, Arbiter, ClaimCallback};
pub use blocked::{Blocked, Cause, Check, LimitSource, ScopeLevel, both};
pub use budget::{Spending, period_end};
pub use cooldown::Cooldown;
pub use cost::{Cost, InFlight, Need};
pub use counter::UnitAmounts;
pub use forecast::Forecast;
pub use learned::Learned;
pub use limiter::{Limiter, LimiterContext, LimiterState};
pub use meter::{LONGEST_COUNT, Rate, drain_time};
pub use permit::{Permit, QueueSlot};
pub use probes::Probes;
pub use queue::{LineStatus, Ticket};
pub use reset_estimate::Basis;
pub use scope::{LimitedScope, Scope};
pub use scope_set::{Earmarks, Reservation, ScopeSet};
pub use shared::{Announcement, LockedLimiter, Peer, SharedScopes};
pub use snapshot::{AccountId, Owner, ScopeId, ScopeSnapshot, Update};
pub use spend::{Spend, from_usd, renews, to_usd};
pub use status::{
    Availability, Headroom, Hold, HoldCause, Measure, ProviderStatus, QueueStatus, ScopeStatus,
};
pub use supply::{Period, Room, SOON, Supply};
pub use time::{Clock, SystemClock, Time, chance, doubled, jittered};
pub use totals::{ClaimId, CountClaim, CountKind, Others, ScopeClaim, ScopeTotals, TimedAmounts};
pub use turns::Party;
pub use wait_reason::WaitReason;
pub use window::next_day;

/// By how much the times that two calls take to reach a provider may differ.
pub const TRANSIT: Duration = Duration::from_millis(250);
