//! Where files and batches lie, in `batches/` under the data folder.
//!
//! | Path | What it is |
//! |-|-|
//! | `clients/OWNER/ID.json` | The record of a file or a batch. Without it, there is no such thing |
//! | `clients/OWNER/ID.jsonl` | A file's content. A running batch has a link to its input here |
//! | `clients/OWNER/ID.cancel` | An empty file, made when the batch is cancelled |
//! | `queue/ID.OWNER` | An empty file for each unfinished batch, locked by whoever runs it |

use std::fs::{self, DirBuilder, DirEntry, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::id;
use super::record::{BatchRecord, FileObject, Status};
use crate::clients::ClientId;

const RECORD: &str = "json";
const CONTENT: &str = "jsonl";
const CANCEL: &str = "cancel";
const DRAFT: &str = "draft";

pub struct Folder {
    clients: PathBuf,
    queue: PathBuf,
}

/// One client's files and batches. A request can reach no folder but its caller's.
#[derive(Clone, PartialEq, Eq)]
pub struct OwnerFolder {
    name: String,
    path: PathBuf,
}

/// A batch in the queue.
#[derive(Clone)]
pub struct QueueEntry {
    pub id: String,
    pub owner: OwnerFolder,
    path: PathBuf,
}

impl Folder {
    pub fn under(data_dir: &Path) -> Self {
        let root = data_dir.join("batches");
        Self {
            clients: root.join("clients"),
            queue: root.join("queue"),
        }
    }

    /// The folder's name starts with the client's, for an operator who looks for its results.
    pub fn of(&self, client: &ClientId) -> OwnerFolder {
        let origin = client.origin.as_deref().unwrap_or_default();
        let digest = Sha256::digest(format!("{origin}\n{}", client.name));
        let plain = client.name.chars().filter(char::is_ascii_alphanumeric);
        let plain: String = plain.take(32).collect();
        self.named(format!("{plain}-{}", hex::encode(&digest[..16])))
    }

    fn named(&self, name: String) -> OwnerFolder {
        OwnerFolder {
            path: self.clients.join(&name),
            name,
        }
    }

    pub fn owners(&self) -> io::Result<Vec<OwnerFolder>> {
        let owners = names(&self.clients)?.into_iter().map(|it| self.named(it));
        Ok(owners.filter(|owner| owner.path.is_dir()).collect())
    }

    /// Oldest first.
    pub fn queue(&self) -> io::Result<Vec<QueueEntry>> {
        let read = |name: &String| {
            let (id, owner) = name.split_once('.')?;
            id::is_valid(id, id::BATCH).then(|| QueueEntry {
                id: id.into(),
                owner: self.named(owner.into()),
                path: self.queue.join(name),
            })
        };
        Ok(names(&self.queue)?.iter().filter_map(read).collect())
    }

    pub fn enqueue(&self, owner: &OwnerFolder, id: &str) -> io::Result<()> {
        make_folder(&self.queue)?;
        let path = self.queue.join(format!("{id}.{}", owner.name));
        private().open(path).map(drop)
    }
}

impl QueueEntry {
    /// The right to run the batch, until the file is closed. `None` if another process has it.
    pub fn lock(&self) -> io::Result<Option<File>> {
        let Some(file) = if_present(File::options().write(true).open(&self.path))? else {
            return Ok(None);
        };
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn remove(&self) -> io::Result<()> {
        if_present(fs::remove_file(&self.path)).map(drop)
    }
}

impl OwnerFolder {
    pub fn entries(&self) -> io::Result<Vec<DirEntry>> {
        entries(&self.path)
    }

    /// The ids that start with `prefix` and have a record, oldest first.
    pub fn ids(&self, prefix: &str) -> io::Result<Vec<String>> {
        let id_of = |name: &String| {
            let (id, extension) = name.split_once('.')?;
            (extension == RECORD && id::is_valid(id, prefix)).then(|| id.to_owned())
        };
        Ok(names(&self.path)?.iter().filter_map(id_of).collect())
    }

    pub fn file(&self, id: &str) -> io::Result<Option<FileObject>> {
        self.read(id, id::FILE)
    }

    pub fn batch(&self, id: &str) -> io::Result<Option<BatchRecord>> {
        let Some(mut record) = self.read::<BatchRecord>(id, id::BATCH)? else {
            return Ok(None);
        };
        let batch = &mut record.object;
        if let Some(time) = self.cancelled_at(id).filter(|_| !batch.has_ended()) {
            batch.status = Status::Cancelling;
            batch.cancelling_at = Some(time);
        }
        Ok(Some(record))
    }

    fn read<T: DeserializeOwned>(&self, id: &str, prefix: &str) -> io::Result<Option<T>> {
        if !id::is_valid(id, prefix) {
            return Ok(None);
        }
        let bytes = if_present(fs::read(self.path_of(id, RECORD)))?;
        let damaged = |_| io::Error::new(ErrorKind::InvalidData, format!("{id}.json is damaged"));
        let record = bytes.map(|bytes| serde_json::from_slice(&bytes).map_err(damaged));
        record.transpose()
    }

    /// Replaces a record whole, so that neither a reader nor a crash finds a part of it.
    pub fn save(&self, id: &str, record: &impl Serialize) -> io::Result<()> {
        make_folder(&self.path)?;
        let draft = self.path_of(id, DRAFT);
        let mut file = private().truncate(true).open(&draft)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        file.sync_data()?;
        fs::rename(draft, self.path_of(id, RECORD))?;
        File::open(&self.path)?.sync_all()
    }

    pub fn read_content(&self, id: &str) -> io::Result<File> {
        File::open(self.path_of(id, CONTENT))
    }

    /// Opens content to read and write it, and makes it if there is none.
    pub fn edit_content(&self, id: &str) -> io::Result<File> {
        make_folder(&self.path)?;
        private().read(true).open(self.path_of(id, CONTENT))
    }

    /// Gives `to` the content of `from`, which may then be deleted.
    pub fn share_content(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.path_of(from, CONTENT);
        let to = self.path_of(to, CONTENT);
        // Not every file system has hard links.
        fs::hard_link(&from, &to).or_else(|_| {
            fs::copy(&from, &to)?;
            File::open(&to)?.sync_all()
        })
    }

    pub fn remove_content(&self, id: &str) -> io::Result<()> {
        self.remove_part(id, CONTENT)
    }

    pub fn remove(&self, id: &str) -> io::Result<()> {
        let parts = [RECORD, CONTENT, CANCEL];
        parts.iter().try_for_each(|part| self.remove_part(id, part))
    }

    /// A file of its own, as only the process that runs a batch may write its record.
    pub fn cancel(&self, id: &str) -> io::Result<()> {
        private().open(self.path_of(id, CANCEL))?;
        File::open(&self.path)?.sync_all()
    }

    pub fn cancelled_at(&self, id: &str) -> Option<i64> {
        Some(fs::metadata(self.path_of(id, CANCEL)).ok()?.mtime())
    }

    fn remove_part(&self, id: &str, extension: &str) -> io::Result<()> {
        if_present(fs::remove_file(self.path_of(id, extension))).map(drop)
    }

    fn path_of(&self, id: &str, extension: &str) -> PathBuf {
        self.path.join(format!("{id}.{extension}"))
    }
}

/// Turns the error for a missing file into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let listing = if_present(fs::read_dir(folder))?;
    listing.into_iter().flatten().collect()
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: &DirEntry| entry.file_name().into_string().ok();
    let mut names: Vec<_> = entries(folder)?.iter().filter_map(name).collect();
    names.sort();
    Ok(names)
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(0o600);
    options
}
