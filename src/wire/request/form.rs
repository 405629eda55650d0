//! A `multipart/form-data` body. It is kept as it came, and only its model's name is ever replaced.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, header};
use memchr::memmem;
use multer::{Field, Multipart};

use crate::wire::{Fault, FaultKind};

const MOST_PARTS: usize = 256;
/// As RFC 2046 has it.
const LONGEST_BOUNDARY: usize = 70;
/// The parser copies what it is given, so it gets the body in pieces of this size.
const PIECE: usize = 32 << 10;
/// How many pieces the parser may take for one step, which bounds a part's headers.
const MOST_PIECES_A_STEP: usize = 4;

pub struct Form {
    body: Bytes,
    content_type: HeaderValue,
    parts: Vec<FormPart>,
}

struct FormPart {
    name: String,
    is_file: bool,
    /// Where in the body its value lies.
    value: Range<usize>,
}

impl Form {
    pub fn read(content_type: &str, body: Bytes) -> Result<Self, Fault> {
        let boundary = multer::parse_boundary(content_type).map_err(|_| {
            let message = "this route takes a form; send it as multipart/form-data, and name its \
                boundary in `Content-Type`";
            Fault::new(FaultKind::Invalid, message)
        })?;
        let content_type = content_type_for(&boundary)?;
        let parts = read_parts(&body, &boundary)?;
        let form = Self {
            body,
            content_type,
            parts,
        };
        let first = form.value("model");
        if form
            .named("model")
            .any(|part| Some(form.bytes(part)) != first)
        {
            return Err(Fault::field("model", "is given twice; send it once"));
        }
        Ok(form)
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }

    pub fn content_type(&self) -> &HeaderValue {
        &self.content_type
    }

    /// The value of the first part of this name.
    pub fn value(&self, name: &str) -> Option<&[u8]> {
        self.named(name).next().map(|part| self.bytes(part))
    }

    pub fn files(&self) -> impl Iterator<Item = &[u8]> {
        let files = self.parts.iter().filter(|part| part.is_file);
        files.map(|part| self.bytes(part))
    }

    /// The body with `model` in place of the client's name. It is copied only if the two differ.
    pub fn with_model(&self, model: &str) -> Bytes {
        if self.value("model") == Some(model.as_bytes()) {
            return self.body.clone();
        }
        let mut pieces = Vec::new();
        let mut copied = 0;
        for part in self.named("model") {
            pieces.push(&self.body[copied..part.value.start]);
            pieces.push(model.as_bytes());
            copied = part.value.end;
        }
        pieces.push(&self.body[copied..]);
        pieces.concat().into()
    }

    /// Some servers ignore the case of a name.
    fn named(&self, name: &str) -> impl Iterator<Item = &FormPart> {
        let parts = self.parts.iter();
        parts.filter(move |part| part.name.eq_ignore_ascii_case(name))
    }

    fn bytes(&self, part: &FormPart) -> &[u8] {
        &self.body[part.value.clone()]
    }
}

/// The header is written anew, so that a provider can't find another boundary in it.
fn content_type_for(boundary: &str) -> Result<HeaderValue, Fault> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"'+_-.".contains(&byte);
    let is_legal = |byte: u8| is_plain(byte) || b"(),/:=? *#$@!~".contains(&byte);
    let quote = if boundary.bytes().all(is_plain) {
        ""
    } else {
        "\""
    };
    let value = format!("multipart/form-data; boundary={quote}{boundary}{quote}");
    HeaderValue::try_from(value)
        .ok()
        .filter(|_| {
            (1..=LONGEST_BOUNDARY).contains(&boundary.len()) && boundary.bytes().all(is_legal)
        })
        .ok_or_else(|| malformed("its boundary must be 1 to 70 letters, digits or plain signs"))
}

fn read_parts(body: &Bytes, boundary: &str) -> Result<Vec<FormPart>, Fault> {
    let delimiter = format!("\n--{boundary}");
    let start = memmem::find(body, &delimiter.as_bytes()[1..])
        .ok_or_else(|| malformed("it lacks the boundary that `Content-Type` names"))?;
    let mut parser = Multipart::new(in_pieces(body.slice(start..)), boundary);
    let mut parts: Vec<FormPart> = Vec::new();
    while let Some(mut field) = step(parser.next_field())? {
        if parts.len() == MOST_PARTS {
            let message = format!("the form has over {MOST_PARTS} parts; send fewer");
            return Err(Fault::new(FaultKind::TooLarge, message));
        }
        let mut length = 0;
        while let Some(chunk) = step(field.chunk())? {
            length += chunk.len();
        }
        let head = parts.last().map_or(start, |last| last.value.end);
        let value = locate(body, head, length).ok_or_else(ambiguous)?;
        let name = sole_name(&field).ok_or_else(|| {
            malformed("each part needs one `Content-Disposition`, with one `name`")
        })?;
        let is_file = field.file_name().is_some();
        parts.push(FormPart {
            name,
            is_file,
            value,
        });
    }
    // A more lenient parser would find a further part there, which might name another model.
    if memmem::find_iter(&body[start..], &delimiter).count() != parts.len() {
        return Err(ambiguous());
    }
    Ok(parts)
}

/// The parser gives no positions. A value follows the first blank line after its part's `head`.
fn locate(body: &[u8], head: usize, length: usize) -> Option<Range<usize>> {
    let start = head + memmem::find(body.get(head..)?, b"\r\n\r\n")? + 4;
    let end = start + length;
    body.get(end..)?
        .starts_with(b"\r\n--")
        .then_some(start..end)
}

/// A part's name, unless another parser might read a different one.
fn sole_name(field: &Field<'_>) -> Option<String> {
    let mut headers = field.headers().get_all(header::CONTENT_DISPOSITION).iter();
    let header = String::from_utf8_lossy(headers.next()?.as_bytes()).to_lowercase();
    let is_parameter = |(at, name): &(usize, &str)| {
        header[..*at].ends_with([';', ' ', '\t'])
            && header[at + name.len()..]
                .trim_start()
                .starts_with(['=', '*'])
    };
    let names = header.match_indices("name").filter(is_parameter).count();
    let name = field.name().filter(|name| !name.contains(['\\', '%']))?;
    (names == 1 && headers.next().is_none()).then(|| name.trim().to_owned())
}

/// The parser takes all that is ready at once, so every other poll finds nothing.
fn in_pieces(mut rest: Bytes) -> impl stream::Stream<Item = Result<Bytes, Infallible>> {
    let mut is_ready = false;
    stream::poll_fn(move |_| {
        is_ready = !is_ready;
        if !is_ready {
            return Poll::Pending;
        }
        let piece = rest.split_to(rest.len().min(PIECE));
        Poll::Ready((!piece.is_empty()).then_some(Ok(piece)))
    })
}

/// Runs one step of the parser. The body is in memory, so there is nothing to wait for.
fn step<T>(future: impl Future<Output = multer::Result<T>>) -> Result<T, Fault> {
    let mut future = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    for _ in 0..MOST_PIECES_A_STEP {
        if let Poll::Ready(result) = future.as_mut().poll(&mut context) {
            return result.map_err(|error| explain(&error));
        }
    }
    Err(malformed("a part's headers don't end in a blank line"))
}

/// The parser's own messages may quote the form.
fn explain(error: &multer::Error) -> Fault {
    malformed(match error {
        multer::Error::IncompleteStream | multer::Error::IncompleteFieldData { .. } => {
            "it ends before its closing boundary, or its lines don't end in CRLF"
        }
        _ => "a part's headers can't be read",
    })
}

fn ambiguous() -> Fault {
    malformed("its boundary also stands inside a part, or after the last one")
}

fn malformed(problem: &str) -> Fault {
    let message = format!("the request body is not a valid multipart form: {problem}");
    Fault::new(FaultKind::Invalid, message)
}
