//! What a run has seen, and what it found wrong.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::Path;

use serde_json::Value;

use crate::support::Setup;

/// How many breaches of each kind are described.
const SHOWN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// No reply, or one that is neither an answer nor an error of the client's format.
    Malformed,
    WrongAnswer,
    OthersBytes,
    Cap,
    Ledger,
    /// A client's or a team's spend isn't the sum of its rows.
    Spend,
    /// A budget was passed by more than one call.
    Budget,
    Slots,
    Sockets,
    /// Memory that is allocated and not freed.
    Heap,
    Resident,
}

impl Breach {
    pub const ALL: [Self; 11] = {
        use Breach::*;
        [
            Malformed,
            WrongAnswer,
            OthersBytes,
            Cap,
            Ledger,
            Spend,
            Budget,
            Slots,
            Sockets,
            Heap,
            Resident,
        ]
    };
}

/// What a reply that was read to its end says of its ledger row.
#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    /// With the input and output tokens of the answer, and whether the client was told just those.
    Answered {
        tokens: (u64, u64),
        is_told: bool,
    },
    Refused(u16),
    BrokeOff,
}

#[derive(Default)]
pub struct Books {
    pub requests: u64,
    /// By request id.
    pub receipts: HashMap<String, Receipt>,
    pub counts: BTreeMap<(&'static str, &'static str), u64>,
    pub notes: Vec<String>,
    pub breaches: BTreeMap<Breach, (u64, Vec<String>)>,
}

impl Books {
    pub fn count(&mut self, group: &'static str, what: &'static str) {
        *self.counts.entry((group, what)).or_default() += 1;
    }

    pub fn breach(&mut self, kind: Breach, words: String) {
        let (count, shown) = self.breaches.entry(kind).or_default();
        *count += 1;
        if shown.len() < SHOWN {
            shown.push(words[..words.floor_char_boundary(4000)].to_owned());
        }
    }

    /// Every request must have one row, which agrees with what its client got.
    pub fn audit(&mut self, file: &Path) {
        let ledger = rusqlite::Connection::open(file).unwrap();
        let query = "SELECT request_id, status, attempts, input_tokens, output_tokens,
            estimated AND (attempts > 1 OR provider = 'p-bedrock') FROM requests";
        let mut query = ledger.prepare(query).unwrap();
        let (mut rows, mut count) = (query.query([]).unwrap(), 0);
        while let Some(row) = rows.next().unwrap() {
            count += 1;
            let (id, status, attempts, input, output, estimated): (String, u16, u32, u32, u32, _) =
                row.try_into().unwrap();
            let (receipt, used) = (self.receipts.remove(&id), (input.into(), output.into()));
            let agrees = match receipt {
                // Converse tells its usage after the answer's end, so a cut may lose only that.
                Some(Receipt::Answered { .. }) if estimated => status == 200,
                Some(Receipt::Answered { tokens, is_told }) if attempts == 1 => {
                    status == 200 && is_told && used == tokens
                }
                Some(Receipt::Answered { tokens, .. }) => {
                    status == 200 && used.0 >= tokens.0 && used.1 >= tokens.1
                }
                Some(Receipt::Refused(told)) => status == told,
                Some(Receipt::BrokeOff) => status >= 400 && status != 499,
                None => true,
            };
            if !agrees {
                let row = format!("status {status}, {attempts} attempts and {used:?} tokens");
                self.breach(
                    Breach::Ledger,
                    format!("{id} was {receipt:?}, but has {row}"),
                );
            }
        }
        self.notes.push(format!("ledger: {count} rows"));
        if count != self.requests || !self.receipts.is_empty() {
            let (requests, lost) = (self.requests, self.receipts.len());
            let words = format!("{count} rows for {requests} requests; {lost} replies have none");
            self.breach(Breach::Ledger, words);
        }
    }

    /// Each client's and team's spend must be the sum of its rows. Each budget is of `usd`, and must
    /// be used up, but passed by no more than the dearest call under it.
    pub fn audit_spend(&mut self, setup: &Setup, usd: f64) {
        let ledger = rusqlite::Connection::open(setup.path("data/keyweir.db")).unwrap();
        for (command, column) in [("keys", "client"), ("teams", "team")] {
            let list = setup.command(&[command, "list", "--json"]).unwrap();
            for listed in serde_json::from_str::<Vec<Value>>(&list).unwrap() {
                let name = listed["name"].as_str().unwrap();
                let spent = listed["spent_usd"].as_f64().unwrap();
                let query = format!(
                    "SELECT total(cost_usd), coalesce(max(coalesce(
                        (SELECT max(value ->> '$.used.cost_usd') FROM json_each(attempt_log)),
                        cost_usd
                    )), 0.0) FROM requests WHERE {column} = ?"
                );
                let sums = ledger.query_row(&query, [name], |row| row.try_into());
                let (in_rows, dearest): (f64, f64) = sums.unwrap();
                let words = format!("{column} {name}: ${spent} spent, ${in_rows:.6} in rows");
                if (spent - in_rows).abs() > 1e-6 * spent.max(1.0) {
                    self.breach(Breach::Spend, words.clone());
                }
                if !listed["budget"].is_null() && !(usd..=usd + dearest).contains(&spent) {
                    let words = format!("{words}, of ${usd}; the dearest call cost ${dearest}");
                    self.breach(Breach::Budget, words);
                }
                self.notes.push(words);
            }
        }
    }
}

impl fmt::Display for Books {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "requests: {}", self.requests)?;
        let mut last = "";
        for (&(group, what), count) in &self.counts {
            match std::mem::replace(&mut last, group) == group {
                true => write!(f, ", {count} {what}")?,
                false => write!(f, "\n{group}: {count} {what}")?,
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n{note}"))?;
        self.breaches.iter().try_for_each(|(kind, (count, shown))| {
            write!(
                f,
                "\n\nBREACH {kind:?}, {count} times:\n- {}",
                shown.join("\n- ")
            )
        })
    }
}
