//! What is stored of a file and of a batch. The API's objects are parts of these, as they are.
//!
//! They are stored as JSON, so a change must still read what was written before. Times are Unix
//! seconds.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clients::ClientId;

/// OpenAI's file object.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "object", rename = "file")]
pub struct FileObject {
    pub id: String,
    pub bytes: u64,
    pub created_at: i64,
    /// `None` if it is kept forever.
    pub expires_at: Option<i64>,
    pub filename: String,
    pub purpose: FilePurpose,
    pub status: FileStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilePurpose {
    Batch,
    BatchOutput,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileStatus {
    Processed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BatchRecord {
    pub object: BatchObject,
    pub owner: ClientId,
    pub labels: LineLabels,
    /// The ids that its two files of results have, once it has ended.
    pub output_id: String,
    pub errors_id: String,
    /// For how many seconds those are kept. `None` leaves that to the config.
    pub output_lifetime: Option<i64>,
}

/// What the ledger's row of each line carries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LineLabels {
    pub purpose: Option<Arc<str>>,
    pub tags: Vec<Arc<str>>,
}

/// OpenAI's batch object, and two fields of keyweir's at its end.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, tag = "object", rename = "batch")]
pub struct BatchObject {
    pub id: String,
    pub endpoint: String,
    pub input_file_id: String,
    pub completion_window: String,
    pub status: Status,
    pub errors: Option<BatchErrors>,
    pub output_file_id: Option<String>,
    pub error_file_id: Option<String>,
    pub created_at: i64,
    pub in_progress_at: Option<i64>,
    pub expires_at: i64,
    pub finalizing_at: Option<i64>,
    pub completed_at: Option<i64>,
    pub failed_at: Option<i64>,
    pub expired_at: Option<i64>,
    pub cancelling_at: Option<i64>,
    pub cancelled_at: Option<i64>,
    pub request_counts: RequestCounts,
    pub usage: BatchUsage,
    pub metadata: Option<BTreeMap<String, String>>,
    /// In a fleet, the gateway that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Why it is held up, in the gateway's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    InProgress,
    Cancelling,
    Completed,
    Failed,
    Expired,
    Cancelled,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "object", rename = "list")]
pub struct BatchErrors {
    pub data: Vec<BatchError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchError {
    pub code: String,
    pub message: String,
    pub param: Option<String>,
    /// Counted from 1, with blank lines.
    pub line: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestCounts {
    pub total: u64,
    pub completed: u64,
    pub failed: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BatchUsage {
    input_tokens: u64,
    input_tokens_details: InputDetails,
    output_tokens: u64,
    output_tokens_details: OutputDetails,
    total_tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct InputDetails {
    cached_tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct OutputDetails {
    reasoning_tokens: u64,
}

/// What an operator may see of a batch: nothing from its files. Times are Unix seconds.
#[derive(Debug, Serialize)]
pub struct BatchSummary {
    pub id: String,
    pub client: Arc<str>,
    pub endpoint: String,
    /// `in_progress`, `cancelling`, `completed`, `failed`, `expired` or `cancelled`.
    pub status: Status,
    /// `total`, `completed` and `failed`.
    #[serde(flatten)]
    pub counts: RequestCounts,
    pub created_at: i64,
    pub expires_at: i64,
    pub ended_at: Option<i64>,
    /// The code of the error that it failed with.
    pub error: Option<String>,
    pub waiting_for: Option<String>,
    pub gateway: Option<String>,
}

impl FileObject {
    pub fn has_expired(&self, now: i64) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }
}

impl BatchError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            message: message.into(),
            param: None,
            line: None,
        }
    }
}

impl BatchObject {
    pub fn ended_at(&self) -> Option<i64> {
        let ends = [
            self.completed_at,
            self.failed_at,
            self.expired_at,
            self.cancelled_at,
        ];
        ends.into_iter().flatten().next()
    }

    pub fn has_ended(&self) -> bool {
        self.ended_at().is_some()
    }

    pub fn fail(&mut self, errors: Vec<BatchError>, now: i64) {
        self.status = Status::Failed;
        self.failed_at = Some(now);
        self.errors = Some(BatchErrors { data: errors });
    }
}

impl BatchRecord {
    pub fn summary(self) -> BatchSummary {
        let batch = self.object;
        let first_error = batch.errors.as_ref().and_then(|errors| errors.data.first());
        BatchSummary {
            error: first_error.map(|error| error.code.clone()),
            ended_at: batch.ended_at(),
            id: batch.id,
            client: self.owner.name,
            endpoint: batch.endpoint,
            status: batch.status,
            counts: batch.request_counts,
            created_at: batch.created_at,
            expires_at: batch.expires_at,
            waiting_for: batch.waiting_for,
            gateway: batch.gateway,
        }
    }
}

impl BatchUsage {
    /// Adds the `usage` of a reply, by the names of Responses or those of the other routes.
    pub fn add(&mut self, usage: &Value) {
        let add = |sum: &mut u64, names: [&str; 2]| {
            let count = names.iter().find_map(|name| usage.pointer(name)?.as_u64());
            *sum = sum.saturating_add(count.unwrap_or(0));
        };
        add(&mut self.input_tokens, ["/input_tokens", "/prompt_tokens"]);
        add(
            &mut self.output_tokens,
            ["/output_tokens", "/completion_tokens"],
        );
        add(
            &mut self.input_tokens_details.cached_tokens,
            [
                "/input_tokens_details/cached_tokens",
                "/prompt_tokens_details/cached_tokens",
            ],
        );
        add(
            &mut self.output_tokens_details.reasoning_tokens,
            [
                "/output_tokens_details/reasoning_tokens",
                "/completion_tokens_details/reasoning_tokens",
            ],
        );
        self.total_tokens = self.input_tokens.saturating_add(self.output_tokens);
    }
}
