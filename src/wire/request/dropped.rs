//! The fields of a request that didn't reach the provider.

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

    /// The names, separated by commas. `None` if nothing was dropped.
    pub fn list(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(", "))
    }
}
