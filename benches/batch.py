"""Runs a batch of 50,000 lines through the official SDK, across a `kill -9` and an upgrade.

It fails unless each line has exactly one result, which is its own, only calls in flight were sent
again, and no process grew by 50 MiB. Memory is read from /proc, so it needs Linux.
"""

import argparse
import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import openai
from openai.types import Batch

GOAL_MIB = 50
CONCURRENCY = 128
KEY = "made-up-key-of-the-job"
CONFIG = """
server = {{ listen = "127.0.0.1:{port}", admin_listen = "127.0.0.1:0", data_dir = "data" }}
providers.echo = {{ base_url = "http://127.0.0.1:{provider}/v1", keys = ["x"], discovery = false }}
clients.job.key = "{key}"
"""


class Provider:
    """Answers each prompt with its first word after `delay`, and counts how often it got each."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.calls: Counter[str] = Counter()
        self.socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        threading.Thread(target=asyncio.run, args=[self.serve()], daemon=True).start()

    async def serve(self) -> None:
        server = await asyncio.start_server(self.answer, sock=self.socket, backlog=1024)
        await server.serve_forever()

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.findall(rb"(?i)content-length: (\d+)", head)[0]
                request = json.loads(await reader.readexactly(int(length)))
                word = request["messages"][0]["content"].split()[0]
                self.calls[word] += 1
                await asyncio.sleep(self.delay)
                message = {"role": "assistant", "content": word}
                choice = {"index": 0, "message": message, "finish_reason": "stop"}
                usage = {"prompt_tokens": 900, "completion_tokens": 1}
                body = json.dumps({"id": "c", "choices": [choice], "usage": usage}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        writer.close()


class Gateway:
    """One process, and the most memory that it has had."""

    def __init__(self, binary: Path, folder: Path, *flags: str) -> None:
        log = Path(tempfile.mkstemp(".log", dir=folder)[1])
        with log.open("w") as output:
            command = [str(binary), "serve", *flags]
            self.child = subprocess.Popen(command, cwd=folder, env={}, stdout=output, stderr=output)
        while "listening on" not in log.read_text():
            if self.child.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.01)
        self.peak_mib = 0.0

    def measure(self) -> float:
        if self.child.poll() is None:
            status = Path(f"/proc/{self.child.pid}/status").read_text()
            for kib in re.findall(r"VmHWM:\s+(\d+)", status):
                self.peak_mib = int(kib) / 1024
        return self.peak_mib

    def kill(self) -> None:
        self.measure()
        self.child.kill()
        self.child.wait()


def write_input(path: Path, lines: int, line_bytes: int) -> None:
    with path.open("w") as file:
        for number in range(lines):
            prompt = f"{number} " + "river " * (line_bytes // 6)
            body = {"model": "echo/model", "messages": [{"role": "user", "content": prompt}]}
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"}
            print(json.dumps({**line, "body": body}), file=file)


def wait_for(client: openai.OpenAI, batch: Batch, completed: int, watched: list[Gateway]) -> Batch:
    """Waits until the batch has ended, or has more than `completed` answers."""
    while batch.status == "in_progress":
        if batch.request_counts and batch.request_counts.completed > completed:
            break
        time.sleep(0.1)
        for gateway in watched:
            gateway.measure()
        batch = client.batches.retrieve(batch.id)
    return batch


def count_right(client: openai.OpenAI, batch: Batch) -> Counter[str]:
    """How many results each line has that are the answer to its own prompt."""
    right: Counter[str] = Counter()
    with client.files.with_streaming_response.content(batch.output_file_id or "") as content:
        for result in map(json.loads, content.iter_lines()):
            answer = result["response"]["body"]["choices"][0]["message"]["content"]
            right[result["custom_id"]] += answer == result["custom_id"]
    return right


def run(binary: Path, folder: Path, lines: int, line_bytes: int, delay: float) -> bool:
    provider = Provider(delay)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    config = CONFIG.format(port=port, provider=provider.socket.getsockname()[1], key=KEY)
    (folder / "keyweir.toml").write_text(config)
    write_input(folder / "input.jsonl", lines, line_bytes)
    http = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, http_client=http)
    gateways: list[Gateway] = []
    with ExitStack() as cleanup:

        def start(*flags: str) -> None:
            gateways.append(Gateway(binary, folder, *flags))
            cleanup.callback(gateways[-1].kill)

        start()
        client.chat.completions.create(
            model="echo/model", messages=[{"role": "user", "content": "first"}]
        )
        provider.calls.clear()
        idle_mib = gateways[0].measure()
        began = time.monotonic()
        with (folder / "input.jsonl").open("rb") as content:
            file = client.files.create(file=content, purpose="batch")
        batch = client.batches.create(
            input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h"
        )
        batch = wait_for(client, batch, lines // 3, gateways)
        gateways[0].kill()
        start()
        batch = wait_for(client, batch, lines * 2 // 3, gateways)
        was_running = batch.status == "in_progress"
        start("--upgrade")
        batch = wait_for(client, batch, lines, gateways)
        right = count_right(client, batch)
        seconds = time.monotonic() - began

    added = [gateway.peak_mib - idle_mib for gateway in gateways]
    repeated = provider.calls.total() - lines
    has_one_each = right == Counter(map(str, range(lines)))
    print(f"{lines} lines, {file.bytes / 1e6:.0f} MB: {batch.status} in {seconds:.0f} s")
    print(f"each line has exactly one result, its own: {has_one_each}")
    print(f"calls sent again: {repeated}")
    print(f"idle: {idle_mib:.1f} MiB; added by each process:", *(f"{it:.1f}" for it in added))
    return was_running and has_one_each and repeated <= CONCURRENCY and max(added) < GOAL_MIB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--lines", type=int, default=50_000)
    parser.add_argument("--line-bytes", type=int, default=3700, help="of each prompt")
    parser.add_argument("--delay", type=float, default=0.1, help="of each answer, in seconds")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        binary = given.binary.resolve()
        sys.exit(not run(binary, Path(folder), given.lines, given.line_bytes, given.delay))


if __name__ == "__main__":
    main()
