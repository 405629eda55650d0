//! Bytes in, bytes out: the wire formats and the neutral model between them. No I/O.
//!
//! A request's way is in [`request`], and a reply's in [`reply`]. Each format is a folder that
//! implements the traits of [`codec`], and knows only the [`neutral`] model.

mod anthropic;
mod bedrock;
mod chat;
mod gemini;
mod ollama;
mod responses;

mod claude;
mod codec;
mod ending;
mod fault;
mod format;
mod framing;
mod json;
mod neutral;
mod openai;
mod paths;
mod query;
mod quirks;
mod refusal;
mod registry;
mod reply;
mod request;
mod signature_cache;
mod transcript;
mod usage;

pub use codec::{ClientEndpoint, ClientFormat, ModelCard, Operation};
pub use fault::{Fault, FaultKind};
pub use format::Format;
pub use framing::{InflateError, Inflater, MAX_EVENT};
#[cfg(feature = "internals")]
pub use json::Tape;
pub use json::Writer;
pub use paths::unversioned;
pub use query::{query_parameter, query_parameters};
pub use quirks::{Quirks, Rule, ThinkingMode};
pub use refusal::{Complaint, Diagnosis, Refused, Repair};
pub use reply::{Progress, ReplyError, ReplyOptions, ReplyReader, ReplyWriter};
#[cfg(any(test, fuzzing))]
pub use request::adjusted;
pub use request::{
    CallKind, Destination, EmbeddingPart, Embeddings, Incoming, Outgoing, Prompt, TokenEstimator,
    forwarded_usage, too_many_inputs,
};
pub use responses::{
    InputItem, Mention, PREVIOUS_RESPONSE, ResponseId, ResponsesRequest, hide_response_ids,
    stored_reply,
};
pub use signature_cache::{Issuer, ScopedSignatures, SignatureCache};
pub use transcript::{stream_transcript, transcript_reader};
pub use usage::{Billing, Iteration, ServiceTier, Usage};

/// What the targets in `tests/fuzz` reach for.
#[cfg(fuzzing)]
pub use {
    framing::Deframer,
    json::{Edits, Json, JsonDocument, Tape, Text, repair},
    request::{ReplyPlan, RuleEffects},
};

#[cfg(test)]
mod tests;
