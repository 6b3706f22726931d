import json
from dataclasses import replace
from datetime import timedelta
from io import StringIO
from random import Random

import pytest

import tocsin
from tests.state.samples import fanning_out, incident, spreading
from tocsin.api.detection import report_page
from tocsin.outputs.formats import write_incidents
from tocsin.outputs.web.graph import graph
from tocsin.records.detection import Detection
from tocsin.records.incident import Incident
from tocsin.records.story import Story
from tocsin.triage.intrusions import MAX_LISTED, intrusions, with_intrusions
from tocsin.triage.ranking import rank_incidents

A, B, C, D = (f"10.0.0.{n}" for n in (4, 6, 7, 8))
DAY = 24 * 60


def hop(minute, source, target, kind="lateral_movement", **changes):
    return incident(minute, source, target, kind=kind, **changes)


def groups(*incidents):
    """The minutes of each intrusion's incidents."""
    found = {it.id: it for it in intrusions(incidents).values()}.values()
    return sorted([int(step.incident, 16) for step in it.timeline] for it in found)


def test_it_says_who_was_first_which_account_which_hop_when_and_what_left():
    first, *others = with_intrusions(spreading())
    assert all(it.intrusion == first.intrusion for it in others)
    assert first.intrusion.summary == (
        "10.0.0.4 (desk-4, used by alice) was first, on 2024-03-04 at 12:10 UTC (beacon). "
        "10.0.0.4 moved to 10.0.0.6 (desk-6) at 12:20 as helpdesk. "
        "Data left 10.0.0.6 for 203.0.113.7, starting at 12:30."
    )
    assert Incident.from_dict(json.loads(json.dumps(first.to_dict()))).intrusion == first.intrusion


def test_only_what_follows_a_hop_closely_is_joined_to_it():
    before, late = incident(1, B, kind="beacon"), incident(3 * DAY, B, kind="beacon")
    low, elsewhere = incident(30, B, severity="low", score=1.5), incident(31, D)
    chain = incident(5, A), hop(10, A, B), hop(20, B, C), incident(25, C)
    assert groups(before, late, low, elsewhere, *chain) == [[5, 10, 20, 25]]
    assert groups(hop(10, A, B, severity="low", score=1.5), incident(20, B)) == []


def test_a_faint_upload_tells_what_left_but_makes_no_intrusion():
    upload = incident(9, B, kind="exfiltration", severity="low", score=1.5)
    assert groups(hop(1, A, B), upload) == [[1, 9]]
    assert groups(hop(1, A, B, "brute_force"), upload) == []


def test_a_shared_target_joins_its_attackers_only_once_it_is_accused():
    hops = hop(1, A, C), hop(2, B, C)
    assert groups(*hops) == [[1], [2]]
    assert groups(*hops, incident(9, C)) == [[1, 2, 9]]


def test_an_attempt_alone_or_on_a_crowd_is_no_intrusion():
    assert groups(hop(1, A, B, "brute_force")) == []
    assert groups(hop(1, A, B, "web_attack"), incident(2, B, kind="tunnel")) == [[1, 2]]
    crowd = {"targets": [f"10.0.0.{n}" for n in range(5, 25)], "target_count": 20}
    spray = hop(2, A, B, "brute_force", **crowd)
    assert groups(incident(1, A), spray) == []
    (found,) = {it.id: it for it in intrusions([spray, incident(3, C)]).values()}.values()
    assert [it.target for it in found.hops] == [C]


def test_the_order_does_not_matter_and_the_id_outlasts_growth():
    incidents = [*spreading(), hop(40, B, A), hop(41, B, C), incident(50, C)]
    whole = intrusions(incidents)
    Random(0).shuffle(incidents)
    assert intrusions(incidents) == whole
    assert {it.id for it in intrusions(spreading()[:2]).values()} == {whole[incidents[0].id].id}
    assert len(graph(whole[incidents[0].id]).edges) == 4


def test_hops_that_were_folded_keep_their_own_times_and_accounts():
    hops = fanning_out()
    # The last target is accused once before it is reached, and once after.
    before, after = (incident(minute, hops[-1].targets[0]) for minute in (85, 95))
    queue = [it.incident for it in rank_incidents(map(Story, [*hops, before, after]), {})]
    (folded,) = (it for it in queue if it.target_count == 4)
    assert Incident.from_dict(json.loads(json.dumps(folded.to_dict()))) == folded
    found = intrusions(queue)
    assert [(it.time, it.target, it.accounts) for it in found[folded.id].hops] == [
        (it.start, it.targets[0], it.accounts) for it in hops
    ]
    assert after.id in found and before.id not in found
    (step,) = (it for it in found[folded.id].timeline if it.incident == folded.id)
    assert step.accounts == ["user6", "user7", "user8", "user9"]
    assert found[folded.id].incident_count == len(queue) - 1


def test_a_worm_is_cut_and_says_so():
    hops = [hop(n, f"10.1.{n // 200}.{n // 3 % 200}", f"10.1.0.{n % 200}") for n in range(1, 180)]
    found = intrusions(hops)[hops[-1].id]
    assert (len(found.hops), found.incident_count, found.host_count) == (MAX_LISTED, 179, 180)
    assert "176 more hops followed" in found.summary
    assert graph(found).is_cut


def test_every_output_tells_it_and_keeps_names_as_text():
    name = "<img src=x>\x1b[2j"
    incidents = with_intrusions([replace(it, users={A: [name]}) for it in spreading()])
    detection = Detection(incidents, "home", {}, None, None, 60)
    write_incidents(detection, "text", text := StringIO())
    assert "12:20:00  lateral movement: 10.0.0.4 to 10.0.0.6 as helpdesk (incident 2)" in (
        text.getvalue()
    )
    write_incidents(detection, "jsonl", lines := StringIO())
    (hop,) = json.loads(lines.getvalue().splitlines()[2])["intrusion"]["hops"]
    assert (hop["time"], hop["accounts"]) == ("2024-03-04T12:20:00.000000Z", ["helpdesk"])
    page = report_page(detection, "x")
    assert page.count('class="hop"') == 2 and "Intrusion on 2 hosts" in page
    assert "<img" not in page and "\x1b" not in page + text.getvalue()


def test_an_emulated_intruder_is_one_intrusion_from_patient_zero(real_data):
    if not (logs := real_data / "corpus" / "apt29-day1-scranton").exists():
        pytest.skip("the corpus is absent")
    (found,) = {
        it.intrusion.id: it.intrusion for it in tocsin.detect(logs) if it.intrusion
    }.values()
    assert found.first == "10.0.1.4" and found.summary.startswith("10.0.1.4")
    assert ("10.0.1.4", "10.0.1.6") in {(it.source, it.target) for it in found.hops}
    assert found.hops[-1].time - found.timeline[0].time < timedelta(hours=2)
