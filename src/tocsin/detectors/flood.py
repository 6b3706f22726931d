"""Floods, counted on the target's side: a torrent of packets that lead to no conversation."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tocsin.detectors.detector import NO_FATES, NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.home import is_group
from tocsin.features.outcomes import has_changing_content
from tocsin.features.pressure import PRESSURE
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, frequent, gather
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.selector import WITH_PORTS
from tocsin.records.wording import counted, lasting, service, volume

_LEAST_PRESSURE = 500
_LEAST_RISE = 5  # Over a target's own steady level, where a long input shows one.
_OUTAGE_PACKETS, _OUTAGE_RATE = 1_000_000, 10_000
_MOST_USEFUL = 4  # Conversations for each futile flow.
_MANY_SOURCES = 50
_LARGEST_PROBE = 120  # Bytes, on average.
_UDP_SCAN_RATE = 2_500  # A second.
_LARGEST_ANSWER = 600  # Bytes, on average.
_LOOK_UP_RATE = 100  # A second. No ordinary host keeps that up.
_STREAM_CONTROL_PORTS = (554, 1720, 5060, 5201, 7000, 7236, 8554)  # RTSP, SIP, iperf and casting.
_MOST_STREAMS = 20
_LONGEST_LEAK = 100_000  # Fast pings to the outside.
_LULL = 2  # Minutes that part one burst from the next.

_SUBJECT = ("target", "protocol", "unasked")


class Flood(Detector):
    name = "flood"
    reads = (PRESSURE, CONTACTS)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_fates else super().lacks(site) or NO_FATES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        sent = shard.unmerged(CONTACTS).filter(is_host(host)).group_by("dst_ip", "minute")
        return closest(
            _minutes(shard.unmerged(PRESSURE)).filter(is_host(host, "target")),
            {"futile flows received in a minute": (pl.col("pressure"), _LEAST_PRESSURE)},
        ) + closest(
            sent.agg(pl.sum("futile")),
            {"futile flows sent to one host in a minute": (pl.col("futile"), _LEAST_PRESSURE)},
        )

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        pressure, minute = pl.col("pressure"), pl.col("minute")
        rows = shard.unmerged(PRESSURE).collect()
        peaks = frequent(rows, ["target", "minute"], "pressure", _LEAST_PRESSURE // 2)
        if peaks.is_empty():
            return NO_SUSPECTS
        pressed = rows.filter(pl.col("target").is_in(peaks["target"].unique().implode()))
        minutes = _minutes(pressed.lazy()).filter(~is_group(pl.col("target"))).sort("minute")
        # A short flood may straddle two minutes, each too weak alone.
        before = pl.when(minute.diff() == 1).then(pressure.shift()).otherwise(0)
        # Where replies are not heard, a busy service looks flooded, so only a rise can tell.
        doubtful = pl.col("by_silence").all() & (not site.hears_replies)
        is_steady = (pl.len() >= pl.when(doubtful).then(5).otherwise(60)) & (
            pl.len() * 60 >= 0.9 * site.observed_seconds
        )
        usual = pl.when(is_steady).then(pressure.median()).otherwise(0)
        return (
            minutes.with_columns(before=before.over(_SUBJECT), usual=usual.over(_SUBJECT))
            .filter(
                pressure + pl.col("before") >= _LEAST_PRESSURE,
                (pressure >= _LEAST_RISE * pl.col("usual"))
                | ((pressure >= 20 * _LEAST_PRESSURE) & ~doubtful.over(_SUBJECT)),
            )
            .select(
                *_SUBJECT, "usual", "pressure", since=minute - (pl.col("before") > 0), until=minute
            )
        )

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        bursts = into_stories(suspects.with_columns(port=pl.lit(None, pl.UInt16)), _SUBJECT, _LULL)
        floods = _floods_among(_beyond_the_usual_failures(bursts, store), site, store)
        stories = into_stories(floods, _SUBJECT)
        traces, streaming = _traced(store, stories), _streaming_pairs(stories, store)
        for row in stories.unique("story").iter_rows(named=True):
            traced, reflected = traces[row["story"]], row["unasked"]
            subject = f"{to_text(row['target'])} {row['protocol']}" + " replies" * reflected
            traced = _turned_round(traced) if reflected else traced
            finding = _finding(traced, subject, reflected, row["usual"])
            is_stream = row["protocol"] == "udp" and finding.flows <= _MOST_STREAMS
            if is_stream and {*traced.sources.addresses, *traced.targets.addresses} in streaming:
                finding = replace(finding, severity=Severity.LOW)
            yield finding


def _minutes(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by(*_SUBJECT, "minute").agg(pl.sum("pressure"), pl.min("by_silence"))


def _beyond_the_usual_failures(bursts: pl.DataFrame, store: Store) -> pl.DataFrame:
    """A busy server always has some clients that fail, or connect and say nothing."""
    direct = bursts.filter(~pl.col("unasked")).rename({"target": "dst_ip"}).drop("port")
    traces = trace(store, [direct], (pl.col("dialogues") > 0) & (pl.col("futile") == 0))
    served = {story: traced.totals["flows"] for story, traced in traces.items()}
    useful = pl.col("story").replace_strict(served, default=0, return_dtype=pl.Int64)
    return bursts.filter(pl.sum("pressure").over("story") * _MOST_USEFUL >= useful)


def _floods_among(bursts: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """The bursts that are no port scans, look-ups or leaks, each with its flooded `port`."""
    traces, story = _traced(store, bursts), pl.col("story")
    scans = [number for number, traced in traces.items() if _is_port_scan(traced)]
    look_ups = [number for number, traced in traces.items() if _is_one_resolver(traced)]
    leaks = [number for number, traced in traces.items() if _could_be_a_leak(traced)]
    is_deaf = not site.hears_replies or (site.has_queries and not site.has_responses)
    # Innocent failures of the same minutes fall away once the flooded port is known.
    ports = {number: _main_port(traced) for number, traced in traces.items()}
    return (
        bursts.filter(pl.col("unasked") | ~story.is_in(scans))
        .filter(~((pl.col("unasked") | is_deaf) & story.is_in(look_ups)))
        .filter(site.home.holds("target") | ~story.is_in(leaks))
        .with_columns(burst=story, port=story.replace_strict(ports, return_dtype=pl.UInt16))
    )


def _streaming_pairs(stories: pl.DataFrame, store: Store) -> list[set[str]]:
    """The targets that arranged a stream, as viewers and bandwidth tests do, each with its peer."""
    targets = stories.filter(protocol="udp")["target"]
    if targets.is_empty():
        return []
    ends = pl.col("src_ip", "dst_ip")
    pairs = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(pl.col("port").is_in(_STREAM_CONTROL_PORTS), pl.col("dialogues") > 0)
            .filter(pl.any_horizontal(ends.is_in(targets.implode())))
            .select(ends)
            .unique()
        ),
    )
    return [set(map(to_text, pair)) for pair in pairs.rows()]


def _traced(store: Store, stories: pl.DataFrame) -> dict[int, Trace]:
    traces: dict[int, Trace] = {}
    # Where only replies were seen, their receiver stands as the source of the flows.
    for reflected, side in ((False, "dst_ip"), (True, "src_ip")):
        floods = stories.filter(pl.col("unasked") == reflected).rename({"target": side})
        any_port = pl.col("port").is_null()
        members = [floods.filter(any_port).drop("port"), floods.filter(~any_port)]
        traces |= trace(store, members, pl.col("unasked" if reflected else "futile") > 0)
    return traces


def _main_port(traced: Trace) -> int | None:
    """The port that was flooded, unless the flood was spread over many."""
    flows = [row["flows"] for row in traced.ports] + [0]
    is_most = flows[0] >= max(0.8 * traced.totals["flows"], 100)
    stands_out = flows[0] >= max(_LEAST_PRESSURE, 10 * flows[1])
    return traced.ports[0]["port"] if is_most or stands_out else None


def _turned_round(traced: Trace) -> Trace:
    totals, selector = traced.totals, traced.selector
    return replace(
        traced,
        totals=totals | {"src_packets": totals["dst_packets"], "src_bytes": totals["dst_bytes"]},
        minutes=[row | {"src_packets": row["dst_packets"]} for row in traced.minutes],
        sources=traced.targets,
        targets=traced.sources,
        selector=replace(selector, sources=selector.targets, targets=selector.sources),
    )


def _packets_sent(traced: Trace) -> int:
    # A sensor that drops packets with bad checksums logs their flows without them.
    return int(max(traced.totals["src_packets"], traced.totals["flows"]))


def _is_port_scan(traced: Trace) -> bool:
    """Few sources, sending a few small packets to each of many ports."""
    sent = _packets_sent(traced)
    # A UDP scan must wait for errors that hosts ration, so none goes on at such a rate.
    is_udp = traced.ports[0]["protocol"] == "udp"
    is_hasty = is_udp and sent >= _UDP_SCAN_RATE * max(traced.seconds, 2)
    return bool(
        traced.sources.count < _MANY_SOURCES
        and not is_hasty
        and _main_port(traced) is None
        and sent < 20 * traced.port_count
        and traced.totals["src_bytes"] < _LARGEST_PROBE * sent
    )


def _could_be_a_leak(traced: Trace) -> bool:
    """A file sent in pings, without waiting for echoes, looks like a short flood of random ones."""
    changes = pl.DataFrame([traced.totals]).select(has_changing_content).item()
    return changes and traced.sources.count == 1 and _packets_sent(traced) < _LONGEST_LEAK


def _is_one_resolver(traced: Trace) -> bool:
    """A host's own look-ups come in such bursts, and only one side of them may be seen."""
    return (
        {row["port"] for row in traced.ports} == {53}
        and traced.sources.count + traced.targets.count <= 4
        and traced.totals["flows"] < _LOOK_UP_RATE * max(traced.seconds, 1)
        and traced.totals["dst_bytes"] < _LARGEST_ANSWER * traced.totals["flows"]
        and traced.totals["src_packets"] + traced.totals["dst_packets"] < 4 * traced.totals["flows"]
    )


def _what_was_sent(traced: Trace, sent: int, reflected: bool) -> str:
    protocol, port = traced.ports[0]["protocol"], traced.ports[0]["port"]
    where, is_spread = service(protocol, port), traced.port_count > 1
    if protocol not in WITH_PORTS:
        is_mixed = is_spread and not protocol.startswith("icmp")
        how = counted(traced.port_count, "IP protocol") if is_mixed else where
        return f"{counted(sent, 'packet')} to {traced.targets} by {how}"
    if is_spread and port is not None:
        where = counted(traced.port_count, f"{protocol.upper()} port")
    if reflected:
        return f"{counted(sent, 'unasked reply')} from {where} to {traced.targets}"
    kind = f"{traced.probe_style} packet" if traced.totals["probe_flags"] else "packet"
    return f"{counted(sent, kind)} to {traced.targets} on {where}"


def _finding(traced: Trace, subject: str, reflected: bool, usual: float) -> Finding:
    totals = traced.totals
    sent = _packets_sent(traced)
    rate = sent / max(traced.seconds, 1)
    direct = "T1499.001" if traced.ports[0]["protocol"] == "tcp" else "T1498.001"
    evidence = [
        Evidence("rate", round(rate), "packets/s", round(usual / 60, 1) if usual else None),
        Evidence("sources", traced.sources.count),
    ]
    if totals["src_bytes"]:
        evidence.insert(1, Evidence("volume", volume(totals["src_bytes"])))
    if not reflected and traced.sources.count >= max(_MANY_SOURCES, 0.5 * totals["flows"]):
        evidence.append(Evidence("source addresses", "most are used once, so probably forged"))
    is_outage = sent >= _OUTAGE_PACKETS or rate >= _OUTAGE_RATE
    return traced.finding(
        kind="flood",
        subject=subject,
        severity=Severity.HIGH if is_outage else Severity.MEDIUM,
        strength=strength(sent, _LEAST_PRESSURE),
        summary=f"{traced.sources} sent {_what_was_sent(traced, sent, reflected)} "
        f"in {lasting(traced.seconds)}.",
        evidence=tuple(evidence),
        techniques=("T1498.002" if reflected else direct,),
        packets=sent,
        chart=traced.timeline("src_packets", "packets"),
    )
