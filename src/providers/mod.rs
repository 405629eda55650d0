//! How providers are reached: their addresses, their connections and their credentials.

mod call;
mod dns;

pub use call::{Call, redact};
pub use dns::Resolver;
