//! Stores a file as it arrives.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::api::{ExpiresAfter, to_json};
use super::folder::OwnerFolder;
use super::input::MAX_FILE_BYTES;
use super::record::{FileObject, FilePurpose, FileStatus};
use super::{Batches, disk_fault, id, off_worker, quota};
use crate::clients::Caller;
use crate::wire::{Fault, FaultKind};

/// How much is gathered for one write.
const WRITE_BYTES: usize = 256 << 10;
/// How much of the quota is taken at a time.
const QUOTA_STEP: u64 = 8 << 20;
/// In bytes.
const LONGEST_NAME: usize = 255;

/// A file that is arriving. Unless it is finished, dropping it removes it.
pub struct Upload {
    batches: Arc<Batches>,
    folder: OwnerFolder,
    id: String,
    file: File,
    unwritten: Vec<u8>,
    written: u64,
    /// The file is made this long ahead of its content, so that other uploads count that too.
    reserved: u64,
    /// No less than its size, if the request says how long it is.
    most: Option<u64>,
    is_finished: bool,
}

/// The fields that come with a file.
#[derive(Default)]
pub struct UploadForm {
    pub filename: String,
    has_purpose: bool,
    anchor: Option<String>,
    seconds: Option<i64>,
}

impl UploadForm {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Fault> {
        match name {
            "purpose" if value.trim() == "batch" => self.has_purpose = true,
            "purpose" => return Err(wrong_purpose()),
            "expires_after[anchor]" => self.anchor = Some(value.trim().into()),
            "expires_after[seconds]" => self.seconds = Some(value.trim().parse().unwrap_or(0)),
            _ => {}
        }
        Ok(())
    }

    fn lifetime(&self) -> Result<Option<i64>, Fault> {
        let asked = self.seconds.map(|seconds| ExpiresAfter {
            anchor: self.anchor.clone(),
            seconds,
        });
        asked.map(|it| it.lifetime("expires_after")).transpose()
    }
}

fn wrong_purpose() -> Fault {
    let problem = "must be `batch`: the gateway keeps files only for its own Batch API. Put a file \
                   for a model in the request itself";
    Fault::field("purpose", problem)
}

impl Upload {
    pub async fn begin(
        batches: &Arc<Batches>,
        caller: &Caller,
        most: Option<u64>,
    ) -> Result<Self, Fault> {
        let folder = batches.folder.of(&caller.id());
        let id = batches.new_id(id::FILE);
        let own = batches.clone();
        let begin = move || {
            quota::check_count(&folder)?;
            Ok(Self {
                file: folder.edit_content(&id).map_err(disk_fault)?,
                batches: own,
                folder,
                id,
                unwritten: Vec::new(),
                written: 0,
                reserved: 0,
                most,
                is_finished: false,
            })
        };
        off_worker(&batches.disk_turns, begin).await
    }

    pub async fn add(mut self, piece: &[u8]) -> Result<Self, Fault> {
        self.unwritten.extend_from_slice(piece);
        if self.written + self.unwritten.len() as u64 > MAX_FILE_BYTES {
            return Err(Self::too_large());
        }
        if self.unwritten.len() < WRITE_BYTES {
            return Ok(self);
        }
        let turns = self.batches.disk_turns.clone();
        off_worker(&turns, move || self.write().map(|()| self)).await
    }

    /// Returns the file's object.
    pub async fn finish(mut self, form: UploadForm) -> Result<Bytes, Fault> {
        if !form.has_purpose {
            return Err(wrong_purpose());
        }
        let lifetime = form.lifetime()?;
        let mut filename = form.filename;
        filename.truncate(filename.floor_char_boundary(LONGEST_NAME));
        let turns = self.batches.disk_turns.clone();
        off_worker(&turns, move || self.publish(filename, lifetime)).await
    }

    pub fn too_large() -> Fault {
        let message = format!("the file is over {} MB; split it", MAX_FILE_BYTES >> 20);
        Fault::new(FaultKind::TooLarge, message)
    }

    fn publish(&mut self, filename: String, lifetime: Option<i64>) -> Result<Bytes, Fault> {
        self.write()?;
        self.file.set_len(self.written).map_err(disk_fault)?;
        self.file.sync_data().map_err(disk_fault)?;
        let now = self.batches.now();
        let object = FileObject {
            id: self.id.clone(),
            bytes: self.written,
            created_at: now,
            expires_at: self.batches.expiry(now, lifetime),
            filename,
            purpose: FilePurpose::Batch,
            status: FileStatus::Processed,
        };
        self.folder.save(&self.id, &object).map_err(disk_fault)?;
        self.is_finished = true;
        Ok(to_json(&object))
    }

    fn write(&mut self) -> Result<(), Fault> {
        let end = self.written + self.unwritten.len() as u64;
        if end > self.reserved {
            self.reserve(end)?;
        }
        let written = self.file.write_all_at(&self.unwritten, self.written);
        written.map_err(disk_fault)?;
        self.written = end;
        self.unwritten.clear();
        Ok(())
    }

    fn reserve(&mut self, needed: u64) -> Result<(), Fault> {
        let _measuring = self.batches.quota_lock.lock();
        let room = self
            .batches
            .find_room(&self.folder, needed - self.reserved)?;
        let available = self.reserved + room;
        let wanted = (needed + QUOTA_STEP).min(self.most.unwrap_or(u64::MAX));
        self.reserved = wanted.clamp(needed, available);
        self.file.set_len(self.reserved).map_err(disk_fault)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // Without a runtime the process is ending, and the next one's sweep removes it.
        if let (false, Ok(runtime)) = (self.is_finished, tokio::runtime::Handle::try_current()) {
            let (folder, id) = (self.folder.clone(), self.id.clone());
            runtime.spawn_blocking(move || folder.remove(&id));
        }
    }
}
