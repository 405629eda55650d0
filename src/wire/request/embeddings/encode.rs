//! The body that asks a provider for embeddings in another API than the client's.

use super::decode::{EmbeddingRequest, Input};
use crate::wire::Fault;
use crate::wire::json::{Text, Writer};
use crate::wire::request::kind::EmbeddingApi;
use crate::wire::request::{Destination, FieldChanges, read};

/// Refuses, or notes as dropped, each setting of `input` that `api` has no place for.
pub fn check(
    api: EmbeddingApi,
    request: EmbeddingRequest<'_>,
    input: &Input<'_>,
    to: &Destination<'_>,
    changes: &mut FieldChanges,
) -> Result<(), Fault> {
    use EmbeddingApi::*;
    let takes_content = matches!(api, GeminiList | GeminiSingle | VertexSingle);
    let is_googles = takes_content || api == VertexPredict;
    if !takes_content {
        input.text()?;
    }
    // A title is embedded with its text.
    if input.title.is_some() && !is_googles {
        return Err(read::not_in(to.format, "title"));
    }
    let takes_task = is_googles || (api == Cohere && cohere_task(input).is_some());
    let task_field = if request.is_gemini() {
        "taskType"
    } else {
        "input_type"
    };
    changes.note_dropped_if(task_field, input.task.is_some() && !takes_task);
    match (api, input.truncate) {
        // The Gemini API always cuts, and the others here never do.
        (GeminiList, Some(false)) => return Err(read::not_in(to.format, "truncate")),
        (OpenAi | Titan, Some(true)) => changes.note_dropped("truncate"),
        _ => {}
    }
    Ok(())
}

/// Where an API has one setting for a whole call, `inputs` agree on it.
pub fn encode(
    api: EmbeddingApi,
    request: EmbeddingRequest<'_>,
    inputs: &[Input<'_>],
    to: &Destination<'_>,
    out: &mut Writer,
) -> Result<(), Fault> {
    let Some(first) = inputs.first() else {
        return Ok(());
    };
    let truncate = first.truncate.unwrap_or(request.truncates());
    out.try_object(|out| {
        match api {
            EmbeddingApi::OpenAi => {
                write_texts(inputs, out.field("model", to.model).key("input"))?;
                out.field("encoding_format", "float");
                out.optional("dimensions", first.dimensions);
            }
            EmbeddingApi::OllamaList | EmbeddingApi::OllamaSingle => {
                write_texts(inputs, out.field("model", to.model).key("input"))?;
                out.field("truncate", truncate);
                out.optional("dimensions", first.dimensions);
            }
            EmbeddingApi::GeminiList | EmbeddingApi::GeminiSingle => {
                let model = format!("models/{}", to.model.trim_start_matches("models/"));
                out.key("requests").array(inputs, |out, input| {
                    out.object(|out| {
                        write_content(input, out.field("model", &model));
                        write_gemini_settings(input, out);
                    });
                });
            }
            EmbeddingApi::VertexSingle => {
                write_content(first, out);
                out.key("embedContentConfig").object(|out| {
                    write_gemini_settings(first, out);
                    out.field("autoTruncate", truncate);
                });
            }
            EmbeddingApi::VertexPredict => {
                out.key("instances").try_array(inputs, write_instance)?;
                out.key("parameters").object(|out| {
                    out.field("autoTruncate", truncate);
                    out.optional("outputDimensionality", first.dimensions);
                });
            }
            EmbeddingApi::Titan => {
                out.field("inputText", first.text()?);
                out.optional("dimensions", first.dimensions);
            }
            EmbeddingApi::Cohere => {
                write_texts(inputs, out.key("texts"))?;
                out.field(
                    "input_type",
                    cohere_task(first).unwrap_or("search_document"),
                );
                out.field("truncate", cohere_truncation(truncate, to.model));
                out.optional("output_dimension", first.dimensions);
            }
        }
        Ok(())
    })
}

fn write_texts(inputs: &[Input<'_>], out: &mut Writer) -> Result<(), Fault> {
    out.try_array(inputs, |out, input| {
        input.text().map(|it| _ = out.value(it))
    })
}

fn write_content(input: &Input<'_>, out: &mut Writer) {
    out.key("content");
    match input.content.text() {
        Some(text) => out.raw(r#"{"parts":[{"text":"#).value(text).raw("}]}"),
        None => out.value(input.content),
    };
}

fn write_gemini_settings(input: &Input<'_>, out: &mut Writer) {
    // The task is a keyword, or the client's own text, which is still escaped.
    out.optional("taskType", input.task.map(Text::escaped));
    out.optional("title", input.title.as_ref());
    out.optional("outputDimensionality", input.dimensions);
}

fn write_instance(out: &mut Writer, input: &Input<'_>) -> Result<(), Fault> {
    let text = input.text()?;
    out.object(|out| {
        out.field("content", text);
        out.optional("task_type", input.task.map(Text::escaped));
        out.optional("title", input.title.as_ref());
    });
    Ok(())
}

fn cohere_task(input: &Input<'_>) -> Option<&'static str> {
    match &*input.task?.to_ascii_uppercase() {
        "RETRIEVAL_DOCUMENT" => Some("search_document"),
        "RETRIEVAL_QUERY" | "QUESTION_ANSWERING" | "FACT_VERIFICATION" | "CODE_RETRIEVAL_QUERY" => {
            Some("search_query")
        }
        "CLASSIFICATION" => Some("classification"),
        "CLUSTERING" => Some("clustering"),
        _ => None,
    }
}

/// On Bedrock, version 4 renamed the end that is cut.
fn cohere_truncation(truncate: bool, model: &str) -> &'static str {
    match (truncate, model.contains("-v3")) {
        (false, _) => "NONE",
        (true, true) => "END",
        (true, false) => "RIGHT",
    }
}
