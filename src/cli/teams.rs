//! `keyweir teams`. It works on the file, which a running gateway follows.

use clap::{Args, Subcommand};

use super::keys::KeyFolder;
use super::keys::terms::{self, TermFlags, Unset, or};
use super::table::align;
use super::{CommandResult, say};
use crate::clients::{TeamInfo, TeamSpec};
use crate::config::Source;

#[derive(Args)]
pub struct TeamsArgs {
    #[command(subcommand)]
    command: Box<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Make a team. A key joins it with `keyweir keys create` or `update`, and --team
    Create {
        name: String,
        #[command(flatten)]
        terms: TermFlags,
    },
    /// Show every team, with its terms, its members and what they have spent
    List {
        /// Print JSON in place of a table
        #[arg(long)]
        json: bool,
    },
    /// Change the terms that are given, and keep the others
    Update {
        name: String,
        #[command(flatten)]
        terms: TermFlags,
        #[command(flatten)]
        unset: Unset,
    },
    /// Delete a team that has no members
    Delete { name: String },
}

pub fn teams(args: TeamsArgs, source: Source) -> CommandResult {
    let folder = KeyFolder::find(source)?;
    let keys = &folder.keys;
    let explain = |error| folder.explain(error);
    match *args.command {
        Command::Create { name, terms } => {
            let terms = terms.terms()?;
            let team = keys.create_team(&TeamSpec { name, terms })?;
            say(format_args!("Made the team `{}`.", team.name));
        }
        Command::List { json: true } => {
            say(serde_json::to_string_pretty(&folder.load()?.list_teams())?)
        }
        Command::List { json: false } => say(table(&folder.load()?.list_teams())),
        Command::Update { name, terms, unset } => {
            let terms = unset.add_to(terms.changes(), &[])?;
            let team = keys
                .update_team(&TeamSpec { name, terms })
                .map_err(explain)?;
            say(format_args!("Updated the team `{}`.", team.name));
        }
        Command::Delete { name } => {
            keys.delete_team(&name).map_err(explain)?;
            say(format_args!("Deleted the team `{}`.", name.trim()));
        }
    }
    Ok(())
}

fn table(teams: &[TeamInfo]) -> String {
    if teams.is_empty() {
        return "There are no teams. Make one with: keyweir teams create NAME".into();
    }
    let head = [&["NAME", "SOURCE"][..], &terms::HEAD, &["MEMBERS"]].concat();
    let mut rows = vec![head.iter().map(|it| it.to_string()).collect()];
    rows.extend(teams.iter().map(row));
    align(&rows, head.len())
}

fn row(team: &TeamInfo) -> Vec<String> {
    let [spent, budget, limits, models, class] = terms::cells(&team.standing);
    let members = (!team.members.is_empty()).then(|| team.members.join(","));
    vec![
        team.name.to_string(),
        team.source.into(),
        spent,
        budget,
        limits,
        models,
        class,
        or(members, "none"),
    ]
}
