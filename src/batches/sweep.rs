//! Removes what has expired, and repairs what a crash left half done.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, io};

use super::folder::{OwnerFolder, if_present};
use super::{Batches, id};

/// Content that has had no record and no write for so many seconds isn't an upload in progress.
const ABANDONED: u64 = 3600;

impl Batches {
    /// When something that is stored `now` expires. A client may ask for a shorter `lifetime`, in
    /// seconds, than the config's.
    pub(super) fn expiry(&self, now: i64, lifetime: Option<i64>) -> Option<i64> {
        let retention = self.config.current().batches.retention;
        let retention = i64::try_from(retention.as_secs()).ok();
        now.checked_add(lifetime.into_iter().chain(retention).min()?)
    }

    pub(super) fn sweep(&self) {
        let warn = |error: &io::Error| tracing::warn!(%error, "expired files can't be removed");
        for owner in self.folder.owners().inspect_err(warn).unwrap_or_default() {
            _ = self.sweep_owner(&owner).inspect_err(warn);
        }
    }

    pub(super) fn sweep_owner(&self, owner: &OwnerFolder) -> io::Result<()> {
        let now = self.now();
        let mut kept = HashSet::new();
        // A record that can't be read may be all that names some results.
        let mut knows_all = true;
        for id in owner.ids(id::BATCH)? {
            let Ok(Some(record)) = owner.batch(&id) else {
                knows_all = false;
                continue;
            };
            match record.object.ended_at().map(|end| self.expiry(end, None)) {
                Some(Some(expiry)) if expiry <= now => owner.remove(&id)?,
                Some(_) => {}
                None => {
                    self.folder.enqueue(owner, &id)?;
                    kept.extend([record.output_id, record.errors_id]);
                }
            }
            kept.insert(id);
        }
        for id in owner.ids(id::FILE)? {
            let file = owner.file(&id).ok().flatten();
            if file.is_some_and(|file| file.has_expired(now)) && !kept.contains(&id) {
                owner.remove(&id)?;
            }
            kept.insert(id);
        }
        if knows_all {
            remove_abandoned(owner, &kept)?;
        }
        Ok(())
    }
}

fn remove_abandoned(owner: &OwnerFolder, kept: &HashSet<String>) -> io::Result<()> {
    // Files' times go by the system's clock.
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let oldest = now.unwrap_or_default().as_secs().saturating_sub(ABANDONED);
    for entry in owner.entries()? {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        let id = name.split('.').next().unwrap_or_default();
        let is_ours = id::is_valid(id, id::FILE) || id::is_valid(id, id::BATCH);
        // The time of the last change, which a new link to old content moves too.
        let changed = if_present(entry.metadata())?.map(|file| file.ctime());
        if is_ours && !kept.contains(id) && changed.is_some_and(|it| it < oldest.cast_signed()) {
            if_present(fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}
