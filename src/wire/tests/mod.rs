//! Conformance tests: what keyweir writes is judged by readers that share no code with it.

mod formats;
mod kit;
mod rules;
mod samples;

mod accounting;
mod agents;
mod bedrock_replies;
mod bedrock_requests;
mod caching;
mod calls;
mod content;
mod corpus;
mod emulation;
mod fields;
mod garbled;
mod gemini_replies;
mod gemini_requests;
mod images;
mod mixed;
mod ollama;
mod properties;
mod reasoning;
mod recordings;
mod repetition;
mod required;
mod responses;
mod resume;
mod routes;
mod schemas;
mod snapshots;
mod streams;

use super::Format;
