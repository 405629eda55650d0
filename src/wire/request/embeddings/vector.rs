//! One vector, as a list of numbers or as the base64 of little-endian 32-bit floats.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::wire::json::{Json, Text, Writer};

/// How many numbers a vector has. `None` if it has none, or anything else.
pub fn length(vector: Json<'_>) -> Option<usize> {
    let is_number = |item: Json<'_>| {
        item.raw()
            .starts_with(|it: char| it == '-' || it.is_ascii_digit())
    };
    let length = match vector.string() {
        Some(base64) => from_base64(&base64)?.len(),
        None => vector
            .items()
            .try_fold(0, |count, item| is_number(item).then_some(count + 1))?,
    };
    (length > 0).then_some(length)
}

/// Writes a vector whose [`length`] is known. Its digits or its bits stay, unless its encoding
/// changes or it is to be shortened to `keep` numbers.
pub fn write(vector: Json<'_>, as_base64: bool, keep: Option<usize>, out: &mut Writer) {
    if keep.is_none() && vector.is_array() != as_base64 {
        out.value(vector);
        return;
    }
    let mut numbers = match vector.string() {
        Some(base64) => from_base64(&base64).unwrap_or_default(),
        None => vector
            .items()
            .filter_map(|it| it.raw().parse().ok())
            .collect(),
    };
    if let Some(keep) = keep {
        shorten(&mut numbers, keep);
    }
    if as_base64 {
        let bytes: Vec<_> = numbers.iter().flat_map(|it| it.to_le_bytes()).collect();
        out.value(Text::escaped(BASE64.encode(bytes)));
    } else {
        out.value(serde_json::Value::from(numbers));
    }
}

/// Keeps the first numbers and scales them to a length of one, as OpenAI and Ollama do.
fn shorten(numbers: &mut Vec<f32>, keep: usize) {
    numbers.truncate(keep);
    let squares = numbers.iter().map(|it| f64::from(*it).powi(2));
    let norm = squares.sum::<f64>().sqrt();
    if norm > 0.0 {
        for number in numbers {
            *number = (f64::from(*number) / norm) as f32;
        }
    }
}

fn from_base64(base64: &str) -> Option<Vec<f32>> {
    let bytes = BASE64.decode(base64).ok()?;
    let (floats, []) = bytes.as_chunks() else {
        return None;
    };
    let floats: Vec<_> = floats.iter().copied().map(f32::from_le_bytes).collect();
    floats.iter().all(|it| it.is_finite()).then_some(floats)
}
