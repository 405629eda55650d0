//! Which gateways have been in the fleet. Each has a ledger of its own, so a total names the others.
//!
//! A gateway renews a note about itself every hour, and keeps the others' notes in a file. A
//! command can read that while no gateway runs.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::FleetCoordinator;
use crate::config::DAY;
use crate::limits::Time;
use crate::providers::{NoteDraft, Peers};

const SCOPE: &str = "gateways";
/// In `data_dir`.
const FILE: &str = "fleet-roster";
const RENEWAL: Duration = Duration::from_secs(3600);
/// For so many days after a gateway has left, totals still name it.
const DAYS_KEPT: u32 = 100;
/// Beyond so many notes, a new gateway posts none.
const MOST_NOTES: usize = 1000;

/// Another gateway's ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherLedger {
    pub host: String,
    pub data_dir: PathBuf,
    /// In Unix seconds. The gateway may have gone on for up to an hour.
    pub last_seen: i64,
}

/// What the totals of one gateway in a fleet lack.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct MissingLedgers(Vec<OtherLedger>);

#[derive(Default, Serialize, Deserialize)]
struct RosterFile {
    /// Stays with the folder, as a container's host name may change with each start.
    own_id: String,
    others: Vec<OtherLedger>,
}

impl RosterFile {
    fn read(data_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(data_dir.join(FILE)).ok()?).ok()
    }
}

/// The other gateways that may have served requests from `since` on. `None` for a gateway that
/// isn't in a fleet, and wasn't at that time. This reads a file.
pub fn missing_ledgers(data_dir: &Path, in_fleet: bool, since: Time) -> Option<MissingLedgers> {
    let mut others = RosterFile::read(data_dir).unwrap_or_default().others;
    let earliest = since.unix_second() - RENEWAL.as_secs().cast_signed();
    others.retain(|other| other.last_seen >= earliest);
    (in_fleet || !others.is_empty()).then_some(MissingLedgers(others))
}

impl fmt::Display for MissingLedgers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "These are the requests of one gateway in a fleet. ")?;
        if self.0.is_empty() {
            return write!(out, "It knows of no other gateway for this period.");
        }
        let describe = |other: &OtherLedger| {
            let seen = Timestamp::from_second(other.last_seen).unwrap_or_default();
            let folder = other.data_dir.display();
            format!("{}:{folder} (seen {})", other.host, seen.strftime("%F"))
        };
        let names: Vec<_> = self.0.iter().map(describe).collect();
        write!(out, "Missing are those of {}.", names.join(", "))
    }
}

/// This gateway's part in the roster.
pub struct Roster {
    data_dir: PathBuf,
    host: String,
    file: RosterFile,
    is_saved: bool,
    next_renewal: Time,
}

impl Roster {
    pub fn new(data_dir: &Path) -> Self {
        let saved = RosterFile::read(data_dir);
        let host = fs::read_to_string("/proc/sys/kernel/hostname");
        Self {
            data_dir: data_dir.to_owned(),
            host: host.map_or("unnamed".into(), |name| name.trim().to_owned()),
            is_saved: saved.is_some(),
            file: saved.unwrap_or_else(|| RosterFile {
                own_id: format!("{:016x}", fastrand::u64(..)),
                others: Vec::new(),
            }),
            next_renewal: Time::default(),
        }
    }

    /// Renews this gateway's note if that is due, and saves the others' if they have changed.
    pub fn update(&mut self, fleet: &FleetCoordinator) {
        let mut notes = fleet.replica.lock().notes(SCOPE, fleet.now());
        let own = notes.remove(&self.file.own_id);
        let now = fleet.clock.now();
        if now >= self.next_renewal && (own.is_some() || notes.len() < MOST_NOTES) {
            self.next_renewal = now + RENEWAL;
            fleet.post(SCOPE, self.note(now));
        }
        let others = notes
            .values()
            .filter_map(|text| serde_json::from_str(text).ok());
        let others: Vec<_> = others.collect();
        // Before the server's first answer there are no notes, which says nothing of the others.
        if !others.is_empty() && others != self.file.others {
            self.file.others = others;
            self.is_saved = false;
        }
        if !std::mem::replace(&mut self.is_saved, true) {
            self.save();
        }
    }

    fn note(&self, now: Time) -> NoteDraft {
        let own = OtherLedger {
            host: self.host.clone(),
            data_dir: self.data_dir.clone(),
            last_seen: now.unix_second(),
        };
        NoteDraft {
            topic: self.file.own_id.clone(),
            text: serde_json::to_string(&own).unwrap_or_default(),
            ends: now + DAYS_KEPT * DAY,
            urgent: false,
        }
    }

    /// A reader never sees half of the file.
    fn save(&self) {
        let text = serde_json::to_string(&self.file).unwrap_or_default();
        let path = self.data_dir.join(FILE);
        let draft = path.with_extension(std::process::id().to_string());
        tokio::task::spawn_blocking(move || {
            fs::write(&draft, text).and_then(|()| fs::rename(&draft, path))
        });
    }
}
