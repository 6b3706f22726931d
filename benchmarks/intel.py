"""How long a million indicators take to load, and how much they slow `detect`.

    python -m benchmarks.intel FOLDER INPUT... [--indicators N] [--repeats N]

The feeds are made up in FOLDER, which also takes the cache. Loading is timed without the cache and
without Python's start-up. `detect` is timed as a whole process, once the cache is warm.
"""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import platformdirs
import polars as pl

from benchmarks.timing import TOCSIN, Target, print_targets, print_timings, time_side_by_side
from tocsin.intel.loading import read_intel

STIX_TYPES = {"ip": "ipv4-addr", "subnet": "ipv4-addr", "domain": "domain-name", "url": "url"}


def made_up(count: int) -> pl.DataFrame:
    """Half addresses, a hundredth networks, three tenths domains, and the rest URLs."""
    numbers = np.random.default_rng(0).integers(0, 1 << 27, count) + (240 << 24)
    n, share = pl.col("n"), pl.int_range(pl.len()) % 100
    octets = [n // 256**place % 256 for place in (3, 2, 1, 0)]
    domain = pl.format("host{}.site{}.example", n % 1000, n // 1000)
    kinds = {
        "ip": (50, pl.format("{}.{}.{}.{}", *octets)),
        "subnet": (51, pl.format("{}.{}.{}.0/{}", *octets[:3], 20 + n % 5)),
        "domain": (81, domain),
        "url": (95, pl.format("http://{}/files/{}.exe", domain, n)),
    }
    other_url = pl.format("http://{}/gate.php?id={}", domain, n)
    return pl.DataFrame({"n": numbers}).select(
        value=pl.coalesce(
            *(pl.when(share < end).then(it) for end, it in kinds.values()), other_url
        ),
        type=pl.coalesce(
            *(pl.when(share < end).then(pl.lit(name)) for name, (end, _) in kinds.items()),
            pl.lit("url"),
        ),
        description=pl.format("Command server of family {}", n % 500),
    )


def write_feeds(folder: Path, count: int) -> list[Path]:
    rows, paths = made_up(count), [folder / it for it in ("list.txt", "table.csv", "stix.json")]
    rows.select("value").write_csv(paths[0], include_header=False)
    rows.write_csv(paths[1], quote_style="always")
    # With every property that STIX 2.1 requires of an indicator.
    made = pl.lit("2024-03-04T12:00:00.000Z")
    objects = rows.select(
        type=pl.lit("indicator"),
        spec_version=pl.lit("2.1"),
        id=pl.format("indicator--00000000-0000-4000-8000-{}", pl.int_range(pl.len()) + 10**11),
        **dict.fromkeys(("created", "modified", "valid_from"), made),
        name="description",
        pattern=pl.format("[{}:value = '{}']", pl.col("type").replace(STIX_TYPES), "value"),
        pattern_type=pl.lit("stix"),
    )
    paths[2].write_text(f'{{"type":"bundle","objects":{objects.write_json()}}}', encoding="utf-8")
    return paths


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", type=Path, nargs="*")
    parser.add_argument("--indicators", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    (folder := options.folder.resolve()).mkdir(parents=True, exist_ok=True)
    feeds, targets = write_feeds(folder, options.indicators), []
    # Numba loads here, as it does in `detect` anyway.
    from tocsin.records import address_kernels  # noqa: F401

    kernels = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tocsin")
    os.environ |= {"NUMBA_CACHE_DIR": kernels, "XDG_CACHE_HOME": str(folder / "cache")}
    shutil.rmtree(folder / "cache", ignore_errors=True)
    for feed in feeds:
        began, cpu = time.perf_counter(), time.process_time()
        read_intel(feed)
        targets.append(Target(f"Seconds to load {feed.name}", time.perf_counter() - began, 3))
        print(f"{feed.name}: {time.process_time() - cpu:.2f} CPU seconds", flush=True)
    for path in options.inputs:
        plain = [*TOCSIN, "detect", path.resolve()]
        commands = {"`detect`": plain, "`detect --intel`": [*plain, "--intel", feeds[1]]}
        print_timings(path.name, timings := time_side_by_side(commands, options.repeats))
        without, with_intel = (it.seconds for it in timings.values())
        targets.append(Target(f"Time with to without, {path.name}", with_intel / without, 1.1))
    print_targets(targets)
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    sys.exit(main())
