//! The two addresses that a gateway listens on.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use super::{Outcome, warn};
use crate::admin::{Admin, Parts};
use crate::admission::Admission;
use crate::clients::Keys;
use crate::config::{Config, Live};
use crate::ledger::Ledger;
use crate::providers::Upstream;
use crate::proxy::{self, Bound, Gateway};

pub struct Sockets {
    pub gateway: Bound,
    admin: Option<Bound>,
}

impl Sockets {
    /// A second gateway on one machine needn't know of the admin port, so its default only warns.
    pub fn bind(config: &Config) -> Outcome<Self> {
        let gateway = bind(config.server.listen, "--listen")?;
        let admin = match bind(config.admin.address(), "--admin-listen or `admin_listen`") {
            Err(problem) if config.admin.listen.is_none() => {
                warn(format_args!("there is no dashboard and no metrics: {problem}"));
                None
            }
            bound => Some(bound?),
        };
        Ok(Self { gateway, admin })
    }

    /// Serves both, until the gateway is told to stop.
    pub fn serve(
        self,
        config: Arc<Live>,
        admission: Arc<Admission>,
        keys: Arc<Keys>,
        ledger: Arc<Ledger>,
        upstream: Arc<Upstream>,
    ) -> io::Result<()> {
        let gateway =
            Gateway::new(config.clone(), admission.clone(), keys.clone(), ledger.clone(), upstream);
        if let Some(Bound { listener, address }) = self.admin {
            let counted = gateway.clone();
            let in_flight = Box::new(move || counted.in_flight());
            let parts =
                Parts { address: self.gateway.address, config, admission, keys, ledger, in_flight };
            Admin::new(parts, address).serve(listener)?;
        }
        proxy::run(&gateway, self.gateway)
    }
}

impl fmt::Display for Sockets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "keyweir listening on http://{}", self.gateway.address)?;
        self.admin.iter().try_for_each(|admin| write!(out, "\ndashboard  http://{}", admin.address))
    }
}

fn bind(address: SocketAddr, setting: &str) -> Result<Bound, String> {
    Bound::new(address).map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::AddrInUse => "the port is in use".into(),
            _ => error.to_string(),
        };
        format!("can't listen on {address}: {cause}; choose another address with {setting}")
    })
}

/// Where a program on this machine finds a listener, which may be on every interface.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}
