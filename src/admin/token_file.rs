//! The admin token that keyweir makes when the config sets none.
//!
//! It is read afresh for each use, so deleting the file replaces the token.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ring::rand::{SystemRandom, generate};

use crate::config::read_text;
use crate::store::create_private;

const NAME: &str = "admin-token";
/// As for a token in the config.
const SHORTEST: usize = 16;

pub struct TokenFile(PathBuf);

impl TokenFile {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join(NAME))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn read(&self) -> io::Result<String> {
        let text = read_text(&self.0)?;
        let token = text.trim();
        if token.len() < SHORTEST {
            let problem = format!("it has under {SHORTEST} characters; delete it to get a new one");
            return Err(io::Error::other(problem));
        }
        Ok(token.to_owned())
    }

    /// Differs once the file has been written or replaced, even with what it held before.
    pub fn revision(&self) -> io::Result<String> {
        let file = self.0.metadata()?;
        Ok(format!(
            "{} {}.{}",
            file.ino(),
            file.ctime(),
            file.ctime_nsec()
        ))
    }

    pub fn read_or_create(&self) -> io::Result<String> {
        match self.read() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let random = generate::<[u8; 24]>(&SystemRandom::new());
                let random = random.map_err(|_| io::Error::other("there are no random bytes"))?;
                create_private(&self.0, &hex::encode(random.expose()))?;
                self.read()
            }
            read => read,
        }
    }
}
