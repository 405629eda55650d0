//! How the state of limiters outlasts a process, and reaches other processes.
//!
//! A [`Coordinator`] publishes snapshots of scopes, and applies what was published elsewhere as
//! updates. There is one for the SQLite [`file`], one for the other processes of an [`upgrade`],
//! and one for a [`fleet`]. Each has its own encoding, and none knows what kinds of limit there
//! are.

mod coordinator;
mod file;
mod fleet;
mod upgrade;

pub use coordinator::Limiters;
pub use file::FileCoordinator;
pub use fleet::{
    Enrolment, FleetCoordinator, FleetRecords, Membership, MissingLedgers, RecordChange,
    missing_ledgers,
};
pub use upgrade::{
    AdminAccess, Follower, Leader, Link, Neighbour, Presence, ProcessRequest, Profile, RunFolder,
    SharedCounts,
};
