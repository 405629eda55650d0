//! The Batch API.
