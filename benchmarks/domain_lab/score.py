"""Judge the lab's captures: the ordinary day with and without a baseline, and each attack.

python -m benchmarks.domain_lab.score FOLDER [--suricata]
"""

import argparse
import logging
import subprocess
from collections.abc import Iterable
from pathlib import Path

import tocsin
from benchmarks.domain_lab.network import ADDRESSES
from benchmarks.domain_lab.scenes import ATTACKS, INTRUDER, NEW_TO_THE_BASELINE
from tocsin.records.incident import Incident

_EVE_TYPES = ("flow", "dns", "krb5", "smb", "dcerpc", "ssh")
_SURICATA = """%YAML 1.1
---
outputs: [eve-log: {{enabled: yes, filetype: regular, filename: {name}, types: [{types}]}}]
stats: {{enabled: no}}
unix-command: {{enabled: no}}
stream: {{midstream: yes, reassembly: {{depth: 0}}}}
"""


def as_eve(capture: Path) -> Path:
    log, settings = capture.with_suffix(".json"), capture.with_suffix(".yaml")
    if not log.exists():
        text = _SURICATA.format(name=log.name, types=", ".join(_EVE_TYPES))
        settings.write_text(text, encoding="utf-8")
        options = ["-k", "none", "--runmode", "single", "--disable-detection"]
        command = ["suricata", "-c", settings, "-r", capture, "-l", capture.parent, *options]
        subprocess.run(command, check=True, capture_output=True)
    return log


def _show(title: str, incidents: Iterable[Incident]) -> None:
    print(title)
    for it in incidents:
        print(f"  {it.severity:9}{it.kind:18}{it.summary}")


def _row(*cells: str) -> None:
    print("".join(f"{cell:20}" for cell in cells))


def _verdict(incidents: Iterable[Incident], kind: str) -> str:
    own = [it for it in incidents if it.kind == kind and it.sources == [ADDRESSES[INTRUDER]]]
    return " ".join([own[0].severity, *own[0].accounts[:1]]) if own else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suricata", action="store_true", help="also judge its logs of each")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    first, second = (options.folder / f"day-{n}.pcap" for n in (1, 2))
    baseline = tocsin.train(first)
    _show("The second day, without a baseline:", tocsin.detect(second))
    _show("With the first day as its baseline:", tocsin.detect(second, model=baseline))
    if options.suricata:
        logged = tocsin.train(as_eve(first))
        _show("The same from Suricata's logs:", tocsin.detect(as_eve(second), model=logged))
    _row("attack", "kind", "alone", "with the baseline", *["from EVE"] * options.suricata)
    for name, (kind, _) in (ATTACKS | NEW_TO_THE_BASELINE).items():
        capture = options.folder / f"{name}.pcap"
        runs = [tocsin.detect(capture), tocsin.detect(capture, model=baseline)]
        runs += [tocsin.detect(as_eve(capture))] if options.suricata else []
        _row(name, kind, *(_verdict(run, kind) for run in runs))


if __name__ == "__main__":
    main()
