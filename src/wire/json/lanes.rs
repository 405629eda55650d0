//! Classifies the bytes of a JSON string a vector at a time. Bit `n` of a mask stands for byte `n`.

use wide::u8x16;

pub const BLOCK: usize = 64;
const EVEN: u64 = 0x5555_5555_5555_5555;

/// Where the first quote, backslash or control character is among the first 16 bytes.
#[inline(always)]
pub fn first_stop(bytes: &[u8]) -> Option<usize> {
    let lanes = u8x16::from_array(*bytes.first_chunk()?);
    let mask = (is_end(lanes) | is(lanes, b'\\')).to_bitmask();
    (mask != 0).then(|| mask.trailing_zeros() as usize)
}

/// Reads a string's blocks in turn. Prompts are full of escapes, so none of the common ones costs a
/// branch.
#[derive(Default)]
pub struct Blocks {
    /// 1 if the last block ended in a backslash that escapes this one's first byte.
    carry: u64,
}

pub struct Marks {
    /// Quotes and control characters that aren't escaped.
    pub ends: u64,
    /// The bytes that follow an escaping backslash.
    pub escaped: u64,
    /// Those of them that aren't known to be legal there.
    pub unusual: u64,
}

impl Blocks {
    #[inline(always)]
    pub fn next(&mut self, bytes: &[u8]) -> Marks {
        let mut padded = [b' '; BLOCK];
        let block = bytes.first_chunk().unwrap_or_else(|| {
            padded[..bytes.len()].copy_from_slice(bytes);
            &padded
        });
        let (mut ends, mut backslashes, mut usual) = (0, 0, 0);
        for (index, chunk) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(*chunk);
            let placed = |found: u8x16| u64::from(found.to_bitmask()) << (16 * index);
            ends |= placed(is_end(lanes));
            backslashes |= placed(is(lanes, b'\\'));
            usual |= placed(is(lanes, b'n') | is(lanes, b't') | is(lanes, b'"'));
        }
        let escaping = every_other(backslashes & !self.carry);
        let escaped = escaping << 1 | std::mem::replace(&mut self.carry, escaping >> 63);
        Marks { ends: ends & !escaped, escaped, unusual: escaped & !(usual | backslashes) }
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

#[inline(always)]
fn is(lanes: u8x16, byte: u8) -> u8x16 {
    lanes.simd_eq(u8x16::splat(byte))
}

#[inline(always)]
fn is_end(lanes: u8x16) -> u8x16 {
    is(lanes, b'"') | lanes.min(u8x16::splat(0x1F)).simd_eq(lanes)
}
