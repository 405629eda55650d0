//! `keyweir init`: a config file that says what the environment said.

use std::fs::File;
use std::io::{ErrorKind, Write};

use super::{CommandResult, say, warn};
use crate::config::{ConfigError, DEFAULT_FILE, Source};

const EXAMPLE: &str = include_str!("../../conf/keyweir.example.toml");

pub fn init(source: Source) -> CommandResult {
    let name = source.file.clone().unwrap_or(DEFAULT_FILE.into());
    let path = source.dir.join(&name);
    let shown = name.display();
    let (text, warnings, origin) = match source.describe_environment() {
        Ok((text, warnings)) => (text, warnings, "from the environment"),
        Err(ConfigError::NothingConfigured { unused }) => {
            let origin = "from an example, as no provider's key is set";
            (EXAMPLE.to_owned(), unused, origin)
        }
        Err(error) => return Err(error.into()),
    };
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            format!("{shown} exists, and is left as it is; name another file with --config")
        }
        _ => format!("{shown} can't be written: {error}"),
    })?;
    warnings.iter().for_each(warn);
    if path.parent() != Some(&source.dir) {
        warn(format_args!("{shown} reads the .env in its own folder"));
    }
    say(format_args!(
        "Wrote {shown} {origin}. After a change, run `keyweir check`."
    ));
    Ok(())
}
