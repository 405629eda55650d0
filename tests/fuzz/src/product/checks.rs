//! The wire tests' way of driving a request or a reply, and their strict reader of each format.

#[path = "../../../../src/wire/tests/formats/mod.rs"]
pub mod formats;
#[path = "../../../../src/wire/tests/kit.rs"]
pub mod kit;

use crate::wire::Format;
