//! What one load draws on besides the settings themselves: variables, and files of secrets.

use std::collections::{BTreeMap, HashMap};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::error::{Checked, ConfigError, Place, Problem, closest, is_word, refuse, shown};
use super::{Inputs, dotenv};

/// Environment variables by name.
pub type Env = HashMap<String, String>;

/// No variable here is blank.
pub(super) type Variables = BTreeMap<String, Variable>;

pub const CLIENT_KEY: &str = "PROXY_API_KEY";
pub const ADMIN_TOKEN: &str = "KEYWEIR_ADMIN_TOKEN";

/// A private key in base64 is longer.
const LONGEST_PATH: usize = 150;
const MAX_FURTHER_DOTENVS: usize = 100;
/// A `*.env` file with one of these words in its name holds placeholders.
const TEMPLATES: [&str; 3] = ["example", "sample", "template"];

pub(super) struct Context<'a> {
    /// What relative paths start from.
    dir: PathBuf,
    variables: Variables,
    further: FurtherDotenvs,
    inputs: &'a mut Inputs,
    pub warnings: Vec<String>,
    pub skip_secrets: bool,
}

/// The other `*.env` files beside `.env`. A config file gets from them only what it names.
#[derive(Default)]
struct FurtherDotenvs {
    variables: Variables,
    /// Which were read, and which couldn't be.
    notices: Vec<String>,
}

pub(super) struct Variable {
    pub value: String,
    pub place: Place,
    /// `.env` has it, though the process may have it too.
    pub in_dotenv: bool,
}

/// Where a secret is, as a setting says it.
pub(super) enum Reference<'a> {
    Variable(&'a str),
    File(&'a str),
    Text(&'a str),
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Self {
        match text
            .split_once(':')
            .map(|(scheme, rest)| (scheme.trim(), rest.trim()))
        {
            Some((scheme, name)) if scheme.eq_ignore_ascii_case("env") => Self::Variable(name),
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => Self::File(path),
            _ => Self::Text(text.trim()),
        }
    }
}

impl<'a> Context<'a> {
    pub fn new(dir: &Path, env: &Env, inputs: &'a mut Inputs) -> Self {
        let variables = env.iter().filter_map(|(name, value)| {
            Some((
                name.clone(),
                Variable::new(value, Place::Named(name.clone()))?,
            ))
        });
        let dir = dir.to_owned();
        let variables = variables.collect();
        Self {
            dir,
            variables,
            further: FurtherDotenvs::default(),
            inputs,
            warnings: Vec::new(),
            skip_secrets: false,
        }
    }

    /// Adds the variables of `.env`. The process's own take precedence.
    pub fn read_dotenv(&mut self) -> Result<(), ConfigError> {
        let Some(variables) = self.dotenv(&self.dir.join(".env"))? else {
            return Ok(());
        };
        add_missing(&mut self.variables, variables);
        for name in further_dotenvs(&self.dir) {
            // Such a file may be another program's, so a fault in it stops nothing.
            let notice = match self.dotenv(&self.dir.join(&name)) {
                Ok(variables) => {
                    add_missing(&mut self.further.variables, variables.unwrap_or_default());
                    format!("{name} is read too, after .env; to leave it out, rename it")
                }
                Err(error) => format!("{error}; this file is left out"),
            };
            self.further.notices.push(notice);
        }
        Ok(())
    }

    /// Lets the other `*.env` files count as `.env` does. Returns what a user should know of that.
    pub fn adopt_further_dotenvs(&mut self) -> Vec<String> {
        let further = std::mem::take(&mut self.further);
        add_missing(&mut self.variables, further.variables);
        further.notices
    }

    /// `None` if there is no such file.
    fn dotenv(&mut self, file: &Path) -> Result<Option<Variables>, ConfigError> {
        let text = match self.inputs.read(file) {
            Ok(text) => text,
            // A Python virtual environment is often a folder of this name.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::IsADirectory) => {
                return Ok(None);
            }
            Err(error) => {
                return Err(Place::File(file.to_owned()).error(format!("can't be read: {error}")));
            }
        };
        let at = |line| Place::Line {
            file: file.to_owned(),
            line,
            column: 1,
        };
        let entries = dotenv::parse(&text).map_err(|bad| at(bad.line).error(bad.message))?;
        // As in a shell, the last line for a name counts.
        let last: BTreeMap<_, _> = entries.iter().map(|entry| (&entry.name, entry)).collect();
        let set = last.into_iter().filter_map(|(name, entry)| {
            Some((name.clone(), Variable::new(&entry.value, at(entry.line))?))
        });
        Ok(Some(set.collect()))
    }

    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// `env:NAME`, if that variable is set.
    pub fn reference_to(&self, name: &str) -> Option<String> {
        self.variables
            .contains_key(name)
            .then(|| format!("env:{name}"))
    }

    pub fn path(&self, text: &str) -> PathBuf {
        let home = self
            .variables
            .get("HOME")
            .map(|home| Path::new(&home.value));
        match text.strip_prefix("~/").zip(home) {
            Some((rest, home)) => home.join(rest),
            None => self.dir.join(text),
        }
    }

    /// The text that `env:NAME`, `file:PATH` or the text itself stands for.
    pub fn value(&mut self, setting: &str) -> Checked<String> {
        match Reference::parse(setting) {
            Reference::Variable(name) => self.variable(name),
            Reference::File(path) => self.file(path),
            Reference::Text(text) => match self.foreign_reference(text) {
                Some(name) => refuse(format!("to read a variable, write \"env:{}\"", shown(name))),
                None => Ok(text.to_owned()),
            },
        }
    }

    /// A [`Self::value`] for reaching a provider. A command that reaches none gets `unread` in
    /// place of an error.
    pub fn value_or(&mut self, setting: &str, unread: &str) -> Checked<String> {
        match self.value(setting) {
            Err(_) if self.skip_secrets => Ok(unread.to_owned()),
            value => value,
        }
    }

    /// The content of a file that a setting names, with or without `file:`. A variable may hold
    /// either the file's name or its content.
    pub fn document(&mut self, setting: &str) -> Checked<String> {
        let text = match Reference::parse(setting) {
            Reference::File(path) => path.to_owned(),
            _ => self.value(setting)?,
        };
        if text.starts_with('{') || text.contains("-----BEGIN") {
            return Ok(text);
        }
        // What was taken for a file's name may be a key that has lost its first line.
        self.file(&text).or_else(|problem| match Reference::parse(setting) {
            Reference::Variable(name) => refuse(format!(
                "the variable {} holds neither PEM, JSON nor the name of a file that can be read",
                shown(name)
            )),
            _ if text.len() > LONGEST_PATH => refuse("expected PEM, JSON or a file's name"),
            _ => Err(problem),
        })
    }

    /// A [`Self::value`] that can be sent as a credential.
    pub fn secret(&mut self, setting: &str) -> Checked<String> {
        if self.skip_secrets {
            return Ok(setting.to_owned());
        }
        sendable(&self.value(setting)?)
    }

    /// A [`Self::secret`], or several from a variable whose name ends in `_KEYS`.
    pub fn secrets(&mut self, setting: &str) -> Checked<Vec<String>> {
        let is_list = matches!(
            Reference::parse(setting),
            Reference::Variable(name) if name.to_uppercase().ends_with("_KEYS")
        );
        if !is_list {
            return Ok(vec![self.secret(setting)?]);
        }
        let list = self.value(setting)?;
        let items = list.trim_matches(['[', ']']).split([',', ';', '\n']);
        // A list of quoted items has lost its outermost quotes already.
        let items = items.map(|item| item.trim().trim_matches(['"', '\'']));
        match items.filter(|item| !item.is_empty()).collect::<Vec<_>>() {
            items if items.is_empty() => refuse("the list has no key"),
            items => items.into_iter().map(sendable).collect(),
        }
    }

    fn variable(&self, name: &str) -> Checked<String> {
        if let Some(variable) = self
            .variables
            .get(name)
            .or(self.further.variables.get(name))
        {
            return Ok(variable.value.clone());
        }
        let known: Vec<&str> = self.variables.keys().map(String::as_str).collect();
        let hint = closest(name, &known).map(|other| format!(" ({} is set)", shown(other)));
        refuse(format!(
            "the variable {} is not set, or is empty{}; set it in the environment or in {}",
            shown(name),
            hint.unwrap_or_default(),
            self.dir.join(".env").display(),
        ))
    }

    fn file(&mut self, name: &str) -> Checked<String> {
        let path = self.path(name);
        let text = self.inputs.read(&path).map_err(|error| {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let path = path.with_file_name(shown(&file));
            Problem::new(format!("{} can't be read: {error}", path.display()))
        })?;
        match unquoted(&text) {
            "" => refuse(format!("{} is empty; put the secret in it", path.display())),
            secret => Ok(secret.to_owned()),
        }
    }

    /// The variable that `text` names in another tool's way, which must not be sent as a key.
    fn foreign_reference<'t>(&self, text: &'t str) -> Option<&'t str> {
        let braced = text
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'));
        let bare = text
            .strip_prefix('$')
            .filter(|name| self.variables.contains_key(*name));
        let name = braced.or(bare).or(text.strip_prefix("os.environ/"));
        name.filter(|name| name.chars().all(is_word))
    }
}

impl Variable {
    fn new(value: &str, place: Place) -> Option<Self> {
        let value = unquoted(value);
        (!value.is_empty()).then(|| Self {
            value: value.to_owned(),
            place,
            in_dotenv: false,
        })
    }
}

fn sendable(value: &str) -> Checked<String> {
    let secret = value.strip_prefix("Bearer ").unwrap_or(value).trim();
    if secret.is_empty() {
        refuse(r#"the secret is empty; write "env:NAME", "file:PATH" or the key itself"#)
    } else if secret.contains('\n') {
        refuse("the secret has several lines; give each key an entry of its own")
    } else if !secret.chars().all(|c| c == ' ' || c.is_ascii_graphic()) {
        refuse("the secret has an invisible or non-ASCII character; copy it again")
    } else {
        Ok(secret.to_owned())
    }
}

fn add_missing(variables: &mut Variables, from_file: Variables) {
    for (name, variable) in from_file {
        variables.entry(name).or_insert(variable).in_dotenv = true;
    }
}

/// The names of the `*.env` files in `dir`, in order.
fn further_dotenvs(dir: &Path) -> Vec<String> {
    let entries = dir.join(".").read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.ends_with(".env") && !name.starts_with('.'))
        .filter(|name| !TEMPLATES.iter().any(|word| name.contains(word)))
        .filter(|name| dir.join(name).is_file())
        .collect();
    names.sort();
    names.truncate(MAX_FURTHER_DOTENVS);
    names
}

/// Docker's `--env-file` and Windows' `echo` keep the quotes that people put around a value.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text).trim()
}
