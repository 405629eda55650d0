"""Measures a person's waits beside a job with 32 workers, on three keys of 100 requests a minute.

It takes three minutes, and the limits set the pace, so any build of keyweir will do. It fails if a
figure misses its goal.
"""

import argparse
import http.client
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

from fleet import QUESTION, Provider, running

KEYS, RPM, WORKERS, MINUTES = 3, 100, 32, 3
PERSON_PAUSE = 8
BURST = 290


class LimitedProvider(Provider):
    """Refuses a key's calls beyond its limit in any 60 seconds."""

    delay = 0.05
    lock = threading.Lock()
    accepted: defaultdict[str, list[float]]
    refused = 0

    def do_POST(self) -> None:
        with self.lock:
            now, times = time.monotonic(), self.accepted[self.headers["authorization"]]
            has_room = sum(at > now - 60 for at in times) < RPM
            times.extend([now] * has_room)
            LimitedProvider.refused += not has_room
        if has_room:
            super().do_POST()
        else:
            self.send_error(429)


@contextmanager
def gateway(binary: Path, provider: int) -> Iterator[int]:
    LimitedProvider.accepted = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="keyweir-fairness-") as name:
        (Path(name) / "keyweir.toml").write_text(f"""
            server = {{ listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0", data_dir = "d" }}
            clients = {{ job.key = "made-up-job", person.key = "made-up-person" }}
            [providers.a]
            base_url = "http://127.0.0.1:{provider}/v1"
            discovery = false
            keys = {[f"made-up-{number}" for number in range(KEYS)]}
            key_limits.rpm = {RPM}
        """)
        with running([str(binary)], Path(name), r"listening on http://\S+:(\d+)\s") as found:
            yield int(found[1])


def ask(port: int, client: str) -> float:
    """Sends one request, and gives the time at which it was answered."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=130)) as connection:
        headers = {"content-type": "application/json", "authorization": f"Bearer made-up-{client}"}
        connection.request("POST", "/v1/chat/completions", QUESTION, headers)
        reply = connection.getresponse()
        if (body := reply.read()) and reply.status != 200:
            sys.exit(f"a request failed: {body!r}")
    return time.monotonic()


def time_burst(port: int) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(BURST) as pool:
        return max(pool.map(ask, [port] * BURST, ["job"] * BURST)) - began


def work_beside_person(port: int) -> tuple[int, list[float]]:
    """Gives the job's answers, and how long each of the person's requests took."""
    end = time.monotonic() + 60 * MINUTES

    def work() -> int:
        answered = 0
        while ask(port, "job") < end:
            answered += 1
        return answered

    with ThreadPoolExecutor(WORKERS) as pool:
        workers = [pool.submit(work) for _ in range(WORKERS)]
        waits = []
        while time.monotonic() + PERSON_PAUSE < end:
            time.sleep(PERSON_PAUSE)
            began = time.monotonic()
            waits.append(ask(port, "person") - began)
        return sum(worker.result() for worker in workers), waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="any build of keyweir")
    binary = parser.parse_args().binary.resolve()
    Provider.calls, ThreadingHTTPServer.request_queue_size = [], 512
    with ThreadingHTTPServer(("127.0.0.1", 0), LimitedProvider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        with gateway(binary, provider.server_port) as port:
            burst = time_burst(port)
        with gateway(binary, provider.server_port) as port:
            answered, waits = work_beside_person(port)
    median, longest = statistics.median(waits), max(waits)
    part, refused = answered / (KEYS * RPM * MINUTES), LimitedProvider.refused
    print(f"A lone burst of {BURST}: {burst:.1f} s")
    print(f"The person's {len(waits)} requests: median {median:.2f} s, longest {longest:.2f} s")
    print(f"The job: {part:.1%} of the capacity. The provider's 429s: {refused}")
    if burst > 10 or median > 2 or longest > 5 or part < 0.95 or refused:
        sys.exit("a goal was missed")


if __name__ == "__main__":
    main()
