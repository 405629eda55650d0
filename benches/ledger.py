"""Times a keyweir binary's start-up, totals and searches on a very large ledger.

The binary makes the file. This script fills it with SQL, rows and basic sums alike, as sending that
many requests would take hours on a debug build. The gateway then indexes the rows itself, as it
does after an upgrade. The script fails if the binary's totals aren't the rows' own, if a search
misses its row, or if an answer that has a goal takes longer.
"""

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

MINUTE, HOUR, DAY = 60, 3600, 86400
RUNS = 5
GOAL_MS = 200

CONFIG = """
server = { listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0", data_dir = "data" }
ledger.retention = "forever"
providers.unused = { base_url = "http://127.0.0.1:1", discovery = false }
"""
GROUPINGS = ["client", "team", "user", "tag", "model", "key", "hour", "day", "month"]
PAIRS = ["client,model", "client,key", "team,model", "user,tag", "day,client", "month,team"]
COMMANDS = [
    *(f"usage --by {by}" for by in GROUPINGS + PAIRS),
    *(f"usage --by client --since {age}" for age in ("1h", "24h", "7d")),
    "usage --by client,model --since 30d",
]
QUERIES = [
    "/api/status",
    "/api/requests?limit=100",
    "/api/report?by=client&since=24h",
    "/api/report?by=model&since=30d",
    "/api/report?by=client,model&since=30d",
    "/api/series?since=15m&step=10",
    "/api/series?since=24h&step=900",
    "/api/series?since=30d&step=21600",
]
# No row matches these, so each reads every row of its period.
MISSES = ["client=x", "team=x", "tag=x", "model=x", "key=x", "status=418", "provider_request_id=x"]

# 100 clients in 10 teams with 3 users each, 7 purposes, 5 tags, and 3 providers with 11 models and
# 13 keys each. One request in 53 fails. The oldest tenth has the random ids of schema 3.
ROWS = """
WITH RECURSIVE numbers(n) AS (SELECT :first UNION ALL SELECT n + 1 FROM numbers WHERE n < :last),
    calls AS (
        SELECT n, 'provider-' || (n % 3) AS provider, 'model-' || (n % 11) AS model,
            'key-' || (n % 13) AS key, 200 + n * 7919 % 9000 AS ms, n % 53 > 0 AS good,
            :origin + n * :millis / :rows AS time
        FROM numbers
    )
INSERT INTO requests
SELECT n, time, printf('req_%012x%012x', iif(n > :rows / 10, time - ms, abs(random() >> 16)), n),
    'client-' || (n % 100), 'purpose-' || (n % 7), 'main', provider, model, key,
    iif(good, 200, 502), 1,
    good * (ms + 500), good * ms / 2, 0, good * ms / 10, 0, good * ms * 3e-6, 0, 0, ms / 4, ms,
    NULL, json_array(json_object('provider', provider, 'model', model, 'key', key,
        'verdict', iif(good, 'success', 'transient'), 'started_ms', 0, 'duration_ms', ms)),
    'team-' || (n % 10), 'user-' || (n % 300), json_array('tag-' || (n % 17 % 5)), model,
    printf('chatcmpl-%020x', n), NULL, 'config'
FROM calls
"""
NAMES = {
    "client": "client",
    "purpose": "purpose",
    "provider": "provider",
    "model": "provider || '/' || model",
    "key": "provider || '/' || key",
}
AMOUNTS = [
    *(f"{kind}_tokens" for kind in ("input", "cached", "cache_write", "output", "reasoning")),
    "cost_usd",
]
SUMS = ", ".join(f"sum({amount})" for amount in AMOUNTS)
START = "time / 1000 / :span * :span"
WITHIN = "time >= :start * 1000 AND time < :end * 1000"
TOTALS = f"""
INSERT INTO totals SELECT :span, :dimension, {START}, {{name}}, count(*), sum(status >= 400), 0,
    {SUMS} FROM requests WHERE {WITHIN} GROUP BY 3, 4
"""
DAYS = f"""
INSERT INTO totals SELECT {DAY}, dimension, start / {DAY} * {DAY}, name, sum(requests),
    sum(errors), 0, {SUMS} FROM totals WHERE span = {HOUR} GROUP BY 2, 3, 4
"""
# The first token comes after a quarter of the duration, which is 16 buckets lower.
TRAFFIC = f"""
INSERT INTO traffic SELECT :span, start, json_object(
    'totals', json_object('requests', sum(requests), 'errors', sum(errors), 'unpriced', 0,
        {", ".join(f"'{amount}', sum({amount})" for amount in AMOUNTS)}),
    'duration', json_group_object(format('%d', bucket), requests - errors),
    'first_token', json_group_object(format('%d', bucket - 16), requests - errors))
FROM (SELECT {START} AS start, round(log2(duration_ms + 1) * 8) AS bucket, count(*) AS requests,
        sum(status >= 400) AS errors, {", ".join(f"sum({it}) AS {it}" for it in AMOUNTS)}
    FROM requests WHERE {WITHIN} GROUP BY 1, 2)
GROUP BY start
"""


def fill(file: Path, rows: int, days: int) -> int:
    """Spreads the rows evenly over the days up to now, and gives their input tokens."""
    now = int(time.time())
    origin = now - days * DAY
    with closing(sqlite3.connect(file)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        shape = {"origin": origin * 1000, "millis": days * DAY * 1000, "rows": rows}
        db.execute(ROWS, {"first": 1, "last": rows, **shape})
        for start in range(origin - origin % HOUR, now + 1, HOUR):
            add_sums(db, start, age=now - start - HOUR)
        db.execute(DAYS)
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
        return int(db.execute("SELECT sum(input_tokens) FROM requests").fetchone()[0])


def add_sums(db: sqlite3.Connection, start: int, age: int) -> None:
    """Adds the sums that the gateway would still have of one hour."""
    for span, kept in ((1, 2 * HOUR), (MINUTE, 2 * DAY), (HOUR, sys.maxsize)):
        if age >= kept:
            continue
        hour = {"span": span, "start": start, "end": start + HOUR}
        db.execute(TRAFFIC, hour)
        if span >= MINUTE:
            for dimension, name in NAMES.items():
                db.execute(TOTALS.format(name=name), {"dimension": dimension, **hour})


class Keyweir:
    """The binary, with a config and a data folder of its own. It never calls its provider."""

    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        self.admin = ""
        (folder / "keyweir.toml").write_text(CONFIG)

    def run(self, command: str) -> bytes:
        return subprocess.check_output([self.binary, *command.split()], cwd=self.folder, env={})

    def get(self, path: str) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(self.admin + path, timeout=60) as reply:
            return bytes(reply.read())

    @contextmanager
    def serving(self) -> Iterator[None]:
        env = {"KEYWEIR_LOG": "error"}
        with subprocess.Popen(self.binary, cwd=self.folder, env=env, stdout=subprocess.PIPE) as it:
            try:
                lines = (line.decode() for line in it.stdout or [])
                ready = next((line for line in lines if line.startswith("dashboard")), None)
                self.admin = (ready or sys.exit("the gateway didn't start")).split()[1]
                yield
            finally:
                it.kill()

    def start(self) -> None:
        with self.serving():
            pass


def index(keyweir: Keyweir, db: sqlite3.Connection, rows: int) -> None:
    """Waits for the running gateway to index every row."""
    began = time.perf_counter()
    while db.execute("SELECT last_row FROM indexed").fetchall() != [(rows,)]:
        keyweir.get("/readyz")
        time.sleep(1)
    print(f"Indexing {rows:,} rows took {time.perf_counter() - began:.0f} s.", file=sys.stderr)


def check_totals(keyweir: Keyweir, wanted: list[int]) -> None:
    for by in ("client", "team", "client,model"):
        usage = json.loads(keyweir.run(f"usage --by {by} --json"))
        known = [row for row in usage if "(unknown)" not in row.values()]
        found = [sum(row[name] for row in known) for name in ("requests", "input_tokens")]
        if found != wanted:
            sys.exit(f"usage --by {by} found {found} requests and tokens, not {wanted}")


def measure_searches(keyweir: Keyweir, db: sqlite3.Connection, rows: int) -> list[float]:
    """Gives the medians of the searches that have a goal."""

    def find(query: str, count: int) -> None:
        if len(json.loads(keyweir.get(f"/api/requests?{query}"))) != count:
            sys.exit(f"{query} didn't find {count} rows")

    medians = []
    for name, row in (("a request id", rows // 2), ("a random id of schema 3", rows // 20)):
        [(request_id,)] = db.execute("SELECT request_id FROM requests WHERE id = ?", [row])
        medians.append(measure(f"Search for {name}", partial(find, f"id={request_id}", 1)))
    medians.append(measure("Search for an unknown id", partial(find, f"id=req_{'0' * 24}", 0)))
    for miss in MISSES:
        query = f"{miss}&since=3d&until=2d"
        medians.append(measure(f"`/api/requests?{query}`", partial(find, query, 0)))
    for query, count in (("client=client-7", 100), ("client=x&since=30d", 0), ("client=x", 0)):
        measure(f"`/api/requests?{query}`", partial(find, query, count))
    return medians


def measure(name: str, work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        work()
        times.append((time.perf_counter() - began) * 1000)
    print(f"| {name} | {statistics.median(times):.0f} | {max(times):.0f} |", flush=True)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="any build of keyweir")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=90, help="the time that the rows span")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="keyweir-ledger-") as folder:
        keyweir = Keyweir(options.binary.resolve(), Path(folder))
        keyweir.start()
        print(f"| | Median of {RUNS}, ms | Slowest, ms |\n|-|-:|-:|")
        measure("Start-up, empty ledger", keyweir.start)
        file = Path(folder, "data/keyweir.db")
        tokens = fill(file, options.rows, options.days)
        measure(f"Start-up, {options.rows:,} rows", keyweir.start)

        with keyweir.serving(), closing(sqlite3.connect(file)) as db:
            index(keyweir, db, options.rows)
            check_totals(keyweir, [options.rows, tokens])
            medians = [measure(f"`{it}`", partial(keyweir.run, it)) for it in COMMANDS]
            medians += [measure(f"`{it}`", partial(keyweir.get, it)) for it in QUERIES]
            medians += measure_searches(keyweir, db, options.rows)
        print(f"\nThe file has {file.stat().st_size / options.rows:.0f} bytes for each row.")
    if max(medians) > GOAL_MS:
        sys.exit(f"an answer took more than {GOAL_MS} ms")


if __name__ == "__main__":
    main()
