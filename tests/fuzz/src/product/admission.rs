//! The part of `admission` that reads a provider's errors.

#[path = "../../../../src/admission/classify/mod.rs"]
mod classify;
#[path = "../../../../src/admission/verdict.rs"]
mod verdict;

pub use classify::{classify, read_quotas};
pub use verdict::*;
