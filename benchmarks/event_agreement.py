"""Compares the events of captures with what tshark dissects, and JA4 with Suricata's.

python -m benchmarks.event_agreement WORK_FOLDER [CAPTURE...] [--data FOLDER] [--only TYPE...]

A value is a field's content on one connection, counted once however often it is repeated there.
--data adds the test data's `apps` and the `fit` part of its corpus. The peers' answers are kept
in the work folder. Exits with 1 unless each type has 98% in both directions.
"""

import argparse
import csv
import hashlib
import json
import lzma
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from tocsin.outputs.events import format_events
from tocsin.records.batch import concat_batches
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.events.http import HTTP
from tocsin.records.events.tls import TLS
from tocsin.records.masking import masked_urls
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

HERE = Path(__file__).resolve().parent
TARGET = 0.98
Packet = dict[str, list[str]]  # By tshark's field, its occurrences.
Values = Iterable[tuple[str, Any]]  # A field and its content. None and "" are left out.


class Comparison(NamedTuple):
    name: str
    type: EventType
    fields: tuple[str, ...]  # tshark's. A packet that has none of them is not shown to `theirs`.
    theirs: Callable[[Packet], Values]
    ours: Callable[[dict[str, Any]], Values]  # Of an event, as `read_events` gives it.


def _their_tls(packet: Packet) -> Values:
    kinds = packet["tls.handshake.type"]
    if "1" in kinds:
        yield from (("server_name", it.lower()) for it in packet[_SERVER_NAME])
        yield from (("ja3", it) for it in packet["tls.handshake.ja3"])
        yield "alpn", ",".join(packet["tls.handshake.extensions_alpn_str"])
    if "2" in kinds and packet["tcp.srcport"]:
        chosen = packet["tls.handshake.extensions.supported_version"] or packet[_VERSION]
        yield "version", _TLS_VERSIONS.get(chosen[0], chosen[0]) if chosen else None
    if "11" in kinds and "16" not in kinds and packet["x509af.utcTime"]:
        yield "not_before", packet["x509af.utcTime"][0][:19]


def _our_tls(event: dict[str, Any]) -> Values:
    yield from ((name, event[name]) for name in ("server_name", "ja3", "alpn"))
    yield "version", event["version"] if event["transport"] == "tcp" else None
    yield "not_before", event["not_before"] and f"{event['not_before']:%Y-%m-%d %H:%M:%S}"


def _their_http(packet: Packet) -> Values:
    if not packet["tcp.srcport"]:  # SSDP has the same fields.
        return
    yield from (("method", it) for it in packet["http.request.method"])
    yield from (("status", it) for it in packet["http.response.code"])
    yield from (("raw_uri", it) for it in packet["http.request.uri"])
    if packet["http.request.method"]:
        yield from (("user_agent", it) for it in packet["http.user_agent"])
        for host in packet["http.host"]:
            yield "host", host.lower() if host.endswith("]") else host.lower().rsplit(":", 1)[0]
    if packet["http.response.code"]:
        for declared in packet["http.content_type"]:
            yield "response_type", declared.split(";")[0].strip().lower()


def _our_http(event: dict[str, Any]) -> Values:
    names = ("method", "status", "uri", "user_agent", "host", "response_type")
    return ((name, event[name]) for name in names)


def _their_dns(packet: Packet) -> Values:
    is_response = packet["dns.flags.response"][:1] == ["1"]
    if not is_response:
        yield from (("name", it.lower()) for it in packet["dns.qry.name"][:1])
    elif "53" in packet["udp.srcport"] + packet["tcp.srcport"]:
        count = sum(map(int, packet["dns.count.answers"]))
        wanted = sum(kind == "1" for kind in packet["dns.resp.type"][:count])
        yield from (("address", it) for it in packet["dns.a"][:wanted])


def _our_dns(event: dict[str, Any]) -> Values:
    if event["dst_port"] != 137:
        yield "name", event["name"] or "<root>"
    if event["dst_port"] == 53:
        answers = (event["answers"] or "").split(",")
        yield from (("address", it) for it in answers if it.replace(".", "").isdigit())


_SERVER_NAME, _VERSION = "tls.handshake.extensions_server_name", "tls.handshake.version"
_TLS_VERSIONS = {"0x0300": "SSLv3", "0xfb1a": "TLSv1.3"}  # Meta's number for a draft of it.
_TLS_VERSIONS |= {f"0x030{n + 1}": f"TLSv1.{n}" for n in range(4)}
COMPARISONS = [
    Comparison(
        "tls",
        TLS,
        (
            "tls.handshake.type", _SERVER_NAME, "tls.handshake.ja3", _VERSION,
            "tls.handshake.extensions_alpn_str", "tls.handshake.extensions.supported_version",
            "x509af.utcTime",
        ),
        _their_tls,
        _our_tls,
    ),
    Comparison(
        "http",
        HTTP,
        (
            "http.request.method", "http.response.code", "http.request.uri", "http.user_agent",
            "http.host", "http.content_type",
        ),
        _their_http,
        _our_http,
    ),
    Comparison(
        "dns",
        DNS,
        ("dns.flags.response", "dns.qry.name", "dns.count.answers", "dns.resp.type", "dns.a"),
        _their_dns,
        _our_dns,
    ),
]  # fmt: skip

_ADDRESSING = (
    "frame.protocols", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst", "tcp.srcport", "tcp.dstport",
    "udp.srcport", "udp.dstport",
)  # fmt: skip
# A body that the snap length cut would otherwise hide its head.
_OPTIONS = ("tcp.reassemble_out_of_order:true", "http.desegment_body:false")


def dissected(capture: Path, fields: tuple[str, ...], work: Path) -> Iterator[Packet]:
    """The packets that have any of the fields."""
    names = (*_ADDRESSING, *dict.fromkeys(it for it in fields if it not in _ADDRESSING))
    command = ["tshark", "-nr", str(capture), "-Tfields", "-Eaggregator=\x1f"]
    command += [*(f"-o{it}" for it in _OPTIONS), *(f"-e{it}" for it in names)]
    command += ["-Y", " or ".join(names[len(_ADDRESSING) :])]
    kept = work / "tshark" / hashlib.sha256(repr(command).encode()).hexdigest()[:24]
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        result = subprocess.run(command, capture_output=True, check=False)
        if result.returncode and not result.stdout:  # It also fails on a file that is cut short.
            raise SystemExit(result.stderr.decode(errors="replace"))
        kept.write_bytes(result.stdout)
    for line in kept.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]:
        cells = (cell.split("\x1f") if cell else [] for cell in line.split("\t"))
        packet = defaultdict(list, zip(names, cells, strict=False))
        if ":icmp:ip" not in packet["frame.protocols"][0].replace("v6", ""):  # A quoted packet.
            yield packet


def _connection(*ends: tuple[str, Any]) -> str:
    return " ".join(sorted(f"{address}:{port or 0}" for address, port in ends))


def _packet_connection(packet: Packet) -> str:
    layers = packet["frame.protocols"][0].split(":")
    network = next((it for it in reversed(layers) if it in ("ip", "ipv6")), "ip")
    transport = "tcp" if packet["tcp.srcport"] else "udp"
    return _connection(
        *(
            (
                "".join(packet[f"{network}.{side}"][-1:]),
                "".join(packet[f"{transport}.{side}port"][-1:]),
            )
            for side in ("src", "dst")
        )
    )


def _event_connection(event: dict[str, Any]) -> str:
    return _connection((event["src_ip"], event["src_port"]), (event["dst_ip"], event["dst_port"]))


Facts = set[tuple[str, str, str, str]]  # A capture, a connection, a field and its content.


def _facts(capture: Path, connection: str, values: Values) -> Facts:
    return {(capture.name, connection, f, str(it)) for f, it in values if it not in (None, "")}


def _masked(facts: Facts) -> Facts:
    """Targets are compared as they are kept."""
    raw = [fact for fact in facts if fact[2] == "raw_uri"]
    masked = masked_urls(pl.Series([fact[3] for fact in raw], dtype=pl.String))
    return facts - set(raw) | {(*it[:2], "uri", uri) for it, uri in zip(raw, masked, strict=True)}


def suricata_fingerprints(captures: list[Path], work: Path) -> dict[str, set[str]]:
    """By connection, its JA4. Suricata starts slowly, so it reads all the captures in one run."""
    folder = work / f"suricata-{hashlib.sha256(repr(captures).encode()).hexdigest()[:12]}"
    if not (folder / "done").exists():
        (folder / "input").mkdir(parents=True)
        for number, capture in enumerate(captures):
            shutil.copyfile(capture, folder / "input" / f"{number}.pcap")
        command = ["suricata", "-c", HERE / "suricata-events.yaml", "-r", folder / "input"]
        command += ["-l", folder, "-k", "none", "--disable-detection", "--runmode", "single"]
        subprocess.run(command, capture_output=True, check=True)
        (folder / "done").touch()
    found = defaultdict(set)
    with (folder / "eve.json").open(encoding="utf-8", errors="replace") as lines:
        for event in map(json.loads, filter(lambda line: '"ja4"' in line, lines)):
            ends = ((ip_address(event[f"{it}_ip"]), event[f"{it}_port"]) for it in ("src", "dest"))
            found[_connection(*ends)].add(event[event["event_type"]]["ja4"])
    return found


def listed_captures(data: Path, work: Path) -> list[Path]:
    """The corpus's are unpacked, since Suricata reads no xz."""
    with (data / "corpus" / "corpus.tsv").open(encoding="utf-8") as table:
        cases = [it["case"] for it in csv.DictReader(table, delimiter="\t") if it["part"] == "fit"]
    captures = sorted((data / "apps").iterdir())
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    for case in cases:
        for packed in sorted((data / "corpus" / case).glob("*.pcap.xz")):
            captures.append(work / "corpus" / f"{case}--{packed.stem}")
            if not captures[-1].exists():
                captures[-1].write_bytes(lzma.decompress(packed.read_bytes()))
    return captures


def _report(name: str, ours: Facts, theirs: Facts, work: Path) -> bool:
    both = ours & theirs
    shares = [len(both) / len(it) if it else 0 for it in (theirs, ours)]
    print(f"| {name} | {len(theirs):,} | {shares[0]:.2%} | {len(ours):,} | {shares[1]:.2%} |")
    differences = [("theirs", *it) for it in theirs - both] + [("ours", *it) for it in ours - both]
    lines = ("\t".join(it) + "\n" for it in sorted(differences, key=lambda it: it[1:]))
    (work / f"{name}-differences.tsv").write_text("".join(lines), encoding="utf-8")
    return min(shares) >= TARGET


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("captures", type=Path, nargs="*")
    parser.add_argument("--data", type=Path)
    names = [*(it.name for it in COMPARISONS), "ja4"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    captures = [*args.captures, *(listed_captures(args.data, args.work) if args.data else ())]
    chosen = [it for it in COMPARISONS if it.name in args.only]
    fields = tuple(field for it in chosen for field in it.fields)
    fingerprints = suricata_fingerprints(captures, args.work) if "ja4" in args.only else {}
    ours: dict[str, Facts] = defaultdict(set)
    theirs: dict[str, Facts] = defaultdict(set)
    skipped: Counter[str] = Counter()
    for capture in captures:
        reading = Reading(threads=1)
        batch = concat_batches(read_batches([capture], reading))
        skipped += reading.tally.skipped
        packets = list(dissected(capture, fields, args.work)) if fields else []
        for name, type, its_fields, their_values, our_values in chosen:
            for packet in packets:
                if any(packet[field] for field in its_fields):
                    facts = _facts(capture, _packet_connection(packet), their_values(packet))
                    theirs[name] |= facts
            for event in format_events(type, batch[type]).iter_rows(named=True):
                ours[name] |= _facts(capture, _event_connection(event), our_values(event))
        for event in format_events(TLS, batch[TLS]).drop_nulls("ja4").iter_rows(named=True):
            if known := fingerprints.get(connection := _event_connection(event)):
                same = event["ja4"] if event["ja4"] in known else min(known)
                ours["ja4"] |= _facts(capture, connection, [("ja4", event["ja4"])])
                theirs["ja4"] |= _facts(capture, connection, [("ja4", same)])
    print(f"{len(captures)} captures. Skipped: {dict(skipped)}\n")
    print("| Type | The peer's values | Ours too | Our values | The peer's too |")
    print("|---|--:|--:|--:|--:|")
    met = [_report(name, ours[name], _masked(theirs[name]), args.work) for name in args.only]
    print("\nJA4 is compared where both have one. The differences are listed in the work folder.")
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
