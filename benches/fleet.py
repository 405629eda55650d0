"""Measures what a fleet of three gateways costs its Valkey, and how fully it uses a cap.

It needs valkey-server on PATH, and takes about four minutes. The server's own CPU time is what is
measured, so any build of keyweir will do.
"""

import argparse
import http.client
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GATEWAYS = 3
# A minute's window is at its largest only after a minute.
WARM_UP, SECONDS = 60, 15
REPLAYS = 3
FIELDS = {
    "used_cpu_sys:|used_cpu_user:": 1e6,
    "cmdstat_evalsha:calls=": 1,
    "total_net_input_bytes:|total_net_output_bytes:": 1e-3,
}
LIMITS = {
    "A cap": "limits.max_concurrent = 1000",
    "A provider's cap; a key's `rpm`, `tpm` and `rpd`": "limits.max_concurrent = 1000\n"
    "key_limits = { rpm = 1000000, tpm = 1000000000, rpd = 100000000 }",
}
QUESTION = json.dumps({"model": "a/m", "messages": [{"role": "user", "content": "Hello"}]})
ANSWER = json.dumps(
    {
        "choices": [{"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 2},
    }
).encode()


class Provider(BaseHTTPRequestHandler):
    """Answers after `delay`, and notes when each call began and ended."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    delay = 0.0
    calls: list[tuple[float, float]]

    def do_POST(self) -> None:
        began = time.monotonic()
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(self.delay)
        self.calls.append((began, time.monotonic()))
        head = f"HTTP/1.1 200 OK\r\ncontent-length: {len(ANSWER)}\r\n\r\n"
        self.wfile.write(head.encode() + ANSWER)


@contextmanager
def running(command: list[str], folder: Path, ready: str) -> Iterator[re.Match[str]]:
    """Runs a program until the block ends, which begins when its output matches `ready`."""
    folder.mkdir(exist_ok=True)
    env = {"KEYWEIR_LOG": "warn"} if command[0] != "valkey-server" else None
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        while not (found := re.search(ready, (folder / "log").read_text())):
            if process.poll() is not None:
                sys.exit((folder / "log").read_text())
            time.sleep(0.05)
        yield found
        if "Cut off" in (folder / "log").read_text():
            sys.exit("a gateway was cut off, so the figures would be wrong")
    finally:
        process.kill()
        process.wait()


@contextmanager
def fleet(binary: Path, provider: int, limits: str) -> Iterator[tuple[int, list[int]]]:
    """Gives the ports of a new server and of its gateways."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keyweir-fleet-")))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = ["valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        stack.enter_context(running(server, root, "Ready to accept"))
        ports = []
        for folder in (root / str(number) for number in range(GATEWAYS)):
            folder.mkdir()
            (folder / "keyweir.toml").write_text(f"""
                server = {{ listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0", data_dir = "d" }}
                fleet = {{ redis_url = "redis://127.0.0.1:{port}", timeout = "5s" }}
                [providers.a]
                base_url = "http://127.0.0.1:{provider}/v1"
                discovery = false
                {limits}
            """)
            gateway = running([str(binary)], folder, r"listening on http://\S+:(\d+)\s")
            ports.append(int(stack.enter_context(gateway)[1]))
        yield port, ports


def load(ports: list[int], seconds: float) -> int:
    """Keeps one request in flight to each of `ports`, and gives the number that were answered."""
    end = time.monotonic() + seconds

    def ask(port: int) -> int:
        answered = 0
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            while time.monotonic() < end:
                headers = {"content-type": "application/json"}
                connection.request("POST", "/v1/chat/completions", QUESTION, headers)
                reply = connection.getresponse()
                if (body := reply.read()) and reply.status != 200:
                    sys.exit(f"a request failed: {body!r}")
                answered += 1
        return answered

    with ThreadPoolExecutor(len(ports)) as pool:
        return sum(pool.map(ask, ports))


def talk(port: int, commands: bytes, meanwhile: Callable[[], object] = int) -> str:
    """Sends commands, and gives all that the server says until `meanwhile` has returned."""
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(commands)
        meanwhile()
        connection.sendall(b"QUIT\r\n")
        return connection.makefile().read()


def spent(port: int, work: Callable[[], int]) -> list[float]:
    """The server's CPU microseconds, script calls and kilobytes, for each request of `work`."""

    def totals() -> list[float]:
        info = talk(port, b"INFO everything\r\n")
        return [
            scale * sum(map(float, re.findall(rf"^(?:{fields})([\d.]+)", info, re.MULTILINE)))
            for fields, scale in FIELDS.items()
        ]

    before, requests = totals(), work()
    return [(end - start) / requests for start, end in zip(before, totals(), strict=True)]


def record(server: int, ports: list[int]) -> Callable[[], int]:
    """Gives a function that sends the calls of some requests again, with no pause between them."""
    answered = []
    heard = talk(server, b"MONITOR\r\n", lambda: answered.append(load(ports, 5)))
    calls = "".join(f"{call}\r\n" for call in re.findall(r'"EVALSHA".*', heard))
    calls = re.sub(r'(deadline\\":)\d+', r"\g<1>1e15", calls)

    def replay() -> int:
        if re.search(r"^-", talk(server, calls.encode() * REPLAYS), re.MULTILINE):
            sys.exit("the server refused a replayed call")
        return answered[0] * REPLAYS

    return replay


def measure_cost(binary: Path, provider: int) -> None:
    print("| Limits | In flight | Calls | kB | CPU, µs | Replayed, µs |\n|-|-:|-:|-:|-:|-:|")
    for name, limits in LIMITS.items():
        with fleet(binary, provider, limits) as (server, gateways):
            load(gateways[:1], WARM_UP)
            for ports in (gateways, gateways * 32):
                cpu, calls, traffic = spent(server, partial(load, ports, SECONDS))
                replayed, *_ = spent(server, record(server, ports))
                figures = f"{calls:.2f} | {traffic:.1f} | {cpu:.0f} | {replayed:.0f}"
                print(f"| {name} | {len(ports)} | {figures} |", flush=True)


def measure_use(binary: Path, provider: int, cap: int, delay: float) -> None:
    Provider.calls, Provider.delay = [], delay
    with fleet(binary, provider, f"limits.max_concurrent = {cap}") as (_, gateways):
        load(gateways * cap, SECONDS)
    calls = Provider.calls
    peak = max(sum(began <= moment < ended for began, ended in calls) for moment, _ in calls)
    first, last = min(calls)[0], max(calls)[0]
    busy = sum(min(ended, last) - began for began, ended in calls) / (last - first)
    print(f"A cap of {cap}, calls of {delay} s: at most {peak} at once, {busy / cap:.1%} used")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="any build of keyweir")
    binary = parser.parse_args().binary.resolve()
    Provider.calls, ThreadingHTTPServer.request_queue_size = [], 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        for delay in (1.0, 0.2):
            measure_use(binary, provider.server_port, 8, delay)
        Provider.delay = 0
        measure_cost(binary, provider.server_port)


if __name__ == "__main__":
    main()
