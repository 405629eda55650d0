"""Two gateways behind HAProxy, which follows `/readyz` and retries nothing."""

import http.client
import json
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from loopback import Response, Seen, completion, eventually, listening
from processes import KEYWEIR, Process

HAPROXY = shutil.which("haproxy")
CALLERS = 4
BODY = json.dumps({"model": "p/m", "messages": [{"role": "user", "content": "Hello"}]})


def slowly(_: Seen) -> Response:
    """Keeps requests in flight whenever a signal comes."""
    time.sleep(0.03)
    return completion()


@contextmanager
def reserved_port() -> Iterator[int]:
    """Bound but not listening, so that nothing else is given the port while a server restarts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def start_gateway(folder: Path, port: int, provider: str) -> Process:
    folder.mkdir(exist_ok=True)
    (folder / "keyweir.toml").write_text(f"""
        server = {{ listen = "{port}", admin_listen = "0", allow_anonymous = true }}
        timeouts.drain_delay = "3s"
        providers.p.base_url = "{provider}"
    """)
    return Process([KEYWEIR], folder, {})


def start_balancer(folder: Path, port: int, backends: list[int]) -> Process:
    assert HAPROXY
    servers = (f"server g{at} 127.0.0.1:{at} check inter 100ms fall 1 rise 1" for at in backends)
    lines = [
        "global",
        "maxconn 100",
        "listen gateways",
        "mode http",
        f"bind 127.0.0.1:{port}",
        "balance roundrobin",
        "retries 0",
        "option httpchk GET /readyz",
        *(f"timeout {name} 30s" for name in ("connect", "client", "server", "check")),
        *servers,
    ]
    (folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
    return Process([HAPROXY, "-db", "-f", "haproxy.cfg"], folder, {})


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def keep_asking(port: int, done: threading.Event) -> list[int]:
    statuses = []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        while not done.is_set():
            connection.request("POST", "/v1/chat/completions", BODY)
            reply = connection.getresponse()
            reply.read()
            statuses.append(reply.status)
    return statuses


@pytest.mark.skipif(not HAPROXY, reason="haproxy is not installed")
def test_a_rolling_restart_fails_no_request(tmp_path: Path) -> None:
    with ExitStack() as stack:
        provider = stack.enter_context(listening(slowly))
        front, *ports = (stack.enter_context(reserved_port()) for _ in range(3))

        def start(port: int) -> Process:
            gateway = stack.enter_context(start_gateway(tmp_path / str(port), port, provider.url))
            gateway.wait_for("keyweir listening")
            return gateway

        gateways = {port: start(port) for port in ports}
        balancer = stack.enter_context(start_balancer(tmp_path, front, ports))
        eventually(lambda: is_open(front))
        done = threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor(CALLERS))
        stack.callback(done.set)
        callers = [pool.submit(keep_asking, front, done) for _ in range(CALLERS)]
        for port, old in gateways.items():
            old.wait_for("status=200")
            since = len(balancer.log())
            old.child.terminate()
            assert old.child.wait(60) == 0
            new = start(port)
            balancer.wait_for(f"g{port} is UP", since)
            new.wait_for("status=200")
        done.set()
        statuses = [status for caller in callers for status in caller.result()]
    print(f"{len(statuses)} requests")
    assert set(statuses) == {200}
