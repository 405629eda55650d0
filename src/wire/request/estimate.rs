//! A quick estimate of a prompt's tokens.

use crate::wire::json::Json;

const BYTES_PER_TOKEN: u64 = 4;
/// What an image or a short document costs, whatever the size of its base64.
const MEDIA_TOKENS: u64 = 1000;
/// This many bytes without a space or an escape are base64, not words.
const UNBROKEN_RUN: usize = 512;

pub fn input_tokens(body: Json<'_>) -> u64 {
    let weight = |text: &str| match text.as_bytes().get(..UNBROKEN_RUN) {
        Some(run) if run.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'"') => {
            MEDIA_TOKENS * BYTES_PER_TOKEN
        }
        _ => text.len() as u64,
    };
    body.strings().map(weight).sum::<u64>().div_ceil(BYTES_PER_TOKEN)
}
