"""What `tocsin detect` finds and accuses in the labelled cases, with no model and no flags.

python -m benchmarks.scoreboard DATA [--part fit|check] [--only CLASS...] [--alerts]

An attack is found by an incident of `medium` or above that accuses one of its hosts, in a list of
at most 15. A benign case is flagged by any such incident. Of `check`, only totals are told.
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from ipaddress import ip_address, ip_network
from pathlib import Path
from statistics import median

import tocsin
from benchmarks.verdict.corpus import cases
from tocsin.records.finding import Severity

MAX_INCIDENTS = 15
_ACCUSED = 3  # The first sources of an incident.


def names(incident, remote):
    try:
        network = ip_network(remote)
    except ValueError:
        return remote in json.dumps(incident.to_dict())
    return any(ip_address(target) in network for target in incident.targets)


def judged(case, *more_inputs):
    """What a case of the corpus adds to its class's counts, and its loud incidents."""
    incidents = tocsin.detect(case.path, *more_inputs)
    loud = [it for it in incidents if it.level > Severity.LOW]
    counts = Counter(cases=1, incidents=len(incidents))
    if case.kind == "benign":
        counts.update(flagged=int(bool(loud)))
        counts.update(
            {"host-days": case.host_days, "false in those": len(loud) * bool(case.host_days)}
        )
    elif len(incidents) <= MAX_INCIDENTS:
        right = [it for it in loud if set(it.sources[:_ACCUSED]) & set(case.bad_hosts)]
        placed = any(names(it, remote) for it in right for remote in case.remotes)
        counts.update(found=int(bool(right)), placed=int(placed))
    return counts, loud


def rows_that_fail(table):
    """Of a `cases.tsv`, whose rows say which incident must appear, or must not."""
    with table.open(encoding="utf-8") as lines:
        rows = list(csv.DictReader(lines, delimiter="\t"))
    found = {}
    for row in rows:
        if row.get("options"):  # Those are about reading, and have tests of their own.
            continue
        if row["input"] not in found:
            found[row["input"]] = tocsin.detect(table.parent / row["input"])
        incidents = found[row["input"]]
        matching = [
            it
            for it in incidents
            if it.kind in row["kind"].split("|") or row["kind"] == "none"
            if row["source"] in ("-", *it.sources[:_ACCUSED])
            if row["target"] in ("-", *it.targets[:_ACCUSED])
            if it.level >= Severity[row["least"].upper()]
        ]
        if len(incidents) > int(row["most"]) or bool(matching) == (row["kind"] == "none"):
            yield row["input"], row["kind"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=["fit", "check"], default="fit")
    parser.add_argument("--only", nargs="+", metavar="CLASS")
    parser.add_argument(
        "--alerts", action="store_true", help="only cases with alerts, and with them"
    )
    arguments = parser.parse_args()

    totals, lengths = defaultdict(Counter), defaultdict(list)
    for case in cases(arguments.data, [arguments.part]):
        alerts = list((arguments.data / "alerts").glob(f"{case.name}.*")) * arguments.alerts
        if case.kind not in (arguments.only or [case.kind]) or (arguments.alerts and not alerts):
            continue
        counts, loud = judged(case, *alerts)
        totals[case.kind].update(counts)
        lengths[case.kind].append(counts["incidents"])
        if arguments.part == "fit" and (
            counts["flagged"]
            or not (loud or case.kind == "benign")
            or (loud and not counts["found"])
        ):
            said = "; ".join(it.summary for it in loud[:2]) or "missed"
            print(f"{case.kind} {case.name} ({counts['incidents']} incidents): {said}", flush=True)
    for kind, counts in totals.items():
        told = ", ".join(f"{name} {count:g}" for name, count in counts.items())
        print(f"{kind}: {told}, median incidents {median(lengths[kind]):g}")


if __name__ == "__main__":
    main()
