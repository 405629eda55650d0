//! What starting any of the compared programs takes.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::Result;

pub const CLIENT_KEY: &str = "kw_benchClient0123456789abcdefghijklmnopq";

/// How to start a program.
pub struct Launch {
    pub command: Command,
    /// The template of the config that it reads from `conf/proxy`.
    pub config: String,
    /// The header lines that a client must send.
    pub credentials: String,
    pub translates: bool,
    /// How long it needs load before it is at its best.
    pub warm_up: Duration,
}

/// Where a program listens, and what it relays to.
pub struct Place<'a> {
    pub listen: SocketAddr,
    pub provider: SocketAddr,
    /// The provider's certificate, if it has one.
    pub certificate: Option<&'a Path>,
    /// The provider speaks HTTP/2 without TLS.
    pub is_h2c: bool,
    /// The program's working folder.
    pub folder: &'a Path,
}

impl Place<'_> {
    /// The provider's, without a path.
    pub fn url(&self) -> String {
        let scheme = self.certificate.map_or("http", |_| "https");
        format!("{scheme}://{}", self.provider)
    }
}

pub fn bearer(key: &str) -> String {
    format!("\r\nauthorization: Bearer {key}")
}

/// Not every program can be asked for any free port, so one is found for it.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}
