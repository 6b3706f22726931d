"""Compares login, SMB, RPC, LDAP and announcement events with tshark's dissections.

python -m benchmarks.lan_agreement [--cache FOLDER] [--show N] [-d RULE]... CAPTURE...
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from benchmarks.lan_dissections import COUNTED_ONCE, INTERFACES, Value, Values, dissected
from tocsin.records.address import to_text
from tocsin.records.rpc_names import operation_name
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

Row = dict[str, Any]


def parsed(capture: Path) -> Values:
    readers = {"login": _login, "smb": _smb, "rpc": _rpc, "ldap": _ldap}
    values = Values()
    for batch in read_batches([capture], Reading(threads=1)):
        for type, frame in batch.events.items():
            if type.name == "announcement":
                values.update(map(_announcement, frame.iter_rows(named=True)))
            elif type.name in readers:
                for row in frame.iter_rows(named=True):
                    ports = frozenset((row["src_port"], row["dst_port"]))
                    values.update(
                        (type.name, part, ports, *rest) for part, *rest in readers[type.name](row)
                    )
    return values


def _login(row: Row) -> Iterator[Value]:
    protocol, user, success = row["protocol"], row["user"], row["success"]
    if protocol == "kerberos":
        yield (
            protocol,
            user if row["method"] == "AS" else None,
            row["service"],
            row["offered_ciphers"],
        )
        if success is not None:
            # Ours is the name that was asked for. The reply may have it in another case.
            yield (
                (protocol, user and user.lower(), row["cipher"])
                if success
                else (protocol, row["error"])
            )
    elif protocol == "ssh":  # tshark does not infer outcomes.
        banners = filter(None, (row["client_software"], row["server_software"]))
        yield from ((protocol, "banner", banner) for banner in banners)
    elif protocol != "http":
        if protocol == "ntlm":
            yield protocol, user, row["domain"], row["workstation"] or ""
        elif (
            user is not None and protocol != "ldap" and (protocol != "mssql" or row["workstation"])
        ):
            yield protocol, user
        if success is not None and row["carrier"] != "http":
            yield protocol, success or row["error"] == "GUEST"


def _smb(row: Row) -> Iterator[Value]:
    part, action = f"smb{row['version']}", row["action"]
    if action != "transact":
        yield part, action, row["share" if action == "connect" else "path"]
    if action in ("connect", "open") and row["success"] is not None:
        yield part, f"{action}ed", row["success"]


def _rpc(row: Row) -> Iterator[Value]:
    yield "call", row["interface"], row["operation"]


def _ldap(row: Row) -> Iterator[Value]:
    tested = tuple(re.findall(r"\(([\w;.-]+?)(?::[^=]*|[~<>])?=", row["filter"] or ""))
    yield "search", row["base"], row["scope"], tested, row["attributes"]
    if row["results"] is not None:
        yield "results", row["results"]


def _announcement(row: Row) -> Value:
    address, router, resolver, server = (
        row[name] and to_text(row[name]) for name in ("address", "router", "resolver", "server")
    )
    mac = row["mac"] and row["mac"].to_bytes(6).hex(":")
    details = {
        "dhcp": (row["message"], address, mac, router, resolver, server),
        "dhcpv6": (row["message"], address, resolver),
        "ndp": (address, mac, resolver),
    }
    return "announcement", row["protocol"], *details.get(row["protocol"], (row["name"], address))


def _comparable(theirs: Values, ours: Values) -> tuple[Values, Values]:
    """Names tshark's operations by our table. Where it names no interface, any of ours will do."""
    named = Values({value: n for value, n in theirs.items() if value[0] != "rpc"})
    calls = [value for value in theirs.elements() if value[0] == "rpc"]
    interfaces = {value[3] for value in ours if value[0] == "rpc"} | {*INTERFACES.values(), None}
    numbers = sorted({value[4] for value in calls})
    table = pl.DataFrame(
        [(i, n) for i in interfaces for n in numbers], dict.fromkeys("in", pl.String), orient="row"
    )
    names = {
        row[:2]: row[2] for row in table.with_columns(o=operation_name(*map(pl.col, "in"))).rows()
    }
    for *head, interface, number in sorted(calls, key=lambda call: not isinstance(call[3], str)):
        choices = [interface] if isinstance(interface, str) else sorted(interfaces, key=str)
        values = [(*head, choice, names[choice, number]) for choice in choices]
        named[next((value for value in values if ours[value] > named[value]), values[0])] += 1
    return _once(named), _once(ours)


def _once(values: Values) -> Values:
    return Values({v: 1 if v[3] in COUNTED_ONCE else n for v, n in values.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captures", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("build/tshark"))
    parser.add_argument("--show", type=int, default=0, help="differences to list for each capture")
    parser.add_argument("-d", action="append", default=[], help="for tshark: tcp.port==2222,ssh")
    options = parser.parse_args()
    totals: Counter[tuple[str, str]] = Counter()
    for capture in options.captures:
        theirs, ours = _comparable(dissected(capture, options.cache, options.d), parsed(capture))
        for side, values in {"tshark": theirs, "tocsin": ours, "both": theirs & ours}.items():
            for (type, part, *_), count in values.items():
                totals.update({(type, side): count, (f"{type} {part}", side): count})
        for side, values in {"tshark": theirs - ours, "tocsin": ours - theirs}.items():
            for value, count in values.most_common(options.show):
                print(f"{capture.parent.name}/{capture.name}: only {side}, {count}: {value}")
    print(f"{'':22} {'tshark':>8} {'tocsin':>8} {'of theirs':>10} {'of ours':>8}")
    for name in sorted({name for name, _ in totals}):
        theirs, ours, both = (totals[name, side] for side in ("tshark", "tocsin", "both"))
        shares = both / max(theirs, 1), both / max(ours, 1)
        print(f"{name:22} {theirs:8,} {ours:8,} {shares[0]:10.1%} {shares[1]:8.1%}")


if __name__ == "__main__":
    main()
