//! What a call for images, speech, a transcript or the like has used.

use crate::config::{Model, Price};
use crate::wire::{CallKind, Incoming, Usage};

/// Speech has about 900 characters a minute, and OpenAI bills a minute as about 1,250 tokens.
const AUDIO_TOKENS_PER_CHARACTER: f64 = 1.4;
/// OpenAI bills a minute that it transcribes as about 1,000 tokens.
const MILLIS_PER_AUDIO_TOKEN: u32 = 60;

/// A forwarded call, for as much as its request shows of its usage.
pub struct ForwardedCall<'a> {
    pub incoming: &'a Incoming,
    pub settings: &'a Model,
    pub input_estimate: u64,
    /// The tokens in the text of its reply, if that is a transcript.
    pub output_estimate: u64,
}

impl ForwardedCall<'_> {
    /// The usage, and whether it is an estimate, given what the provider has `reported`.
    pub fn usage(&self, reported: Option<Usage>) -> (Usage, bool) {
        if self.incoming.kind == CallKind::Transcript {
            return self.of_transcript(reported);
        }
        let Some(mut reported) = reported else {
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
        match self.incoming.kind {
            CallKind::Images | CallKind::ImageEdit => usage.billing.images = self.incoming.images(),
            CallKind::Speech => self.add_speech(&mut usage),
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

    /// Where the reply leaves out what the model is paid by, the recording's own length stands in.
    fn of_transcript(&self, reported: Option<Usage>) -> (Usage, bool) {
        let mut usage = reported.unwrap_or_default();
        let price = self.settings.price.as_ref();
        let is_by_minute = price.is_some_and(|it| it.audio_minute.is_some());
        let is_by_token = |it: &Price| it.audio_input.unwrap_or(it.input) + it.output > 0.0;
        let is_by_token = price.is_some_and(is_by_token);
        let has_tokens = usage.total() > 0;
        let has_length = usage.billing.audio_millis > 0;
        let is_enough = match (is_by_minute, is_by_token) {
            (true, false) => has_length,
            (false, true) => has_tokens,
            _ => has_length || has_tokens,
        };
        if is_enough {
            return (usage, false);
        }
        if !has_length {
            usage.billing.audio_millis = self.incoming.recording_millis().unwrap_or(0);
        }
        if !is_by_minute && !has_tokens {
            usage.billing.audio_input = usage.billing.audio_millis / MILLIS_PER_AUDIO_TOKEN;
            usage.input = self.input_estimate + u64::from(usage.billing.audio_input);
            usage.output = self.output_estimate;
        }
        (usage, true)
    }
}
