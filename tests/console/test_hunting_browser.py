"""An investigation in Chromium, on a wide screen and a narrow one."""

import pytest

pytest.importorskip("playwright.sync_api")  # The fixtures below do not exist without it.

from tests.console.test_browser import browser, console, expect, page, visit  # noqa: F401
from tests.console.test_hunting import state  # noqa: F401
from tests.hunting.samples import COMMAND, INFECTED, NEXT


@pytest.mark.parametrize("width", [1280, 360])
def test_from_the_riskiest_host_to_where_it_went_and_what_left(page, width):  # noqa: F811
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    page.set_viewport_size({"width": width, "height": 800})

    def follow(name, heading, *texts, role="link"):
        with page.expect_navigation():
            page.get_by_role(role, name=name, exact=True).first.click()
        expect(page.locator("h1")).to_contain_text(heading)
        for text in texts:
            expect(page.locator("main")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
        assert axe.run(page).generate_snapshot() == "", name

    follow("Hosts", "Hosts", "pc-23")
    follow(INFECTED, "pc-23", "alice", COMMAND, "/a.png")
    follow("lateral", "Hunt", NEXT, "wrote ADMIN$")
    with page.expect_navigation():
        page.locator(".leads").get_by_role("link", name="Events").first.click()
    expect(page.get_by_role("region", name="smb")).to_contain_text("a.exe")
    visit(page, "/query")
    page.get_by_label("One SELECT").fill("SELECT max(src_bytes) -- largest\nFROM flows")
    follow("Run", "SQL", "3000000", role="button")
    expect(page.get_by_label("One SELECT")).to_have_value(
        "SELECT max(src_bytes) -- largest\nFROM flows"
    )
