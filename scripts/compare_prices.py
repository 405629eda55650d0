#!/usr/bin/env python3
"""Compare the ledger's costs for recorded replies with an independent calculation.

Usage: compare_prices.py KEYWEIR CORPUS
Needs: pip install genai-prices, and cargo, which says where the bundled prices are.

CORPUS has one exchange in each FORMAT/NAME.json. Each is replayed through KEYWEIR on loopback.
Its row must be within 0.5% of the cost that the reply states, or else of what the Python
genai-prices package makes of the raw reply with the same price data. A difference is accepted
only if the reply has a billed item that the package doesn't read, and the package comes to the
ledger's figure once it is given that item.
"""

from __future__ import annotations

import argparse
import base64
import json
import math
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from genai_prices import UpdatePrices, Usage, calc_price
from genai_prices.data_snapshot import get_snapshot, set_custom_snapshot

Json = dict[str, Any]

TOLERANCE = 0.005
PATIENCE_SECONDS = 60
# A recording's provider, where the price data knows it by another name.
VENDORS = {
    "bedrock": "aws",
    "bedrock-mantle": "aws",
    "copilot": "github-copilot",
    "vertex": "google",
    "xai": "x-ai",
}
# The package's reader of each format's usage, for a vendor that has none of its own.
READERS = {
    "anthropic": ("anthropic", "default"),
    "bedrock": ("aws", "default"),
    "chat": ("openai", "chat"),
    "gemini": ("google", "default"),
    "responses": ("openai", "responses"),
}


@dataclass
class Recording:
    name: str
    format: str
    vendor: str
    is_stream: bool
    content_type: str
    body: bytes
    # The reply as one object, as far as its model and its usage go.
    reply: Json
    model: str


def events(body: bytes, is_binary: bool) -> Iterator[Json]:
    """The JSON objects of a whole reply, or of a stream in any framing."""
    if is_binary:
        while body:
            length, headers = int.from_bytes(body[:4]), int.from_bytes(body[4:8])
            yield json.loads(body[12 + headers : length - 4])
            body = body[length:]
        return
    try:
        whole = json.loads(body)
    except ValueError:
        lines = (line.removeprefix(b"data:").strip() for line in body.splitlines())
        whole = [json.loads(line) for line in lines if line.startswith(b"{")]
    yield from whole if isinstance(whole, list) else [whole]


def merge(stream: Iterator[Json]) -> Json:
    """Lays each event over those before it, as a client's SDK does to learn the usage."""
    reply: Json = {}
    for event in stream:
        inner = event.get("response") or (event.get("type") and event.get("message"))
        for name, value in (inner if isinstance(inner, dict) else event).items():
            if name == "usage" and value:
                reply[name] = {**reply.get(name, {}), **value}
            elif name == "x_groq" and value and value.get("usage"):
                reply["usage"] = value["usage"]
            elif value:
                reply[name] = value
    return reply


def read_recording(path: Path) -> Recording | None:
    """None for an error, or a reply without usage."""
    exchange = json.loads(path.read_text())
    response = exchange["response"]
    if exchange["expect"].get("error"):
        return None
    binary = response.get("body_base64")
    body = base64.b64decode(binary) if binary else response["body"].encode()
    reply = merge(events(body, bool(binary)))
    if not reply.keys() & {"usage", "usageMetadata", "eval_count"}:
        return None
    request = exchange["request"] or {}
    in_path = re.search(r"/models?/([^/]+?)(/converse.*|:\w+Content.*)$", request.get("path", ""))
    asked = unquote(in_path[1]) if in_path else request.get("body", {}).get("model")
    return Recording(
        name=f"{path.parent.name}/{path.stem}",
        format=exchange["format"],
        vendor=VENDORS.get(exchange["provider"], exchange["provider"]),
        is_stream=exchange["stream"],
        content_type=response["headers"].get("content-type", "application/json"),
        body=body,
        reply=reply,
        model=asked or reply.get("model") or reply.get("modelVersion") or "unnamed",
    )


def stated_cost(reply: Json) -> float | None:
    usage = reply.get("usage", {})
    cost = usage.get("cost", reply.get("cost"))
    if "cost_in_usd_ticks" in usage:
        return float(usage["cost_in_usd_ticks"]) / 1e10
    if isinstance(cost, dict):
        return float(cost["total_cost"] if "total_cost" in cost else cost["usd"])
    return None if cost is None else float(cost)


def extract(recording: Recording, reply: Json) -> Usage:
    maker, flavor = READERS[recording.format]
    providers = {provider.id: provider for provider in get_snapshot().providers}
    own = providers[recording.vendor]
    if any(reader.api_flavor == recording.format for reader in own.extractors or []):
        return own.extract_usage(reply, api_flavor=recording.format)[1]
    return providers[maker].extract_usage(reply, api_flavor=flavor)[1]


def calculate(recording: Recording, usage: Usage, model: str | None = None) -> float:
    """Raises LookupError if the data has neither the model that answered nor the one asked for."""
    reply = recording.reply
    traffic = reply.get("usageMetadata", {}).get("trafficType", "")
    tier = reply.get("service_tier") or traffic.removeprefix("ON_DEMAND_").lower()

    def price(name: str) -> float:
        context = {"service_tier": tier}
        found = calc_price(usage, name, provider_id=recording.vendor, price_context=context)
        return float(found.total_price)

    try:
        return price(model or reply.get("model") or reply.get("modelVersion") or recording.model)
    except LookupError:
        return price(recording.model)


def corrected(recording: Recording) -> tuple[str, float] | None:
    """What the package didn't read in the reply, and its figure once it is given that."""
    reply = recording.reply
    usage = reply.get("usage", {})
    if iterations := usage.get("iterations"):
        parts = [(extract(recording, {**reply, "usage": it}), it.get("model")) for it in iterations]
        return "iterations", sum(calculate(recording, *part) for part in parts)
    counts = extract(recording, reply)
    grounding = reply.get("candidates", [{}])[0].get("groundingMetadata", {})
    queries = len(grounding.get("webSearchQueries", []))
    if reply.get("modelVersion", "").startswith("gemini-2"):
        queries = min(queries, 1)
    calls = sum(
        item["type"] == "web_search_call" for item in reply.get("output", []) if "id" in item
    )
    if queries or calls:
        return "web searches", calculate(recording, counts + Usage(web_searches=queries or calls))
    hidden = usage.get("total_tokens", 0) - counts.input_tokens - counts.output_tokens
    if hidden > 0:
        why = "reasoning that only total_tokens shows"
        return why, calculate(recording, counts + Usage(output_tokens=hidden))
    return None


def serve(recordings: list[Recording], price_data: bytes) -> ThreadingHTTPServer:
    """A provider that answers under /N/ with recording N, and any GET with the price data."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer("application/json", price_data)

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            recording = recordings[int(self.path.split("/")[1])]
            self.answer(recording.content_type, recording.body)

        def answer(self, content_type: str, body: bytes) -> None:
            self.send_response(200)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def config(recordings: list[Recording], port: int) -> str:
    tables = (
        f"""
        [providers.p{number}]
        base_url = "http://127.0.0.1:{port}/{number}/v1"
        format = "{recording.format}"
        keys = ["made-up-key"]
        discovery = false
        warm = false
        models."*".priced_as = "{recording.vendor}"
        """
        for number, recording in enumerate(recordings)
    )
    return 'server.data_dir = "data"\n' + "".join(tables)


def wait_for_port(log: Path) -> int:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := re.search(r"listening on http://127.0.0.1:(\d+)\n", log.read_text())):
        if time.monotonic() > deadline:
            sys.exit(f"keyweir didn't start:\n{log.read_text()}")
        time.sleep(0.05)
    return int(found[1])


def ledger_rows(keyweir: Path, recordings: list[Recording], port: int) -> list[Json]:
    """Each recording's row, after it has passed through a gateway of its own folder."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "keyweir.toml").write_text(config(recordings, port))
        log = Path(folder, "log")
        env = {"HOME": folder}
        command = [str(keyweir), "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
        with log.open("w") as output:
            gateway = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
        try:
            gateway_port = wait_for_port(log)
            for number, recording in enumerate(recordings):
                ask(gateway_port, f"p{number}/{recording.model}", recording.is_stream)
        finally:
            gateway.terminate()
            gateway.wait()
        export = subprocess.check_output([keyweir, "usage", "export"], cwd=folder, env=env)
    rows = {row["provider"]: row for row in map(json.loads, export.splitlines())}
    return [rows[f"p{number}"] for number in range(len(recordings))]


def ask(port: int, model: str, is_stream: bool) -> None:
    body = {"model": model, "stream": is_stream, "messages": [{"role": "user", "content": "Hi"}]}
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
    headers = {"content-type": "application/json"}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    connection.getresponse().read()
    connection.close()


def bundled_prices() -> bytes:
    command = ["cargo", "metadata", "--format-version", "1", "--filter-platform", "host-tuple"]
    metadata = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent))
    crate = next(it for it in metadata["packages"] if it["name"] == "genai-prices")
    return (Path(crate["manifest_path"]).parent / "data/prices.json").read_bytes()


def compare(recording: Recording, row: Json) -> str:
    """Says how the row compares, and prints a difference."""
    cost = row["cost_usd"]

    def agrees(other: float) -> bool:
        return cost is not None and math.isclose(cost, other, rel_tol=TOLERANCE)

    expected = stated_cost(recording.reply)
    source = "the reported cost"
    if expected is None:
        source = "the package"
        try:
            expected = calculate(recording, extract(recording, recording.reply))
        except LookupError:
            if cost is None:
                return "unknown to both"
    if expected is not None and agrees(expected):
        return f"agrees with {source}"
    correction = corrected(recording) if expected is not None else None
    reason = correction[0] if correction and agrees(correction[1]) else None
    print(f"{recording.name}: ledger {cost}, {source} {expected}: {reason or 'UNEXPLAINED'}")
    return f"differs by {reason}" if reason else "unexplained"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keyweir", type=Path)
    parser.add_argument("corpus", type=Path)
    args = parser.parse_args()
    read = map(read_recording, sorted(args.corpus.glob("*/*.json")))
    recordings = [recording for recording in read if recording]
    if not recordings:
        sys.exit(f"{args.corpus} has no recording with usage")
    port = serve(recordings, bundled_prices()).server_port
    set_custom_snapshot(UpdatePrices(url=f"http://127.0.0.1:{port}/").fetch())
    rows = ledger_rows(args.keyweir.resolve(), recordings, port)
    outcomes = Counter(map(compare, recordings, rows))
    print(f"{len(recordings)} recordings have usage")
    for outcome, count in outcomes.most_common():
        print(f"{count:5} {outcome}")
    sys.exit(1 if outcomes["unexplained"] else 0)


if __name__ == "__main__":
    main()
