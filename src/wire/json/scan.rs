//! The scanner: checks a JSON document and lists its values in a flat, reusable tape.

use wide::u8x32;

use super::Json;

const MAX_DEPTH: usize = 256;
/// Bounds the tape at 64 MiB.
const MAX_VALUES: usize = 1 << 22;
const LANES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Bool,
    Number,
    String,
    /// A string with at least one backslash.
    Escaped,
    Array,
    Object,
}

/// A value. An array's items follow it on the tape, as do an object's keys and values in turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub start: u32,
    pub end: u32,
    /// How many nodes this value takes, itself included.
    pub len: u32,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {at}")]
pub struct SyntaxError {
    problem: &'static str,
    at: usize,
}

#[derive(Debug, Default)]
pub struct Tape {
    nodes: Vec<Node>,
    saw_surrogate: bool,
}

impl Tape {
    /// Checks `source` and returns its root value.
    pub fn parse<'a>(&'a mut self, source: &'a [u8]) -> Result<Json<'a>, SyntaxError> {
        let text = simdutf8::compat::from_utf8(source)
            .map_err(|error| SyntaxError { problem: "invalid UTF-8", at: error.valid_up_to() })?;
        self.nodes.clear();
        self.saw_surrogate = false;
        let mut scanner = Scanner { source, at: 0, tape: self };
        scanner.document().map_err(|problem| SyntaxError { problem, at: scanner.at })?;
        Ok(Json::new(text, &self.nodes))
    }

    /// The root of `source`, which must be what was last parsed.
    pub fn root<'a>(&'a self, source: &'a [u8]) -> Json<'a> {
        simdutf8::basic::from_utf8(source).map_or(Json::ABSENT, |text| Json::new(text, &self.nodes))
    }

    /// Whether the last document has an escaped surrogate, paired or not.
    pub fn saw_surrogate(&self) -> bool {
        self.saw_surrogate
    }
}

type Scanned<T = ()> = Result<T, &'static str>;

struct Scanner<'a> {
    source: &'a [u8],
    at: usize,
    tape: &'a mut Tape,
}

impl Scanner<'_> {
    fn document(&mut self) -> Scanned {
        if u32::try_from(self.source.len()).is_err() {
            return Err("a document of more than 4 GiB");
        }
        self.value(0)?;
        self.peek().map_or(Ok(()), |_| Err("more text after the end"))
    }

    /// The next byte that isn't white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.source.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, wanted: u8) -> bool {
        let found = self.peek() == Some(wanted);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn push(&mut self, kind: Kind, start: usize) {
        self.tape.nodes.push(Node { start: start as u32, end: self.at as u32, len: 1, kind });
    }

    fn value(&mut self, depth: usize) -> Scanned {
        match self.peek().ok_or("an early end")? {
            b'"' => self.string(),
            b'{' => self.container(Kind::Object, b'}', depth),
            b'[' => self.container(Kind::Array, b']', depth),
            b'n' => self.word(b"null", Kind::Null),
            b't' => self.word(b"true", Kind::Bool),
            b'f' => self.word(b"false", Kind::Bool),
            _ => self.number(),
        }
    }

    #[inline]
    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Scanned {
        if depth == MAX_DEPTH {
            return Err("nesting deeper than 256 levels");
        }
        let index = self.tape.nodes.len();
        self.push(kind, self.at);
        self.at += 1;
        let mut open = !self.eat(close);
        while open {
            if self.tape.nodes.len() > MAX_VALUES {
                return Err("more than four million values");
            }
            if kind == Kind::Object {
                self.key()?;
            }
            self.value(depth + 1)?;
            open = self.eat(b',');
            if !open && !self.eat(close) {
                return Err("a missing comma or closing bracket");
            }
        }
        let len = (self.tape.nodes.len() - index) as u32;
        let node = &mut self.tape.nodes[index];
        (node.end, node.len) = (self.at as u32, len);
        Ok(())
    }

    #[inline]
    fn key(&mut self) -> Scanned {
        if self.peek() != Some(b'"') {
            return Err("a missing field name");
        }
        self.string()?;
        if self.eat(b':') { Ok(()) } else { Err("a missing colon") }
    }

    /// Nearly all of a prompt's bytes are inside strings, so these are read a vector at a time.
    #[inline]
    fn string(&mut self) -> Scanned {
        let start = self.at;
        let mut kind = Kind::String;
        let mut block = start + 1;
        while block < self.source.len() {
            let mut stops = stops_in(&self.source[block..]);
            let mut next_block = block + LANES;
            while stops != 0 {
                let lane = stops.trailing_zeros() as usize;
                self.at = block + lane;
                match self.source[self.at] {
                    b'"' => {
                        self.at += 1;
                        self.push(kind, start);
                        return Ok(());
                    }
                    b'\\' => self.escape()?,
                    _ => return Err("a control character inside a string"),
                }
                kind = Kind::Escaped;
                // The byte after a backslash is no stop, even if it is a quote.
                stops &= !(0b11 << lane);
                next_block = next_block.max(self.at + 2);
            }
            block = next_block;
        }
        self.at = start;
        Err("a string that never ends")
    }

    #[inline]
    fn escape(&mut self) -> Scanned {
        match self.source.get(self.at + 1) {
            Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => Ok(()),
            _ => {
                let unit = code_unit(&self.source[self.at..]).ok_or("an invalid escape")?;
                self.tape.saw_surrogate |= (0xD800..0xE000).contains(&unit);
                Ok(())
            }
        }
    }

    fn word(&mut self, word: &[u8], kind: Kind) -> Scanned {
        let start = self.at;
        if !self.source[start..].starts_with(word) {
            return Err("an unexpected character");
        }
        self.at += word.len();
        self.push(kind, start);
        Ok(())
    }

    fn number(&mut self) -> Scanned {
        let start = self.at;
        self.skip_one_of(b"-");
        if !self.skip_one_of(b"0") {
            self.digits()?;
        }
        if self.skip_one_of(b".") {
            self.digits()?;
        }
        if self.skip_one_of(b"eE") {
            self.skip_one_of(b"+-");
            self.digits()?;
        }
        self.push(Kind::Number, start);
        Ok(())
    }

    #[inline]
    fn skip_one_of(&mut self, bytes: &[u8]) -> bool {
        let found = self.source.get(self.at).is_some_and(|byte| bytes.iter().any(|b| b == byte));
        self.at += usize::from(found);
        found
    }

    fn digits(&mut self) -> Scanned {
        let count = self.source[self.at..].iter().take_while(|b| b.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err("an unexpected character") } else { Ok(()) }
    }
}

/// A bit for each quote, backslash and control character among the first 32 bytes.
#[inline]
fn stops_in(bytes: &[u8]) -> u32 {
    let block = u8x32::new(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [b' '; LANES];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }));
    let quotes = block.simd_eq(u8x32::splat(b'"'));
    let backslashes = block.simd_eq(u8x32::splat(b'\\'));
    let controls = block.min(u8x32::splat(0x1F)).simd_eq(block);
    (quotes | backslashes | controls).to_bitmask()
}

/// The value of the `\uXXXX` that `bytes` starts with.
pub(super) fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits
        .iter()
        .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// Replaces each half of a surrogate pair that stands alone with U+FFFD. No value moves.
///
/// Agents cut tool output by UTF-16 units, and providers refuse what that leaves.
pub fn mend_surrogates(document: &mut [u8]) {
    let mut at = 0;
    while let Some(found) = document.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += found;
        let next = || code_unit(&document[at + 6..]);
        match code_unit(&document[at..]) {
            Some(0xD800..0xDC00) if matches!(next(), Some(0xDC00..0xE000)) => at += 12,
            Some(0xD800..0xE000) => document[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => at += 2,
        }
    }
}
