"""The limits over TLS and HTTP/2, with curl. Those over plain HTTP are in tests/gateway/limits."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from test_deploy import AUTHORITY, TLS, Serving, issue, write_config
from trickle import Stream, Trickle, trickling

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
EMPTY_SETTINGS = b"\0\0\0\4\0\0\0\0\0"
versions = pytest.mark.parametrize("version", ["2", "1.1"])


@contextmanager
def serving(folder: Path, settings: str) -> Iterator[tuple[str, Trickle]]:
    issue(folder)
    with trickling() as provider:
        write_config(folder, provider, f'listen = "127.0.0.1:0"\n{TLS}\n{settings}')
        with Serving(folder) as gateway:
            yield gateway.urls[0], provider


def curl(folder: Path, url: str, version: str, *flags: str) -> Stream:
    return Stream(folder, url, f"--http{version}", "--cacert", folder / "ca.pem", *flags)


@versions
def test_a_connection_over_the_limit_is_told_so(tmp_path: Path, version: str) -> None:
    with (
        serving(tmp_path, "max_connections = 1") as (url, provider),
        curl(tmp_path, url, version) as running,
    ):
        running.wait_for("first half")
        with curl(tmp_path, url, version) as surplus:
            reply = surplus.finish()
        assert f"HTTP/{version} 503" in reply
        assert "retry-after: 1" in reply.lower()
        assert "max_connections" in reply
        provider.go.set()
        assert "second half" in running.finish()


@versions
@pytest.mark.parametrize(
    ("setting", "flags", "status"),
    [
        ('max_body = "1MB"', [], 413),
        ('[timeouts]\nrequest = "500ms"', ["--limit-rate", "500k"], 408),
    ],
)
def test_a_client_that_is_still_sending_reads_its_refusal(
    tmp_path: Path, version: str, setting: str, flags: list[str], status: int
) -> None:
    with (
        serving(tmp_path, setting) as (url, _),
        curl(tmp_path, url, version, "-H", "expect:", *flags) as client,
    ):
        reply = client.finish()
    assert f"HTTP/{version} {status}" in reply
    assert '{"error":{"message":"the request body' in reply


@pytest.mark.parametrize("sent", [b"", PREFACE[:9], PREFACE + EMPTY_SETTINGS])
def test_an_http2_connection_without_a_request_is_closed(tmp_path: Path, sent: bytes) -> None:
    context = ssl.create_default_context()
    AUTHORITY.configure_trust(context)
    context.set_alpn_protocols(["h2"])
    with (
        serving(tmp_path, '[timeouts]\nrequest = "2s"\nclient_idle = "2s"') as (url, _),
        socket.create_connection(("127.0.0.1", int(url.rsplit(":", 1)[1])), 30) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        assert secure.selected_alpn_protocol() == "h2"
        secure.sendall(sent)
        # A connection that stays open makes this time out.
        assert secure.makefile("rb").read()[3] == EMPTY_SETTINGS[3]
