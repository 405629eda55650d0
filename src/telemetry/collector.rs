//! The way to the OpenTelemetry collector. The SDK batches spans on a thread of its own.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response};
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use pingora::http::RequestHeader;
use tokio::runtime::{Builder, Runtime};

use super::spans::{self, TraceStart};
use crate::config::{Collector, Config, Live};
use crate::ledger::Row;
use crate::providers::{HttpLimits, Upstream};

const EXPORT: HttpLimits = HttpLimits {
    bytes: 64 << 10,
    time: Duration::from_secs(10),
};
/// How long the last spans may take, at a reload that changes the collector or at the end.
const LAST_MOMENT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Traces(ArcSwapOption<Pipeline>);

struct Pipeline {
    collector: Collector,
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    /// Sends to the collector that the config names, now and after each reload.
    pub fn following(live: &Live, upstream: &Arc<Upstream>) -> Arc<Self> {
        let traces = Arc::<Self>::default();
        traces.configure(&live.current(), upstream);
        let followed = traces.clone();
        let upstream = upstream.clone();
        live.on_reload(move |config| followed.configure(config, &upstream));
        traces
    }

    /// `None` unless traces are sent.
    pub fn begin(&self, head: &RequestHeader) -> Option<Box<TraceStart>> {
        let is_on = self.0.load().is_some();
        is_on.then(|| Box::new(TraceStart::read(head)))
    }

    pub fn record(&self, start: &TraceStart, row: &Row) {
        if let Some(pipeline) = &*self.0.load() {
            spans::record(&pipeline.tracer, start, row);
        }
    }

    /// Sends what is left. This blocks for a moment.
    pub fn finish(&self) {
        self.replace(None);
    }

    fn configure(&self, config: &Arc<Config>, upstream: &Arc<Upstream>) {
        if self.0.load().as_ref().map(|it| &it.collector) == config.collector.as_ref() {
            return;
        }
        let pipeline = config.collector.as_ref().and_then(|collector| {
            let started = Pipeline::start(collector, config, upstream);
            started
                .inspect_err(|error| tracing::warn!(%error, "no traces are sent"))
                .ok()
        });
        self.replace(pipeline);
    }

    /// The old pipeline is shut down here, or the last request to hold it would wait for that.
    fn replace(&self, pipeline: Option<Pipeline>) {
        if let Some(old) = self.0.swap(pipeline.map(Arc::new)) {
            _ = old.provider.shutdown_with_timeout(LAST_MOMENT);
        }
    }
}

impl Pipeline {
    fn start(
        collector: &Collector,
        config: &Arc<Config>,
        upstream: &Arc<Upstream>,
    ) -> Result<Self, Box<dyn Error>> {
        let client = CollectorClient {
            runtime: Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("traces")
                .enable_all()
                .build()?,
            upstream: upstream.clone(),
            config: config.clone(),
            is_failing: AtomicBool::new(false),
        };
        let origin = &collector.url.origin;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(format!("{}://{}", origin.scheme(), origin.authority))
            .with_headers(collector.headers.clone())
            .with_http_client(client)
            .build()?;
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(collector))
            .with_batch_exporter(exporter)
            .build();
        Ok(Self {
            collector: collector.clone(),
            tracer: provider.tracer(env!("CARGO_PKG_NAME")),
            provider,
        })
    }
}

/// What the variables say of this service, with keyweir's name where they give none.
fn resource(collector: &Collector) -> Resource {
    let detected = Resource::builder().build().get(&"service.name".into());
    let detected = detected.map(|name| name.to_string());
    let named = detected.filter(|name| !name.starts_with("unknown_service"));
    let name = collector.service_name.clone().or(named);
    let name = name.unwrap_or(env!("CARGO_PKG_NAME").into());
    Resource::builder().with_service_name(name).build()
}

/// Has the exporter use keyweir's HTTP client, and so its proxy settings.
struct CollectorClient {
    /// The SDK's thread has none.
    runtime: Runtime,
    upstream: Arc<Upstream>,
    config: Arc<Config>,
    /// Only the first of a run of failures is logged.
    is_failing: AtomicBool,
}

impl fmt::Debug for CollectorClient {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CollectorClient").finish_non_exhaustive()
    }
}

#[async_trait]
impl HttpClient for CollectorClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let upstream = self.upstream.clone();
        let config = self.config.clone();
        let exchange = async move {
            let collector = config.collector.as_ref().ok_or("there is no collector")?;
            upstream
                .send(&collector.url, request, &config, EXPORT)
                .await
        };
        let reply = self.runtime.spawn(exchange).await?;
        let problem = match &reply {
            Ok(reply) if reply.status < 300 => None,
            Ok(reply) => Some(format!("the collector answered {}", reply.status)),
            Err(error) => Some(error.clone()),
        };
        let was_failing = self.is_failing.swap(problem.is_some(), Ordering::Relaxed);
        if let Some(error) = problem.filter(|_| !was_failing) {
            tracing::warn!(error, "traces can't be sent");
        }
        let reply = reply?;
        let mut response = Response::builder().status(reply.status).body(reply.body)?;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }
}
