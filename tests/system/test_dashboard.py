"""The dashboard, in headless Chromium."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import films, running, until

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

    def open_page(events, fragment="", token=None, **settings):
        web = serving(token=token, **settings)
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


def edit(page):
    page.get_by_role("button", name="Edit this user").click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def stored(web, user):
    """The user's newest items, each with its rating, or else its action."""
    events = web.get("/profile", params={"user": user}).json()["newest"]
    return [(event["item"], event.get("rating", event.get("action"))) for event in events]


def ratings(user, pairs):
    return [
        {"user": user, "item": item, "rating": rating, "time": 1_700_000_001 + number}
        for number, (item, rating) in enumerate(pairs)
    ]


@pytest.mark.parametrize("token", [None, "sesame:42"], ids=["open", "behind a token"])
def test_rating_something_changes_the_list(visit, token):
    web, page = visit(films(), token=token)
    look_up(page, "ann")
    expect(page.locator("#list-title")).to_have_text("Recommended for ann")
    expect(names(page).first).to_have_text("Aliens")
    expect(page.locator("#list .why").first).to_have_text("often liked with Alien")

    edit(page)
    press(page, "Rate Aliens 4")
    expect(names(page).first).to_have_text("Solaris")
    expect(page.locator("#list .move").first).to_have_text("↑1")
    expect(names(page, "#side")).to_have_text(["Aliens", "Alien"])
    assert stored(web, "ann")[0] == ("aliens", 4)

    press(page, "Remove Aliens")
    expect(names(page).first).to_have_text("Aliens")


def test_an_item_is_found_by_title_and_rated_by_a_new_user(visit):
    _, page = visit(films())
    look_up(page, "new/comer #1")
    expect(page.locator("#list-note")).to_contain_text("popular items")
    edit(page)
    look_up(page, "farg")
    expect(page.locator("#list-title")).to_have_text("Similar to Fargo")
    expect(names(page).first).to_have_text("Heat")
    press(page, "Rate Fargo 5")
    expect(names(page, "#side")).to_have_text(["Fargo"])
    page.locator("#side-title").get_by_role("link", name="new/comer #1").click()
    expect(page.locator("#list .why").first).to_have_text("often liked with Fargo")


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
    expect(page.locator("#list .why").first).to_have_text(f"often liked with {MARKUP}")
    expect(page.locator("#list .tag").first).to_have_text(MARKUP)
    expect(page.locator("#rejected .reason")).to_have_text(MARKUP)
    edit(page)
    press(page, "Rate <script> 5")
    expect(page.locator("#saved")).to_contain_text(f"{MARKUP} gave <script> a rating of 5")
    look_up(page, "<script>")
    expect(page.locator("#list-title")).to_have_text("Similar to <script>")
    assert page.locator("body script, main img, #notices img").count() == 0
    assert page.evaluate("window.ran") is None


def test_the_panels_follow_a_service_from_empty_to_stopped(visit):
    web, page = visit([])
    expect(page.get_by_role("status").first).to_have_text("ready")
    expect(page.locator("#list")).to_contain_text("No events yet")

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
    expect(page.locator("#outage")).to_contain_text("cannot be reached. What you see is from")
    expect(page.locator(".tile output")).to_have_text(["–"] * 4)


def test_looking_changes_nothing_and_editing_ends_with_the_user(visit):
    _, page = visit([*films(), {"type": "item", "item": "a", "title": "Alice"}], "#user=ann")
    expect(names(page).first).to_have_text("Aliens")
    assert page.locator(".columns li button").count() == 0

    page.get_by_role("searchbox").fill("alice")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_text(
        ["itemAlice", "new useralice"]
    )
    expect(page.get_by_role("listbox").get_by_role("option", selected=True)).to_have_text(
        "itemAlice"
    )
    page.keyboard.press("Enter")
    expect(page.locator("#list-title")).to_have_text("Similar to Alice")
    assert page.locator(".columns li button").count() == 0

    edit(page)
    expect(page.locator("#editing p")).to_have_text("Stars and × now change the real data of ann.")
    page.get_by_role("searchbox").fill("alice")
    expect(page.get_by_role("listbox").get_by_role("option")).to_have_count(2)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#list-title")).to_have_text("Recommended for alice")
    assert page.locator(".columns li button").count() == 0


def test_a_row_never_writes_for_the_user_who_is_still_loading(visit):
    web, page = visit(films(), "#user=ann")
    edit(page)
    star = page.get_by_role("button", name="Rate Aliens 1").element_handle()
    held, before = [], stored(web, "heat-fan0")
    page.route("**/recommendations", lambda route: held.append(route))
    look_up(page, "heat-fan0")
    expect(page.locator("#editing")).to_contain_text("looking at heat-fan0")
    edit(page)
    star.dispatch_event("click")
    page.unroute("**/recommendations")
    expect(page.locator("#list-title")).to_have_text("Recommended for heat-fan0")
    assert held
    assert (stored(web, "heat-fan0"), stored(web, "ann")) == (before, [("alien", 5)])


def test_a_double_click_is_one_change_which_can_be_undone(visit):
    web, page = visit(films() + ratings("ann", [("heat", 3.5)]), "#user=ann")
    edit(page)
    for name, after in [
        ("Rate Aliens 2", [("aliens", 2), ("heat", 3.5), ("alien", 5)]),
        ("Remove Heat", [("alien", 5)]),
        ("Rate Heat 1", [("heat", 1), ("alien", 5)]),
    ]:
        page.get_by_role("button", name=name).hover()
        for count in (1, 2):  # The second click comes once the next row has slid in.
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(page.get_by_role("button", name="Undo")).to_be_visible()
            expect(names(page, "#side")).to_have_count(len(after))
        assert stored(web, "ann") == after
        press(page, "Undo")
        expect(page.locator("#saved")).to_contain_text("Undone")
        expect(page.locator("#side .value")).to_have_text(["3.5 of 5", "5 of 5"])
        assert stored(web, "ann") == [("heat", 3.5), ("alien", 5)]


def test_a_history_pages_and_an_old_rating_is_shown_as_stored(visit):
    newer = [(f"item{number}", 10) for number in range(34)]
    events = films() + ratings("bob", [("aliens", 9), *newer])
    _, page = visit(events, "#user=bob&item=aliens", scale=(1, 10))
    expect(page.locator("#subject .value")).to_have_text("9 of 10")
    stars = page.locator("#subject .stars > *")
    fills = stars.evaluate_all("stars => stars.map(star => star.style.getPropertyValue('--fill'))")
    assert fills == ["1", "1", "1", "1", "0.5"]
    for first in (11, 21, 31):
        press(page, "Older")
        expect(page.locator("#pages")).to_contain_text(f"{first} to")
    expect(names(page, "#side")).to_have_text(["item3", "item2", "item1", "item0", "Aliens"])

    look_up(page, "item7")
    expect(page.locator("#list-title")).to_have_text("Similar to item7")
    page.evaluate("location.hash = 'item=nope'")
    expect(page.locator("#list-title")).to_have_text("Unknown item: nope")
    expect(names(page)).to_have_count(0)


def test_trouble_is_said_until_it_is_seen_and_the_page_recovers(browser, tmp_path):
    with browser.new_page() as page, ExitStack() as first:
        web = first.enter_context(running(tmp_path))
        web.post("/events", json=films())
        page.clock.install()
        page.goto(f"{web.base_url}#user=ann")
        edit(page)
        page.route("**/events", lambda route: route.fulfill(status=400, json={"error": "no room"}))
        press(page, "Rate Aliens 4")
        failure = "The change to Aliens for ann was not saved. The service says: no room."
        expect(page.locator("#failures p")).to_have_text(failure)

        def soon(selector, text):
            until(lambda: page.clock.run_for(1000) or text in page.locator(selector).inner_text())

        page.route("**/status", lambda route: route.fulfill(status=401))
        soon("#outage", "no longer accepts this token")
        page.route("**/status", lambda route: None)
        soon("#outage", "has not answered for 5 seconds")
        page.unroute("**/status")

        first.close()  # The pointer and the focus are still on the star.
        soon("#problem", "out of date")
        with running(tmp_path, port=web.base_url.port):
            until(lambda: page.clock.run_for(1000) or not page.locator(".alarm:visible").count())
            expect(page.locator("#state")).to_have_text("ready")
            expect(page.locator("#failures p")).to_have_text(failure)
            press(page, "Close")
            expect(page.locator("#failures p")).to_have_count(0)


def test_a_rejection_shows_its_whole_cause(visit):
    web, page = visit([])
    good = {"user": "ann", "item": "alien"}
    bad = {"user": "u" * 400, "item": "heat", "rating": "superb"}
    web.post("/events", json=[good] * 3000 + [bad])
    record = page.locator("#rejected .record")
    expect(record).to_contain_text('"rating":"superb"')
    assert record.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_it_works_by_keyboard_alone(visit):
    web, page = visit(films() + ratings("ann", [("heat", 3), ("moon", 4)]), "#user=ann")
    focused = page.locator(":focus")

    def keys(*names):
        for name in names:
            page.keyboard.press(name)

    page.get_by_role("searchbox").focus()
    keys("Tab", "Enter")
    expect(page.get_by_role("button", name="Remove Moon")).to_be_visible()
    keys("Tab", "Enter", "Tab", "Tab", "Tab", "Tab")
    expect(focused).to_have_accessible_name("Remove Moon")
    keys("Enter")
    expect(focused).to_have_text("Heat")
    keys("ArrowDown", "ArrowRight", "ArrowRight", "Enter")
    expect(names(page, "#side")).to_have_text(["Alien", "Heat"])
    expect(focused).to_have_accessible_name("Rate Alien 2")
    assert stored(web, "ann") == [("alien", 2), ("heat", 3)]


def test_it_fits_a_phone(visit):
    title = {"type": "item", "item": "aliens", "title": "Aliens, and a long title " * 3}
    _, page = visit([*films(), title], "#user=ann")
    page.set_viewport_size({"width": 390, "height": 800})
    edit(page)
    expect(page.get_by_role("button", name="Remove Alien")).to_be_visible()
    sizes = page.locator(".columns li button").evaluate_all("all => all.map(b => b.offsetWidth)")
    assert min(sizes) >= 40
    assert page.locator("html, .name, .why").evaluate_all(
        "all => all.every(node => node.scrollWidth <= node.clientWidth)"
    )


def test_search_takes_what_people_type(visit):
    titles = {"a": "Heroes", "b": "Her (2013)", "c": "Léon: The Professional", "d": "Matrix, The"}
    described = [{"type": "item", "item": item, "title": title} for item, title in titles.items()]
    _, page = visit(films() + described)
    for typed, item in [("Her", "b"), ("Leon", "c"), ("The Matrix", "d")]:
        look_up(page, typed)
        expect(page.locator("#list-title")).to_have_text(f"Similar to {titles[item]}")
    look_up(page, "ann ")
    expect(names(page, "#side")).to_have_text(["Alien"])


def test_shelves_and_their_proof_are_shown_and_looking_writes_nothing(visit, monkeypatch):
    monkeypatch.setattr("toprecs.consumers.scoring.BURST", 1000)  # However slow the machine.
    shelves = {
        MARKUP: {"variants": {"space": {"tags": ["space"]}, MARKUP: {"tags": ["crime"]}}},
        "beside": {"kind": "similar", "k": 1},
    }
    cited = [
        {
            "user": f"{variant}{n}",
            "item": "x",
            "action": action,
            "shelf": MARKUP,
            "variant": variant,
        }
        for variant, clicks in (("space", 10), (MARKUP, 60))
        for action, users in (("impression", 100), ("click", clicks))
        for n in range(users)
    ]
    own = [{"user": "ann", "item": "alien", "action": name} for name in ("view", "view", "buy")]
    web, page = visit(films() + cited + own, "#user=ann", shelves=shelves)
    web.post("/events", json={"user": "heat-fan0", "item": "ronin"})
    events = web.service.engine.events
    expect(page.locator("#side .value")).to_have_text(["5 of 5", "buy", "view ×2"])
    expect(page.locator("#hit_rate .legend .served")).to_have_text("Lists as served 100%")
    expect(page.locator("#report .verdict")).to_have_text(
        ["better than “space”", "no clear difference from “space”"]
    )
    expect(page.locator("#report td .value")).to_have_text(["10%", "0%", "60%", "0%"])

    page.locator("#report").get_by_role("link", name=MARKUP).click()
    page.locator("#variant").select_option(MARKUP)
    title = f"Shelf “{MARKUP}”, variant “{MARKUP}”, for ann"
    expect(page.locator("#list-title")).to_have_text(title)
    expect(page.locator("#list .tag", has_text="crime")).to_have_count(3)
    page.locator("#shelf").select_option("beside")
    expect(page.locator("#list")).to_contain_text("stands beside an item")
    names(page, "#side").first.click()
    expect(names(page)).to_have_text(["Aliens"])

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("html").evaluate("node => node.scrollWidth <= node.clientWidth")
    assert page.evaluate("window.ran") is None
    assert web.service.engine.events == events
