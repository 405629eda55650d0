//! `keyweir keys`. It works on the file, which a running gateway follows.

pub(super) mod terms;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::json;

use terms::{TermFlags, Unset, or};

use super::locate::{self, Located};
use super::table::align;
use super::{CommandResult, say};
use crate::clients::{KeyError, KeyInfo, KeyPatch, KeySpec, Keys};
use crate::config::Source;
use crate::pool::Admission;
use crate::sharing::{FileCoordinator, Limiters};
use crate::store::{self, KeyChanges};

#[derive(Subcommand)]
pub enum Command {
    /// Make a key and print it, this once. From then on every caller needs a key
    Create(Box<KeyFlags>),
    /// Show every key, with its terms and what it has spent
    List {
        /// Print JSON in place of a table
        #[arg(long)]
        json: bool,
    },
    /// Change the terms that are given, and keep the others and the secret
    Update {
        #[command(flatten)]
        flags: Box<KeyFlags>,
        #[command(flatten)]
        unset: Unset,
    },
    /// Give a key a new secret and print it, this once. Its terms, spend and counts stay
    Rotate {
        name: String,
        /// How long the old secret still works, such as 10m, 1h or 7d [default: not at all]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<String>,
    },
    /// Stop a key from working
    Revoke { name: String },
    /// Serve callers without a key again, once every key is revoked or lost
    Open,
}

#[derive(Args)]
pub struct KeyFlags {
    /// The client's name in logs, metrics and the ledger
    name: String,
    /// The team whose models, limits and budget it shares
    #[arg(long)]
    team: Option<String>,
    /// When it stops working: 30d, 12h, 2030-01-31 or 2030-01-31T18:00:00Z [at first: never]
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    #[command(flatten)]
    terms: TermFlags,
}

/// The keys and teams of a config and of its data folder.
pub(super) struct KeyFolder {
    pub keys: Arc<Keys>,
    data_dir: PathBuf,
    admission: Arc<Admission>,
}

impl KeyFolder {
    pub fn find(source: Source) -> CommandResult<Self> {
        // Here --model can only be a slip for --models, which would leave the key without bounds.
        if source.model.is_some() {
            return Err(
                "--model has no meaning here; a key's models are given with --models".into(),
            );
        }
        let Located {
            data_dir, config, ..
        } = locate::leniently(source)?;
        let admission = Admission::new(store::resume_clock(&data_dir));
        let keys = Keys::new(&data_dir, admission.clone());
        config.iter().for_each(|config| keys.configure(config));
        Ok(Self {
            keys,
            data_dir,
            admission,
        })
    }

    /// Reads every key and team, and what each has spent. It migrates nothing, as an older gateway
    /// may be using the file.
    pub fn load(&self) -> CommandResult<&Keys> {
        let file = FileCoordinator::new(Limiters {
            admission: self.admission.clone(),
            keys: self.keys.clone(),
        });
        store::read(&self.data_dir, |connection| {
            self.keys.apply(KeyChanges::all(connection)?);
            file.restore_clients(connection)
        })?;
        Ok(&self.keys)
    }

    /// Names the folder, as a name that isn't found is often a sign of the wrong one.
    pub fn explain(&self, error: KeyError) -> String {
        format!("in {}: {error}", self.data_dir.display())
    }
}

pub fn keys(command: Command, source: Source) -> CommandResult {
    let folder = KeyFolder::find(source)?;
    let keys = &folder.keys;
    let path = folder.data_dir.display();
    let explain = |error| folder.explain(error);
    match command {
        Command::Create(flags) => {
            let (secret, KeyInfo { name, .. }) = keys.create(flags.spec()?)?;
            print_secret(&secret, &name)?;
            note(format_args!(
                "made the key `{name}`. Copy it now: it can't be shown again. \
                 Every caller of the gateway on {path} needs a key"
            ));
        }
        Command::List { json: true } => say(serde_json::to_string_pretty(&folder.load()?.list())?),
        Command::List { json: false } => say(table(&folder.load()?.list())),
        Command::Update { flags, unset } => {
            let key = keys.update(&flags.patch(unset)?).map_err(explain)?;
            say(format_args!("Updated the key `{}`.", key.name));
        }
        Command::Rotate { name, overlap } => {
            let (secret, key) = keys.rotate(&name, overlap.as_deref()).map_err(explain)?;
            print_secret(&secret, &key.name)?;
            let old = key.overlap_ends.map(|end| format!("works until {end}"));
            note(format_args!(
                "the key `{}` has a new secret. Copy it now: it can't be shown again. The old one {}",
                key.name,
                or(old, "no longer works"),
            ));
        }
        Command::Revoke { name } => {
            keys.revoke(&name).map_err(explain)?;
            say(format_args!("Revoked the key `{}`.", name.trim()));
        }
        Command::Open => {
            keys.stop_requiring().map_err(explain)?;
            say(format_args!(
                "Callers of the gateway on {path} need no key from its next start. If it is \
                 running, use `keyweir serve --upgrade`."
            ));
        }
    }
    Ok(())
}

fn print_secret(secret: &str, name: &str) -> CommandResult {
    writeln!(std::io::stdout(), "{secret}").map_err(|error| {
        format!("the key was made but can't be printed ({error}); revoke `{name}`").into()
    })
}

/// Goes to standard error, so that the secret is alone on standard output.
fn note(text: std::fmt::Arguments<'_>) {
    _ = writeln!(std::io::stderr(), "keyweir: {text}");
}

impl KeyFlags {
    fn spec(self) -> CommandResult<KeySpec> {
        let mut terms = self.terms.terms()?;
        terms.extend(self.team.map(|team| ("team".into(), json!(team.trim()))));
        Ok(KeySpec {
            name: self.name,
            expires: self.expires,
            terms,
        })
    }

    fn patch(self, unset: Unset) -> CommandResult<KeyPatch> {
        let mut changes = self.terms.changes();
        changes.extend(self.team.map(|team| ("team".into(), json!(team.trim()))));
        changes.extend(self.expires.map(|when| ("expires".into(), json!(when))));
        let mut patch = unset.add_to(changes, &["team", "expires"])?;
        patch.insert("name".into(), self.name.into());
        Ok(serde_json::from_value(patch.into())?)
    }
}

fn table(keys: &[KeyInfo]) -> String {
    if keys.is_empty() {
        return "There are no keys. Make one with: keyweir keys create NAME".into();
    }
    let own = ["NAME", "KEY", "STATE", "LAST USED", "EXPIRES"];
    let head = [&own[..], &terms::HEAD, &["TEAM"]].concat();
    let mut rows = vec![head.iter().map(|it| it.to_string()).collect()];
    rows.extend(keys.iter().map(row));
    align(&rows, head.len())
}

fn row(key: &KeyInfo) -> Vec<String> {
    let [spent, budget, limits, models, class] = terms::cells(&key.standing);
    let last_four = key.last_four.as_ref().map(|four| format!("kw_...{four}"));
    vec![
        key.name.clone(),
        or(last_four, "(config)"),
        state(key),
        or(key.last_used.as_ref(), "never"),
        or(key.expires.as_ref(), "never"),
        spent,
        budget,
        limits,
        models,
        class,
        or(key.standing.terms.team.as_ref(), "-"),
    ]
}

fn state(key: &KeyInfo) -> String {
    match (key.state, &key.standing.refused) {
        ("active", Some(spent)) => format!("{} budget spent", spent.by),
        (state, _) => state.into(),
    }
}
