"""A server on loopback that answers with a function, and a bare client for the gateway."""

import http.client
import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from conversation import Json
from processes import CLIENT_KEY, Gateway


class Seen(NamedTuple):
    """A request as it arrived. Header names are in lower case."""

    method: str
    target: str
    headers: dict[str, str]
    body: bytes


# Bytes are sent as they are.
Response = tuple[int, Json | bytes]


def completion(text: str = "Hello", stop: str = "stop") -> Response:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": stop}
    return 200, {"id": "c", "object": "chat.completion", "model": "m", "choices": [choice]}


def error(status: int, message: str, code: str | None = None) -> Response:
    return status, {"error": {"message": message, "code": code}}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer: Callable[[Seen], Response], tls: ssl.SSLContext | None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.seen: list[Seen] = []
        self.connections: set[int] = set()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        seen = Seen(self.command, self.path, headers, body)
        self.server.seen.append(seen)
        self.server.connections.add(self.client_address[1])
        status, reply = self.server.answer(seen)
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def do_GET(self) -> None:
        self.do_POST()

    def do_PUT(self) -> None:
        self.do_POST()

    def do_HEAD(self) -> None:
        self.do_POST()


@contextmanager
def listening(
    answer: Callable[[Seen], Response], tls: ssl.SSLContext | None = None
) -> Iterator[Server]:
    with Server(answer, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def posts(server: Server) -> list[Seen]:
    """Leaves out model discovery and warm-up."""
    return [seen for seen in server.seen if seen.method == "POST"]


def ask(
    gateway: Gateway, model: str = "p/m", path: str = "/v1/chat/completions", stream: bool = False
) -> tuple[int, str]:
    messages = [{"role": "user", "content": "Grüß dich"}]
    body = json.dumps({"model": model, "max_tokens": 9, "messages": messages, "stream": stream})
    address = gateway.url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("POST", path, body, {"authorization": f"Bearer {CLIENT_KEY}"})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
