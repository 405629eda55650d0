//! What the gateway remembers of reasoning state: who issued it, and the state itself for clients
//! that don't send it back.
//!
//! All of it is a bounded cache. What it has lost, a provider refuses, and the request is repaired.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::RwLock;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::json::Text;
use super::neutral::{
    Call, Content, MediaSource, MessageRole, Part, Reasoning, Request, SignatureKind,
};

/// The size at which a generation is set aside, and the one before it dropped.
const GENERATION_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 128;

#[derive(Debug, Default)]
pub struct SignatureCache(RwLock<Generations>);

#[derive(Debug, Default)]
struct Generations {
    young: HashMap<u64, CacheEntry>,
    old: HashMap<u64, CacheEntry>,
    young_bytes: usize,
}

#[derive(Clone, Debug)]
enum CacheEntry {
    Issuer(Issuer),
    /// The signed reasoning that led to a call.
    Thoughts(Arc<[Reasoning<'static>]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Issuer {
    provider: u64,
    /// The key's fingerprint.
    pub key: u64,
}

impl Issuer {
    pub fn new(provider: &str, key: u64) -> Self {
        Self {
            provider: xxh3_64(provider.as_bytes()),
            key,
        }
    }
}

/// The signatures that one reply gave, which are yet to be put in the cache.
#[derive(Debug, Default)]
pub struct NewSignatures {
    /// The fingerprints of its signatures.
    pub(super) issued: Vec<u64>,
    pub(super) calls: Vec<SignedCall>,
    /// The [`history_hash`] of the request that it answers.
    pub(super) history: u64,
}

/// A call, with the signed reasoning that came before it.
#[derive(Debug)]
pub struct SignedCall {
    /// The call's place among the reply's calls.
    pub number: usize,
    /// The call's id, as the client got it.
    pub id: Text<'static>,
    /// The [`arguments_sum`] of its arguments.
    pub arguments: u64,
    pub thoughts: Vec<Reasoning<'static>>,
}

impl NewSignatures {
    pub fn is_empty(&self) -> bool {
        self.issued.is_empty() && self.calls.is_empty()
    }
}

/// The cache as one attempt sees it: for one caller, conversation, provider and key.
#[derive(Clone, Copy, Debug)]
pub struct ScopedSignatures<'a> {
    pub signature_cache: &'a SignatureCache,
    /// Who the attempt goes to.
    pub issuer: Issuer,
    /// Stands for the caller, and for how the conversation opens.
    pub scope: u64,
}

pub(super) fn fingerprint(state: &Text<'_>) -> u64 {
    xxh3_64(state.decode().as_bytes())
}

impl SignatureCache {
    pub(super) fn issuer(&self, state: &Text<'_>) -> Option<Issuer> {
        if let CacheEntry::Issuer(issuer) = self.get(fingerprint(state))? {
            Some(issuer)
        } else {
            None
        }
    }

    fn get(&self, key: u64) -> Option<CacheEntry> {
        let generations = self.0.read();
        generations
            .young
            .get(&key)
            .or_else(|| generations.old.get(&key))
            .cloned()
    }

    fn put(&self, key: u64, entry: CacheEntry, bytes: usize) {
        let mut generations = self.0.write();
        let mut dropped = HashMap::new();
        if generations.young_bytes > GENERATION_BYTES {
            let young = std::mem::take(&mut generations.young);
            dropped = std::mem::replace(&mut generations.old, young);
            generations.young_bytes = 0;
        }
        generations.young_bytes += ENTRY_BYTES + bytes;
        generations.young.insert(key, entry);
        // The old generation is freed outside the lock.
        drop((generations, dropped));
    }
}

impl ScopedSignatures<'_> {
    pub fn remember(&self, new_signatures: NewSignatures) {
        for state in new_signatures.issued {
            self.signature_cache
                .put(state, CacheEntry::Issuer(self.issuer), 0);
        }
        for SignedCall {
            id,
            arguments,
            thoughts,
            ..
        } in new_signatures.calls
        {
            let key = self.key_of(&id, new_signatures.history, || arguments);
            let bytes = thoughts.iter().map(Reasoning::size).sum();
            self.signature_cache
                .put(key, CacheEntry::Thoughts(thoughts.into()), bytes);
        }
    }

    /// Whether a signature is known to come from another provider.
    pub(super) fn is_foreign(&self, signature: &Text<'_>) -> bool {
        self.signature_cache
            .issuer(signature)
            .is_some_and(|known| known.provider != self.issuer.provider)
    }

    /// Gives each turn of calls that has lost its signatures the reasoning that it came with.
    /// Returns the [`history_hash`] of the whole request.
    pub(super) fn restore(&self, request: &mut Request<'_>) -> u64 {
        let mut history = 0;
        // A call that is repeated must not multiply its reasoning.
        let mut restored = HashSet::new();
        for message in &mut request.messages {
            let parts = &mut message.parts;
            if parts
                .iter()
                .filter_map(Part::reasoning)
                .all(|thought| thought.signature.is_none())
            {
                self.restore_turn(parts, history, &mut restored);
            }
            if message.role == MessageRole::User {
                history = history_hash(history, parts);
            }
        }
        history
    }

    fn restore_turn(&self, parts: &mut Vec<Part<'_>>, history: u64, restored: &mut HashSet<u64>) {
        let key_of = |call: &Call<'_>| {
            self.key_of(&call.id, history, || {
                arguments_sum(&call.arguments.to_text())
            })
        };
        let mut at = 0;
        while let Some(part) = parts.get(at) {
            let key = part.call().map(key_of);
            let known = key.and_then(|key| {
                self.signature_cache
                    .get(key)
                    .filter(|_| restored.insert(key))
            });
            let before = parts.len();
            if let Some(CacheEntry::Thoughts(thoughts)) = known {
                put_back(&thoughts, at, parts);
            }
            at += 1 + parts.len() - before;
        }
    }

    /// A random id names one call, so it is found even after a client has edited its history. An id
    /// such as `call_0` recurs in every conversation, and needs all that tells them apart.
    fn key_of(&self, id: &Text<'_>, history: u64, arguments: impl FnOnce() -> u64) -> u64 {
        let context = if is_random(id.raw()) {
            0
        } else {
            history ^ arguments()
        };
        xxh3_64_with_seed(id.raw().as_bytes(), self.scope ^ context)
    }
}

fn is_random(id: &str) -> bool {
    let tail = id.rsplit(['_', '-']).next().unwrap_or_default();
    let letters = tail
        .bytes()
        .fold(0_u128, |seen, byte| seen | 1 << (byte % 128));
    tail.len() >= 16 && letters.count_ones() >= 8
}

/// Adds a user's message to the hash of those before it. Clients edit the system prompt and the
/// model's own words between turns, so only what users and tools say counts.
fn history_hash(before: u64, parts: &[Part<'_>]) -> u64 {
    parts.iter().fold(before, |hash, part| {
        let text = match &part.content {
            Content::Result(result) => return history_hash(hash, &result.parts),
            Content::Text(text) => text,
            Content::Media(media) => match &media.source {
                MediaSource::Url(text) | MediaSource::Inline { base64: text, .. } => text,
            },
            Content::Reasoning(_) | Content::Call(_) => return hash,
        };
        xxh3_64_with_seed(text.raw().as_bytes(), hash)
    })
}

/// A hash of a piece of a call's arguments. The sum over all pieces doesn't depend on where they were
/// cut, or on the spacing and the order of fields with which a client writes the arguments again.
pub(super) fn arguments_sum(piece: &Text<'_>) -> u64 {
    let letters = piece.chars().filter(|letter| letter.is_alphanumeric());
    letters
        .map(|letter| xxh3_64(&u32::from(letter).to_le_bytes()))
        .fold(0, u64::wrapping_add)
}

/// A signature that belongs on the call goes just before it. Other reasoning opens the turn, in
/// place of the unsigned text that the client kept.
fn put_back(thoughts: &[Reasoning<'static>], call: usize, parts: &mut Vec<Part<'_>>) {
    let is_attached = |thought: &&Reasoning<'_>| {
        thought
            .signature
            .as_ref()
            .is_some_and(|signature| signature.kind == SignatureKind::Attached)
    };
    let as_part = |thought: &Reasoning<'static>| Part::from(Content::Reasoning(thought.clone()));
    let opening = parts
        .iter()
        .take_while(|part| part.reasoning().is_some())
        .count();
    for part in &mut parts[..opening] {
        if let Content::Reasoning(Reasoning {
            text,
            signature: None,
        }) = &mut part.content
        {
            *text = Text::EMPTY;
        }
    }
    parts.splice(call..call, thoughts.iter().filter(is_attached).map(as_part));
    parts.splice(
        opening..opening,
        thoughts
            .iter()
            .filter(|thought| !is_attached(thought))
            .map(as_part),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_forgotten_first() {
        let signature_cache = SignatureCache::default();
        let issuer = Issuer::new("a", 1);
        for state in ["first", "second", "third"] {
            signature_cache.put(
                fingerprint(&Text::plain(state)),
                CacheEntry::Issuer(issuer),
                GENERATION_BYTES,
            );
        }
        let known =
            ["first", "second", "third"].map(|state| signature_cache.issuer(&Text::plain(state)));
        assert_eq!(known, [None, Some(issuer), Some(issuer)]);
    }
}
