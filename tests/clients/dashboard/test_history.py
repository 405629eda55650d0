"""The past: finding requests, and totals that are the command's."""

import re
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import Page, expect

from processes import Gateway
from upstream import Upstream

from .steps import HELLO, ask, command, config, visit

ROWS = 1500
CLIENTS = 70
# Row n is 51 n + 25 minutes old. So the rows span 53 days, and none is within minutes of 30 days.
# No sum of their costs ends in half a cent, which Python and a browser round differently.
FILL = f"""
WITH RECURSIVE numbers(n) AS (SELECT {ROWS - 1} UNION ALL SELECT n - 1 FROM numbers WHERE n > 0)
INSERT INTO requests (time, request_id, client, route, provider, model, key, status, attempts,
    input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens, cost_usd,
    estimated, queued_ms, duration_ms, attempt_log)
SELECT (:now - (51 * n + 25) * 60) * 1000, 'req_old' || n, 'c' || (n % {CLIENTS}), 'main', 'p',
    'm' || (n % 3), 'k', iif(n % 100 = 99, 502, 200), 1,
    10, 0, 0, 5, 0, 0.37 + n * 0.002, 0, 0, 9, '[]'
FROM numbers
"""
SUM = """
INSERT INTO totals SELECT :span, :dimension, time / 1000 / :span * :span, {name}, count(*),
    sum(status >= 400), 0, sum(input_tokens), 0, 0, sum(output_tokens), 0, sum(cost_usd)
FROM requests GROUP BY 3, 4
"""


def fill_ledger(gateway: Gateway) -> None:
    """Gives the gateway a past, with the sums that it would have written."""
    file = gateway.config_file.with_name("data") / "keyweir.db"
    with closing(sqlite3.connect(file)) as db, db:
        db.execute(FILL, {"now": int(time.time())})
        for dimension in ("client", "provider"):
            for span in (60, 3600, 86400):
                db.execute(SUM.format(name=dimension), {"span": span, "dimension": dimension})


def total_in(table: str) -> str:
    """The total of `keyweir usage`, as the dashboard writes it."""
    [dollars] = re.findall(r"^total .*\$([\d.]+)$", table, re.MULTILINE)
    return f"${float(dollars):,.2f}"


def test_any_request_is_found_and_has_an_address(page: Page, gateway: Gateway) -> None:
    fill_ledger(gateway)
    rows = visit(page, "Requests").locator("tbody").get_by_role("row")
    page.get_by_label("Model or route").fill("m1")
    page.get_by_label("Since (UTC)").fill("7d")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"#requests\?model=m1&since=7d$"))
    expect(rows).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(16)
    page.reload()
    expect(rows).to_have_count(16)
    expect(page.get_by_label("Model or route")).to_have_value("m1")

    page.get_by_label("Status").fill("teapot")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Status: give a status such as 429")).to_be_visible()
    expect(page.get_by_label("Status")).to_be_focused()

    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("heading", name="Latest")).to_be_visible()
    page.get_by_label("Request id", exact=True).fill(f"req_old{ROWS - 1}")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    rows.get_by_role("link").click()
    expect(page).to_have_url(re.compile(f"#requests/req_old{ROWS - 1}$"))
    page.reload()
    expect(page.get_by_role("main")).to_contain_text(re.compile("502.*Clientc29"))


def test_the_overview_usage_and_the_command_have_one_total(page: Page, gateway: Gateway) -> None:
    fill_ledger(gateway)
    spend = page.get_by_role("group", name="Spend").locator(".figure")
    wanted = total_in(command(gateway, "usage --since 30d"))
    for view in ("Overview", "Usage"):
        main = visit(page, view)
        main.get_by_role("button", name="30 days").click()
        expect(spend).to_have_text(wanted)
        expect(main).to_contain_text(re.compile(r"Requests from [\d: -]+ UTC until now"))
    rows = page.locator("tbody").get_by_role("row")
    expect(rows).to_have_count(CLIENTS)

    this_month = datetime.now(UTC).date().replace(day=1)
    last_month = (this_month - timedelta(days=1)).replace(day=1)
    page.get_by_label("Calendar month").select_option(f"{last_month:%Y-%m}")
    expect(page.get_by_text(f"from {last_month} 00:00:00 UTC until {this_month}")).to_be_visible()
    page.get_by_label("And by").select_option("Model")
    flags = f"--by client,model --since {last_month:%Y-%m} --until {this_month:%Y-%m}"
    expect(page.get_by_text(f"keyweir usage {flags}")).to_be_visible()
    expect(spend).to_have_text(total_in(command(gateway, f"usage {flags}")))
    expect(page.get_by_role("img", name="Spend per day")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert Path(download.value.path()).read_text() == command(gateway, f"usage {flags} --csv")

    day = datetime.now(UTC).date() - timedelta(days=9)
    page.get_by_label("First day").fill(f"{day}")
    page.get_by_label("Last day").fill(f"{day}")
    page.get_by_role("button", name="Show", exact=True).click()
    one_day = command(gateway, f"usage --since {day} --until {day + timedelta(days=1)}")
    expect(spend).to_have_text(total_in(one_day))


def test_a_model_without_a_price_is_never_free(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    gateway.reload(config(upstream).replace('models."*"', "models.other"))
    upstream.script.append(HELLO)
    assert ask(gateway) == 200
    expect(page.get_by_role("group", name="Spend")).to_contain_text("Unpriced")
    for view in ("Requests", "Usage", "Gateway keys"):
        row = visit(page, view).get_by_role("row").filter(has_text="tests")
        expect(row).to_contain_text("Unpriced")
        expect(row).not_to_contain_text("$")
