//! Classifies the bytes of a JSON string a vector at a time. Bit `n` of a mask stands for byte `n`.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};

pub const BLOCK: usize = 64;
const LAST_CONTROL: u8 = 0x1F;
const EVEN: u64 = 0x5555_5555_5555_5555;

/// Where the first quote, backslash or control character is among the first 16 bytes.
#[inline(always)]
pub fn first_stop(bytes: &[u8]) -> Option<usize> {
    let chunk = bytes.first_chunk()?;
    let mask = dispatch!(Level::baseline(), simd => {
        let lanes = u8x16::load_array_ref(simd, chunk);
        (lanes.simd_eq(b'"') | lanes.simd_eq(b'\\') | lanes.simd_le(LAST_CONTROL)).to_bitmask()
    });
    (mask != 0).then(|| mask.trailing_zeros() as usize)
}

/// The same, among all of the bytes.
#[inline]
pub fn next_stop(bytes: &[u8]) -> Option<usize> {
    let (chunks, tail) = bytes.as_chunks::<16>();
    let in_chunk = |(index, chunk): (usize, &[u8; 16])| Some(index * 16 + first_stop(chunk)?);
    chunks.iter().enumerate().find_map(in_chunk).or_else(|| {
        let is_stop = |byte: &u8| matches!(byte, b'"' | b'\\' | ..=LAST_CONTROL);
        Some(chunks.len() * 16 + tail.iter().position(is_stop)?)
    })
}

/// Reads a string's blocks in turn. Prompts are full of escapes, so none of the common ones costs a
/// branch.
#[derive(Default)]
pub struct BlockClassifier {
    /// 1 if the last block ended in a backslash that escapes this one's first byte.
    carry: u64,
}

pub struct ByteMasks {
    /// Quotes and control characters that aren't escaped.
    pub ends: u64,
    /// The bytes that follow an escaping backslash.
    pub escaped: u64,
    /// The escaped bytes that aren't known to be legal there.
    pub unusual: u64,
}

impl BlockClassifier {
    #[inline(always)]
    pub fn next<S: Simd>(&mut self, simd: S, bytes: &[u8]) -> ByteMasks {
        let lanes = match bytes.first_chunk() {
            Some(block) => u8x64::load_array_ref(simd, block),
            None => u8x64::load_array(simd, padded(bytes)),
        };
        let quotes = lanes.simd_eq(b'"');
        let ends = (quotes | lanes.simd_le(LAST_CONTROL)).to_bitmask();
        let usual = (quotes | lanes.simd_eq(b'n') | lanes.simd_eq(b't')).to_bitmask();
        let backslashes = lanes.simd_eq(b'\\').to_bitmask();
        let escaping = every_other(backslashes & !self.carry);
        let escaped = escaping << 1 | std::mem::replace(&mut self.carry, escaping >> 63);
        ByteMasks {
            ends: ends & !escaped,
            escaped,
            unusual: escaped & !(usual | backslashes),
        }
    }
}

/// The first, third, fifth and so on of each run of bits.
#[inline(always)]
fn every_other(runs: u64) -> u64 {
    let starts = runs & !(runs << 1);
    // Adding a run's first bit to it clears the whole run.
    let from_even = runs & !runs.wrapping_add(starts & EVEN);
    (from_even & EVEN) | (runs & !from_even & !EVEN)
}

fn padded(bytes: &[u8]) -> [u8; BLOCK] {
    let mut block = [b' '; BLOCK];
    block[..bytes.len()].copy_from_slice(bytes);
    block
}
