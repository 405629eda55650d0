//! What a known caller says of its request: how urgent it is, and the names that spend is grouped by.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::clients::Caller;
use crate::config::Class;
use crate::wire::{Fault, FaultKind};

pub const CLASS: HeaderName = HeaderName::from_static("x-keyweir-class");
const PURPOSE: HeaderName = HeaderName::from_static("x-keyweir-purpose");
const TAGS: HeaderName = HeaderName::from_static("x-keyweir-tags");
/// In characters.
const LONGEST_LABEL: usize = 128;
/// In characters.
const LONGEST_TAG: usize = 64;
const MOST_TAGS: usize = 16;

#[derive(Default)]
pub struct Labels {
    pub team: Option<Arc<str>>,
    pub purpose: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub tags: Vec<Arc<str>>,
}

impl Labels {
    pub fn read(caller: &Caller, headers: &HeaderMap) -> Self {
        let purpose = headers.get(PURPOSE);
        Self {
            team: caller.team(),
            purpose: purpose.and_then(|value| label(value.as_bytes(), LONGEST_LABEL)),
            user: None,
            tags: read_tags(headers),
        }
    }

    pub fn name_user(&mut self, user: Option<&str>) {
        self.user = user.and_then(|user| label(user.as_bytes(), LONGEST_LABEL));
    }
}

/// The caller's own class, or a lower one that the request asks for.
pub fn read_class(caller: &Caller, headers: &HeaderMap) -> Result<Class, Fault> {
    let Some(value) = headers.get(CLASS).filter(|value| !value.is_empty()) else {
        return Ok(caller.class());
    };
    let asked = value.to_str().ok().and_then(Class::named).ok_or_else(|| {
        let message = format!("the header {CLASS} must be interactive, normal or batch");
        Fault::new(FaultKind::Invalid, message)
    })?;
    Ok(asked.min(caller.class()))
}

fn read_tags(headers: &HeaderMap) -> Vec<Arc<str>> {
    let lists = headers.get_all(TAGS).into_iter();
    let items = lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    let mut tags = Vec::new();
    for tag in items.filter_map(|item| label(item, LONGEST_TAG)) {
        if tags.len() < MOST_TAGS && !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags.sort();
    tags
}

/// One line of at most `longest` characters. `None` if it is blank.
fn label(bytes: &[u8], longest: usize) -> Option<Arc<str>> {
    let text = String::from_utf8_lossy(bytes);
    let shown = text
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    let label: String = shown.take(longest).collect();
    (!label.is_empty()).then(|| label.into())
}
