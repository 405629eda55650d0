"""A browser that is signed in to the dashboard of a gateway."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from conversation import Format
from formats import FORMATS
from processes import Gateway
from upstream import Upstream

from .steps import TOKEN, config, sign_in

BROWSER = os.environ.get("KEYWEIR_TEST_BROWSER")

expect.set_options(timeout=30_000)


@pytest.fixture
def wire() -> Format:
    return next(wire for wire in FORMATS if wire.name == "chat")


@pytest.fixture
def gateway(tmp_path: Path, upstream: Upstream) -> Iterator[Gateway]:
    with Gateway(tmp_path, config(upstream)) as gateway:
        yield gateway


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    if not BROWSER:
        pytest.skip("KEYWEIR_TEST_BROWSER is not set")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])


@pytest.fixture
def page(browser: Browser, gateway: Gateway) -> Iterator[Page]:
    """Signed in. It fails if a script throws, the policy is broken, or another site is asked."""
    problems: list[str] = []
    urls: list[str] = []
    with browser.new_context(locale="en-US", timezone_id="Asia/Tokyo") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto(gateway.admin_url)
        sign_in(page, TOKEN)
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page
    assert [text for text in problems if not text.startswith("Failed to load resource")] == []
    assert all(url.startswith(gateway.admin_url) for url in urls if url != "about:blank")
