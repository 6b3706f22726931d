import json

from tests.outputs.commands import run, written
from tests.traffic import OUTSIDE, detect, port_scan

TRUST = "the Internet probes every address"


def test_reasons_are_listed_with_their_weights():
    detection = detect(port_scan(OUTSIDE, ports=30))
    assert (
        "\n      +9.0 missed 30 of the 30 ports that it tried on one host"
        f"\n      -2.0 from outside, and {TRUST}\n    hosts tried: 1;"
    ) in written(detection, "text")
    first, second, fact, *_ = json.loads(written(detection, "jsonl"))["evidence"]
    assert (first["name"], first["weight"], second["weight"]) == ("many ports", 9, -2)
    assert fact["weight"] is None


def test_the_report_has_a_table_of_reasons(office, tmp_path):
    run("detect", office, "--report", report := tmp_path / "report.html")
    row = '<tr><th scope="row">+2.0</th><td>this service takes passwords</td></tr>'
    assert row in report.read_text(encoding="utf-8")
