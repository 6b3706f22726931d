import json
import shlex

from typer.testing import CliRunner

from tests.command_line import app
from tocsin.cli.demo import ATTACKS
from tocsin.simulation.scenario import write_office


def test_the_demo_finds_its_attacks_and_its_first_suggestion_works(tmp_path):
    shown = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "new folder")])
    assert shown.exit_code == 0, shown.output
    suggestion = next(line for line in shown.stderr.splitlines() if line.startswith("  tocsin"))
    lines = CliRunner().invoke(app, shlex.split(suggestion)[1:]).stdout.splitlines()
    found = {(incident["kind"], incident["sources"][0]) for incident in map(json.loads, lines)}
    truths = write_office(tmp_path / "same.pcap", ATTACKS)
    assert found == {(truth.kind, truth.sources[0]) for truth in truths}
    assert all(truth.sources[0] in shown.stdout for truth in truths)
    (intrusion,) = {json.dumps(it["intrusion"]) for it in map(json.loads, lines) if it["intrusion"]}
    steps = [(it["source"], it["accounts"]) for it in json.loads(intrusion)["timeline"]]
    assert steps == [("192.168.1.112", []), ("192.168.1.112", ["helpdesk"]), ("192.168.1.110", [])]
    assert "intrusion on 2 hosts" in shown.stdout
    assert "192.168.1.112 (desk-12, used by helpdesk) was first" in shown.stdout
