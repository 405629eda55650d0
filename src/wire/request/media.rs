//! Requests with recordings, images or speech: reading an upload, and what it may use.

use bytes::Bytes;

use super::Incoming;
use super::form::Form;
use super::kind::CallKind;
use super::recording::RecordingLength;
use crate::wire::codec::ClientFormat;
use crate::wire::json::Writer;
use crate::wire::usage::{capped, small_count};
use crate::wire::{Fault, Usage};

/// The parts of a form that keyweir reads, and how much of each.
const TEXT_PARTS: [&str; 4] = ["model", "prompt", "user", "response_format"];
const LONGEST_TEXT: usize = 256 << 10;
/// The parts by which some providers are told where to fetch a recording.
const RECORDING_LINKS: [&str; 3] = ["url", "file_url", "file_id"];
const MINUTE: u64 = 60_000;
/// What a budget reserves. These are above what OpenAI bills for a large image of high quality, for
/// slow speech, and for a minute of fast talk.
const MOST_TOKENS_OF_AN_IMAGE: u64 = 8000;
const MOST_TOKENS_OF_A_CHARACTER: u64 = 3;
const MOST_AUDIO_TOKENS_A_MINUTE: u64 = 2000;
const MOST_TEXT_TOKENS_A_MINUTE: u64 = 500;
const LONGEST_LINKED_RECORDING: u64 = 60 * MINUTE;

impl Incoming {
    /// The form's settings become the JSON that is read from here on, so no file counts as text.
    pub(super) fn read_form(
        client: &'static dyn ClientFormat,
        kind: CallKind,
        form: Form,
    ) -> Result<Self, Fault> {
        let mut incoming = Self::read_any(client, None, settings(&form))?;
        if kind == CallKind::Transcript {
            let file = form.value("file").or_else(|| form.files().next());
            if file.is_none() && RECORDING_LINKS.iter().all(|it| form.value(it).is_none()) {
                return Err(Fault::field(
                    "file",
                    "is missing; add the recording to the form",
                ));
            }
            incoming.recording = file.map(RecordingLength::of);
        } else if form
            .value("image")
            .or_else(|| form.files().next())
            .is_none()
        {
            return Err(Fault::field("image", "is missing; add it to the form"));
        }
        incoming.form = Some(Box::new(form));
        Ok(incoming)
    }

    /// Whether the client has asked for a transcript that isn't JSON.
    pub fn takes_plain_text(&self) -> bool {
        let format = self.root().get("response_format").word();
        self.kind == CallKind::Transcript && !format.is_empty() && !format.ends_with("json")
    }

    /// The likely length of the recording that was uploaded.
    pub fn recording_millis(&self) -> Option<u32> {
        self.recording.map(|length| capped(length.likely))
    }

    /// How many characters a request for speech has to be spoken.
    pub fn characters(&self) -> u32 {
        let text = self.root().get("input").string();
        capped(text.map_or(0, |text| text.chars().count()))
    }

    /// How many images a request for images asks for.
    pub fn images(&self) -> u32 {
        small_count(self.root().get("n")).max(1)
    }

    /// The most that the request may use beside its text, in every unit that a model is paid by.
    pub fn most_media(&self) -> Usage {
        let mut most = Usage::NONE;
        match self.kind {
            CallKind::Images | CallKind::ImageEdit => {
                let files = self.form.as_ref().map_or(0, |form| form.files().count());
                let given = files + self.root().get("images").items().count();
                most.input = given as u64 * MOST_TOKENS_OF_AN_IMAGE;
                most.output = u64::from(self.images()) * MOST_TOKENS_OF_AN_IMAGE;
                most.billing.images = self.images();
                most.billing.image_input = capped(most.input);
                most.billing.image_output = capped(most.output);
            }
            CallKind::Speech => {
                most.billing.characters = self.characters();
                most.output = u64::from(most.billing.characters) * MOST_TOKENS_OF_A_CHARACTER;
                most.billing.audio_output = capped(most.output);
            }
            CallKind::Transcript => {
                let length = self.recording.map(|length| length.at_most);
                most.billing.audio_millis = capped(length.unwrap_or(LONGEST_LINKED_RECORDING));
                let millis = u64::from(most.billing.audio_millis);
                most.input = (millis * MOST_AUDIO_TOKENS_A_MINUTE).div_ceil(MINUTE);
                most.output = (millis * MOST_TEXT_TOKENS_A_MINUTE).div_ceil(MINUTE);
                most.billing.audio_input = capped(most.input);
            }
            CallKind::Other | CallKind::Completion | CallKind::Embeddings(_) => {}
        }
        most
    }
}

fn settings(form: &Form) -> Bytes {
    let text = |name| {
        let value = form.value(name)?.trim_ascii();
        Some(String::from_utf8_lossy(
            &value[..value.len().min(LONGEST_TEXT)],
        ))
    };
    let is_true = |word: &str| word.eq_ignore_ascii_case("true") || word == "1";
    let mut out = Writer::default();
    out.object(|out| {
        for name in TEXT_PARTS {
            out.optional(name, text(name).as_deref());
        }
        out.optional("n", text("n").and_then(|n| n.parse::<u64>().ok()));
        out.optional("stream", text("stream").as_deref().map(is_true));
    });
    out.take()
}
