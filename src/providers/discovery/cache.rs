//! The last good lists, on disk, so that a restart knows the models before it has asked.

use std::path::PathBuf;
use std::{fs, io, process};

use xxhash_rust::xxh3::xxh3_64;

use crate::config::{CatalogSource, Config};

/// One list's file. It is named after where the list comes from, so a new address starts afresh.
pub struct ListCache(PathBuf);

impl ListCache {
    pub fn of(source: &str, config: &Config) -> Self {
        let name = format!("{:016x}.json", xxh3_64(source.as_bytes()));
        Self(config.server.data_dir.join("models").join(name))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        fs::read(&self.0).ok()
    }

    /// A failure only costs the next start its head start.
    pub fn write(&self, bytes: &[u8]) {
        if let Err(error) = self.replace(bytes) {
            tracing::info!(%error, file = %self.0.display(), "a list of models can't be cached");
        }
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.parent().map_or(Ok(()), fs::create_dir_all)?;
        let draft = self.0.with_extension(process::id().to_string());
        fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &self.0))
    }
}

/// What the disk has of a source: its file, or its last download.
pub fn read_saved(source: &CatalogSource, config: &Config) -> Option<Vec<u8>> {
    match source {
        CatalogSource::File(path) => fs::read(path).ok(),
        CatalogSource::Url(_) => ListCache::of(&source.to_string(), config).read(),
    }
}
