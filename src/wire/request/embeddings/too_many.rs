//! Reads a refusal that says that one call had too much to embed.

use crate::wire::{Diagnosis, Repair, Rule};

/// What providers say of a list that is too long, or that has too many tokens in all.
const CUES: [&str; 13] = [
    "batch",
    "too many inputs",
    "too many tokens",
    "number of texts",
    "number of inputs",
    "maxitems",
    "maximum item count",
    "array length",
    "array too long",
    "instance(s)",
    "per request",
    "per call",
    "input token count",
];
/// What only says that something is limited. It counts beside a word for the list's items.
const BOUNDS: [&str; 5] = ["at most", "maximum", "more than", "exceed", "up to"];
const ITEMS: [&str; 4] = ["inputs", "items", "texts", "elements"];
/// A number beside one of these depends on the request, and is no count of inputs.
const OTHER_UNITS: [&str; 5] = ["token", "byte", "character", " mb", " mib"];

/// The repair for a call of `sent` inputs that drew this `message`, if a shorter list may help.
///
/// A count that the provider states holds for every request. Otherwise the list is halved, for this
/// request only.
pub fn too_many_inputs(message: &str, sent: usize) -> Option<Diagnosis> {
    let message = message.to_lowercase();
    let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
    if sent < 2 || !(says(&CUES) || (says(&BOUNDS) && says(&ITEMS))) {
        return None;
    }
    // The digits in a model's name or in an index are no count.
    let words = message.split(|it: char| it.is_whitespace() || ":=".contains(it));
    let numbers = words.filter_map(|word| word.trim_matches(['.', ',', '(', ')']).parse().ok());
    let mut below: Vec<usize> = numbers.filter(|it| (1..sent).contains(it)).collect();
    below.dedup();
    let stated = match below[..] {
        [only] if !says(&OTHER_UNITS) => Some(only),
        _ => None,
    };
    let rule = Rule {
        max_inputs: Some(stated.unwrap_or(sent / 2)),
        ..Rule::default()
    };
    Some(Diagnosis::Repair(vec![Repair {
        rule,
        is_general: stated.is_some(),
    }]))
}
