//! What a client asks to have embedded, whichever API it speaks.

use crate::wire::gemini::{EitherCase, camel_case};
use crate::wire::json::{Json, Text};
use crate::wire::request::kind::EmbeddingApi;
use crate::wire::request::{FieldChanges, read};
use crate::wire::{Fault, Format};

/// Vendors' fields that ask for other numbers than floats.
const NUMBER_TYPES: [&str; 3] = ["output_dtype", "embed_dtype", "embedding_type"];
/// The fields that are read here, beside those.
const OPENAI_FIELDS: [&str; 7] = [
    "model",
    "input",
    "dimensions",
    "output_dimension",
    "encoding_format",
    "input_type",
    "truncate",
];
const OLLAMA_FIELDS: [&str; 5] = ["model", "input", "prompt", "dimensions", "truncate"];
const GEMINI_FIELDS: [&str; 8] = [
    "model",
    "requests",
    "content",
    "embedContentConfig",
    "taskType",
    "title",
    "outputDimensionality",
    "autoTruncate",
];

/// A client's body, and the API that it is in.
#[derive(Clone, Copy)]
pub struct EmbeddingRequest<'a> {
    pub api: EmbeddingApi,
    pub body: Json<'a>,
}

/// One thing to embed, with its settings. Only Gemini's may differ within a request.
pub struct Input<'a> {
    /// A string, or Gemini's `Content`.
    pub content: Json<'a>,
    pub dimensions: Option<u64>,
    /// In Gemini's words, such as `RETRIEVAL_QUERY`.
    pub task: Option<&'a str>,
    pub title: Option<Text<'a>>,
    /// Whether a text that is too long is to be cut, if the client says.
    pub truncate: Option<bool>,
}

impl<'a> EmbeddingRequest<'a> {
    /// The field that holds the list, in an API that has one.
    pub fn list(self) -> Json<'a> {
        match self.api {
            EmbeddingApi::GeminiList => self.body.get("requests"),
            _ => self.body.get("input"),
        }
    }

    /// The items, each of which gets one vector.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let list = self.list();
        let (many, one) = match self.api {
            EmbeddingApi::GeminiSingle => (Json::ABSENT, self.body),
            EmbeddingApi::OllamaSingle => (Json::ABSENT, self.body.get("prompt")),
            // A list of numbers is one text, given as tokens.
            _ if list.is_array() && list.first().number().is_none() => (list, Json::ABSENT),
            _ => (Json::ABSENT, list),
        };
        many.items().chain((!one.is_empty()).then_some(one))
    }

    pub fn is_gemini(self) -> bool {
        matches!(
            self.api,
            EmbeddingApi::GeminiList | EmbeddingApi::GeminiSingle
        )
    }

    /// What the client's own API does to a text that is too long, unless it is told otherwise.
    pub fn truncates(self) -> bool {
        self.api != EmbeddingApi::OpenAi
    }

    pub fn wants_base64(self) -> bool {
        self.api == EmbeddingApi::OpenAi && self.body.get("encoding_format").word() == "base64"
    }

    /// The field by which the client asks for something other than floats, if it does.
    pub fn other_numbers(self) -> Option<&'static str> {
        let is_other = |name: &&str| {
            !matches!(
                self.body.get(name).word(),
                "" | "float" | "float32" | "base64"
            )
        };
        NUMBER_TYPES
            .into_iter()
            .chain(["encoding_format"])
            .find(is_other)
    }

    pub fn dimensions_field(self) -> &'static str {
        if self.is_gemini() {
            "outputDimensionality"
        } else {
            "dimensions"
        }
    }

    /// Zero asks for the model's own length.
    pub fn dimensions(self, item: Json<'a>) -> Option<u64> {
        self.stated_dimensions(item).count().filter(|it| *it > 0)
    }

    fn stated_dimensions(self, item: Json<'a>) -> Json<'a> {
        if self.is_gemini() {
            return gemini_setting(item, "outputDimensionality");
        }
        let body = self.body;
        body.get("dimensions").or(body.get("output_dimension"))
    }

    pub fn task(self, item: Json<'a>) -> Option<&'a str> {
        if self.is_gemini() {
            let task = gemini_setting(item, "taskType").word();
            return (!matches!(task, "" | "TASK_TYPE_UNSPECIFIED")).then_some(task);
        }
        match self.body.get("input_type").word() {
            "search_query" | "query" => Some("RETRIEVAL_QUERY"),
            "search_document" | "document" | "passage" => Some("RETRIEVAL_DOCUMENT"),
            "classification" => Some("CLASSIFICATION"),
            "clustering" => Some("CLUSTERING"),
            _ => None,
        }
    }

    /// Checks the fields of the body itself, and notes those that no other API has.
    pub fn check(self, format: Format, changes: &mut FieldChanges) -> Result<(), Fault> {
        if let Some(field) = self.other_numbers() {
            return Err(read::only_in(format, field));
        }
        let body = self.body;
        if body.get("normalize").bool() == Some(false) {
            return Err(read::only_in(format, "normalize"));
        }
        if self.items().next().is_none() {
            return Err(Fault::field(
                self.input_field(),
                "is empty; send a text to embed",
            ));
        }
        let is_unknown_task = !body.get("input_type").is_empty() && self.task(body).is_none();
        changes.note_dropped_if("input_type", is_unknown_task);
        self.drop_unread(body, changes);
        Ok(())
    }

    pub fn input_field(self) -> &'static str {
        match self.api {
            EmbeddingApi::GeminiList => "requests",
            EmbeddingApi::GeminiSingle => "content",
            EmbeddingApi::OllamaSingle => "prompt",
            _ => "input",
        }
    }

    pub fn decode(self, item: Json<'a>, changes: &mut FieldChanges) -> Result<Input<'a>, Fault> {
        read::count(self.dimensions_field(), self.stated_dimensions(item))?;
        let truncate = self.body.get("truncate");
        let mut input = Input {
            content: item,
            dimensions: self.dimensions(item),
            task: self.task(item),
            title: None,
            // Some vendors name the end to cut, or `NONE`.
            truncate: (truncate.bool())
                .or(truncate.string().map(|it| !it.eq_ignore_ascii_case("none"))),
        };
        if self.is_gemini() {
            self.drop_unread(item, changes);
            self.drop_unread(item.field("embedContentConfig"), changes);
            input.content = item.get("content");
            input.title = gemini_setting(item, "title").filled_text();
            input.truncate = gemini_setting(item, "autoTruncate").bool();
        } else if item.text().is_none() {
            let problem = "must be text for this model, whose API takes no tokens or objects; with \
                LangChain, set `check_embedding_ctx_length=False`";
            return Err(Fault::field(self.input_field(), problem));
        }
        Ok(input)
    }

    fn drop_unread(self, object: Json<'_>, changes: &mut FieldChanges) {
        let is_read = |name: &str| match self.api {
            EmbeddingApi::OpenAi => OPENAI_FIELDS.contains(&name) || NUMBER_TYPES.contains(&name),
            _ if self.is_gemini() => GEMINI_FIELDS.contains(&&*camel_case(name)),
            _ => OLLAMA_FIELDS.contains(&name),
        };
        for (name, value) in object.fields() {
            if !is_read(&name) && !value.is_empty() {
                changes.drop_unknown(&name, value);
            }
        }
    }
}

fn gemini_setting<'a>(request: Json<'a>, name: &str) -> Json<'a> {
    let nested = request.field("embedContentConfig").field(name);
    nested.or(request.field(name))
}

impl<'a> Input<'a> {
    /// The input as one text. Other APIs would give each of several parts a vector of its own.
    pub fn text(&self) -> Result<Text<'a>, Fault> {
        let mut parts = self.content.get("parts").one_or_many();
        let only = parts.next().filter(|_| parts.next().is_none());
        let text = only.map_or(self.content, |part| part.get("text")).text();
        text.ok_or_else(|| {
            let problem = "must have one part of text for this model; send each text as a \
                content of its own";
            Fault::field("content", problem)
        })
    }
}
