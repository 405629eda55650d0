//! A key and a team as they are stored, and the statements that read and write them.

use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Defines a struct whose fields are the columns of `$table`, and how it is read and written. Each
/// write gives the row the table's next revision.
macro_rules! stored_row {
    (
        $(#[$meta:meta])*
        $name:ident in $table:literal {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl $name {
            fn read(row: &Row<'_>) -> Result<Self> {
                Ok(Self { $($field: row.get(stringify!($field))?,)* })
            }

            /// The rows that changed after `revision`, which is moved on to the last of them.
            pub(super) fn since(connection: &Connection, revision: &mut i64) -> Result<Vec<Self>> {
                let sql = concat!("SELECT * FROM ", $table, " WHERE revision > ? ORDER BY revision");
                let mut select = connection.prepare_cached(sql)?;
                let rows = select.query_map([*revision], |row| {
                    *revision = row.get("revision")?;
                    Self::read(row)
                })?;
                rows.collect()
            }

            fn write(&self, connection: &Connection) -> Result<()> {
                let sql = concat!(
                    "REPLACE INTO ", $table, " (", $(stringify!($field), ", ",)* "revision) ",
                    "SELECT ", $(":", stringify!($field), ", ",)* "coalesce(max(revision), 0) + 1 ",
                    "FROM ", $table,
                );
                connection.prepare_cached(sql)?.execute(params![$(self.$field),*]).map(drop)
            }
        }
    };
}

stored_row! {
    /// Gateways send each other this as JSON, so a change must still read what older ones send.
    KeyRow in "client_keys" {
        #[serde(skip)]
        sha256: [u8; 32],
        name: String,
        last_four: String,
        terms: String,
        /// Unix seconds, like the next three. A rotation leaves it as it is.
        created: i64,
        expires: Option<i64>,
        revoked: Option<i64>,
        /// Set if it replaced another secret. See [`Self::origin`].
        origin: Option<String>,
        /// Set if it was revoked by a rotation. It works until then all the same.
        overlap_ends: Option<i64>,
        /// Unix milliseconds. Of two copies of a row, the later has the terms that hold.
        #[serde(default)]
        changed: i64,
        /// An update has taken away something that the key was once allowed.
        #[serde(default)]
        narrowed: bool,
    }
}

stored_row! {
    TeamRow in "teams" {
        name: String,
        /// `None` once the team is deleted. The row stays, so that an older copy can't revive it.
        terms: Option<String>,
        /// Unix milliseconds.
        changed: i64,
    }
}

impl KeyRow {
    /// As a time of revocation: the key is revoked only for gateways that can't follow an update.
    pub const WITHDRAWN: i64 = 0;

    /// What all of one key's secrets have in common, and a later key of its name doesn't.
    pub fn origin(&self) -> String {
        let own = || hex::encode(&Sha256::digest(self.sha256)[..16]);
        self.origin.clone().unwrap_or_else(own)
    }

    /// Whether its secret is accepted at the Unix second `now`, if it hasn't expired.
    pub fn works_at(&self, now: i64) -> bool {
        self.revoked.is_none() || self.overlap_ends.is_some_and(|end| now < end)
    }

    /// What holds of a key that has two copies, whichever came first. No revocation is lost.
    pub fn merged(&self, other: &Self) -> Self {
        let rank = |row: &Self| (row.changed, row.terms.clone(), row.expires, row.revoked);
        let (earlier, later) = match rank(self) < rank(other) {
            true => (self, other),
            false => (other, self),
        };
        let stands = |at: &i64| *at != Self::WITHDRAWN || later.changed == 0;
        let revocations = [earlier.revoked.filter(stands), later.revoked.filter(stands)];
        let overlap_ends = match revocations {
            [Some(_), None] => earlier.overlap_ends,
            [Some(first), Some(second)] if first != second => {
                earlier.overlap_ends.min(later.overlap_ends)
            }
            [Some(_), Some(_)] => earlier
                .overlap_ends
                .into_iter()
                .chain(later.overlap_ends)
                .min(),
            [None, _] => later.overlap_ends,
        };
        Self {
            revoked: revocations.into_iter().flatten().min(),
            overlap_ends,
            narrowed: earlier.narrowed || later.narrowed,
            ..later.clone()
        }
    }
}

impl TeamRow {
    pub fn is_later_than(&self, other: &Self) -> bool {
        (self.changed, &self.terms) > (other.changed, &other.terms)
    }
}

/// The keys and teams, during a transaction that no other writer can enter.
pub struct KeyTables<'a>(pub(super) &'a Connection);

impl KeyTables<'_> {
    /// The key of this name that isn't revoked. There is at most one.
    pub fn key_named(&self, name: &str) -> Result<Option<KeyRow>> {
        Ok(self.keys("name = ? AND revoked IS NULL", [name])?.pop())
    }

    /// The secrets of this name that were rotated out, and still work at the Unix second `now`.
    pub fn overlapping(&self, name: &str, now: i64) -> Result<Vec<KeyRow>> {
        self.keys("name = ? AND overlap_ends > ?", params![name, now])
    }

    /// The team's keys that aren't revoked.
    pub fn members(&self, team: &str) -> Result<Vec<KeyRow>> {
        let condition = "revoked IS NULL AND json_valid(terms) AND terms ->> 'team' = ?";
        self.keys(condition, [team])
    }

    /// Returns false, and writes nothing, if another key that isn't revoked has the name.
    pub fn put_key(&self, key: &KeyRow) -> Result<bool> {
        let holder = self.key_named(&key.name)?;
        if key.revoked.is_none() && holder.is_some_and(|it| it.sha256 != key.sha256) {
            return Ok(false);
        }
        key.write(self.0).map(|()| true)
    }

    /// A deleted team's row too.
    pub fn team(&self, name: &str) -> Result<Option<TeamRow>> {
        let sql = "SELECT * FROM teams WHERE name = ?";
        self.0.query_row(sql, [name], TeamRow::read).optional()
    }

    pub fn put_team(&self, team: &TeamRow) -> Result<()> {
        team.write(self.0)
    }

    pub(super) fn adopt_team(&self, team: &TeamRow) -> Result<()> {
        if self
            .team(&team.name)?
            .is_none_or(|own| team.is_later_than(&own))
        {
            self.put_team(team)?;
        }
        Ok(())
    }

    pub(super) fn adopt_key(&self, key: &KeyRow) -> Result<()> {
        let own = self.keys("sha256 = ?", [key.sha256])?.pop();
        let key = own.map_or_else(|| key.clone(), |own| own.merged(key));
        self.put_key(&key)?;
        // A gateway that knows nothing of rotation revokes only a key's latest secret.
        let revoked = key.revoked.filter(|at| *at != KeyRow::WITHDRAWN);
        if let (Some(revoked), None) = (revoked, key.overlap_ends) {
            for mut earlier in self.overlapping(&key.name, revoked)? {
                if earlier.origin() == key.origin() {
                    earlier.overlap_ends = Some(revoked);
                    self.put_key(&earlier)?;
                }
            }
        }
        Ok(())
    }

    fn keys(&self, condition: &str, values: impl Params) -> Result<Vec<KeyRow>> {
        let sql = format!("SELECT * FROM client_keys WHERE {condition}");
        let mut select = self.0.prepare_cached(&sql)?;
        select.query_map(values, KeyRow::read)?.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy(changed: i64, revoked: Option<i64>, overlap_ends: Option<i64>) -> KeyRow {
        KeyRow {
            sha256: [0; 32],
            name: "app".into(),
            last_four: "abcd".into(),
            terms: format!("terms of {changed}"),
            created: 1,
            expires: None,
            revoked,
            origin: None,
            overlap_ends,
            changed,
            narrowed: false,
        }
    }

    #[test]
    fn two_copies_of_a_key_merge_alike_in_either_order() {
        let withdrawn = Some(KeyRow::WITHDRAWN);
        for (one, other, expected) in [
            // An update doesn't undo a revocation that it hadn't heard of.
            (
                copy(1, Some(5), None),
                copy(2, None, None),
                copy(2, Some(5), None),
            ),
            // Nor does a rotation give a revoked secret more time.
            (
                copy(1, Some(5), None),
                copy(2, Some(6), Some(99)),
                copy(2, Some(5), None),
            ),
            // An older gateway keeps a rotation as a plain revocation.
            (
                copy(0, Some(5), None),
                copy(2, Some(5), Some(99)),
                copy(2, Some(5), Some(99)),
            ),
            (
                copy(1, Some(5), Some(7)),
                copy(2, Some(5), Some(99)),
                copy(2, Some(5), Some(7)),
            ),
            (
                copy(0, withdrawn, None),
                copy(2, None, None),
                copy(2, None, None),
            ),
            (
                copy(0, withdrawn, None),
                copy(0, None, None),
                copy(0, withdrawn, None),
            ),
        ] {
            assert_eq!(one.merged(&other), expected);
            assert_eq!(other.merged(&one), expected);
        }
    }
}
