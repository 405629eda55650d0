//! Credentials that take work: access tokens that expire, and signatures.

mod cached_token;
mod cipher;
mod cloud;
mod crypto;
mod failure;
mod grant;
mod peers;
mod refresh_files;
mod shared;
pub mod sigv4;
mod tokens;

pub use cipher::Cipher;
pub use failure::without_description;
pub use peers::{NoteDraft, PeerNote, Peers};
pub use tokens::Tokens;
