//! How long a recording is, read from its container without decoding any sound.

use memchr::memmem;

/// What is assumed of a recording that doesn't state its length, in bits for each millisecond.
const USUAL_KBPS: u64 = 64;
const LOWEST_KBPS: u64 = 16;
/// Containers state their codec and their length this near to their start.
const HEAD: usize = 4096;
/// How many boxes or chunks are looked through for the one that is wanted.
const MOST_BOXES: usize = 256;

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordingLength {
    pub likely: u64,
    pub at_most: u64,
}

impl RecordingLength {
    pub fn of(file: &[u8]) -> Self {
        let bits = file.len() as u64 * 8;
        match stated_millis(file).filter(|millis| *millis > 0) {
            Some(millis) => Self {
                likely: millis,
                at_most: millis.saturating_add(millis / 4),
            },
            None => Self {
                likely: bits.div_ceil(USUAL_KBPS),
                at_most: bits.div_ceil(LOWEST_KBPS),
            },
        }
    }
}

fn stated_millis(file: &[u8]) -> Option<u64> {
    match file.first_chunk::<8>()? {
        [b'R', b'I', b'F', b'F', ..] => wav(file),
        [b'f', b'L', b'a', b'C', ..] => flac(file),
        [b'O', b'g', b'g', b'S', ..] => ogg(file),
        [.., b'f', b't', b'y', b'p'] => mp4(file),
        [0x1A, 0x45, 0xDF, 0xA3, ..] => webm(file),
        _ => mp3(file),
    }
}

fn millis(count: u64, per_second: u32) -> Option<u64> {
    count.checked_mul(1000)?.checked_div(per_second.into())
}

fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// What follows the first `marker` in the file's head.
fn after<'f>(file: &'f [u8], marker: &[u8]) -> Option<&'f [u8]> {
    let at = memmem::find(&file[..file.len().min(HEAD)], marker)?;
    file.get(at + marker.len()..)
}

/// Goes by the bytes that are there, since a recorder that streams states no size.
fn wav(file: &[u8]) -> Option<u64> {
    let bytes_a_second = u32::from_le_bytes(bytes_at(after(file, b"fmt ")?, 12)?);
    let samples = after(file, b"data").and_then(|data| data.get(4..));
    let samples = samples.unwrap_or(file);
    millis(samples.len() as u64, bytes_a_second)
}

/// `STREAMINFO` has the rate in 20 bits, and 8 bits later the count of samples in 36.
fn flac(file: &[u8]) -> Option<u64> {
    let packed = u64::from_be_bytes(bytes_at(file, 18)?);
    millis(packed & ((1 << 36) - 1), (packed >> 44) as u32)
}

/// The last page has the count of samples.
fn ogg(file: &[u8]) -> Option<u64> {
    let rate = match after(file, b"OpusHead") {
        Some(_) => 48_000,
        None => u32::from_le_bytes(bytes_at(after(file, b"\x01vorbis")?, 5)?),
    };
    let last_page = memmem::rfind(file, b"OggS\0")?;
    millis(u64::from_le_bytes(bytes_at(file, last_page + 6)?), rate)
}

fn mp4(file: &[u8]) -> Option<u64> {
    let header = mp4_box(mp4_box(file, *b"moov")?, *b"mvhd")?;
    let word = |at| bytes_at(header, at).map(u32::from_be_bytes);
    match header.first()? {
        0 => millis(word(16).filter(|it| *it != u32::MAX)?.into(), word(12)?),
        _ => millis(u64::from_be_bytes(bytes_at(header, 24)?), word(20)?),
    }
}

/// The content of the first of `boxes` that has this `name`.
fn mp4_box(mut boxes: &[u8], name: [u8; 4]) -> Option<&[u8]> {
    for _ in 0..MOST_BOXES {
        let (size, head) = match u32::from_be_bytes(bytes_at(boxes, 0)?) {
            0 => (boxes.len() as u64, 8),
            1 => (u64::from_be_bytes(bytes_at(boxes, 8)?), 16),
            size => (size.into(), 8),
        };
        let (this, rest) = boxes.split_at_checked(size.try_into().ok()?)?;
        if bytes_at(this, 4)? == name {
            return this.get(head..);
        }
        boxes = rest;
    }
    None
}

/// `Duration` is a float, by default of milliseconds. A browser's recorder leaves it out.
fn webm(file: &[u8]) -> Option<u64> {
    const CLUSTER: &[u8] = b"\x1F\x43\xB6\x75";
    let head = &file[..file.len() - after(file, CLUSTER).map_or(0, <[u8]>::len)];
    let millis = match after(head, b"\x44\x89\x88") {
        Some(double) => f64::from_be_bytes(bytes_at(double, 0)?),
        None => f32::from_be_bytes(bytes_at(after(head, b"\x44\x89\x84")?, 0)?).into(),
    };
    Some(millis as u64)
}

/// Adds up the frames, whose bit rates may differ.
fn mp3(file: &[u8]) -> Option<u64> {
    let sound = match bytes_at::<10>(file, 0)? {
        [b'I', b'D', b'3', _, _, _, size @ ..] => {
            let size = size
                .iter()
                .fold(0, |sum, it| sum << 7 | usize::from(it & 0x7F));
            file.get(10 + size..)?
        }
        _ => file,
    };
    let mut at = 0;
    let mut micros = 0;
    while let Some((size, length)) = bytes_at(sound, at).and_then(mp3_frame) {
        at += size;
        micros += length;
    }
    // Tags follow the last frame. If much else does, the frames were lost on the way.
    (at > sound.len() / 10 * 9).then_some(micros / 1000)
}

/// The bytes and the microseconds of the layer III frame that has this header.
fn mp3_frame([sync, version, rates]: [u8; 3]) -> Option<(usize, u64)> {
    const KBPS: [u64; 14] = [
        32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320,
    ];
    const LOW_KBPS: [u64; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
    let (kbps, samples, divisor) = match (sync, version & 0xFE) {
        (0xFF, 0xFA) => (KBPS, 1152, 1),
        (0xFF, 0xF2) => (LOW_KBPS, 576, 2),
        (0xFF, 0xE2) => (LOW_KBPS, 576, 4),
        _ => return None,
    };
    let kbps = kbps.get(usize::from(rates >> 4).checked_sub(1)?)?;
    let rate = [44_100, 48_000, 32_000].get(usize::from(rates >> 2 & 3))? / divisor;
    let size = samples / 8 * kbps * 1000 / rate + u64::from(rates >> 1 & 1);
    Some((size as usize, samples * 1_000_000 / rate))
}
