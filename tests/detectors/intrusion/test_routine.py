"""Administrators are quieted by a baseline, a role or one exception. Others are not."""

from functools import cache

import polars as pl
import pytest

import tocsin
from tests.detectors.intrusion.events import (
    announce,
    as_batch,
    call,
    flow,
    found,
    login,
    smb,
    told,
)
from tests.traffic import CLIENT, SERVER, hosts, port_scan, probe
from tocsin.detectors.behaviours import behaviours
from tocsin.errors import TocsinError
from tocsin.features.roles import ROLE_SUMMARIES, roles_of
from tocsin.features.site import SITE_SUMMARIES, survey
from tocsin.features.summary_store import summarise_batches
from tocsin.learning.model import BASELINE, Model
from tocsin.records.address import ADDRESS, to_number, to_text
from tocsin.runtime.baseline_learning import learn
from tocsin.runtime.pipeline import Pipeline
from tocsin.triage.settings import Settings
from tocsin.triage.settings_file import read_settings

ADMIN, WORM, DESK, JUMP = "10.0.0.50", "10.0.0.66", "10.0.0.24", "10.0.0.8"
ALIASES = [announce("llmnr", "answer", name=name) for name in ("node1", "cluster", "sql")]


def deploy(src=ADMIN, user="ops", dst=SERVER):
    return [login(user, src=src, dst=dst), call("svcctl.CreateServiceW", at=1, src=src, dst=dst)]


def router(address):
    return announce("ndp", "router", address, "ff02::1", router=address)


@cache
def baseline(hours=8):
    day = [
        *(flow(443, 3_600 * hour) for hour in range(hours)),
        *deploy(),
        login("ben", src=ADMIN, dst=DESK),
        *deploy(WORM),
        smb("transact", "IPC$", anomaly="mixed_transaction", src=WORM),
        *(flow(3389, src=ADMIN, dst=it) for it in hosts(3, "10.2")),
        *(flow(3389, src=it, dst=JUMP) for it in hosts(3, "10.2")),
        flow(22, dst="10.0.0.30"),
        router("fe80::1"),
        *ALIASES,
    ]
    with summarise_batches(Pipeline(behaviours()).summaries, [as_batch(day)], 1) as store:
        return learn(store, survey(store), Settings())[0]


def accused(things, **options):
    return {it.sources[0] for it in found(things, **options) if it.severity != "low"}


def settings(tmp_path, text):
    (path := tmp_path / "settings.toml").write_text(text, encoding="utf-8")
    return read_settings(path)


def test_a_baseline_quiets_only_the_same_host_account_and_act():
    routine = baseline().routine
    assert found(deploy(dst=DESK), routine=routine) == []
    assert accused([*deploy(user="ben"), *deploy(CLIENT)], routine=routine) == {ADMIN, CLIENT}
    task = [login("ops", src=ADMIN), call("atsvc.NetrJobAdd", src=ADMIN)]
    assert accused(task, routine=routine) == {ADMIN}
    assert {it.partition(" ")[0] for it in baseline().administration} == {ADMIN, SERVER}


def test_the_model_file_keeps_the_routine(tmp_path):
    Model.made_now({BASELINE: baseline()}).save(tmp_path / "site.tocsin")
    assert tocsin.load(tmp_path / "site.tocsin").baseline.routine == baseline().routine


def test_nothing_is_learned_of_an_attacker_or_from_a_short_period():
    assert accused(deploy(WORM), routine=baseline().routine) == {WORM}
    assert baseline(hours=2).routine is None


def test_a_first_session_between_workstations_needs_a_baseline():
    usual = [flow(22, dst="10.0.0.30"), flow(3389, dst=JUMP), flow(3389, src=ADMIN, dst=DESK)]
    failed, first = flow(22, src=WORM, sent=2_000, received=2_500), flow(3389, dst=DESK)
    (incident,) = found([*usual, failed, first], routine=baseline().routine)
    assert (incident.severity, incident.sources, incident.targets) == ("medium", [CLIENT], [DESK])
    assert found([first]) == []


def test_a_baseline_knows_routers_and_a_hosts_names():
    things = [*ALIASES, router("fe80::1"), router("fe80::2")]
    assert accused(things) == {SERVER}
    assert accused(things, routine=baseline().routine) == {"fe80::2"}


def test_one_exception_quiets_only_its_host_and_account(tmp_path):
    allowed = settings(tmp_path, f'[[allow]]\nsource = "{ADMIN}"\naccount = "Ops"')
    listing = call("samr.SamrEnumerateUsersInDomain", at=2, src=ADMIN)
    assert found([*deploy(), listing], allowed) == []
    assert accused([*deploy(user="ben"), *deploy(CLIENT)], settings=allowed) == {ADMIN, CLIENT}


def test_an_admins_host_may_administer_but_not_exploit(tmp_path):
    roles = settings(tmp_path, '[roles]\nadmin_host = ["10.0.0.48/28"]')
    assert found(deploy(), roles) == []
    exploit = smb("transact", "IPC$", anomaly="mixed_transaction", src=ADMIN)
    assert told([exploit], settings=roles) == [("lateral_movement", "high", ADMIN)]
    assert accused(deploy(user="ben"), settings=roles, routine=baseline().routine) == {ADMIN}


def test_where_controllers_are_set_no_other_host_passes_for_one(tmp_path):
    roles = settings(tmp_path, f'[roles]\ndomain_controller = ["{JUMP}"]')
    pulls = [call("drsuapi.DRSGetNCChanges", src=it) for it in (JUMP, WORM)]
    assert accused([*pulls, flow(88, dst=WORM)], settings=roles) == {WORM}


def test_a_scanner_that_is_set_may_scan(tmp_path):
    roles = settings(tmp_path, f'[roles]\nscanner = ["{CLIENT}"]')
    detection = Pipeline(behaviours(), roles).run([as_batch((None, it) for it in port_scan())])
    assert (len(detection), detection.allowed) == (0, 1)


@pytest.mark.parametrize("text", ['admin = ["10.0.0.1"]', 'proxy = "10.0.0.1"', 'proxy = ["gw"]'])
def test_a_mistake_in_the_roles_is_refused(tmp_path, text):
    with pytest.raises(TocsinError, match=r"settings\.toml"):
        settings(tmp_path, f"[roles]\n{text}")


def test_roles_are_inferred_from_what_hosts_serve_and_do(tmp_path):
    desks, files, proxy, web = hosts(3, "10.2"), "10.0.0.20", "10.0.0.21", "10.0.0.22"
    served = ((88, SERVER), (445, SERVER), (445, files), (3128, proxy), (8080, web))
    things = [
        *(flow(port, src=desk, dst=server) for desk in desks for port, server in served),
        *(flow(443, src=proxy, dst=it) for it in hosts(10)),
        *(flow(3389, 3_600 * n, ADMIN, desk) for n, desk in enumerate(desks)),
        *((None, probe(60 * n, WORM, DESK, n)) for n in range(1, 101)),
    ]
    everyone = [SERVER, files, proxy, web, ADMIN, WORM, DESK, JUMP, *desks]
    tuning = settings(tmp_path, f'[roles]\nfile_server = ["{JUMP}"]').tuning
    with summarise_batches([*SITE_SUMMARIES, *ROLE_SUMMARIES], [as_batch(things)], 1) as store:
        addresses = pl.Series(list(map(to_number, everyone)), dtype=ADDRESS)
        roles = roles_of(store, survey(store, tuning=tuning), addresses)
    assert [(to_text(address), *rest) for address, *rest in roles.rows()] == [
        (SERVER, "domain_controller", False),
        (JUMP, "file_server", True),
        (files, "file_server", False),
        (proxy, "proxy", False),
        (ADMIN, "admin_host", False),
        (WORM, "scanner", False),
    ]
