//! The files of one `keyweir batch run`, which let a later run go on where it stopped.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::batches::{InputReader, MAX_FILE_BYTES};
use crate::server::CommandResult;

pub struct Job {
    input: PathBuf,
    pub output: PathBuf,
    pub errors: PathBuf,
    /// Has the checkpoint, until every line is answered.
    checkpoint_file: PathBuf,
    checkpoint: Checkpoint,
}

#[derive(Default, Serialize, Deserialize)]
struct Checkpoint {
    input_sha256: String,
    /// The upload whose batch is under way.
    file_id: Option<String>,
    /// How much of the output is from earlier batches.
    output_bytes: u64,
}

#[derive(Deserialize)]
struct Answered {
    custom_id: String,
}

impl Job {
    pub fn open(input: PathBuf, output: Option<PathBuf>) -> CommandResult<Self> {
        let input_sha256 = sha256(&input).map_err(|error| about(&input, error))?;
        let output = output.unwrap_or_else(|| input.with_extension("results.jsonl"));
        let checkpoint_file = output.with_added_extension("resume");
        let saved = match fs::read(&checkpoint_file) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            saved => {
                let saved = saved.and_then(|it| Ok(serde_json::from_slice::<Checkpoint>(&it)?));
                Some(saved.map_err(|error| about(&checkpoint_file, error))?)
            }
        };
        let output_bytes = fs::metadata(&output).ok().map(|file| file.len());
        let checkpoint = match saved {
            None if output_bytes.is_some() => {
                let advice = "exists already; remove it, or give another --output";
                return Err(format!("{} {advice}", output.display()).into());
            }
            None => Checkpoint {
                input_sha256,
                ..Checkpoint::default()
            },
            Some(saved)
                if saved.input_sha256 == input_sha256
                    && saved.output_bytes <= output_bytes.unwrap_or(0) =>
            {
                saved
            }
            Some(_) => {
                let [input, output] = [&input, &output].map(|path| path.display());
                let message = format!(
                    "{input} or {output} has changed since the last run; to start anew, give \
                     another --output"
                );
                return Err(message.into());
            }
        };
        let job = Self {
            errors: output.with_extension("errors.jsonl"),
            input,
            output,
            checkpoint_file,
            checkpoint,
        };
        // Before anything is spent, this shows that the results can be saved.
        job.save()?;
        Ok(job)
    }

    pub fn file_id(&self) -> Option<&str> {
        self.checkpoint.file_id.as_deref()
    }

    pub fn set_file_id(&mut self, id: Option<&str>) -> CommandResult {
        self.checkpoint.file_id = id.map(Into::into);
        self.save()
    }

    /// The `url` of the first line that has one.
    pub fn endpoint(&self) -> io::Result<Option<String>> {
        let mut input = self.read_input()?;
        while let Some(line) = input.next_line()? {
            if let Ok(request) = line.request() {
                return Ok(Some(request.url));
            }
        }
        Ok(None)
    }

    /// The input, with a blank line for each that is answered, so that all keep their numbers.
    pub fn unanswered(&self) -> io::Result<impl Iterator<Item = io::Result<Bytes>> + use<>> {
        let answered = self.answered()?;
        let mut input = self.read_input()?;
        let mut last_number = 0;
        let mut next = move || {
            while let Some(line) = input.next_line()? {
                if !line
                    .request()
                    .is_ok_and(|it| answered.contains(&it.custom_id))
                {
                    let blanks = b"\n".repeat((line.number - last_number - 1) as usize);
                    last_number = line.number;
                    return Ok(Some([&blanks, line.text(), b"\n"].concat().into()));
                }
            }
            Ok(None)
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    /// Opens the output for a batch's results, without any part of them that an earlier try left.
    pub fn continue_output(&self) -> io::Result<File> {
        let mut options = File::options();
        let mut file = options
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.output)?;
        file.set_len(self.checkpoint.output_bytes)?;
        file.seek(SeekFrom::End(0))?;
        Ok(file)
    }

    /// Notes that a batch's results are all in `output`.
    pub fn note_results(&mut self, output: &File) -> CommandResult {
        output.sync_all()?;
        self.checkpoint.output_bytes = output.metadata()?.len();
        self.set_file_id(None)
    }

    /// Whether a later run has anything to go on from.
    pub fn has_progress(&self) -> bool {
        self.file_id().is_some() || self.output.exists()
    }

    pub fn remove_checkpoint(&self) -> io::Result<()> {
        fs::remove_file(&self.checkpoint_file)
    }

    fn answered(&self) -> io::Result<HashSet<String>> {
        if self.checkpoint.output_bytes == 0 {
            return Ok(HashSet::new());
        }
        let earlier = File::open(&self.output)?.take(self.checkpoint.output_bytes);
        let custom_id =
            |line: io::Result<String>| Ok(serde_json::from_str::<Answered>(&line?)?.custom_id);
        BufReader::new(earlier).lines().map(custom_id).collect()
    }

    fn read_input(&self) -> io::Result<InputReader<File>> {
        Ok(InputReader::new(File::open(&self.input)?, MAX_FILE_BYTES))
    }

    fn save(&self) -> CommandResult {
        let draft = self.checkpoint_file.with_added_extension("draft");
        let saved = fs::write(&draft, serde_json::to_vec(&self.checkpoint)?)
            .and_then(|()| fs::rename(&draft, &self.checkpoint_file));
        Ok(saved.map_err(|error| about(&self.checkpoint_file, error))?)
    }
}

/// Fails for what can't be a batch's input.
fn sha256(path: &Path) -> io::Result<String> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other(
            "it must be a regular file, as it is read more than once",
        ));
    }
    if metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over {} MB; split it",
            MAX_FILE_BYTES >> 20
        )));
    }
    let mut file = BufReader::new(File::open(path)?);
    let mut hasher = Sha256::new();
    while let piece @ [_, ..] = file.fill_buf()? {
        hasher.update(piece);
        let length = piece.len();
        file.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

fn about(path: &Path, error: io::Error) -> String {
    format!("{}: {error}", path.display())
}
