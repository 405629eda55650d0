//! The fields of a request that didn't reach the provider, or not as the client wrote them.

use super::essential::is_essential;
use crate::wire::json::Json;
use crate::wire::neutral::Thinking;
use crate::wire::quirks::Effort;

const MAX_NAMES: usize = 32;

#[derive(Debug, Default)]
pub struct FieldChanges {
    /// The fields that were left out, each named once, in a form that is safe in a header.
    dropped: Vec<String>,
    /// The fields that were changed, in the same form.
    adjusted: Vec<String>,
    /// The first field that was dropped although it is no hint. The request is refused for it.
    pub(super) essential: Option<String>,
}

impl FieldChanges {
    pub fn note_dropped(&mut self, name: &str) {
        insert(&mut self.dropped, name);
    }

    /// Notes that keyweir does what a dropped field asks for, so that nothing is lost.
    pub fn note_emulated(&mut self, name: &str) {
        self.dropped.retain(|dropped| dropped != name);
    }

    /// Notes a field that was changed to suit the model.
    pub fn note_adjusted(&mut self, name: &str) {
        insert(&mut self.adjusted, name);
    }

    /// Notes that the model is asked for `sent`, if the client `asked` for another level.
    pub fn note_effort(&mut self, asked: Option<Thinking>, sent: Effort) {
        if matches!(asked, Some(Thinking::Effort(level)) if level != sent) {
            self.note_adjusted("effort");
        }
    }

    pub fn note_dropped_if(&mut self, name: &str, was_given: bool) {
        if was_given {
            self.note_dropped(name);
        }
    }

    /// Drops a field that the neutral model has no place for.
    pub fn drop_unknown(&mut self, path: &str, value: Json<'_>) {
        if self.essential.is_none() && is_essential(path, value) {
            self.essential = Some(path.to_owned());
        }
        self.note_dropped(path);
    }

    /// Drops each field of the object at `path` that says something and is not among the `read` ones.
    pub fn drop_unread(&mut self, path: &str, object: Json<'_>, read: &[&str]) {
        for (name, value) in object.fields() {
            if !read.contains(&&*name) && !value.is_empty() {
                self.drop_unknown(&format!("{path}.{name}"), value);
            }
        }
    }

    /// The names of the dropped fields, separated by commas. `None` if nothing was dropped.
    pub fn dropped(&self) -> Option<String> {
        (!self.dropped.is_empty()).then(|| self.dropped.join(", "))
    }

    /// The names of the changed fields, separated by commas. `None` if nothing was changed.
    pub fn adjusted(&self) -> Option<String> {
        (!self.adjusted.is_empty()).then(|| self.adjusted.join(", "))
    }
}

fn insert(names: &mut Vec<String>, name: &str) {
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || "_-.".contains(c) {
            c
        } else {
            '_'
        }
    };
    let name: String = super::read::shown(name).chars().map(safe).collect();
    if names.len() < MAX_NAMES && !names.contains(&name) {
        names.push(name);
    }
}
