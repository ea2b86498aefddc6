"""The dashboard, in headless Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import films

BROWSERS = ["chromium", "chromium-browser", "google-chrome"]
MARKUP = '<script>window.ran = true</script><img src="x" onerror="window.ran = true">'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not program:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("install Chromium to test the dashboard")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def visit(browser, serving):
    """Opens a new service's dashboard. Fails if a script does, or asks any other address."""
    pages, faults = [], []

    def open_page(events, fragment="", token=None):
        web = serving(token=token)
        web.post("/events", json=events).raise_for_status()
        home = str(web.base_url)
        page = browser.new_page(http_credentials=token and {"username": "", "password": token})
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request))
        page.goto(home + fragment)
        pages.append(page)
        return web, page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


def names(page, panel="#list"):
    return page.locator(f"{panel} .name > a")


def look_up(page, text):
    page.get_by_role("searchbox").fill(text)
    page.get_by_role("searchbox").press("Enter")


@pytest.mark.parametrize("token", [None, "sesame:42"], ids=["open", "behind a token"])
def test_rating_something_changes_the_list(visit, token):
    web, page = visit(films(), token=token)
    look_up(page, "ann")
    expect(page.locator("#list-title")).to_have_text("Recommended for ann")
    expect(names(page).first).to_have_text("Aliens")
    expect(page.locator("#list .why").first).to_have_text("because of Alien")

    page.get_by_role("button", name="Rate Aliens 4").click()
    expect(names(page).first).to_have_text("Solaris")
    expect(page.locator("#list .move").first).to_have_text("↑1")
    expect(names(page, "#side")).to_have_text(["Aliens", "Alien"])
    assert web.service.engine.profile("ann")[0].rating == 4

    page.get_by_role("button", name="Unrate Aliens").click()
    expect(names(page).first).to_have_text("Aliens")


def test_an_item_is_found_by_title_and_rated_by_a_new_user(visit):
    _, page = visit(films())
    look_up(page, "new/comer #1")
    expect(page.locator("#list-note")).to_have_text("from trending")
    look_up(page, "farg")
    expect(page.locator("#list-title")).to_have_text("Similar to Fargo")
    expect(names(page).first).to_have_text("Heat")
    page.get_by_role("button", name="Rate Fargo 5").click()
    page.locator("#side-title").get_by_role("link", name="new/comer #1").click()
    expect(page.locator("#list .why").first).to_have_text("because of Fargo")


def test_markup_stays_text_everywhere(visit):
    described = [
        {"type": "item", "item": "aliens", "title": "<script>", "tags": [MARKUP]},
        {"type": "item", "item": "alien", "title": MARKUP},
        {"user": MARKUP, "item": "alien"},
    ]
    web, page = visit(films() + described)
    web.service.stats.reject(MARKUP, MARKUP, MARKUP)
    look_up(page, MARKUP)
    expect(page.locator("#list-title")).to_have_text(f"Recommended for {MARKUP}")
    expect(names(page).first).to_have_text("<script>")
    expect(page.locator("#list .why").first).to_have_text(f"because of {MARKUP}")
    expect(page.locator("#list .tag").first).to_have_text(MARKUP)
    expect(page.locator("#rejected .reason")).to_have_text(MARKUP)
    look_up(page, "<script>")
    expect(page.locator("#list-title")).to_have_text("Similar to <script>")
    assert page.locator("main script, main img").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_panels_follow_a_service_from_empty_to_stopped(visit):
    web, page = visit([])
    expect(page.get_by_role("status").first).to_have_text("ready")
    expect(page.locator("#list")).to_contain_text("No ratings yet")

    web.post("/events", json=films())
    web.post("/events", json={"user": "bob", "item": "heat", "rating": 11})
    expect(page.locator("#totals")).to_contain_text("13 users · 7 items")
    expect(page.locator("#events p")).to_have_text(f"{len(films())} since the start")
    expect(page.locator("#latency output")).to_contain_text("ms median")
    expect(page.locator("#rejected")).to_contain_text("rating 11 is outside the `scale` setting")
    expect(page.locator("#distribution text.threshold")).to_contain_text("threshold 0")
    assert page.locator("#distribution rect").count() > 0
    web.service.stats.lag = 1234
    expect(page.locator("#lag output")).to_have_text("1,234records")

    web.service.stop()
    expect(page.locator("#state")).to_have_text("unreachable")
