"""A provider whose streams stop halfway until they are let go, and curl as their client."""

import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from processes import CLIENT_KEY, Process


class Trickle(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.go = threading.Event()
        self.config = f"""
            [providers.p]
            base_url = "http://127.0.0.1:{self.server_port}"
            discovery = false
        """


class Handler(BaseHTTPRequestHandler):
    server: Trickle

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.event("first half", None)
        self.server.go.wait(120)
        self.event("second half", "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def event(self, text: str, stop: str | None) -> None:
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": stop}
        self.wfile.write(f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\n".encode())


@contextmanager
def trickling() -> Iterator[Trickle]:
    with Trickle() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.go.set()
            server.shutdown()


CURL = shutil.which("curl")


class Stream(Process):
    """A streamed request with a prompt of two megabytes. Its log has the reply, head and all."""

    def __init__(self, parent: Path, url: str, *flags: str | Path, key: str = CLIENT_KEY) -> None:
        if not CURL:
            pytest.skip("curl is not installed")
        folder = parent / f"stream-{len(list(parent.glob('stream-*')))}"
        folder.mkdir()
        messages = [{"role": "user", "content": "word " * (400_000 if key == CLIENT_KEY else 1)}]
        body = {"model": "p/m", "stream": True, "messages": messages}
        (folder / "body").write_text(json.dumps(body))
        request = ["-H", f"authorization: Bearer {key}", "--data-binary", "@body"]
        super().__init__(
            [CURL, "-qsSNi", *flags, *request, f"{url}/v1/chat/completions"], folder, {}
        )

    def finish(self) -> str:
        assert self.child.wait(120) == 0, self.log()
        return self.log()
