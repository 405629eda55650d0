"""What the tests of the dashboard do again and again."""

import json
import re
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from playwright.sync_api import Locator, Page, expect

from conversation import Answer, Reply
from processes import CLIENT_KEY, KEYWEIR, Gateway
from upstream import PROVIDER_KEY, Upstream

TOKEN = "made-up-admin-token"
# At the prices of `config`, it costs $0.25.
HELLO = Reply(Answer("Hello"), "end", 1000, 500)
SECRET = re.compile(r"^kw_\w{20,}$")


def config(upstream: Upstream, key_name: str = "first") -> str:
    key = f'{{ name = "{key_name}", secret = "{PROVIDER_KEY}" }}'
    return f"""
        server.admin_token = "{TOKEN}"
        server.data_dir = "data"
        timeouts.queue = "0s"
        {upstream.config().replace(f'"{PROVIDER_KEY}"', key)}
        key_limits.rpm = 50
        models."*".price = {{ input = 100, output = 300 }}
    """


def sign_in(page: Page, token: str) -> None:
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")


def visit(page: Page, view: str) -> Locator:
    page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")
    expect(page.get_by_role("heading", level=1, name=view)).to_be_visible()
    return page.get_by_role("main")


def ask(gateway: Gateway, key: str = CLIENT_KEY, model: str = "small") -> int:
    question = {"role": "user", "content": "Hello?"}
    body = {"model": f"scripted/{model}", "max_tokens": 100, "messages": [question]}
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    request = Request(f"{gateway.url}/v1/chat/completions", json.dumps(body).encode(), headers)
    try:
        with urlopen(request, timeout=30) as reply:
            return int(reply.status)
    except HTTPError as error:
        return error.code


def create_key(page: Page, name: str) -> str:
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_role("button", name="Create key").click()
    return page.get_by_text(SECRET).inner_text()


def command(gateway: Gateway, line: str) -> str:
    words = [str(KEYWEIR), *line.split(), "--config", str(gateway.config_file)]
    return subprocess.run(words, env={}, capture_output=True, text=True, check=True).stdout
