//! How much more a client may store. The disk is asked each time, so no count can drift.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;

use super::folder::{OwnerFolder, if_present};
use super::{Batches, disk_fault, id};
use crate::wire::{Fault, FaultKind};

/// Of one client's files and batches together. It bounds the time that listing and measuring take.
const MOST_RECORDS: usize = 10_000;
/// Of one client's unfinished batches together. A batch that ends early writes an error for each
/// line whatever the quota says, and this bounds those.
const MOST_UNFINISHED_LINES: u64 = 1_000_000;

/// What is left of the tighter of the two quotas.
pub struct Room {
    pub bytes: u64,
    whose: &'static str,
    setting: &'static str,
    quota: usize,
}

impl Batches {
    /// Returns the room, if it has `needed` bytes once expired files are gone.
    pub(super) fn find_room(&self, owner: &OwnerFolder, needed: u64) -> Result<u64, Fault> {
        let mut room = self.room(owner).map_err(disk_fault)?;
        if room.bytes < needed {
            self.sweep_owner(owner).map_err(disk_fault)?;
            room = self.room(owner).map_err(disk_fault)?;
        }
        match room.bytes >= needed {
            true => Ok(room.bytes),
            false => Err(Fault::new(FaultKind::TooLarge, room.shortage())),
        }
    }

    /// Fails if the client may not begin another batch.
    pub(super) fn check_new_batch(&self, owner: &OwnerFolder) -> Result<(), Fault> {
        check_count(owner)?;
        self.find_room(owner, 1)?;
        let queue = self.folder.queue().map_err(disk_fault)?;
        let own = queue.iter().filter(|entry| entry.owner == *owner);
        let records = own.filter_map(|entry| owner.batch(&entry.id).ok()?);
        let lines: u64 = records.map(|it| it.object.request_counts.total).sum();
        if lines < MOST_UNFINISHED_LINES {
            return Ok(());
        }
        let message = format!(
            "this client's unfinished batches have {lines} lines; wait for one to end, or cancel one"
        );
        Err(Fault::new(FaultKind::RateLimited, message))
    }

    pub(super) fn room(&self, owner: &OwnerFolder) -> io::Result<Room> {
        let settings = self.config.current().batches;
        let room = |whose, setting, quota: usize, used: u64| Room {
            bytes: (quota as u64).saturating_sub(used),
            whose,
            setting,
            quota,
        };
        let own = stored_bytes(owner)?;
        let mut total = own;
        for other in self.folder.owners()?.iter().filter(|it| *it != owner) {
            total += stored_bytes(other)?;
        }
        let per_client = settings.max_disk_per_client;
        let own = room("this client's", "max_disk_per_client", per_client, own);
        let shared = room("the gateway's", "max_disk", settings.max_disk, total);
        Ok(std::cmp::min_by_key(own, shared, |room| room.bytes))
    }
}

impl Room {
    /// What to say when it isn't enough.
    pub fn shortage(&self) -> String {
        format!(
            "{} quota of {} bytes for files has no room; delete files, or raise `batches.{}`",
            self.whose, self.quota, self.setting
        )
    }
}

/// Fails if the client may have no further file or batch.
pub fn check_count(owner: &OwnerFolder) -> Result<(), Fault> {
    let count = |prefix| owner.ids(prefix).map_err(disk_fault);
    if count(id::FILE)?.len() + count(id::BATCH)?.len() < MOST_RECORDS {
        return Ok(());
    }
    let message = format!(
        "this client has {MOST_RECORDS} files and batches, which is the most; delete some files"
    );
    Err(Fault::new(FaultKind::TooLarge, message))
}

/// A file that a batch has a link to counts once.
fn stored_bytes(owner: &OwnerFolder) -> io::Result<u64> {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for entry in owner.entries()? {
        if let Some(file) = if_present(entry.metadata())?
            && (file.nlink() == 1 || seen.insert(file.ino()))
        {
            bytes += file.len();
        }
    }
    Ok(bytes)
}
