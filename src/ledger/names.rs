//! The bound on the names that callers choose. Totals are kept for good, so they need one.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use xxhash_rust::xxh3::xxh3_64;

use super::dimension::Dimension;
use super::metrics::OTHER;
use super::period::{DAY, round_down};

/// For each client, day and kind of name. One client's names never take another's room.
const MOST_NAMES: usize = 1000;
/// Leaves room for other lists after one tag that differs in every request has filled as many.
const MOST_TAG_LISTS: usize = 2 * MOST_NAMES;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Purpose,
    Model,
    User,
    Tag,
    /// A few tags have very many combinations.
    TagList,
}

/// The names that have totals of their own today, as hashes by client.
#[derive(Default)]
pub struct SeenNames {
    day: i64,
    names: HashMap<(u64, Kind), HashSet<u64>>,
}

impl SeenNames {
    /// Moves on to the day of that Unix second.
    pub fn advance(&mut self, second: i64) {
        let day = round_down(second, DAY);
        // Rows may arrive out of order around midnight. A larger step back is the clock's.
        if day > self.day || day + DAY < self.day {
            self.day = day;
            self.names = HashMap::new();
        }
    }

    /// The name to sum under: `name` itself, or `(other)` once the client has too many.
    pub fn bounded<'a>(
        &mut self,
        client: &str,
        dimension: Dimension,
        name: &'a str,
    ) -> Cow<'a, str> {
        match dimension {
            _ if name.is_empty() => name.into(),
            Dimension::Purpose if !self.admit(client, Kind::Purpose, name) => OTHER.into(),
            Dimension::User if !self.admit(client, Kind::User, name) => OTHER.into(),
            Dimension::Model if !self.admit(client, Kind::Model, name) => {
                let provider = name.split('/').next().unwrap_or_default();
                format!("{provider}/{OTHER}").into()
            }
            Dimension::Tag => self.bounded_tags(client, name).into(),
            _ => name.into(),
        }
    }

    /// Each tag is judged alone, so that one which differs in every request spares those beside it.
    fn bounded_tags(&mut self, client: &str, list: &str) -> String {
        let tags: Vec<String> = serde_json::from_str(list).unwrap_or_default();
        let mut kept = BTreeSet::new();
        for tag in &tags {
            let has_own = self.admit(client, Kind::Tag, tag);
            kept.insert(if has_own { tag } else { OTHER });
        }
        let list = serde_json::json!(kept).to_string();
        if self.admit_up_to(MOST_TAG_LISTS, client, Kind::TagList, &list) {
            list
        } else {
            serde_json::json!([OTHER]).to_string()
        }
    }

    fn admit(&mut self, client: &str, kind: Kind, name: &str) -> bool {
        self.admit_up_to(MOST_NAMES, client, kind, name)
    }

    fn admit_up_to(&mut self, most: usize, client: &str, kind: Kind, name: &str) -> bool {
        let client = xxh3_64(client.as_bytes());
        let seen = self.names.entry((client, kind)).or_default();
        let name = xxh3_64(name.as_bytes());
        seen.contains(&name) || (seen.len() < most && seen.insert(name))
    }
}
