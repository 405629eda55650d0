"""Traces, as the official OTLP definitions decode them."""

import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from processes import CLIENT_KEY, Gateway

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PROMPT = "a marked prompt"
ANSWER = (
    b'{"model":"big-2026","choices":[{"message":{"role":"assistant","content":"a marked answer"},'
    b'"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":2}}'
)


class Server(BaseHTTPRequestHandler):
    """A collector, a provider that works at /good, and one that doesn't at /bad."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, reply = (503, b"{}") if self.path.startswith("/bad") else (200, ANSWER)
        if self.path == "/v1/traces":
            self.server.exports.put((self.headers, body))
            reply = b""
        self.send_response(status)
        self.send_header("content-length", str(len(reply)))
        self.send_header("x-request-id", "req_of_provider")
        self.end_headers()
        self.wfile.write(reply)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.exports, server.url = queue.Queue(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def asking(folder, server, settings="", **env):
    config = f"""
        {settings}
        [providers.mistral]
        base_url = "{server.url}/bad/v1"
        keys = ["made-up"]
        discovery = false
        health.backoff = "50ms"
        [providers.good]
        base_url = "{server.url}/good/v1"
        discovery = false
        [routes]
        smart = ["mistral/small", "good/big"]
    """
    with Gateway(folder, config, OTEL_BSP_SCHEDULE_DELAY="50", **env) as gateway:
        client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=CLIENT_KEY, max_retries=0)

        def ask(model, **headers):
            messages = [{"role": "user", "content": PROMPT}]
            client.chat.completions.create(model=model, messages=messages, extra_headers=headers)

        yield ask


def attributes(holder):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in holder.attributes}


def first_trace(server):
    """The headers and the resource of its export, and its spans. The request's comes last."""
    spans = []
    while not spans or spans[-1].kind != Span.SPAN_KIND_SERVER:
        headers, body = server.exports.get(timeout=60)
        assert b"marked" not in body
        assert CLIENT_KEY.encode() not in body
        [exported] = ExportTraceServiceRequest.FromString(body).resource_spans
        spans += [span for scope in exported.scope_spans for span in scope.spans]
    return headers, attributes(exported.resource), spans


def test_a_request_continues_its_callers_trace_with_its_waits_and_attempts(tmp_path, server):
    with asking(tmp_path, server, f'[telemetry]\notlp = "{server.url}"') as ask:
        ask("good/big", traceparent=f"00-{'1' * 32}-{PARENT}-00")
        ask("smart", traceparent=f"00-{TRACE}-{PARENT}-01")
        _, resource, [*children, request] = first_trace(server)

    assert resource["service.name"] == "keyweir"
    assert (request.name, request.parent_span_id.hex()) == ("chat smart", PARENT)
    assert attributes(request)["gen_ai.usage.input_tokens"] == 9
    children.sort(key=lambda span: span.start_time_unix_nano)
    names = [span.name for span in children]
    assert names == ["chat small", "wait backoff", "chat small", "chat big"]
    for span in children:
        assert (span.trace_id.hex(), span.parent_span_id) == (TRACE, request.span_id)
        assert request.start_time_unix_nano <= span.start_time_unix_nano
        assert span.end_time_unix_nano <= request.end_time_unix_nano
    failed, answered = children[0], children[-1]
    assert (failed.kind, failed.status.code) == (Span.SPAN_KIND_CLIENT, Status.STATUS_CODE_ERROR)
    assert attributes(failed)["gen_ai.provider.name"] == "mistral_ai"
    assert attributes(failed)["http.response.status_code"] == 503
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "big",
        "gen_ai.response.model": "big-2026",
        "gen_ai.usage.output_tokens": 2,
        "keyweir.provider_request_id": "req_of_provider",
    }
    assert expected.items() <= attributes(answered).items()


def test_the_standard_variables_are_enough(tmp_path, server):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20made-up",
        "OTEL_SERVICE_NAME": "gateway",
    }
    with asking(tmp_path, server, **variables) as ask:
        ask("good/big", traceparent="garbled")
        headers, resource, spans = first_trace(server)
    assert (headers["authorization"], resource["service.name"]) == ("Bearer made-up", "gateway")
    assert spans[-1].parent_span_id == b""


def test_a_collector_that_never_answers_holds_up_no_request(tmp_path, server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        table = f'[telemetry]\notlp = "http://127.0.0.1:{silent.getsockname()[1]}"'
        with asking(tmp_path, server, table, OTEL_BSP_MAX_QUEUE_SIZE="8") as ask:
            ask("good/big")
            silent.settimeout(60)
            with silent.accept()[0], ThreadPoolExecutor(4) as pool:
                assert len(list(pool.map(ask, ["good/big"] * 40))) == 40
