//! Puts a gateway's parts together, in the order that an upgrade needs.

use std::sync::Arc;

use tokio::sync::watch;

use super::CommandResult;
use super::lifecycle::RunningGateway;
use super::signals::{Event, Signals};
use super::sockets::{Socket, Sockets};
use super::upgrade::new_process::{self, Predecessor};
use super::upgrade::old_process::{Respawner, UpgradePeer, UpgradeRole};
use crate::admin::TokenFile;
use crate::classify::prepare_rules;
use crate::clients::{Keys, Watcher};
use crate::config::{Config, Live, Source};
use crate::console::say;
use crate::conversations::Conversations;
use crate::ledger::Ledger;
use crate::pool::Admission;
use crate::providers::{Background, Discovery, Upstream};
use crate::sharing::{FileCoordinator, FleetCoordinator, Limiters};
use crate::sharing::{Leader, RunFolder, SharedCounts};
use crate::store;
use crate::telemetry::{Alerts, Watched};

/// Serves until the gateway has stopped or been replaced. `folder` is locked.
pub fn run(
    source: Source,
    config: Config,
    folder: Option<RunFolder>,
    mut predecessor: Option<Predecessor>,
    inherited: Vec<Socket>,
) -> CommandResult {
    let sockets = Sockets::bind(&config, inherited)?;
    // Each stream takes two descriptors, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    prepare_rules();

    let signals = Signals::new();
    let respawner = Respawner::new(&source, signals.sender.clone());
    let live = Arc::new(Live::new(source, config));
    let config = live.current();
    let clock = store::resume_clock(&config.server.data_dir);
    let admission = Admission::new(clock.clone());
    let keys = Keys::new(&config.server.data_dir, admission.clone());
    keys.configure(&config);
    let _watcher = Watcher::start(keys.clone())?;
    let ledger = Ledger::new(&config.server.data_dir)?;
    admission.configure(&config);
    let limiters = Limiters {
        admission: admission.clone(),
        keys: keys.clone(),
    };
    let file = FileCoordinator::new(limiters.clone());
    let mut tables = vec![ledger.table(live.clone(), clock.clone())];
    tables.extend(file.tables(ledger.clone()));
    let data_dir = &config.server.data_dir;
    let (store, problem) = store::start(data_dir, clock.clone(), tables)?;
    match problem {
        Some(error) if predecessor.is_some() => return Err(error.into()),
        Some(error) => tracing::warn!("{error}. Until then, no usage, count or rest is saved"),
        // A key may be made at any time. After an error, the first change tries again and says why.
        None if config.admin.token.is_none() => _ = TokenFile::new(data_dir).read_or_create(),
        None => {}
    }
    let upstream = Upstream::new(&config);

    live.on_reload({
        let admission = admission.clone();
        move |config| admission.configure(config)
    });
    live.on_reload({
        let keys = keys.clone();
        move |config| keys.configure(config)
    });
    let fleet = FleetCoordinator::new(&config, clock.clone());
    // No request is served, and `/readyz` isn't answered, until the first attempt to join is over.
    let joined = fleet.as_ref().map(|fleet| {
        upstream.tokens().join(fleet.clone());
        fleet.share(&limiters, &live)
    });
    let _enrolment = joined.transpose()?;
    live.watch()?;
    signals.listen(live.clone())?;
    let (retired, has_retired) = watch::channel(false);
    let conversations = Conversations::start(live.clone(), clock, has_retired.clone());
    let background = Background::start(live.clone(), has_retired)?;

    let counts = SharedCounts::new(limiters.clone(), file, store.flusher());
    let mut peer = folder.and_then(|folder| {
        let events = signals.sender.clone();
        let asked = move |ask, link| _ = events.send(Event::Asked(ask, link));
        let presence = folder.appear(new_process::profile(&config, &sockets), asked);
        let presence =
            presence.inspect_err(|error| tracing::warn!(%error, "this gateway can't be upgraded"));
        let role = UpgradeRole::Neither;
        let counts = counts.clone();
        Some(UpgradePeer {
            role,
            presence: presence.ok()?,
            folder,
            counts,
            config: live.clone(),
            retired,
            respawner,
        })
    });
    match (&mut predecessor, &peer) {
        (Some(predecessor), Some(_)) => predecessor.take_counts(&counts)?,
        (Some(_), None) => return Err("the upgrade was given up".into()),
        // Older processes may still be draining, after their leader was killed.
        (None, Some(_)) => counts.hold(),
        (None, None) => {}
    }
    // The fleet gets this gateway's counts after the handover, as the file lags behind a running
    // gateway.
    if let Some(fleet) = &fleet {
        fleet.offer_counts(&limiters);
    }
    // Discovery may spend a refresh token, whose successor an early exit would lose.
    let admission = limiters.admission.clone();
    Discovery::start(&live.current(), upstream.clone(), admission, &background);
    let watched = Watched {
        config: live.clone(),
        admission: limiters.admission.clone(),
        keys: limiters.keys.clone(),
        ledger: ledger.clone(),
    };
    let alerts = Alerts::new(watched, upstream.clone());
    background.run(move |config| alerts.clone().watch(config));
    let banner = format!("{sockets}\n{}", live.current());
    let mut running = RunningGateway::start(
        sockets,
        live,
        limiters,
        ledger,
        upstream.clone(),
        conversations.clone(),
        fleet,
    )?;
    if let Some(UpgradePeer {
        role,
        folder,
        presence,
        ..
    }) = &mut peer
    {
        let mut followers = folder.summon(presence, predecessor.as_ref().map(|it| &it.neighbour));
        followers.extend(predecessor.map(Predecessor::order_drain));
        *role = UpgradeRole::Leads(Leader::start(&counts, followers));
        folder.unlock();
    }
    let tokens = upstream.tokens().clone();
    background.run(move |config| tokens.clone().keep_fresh(config));

    let traces = running.traces.clone();
    say(banner);
    drop(config);
    running.serve(&signals, peer.as_mut());
    conversations.finish();
    background.finish(upstream.tokens().settle());
    // A follower's last report goes first. A leader saves first, as its successor may be waiting.
    if let Some(UpgradePeer {
        role: role @ UpgradeRole::Follows(_),
        ..
    }) = &mut peer
    {
        *role = UpgradeRole::Neither;
    }
    drop(store);
    traces.finish();
    Ok(())
}
