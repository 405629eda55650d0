//! The gateway's process, in the order of its life:
//!
//! 1. [`start`] puts the parts together, on [`sockets`] that are bound or inherited.
//! 2. [`listeners`] accept connections, and give each to a [`worker`] thread. [`connection`] bounds
//!    what a client may send before `proxy` sees a request.
//! 3. [`lifecycle`] waits for [`signals`], keeps systemd informed with [`notify`], and drains.
//! 4. [`upgrade`] passes the sockets and the counts to a new process.

mod connection;
mod http;
mod lifecycle;
mod listeners;
mod notify;
mod signals;
mod sockets;
mod start;
mod upgrade;
mod worker;

use std::error::Error;

pub use self::lifecycle::RunningGateway;
pub use self::notify::service;
pub use self::signals::Signals;
pub use self::sockets::{Sockets, reachable};
pub use self::start::run;
pub use self::upgrade::new_process;

/// The result of a command or of a step of start-up. Its error is printed as it is.
pub type CommandResult<T = ()> = Result<T, Box<dyn Error>>;
