//! Patterns for the names of models.

use std::cmp::Reverse;
use std::sync::Arc;

/// A name in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(from = "String")]
pub struct Glob(pub Arc<str>);

impl From<String> for Glob {
    fn from(text: String) -> Self {
        Self(text.trim().into())
    }
}

impl Glob {
    pub fn is_exact(&self) -> bool {
        !self.0.contains('*')
    }

    /// Sorts exact names first, as they were written, then globs from the one with the most fixed text.
    pub(super) fn rank(&self) -> (bool, Reverse<usize>, usize) {
        let stars = self.0.matches('*').count();
        (
            stars > 0,
            Reverse(if stars == 0 { 0 } else { self.0.len() - stars }),
            stars,
        )
    }

    /// The model that a route's `target` means for a `name` that this pattern matches. In the
    /// target, `*` is the whole name, and `{*}` is the name without the pattern's fixed ends.
    pub fn fill(&self, target: &str, name: &str) -> String {
        let head = self.0.split('*').next().unwrap_or_default();
        let tail = self.0.rsplit('*').next().unwrap_or_default();
        let inner = name.strip_prefix(head).and_then(|it| it.strip_suffix(tail));
        let pieces: Vec<_> = target
            .split("{*}")
            .map(|it| it.replace('*', name))
            .collect();
        pieces.join(inner.unwrap_or(name))
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((head, rest)) = self.0.split_once('*') else {
            return *self.0 == *name;
        };
        let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
        let inner = name
            .strip_prefix(head)
            .and_then(|name| name.strip_suffix(tail));
        inner
            .and_then(|inner| {
                middle
                    .split('*')
                    .try_fold(inner, |left, piece| Some(left.split_once(piece)?.1))
            })
            .is_some()
    }
}
