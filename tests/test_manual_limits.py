"""The limits and timeouts that the manual's prose states are those of the code."""

from tests.manual.pages import ROOT
from tocsin.adaptation import policy
from tocsin.capture import framing, shard, tcp, tracking
from tocsin.capture.payloads import dns
from tocsin.capture.streams import state as streams
from tocsin.detectors import anomaly
from tocsin.detectors.intrusion import routine
from tocsin.features import encoding, summary
from tocsin.intel import loading
from tocsin.learning import archive, host_baseline, training
from tocsin.outputs import ordered
from tocsin.outputs.web import report
from tocsin.records import finding
from tocsin.runtime import history, stored_traffic, stories
from tocsin.sensor import load_shedding
from tocsin.sensor.live import packets
from tocsin.sources import corrections
from tocsin.sources.netflow import limits
from tocsin.sources.opening import unpacking
from tocsin.sources.stitching import connections
from tocsin.sources.tabular import blocks

MICROSECONDS = 1_000_000


def mib(size):
    return f"{size >> 20} MiB"


def phrases_by_page():
    return {
        "adaptation": [
            f"up to {policy._MAX_FPR:.0%}",
            f"latest {stored_traffic._MAX_VERDICTS} true",
        ],
        "architecture": [f"one of {summary.SHARDS} parts"],
        "baselines": [
            f"at least {routine._MIN_HOURS} hours",
            f"{host_baseline.MIN_PEERS} home hosts and {anomaly._MIN_SECONDS // 60} minutes",
        ],
        "flow-meter": [
            f"established | {tcp.ESTABLISHED_IDLE // MICROSECONDS} s",
            f"incomplete | {tcp.OPENING_IDLE // MICROSECONDS} s",
            f"refused | {tcp.REFUSED_IDLE // MICROSECONDS} s",
            f"anything else | {tcp.CLOSED_IDLE // MICROSECONDS} s",
            f"DNS over UDP | {dns.ANSWERED_IDLE // MICROSECONDS} s",
            f"anything else | {tracking.OTHER_IDLE // MICROSECONDS} s",
            f"{shard.SHARDS} shards of {shard.MAX_FLOWS:,}",
            f"{shard.SHARDS} shards of {streams.MAX_STREAMS:,}",
            f"{streams.BUFFER_BYTES >> 10} KiB a message",
            f"{mib(framing.MAX_PACKET_BYTES)}; {mib(framing.MAX_BLOCK_BYTES)}",
        ],
        "flows": [f"Past {ordered.SORTED_ROWS:,} flows"],
        "inputs": [
            f"JSON record | {mib(blocks.MAX_LINE_BYTES)}",
            f"{unpacking.MAX_EXPANSION:,} times the stored size",
            f"or {mib(unpacking.FREE_EXPANSION)} if",
            f"packing | {unpacking.MAX_NESTING} |",
            f"archive | {unpacking.MAX_MEMBERS:,} |",
            f"{corrections.MAX_DURATION // 86_400} days",
            f"{corrections.MAX_MEAN_GAP // 3600} hours a packet",
        ],
        "intel": [f"at most {loading.MAX_FEED_BYTES >> 30} GiB"],
        "models": [
            f"commonest {encoding.MAX_LEVELS} values",
            f"commonest {training.MAX_TYPES - 1} are",
            f"at most {archive.MAX_BYTES >> 30} GiB",
        ],
        "netflow": [
            f"{connections.TCP_IDLE} s over TCP, or otherwise {connections.OTHER_IDLE} s",
            f"{mib(limits.TEMPLATE_BYTES.each)} | {mib(limits.TEMPLATE_BYTES.total)}",
            f"up to {limits.WAITING_SECONDS // 60} minutes",
            f"{mib(limits.WAITING_BYTES.each)} | {mib(limits.WAITING_BYTES.total)}",
            f"{limits.ENTRIES.each:,} | {limits.ENTRIES.total:,}",
        ],
        "outputs": [f"worst {report.MAX_DETAILED} incidents", f"cut at {finding.MAX_HOSTS_LISTED}"],
        "sensor": [
            f"after {stories.QUIET.seconds // 60} quiet minutes",
            f"last {history.HORIZON_MINUTES // 60} hours",
            f"{history.HORIZON_ROWS // 10**6} million rows",
            f"{packets.MAX_OPEN_FLOWS:,} open flows",
            f"{load_shedding.BUCKET_FLOWS:,} one-off sources",
        ],
        "state": [f"last {history.HORIZON_MINUTES // 60} hours"],
    }


def test_each_page_states_the_codes_limits():
    for page, phrases in phrases_by_page().items():
        text = " ".join((ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8").split())
        assert [phrase for phrase in phrases if phrase not in text] == [], page
