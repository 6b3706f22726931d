import json
from itertools import product

import pytest
from polars.testing import assert_frame_equal

from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result
from tocsin.sources.tabular import blocks

TRUTH = connections(20)
ENVELOPES = {
    "rfc 3164": lambda line: "Mar  2 09:10:00 gate ids[42]: " + line.replace("\t", "#011"),
    "rsyslog": "2026-03-02T09:10:00.123456+01:00 gate ids: {}".format,
    "rfc 5424": '<134>1 2026-03-02T09:10:00Z gate ids 42 - [meta sequenceId="1"] {}'.format,
    "cloudwatch": "2026-03-02T09:10:00.000Z {}".format,
    "aws logs tail": "2026-03-02T09:10:00.000000+00:00 eni-1-all {}".format,
    "container": "2026-03-02T09:10:00.123456789Z stdout F {}".format,
    "docker": lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
    "shipper": lambda line: json.dumps({"timestamp": 1772442600000, "message": line}),
}


def wrapped(name, envelope):
    return [
        ENVELOPES[envelope](line) + "\n" for line in SAMPLES[name].text(TRUTH).decode().splitlines()
    ]


@pytest.mark.parametrize(
    ("name", "envelope"),
    # A stream's name before Zeek's "#fields" passes for a column, and no row then fits.
    [it for it in product(["eve", "zeek", "vpc"], ENVELOPES) if it != ("zeek", "aws logs tail")],
)
def test_an_envelope_changes_nothing(name, envelope, save):
    result = Result(save("".join(wrapped(name, envelope))))
    assert_frame_equal(result.flows, Result(save(SAMPLES[name].text(TRUTH))).flows)
    assert not result.tally.skipped


def test_other_programs_lines_are_passed_over_and_damage_is_located(save, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    lines = wrapped("eve", "rfc 3164")
    other = "Mar  2 09:10:00 gate sshd[7]: Server listening on port 22.\n"
    path = save("".join([other * 40, *lines, other, lines[0][:90] + "\n"]).replace("\n", "\r\n"))
    result = Result(path)
    assert len(result.flows) == len(TRUTH)
    assert result.tally.first_skipped_at == {"damaged_line": f"{path}, line {len(lines) + 42}"}


def test_json_behind_a_bare_tag(save):
    lines = SAMPLES["eve"].text(TRUTH).splitlines(keepends=True)
    assert len(Result(save(b"".join(b"<134>ids[42]: " + it for it in lines))).flows) == len(TRUTH)
