//! How providers are reached: their addresses, their connections and their credentials.

mod background;
mod call;
mod credentials;
mod discovery;
mod dns;
mod http;
mod peer;
mod probe;
mod text;
mod tunnel;
mod upstream;

pub use self::http::{ADDRESS_TRIES, HttpLimits, HttpReply, address};
pub use background::{Background, with_each_config};
pub use call::{UpstreamRequest, redact};
pub use credentials::{Cipher, NoteDraft, PeerNote, Peers, without_description};
pub use discovery::Discovery;
pub use dns::Resolver;
pub use peer::{NetworkPath, bypass_pool, cause};
pub use probe::{KeyVerdict, Probe, ProbeResult};
pub use upstream::Upstream;
