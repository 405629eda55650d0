//! A batch's output file and error file. Each result's id has the number of its line, so the two
//! files are also the only account of which lines are done: nothing else could disagree with them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::id;
use super::line::LineReply;
use super::record::{BatchError, BatchUsage};

pub struct Results {
    /// What each result's id starts with.
    id_prefix: String,
    pub output: ResultFile,
    pub errors: ResultFile,
    /// The numbers of the lines that have a result.
    done: HashSet<u64>,
    pub usage: BatchUsage,
}

pub struct ResultFile {
    file: File,
    /// Of the results that have been written whole.
    pub bytes: u64,
    pub count: u64,
    unwritten: Vec<u8>,
    unwritten_count: u64,
}

/// As much of a stored result as a restart needs.
#[derive(Deserialize)]
struct Stored<'l> {
    id: &'l str,
    #[serde(borrow)]
    response: Option<StoredResponse<'l>>,
}

#[derive(Deserialize)]
struct StoredResponse<'l> {
    #[serde(borrow)]
    body: &'l RawValue,
}

#[derive(Deserialize)]
struct WithUsage {
    usage: Value,
}

impl Results {
    /// Goes on from what the files hold. The part of a result that a crash left is cut off.
    pub fn resume(batch_id: &str, output: File, errors: File) -> io::Result<Self> {
        let id_prefix = format!("batch_req_{}_", batch_id.trim_start_matches(id::BATCH));
        let mut done = HashSet::new();
        let mut usage = BatchUsage::default();
        let mut take = |text: &[u8]| {
            let stored: Stored<'_> = serde_json::from_slice(text).ok()?;
            let number = stored.id.strip_prefix(&id_prefix)?.parse().ok()?;
            if let Some(response) = stored.response {
                add_usage(&mut usage, response.body.get());
            }
            done.insert(number);
            Some(())
        };
        Ok(Self {
            output: ResultFile::resume(output, &mut take)?,
            errors: ResultFile::resume(errors, &mut take)?,
            id_prefix,
            done,
            usage,
        })
    }

    pub fn has(&self, number: u64) -> bool {
        self.done.contains(&number)
    }

    pub fn add_reply(&mut self, number: u64, custom_id: &str, reply: &LineReply) {
        let body = one_line(&reply.body);
        add_usage(&mut self.usage, &body);
        let (status, request_id) = (reply.status, json!(reply.request_id));
        let outcome = format!(
            r#""response":{{"status_code":{status},"request_id":{request_id},"body":{body}}},"error":null"#
        );
        self.add(number, custom_id, &outcome, status == 200);
    }

    /// The result of a line that got no reply.
    pub fn add_error(&mut self, number: u64, custom_id: &str, error: &BatchError) {
        let error = json!({ "code": error.code, "message": error.message });
        let outcome = format!(r#""response":null,"error":{error}"#);
        self.add(number, custom_id, &outcome, false);
    }

    fn add(&mut self, number: u64, custom_id: &str, outcome: &str, is_success: bool) {
        if !self.done.insert(number) {
            return;
        }
        let (prefix, custom_id) = (&self.id_prefix, json!(custom_id));
        let line = format!("{{\"id\":\"{prefix}{number}\",\"custom_id\":{custom_id},{outcome}}}\n");
        let file = if is_success {
            &mut self.output
        } else {
            &mut self.errors
        };
        file.unwritten.extend_from_slice(line.as_bytes());
        file.unwritten_count += 1;
    }

    /// After an error, the results are still here for the next try.
    pub fn write(&mut self) -> io::Result<()> {
        self.output.write().and(self.errors.write())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.output.file.sync_data()?;
        self.errors.file.sync_data()
    }

    pub fn bytes(&self) -> u64 {
        self.output.bytes + self.errors.bytes
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.output.unwritten.len() + self.errors.unwritten.len()
    }
}

impl ResultFile {
    /// Keeps the lines up to the first that `take` can't read.
    fn resume(file: File, take: &mut impl FnMut(&[u8]) -> Option<()>) -> io::Result<Self> {
        let mut reader = BufReader::with_capacity(64 << 10, &file);
        let mut line = Vec::new();
        let mut bytes = 0;
        let mut count = 0;
        while reader.read_until(b'\n', &mut line)? > 0
            && line.ends_with(b"\n")
            && take(&line).is_some()
        {
            bytes += line.len() as u64;
            count += 1;
            line.clear();
        }
        file.set_len(bytes)?;
        Ok(Self {
            file,
            bytes,
            count,
            unwritten: Vec::new(),
            unwritten_count: 0,
        })
    }

    /// It writes at the end of the last whole write, so a second try covers what the first left.
    fn write(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.unwritten, self.bytes)?;
        self.bytes += std::mem::take(&mut self.unwritten).len() as u64;
        self.count += std::mem::take(&mut self.unwritten_count);
        Ok(())
    }
}

/// A body as JSON on one line. A valid document has line breaks only between its tokens.
fn one_line(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    match serde_json::from_str::<&RawValue>(&text) {
        Ok(json) => json.get().replace(['\n', '\r'], ""),
        Err(_) => json!(text).to_string(),
    }
}

fn add_usage(sum: &mut BatchUsage, body: &str) {
    if let Ok(WithUsage { usage }) = serde_json::from_str(body) {
        sum.add(&usage);
    }
}
