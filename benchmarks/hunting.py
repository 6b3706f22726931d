"""Whether the hunt views show the infections that `detect` misses.

python -m benchmarks.hunting DATA

A case counts if one of its known remotes is in the first five rows of a view.
"""

import argparse
from collections import Counter
from ipaddress import ip_address, ip_network
from pathlib import Path
from tempfile import TemporaryDirectory

import tocsin
from benchmarks.scoreboard import judged
from benchmarks.timing import Target, print_targets
from benchmarks.verdict.corpus import cases
from tocsin.hunting.views import VIEWS

ROWS = 5


def shows(row, remote):
    try:
        network = ip_network(remote)
    except ValueError:
        return f".{row.get('name')}".endswith(f".{remote}")
    return bool(row.get("dst_ip")) and ip_address(row["dst_ip"]) in network


def views_that_show(case):
    with TemporaryDirectory() as state:
        tocsin.detect(case.path, state=state)
        firsts = {view: tocsin.hunt(view, state=state, limit=ROWS).to_dicts() for view in VIEWS}
    return [
        view
        for view, rows in firsts.items()
        if any(shows(row, remote) for row in rows for remote in case.remotes)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    infections = [it for it in cases(parser.parse_args().data, ["fit"]) if it.kind == "malware"]
    missed, shown, by_view = 0, 0, Counter()
    for case in infections:
        if not judged(case)[0]["found"]:
            views = views_that_show(case)
            missed, shown = missed + 1, shown + bool(views)
            by_view.update(views)
            print(f"{case.name}: {', '.join(views) or 'no view'}", flush=True)
    print(f"\n`detect` misses {missed} of {len(infections)} infections. A view shows {shown}.")
    print(", ".join(f"{view} {count}" for view, count in by_view.most_common()))
    print_targets([Target("Share that is shown", shown / missed if missed else None, 0.5, True)])


if __name__ == "__main__":
    main()
