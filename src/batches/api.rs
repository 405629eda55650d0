//! OpenAI's routes for files and batches, apart from their HTTP.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::folder::{OwnerFolder, if_present};
use super::input::InputReader;
use super::record::{BatchObject, BatchRecord, FileObject, FilePurpose, LineLabels, Status};
use super::{Batches, disk_fault, id, off_worker};
use crate::clients::Caller;
use crate::config::long_duration;
use crate::wire::{Fault, FaultKind, query_parameter, unversioned};

const ENDPOINTS: [&str; 5] = [
    "/v1/chat/completions",
    "/v1/responses",
    "/v1/embeddings",
    "/v1/completions",
    "/v1/moderations",
];
const LONGEST_WINDOW: Duration = Duration::from_secs(30 * 24 * 3600);
/// OpenAI's bounds on `metadata`. Lengths are in characters.
const MOST_PAIRS: usize = 16;
const LONGEST_KEY: usize = 64;
const LONGEST_VALUE: usize = 512;
/// The usual and the largest size of a page.
const FILE_PAGES: (usize, usize) = (10_000, 10_000);
const BATCH_PAGES: (usize, usize) = (20, 100);

#[derive(Debug, PartialEq, Eq)]
pub enum BatchRoute {
    UploadFile,
    ListFiles,
    GetFile(String),
    GetContent(String),
    DeleteFile(String),
    CreateBatch,
    ListBatches,
    GetBatch(String),
    CancelBatch(String),
}

pub struct ApiRequest {
    pub route: BatchRoute,
    pub caller: Caller,
    pub query: Option<String>,
    pub body: Bytes,
    /// The request's labels, which a new batch's lines take on.
    pub purpose: Option<Arc<str>>,
    pub tags: Vec<Arc<str>>,
}

pub enum ApiReply {
    Json(Bytes),
    /// A file and its length.
    Content(File, u64),
}

#[derive(Deserialize)]
pub(super) struct ExpiresAfter {
    pub anchor: Option<String>,
    pub seconds: i64,
}

impl BatchRoute {
    pub fn find(method: &Method, path: &str) -> Option<Self> {
        let parts: Vec<_> = unversioned(path).split('/').skip(1).take(4).collect();
        Some(match (method.as_str(), parts.as_slice()) {
            ("POST", ["files"]) => Self::UploadFile,
            ("GET", ["files"]) => Self::ListFiles,
            ("GET", &["files", id]) => Self::GetFile(id.into()),
            ("GET", &["files", id, "content"]) => Self::GetContent(id.into()),
            ("DELETE", &["files", id]) => Self::DeleteFile(id.into()),
            ("POST", ["batches"]) => Self::CreateBatch,
            ("GET", ["batches"]) => Self::ListBatches,
            ("GET", &["batches", id]) => Self::GetBatch(id.into()),
            ("POST", &["batches", id, "cancel"]) => Self::CancelBatch(id.into()),
            _ => return None,
        })
    }
}

impl Batches {
    /// Answers any route but the upload, whose body is a stream.
    pub async fn answer(self: &Arc<Self>, request: ApiRequest) -> Result<ApiReply, Fault> {
        let turns = match request.route {
            BatchRoute::CreateBatch => &self.check_turns,
            _ => &self.disk_turns,
        };
        let batches = self.clone();
        off_worker(turns, move || batches.answer_from_disk(&request)).await
    }

    fn answer_from_disk(&self, request: &ApiRequest) -> Result<ApiReply, Fault> {
        let folder = &self.folder.of(&request.caller.id());
        let query = request.query.as_deref();
        Ok(ApiReply::Json(match &request.route {
            BatchRoute::UploadFile => return Err(Fault::field("file", "is missing")),
            BatchRoute::ListFiles => self.list_files(folder, query)?,
            BatchRoute::GetFile(id) => to_json(&self.file(folder, id)?),
            BatchRoute::GetContent(id) => {
                let (object, content) = self.open(folder, id)?;
                return Ok(ApiReply::Content(content, object.bytes));
            }
            BatchRoute::DeleteFile(id) => {
                self.file(folder, id)?;
                folder.remove(id).map_err(disk_fault)?;
                to_json(&json!({ "id": id, "object": "file", "deleted": true }))
            }
            BatchRoute::CreateBatch => to_json(&self.create(folder, request)?),
            BatchRoute::ListBatches => list(folder, id::BATCH, query, BATCH_PAGES, |id| {
                Ok(folder.batch(id)?.map(|record| record.object))
            })?,
            BatchRoute::GetBatch(id) => to_json(&self.batch(folder, id)?),
            BatchRoute::CancelBatch(id) => to_json(&self.cancel(folder, id)?),
        }))
    }

    pub(super) fn new_id(&self, prefix: &str) -> String {
        id::new(prefix, self.admission.now(), self.gateway_name.as_deref())
    }

    fn file(&self, folder: &OwnerFolder, id: &str) -> Result<FileObject, Fault> {
        let file = folder.file(id).map_err(disk_fault)?;
        file.filter(|file| !file.has_expired(self.now()))
            .ok_or_else(|| self.not_found(id::FILE, id))
    }

    fn open(&self, folder: &OwnerFolder, id: &str) -> Result<(FileObject, File), Fault> {
        let object = self.file(folder, id)?;
        let content = if_present(folder.read_content(id)).map_err(disk_fault)?;
        Ok((object, content.ok_or_else(|| self.not_found(id::FILE, id))?))
    }

    fn batch(&self, folder: &OwnerFolder, id: &str) -> Result<BatchObject, Fault> {
        let record = folder.batch(id).map_err(disk_fault)?;
        Ok(record.ok_or_else(|| self.not_found(id::BATCH, id))?.object)
    }

    /// It goes by the id alone, so another client's file looks like one that never was.
    fn not_found(&self, prefix: &str, id: &str) -> Fault {
        let kind = prefix.trim_end_matches(['-', '_']);
        let shown = &id[..id.floor_char_boundary(128)];
        let message = match (id::holder(id, prefix), &self.gateway_name) {
            (Some(holder), Some(own)) if holder != own => format!(
                "the {kind} {shown:?} is held by the gateway `{holder}`, and this is `{own}`; \
                 send /v1/files and /v1/batches to one gateway of the fleet"
            ),
            _ => {
                format!("this client has no {kind} {shown:?}; it may have expired or been deleted")
            }
        };
        Fault::new(FaultKind::NoSuchPath, message)
    }

    fn list_files(&self, folder: &OwnerFolder, query: Option<&str>) -> Result<Bytes, Fault> {
        let purpose = query_parameter(query, "purpose");
        let now = self.now();
        let is_listed = |file: &FileObject| {
            let has_purpose = |purpose: &String| json!(file.purpose) == **purpose;
            !file.has_expired(now) && purpose.as_ref().is_none_or(has_purpose)
        };
        list(folder, id::FILE, query, FILE_PAGES, |id| {
            Ok(folder.file(id)?.filter(is_listed))
        })
    }

    /// The whole file is checked first, so a batch with a bad line has failed by the time of the
    /// reply.
    fn create(&self, folder: &OwnerFolder, request: &ApiRequest) -> Result<BatchObject, Fault> {
        let mut record = self.new_record(request)?;
        self.check_new_batch(folder)?;
        let batch = &mut record.object;
        let (file, content) = self.open(folder, &batch.input_file_id)?;
        if file.purpose != FilePurpose::Batch {
            let problem = "must name a file that was uploaded with the purpose `batch`";
            return Err(Fault::field("input_file_id", problem));
        }
        let longest = self.config.current().server.max_body as u64;
        let checked = InputReader::new(content, longest).check(&batch.endpoint);
        match checked.map_err(disk_fault)? {
            Ok(total) => {
                batch.request_counts.total = total;
                batch.in_progress_at = Some(self.now());
            }
            Err(errors) => batch.fail(errors, self.now()),
        }
        if let Err(error) = self.store(folder, &record) {
            // The client is told that there is no batch, so none may run.
            _ = folder.remove(&record.object.id);
            return Err(disk_fault(error));
        }
        self.wake_scheduler();
        Ok(record.object)
    }

    fn store(&self, folder: &OwnerFolder, record: &BatchRecord) -> io::Result<()> {
        let batch = &record.object;
        if batch.has_ended() {
            return folder.save(&batch.id, record);
        }
        folder.share_content(&batch.input_file_id, &batch.id)?;
        folder.save(&batch.id, record)?;
        self.folder.enqueue(folder, &batch.id)
    }

    fn new_record(&self, request: &ApiRequest) -> Result<BatchRecord, Fault> {
        let fields: Map<String, Value> = serde_json::from_slice(&request.body)
            .map_err(|_| Fault::new(FaultKind::Invalid, "the body must be a JSON object"))?;
        let field = |name: &str| fields.get(name).filter(|value| !value.is_null());
        let text = |name| {
            let text = field(name).and_then(Value::as_str);
            text.ok_or_else(|| Fault::field(name, "is required, as a string"))
        };
        let window = text("completion_window")?;
        let now = self.now();
        let id = self.new_id(id::BATCH);
        let lifetime = field("output_expires_after").map(read_lifetime);
        let tags = [id.as_str().into()].into_iter().chain(request.tags.clone());
        Ok(BatchRecord {
            owner: request.caller.id(),
            labels: LineLabels {
                purpose: request.purpose.clone(),
                tags: tags.collect(),
            },
            output_id: self.new_id(id::FILE),
            errors_id: self.new_id(id::FILE),
            output_lifetime: lifetime.transpose()?,
            object: BatchObject {
                id,
                endpoint: read_endpoint(text("endpoint")?)?.into(),
                input_file_id: text("input_file_id")?.into(),
                created_at: now,
                expires_at: now + read_window(window)?,
                completion_window: window.trim().into(),
                metadata: field("metadata").map(read_metadata).transpose()?,
                gateway: self.gateway_name.clone(),
                ..BatchObject::default()
            },
        })
    }

    fn cancel(&self, folder: &OwnerFolder, id: &str) -> Result<BatchObject, Fault> {
        let batch = self.batch(folder, id)?;
        match batch.status {
            Status::InProgress => folder.cancel(id).map_err(disk_fault)?,
            Status::Cancelling | Status::Cancelled => return Ok(batch),
            status => {
                let message = format!("the batch has ended as {}", json!(status));
                return Err(Fault::new(FaultKind::Invalid, message));
            }
        }
        self.batch(folder, id)
    }
}

impl ExpiresAfter {
    /// In seconds. `name` is that of the field.
    pub fn lifetime(&self, name: &str) -> Result<i64, Fault> {
        let is_from_creation = self.anchor.as_deref().is_none_or(|it| it == "created_at");
        let lifetime = (is_from_creation && self.seconds > 0).then_some(self.seconds);
        lifetime.ok_or_else(|| wrong_lifetime(name))
    }
}

fn wrong_lifetime(name: &str) -> Fault {
    let problem = "must have the `anchor` created_at, and a number of `seconds` above zero";
    Fault::field(name, problem)
}

fn read_lifetime(value: &Value) -> Result<i64, Fault> {
    let name = "output_expires_after";
    let asked = ExpiresAfter::deserialize(value).map_err(|_| wrong_lifetime(name))?;
    asked.lifetime(name)
}

fn read_endpoint(text: &str) -> Result<&'static str, Fault> {
    let is_meant = |endpoint: &&str| unversioned(endpoint) == unversioned(text);
    let known = ENDPOINTS.into_iter().find(is_meant);
    known.ok_or_else(|| {
        Fault::field(
            "endpoint",
            format!("must be one of {}", ENDPOINTS.join(", ")),
        )
    })
}

/// In seconds.
fn read_window(text: &str) -> Result<i64, Fault> {
    let allowed = Duration::from_secs(1)..=LONGEST_WINDOW;
    match long_duration(text) {
        Some(window) if allowed.contains(&window) && text.len() <= LONGEST_KEY => {
            Ok(window.as_secs().cast_signed())
        }
        _ => {
            let problem = r#"must be a duration such as "24h" or "7d", of at most 30 days"#;
            Err(Fault::field("completion_window", problem))
        }
    }
}

fn read_metadata(value: &Value) -> Result<BTreeMap<String, String>, Fault> {
    let fits = |(key, value): (&String, &String)| {
        key.chars().count() <= LONGEST_KEY && value.chars().count() <= LONGEST_VALUE
    };
    match BTreeMap::<String, String>::deserialize(value) {
        Ok(pairs) if pairs.len() <= MOST_PAIRS && pairs.iter().all(fits) => Ok(pairs),
        _ => Err(Fault::field(
            "metadata",
            format!(
                "must have at most {MOST_PAIRS} strings of up to {LONGEST_VALUE} characters, \
                 under keys of up to {LONGEST_KEY}"
            ),
        )),
    }
}

/// One page of a list. `after` is compared and not looked up, so it may have been deleted.
fn list<T: Serialize>(
    folder: &OwnerFolder,
    prefix: &str,
    query: Option<&str>,
    (usual, largest): (usize, usize),
    read: impl Fn(&str) -> io::Result<Option<T>>,
) -> Result<Bytes, Fault> {
    let parameter = |name| query_parameter(query, name).filter(|value| !value.is_empty());
    let limit = parameter("limit").map_or(Some(usual), |limit| limit.parse().ok());
    let limit = limit
        .filter(|limit| (1..=largest).contains(limit))
        .ok_or_else(|| Fault::field("limit", format!("must be from 1 to {largest}")))?;
    let after = parameter("after");
    let mut ids = folder.ids(prefix).map_err(disk_fault)?;
    match parameter("order").as_deref() {
        Some("asc") => ids.retain(|id| after.as_ref().is_none_or(|after| id > after)),
        Some("desc") | None => {
            ids.retain(|id| after.as_ref().is_none_or(|after| id < after));
            ids.reverse();
        }
        Some(_) => return Err(Fault::field("order", "must be asc or desc")),
    }
    // A damaged record doesn't hide the others.
    let mut found = ids.iter().filter_map(|id| Some((id, read(id).ok()??)));
    let (listed, data): (Vec<_>, Vec<_>) = found.by_ref().take(limit).unzip();
    Ok(to_json(&json!({
        "object": "list",
        "data": data,
        "first_id": listed.first(),
        "last_id": listed.last(),
        "has_more": found.next().is_some(),
    })))
}

pub(super) fn to_json(object: &impl Serialize) -> Bytes {
    serde_json::to_vec(object).unwrap_or_default().into()
}
