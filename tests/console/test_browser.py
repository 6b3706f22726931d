"""The console in Chromium. Every check waits for its condition, so a slow machine only waits."""

import re
from urllib.parse import urljoin

import pytest

from tests.console.samples import BEACON, FLOOD, PAGES, REPEAT, SCAN, report_health
from tests.state.samples import incident, spreading
from tocsin.api.detection import write_report
from tocsin.records.detection import Detection
from tocsin.state.directory import State
from tocsin.triage.allow_list import Allowance

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser(tool):
    chromium = tool("chromium")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, timeout=PATIENCE_MS) as browser,
    ):
        yield browser


@pytest.fixture
def console(serve, state):
    return serve(state.path)


@pytest.fixture
def page(console, browser):
    """Signed in. A script's error, a dialog or a breach of the security policy fails the test."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        page.goto(console.link)
        yield page
    assert not faults


def visit(page, path):
    page.goto(urljoin(page.evaluate("document.baseURI"), f".{path}"), wait_until="commit")
    page.wait_for_load_state()


def expect_queue(page, *ids):
    links = page.locator(".queue .opens")
    expect(links).to_have_count(len(ids))
    for place, id in enumerate(ids):
        expect(links.nth(place)).to_have_id(f"open-{id}")


def button(page, id, name):
    return page.locator(f"li:has(#open-{id})").get_by_role("button", name=name)


def test_from_the_queue_to_an_incident_its_host_and_its_flows(page):
    assert "token" not in page.url
    expect_queue(page, FLOOD, SCAN, REPEAT, BEACON)
    page.click(f"#open-{SCAN}")
    for part in ("ports tried", "under 15", "See which ports answered", "2 stored incidents"):
        expect(page.locator("main")).to_contain_text(part)
    expect(page.get_by_role("img", name="port against time")).to_be_visible()
    page.get_by_role("link", name="10.0.0.1").first.click()
    expect_queue(page, SCAN, REPEAT)
    page.get_by_role("link", name="See all").click()
    expect(page.get_by_label("Host")).to_have_value("10.0.0.1")
    expect(page.locator(".flows tbody tr")).to_have_count(100)


def test_filtering(page):
    with page.expect_navigation():
        page.get_by_label("Kind").select_option("scan")
    expect_queue(page, SCAN, REPEAT)
    page.get_by_label("Host").fill("10.0.0.300")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text('"10.0.0.300" is not an address')
    page.get_by_label("Host").fill("203.0.113.0/24")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Clear them").click()
    expect_queue(page, FLOOD, SCAN, REPEAT, BEACON)


def test_a_click_marks_one_incident_and_can_be_undone_later(page, state):
    button(page, FLOOD, "False").dblclick(delay=150)
    expect_queue(page, SCAN, REPEAT, BEACON)
    page.get_by_role("link", name="False", exact=True).click()
    expect_queue(page, FLOOD)
    assert [(it.incident, it.is_attack) for it in state.verdicts.standing()] == [(FLOOD, False)]
    page.wait_for_load_state()
    button(page, FLOOD, "Undo").click()
    expect_queue(page)
    assert not state.verdicts.standing()


def test_quick_keys_each_act_on_the_next_incident(page, state):
    page.keyboard.type("jjft")
    expect_queue(page, FLOOD, BEACON)
    assert [state.incidents[id].verdict for id in (SCAN, REPEAT)] == [False, True]
    page.keyboard.type("uu")
    expect_queue(page, FLOOD, SCAN, REPEAT, BEACON)
    expect(page.locator(f"#open-{SCAN}")).to_be_focused()
    page.keyboard.type("/tfa")
    expect(page.get_by_label("Search")).to_have_value("tfa")
    assert not state.verdicts.standing()


def test_allowing_more_than_one_row_is_previewed_and_can_be_undone(page, state):
    button(page, SCAN, "Allow").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("New exception")
    expect_queue(page, SCAN, REPEAT)
    assert not state.exceptions.standing()
    page.wait_for_load_state()
    page.get_by_role("button", name="Allow").click()
    expect_queue(page)
    expect(page.get_by_role("status")).to_contain_text(f"repeat {SCAN}. That hid 2 incidents.")
    page.keyboard.press("u")
    expect_queue(page, SCAN, REPEAT)
    assert not state.exceptions.standing()


def test_an_exception_is_widened_previewed_made_and_undone(page, state):
    visit(page, f"/incidents/{FLOOD}")
    with page.expect_navigation():
        page.get_by_role("link", name="Write another exception").click()
    page.get_by_label("Source").fill("")
    expect(page.get_by_role("button", name="Allow")).to_have_count(0)
    with page.expect_navigation():
        page.get_by_role("button", name="Preview").click()
    expect_queue(page, FLOOD)
    page.get_by_role("button", name="Allow").click()
    expect_queue(page)
    assert state.exceptions.standing() == (Allowance("flood", target="10.0.1.1", port=80),)
    visit(page, "/exceptions")
    page.locator("tbody").get_by_role("button", name="Undo").click()
    expect(page.locator("tbody")).to_contain_text("Undone")


def test_new_incidents_and_a_stopped_sensor_appear_without_moving_the_focus(page, state, console):
    page.keyboard.type("jj")
    expect(page.locator(f"#open-{SCAN}")).to_be_focused()
    state.incidents.put([worst := incident(9, severity="critical", score=4.5)], "open")
    report_health(state, running=False)
    expect_queue(page, worst.id, FLOOD, SCAN, REPEAT, BEACON)
    expect(page.locator("#status")).to_have_text("Sensor stopped")
    expect(page.locator(f"#open-{SCAN}")).to_be_focused()
    expect(page).to_have_title(re.compile(r"\(5\)"))
    console.stop()
    expect(page.get_by_role("alert")).to_contain_text("no longer kept up to date")


def test_rows_stay_under_a_resting_pointer(page, state):
    button(page, FLOOD, "False").hover()
    page.wait_for_timeout(2000)
    state.incidents.put([worst := incident(9, severity="critical", score=4.5)])
    expect(page.locator("#held")).to_be_visible()
    expect(page).to_have_title(re.compile(r"\(5\)"))
    page.mouse.down()
    page.mouse.up()
    expect_queue(page, worst.id, SCAN, REPEAT, BEACON)
    assert [it.incident for it in state.verdicts.standing()] == [FLOOD]


def test_one_analyst_never_overwrites_another(page, state):
    button(page, FLOOD, "False").click()
    expect_queue(page, SCAN, REPEAT, BEACON)
    button(page, BEACON, "False").hover()
    for id in (FLOOD, BEACON):
        state.verdicts.record(id, True)
    page.keyboard.press("u")
    expect(page.get_by_role("status")).to_contain_text("Nothing was undone")
    assert [it.is_attack for it in state.verdicts.standing()] == [True, True]


def test_the_filters_outlast_signing_in_and_a_visit_to_an_incident(page, console):
    page.context.clear_cookies()
    page.goto(f"{console.address}/?kind=scan")
    page.get_by_label("Token").fill(console.link.partition("=")[2])
    page.keyboard.press("Enter")
    expect_queue(page, SCAN, REPEAT)
    page.click(f"#open-{REPEAT}")
    page.get_by_role("link", name="Next to review").click()
    expect(page).to_have_url(re.compile(SCAN))
    page.get_by_role("link", name="Queue").click()
    expect_queue(page, SCAN, REPEAT)


def test_a_note_outlasts_an_update_and_goes_with_the_verdict(page, state):
    visit(page, f"/incidents/{SCAN}")
    page.get_by_label("Note").fill("Not ours")
    state.incidents.put([incident(1, "10.0.0.1", "10.0.0.2", summary="It has grown.")])
    expect(page.locator(".sentence")).to_have_text("It has grown.")
    page.get_by_role("button", name="True attack").click()
    expect(page.locator(".review")).to_contain_text(re.compile("Marked true at .* Not ours"))
    page.keyboard.press("j")
    expect(page).to_have_url(re.compile(REPEAT))


def test_undo_outlasts_a_change_of_page(page, state):
    button(page, FLOOD, "False").click()
    expect_queue(page, SCAN, REPEAT, BEACON)
    visit(page, "/health")
    page.keyboard.press("u")
    expect(page.get_by_role("status")).to_contain_text(f"Undone: Marked {FLOOD} false.")
    assert not state.verdicts.standing()


def test_a_note_has_a_key_can_be_added_later_and_shows_in_the_list(page, state):
    page.keyboard.type("jn")
    expect(page.get_by_label("Note")).to_be_focused()
    page.wait_for_load_state()
    page.keyboard.type("Our test\nf")
    expect(page.get_by_role("button", name="Save note")).to_be_visible()
    page.keyboard.type("nAsked the team\n")
    expect(page.locator(".review")).to_contain_text(re.compile("Our test.*Asked the team", re.S))
    visit(page, "/?show=false")
    expect(page.locator(".note")).to_have_text("Asked the team")


def test_the_lamp_goes_on_while_updates_are_paused(page, state):
    report_health(state)
    expect(page.locator("#status")).to_have_text("Watching")
    button(page, FLOOD, "False").hover()
    report_health(state, running=False)
    expect(page.locator("#status")).to_have_text("Sensor stopped")
    expect(page.get_by_text("Updates are paused")).to_be_visible()
    report_health(state)
    expect(page.locator("#status")).to_have_text("Watching")
    page.mouse.move(0, 0)
    expect(page.get_by_text("Updates are paused")).to_be_hidden()


def test_a_report_prints_with_its_folds_open(page, tmp_path):
    wide = incident(targets=[f"10.0.1.{n}" for n in range(9)], target_count=9)
    write_report(Detection([wide], "home", {}, None, None, 60), report := tmp_path / "r.html")
    page.goto(report.as_uri())
    folded = page.get_by_text("10.0.1.8", exact=True)
    expect(folded).to_be_hidden()
    page.emulate_media(media="print")
    expect(folded).to_be_visible()
    page.emulate_media(media="screen")
    page.get_by_text("and 6 more").click()
    expect(folded).to_be_visible()


def test_a_long_search_goes_on_by_itself(page, state, monkeypatch):
    monkeypatch.setattr("tocsin.console.queries.QUICK_FLOWS", 0)
    visit(page, "/flows?port=22")
    expect(page.locator(".flows tbody tr")).to_have_count(100)
    assert "whole=1" in page.url


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_fits_passes_axe_and_keeps_names_as_text(page, state, scheme, width):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    state.verdicts.record(FLOOD, True)
    state.exceptions.add(Allowance(kind="scan"))
    report_health(state, problems=["The disk is full."])
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 700})
    state.incidents.put(spreading())
    (intrusion,) = state.intrusions.waiting(1)
    for path in (*PAGES, f"/intrusions/{intrusion.id}", "/?host=nobody", "/missing"):
        visit(page, f"{path}?limit=5" if path == "/flows" else path)
        assert axe.run(page).generate_snapshot() == "", path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        assert page.locator("img").count() == 0, path
        assert page.locator("[href^='/']:not(base), [action^='/']").count() == 0, path


def test_another_server_on_the_same_host_is_sent_no_cookie(page, serve, state):
    assert page.context.cookies()
    with page.expect_request("**/health") as sent:
        page.goto(f"{serve(state.path).address}/health")
    assert not {"cookie", "referer"} & set(sent.value.all_headers())


def test_an_empty_directory_is_no_all_clear_and_the_token_can_be_pasted(page, serve, tmp_path):
    with State.writing(tmp_path / "empty") as empty:
        other = serve(empty.path)
    page.goto(other.address)
    page.get_by_label("Token").fill(other.link.partition("=")[2])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("No traffic has been judged yet")
