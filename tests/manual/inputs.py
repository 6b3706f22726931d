"""Simulated files, under the names that the manual gives to the reader's own."""

import shutil
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import polars as pl

import tocsin
from benchmarks import log_samples
from benchmarks.sensor_rig import ZEEK_HEADER, zeek_rows
from tests.command_line import app
from tests.exports import messages
from tests.learning.flows import flows
from tests.learning.tables import connections
from tests.manual.pages import ROOT, blocks
from tocsin.cli.demo import ATTACKS
from tocsin.simulation.scenario import MORNING, write_office
from tocsin.sources.plain import kdd

SCAN = "9f1cc25ea1af"  # The incident of the demo's port scan.


class Inputs:
    """Builds each file when it is first needed, and hands out copies."""

    def __init__(self, folder):
        self._folder, self._built = folder, {}

    def __getitem__(self, build):
        if build not in self._built:
            self._built[build] = path = self._folder / str(len(self._built))
            build(path, self)
        return self._built[build]

    def supply(self, path):
        """Put there what a page means by that name, if it is one of `NAMES`."""
        matches = (build for pattern, build in NAMES.items() if _is_named(path, pattern))
        if not path.exists() and (build := next(matches, None)):
            path.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if self[build].is_dir() else shutil.copy)(self[build], path)


def _is_named(path, patterns):
    return any(fnmatchcase(f"/{path.as_posix()}", f"*/{it}") for it in patterns.split())


def office(path, _):
    """What `tocsin demo` writes, so its hosts and incidents are those that the pages show."""
    write_office(path, ATTACKS)


def quiet_office(path, _):
    write_office(path, start=MORNING - timedelta(days=1))


def conn_log(path, inputs):
    path.write_text(ZEEK_HEADER + "".join(zeek_rows(inputs[office])))


def folder_of(name, build):
    def fill(path, inputs):
        path.mkdir()
        shutil.copy(inputs[build], path / name)

    return fill


def log(kind, path, _):
    """Ordinary connections, and a port scan among them."""
    usual = log_samples.connections(1000)
    scan = usual.filter(state="S0").with_columns(
        src_ip=pl.lit("10.1.9.9"), dst_ip=pl.lit("10.1.0.1"), dst_port=pl.int_range(pl.len()) + 1
    )
    rows = pl.concat([usual.filter(state="SF"), scan], how="vertical_relaxed").sort("index")
    path.write_bytes(log_samples.SAMPLES[kind].text(rows))


def exported_scan(version):
    rows = ([*messages.flow(ports=(40000, port)), 90_000, 90_000] for port in range(1, 41))
    return messages.described(version, messages.BASIC + messages.UPTIMES, *rows)


def firewall_table(path, inputs):
    names = {"time": "start", "client": "src_ip", "server": "dst_ip", "port": "dst_port"}
    names |= {"proto": "protocol", "sent": "src_bytes", "received": "dst_bytes"}
    tocsin.read_flows(inputs[office]).select(**names).write_csv(path)


def kdd_table(seed, path, _):
    rows = connections(seed, normal=600, neptune=200, satan=100, **({"novel": 20} if seed else {}))
    random = np.random.default_rng(seed)
    columns = {name: pl.Series(random.integers(0, 2, rows.height)) for name in kdd.FEATURES}
    columns |= {name: pl.col(name) for name in ("service", "src_bytes", "count")}
    columns |= {"protocol_type": pl.lit("tcp"), "flag": pl.lit("SF")}
    columns |= {"serror_rate": pl.col("error_rate").clip(0, 1).round(2)}
    rows.select(**columns, label="label", difficulty=20).write_csv(path, include_header=False)


kdd_train, kdd_test = partial(kdd_table, 0), partial(kdd_table, 1)


def data_sets(path, inputs):
    folder_of("KDDTrain+.txt", kdd_train)(path, inputs)
    shutil.copy(inputs[kdd_test], path / "KDDTest+.txt")


def unsw_table(path, _):
    is_second_type = (pl.col("label") == "probe") & (pl.col("service") == "dns")
    label = pl.when(is_second_type).then(pl.lit("dos")).otherwise("label")
    flows(rows=1000).with_columns(label=label).write_csv(path)


def dated_table(path, _, scale=1):
    rows = connections(normal=3000 * scale, neptune=800 * scale, satan=200 * scale)
    rows.with_columns(time_start=1_600_000_000 + 7 * pl.int_range(pl.len())).write_csv(path)


def model_of(build):
    return lambda path, inputs: tocsin.train(inputs[build]).save(path)


def incident_lines(path, inputs):
    arguments = ["detect", str(inputs[office]), "--format", "jsonl", "-o", str(path)]
    app(arguments, standalone_mode=False)


def state(path, inputs):
    tocsin.detect(inputs[office], state=path)
    tocsin.feedback(path, SCAN, "true")


def settings(path, _):
    """The example that the manual itself gives."""
    page = ROOT / "docs/settings.md"
    path.write_text(next(block.text for block in blocks(page) if block.language == "toml"))


# The first match counts. Formats are told by content, so a suffix such as .zst needs no packing.
NAMES = {
    "collector.pcap": lambda path, _: path.write_bytes(messages.capture([exported_scan(9)])),
    "*.pcap *.pcapng": office,
    "captures ring today": folder_of("office.pcap", office),
    "last-week quiet-day": folder_of("office.pcap", quiet_office),
    "conn.log": conn_log,
    "logs zeek-logs logs/current logs/20??-??-?? zeek/20??-??-??": folder_of("conn.log", conn_log),
    "eve.json eve.json.zst": partial(log, "eve"),
    "netflow": partial(log, "nfdump-json"),
    "*.ipfix": lambda path, _: path.write_bytes(exported_scan(10)),
    "firewall.csv": firewall_table,
    "flows.parquet": lambda path, inputs: tocsin.read_flows(inputs[office]).write_parquet(path),
    "KDDTrain+*.txt": kdd_train,
    "KDDTest*.txt": kdd_test,
    "data": data_sets,
    "flows.csv UNSW_NB15_*.csv": unsw_table,
    "20??.??.??.csv*": dated_table,
    "luflow": folder_of("2020.07.01.csv", partial(dated_table, scale=12)),
    "july.model": model_of(dated_table),
    "kdd.model": model_of(kdd_train),
    "site.model": model_of(quiet_office),
    "found.jsonl incidents.jsonl": incident_lines,
    "state": state,
    "tocsin.toml": settings,
}
