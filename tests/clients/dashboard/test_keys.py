"""Gateway keys and teams."""

import re
from datetime import UTC, datetime

from playwright.sync_api import Page, expect

from processes import Gateway
from upstream import Upstream

from .steps import HELLO, SECRET, ask, command, create_key, visit


def test_a_key_is_created_used_and_revoked(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    visit(page, "Gateway keys")
    page.get_by_label("Budget in USD").fill("20")
    secret = create_key(page, "ci")
    upstream.script.append(HELLO)
    assert ask(gateway, secret) == 200
    row = page.get_by_role("row").filter(has_text=f"kw_…{secret[-4:]}")
    expect(row).to_contain_text("$0.25 of $20.00 a month")

    page.reload()
    expect(row).to_contain_text("Active")
    assert secret not in page.content()
    page.once("dialog", lambda dialog: dialog.accept())
    row.get_by_role("button", name="Revoke").click()
    expect(row).to_contain_text("Revoked")
    assert ask(gateway, secret) == 401


def test_a_double_click_makes_one_key_and_shows_its_secret(page: Page) -> None:
    posts: list[str] = []
    page.on("request", lambda it: posts.append(it.url) if it.method == "POST" else None)
    visit(page, "Gateway keys")
    next_year = datetime.now(UTC).year + 1
    for name, pause_ms in (("quick", 0), ("slow", 150)):
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_label("Expires").fill(f"{next_year}-06-15")
        page.get_by_role("button", name="Create key").dblclick(delay=pause_ms)
        expect(page.get_by_role("status").filter(has_text=name)).to_contain_text("kw_")
        expect(page.get_by_role("row").filter(has_text=name)).to_contain_text(f"{next_year}")
        expect(page.get_by_role("main").get_by_role("alert")).to_have_text("")
    assert len(posts) == 2


def test_a_spent_key_says_until_when_and_can_be_raised_and_rotated(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    command(gateway, "keys create app --rpd 40 --budget 0.2 --per month")
    row = visit(page, "Gateway keys").get_by_role("row").filter(has_text="kw_…")
    page.get_by_role("button", name="Rotate app").click()
    page.get_by_role("button", name="Make a new secret").click()
    old = page.get_by_text(SECRET).inner_text()
    upstream.script.extend([HELLO] * 3)
    assert [ask(gateway, old), ask(gateway, old)] == [200, 429]
    expect(row).to_contain_text(re.compile(r"RefusedIts budget is spent, until \w+ 1, .*09:00"))

    page.get_by_role("button", name="Change app").press("Enter")
    change = page.get_by_role("group", name="Change app")
    change.get_by_label("Class").select_option("Batch")
    change.get_by_label("Budget in USD").fill("5")
    page.keyboard.press("Enter")
    expect(row).to_contain_text(re.compile(r"Active.*batch.*of \$5.00 a month.*rpd 40"))
    expect(page.get_by_role("button", name="Change app")).to_be_focused()
    assert ask(gateway, old) == 200

    page.get_by_role("button", name="Rotate app").click()
    page.get_by_label("The old secret works").select_option("No longer")
    page.get_by_role("button", name="Make a new secret").click()
    expect(page.get_by_text(SECRET)).not_to_have_text(old)
    assert [ask(gateway, old), ask(gateway, page.get_by_text(SECRET).inner_text())] == [401, 200]


def test_a_team_is_created_spent_changed_and_deleted(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    page.on("dialog", lambda dialog: dialog.accept())
    visit(page, "Teams").get_by_label("Name", exact=True).fill("research")
    page.get_by_label("Budget in USD").fill("0.2")
    page.get_by_role("button", name="Create team").click()
    expect(page.get_by_role("row").filter(has_text="research")).to_contain_text("Active")

    visit(page, "Gateway keys").get_by_label("Team").select_option("research")
    secret = create_key(page, "app")
    upstream.script.extend([HELLO] * 2)
    assert [ask(gateway, secret), ask(gateway, secret)] == [200, 429]
    expect(page.get_by_text("The team's budget is spent")).to_be_visible()

    team = visit(page, "Teams").get_by_role("row").filter(has_text="research").first
    expect(team).to_contain_text(re.compile(r"Refused.*app.*\$0.25 of \$0.20"))
    page.get_by_role("button", name="Change research").click()
    page.get_by_role("group", name="Change research").get_by_label("Budget in USD").fill("")
    page.get_by_role("button", name="Save").click()
    expect(team).to_contain_text(re.compile(r"Active.*\$0.25this month"))
    assert ask(gateway, secret) == 200

    page.get_by_role("button", name="Delete research").click()
    expect(page.locator("#toast")).to_contain_text("app")
    visit(page, "Gateway keys").get_by_role("button", name="Change app").click()
    page.get_by_role("group", name="Change app").get_by_label("Team").select_option("No team")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("button", name="Save")).to_be_hidden()
    visit(page, "Teams").get_by_role("button", name="Delete research").click()
    expect(team).to_be_hidden()
