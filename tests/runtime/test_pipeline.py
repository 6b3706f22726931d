import json
import os
import subprocess
import sys
from dataclasses import replace
from operator import methodcaller

import polars as pl
import pytest

import tocsin
from tocsin.api.detection import plan
from tocsin.features.summary_store import LocalStore
from tocsin.records.batch import concat_batches
from tocsin.runtime.explanation import explain_host
from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    path = tmp_path_factory.mktemp("office") / "office.pcap"
    truths = write_office(path, ATTACKS)
    batches = list(read_batches(path, Reading()))
    whole = concat_batches(batches)
    return path, truths, whole, tocsin.detect(path).incidents


def test_every_simulated_behaviour_is_found_and_nobody_else_is_accused(office):
    _, truths, _, incidents = office
    firm = {(it.kind, it.sources[0]) for it in incidents if it.severity != "low"}
    found = {(it.kind, it.sources[0]) for it in incidents}
    assert found >= {(truth.kind, truth.sources[0]) for truth in truths if truth.kind != "anomaly"}
    assert {host for _, host in firm} <= {host for truth in truths for host in truth.sources}


def test_a_quiet_office_raises_nothing_that_needs_a_look(tmp_path):
    write_office(tmp_path / "quiet.pcap", minutes=120)
    assert {it.severity for it in tocsin.detect(tmp_path / "quiet.pcap")} <= {"low"}


@pytest.mark.parametrize(("pieces", "rows_in_memory"), [(1, 10**6), (7, 10**6), (5, 3_000)])
def test_row_order_batch_size_and_spilling_change_nothing(office, pieces, rows_in_memory):
    *_, whole, incidents = office
    shuffled = whole.map(lambda frame: frame.sample(fraction=1, shuffle=True, seed=pieces))
    pipeline = plan()
    with LocalStore(pipeline.summaries, rows_in_memory) as store:
        for piece in range(pieces):
            store.add(shuffled.map(methodcaller("gather_every", pieces, piece)))
        assert pipeline.judge(store).incidents == incidents


def test_threads_and_file_order_change_nothing(tmp_path):
    paths = [tmp_path / "a.pcap", tmp_path / "b.pcap"]
    (first,) = write_office(paths[0], ["port_scan"], minutes=10)
    write_office(paths[1], ["sweep", "syn_flood"], minutes=10, start=first.end.replace(day=9))

    def run(threads, inputs):
        command = [sys.executable, "-m", "tocsin", "detect", *inputs, "--format", "jsonl"]
        environment = {k: v for k, v in os.environ.items() if k != "POLARS_MAX_THREADS"}
        return subprocess.check_output([*command, "--threads", threads], env=environment)

    output = run("1", paths)
    assert {"scan", "flood"} <= {json.loads(line)["kind"] for line in output.splitlines()}
    assert run("3", paths[::-1]) == output


def test_labels_are_never_read(office):
    *_, whole, incidents = office
    labelled = whole.flows.with_columns(label=pl.lit("Botnet", pl.Categorical))
    assert plan().run([replace(whole, flows=labelled)]).incidents == incidents


def test_each_behaviour_explains_how_far_its_attacker_went(office):
    _, truths, whole, _ = office
    for truth in truths:
        if truth.kind in ("anomaly", "beacon"):
            continue
        host = truth.targets[0] if truth.kind == "arp_spoofing" else truth.sources[0]
        pipeline = plan()
        alone = replace(pipeline, detectors=[d for d in pipeline.detectors if d.name == truth.kind])
        (opinion,) = explain_host(alone, [whole], host).opinions
        assert opinion.subjects[0].verdict in ("low", "medium"), truth.attack
        assert opinion.subjects[0].evidence[0].weight > 0
