//! Fair pacing, classes and waiting.
