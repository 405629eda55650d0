//! Lines for a POSIX shell, or for an editor's settings.

use std::fmt::Display;

#[derive(Debug, Default)]
pub struct Script {
    pub lines: Vec<String>,
    /// For the user, not for the shell.
    pub notes: Vec<String>,
}

impl Script {
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.set_word(name, &quoted(&value.to_string()));
    }

    /// Sets a variable to shell code, which is not quoted.
    pub fn set_word(&mut self, name: &str, word: &str) {
        self.lines.push(format!("export {name}={word}"));
    }

    /// Without a value, clears what an earlier run may have left for another model.
    pub fn set_or_clear(&mut self, name: &str, value: Option<impl Display>) {
        match value {
            Some(value) => self.set(name, value),
            None => self.lines.push(format!("unset {name}")),
        }
    }

    /// Makes `command` start with an `option` for each of the values, for a client that has no
    /// variables for them.
    pub fn wrap(&mut self, command: &str, option: &str, values: &[String]) {
        self.lines
            .extend([format!("{command}() {{"), format!("  command {command} \\")]);
        self.lines.extend(
            values
                .iter()
                .map(|value| format!("    {option} {} \\", quoted(value))),
        );
        self.lines.extend([r#"    "$@""#.into(), "}".into()]);
    }

    /// Adds text that is to be pasted, and isn't for a shell.
    pub fn paste(&mut self, text: impl Display) {
        self.lines.push(text.to_string());
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:".contains(c);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
