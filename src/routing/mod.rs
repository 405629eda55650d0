//! From a model name to ordered targets, and what to try next. No I/O.
