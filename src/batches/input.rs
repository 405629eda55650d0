//! Reads and checks a batch's input: one request a line.

use std::collections::hash_map::{Entry, HashMap};
use std::io::{self, BufRead, BufReader, Read};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::record::BatchError;
use crate::wire::unversioned;

/// OpenAI's bounds.
pub const MAX_FILE_BYTES: u64 = 200 << 20;
const MOST_REQUESTS: u64 = 50_000;
/// In bytes.
const LONGEST_CUSTOM_ID: usize = 1024;
/// Checking stops when it has found so many.
const MOST_ERRORS: usize = 100;
const BOM: &[u8] = b"\xEF\xBB\xBF";
const UTF16_BOMS: [&[u8]; 2] = [b"\xFF\xFE", b"\xFE\xFF"];

pub struct InputReader<R> {
    from: BufReader<R>,
    /// The most bytes that a line may have.
    longest: u64,
    lines_read: u64,
}

/// A line that isn't blank.
pub struct InputLine {
    /// Counted from 1, as an editor does.
    pub number: u64,
    /// `None` if it is too long to be read.
    text: Option<Bytes>,
}

pub struct LineRequest {
    pub custom_id: String,
    pub url: String,
    pub body: Bytes,
}

#[derive(Deserialize)]
struct Envelope<'l> {
    #[serde(borrow)]
    custom_id: Option<&'l RawValue>,
    #[serde(borrow)]
    method: Option<&'l RawValue>,
    #[serde(borrow)]
    url: Option<&'l RawValue>,
    #[serde(borrow)]
    body: Option<&'l RawValue>,
}

#[derive(Deserialize)]
struct Body<'l> {
    #[serde(borrow)]
    model: Option<&'l RawValue>,
    #[serde(borrow)]
    stream: Option<&'l RawValue>,
}

impl<R: Read> InputReader<R> {
    pub fn new(from: R, longest: u64) -> Self {
        Self {
            from: BufReader::with_capacity(64 << 10, from),
            longest,
            lines_read: 0,
        }
    }

    pub fn next_line(&mut self) -> io::Result<Option<InputLine>> {
        loop {
            let mut line = Vec::new();
            let mut bounded = self.from.by_ref().take(self.longest + 1);
            if bounded.read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
            self.lines_read += 1;
            let number = self.lines_read;
            if bounded.limit() == 0 && !line.ends_with(b"\n") {
                self.from.skip_until(b'\n')?;
                return Ok(Some(InputLine { number, text: None }));
            }
            let line = Bytes::from(line);
            // Files that were joined have a BOM on later lines too.
            let text = line.strip_prefix(BOM).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let text = Some(line.slice_ref(text));
                return Ok(Some(InputLine { number, text }));
            }
        }
    }

    /// Counts the requests, or says what is wrong with the file.
    pub fn check(mut self, endpoint: &str) -> io::Result<Result<u64, Vec<BatchError>>> {
        let mut first_uses = HashMap::new();
        let mut errors = Vec::new();
        let mut count = 0;
        while let Some(line) = self.next_line()? {
            count += 1;
            if count > MOST_REQUESTS {
                let problem =
                    format!("a batch has at most {MOST_REQUESTS} requests; split the file");
                errors.push(line.error("too_many_tasks", None, &problem));
                break;
            }
            errors.extend(line.check(endpoint, &mut first_uses).err());
            if errors.len() == MOST_ERRORS || line.is_utf16() {
                break;
            }
        }
        if count == 0 {
            errors.push(BatchError::new("empty_file", "the file has no requests"));
        }
        Ok(if errors.is_empty() {
            Ok(count)
        } else {
            Err(errors)
        })
    }
}

impl InputLine {
    pub fn text(&self) -> &[u8] {
        self.text.as_deref().unwrap_or_default()
    }

    pub fn request(&self) -> Result<LineRequest, BatchError> {
        let Some(text) = &self.text else {
            let problem = "it is too long; send less, or raise `server.max_body`";
            return Err(self.error("line_too_long", None, problem));
        };
        let envelope = self.envelope(text)?;
        let custom_id = self.string("custom_id", envelope.custom_id)?;
        if custom_id.len() > LONGEST_CUSTOM_ID {
            return Err(self.invalid("custom_id", &format!("is over {LONGEST_CUSTOM_ID} bytes")));
        }
        let method = self.string("method", envelope.method)?;
        if !method.eq_ignore_ascii_case("POST") {
            return Err(self.invalid("method", "must be POST"));
        }
        let url = self.string("url", envelope.url)?;
        let body = envelope.body.ok_or_else(|| self.missing("body"))?;
        Ok(LineRequest {
            custom_id,
            url,
            body: text.slice_ref(body.get().as_bytes()),
        })
    }

    /// `first_uses` has the line of each `custom_id` so far, by its hash.
    fn check(&self, endpoint: &str, first_uses: &mut HashMap<u128, u64>) -> Result<(), BatchError> {
        let request = self.request()?;
        match first_uses.entry(xxh3_128(request.custom_id.as_bytes())) {
            Entry::Vacant(unused) => _ = unused.insert(self.number),
            Entry::Occupied(first) => {
                let (id, first) = (&request.custom_id, first.get());
                let problem = format!("`custom_id` {id:?} is also that of line {first}");
                return Err(self.error("duplicate_custom_id", Some("custom_id"), &problem));
            }
        }
        if unversioned(&request.url) != unversioned(endpoint) {
            let problem = format!("`url` must be the batch's endpoint, {endpoint}");
            return Err(self.error("invalid_url", Some("url"), &problem));
        }
        let body = serde_json::from_slice::<Body<'_>>(&request.body).ok();
        let body = body.filter(|_| request.body.starts_with(b"{"));
        let body =
            body.ok_or_else(|| self.invalid("body", "must be an object with one `model`"))?;
        self.string("body.model", body.model)?;
        if body.stream.is_some_and(|stream| stream.get() != "false") {
            return Err(self.invalid("body.stream", "must be false: a batch stores whole replies"));
        }
        Ok(())
    }

    fn envelope<'l>(&self, text: &'l [u8]) -> Result<Envelope<'l>, BatchError> {
        let problem = match (str::from_utf8(text), serde_json::from_slice(text)) {
            (Err(_), _) => "it isn't UTF-8; save the file as UTF-8".into(),
            _ if !text.starts_with(b"{") => "it isn't a JSON object; put one on each line".into(),
            (_, Ok(envelope)) => return Ok(envelope),
            (_, Err(error)) => {
                let error = error.to_string().replace(" at line 1 ", " at ");
                format!("it isn't one JSON object ({error})")
            }
        };
        Err(self.error("invalid_json_line", None, &problem))
    }

    fn is_utf16(&self) -> bool {
        UTF16_BOMS.iter().any(|bom| self.text().starts_with(bom))
    }

    fn string(&self, name: &str, value: Option<&RawValue>) -> Result<String, BatchError> {
        let value = value.ok_or_else(|| self.missing(name))?;
        let text = serde_json::from_str::<String>(value.get()).ok();
        text.filter(|text| !text.is_empty())
            .ok_or_else(|| self.invalid(name, "must be a string that isn't empty"))
    }

    fn missing(&self, name: &str) -> BatchError {
        let problem = format!("`{name}` is missing");
        self.error("missing_required_parameter", Some(name), &problem)
    }

    fn invalid(&self, name: &str, problem: &str) -> BatchError {
        self.error("invalid_value", Some(name), &format!("`{name}` {problem}"))
    }

    fn error(&self, code: &str, param: Option<&str>, problem: &str) -> BatchError {
        BatchError {
            param: param.map(Into::into),
            line: Some(self.number),
            ..BatchError::new(code, format!("line {}: {problem}", self.number))
        }
    }
}
