//! A request's spans, by OpenTelemetry's GenAI conventions. They are made from its ledger row, and
//! so hold no prompt, secret or path.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;
use pingora::http::RequestHeader;

use crate::classify::Verdict;
use crate::ledger::{AttemptRow, Row, Used};
use crate::wire::{ClientEndpoint, Format, Operation};

/// The conventions' names for the providers that keyweir's presets name otherwise.
const PROVIDER_NAMES: [(&str, &str); 6] = [
    ("azure", "azure.ai.openai"),
    ("bedrock", "aws.bedrock"),
    ("gemini", "gcp.gemini"),
    ("mistral", "mistral_ai"),
    ("vertex", "gcp.vertex_ai"),
    ("xai", "x_ai"),
];

/// What a trace needs of a request's head.
pub struct TraceStart {
    /// Invalid if the caller sent no `traceparent`.
    parent: SpanContext,
    /// `None` if no model is asked.
    operation: Option<&'static str>,
}

impl TraceStart {
    pub(super) fn read(head: &RequestHeader) -> Self {
        let headers = HeaderExtractor(&head.headers);
        let caller = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let parent = caller.span().span_context().clone();
        let endpoint = ClientEndpoint::find(&head.uri, &head.headers).ok();
        Self {
            parent,
            operation: endpoint.and_then(operation_name),
        }
    }
}

fn operation_name(endpoint: ClientEndpoint) -> Option<&'static str> {
    Some(match endpoint.operation {
        Operation::Generate { .. } if endpoint.client.format() == Format::Gemini => {
            "generate_content"
        }
        Operation::Generate { .. } => "chat",
        Operation::Forward {
            path: "/completions",
            ..
        } => "text_completion",
        Operation::Forward { path, .. } if path.contains("mbed") => "embeddings",
        Operation::Forward { path, .. } => path.trim_start_matches('/'),
        _ => return None,
    })
}

/// Makes the span of the request, and those of its waits and its attempts.
pub(super) fn record(tracer: &SdkTracer, start: &TraceStart, row: &Row) {
    let began = UNIX_EPOCH + row.time.unix().saturating_sub(millis(row.duration_ms));
    let operation = start.operation.unwrap_or("request");
    let name = format!("{operation} {}", row.route.as_deref().unwrap_or_default());
    // The sampler would take an invalid parent for one that wasn't sampled.
    let caller = match start.parent.is_valid() {
        true => Context::new().with_remote_span_context(start.parent.clone()),
        false => Context::new(),
    };
    let mut request = SpanBuilder::from_name(name.trim_end().to_owned())
        .with_kind(SpanKind::Server)
        .with_start_time(began)
        .start_with_context(tracer, &caller);
    if !request.is_recording() {
        return;
    }
    let parent = Context::new().with_remote_span_context(request.span_context().clone());
    let child = |name: String, kind, started_ms| {
        let started: SystemTime = began + millis(started_ms);
        let builder = SpanBuilder::from_name(name)
            .with_kind(kind)
            .with_start_time(started);
        (builder.start_with_context(tracer, &parent), started)
    };
    for wait in &row.waited_for {
        let (mut span, started) = child(
            format!("wait {}", wait.limit),
            SpanKind::Internal,
            wait.started_ms,
        );
        span.set_attribute(KeyValue::new("keyweir.limit", wait.limit.clone()));
        span.set_attribute(KeyValue::new("keyweir.scope", wait.scope.clone()));
        span.end_with_timestamp(started + millis(wait.duration_ms));
    }
    for (index, attempt) in row.attempt_log.iter().enumerate() {
        let name = format!("{operation} {}", attempt.model);
        let (mut span, started) = child(name, SpanKind::Client, attempt.started_ms);
        span.set_attribute(KeyValue::new("gen_ai.operation.name", operation));
        describe_attempt(&mut span, attempt, row, index + 1 == row.attempt_log.len());
        span.end_with_timestamp(started + millis(attempt.duration_ms));
    }
    request.set_attributes(
        start
            .operation
            .map(|name| KeyValue::new("gen_ai.operation.name", name)),
    );
    describe_request(&mut request, row);
    request.end_with_timestamp(began + millis(row.duration_ms));
}

fn describe_request(span: &mut impl Span, row: &Row) {
    span.set_attribute(KeyValue::new("keyweir.request_id", row.request_id.clone()));
    span.set_attribute(KeyValue::new(
        "http.response.status_code",
        i64::from(row.status),
    ));
    set_texts(
        span,
        [
            ("gen_ai.request.model", &row.route),
            ("gen_ai.response.model", &row.served_model),
            ("user.id", &row.user),
            ("keyweir.client", &row.client),
            ("keyweir.team", &row.team),
            ("keyweir.purpose", &row.purpose),
        ],
    );
    if !row.tags.is_empty() {
        let tags = Array::String(row.tags.iter().map(|tag| tag.clone().into()).collect());
        span.set_attribute(KeyValue::new("keyweir.tags", Value::Array(tags)));
    }
    if let Some(provider) = &row.provider {
        set_provider(span, provider);
        set_usage(span, &row.used);
    }
    set_first_chunk(span, row.first_token_ms);
    if row.status >= 400 && row.status != Row::CLIENT_LEFT {
        span.set_attribute(KeyValue::new("error.type", row.status.to_string()));
        span.set_status(Status::error(row.error.clone().unwrap_or_default()));
    }
}

/// The row has the last attempt's served model, and the only attempt's usage.
fn describe_attempt(span: &mut impl Span, attempt: &AttemptRow, row: &Row, is_last: bool) {
    set_provider(span, &attempt.provider);
    span.set_attribute(KeyValue::new("gen_ai.request.model", attempt.model.clone()));
    span.set_attribute(KeyValue::new("keyweir.key", attempt.key.clone()));
    span.set_attribute(KeyValue::new("keyweir.verdict", attempt.verdict.clone()));
    let status = attempt.status.map(i64::from);
    span.set_attributes(status.map(|status| KeyValue::new("http.response.status_code", status)));
    set_texts(
        span,
        [("keyweir.provider_request_id", &attempt.provider_request_id)],
    );
    if is_last {
        set_texts(span, [("gen_ai.response.model", &row.served_model)]);
        set_first_chunk(
            span,
            row.first_token_ms
                .and_then(|at| at.checked_sub(attempt.started_ms)),
        );
    }
    let whole = (row.attempt_log.len() == 1).then_some(&row.used);
    if let Some(used) = attempt.used.as_ref().or(whole) {
        set_usage(span, used);
    }
    if ![Verdict::Success.name(), Verdict::Cancelled.name()].contains(&&*attempt.verdict) {
        span.set_attribute(KeyValue::new("error.type", attempt.verdict.clone()));
        span.set_status(Status::error(""));
    }
}

fn set_provider(span: &mut impl Span, provider: &Arc<str>) {
    let known = PROVIDER_NAMES.iter().find(|(ours, _)| **ours == **provider);
    let name: Value = known.map_or_else(|| provider.clone().into(), |(_, name)| (*name).into());
    span.set_attribute(KeyValue::new("gen_ai.provider.name", name));
    span.set_attribute(KeyValue::new("keyweir.provider", provider.clone()));
}

fn set_usage(span: &mut impl Span, used: &Used) {
    let counts = [
        ("gen_ai.usage.input_tokens", used.input_tokens),
        ("gen_ai.usage.output_tokens", used.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", used.cached_tokens),
        (
            "gen_ai.usage.cache_write.input_tokens",
            used.cache_write_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            used.reasoning_tokens,
        ),
    ];
    let counts = counts.into_iter().filter(|(_, count)| *count > 0);
    span.set_attributes(counts.map(|(name, count)| KeyValue::new(name, count)));
    span.set_attributes(
        used.cost_usd
            .map(|usd| KeyValue::new("keyweir.cost_usd", usd)),
    );
}

fn set_first_chunk(span: &mut impl Span, after_ms: Option<u32>) {
    let seconds = after_ms.map(|ms| millis(ms).as_secs_f64());
    span.set_attributes(seconds.map(|it| KeyValue::new("gen_ai.response.time_to_first_chunk", it)));
}

fn set_texts<const N: usize>(span: &mut impl Span, texts: [(&'static str, &Option<Arc<str>>); N]) {
    let known = texts
        .into_iter()
        .filter_map(|(name, text)| Some((name, text.clone()?)));
    span.set_attributes(known.map(|(name, text)| KeyValue::new(name, text)));
}

fn millis(count: u32) -> Duration {
    Duration::from_millis(count.into())
}
