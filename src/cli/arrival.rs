//! What a starting process finds on its `data_dir`, and its side of an upgrade.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::sockets::{Socket, Sockets};
use super::succession::Respawned;
use super::{Outcome, notify, warn};
use crate::config::{Config, Source, default_data_dir};
use crate::handover::{Ask, Counts, Folder, Link, Neighbour, Profile};

/// The gateway that is being taken over from. If this is dropped, that one goes on.
pub struct Predecessor {
    pub neighbour: Neighbour,
    link: Link,
}

/// Takes the lock of a folder that no gateway serves from. `None`: run without one.
pub fn settle(config: &Config, source: &Source) -> Outcome<Option<Folder>> {
    let data_dir = &config.server.data_dir;
    // The store warns of a folder that can't be used.
    let Ok(folder) = Folder::create(data_dir) else { return Ok(None) };
    if folder.lock().is_err() {
        return Ok(None);
    }
    let Some(Neighbour { profile, .. }) = leader(&folder, data_dir)? else {
        return Ok(Some(folder));
    };
    let (pid, address, dir) = (profile.pid, profile.address, data_dir.display());
    let taken = format!("another gateway (pid {pid}, on {address}) uses the data_dir {dir}");
    if *data_dir != default_data_dir(&source.dir) {
        return Err(format!(
            "{taken}; replace it with `keyweir serve --upgrade`, or give this one a `data_dir` of its own"
        )
        .into());
    }
    // Nobody chose this folder, so trying a second gateway mustn't take a config file.
    warn(format_args!(
        "{taken}. The two share the ledger, client keys and spend, but each counts limits alone, \
         and this one can't be upgraded; give it a `data_dir` of its own"
    ));
    Ok(None)
}

/// Takes the folder's lock, and finds the gateway to upgrade.
pub fn find_running(data_dir: &Path) -> Outcome<(Folder, Neighbour)> {
    let dir = data_dir.display();
    let nobody = || {
        format!(
            "there is nothing to upgrade: no gateway runs on the data_dir {dir}; give the running \
             one's --config, or start without --upgrade"
        )
    };
    let folder = Folder::open(data_dir).and_then(|it| it.lock().map(|()| it));
    let folder = folder.map_err(|error| match error.kind() {
        ErrorKind::NotFound => nobody(),
        _ => format!("{dir} can't be entered ({error}); upgrade as the gateway's own user"),
    })?;
    let running = leader(&folder, data_dir)?.ok_or_else(nobody)?;
    Ok((folder, running))
}

fn leader(folder: &Folder, data_dir: &Path) -> Outcome<Option<Neighbour>> {
    let neighbours = folder.neighbours().map_err(|error| {
        let dir = data_dir.display();
        format!("a gateway on the data_dir {dir} gives no answer ({error}); stop it first")
    })?;
    Ok(neighbours.into_iter().find(|neighbour| neighbour.profile.leads))
}

/// Has a gateway that systemd runs start its own successor, and returns that one's pid.
pub fn have_respawn(running: &Neighbour) -> Outcome<u32> {
    let answer = running.ask(Ask::Respawn).and_then(|mut link| link.receive(4 * Link::PATIENCE));
    let answer: Respawned =
        answer.map_err(|error| format!("the gateway gave no answer: {error}"))?;
    Ok(answer?)
}

pub fn profile(config: &Config, sockets: &Sockets) -> Profile {
    Profile {
        version: Profile::VERSION,
        pid: std::process::id(),
        leads: true,
        service: notify::service(),
        listen: config.server.listen.clone(),
        address: sockets.address(),
        config_file: config_file(config),
    }
}

fn config_file(config: &Config) -> Option<PathBuf> {
    std::path::absolute(config.file.as_ref()?).ok().filter(|path| path.to_str().is_some())
}

impl Predecessor {
    /// Gets copies of its listening sockets, on which it goes on serving.
    pub fn meet(
        folder: &Folder,
        neighbour: Neighbour,
        config: &Config,
    ) -> Outcome<(Self, Vec<Socket>)> {
        let Profile { version, pid, listen, address, config_file: its_file, .. } =
            &neighbour.profile;
        if !cfg!(target_os = "linux") || *version != Profile::VERSION {
            return Err(
                format!("this keyweir can't take over from pid {pid}; restart it instead").into()
            );
        }
        let shares_address =
            config.server.listen.iter().any(|it| it == address || listen.contains(it));
        if !shares_address && (its_file.is_none() || *its_file != config_file(config)) {
            return Err(format!(
                "the gateway on this data_dir (pid {pid}, on {address}) has neither this config \
                 file nor any of its addresses, so it is left alone; give its --config or --listen"
            )
            .into());
        }
        let ask = Ask::TakeOver { pid: std::process::id() };
        let (fds, link) = folder
            .receive_fds(|| neighbour.ask(ask))
            .map_err(|error| format!("the gateway (pid {pid}) didn't pass its sockets: {error}"))?;
        Ok((Self { neighbour, link }, Socket::inherit(&fds)))
    }

    /// From here until [`Self::dismiss`], neither process takes room under a limit.
    pub fn take_counts(&mut self, counts: &Counts) -> io::Result<()> {
        self.link.send(&())?;
        counts.take_over(&self.link.receive(Link::PATIENCE)?);
        Ok(())
    }

    /// Tells it to drain. It reports on the link that is returned.
    pub fn dismiss(mut self) -> Link {
        // If it has died meanwhile, there is all the more reason to go on.
        _ = self.link.send(&());
        self.link
    }
}
