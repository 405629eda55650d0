//! Credentials that take work: access tokens that expire, and signatures.

mod grant;
mod seal;
mod shared;
pub mod sigv4;
mod slot;
mod tokens;
mod vault;

pub use tokens::Tokens;
