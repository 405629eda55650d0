//! Who is calling, and what they may spend.
//!
//! [`guard`] turns web pages away, and [`caller`] finds a request's key among the [`keys`]. The
//! request then acquires a [`permit`] from its client's [`limiter`], and from its team's.

mod caller;
mod failures;
mod forwarded;
mod guard;
mod id;
mod info;
mod key;
mod keys;
mod limiter;
mod manage;
mod open_calls;
mod permit;
mod spec;
mod stage;
mod watcher;

pub use caller::Caller;
pub use failures::Failures;
pub use forwarded::client_address;
pub use guard::{Lock, check_direct, check_page};
pub use id::ClientId;
pub use info::{KeyInfo, Standing, TeamInfo};
pub use key::{KeysByDigest, TeamsByName};
pub use keys::{KeyExchange, Keys};
pub use manage::KeyError;
pub use open_calls::{CallNote, OpenCall};
pub use permit::ClientPermit;
pub use spec::{KeyPatch, KeySpec, TeamSpec};
pub use watcher::Watcher;
