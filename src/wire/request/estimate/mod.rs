//! A prompt's tokens, estimated without a tokenizer.
//!
//! A [`Prompt`] is measured once, whatever its format. A model's [`TokenEstimator`] turns it into
//! tokens.

mod estimator;
mod image;
mod text;

pub use estimator::TokenEstimator;

use std::cell::OnceCell;

use self::text::SampledText;
use crate::wire::json::Json;

/// How many places are sampled in the conversation, and in each lesser part.
const SAMPLES: usize = 48;
const FEW_SAMPLES: usize = 16;
/// A document or a recording costs this much, and a token more for so many bytes of its base64.
const FILE_TOKENS: u64 = 500;
const FILE_BYTES_PER_TOKEN: u64 = 200;
/// Tools that run at the provider, whose findings count as input.
const HOSTED_TOOLS: [&str; 6] = [
    "web_",
    "code_",
    "file_search",
    "mcp",
    "tool_search",
    "x_search",
];

/// What a prompt consists of. Text is in the tokens of a typical vocabulary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prompt {
    text: u64,
    /// Earlier reasoning, which many models leave out.
    reasoning: u64,
    tools: u64,
    output_schema: u64,
    turns: u64,
    calls: u64,
    images: u64,
    /// What the images cost where that goes by their area.
    image_tokens: u64,
    file_tokens: u64,
    /// The provider will add to it, so its usage says nothing of the estimate.
    grows: bool,
    /// The provider is asked to shorten it as needed.
    shrinks: bool,
    /// The model is asked to reason.
    asks_reasoning: bool,
}

impl Prompt {
    pub fn measure(body: Json<'_>) -> Self {
        let mut walk = Walk::default();
        body.entries()
            .for_each(|(name, value)| walk.setting(name.word(), value));
        Self {
            text: walk.text.tokens(SAMPLES),
            reasoning: walk.reasoning.tokens(FEW_SAMPLES),
            turns: walk.prompt.turns.max(1),
            ..walk.prompt
        }
    }

    pub fn asks_for_reasoning(&self) -> bool {
        self.asks_reasoning
    }

    pub fn has_tools(&self) -> bool {
        self.tools > 0
    }

    /// Whether the prompt has an image, a recording or a document.
    pub fn has_media(&self) -> bool {
        self.images > 0 || self.file_tokens > 0
    }

    pub fn has_images(&self) -> bool {
        self.images > 0
    }
}

/// Whether one of the formats' settings for reasoning asks for some.
fn turns_reasoning_on(setting: Json<'_>) -> bool {
    let level = setting
        .get("effort")
        .or(setting.get("type"))
        .or(setting.get("enabled"))
        .or(setting.get("thinkingBudget"))
        .or(setting.get("thinking_budget"))
        .or(setting);
    !level.is_empty()
        && !matches!(level.word(), "none" | "disabled")
        && level.bool() != Some(false)
        && level.raw() != "0"
}

/// The formats share most field names, and none uses another's in a different sense.
#[derive(Default)]
struct Walk<'a> {
    prompt: Prompt,
    text: SampledText<'a>,
    reasoning: SampledText<'a>,
}

impl<'a> Walk<'a> {
    /// Takes a field of the body itself.
    fn setting(&mut self, name: &str, value: Json<'a>) {
        let prompt = &mut self.prompt;
        match name {
            _ if value.is_empty() => {}
            "system" | "instructions" => {
                prompt.turns += 1;
                self.content(value);
            }
            "messages" | "input" | "contents" | "content" | "requests" | "prompt" | "suffix"
            | "systemInstruction" | "system_instruction" => self.content(value),
            "generateContentRequest" | "generate_content_request" => {
                value
                    .entries()
                    .for_each(|(name, value)| self.setting(name.word(), value));
            }
            "tools" | "functions" => {
                prompt.tools += text::schema_tokens(value.raw(), FEW_SAMPLES);
                prompt.grows |= value.items().any(is_hosted);
            }
            "response_format" | "output_format" | "output_config" | "text" => {
                let format = value.get("json_schema").or(value.get("format")).or(value);
                prompt.output_schema +=
                    text::schema_tokens(format.get("schema").raw(), FEW_SAMPLES);
            }
            "previous_response_id"
            | "conversation"
            | "cachedContent"
            | "cached_content"
            | "mcp_servers"
            | "web_search_options"
            | "context" => prompt.grows = true,
            "reasoning_effort" | "reasoning" | "thinking" | "think" => {
                prompt.asks_reasoning |= turns_reasoning_on(value)
            }
            "generationConfig" | "generation_config" => {
                let setting = value.get("thinkingConfig").or(value.get("thinking_config"));
                prompt.asks_reasoning |= turns_reasoning_on(setting);
            }
            "truncation" => prompt.shrinks |= value.word() == "auto",
            "transforms" | "truncate_prompt_tokens" => prompt.shrinks = true,
            "plugins" => (prompt.grows, prompt.shrinks) = (true, true),
            "context_management" => {
                let mut edits = value.get("edits").or(value).items();
                prompt.shrinks |=
                    edits.any(|edit| !edit.get("type").word().starts_with("clear_thinking"));
            }
            _ => {}
        }
    }

    #[inline]
    fn content(&mut self, value: Json<'a>) {
        match value.word() {
            "" => self.parts(value),
            text => self.text.add(text),
        }
    }

    fn parts(&mut self, value: Json<'a>) {
        let kind = OnceCell::new();
        for (name, field) in value.entries() {
            self.field(name.word(), field, &|| {
                *kind.get_or_init(|| value.get("type").word())
            });
        }
        for item in value.items() {
            self.content(item);
        }
    }

    /// Takes a field of a message, or of a part of that `kind`. Ids and signatures cost nothing.
    #[inline]
    fn field(&mut self, name: &str, value: Json<'a>, kind: &dyn Fn() -> &'a str) {
        match name.as_bytes() {
            b"type" | b"id" | b"call_id" | b"tool_call_id" | b"tool_use_id" => {}
            b"role" => self.prompt.turns += 1,
            b"text" | b"content" | b"parts" | b"name" | b"output" | b"tool_calls" | b"function" => {
                self.content(value);
            }
            b"input" | b"args" | b"arguments" => {
                self.prompt.calls += 1;
                self.text.add(value.raw());
            }
            _ => self.rare_field(name, value, kind),
        }
    }

    /// Kept apart, so that the loop over the common fields stays small.
    #[inline(never)]
    fn rare_field(&mut self, name: &str, value: Json<'a>, kind: &dyn Fn() -> &'a str) {
        match name {
            "function_call" | "functionCall" | "function_response" | "functionResponse"
            | "refusal" | "code" | "stdout" => self.content(value),
            "response" => self.text.add(value.raw()),
            "thinking" | "reasoning" | "reasoning_content" => self.reasoning.add(value.word()),
            _ if value.is_empty() => {}
            "image_url" => self.image(value.get("url").or(value).word()),
            "images" => value.items().for_each(|image| self.image(image.word())),
            "source" => match (kind(), value.get("type").word()) {
                ("image", _) => self.image(value.get("data").word()),
                ("document", "text" | "content") => {
                    self.content(value.get("data").or(value.get("content")));
                }
                ("document", _) => self.file(value),
                _ => {}
            },
            "inlineData" | "inline_data" | "fileData" | "file_data"
                if value
                    .get("mimeType")
                    .or(value.get("mime_type"))
                    .word()
                    .starts_with("image") =>
            {
                self.image(value.get("data").word());
            }
            "file_id" if kind() == "input_image" => self.image(""),
            "inlineData" | "inline_data" | "fileData" | "file_data" | "file" | "file_id"
            | "file_url" | "input_audio" | "video_url" => self.file(value),
            "encrypted_content" => self.prompt.grows = true,
            _ => {}
        }
    }

    fn image(&mut self, data: &str) {
        self.prompt.images += 1;
        self.prompt.image_tokens += image::tokens(data);
    }

    fn file(&mut self, file: Json<'_>) {
        self.prompt.file_tokens += FILE_TOKENS + file.raw().len() as u64 / FILE_BYTES_PER_TOKEN;
    }
}

fn is_hosted(tool: Json<'_>) -> bool {
    // Only the first field is looked at: that is where clients name the kind.
    tool.entries()
        .next()
        .is_some_and(|(name, value)| match name.word() {
            "type" | "name" => HOSTED_TOOLS
                .iter()
                .any(|kind| value.word().starts_with(kind)),
            name => name.starts_with("google") || name.starts_with("url"),
        })
}

#[cfg(test)]
mod tests;
