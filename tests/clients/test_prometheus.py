"""A real Prometheus scrapes the gateway, and takes the rules and the dashboard in conf/."""

import json
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest

from conversation import Answer, Format, Prompt, Reply
from formats import FORMATS
from processes import CLIENT_KEY, Gateway, Process
from upstream import RateLimit, Upstream

ROOT = Path(__file__).parents[2]
RULES = ROOT / "conf/prometheus/alerts.yml"
DASHBOARD = ROOT / "conf/grafana/keyweir.json"
MANUAL = ROOT / "docs/metrics.md"
TOKEN = "made-up-admin-token"
PROMETHEUS, PROMTOOL = shutil.which("prometheus") or "", shutil.which("promtool") or ""
MODEL = 'a"b\\c{é}'
METRIC = re.compile(r"keyweir_\w+")

Query = Callable[[str], list[Any]]

pytestmark = pytest.mark.skipif(not (PROMETHEUS and PROMTOOL), reason="Prometheus isn't installed")


@pytest.fixture
def wire() -> Format:
    return next(wire for wire in FORMATS if wire.name == "chat")


@pytest.fixture
def closed_port() -> Iterator[int]:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def gateway(
    tmp_path: Path, upstream: Upstream, wire: Format, closed_port: int
) -> Iterator[Gateway]:
    """It has no fleet in reach, and has served an odd name, met a limit and refused a config."""
    config = f"""
        fleet.redis_url = "redis://127.0.0.1:{closed_port}"
        server.admin_token = "{TOKEN}"
        {upstream.config()}
        key_limits.rpd = 50
        models."a*".price = {{ input = 100, output = 300 }}
    """
    hello = Reply(Answer("Hello"), "end", 1000, 500)
    upstream.script += [hello, hello, RateLimit(3000)]
    with Gateway(tmp_path, config) as gateway:
        unpriced = Prompt("scripted/unpriced", True, 300, "Be brief.", [])
        wire.client(gateway.url, CLIENT_KEY, unpriced).ask("Hello?")
        prompt = Prompt(f"scripted/{MODEL}", True, 300, "Be brief.", [])
        sdk = wire.client(gateway.url, CLIENT_KEY, prompt)
        sdk.ask("Hello?")
        with pytest.raises(Exception, match="429"):
            sdk.ask("Again?")
        gateway.wait_for("status=429")
        gateway.save("not TOML")
        gateway.wait_for("config not reloaded")
        yield gateway


@pytest.fixture
def query(tmp_path: Path, gateway: Gateway) -> Iterator[Query]:
    """Asks a Prometheus that is set up as the manual says."""
    sample = MANUAL.read_text().split("```yaml\n")[1].split("```")[0]
    sample = sample.replace("127.0.0.1:8788", gateway.admin_url.removeprefix("http://"))
    often = "global: { scrape_interval: 1s, evaluation_interval: 1s }\n"
    (tmp_path / "prometheus.yml").write_text(often + sample)
    (tmp_path / "admin-token").write_text(TOKEN)
    shutil.copy(RULES, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def ask(expression: str) -> list[Any]:
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with urlopen(url, timeout=30) as reply:
            return list(json.load(reply)["data"]["result"])

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    with Process([PROMETHEUS, *flags, f"--web.listen-address={address}"], tmp_path, {}) as server:
        server.wait_for("Server is ready")
        yield ask


def scrape(gateway: Gateway) -> str:
    request = Request(f"{gateway.admin_url}/metrics", headers={"authorization": f"Bearer {TOKEN}"})
    with urlopen(request, timeout=30) as reply:
        return str(reply.read().decode())


def wait_for(query: Query, expression: str) -> list[Any]:
    deadline = time.monotonic() + 120
    while not (found := query(expression)):
        assert time.monotonic() < deadline, f"{expression} found nothing"
        time.sleep(0.1)
    return found


def test_promtool_accepts_the_metrics_and_the_rules(gateway: Gateway) -> None:
    subprocess.run([PROMTOOL, "check", "metrics"], input=scrape(gateway), text=True, check=True)
    subprocess.run([PROMTOOL, "check", "rules", RULES], check=True)


def test_the_manual_rules_and_dashboard_name_real_metrics(gateway: Gateway) -> None:
    served = set(re.findall(r"^# TYPE (\w+)", scrape(gateway), re.MULTILINE))
    assert set(METRIC.findall(MANUAL.read_text())) == served
    used = METRIC.findall(RULES.read_text() + DASHBOARD.read_text())
    assert {name.removesuffix("_bucket") for name in used} <= served


def test_prometheus_gets_the_figures_and_raises_an_alert(query: Query) -> None:
    [spend] = wait_for(query, "keyweir_cost_usd_total")
    assert (spend["metric"]["client"], spend["metric"]["model"]) == ("tests", MODEL)
    assert float(spend["value"][1]) == pytest.approx(0.25)
    tokens = {it["metric"]["kind"]: it["value"][1] for it in query("keyweir_tokens_total")}
    assert tokens == {"input": "1000", "output": "500"}
    [unpriced] = query("keyweir_unpriced_calls_total")
    assert unpriced["metric"]["model"] == "unpriced"
    verdicts = {it["metric"]["verdict"]: it["value"][1] for it in query("keyweir_attempts_total")}
    assert verdicts == {"success": "1", "rate_limited": "1"}

    wait_for(query, "count(ALERTS) > 1")
    alerts = {alert["metric"]["alertname"] for alert in query("ALERTS")}
    assert alerts == {"KeyweirCutOffFromFleet", "KeyweirReloadFailed"}
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            wait_for(query, re.sub(r"\$__\w+", "5m", target["expr"].replace("$instance", ".*")))
