//! The fields of a request that didn't reach the provider.

use crate::wire::json::Json;

const MAX_NAMES: usize = 32;

/// Names that are safe in a header, each once.
#[derive(Debug, Default)]
pub struct Dropped(Vec<String>);

impl Dropped {
    pub fn add(&mut self, name: &str) {
        let safe = |c: char| if c.is_ascii_alphanumeric() || "_-.".contains(c) { c } else { '_' };
        let name: String = super::read::shown(name).chars().map(safe).collect();
        if self.0.len() < MAX_NAMES && !self.0.contains(&name) {
            self.0.push(name);
        }
    }

    pub fn add_if(&mut self, name: &str, was_given: bool) {
        if was_given {
            self.add(name);
        }
    }

    /// Adds each field of the object at `path` that says something and is not among the `read` ones.
    pub fn add_unread(&mut self, path: &str, object: Json<'_>, read: &[&str]) {
        for (name, value) in object.fields() {
            if !read.contains(&&*name) && !value.is_empty() {
                self.add(&format!("{path}.{name}"));
            }
        }
    }

    /// The names, separated by commas. `None` if nothing was dropped.
    pub fn list(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(", "))
    }
}
