//! Text in the escaped form that it has inside a JSON string.

use std::borrow::Cow;
use std::fmt::Write;

use super::lanes::next_stop;

/// The inside of a JSON string. It crosses from one format to another without being decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    pub const EMPTY: Self = Self(Cow::Borrowed(""));

    /// Takes text that is already a legal inside of a JSON string.
    #[inline]
    pub fn escaped(raw: impl Into<Cow<'a, str>>) -> Self {
        Self(raw.into())
    }

    /// Escapes ordinary text.
    pub fn plain(text: impl Into<Cow<'a, str>>) -> Self {
        let text = text.into();
        let mut next = next_stop(text.as_bytes());
        if next.is_none() {
            return Self(text);
        }
        let mut raw = String::with_capacity(text.len() + text.len() / 4 + 2);
        let mut rest = &*text;
        while let Some(at) = next {
            raw.push_str(&rest[..at]);
            match rest.as_bytes()[at] {
                b'"' => raw.push_str("\\\""),
                b'\\' => raw.push_str("\\\\"),
                b'\n' => raw.push_str("\\n"),
                b'\r' => raw.push_str("\\r"),
                b'\t' => raw.push_str("\\t"),
                control => _ = write!(raw, "\\u{control:04x}"),
            }
            rest = &rest[at + 1..];
            next = next_stop(rest.as_bytes());
        }
        Self((raw + rest).into())
    }

    #[inline]
    pub fn raw(&self) -> &str {
        &self.0
    }

    /// The characters. Half a surrogate pair reads as U+FFFD.
    pub fn decode(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the text holds nothing but white space.
    pub fn is_blank(&self) -> bool {
        self.chars().all(char::is_whitespace)
    }

    pub fn chars(&self) -> impl Iterator<Item = char> {
        let mut rest = self.raw();
        std::iter::from_fn(move || next_char(&mut rest))
    }

    pub fn push(&mut self, more: &Text<'_>) {
        self.0.to_mut().push_str(more.raw());
    }

    /// The part after the first `count` bytes of the escaped form, which must not end in an escape.
    pub fn skip(self, count: usize) -> Self {
        match self.0 {
            Cow::Borrowed(raw) => Self::escaped(raw.get(count..).unwrap_or_default()),
            Cow::Owned(raw) => Self::escaped(raw.get(count..).unwrap_or_default().to_owned()),
        }
    }

    pub fn borrowed(&self) -> Text<'_> {
        Text(Cow::Borrowed(&self.0))
    }

    pub fn into_owned(self) -> Text<'static> {
        Text(Cow::Owned(self.0.into_owned()))
    }
}

pub(super) fn unescape(raw: &str) -> Cow<'_, str> {
    let mut rest = raw;
    let mut out = String::new();
    while let Some((before, from_escape)) =
        memchr::memchr(b'\\', rest.as_bytes()).map(|at| rest.split_at(at))
    {
        out.reserve(rest.len());
        out.push_str(before);
        rest = from_escape;
        out.extend(next_char(&mut rest));
    }
    if rest.len() == raw.len() {
        raw.into()
    } else {
        (out + rest).into()
    }
}

/// Takes one character, escaped or not, off the front.
fn next_char(rest: &mut &str) -> Option<char> {
    let mut take_unit = |wanted: std::ops::RangeInclusive<u16>| {
        let unit = code_unit(rest.as_bytes()).filter(|unit| wanted.contains(unit))?;
        *rest = &rest[6..];
        Some(unit)
    };
    if let Some(unit) = take_unit(0..=u16::MAX) {
        let low = if (0xD800..0xDC00).contains(&unit) {
            take_unit(0xDC00..=0xDFFF)
        } else {
            None
        };
        let decoded = char::decode_utf16([unit].into_iter().chain(low)).next()?;
        return Some(decoded.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    let mut chars = rest.chars();
    let character = chars.next().and_then(|first| match first {
        '\\' => chars.next().map(|letter| match letter {
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'b' => '\x08',
            'f' => '\x0C',
            itself => itself,
        }),
        _ => Some(first),
    });
    *rest = chars.as_str();
    character
}

/// The value of the `\uXXXX` that `bytes` starts with.
pub(super) fn code_unit(bytes: &[u8]) -> Option<u16> {
    let digits = bytes.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
    })
}
