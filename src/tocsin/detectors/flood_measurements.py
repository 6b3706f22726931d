"""The measurements of floods: a row for each burst of pressure on a target, as `dst_ip`."""

from typing import Any

import polars as pl

from tocsin.detectors.flood_signals import MIN_PRESSURE, MIN_RISE
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.contacts import CONTACTS
from tocsin.features.grouping import frequent
from tocsin.features.home import is_group
from tocsin.features.outcomes import has_changing_content
from tocsin.features.pressure import PRESSURE
from tocsin.features.roles import slot, slots_seen
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, gather
from tocsin.records.address import ADDRESS, to_number

SUBJECT = ("dst_ip", "protocol", "unsolicited")

_LULL = 2  # Minutes that part one burst from the next.
_MIN_STEADY_MINUTES, _MIN_STEADY_MINUTES_UNHEARD = 60, 5
_MAX_STREAMS = 20
_SUMS = ("flows", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "echo_data")
_pressure, _minute = pl.col("pressure"), pl.col("minute")


def candidate_minutes(shard: Shard, site: Site) -> pl.DataFrame:
    """The minutes that pass the first cut, each with how its target is pressed as a rule."""
    cut, rows = site.tuning.first_cut(MIN_PRESSURE), shard.unmerged(PRESSURE).collect()
    peaks = frequent(rows, ["target", "minute"], "pressure", (cut + 1) // 2)
    if peaks.is_empty():
        return peaks
    # A short flood may straddle two minutes, each too weak alone.
    before = pl.when(_minute.diff() == 1).then(_pressure.shift()).otherwise(0)
    traits = {
        "before": before,
        "median": _pressure.median(),
        "pressed_minutes": pl.len(),
        "pressed_slots": slot.n_unique(),
        "is_doubtful": pl.col("by_silence").all() & (not site.hears_replies),
    }
    return (
        rows.lazy()
        .rename({"target": "dst_ip"})
        .filter(pl.col("dst_ip").is_in(peaks["target"].unique().implode()))
        .group_by(*SUBJECT, "minute")
        .agg(_pressure.sum(), pl.min("by_silence"))
        .filter(~is_group(pl.col("dst_ip")))
        .sort("minute")
        .with_columns(trait.over(SUBJECT).alias(name) for name, trait in traits.items())
        .filter(_pressure + pl.col("before") >= cut)
        .collect()
    )


def measure_bursts(minutes: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    bursts = _bursts(_with_usual(minutes, site, store))
    traces = trace_floods(store, bursts.with_columns(port=pl.lit(None, pl.UInt16)))
    if not traces:
        return pl.DataFrame()
    types: dict[str, Any] = {"story": pl.UInt32, "src_ip": ADDRESS, "port": pl.UInt16}
    rows = [{"story": story, **_contents(traced, site)} for story, traced in traces.items()]
    contents = pl.DataFrame(rows, schema_overrides=types, infer_schema_length=None)
    bursts = bursts.join(contents, on="story").with_columns(
        served=_conversations_served(bursts, store),
        is_deaf=not site.hears_replies or (site.has_queries and not site.has_responses),
        # A file sent in pings, without waiting for echoes, looks like a short flood of random ones.
        could_be_a_leak=has_changing_content
        & (pl.col("source_count") == 1)
        & ~site.home.holds("dst_ip"),
    )
    return bursts.with_columns(is_arranged=_is_arranged(bursts, site, store))


def trace_floods(store: Store, stories: pl.DataFrame) -> dict[int, Trace]:
    traces: dict[int, Trace] = {}
    for reflected in (False, True):
        floods = stories.filter(pl.col("unsolicited") == reflected).drop("src_ip", strict=False)
        # Where only replies were seen, their receiver stands as the source of the flows.
        floods = floods.rename({"dst_ip": "src_ip"}) if reflected else floods
        any_port = pl.col("port").is_null()
        members = [floods.filter(any_port).drop("port"), floods.filter(~any_port)]
        traces |= trace(store, members, pl.col("unsolicited" if reflected else "no_exchange") > 0)
    return traces


def packets_sent(traced: Trace) -> int:
    # A sensor that drops packets with bad checksums logs their flows without them.
    return int(max(traced.totals["src_packets"], traced.totals["flows"]))


def _with_usual(minutes: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """A target that is pressed nearly whenever it is seen has a `usual` level."""
    needed = pl.when("is_doubtful").then(_MIN_STEADY_MINUTES_UNHEARD).otherwise(_MIN_STEADY_MINUTES)
    is_long = pl.col("pressed_minutes") >= needed
    seen = slots_seen(store, minutes.filter(is_long)["dst_ip"])
    has_level = is_long & (pl.col("pressed_slots") >= 0.9 * pl.col("seen_slots"))
    return (
        minutes.join(seen, on="dst_ip", how="left")
        .with_columns(usual=pl.when(has_level).then("median").otherwise(0))
        .with_columns(is_steady=_pressure < site.tuning[MIN_RISE] * pl.col("usual"))
    )


def _bursts(minutes: pl.DataFrame) -> pl.DataFrame:
    # The minute after a rise is steady again, and must not be charged with it.
    before = pl.when("is_steady").then(pl.min_horizontal("before", _pressure)).otherwise("before")
    spans = minutes.with_columns(before, since=_minute - (pl.col("before") > 0), until=_minute)
    return (
        into_stories(spans, (*SUBJECT, "is_steady"), _LULL)
        .group_by("story")
        .agg(
            pl.first(*SUBJECT, "is_steady", "is_doubtful", "usual"),
            pl.min("since"),
            pl.max("until"),
            _pressure.sum(),
            peak=(_pressure + pl.col("before")).max(),
        )
    )


def _contents(traced: Trace, site: Site) -> dict[str, Any]:
    """For a reflected flood, the counts are of the flows as seen, from the target's side."""
    ports, known = traced.ports, site.tuning.known("one_way_ports")
    one_way = (it["src_packets"] for it in ports if it["protocol"] == "udp" and it["port"] in known)
    return {
        **{name: traced.totals[name] for name in _SUMS},
        "src_ip": to_number(traced.sources.addresses[0]),
        "hosts": [*traced.sources.addresses, *traced.targets.addresses],
        "source_count": traced.sources.count,
        "target_count": traced.targets.count,
        "port": _main_port(traced, site.tuning[MIN_PRESSURE]),
        "port_count": traced.port_count,
        "packets": packets_sent(traced),
        "seconds": traced.seconds,
        "is_dns": {row["port"] for row in ports} == {53},
        "one_way_share": sum(one_way) / packets_sent(traced),
    }


def _main_port(traced: Trace, min_flows: float) -> int | None:
    """The port that was flooded, unless the flood was spread over many."""
    flows = [row["flows"] for row in traced.ports] + [0]
    is_most = flows[0] >= max(0.8 * traced.totals["flows"], 100)
    stands_out = flows[0] >= max(min_flows, 10 * flows[1])
    return traced.ports[0]["port"] if is_most or stands_out else None


def _conversations_served(bursts: pl.DataFrame, store: Store) -> pl.Expr:
    """The conversations that the target held during each burst."""
    is_useful = (pl.col("dialogues") > 0) & (pl.col("no_exchange") == 0)
    traces = trace(store, [bursts.filter(~pl.col("unsolicited"))], is_useful)
    served = {story: traced.totals["flows"] for story, traced in traces.items()}
    return pl.col("story").replace_strict(served, default=0, return_dtype=pl.Int64)


def _is_arranged(bursts: pl.DataFrame, site: Site, store: Store) -> pl.Expr:
    """Whether a few UDP flows between two hosts follow a talk on a port that arranges streams."""
    is_stream = (pl.col("protocol") == "udp") & (pl.col("flows") <= _MAX_STREAMS)
    is_stream &= pl.col("hosts").list.len() == 2
    targets, ports = bursts.filter(is_stream)["dst_ip"], site.tuning.known("stream_control_ports")
    if targets.is_empty():
        return pl.lit(False)
    ends = pl.col("src_ip", "dst_ip")
    pairs = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(pl.col("port").is_in(ports), pl.col("dialogues") > 0)
            .filter(pl.any_horizontal(ends.is_in(targets.implode())))
            .select(ends)
            .unique()
        ),
    )
    either_way = pairs.vstack(pairs.select(src_ip="dst_ip", dst_ip="src_ip"))
    return is_stream & pl.struct("src_ip", "dst_ip").is_in(either_way.to_struct().implode())
