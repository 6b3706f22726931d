"""Feeds damaged logs, tables and archives to the readers, which must not crash or hang.

NUMBA_BOUNDSCHECK=1 python -m benchmarks.fuzz_logs [--cases N] [--first SEED] [NAME...]
"""

import argparse
import bz2
import faulthandler
import gzip
import io
import json
import lzma
import re
import tarfile
import tempfile
import traceback
import zipfile
from collections.abc import Iterable
from functools import cache
from itertools import starmap
from pathlib import Path
from random import Random

from benchmarks.log_samples import SAMPLES, ZEEK_DNS, connections
from tests.sources.eve_samples import as_text
from tests.sources.zeek_samples import LOGS, as_json, as_tsv
from tocsin.errors import TocsinError
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table
from tocsin.sources.reading import read_batches
from tocsin.sources.recognition import open_inputs

HANG_SECONDS = 120
_TOKENS = (
    b"", b"-", b"-1", b"0", b"9" * 25, b"1e999", b"nan", b"65536", b"0x", b"1,5", b'"', b'""',
    b"\n", b"\r", b"\t", b",", b" ", b"{", b"}", b"[]", b"{}", b"[[1]]", b"null", b"true", b"\x00",
    b"\xff", b"\\ud800", b"::", b"^.*$", b"*", b"/", b"\n#fields\tts\tts\n", b"\n#fields\n",
    b"9999-99-99 99:99:99", b"01/02/2024 10:00", b"\\", "٣".encode(),
)  # fmt: skip


@cache
def originals() -> dict[str, bytes]:
    flows = connections(12)
    logs = {name: sample.text(flows) for name, sample in SAMPLES.items()}
    log, tar, zipped, parquet = logs["zeek"], io.BytesIO(), io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        member = tarfile.TarInfo("conn.log")
        member.size = len(log)
        archive.addfile(member, io.BytesIO(log))
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("conn.log"), log, zipfile.ZIP_DEFLATED)
    flows.write_parquet(parquet)
    return logs | {
        "zeek-dns": ZEEK_DNS.text(flows) + log,
        "eve-events": _other_events(logs["eve"]),
        "zeek-logs": "".join(starmap(as_tsv, LOGS.items())).encode(),
        "zeek-json-logs": "".join(starmap(as_json, LOGS.items())).encode(),
        "eve-types": as_text().encode(),
        "table": flows.drop("src_ip").write_csv().encode(),
        "arff": b"@relation r\n@attribute a real\n@attribute 'b' {x,y}\n@data\n" + b"1.5,'x'\n" * 9,
        "gzip": gzip.compress(log, mtime=0),
        "bzip2": bz2.compress(log),
        "xz": lzma.compress(log),
        "tar": tar.getvalue()[: 1024 + len(log)],
        "zip": zipped.getvalue(),
        "parquet": parquet.getvalue(),
    }


def _other_events(flow_lines: bytes) -> bytes:
    event = json.loads(flow_lines.splitlines()[0])
    resource = {"rrname": "a.example", "rrtype": "A", "rdata": "192.0.2.1"}
    details = [
        ("dns", {"type": "request", "id": 1, "queries": [resource]}),
        ("dns", {"type": "answer", "id": 1, "rcode": "NOERROR", "answers": [resource], **resource}),
        ("tls", {"sni": "a.example"}),
        ("netflow", {"pkts": 1, "bytes": 60, "start": event["timestamp"]}),
        ("flow", event["flow"]),
    ]
    return "\n".join(json.dumps(event | {"event_type": k, k: v}) for k, v in details).encode()


def mutated(text: bytes, random: Random) -> bytes:
    for _ in range(random.choice((1, 1, 2, 5, 20))):
        at = random.randrange(len(text) + 1)
        words = list(re.finditer(rb'"[^"\n]*"|[\w.:-]+', text))
        match random.randrange(8):
            case 0:
                text = text[:at] + random.randbytes(1) + text[at + 1 :]
            case 1:
                text = text[:at] + text[at + random.choice((1, 30, len(text))) :]
            case 2:
                text = text[:at] + text[random.randrange(len(text) + 1) :][:300] + text[at:]
            case 3:
                text = text[:at] + random.choice(_TOKENS) + text[at:]
            case 4 if words:
                text = text.replace(random.choice(words)[0], random.choice(_TOKENS))
            case _ if words:
                word = random.choice(words)
                text = text[: word.start()] + random.choice(_TOKENS) + text[word.end() :]
    return text


def read(path: Path) -> None:
    reading = Reading()
    try:
        opened = open_inputs(path, reading)
        if opened.is_traffic:
            list(read_batches(opened, reading))
        else:
            read_table(opened, reading)
    except TocsinError:
        pass


def fuzz(name: str, seeds: Iterable[int], folder: Path) -> list[str]:
    """A description of each crash."""
    crashes = []
    for seed in seeds:
        path = folder / "input"
        path.write_bytes(mutated(originals()[name], Random(f"{name} {seed}")))
        try:
            read(path)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Polars is no Exception.
            ours = [f for f in traceback.extract_tb(error.__traceback__) if "tocsin" in f.filename]
            place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}"
            crashes.append(f"{name}, seed {seed}, {place}: {repr(error)[:200]}")
    return crashes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=originals(), help=", ".join(originals()))
    parser.add_argument("--cases", type=int, default=1000, help="for each name")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    crashes = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            for seed in range(options.first, options.first + options.cases):
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
                for crash in fuzz(name, [seed], Path(folder)):
                    crashes += 1
                    print(crash, flush=True)
    print(f"{options.cases * len(options.names):,} cases, {crashes:,} crashes")
    raise SystemExit(1 if crashes else 0)


if __name__ == "__main__":
    main()
