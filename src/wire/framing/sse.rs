//! Server-sent events.

use super::Frame;
use crate::wire::json::Writer;

/// Copies only an event that is split between reads or has several `data` lines.
#[derive(Debug, Default)]
pub struct SseReader {
    /// The start of a line whose end hasn't arrived.
    line: Vec<u8>,
    name: Vec<u8>,
    /// The event's `data` lines so far, each ending in a line feed.
    data: Vec<u8>,
    after_cr: bool,
    /// The event is JSON without `data:`, as Google writes an error in mid-stream.
    is_bare: bool,
}

impl SseReader {
    pub fn feed(&mut self, mut bytes: &[u8], on_frame: &mut impl FnMut(Frame<'_>)) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) {
                bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                return self.line.extend_from_slice(bytes);
            };
            let (line, rest) = bytes.split_at(end);
            if self.line.is_empty()
                && self.data.is_empty()
                && let Some(data) = line.strip_prefix(b"data: ")
                && let Some(rest) = rest.strip_prefix(b"\n\n")
            {
                self.dispatch(data, on_frame);
                bytes = rest;
                continue;
            }
            self.after_cr = rest[0] == b'\r';
            bytes = &rest[1..];
            if self.line.is_empty() {
                self.take_line(line, on_frame);
            } else {
                let mut whole = std::mem::take(&mut self.line);
                whole.extend_from_slice(line);
                self.take_line(&whole, on_frame);
            }
        }
    }

    fn take_line(&mut self, line: &[u8], on_frame: &mut impl FnMut(Frame<'_>)) {
        if line.is_empty() {
            self.is_bare = false;
            let mut data = std::mem::take(&mut self.data);
            self.dispatch(&data, on_frame);
            data.clear();
            self.data = data;
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
            self.data.push(b'\n');
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.name.clear();
            self.name.extend_from_slice(name.trim_ascii());
        } else if line.starts_with(b"{") || (self.is_bare && !line.starts_with(b":")) {
            self.is_bare = true;
            self.data.extend_from_slice(line);
            self.data.push(b'\n');
        }
    }

    fn dispatch(&mut self, data: &[u8], on_frame: &mut impl FnMut(Frame<'_>)) {
        let data = data.trim_ascii();
        if !data.is_empty() {
            on_frame(Frame { name: &self.name, data });
        }
        self.name.clear();
    }

    pub fn held(&self) -> usize {
        self.line.len() + self.name.len() + self.data.len()
    }
}

/// Writes an event whose data `write` gives on one line. An empty `name` is left out.
#[inline]
pub fn write_event(out: &mut Writer, name: &str, write: impl FnOnce(&mut Writer)) {
    if !name.is_empty() {
        out.raw("event: ").raw(name).raw("\n");
    }
    write(out.raw("data: "));
    out.raw("\n\n");
}

/// Writes an event whose data is an object with the event's name as its `type`, then `fields`.
pub fn write_typed_event(out: &mut Writer, name: &str, fields: impl FnOnce(&mut Writer)) {
    write_event(out, name, |out| _ = out.object(|out| fields(out.field("type", name))));
}
