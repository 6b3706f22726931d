"""The pages of hosts, views, events and SQL."""

import html
import re

import pytest

from tests.hunting.samples import COMMAND, INFECTED, NEXT, store
from tests.state.samples import random_flows
from tocsin.hunting.views import VIEWS
from tocsin.state.directory import State


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    store(folder := tmp_path_factory.mktemp("hunting") / "state")
    with State.writing(folder) as state:
        state.flows.add(random_flows(3000, hosts=1))
        yield state


def words(response):
    assert response.status_code == 200 and not re.search("<img|\x1b", response.text)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_a_hosts_page_covers_its_whole_period(client):
    assert "Opened 3,000 flows" in words(client.get("/hosts/10.0.0.0"))
    page = words(client.get("/hosts/pc-23"))
    assert "alice" in page and "Opened 63 flows" in page and f"Received {COMMAND} 60" in page
    story = "fetched a program.*logged in as alice.*logged in as admin.*wrote ADMIN"
    assert re.search(f"Timeline.*{story}.*Downloads.*Logins.*Remote access.*{NEXT}", page)


def test_hosts_are_found_by_user(client):
    page = words(client.get("/hosts?text=ALICE"))
    assert INFECTED in page and "1 to 1 of 1" in page


@pytest.mark.parametrize("view", VIEWS)
def test_a_row_leads_to_its_flows_and_events(view, client):
    response = client.get(f"/hunt/{view}")
    assert VIEWS[view].meaning in words(response)
    flows, events = re.search(
        r'class="leads"><a href="\.(.*?)".*?href="\.(.*?)"', response.text
    ).groups()
    assert "newest first" in words(client.get(html.unescape(flows)))
    has_events = "No stored event" not in words(client.get(html.unescape(events)))
    assert has_events or view in ("long-connections", "first-seen", "uploads", "top-talkers")


def test_sql_in_the_console_reads_no_file(client, tmp_path):
    assert "onerror" in words(client.get("/query", params={"sql": "SELECT user_agent FROM http"}))
    (secret := tmp_path / "secret.csv").write_text("hunter2\n1\n", encoding="utf-8")
    refused = client.get("/query", params={"sql": f"FROM '{secret}'"})
    assert refused.status_code == 400 and "hunter2" not in refused.text
    assert str(secret) in refused.text  # What was typed is still in the form.
