"""Checks filters against tshark, and rules against Suricata, on real captures.

python -m benchmarks.other_tools BENIGN_FOLDER CASE...
"""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import tocsin
from tocsin.api.extraction import extract
from tocsin.api.rules import make_rules
from tocsin.sources.format import Reading
from tocsin.sources.readers import captures
from tocsin.sources.recognition import open_inputs

SURICATA_SETTINGS = """%YAML 1.1
---
outputs: [{eve-log: {enabled: yes, filename: eve.json, types: [alert]}}]
stats: {enabled: no}
unix-command: {enabled: no}
app-layer: {protocols: {http: {enabled: yes}, tls: {enabled: yes}}}
"""


def shown(capture, display_filter="frame"):
    """The time and the content's hash of each packet that tshark selects."""
    fields = ["-e", "frame.time_epoch", "-e", "frame.md5_hash"]
    command = ["tshark", "-n", "-r", capture, "-Y", display_filter, "-T", "fields", *fields]
    command += ["-o", "frame.generate_md5_hash:TRUE"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return sorted((time[:-3], digest) for time, digest in map(str.split, lines))


def alerts(rules, capture):
    """Suricata's alerts on a capture or a folder of them. Fails if it rejects any rule."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "suricata.yaml").write_text(SURICATA_SETTINGS)
        (folder / "tocsin.rules").write_text(str(rules), encoding="utf-8")
        command = ["suricata", "-c", "suricata.yaml", "-S", "tocsin.rules", "-r", capture.resolve()]
        command += ["-l", ".", "-k", "none", "--runmode", "single", "--init-errors-fatal"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(run.stdout + run.stderr)
        return [json.loads(line) for line in (folder / "eve.json").read_text().splitlines()]


def alerted_incidents(rules, capture):
    return Counter(it["alert"]["metadata"]["tocsin_id"][0] for it in alerts(rules, capture))


def _unpacked(case, folder):
    folder.mkdir()
    for number, stream in enumerate(open_inputs(case, Reading()).streams.get(captures, [])):
        with stream.open() as packed, (folder / f"{number}.pcap").open("wb") as plain:
            shutil.copyfileobj(packed, plain)
    return sorted(folder.iterdir())


def _check(case, detection):
    """For each incident: whether `extract` and tshark agree, and whether its rules fire."""
    with TemporaryDirectory() as name:
        output, folder = Path(name, "incident.pcapng"), Path(name, "captures")
        files = _unpacked(case, folder)
        rules = make_rules(detection)
        fired = alerted_incidents(rules, folder) if files and rules.rules else {}
        for incident in detection if files else ():
            packets = extract(incident, case, output=output)
            selected = sorted(packet for file in files for packet in shown(file, incident.filter))
            same = shown(output) == selected
            outcome = "no rule" if incident in rules.without_rule else fired[incident.id]
            print(f"{case} {incident.kind}: {packets:,} packets, same: {same}, alerts: {outcome}")
            yield same and outcome != 0


def main(benign, *cases):
    incidents, results = [], []
    for case in cases:
        detection = tocsin.detect(case)
        incidents += detection
        results += _check(case, detection)
    rules = make_rules(incidents)
    false_alerts = alerted_incidents(rules, Path(benign))
    print(f"{sum(results)} of {len(results)} incidents in captures passed.")
    print(f"{len(rules.rules)} rules of {len(incidents)} incidents alerted on {benign}:", end=" ")
    print(dict(false_alerts) or "never")
    sys.exit(not all(results) or bool(false_alerts))


if __name__ == "__main__":
    main(*sys.argv[1:])
