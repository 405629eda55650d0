//! What is stored, and how it is hidden: each record is encrypted under a key that follows from
//! its id, and filed under a hash of that id. The id itself is stored nowhere in the clear.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::clients::ClientId;
use crate::providers::Cipher;
use crate::wire::ResponseId;

/// The most turns that one record names.
const MOST_EARLIER: usize = 256;

/// Finds and opens one record.
pub struct RecordKey {
    secret: String,
    purpose: String,
}

impl RecordKey {
    /// Of a turn's [`TurnInput`]. Another client gets another key, and so finds nothing.
    pub fn input(id: ResponseId, owner: &ClientId) -> Self {
        Self::of_turn("input", id, owner)
    }

    /// Of the JSON of a turn's response.
    pub fn response(id: ResponseId, owner: &ClientId) -> Self {
        Self::of_turn("response", id, owner)
    }

    /// Of the holder of an id that a provider made.
    pub fn holder(id: &str) -> Self {
        Self {
            secret: id.to_owned(),
            purpose: "holder".into(),
        }
    }

    fn of_turn(part: &str, id: ResponseId, owner: &ClientId) -> Self {
        Self {
            secret: id.expose(),
            purpose: format!("{part} of {}", owner_tag(owner)),
        }
    }

    pub fn locator(&self) -> String {
        hash(&[&self.purpose, &self.secret])
    }

    /// The locator, and the encrypted record.
    pub fn encrypt(&self, value: &impl Serialize) -> Option<(String, String)> {
        Some((self.locator(), self.cipher()?.encrypt(value)?))
    }

    pub fn decrypt<T: DeserializeOwned>(&self, record: &str) -> Option<T> {
        self.cipher()?.decrypt(record)
    }

    fn cipher(&self) -> Option<Cipher> {
        Cipher::new(self.secret.as_bytes(), &self.purpose)
    }
}

/// Stands for a client where its records' bytes are counted.
pub fn owner_tag(owner: &ClientId) -> String {
    hash(&[&owner.name, owner.origin.as_deref().unwrap_or_default()])
}

/// The first 128 bits of a SHA-256, in hex.
pub fn hash(parts: &[&str]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part.as_bytes());
    }
    hex::encode(&hasher.finalize()[..16])
}

/// What a turn adds to the input of the turns before it.
#[derive(Default, Serialize, Deserialize)]
pub struct TurnInput {
    /// The turn before it, and then some of the turns before that. See [`Self::name_earlier`].
    pub earlier: Vec<ResponseId>,
    /// The output of the turn before it comes between that turn's input and `items`.
    pub follows_output: bool,
    /// The provider's response that the first turn continues.
    pub provider_previous: Option<String>,
    /// The JSON of each item.
    pub items: Vec<String>,
    /// Only if the client sent the whole history itself.
    pub whole: Option<InputDigest>,
}

/// Recognises a list of items at the start of a later request.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct InputDigest {
    pub count: usize,
    hash: u128,
}

impl InputDigest {
    pub fn of(items: &[String]) -> Self {
        let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
        items.iter().for_each(|item| hasher.update(item.as_bytes()));
        Self {
            count: items.len(),
            hash: hasher.digest128(),
        }
    }
}

impl TurnInput {
    /// Names as many of `turns`, which start with the latest, as the largest power of two that
    /// divides their number. A chain is then read in one step for each binary digit of its length,
    /// and a record names about five turns on average.
    pub fn name_earlier(&mut self, turns: &[ResponseId]) {
        let count = turns.len() & turns.len().wrapping_neg();
        self.earlier = turns[..count.min(MOST_EARLIER)].to_vec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_of_any_length_up_to_a_thousand_is_read_in_a_few_steps() {
        let ids: Vec<_> = (0..1000_u128)
            .map(|number| ResponseId::new(number.to_be_bytes()))
            .collect();
        let named = |before: usize| {
            let mut input = TurnInput::default();
            input.name_earlier(&ids[..before]);
            input.earlier.len()
        };
        for length in 0..ids.len() {
            let left = |before: &usize| (*before > 0).then(|| before - named(*before));
            assert!(std::iter::successors(Some(length), left).count() <= 12);
        }
        assert!((0..ids.len()).map(named).sum::<usize>() < 6 * ids.len());
    }
}
