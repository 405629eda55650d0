"""Signing in, and the views of the present: providers, the queue, and what goes wrong."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import Browser, Page, expect

from processes import CLIENT_KEY, Gateway
from upstream import PROVIDER_KEY, RateLimit, Refusal, Upstream

from .steps import HELLO, SECRET, TOKEN, ask, command, config, create_key, sign_in, visit

MARKUP = "<img src=x onerror=alert(1)>"
VIEWS = ["Overview", "Providers", "Requests", "Usage", "Gateway keys", "Teams"]
# The elements that are hidden, or that reach beyond the window.
OUT_OF_REACH = """[...document.querySelectorAll("td:not(:empty), td a, nav a, button, label")]
    .filter((it) => !it.closest("[hidden], details:not([open])"))
    .filter((it) => !it.checkVisibility() || it.getBoundingClientRect().right > innerWidth)
    .map((it) => it.outerHTML)"""


def test_only_the_token_signs_in_and_no_script_can_read_it(page: Page) -> None:
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert TOKEN not in json.dumps(page.context.storage_state())

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, CLIENT_KEY)
    expect(page.get_by_text("The admin token is wrong.")).to_be_visible()
    expect(page.get_by_role("main")).not_to_contain_text("scripted")


def test_without_a_configured_token_only_a_change_asks_for_one(
    browser: Browser, tmp_path: Path, upstream: Upstream
) -> None:
    settings = config(upstream).replace(f'server.admin_token = "{TOKEN}"', "")
    with Gateway(tmp_path, settings) as gateway, browser.new_context() as context:
        page = context.new_page()
        page.goto(gateway.admin_url)
        switch = visit(page, "Providers").get_by_role("switch", name="Use first")
        switch.click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("Nothing was changed")).to_be_visible()
        expect(switch).to_be_checked()
        expect(switch).to_be_focused()

        visit(page, "Gateway keys")
        page.get_by_label("Name", exact=True).fill("ci")
        page.get_by_role("button", name="Create key").click()
        sign_in(page, CLIENT_KEY)
        expect(page.get_by_text("The admin token is wrong.")).to_be_visible()
        sign_in(page, (tmp_path / "conf/data/admin-token").read_text().strip())
        expect(page.get_by_text(SECRET)).to_be_visible()
        expect(page.get_by_label("Admin token")).to_be_hidden()
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_a_key_rests_and_returns(page: Page, gateway: Gateway, upstream: Upstream) -> None:
    key = visit(page, "Providers").get_by_role("group", name="Key first")
    expect(key).to_contain_text("50 of 50 left")
    upstream.script.extend([RateLimit(seconds=5), RateLimit(seconds=600), HELLO])

    assert ask(gateway) == 429
    expect(key).to_contain_text(re.compile(r"Resting.*Rate limited \(small\)\. Back in \d s"))
    expect(key).to_contain_text("Ready")

    assert ask(gateway) == 429
    expect(key).to_contain_text("Back in 10 min")
    key.get_by_role("button", name="Clear").click()
    expect(key).to_contain_text("Ready")
    assert ask(gateway) == 200


def test_a_learned_rule_is_shown_and_forgotten(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    rules = visit(page, "Providers").get_by_role("region", name="Learned from refusals")
    upstream.script.extend([Refusal("Unsupported parameter: 'max_tokens'."), HELLO])
    assert ask(gateway) == 200
    expect(rules).to_contain_text(re.compile(r"scripted/small.*quirks\.rules.*max_completion"))
    rules.get_by_role("button", name="Forget").click()
    expect(rules).to_be_hidden()


def test_a_switch_works_by_keyboard(page: Page, gateway: Gateway, upstream: Upstream) -> None:
    switch = visit(page, "Providers").get_by_role("switch", name="Use first")
    switch.press("Space")
    expect(switch).not_to_be_checked()
    assert ask(gateway) == 503

    # The focus has outlasted the updates.
    page.keyboard.press("Space")
    expect(switch).to_be_checked()
    upstream.script.append(HELLO)
    assert ask(gateway) == 200


def test_sessions_stay_ended_when_the_token_is_changed_back(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    # No request of the page's may come between the two changes.
    page.goto("about:blank")
    gateway.reload(config(upstream).replace(TOKEN, "another-made-up-token"))
    gateway.reload(config(upstream))
    page.goto(gateway.admin_url)
    expect(page.get_by_label("Admin token")).to_be_visible()
    sign_in(page, TOKEN)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_a_provider_whose_keys_all_rest_cannot_serve(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    row = page.get_by_role("row").filter(has_text="scripted")
    expect(row).to_contain_text("Ready")
    upstream.script.append(RateLimit(seconds=600))
    assert ask(gateway) == 429
    expect(row).to_contain_text(re.compile("Can't serve some models.*small: back in 10 min"))

    # The button goes away, and the focus stays in its card.
    page.get_by_role("button", name="Clear").press("Enter")
    expect(row).to_contain_text("Ready")
    expect(page.locator("section:focus")).to_contain_text("Keys and limits")

    main = visit(page, "Providers")
    main.get_by_role("switch", name="Use first").click()
    expect(main).to_contain_text(re.compile("Can't serve.*Every key is switched off"))


def test_a_provider_whose_budget_is_spent_cannot_serve(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    gateway.reload(f'{config(upstream)}\nbudget = {{ usd = 0.2, per = "total" }}')
    main = visit(page, "Providers")
    expect(main).to_contain_text("$0.20 of $0.20 left")
    upstream.script.append(HELLO)
    assert ask(gateway) == 200
    expect(main).to_contain_text(re.compile(r"Can't serve.*A budget is spent.*\$0.00 of \$0.20"))
    said = command(gateway, f"status --admin-listen {gateway.admin_url.removeprefix('http://')}")
    assert re.search(
        r"full +can't serve, until an operator steps in\s+\$0.25 of \$0.20 spent", said
    )


def test_a_large_pool_shows_trouble_first_and_can_be_filtered(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    pool = ", ".join(f'{{ name = "k{n}", secret = "made-up-{n}" }}' for n in range(200))
    only = f'{{ name = "first", secret = "{PROVIDER_KEY}" }}'
    gateway.reload(config(upstream).replace(only, pool))
    keys = visit(page, "Providers").get_by_role("group", name="Key k")
    page.get_by_label("Key name").fill("K187")
    expect(keys).to_have_count(1)
    keys.get_by_role("switch").click()
    expect(keys).to_contain_text("Off")

    page.get_by_label("Key name").fill("")
    expect(keys).to_have_count(30)
    expect(keys.first).to_contain_text("k187")
    expect(page.get_by_text("200 keys: 1 off, 199 ready")).to_be_visible()
    page.get_by_label("Key state").select_option("Off")
    expect(keys).to_have_count(1)

    # The key no longer matches, but stays under the operator's hand.
    keys.get_by_role("switch").press("Space")
    expect(keys).to_contain_text("Ready")
    expect(keys.get_by_role("switch")).to_be_focused()


def test_the_focus_stays_on_an_element_that_moves(page: Page) -> None:
    stays = page.evaluate("""async () => {
        const { h, render } = await import("./assets/dom.js");
        const list = document.body.appendChild(document.createElement("div"));
        const show = (names) => render(list, [...names].map((id) => h("button", { id }, id)));
        show("abcd");
        document.getElementById("c").focus();
        return ["cabd", "dbac", "xcb", "bdcax"].map((names) => {
            show(names);
            return list.textContent === names && document.activeElement.id === "c";
        });
    }""")
    assert stays == [True] * 4


def test_the_queue_and_the_timeline_name_a_clients_own_limit(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    paced = '[clients.paced]\nkey = "made-up-paced"\nlimits.min_interval = "10m"'
    patient = config(upstream).replace('queue = "0s"', 'queue = "1h"')
    gateway.reload(f"{patient}\n{paced}")
    upstream.script.extend([HELLO, HELLO])
    assert ask(gateway, "made-up-paced") == 200
    with ThreadPoolExecutor() as callers:
        waiting = callers.submit(ask, gateway, "made-up-paced")
        expect(page.get_by_role("main")).to_contain_text("min_interval of client paced")
        gateway.reload(f"{patient}\n{paced.replace('10m', '1ms')}")
        assert waiting.result() == 200

    rows = visit(page, "Requests").get_by_role("row").filter(has_text="paced")
    expect(rows).to_have_count(2)
    rows.first.get_by_role("link").click()
    steps = [re.compile("Waited.*min_interval of client paced"), re.compile("Success.*status 200")]
    expect(page.get_by_role("listitem")).to_have_text(steps)


def test_markup_stays_text_and_fits_a_phone(
    page: Page, gateway: Gateway, upstream: Upstream
) -> None:
    gateway.reload(config(upstream, key_name=MARKUP))
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, "Gateway keys")
    secret = create_key(page, MARKUP)
    visit(page, "Teams").get_by_label("Name", exact=True).fill(MARKUP)
    page.get_by_role("button", name="Create team").click()
    upstream.script.extend([Refusal(MARKUP), RateLimit(seconds=600)])
    assert [ask(gateway, secret, MARKUP) for _ in range(2)] == [400, 429]

    visit(page, "Requests").get_by_role("row").filter(has_text="400").get_by_role("link").click()
    expect(page.get_by_role("listitem")).to_contain_text(f"scripted/{MARKUP} · {MARKUP}")
    for view in VIEWS:
        main = visit(page, view)
        expect(main).to_contain_text(MARKUP)
        expect(main.locator("img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        assert page.evaluate(OUT_OF_REACH) == [], view


def test_it_tells_of_a_failed_reload_and_a_lost_gateway(page: Page, gateway: Gateway) -> None:
    gateway.save("[servr]")
    expect(page.get_by_text(re.compile("the reload failed.*servr"))).to_be_visible()
    gateway.child.kill()
    expect(page.get_by_text("The gateway can't be reached")).to_be_visible()
