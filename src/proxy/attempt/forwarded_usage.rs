//! What a call that isn't translated has used, such as one for embeddings, images or speech.

use crate::config::Model;
use crate::wire::{self, Incoming, Usage};

/// Speech has about 900 characters a minute, and OpenAI bills a minute as about 1,250 tokens.
const AUDIO_TOKENS_PER_CHARACTER: f64 = 1.4;

/// A forwarded call, for as much as its request shows of its usage.
pub struct ForwardedCall<'a> {
    pub path: &'a str,
    pub incoming: &'a Incoming,
    pub settings: &'a Model,
    pub input_estimate: u64,
}

impl ForwardedCall<'_> {
    /// The usage, and whether it is an estimate. `reply` is `None` if it wasn't waited for.
    pub fn usage(&self, reply: Option<&[u8]>) -> (Usage, bool) {
        let Some(mut reported) = reply.and_then(wire::forwarded_usage) else {
            return (self.estimate(), true);
        };
        let is_estimate = reported.total() == 0 && reported.billing.images > 0;
        if is_estimate {
            reported.input = self.input_estimate;
        }
        (reported, is_estimate)
    }

    fn estimate(&self) -> Usage {
        let mut usage = Usage {
            input: self.input_estimate,
            ..Usage::default()
        };
        match self.path {
            "/images/generations" => usage.billing.images = self.incoming.images(),
            "/audio/speech" => self.add_speech(&mut usage),
            _ => {}
        }
        usage
    }

    /// A reply of speech is only the recording, also where the model is paid by the token.
    fn add_speech(&self, usage: &mut Usage) {
        let characters = self.incoming.characters();
        usage.billing.characters = characters;
        let price = self.settings.price.as_ref();
        if price
            .is_some_and(|it| it.characters.is_none() && it.audio_output.unwrap_or(it.output) > 0.0)
        {
            let tokens = (f64::from(characters) * AUDIO_TOKENS_PER_CHARACTER) as u32;
            usage.output = tokens.into();
            usage.billing.audio_output = tokens;
        }
    }
}
