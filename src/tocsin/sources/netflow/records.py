"""Turns the fields of an export into the one-way records that stitching takes."""

import polars as pl

from tocsin.records.address import ADDRESS, IPV4_BASE, literal
from tocsin.records.flow import PROTOCOL, TIME
from tocsin.sources.derived import ETHERNET_HEADER
from tocsin.sources.netflow.clocks import LATEST, with_times
from tocsin.sources.netflow.framing import SFLOW
from tocsin.sources.stitching.firewall_events import DELETED, with_events

_MAX_BYTES = 2.0**53
_BOTH_SIDES = ("ip", "port", "packets", "bytes", "flags")
_EGRESS, _INITIATOR, _RESPONDER = 1, 1, 2


def interpret_fields(fields: pl.DataFrame) -> pl.DataFrame:
    """Each record's meaning, with both directions in one row and a `problem` or null."""
    sampled_packet = pl.col("version") == SFLOW
    bytes_, packets = (
        pl.coalesce(unit, f"opener_{unit}", f"total_{unit}", f"out_{unit}")
        for unit in ("bytes", "packets")
    )
    layer2_bytes = pl.coalesce("layer2_bytes", "total_layer2_bytes")
    out_is_reply = pl.col("out_is_reply")
    records = with_times(fields.lazy()).select(
        "origin",
        "position",
        "exporter",
        "first",
        "last",
        "protocol",
        "src_port",
        "event",
        *_icmp(),
        src_ip=_address("src"),
        dst_ip=_address("nat_dst").replace(IPV4_BASE, None).fill_null(_address("dst")),
        dst_port=pl.col("nat_dst_port").replace(0, None).fill_null(pl.col("dst_port")),
        src_packets=pl.when(sampled_packet).then(1).otherwise(packets),
        src_bytes=bytes_.fill_null(_ip_bytes(layer2_bytes, packets)),
        src_flags=pl.col("flags") | pl.col("first_flags").fill_null(0),
        dst_packets=pl.coalesce("reverse_packets", pl.when(out_is_reply).then("out_packets")),
        dst_bytes=pl.coalesce(
            "reverse_bytes",
            pl.when(out_is_reply).then("out_bytes"),
            _ip_bytes(pl.col("reverse_layer2_bytes"), pl.col("reverse_packets")),
        ),
        dst_flags=pl.col("reverse_flags") | pl.col("reverse_first_flags").fill_null(0),
        sampling_rate="rate",
        opened=pl.when(pl.col("opener_bytes").is_not_null())
        .then(True)
        .when(pl.col("biflow_direction").is_between(_INITIATOR, _RESPONDER))
        .then(pl.col("biflow_direction") == _INITIATOR),
        running_total=pl.coalesce("bytes", "layer2_bytes").is_null()
        & pl.coalesce("total_bytes", "total_layer2_bytes").is_not_null(),
        final_total=(pl.col("event") == DELETED) & pl.col("bytes").is_null(),
        vantage=pl.col("domain").hash()
        ^ pl.when(sampled_packet)
        .then("sampler")
        .otherwise(pl.col("direction").eq_missing(_EGRESS))
        .hash(1),
        # Samples of like packets are not one record given twice.
        serial=pl.when(sampled_packet | pl.coalesce("frame", "ip_packet").is_not_null()).then(
            pl.col("serial").hash() ^ pl.col("sequence").hash(1)
        ),
    )
    return with_events(records).with_columns(problem=_problem()).collect()


def _ip_bytes(layer2_bytes: pl.Expr, packets: pl.Expr) -> pl.Expr:
    return (layer2_bytes - packets.fill_null(0) * ETHERNET_HEADER).clip(0)


def _address(side: str) -> pl.Expr:
    """A template may have room for both families, with zeros in the one that is not used."""
    high, low = (
        pl.col(f"{side}_{name}").reinterpret(signed=False).cast(ADDRESS)
        for name in ("ipv6", "ipv6_low")
    )
    ipv6 = high * literal(1 << 64) + low
    ipv4 = (pl.col(f"{side}_ipv4") + IPV4_BASE).cast(ADDRESS)
    if side == "nat_dst":
        return pl.when(ipv6 != 0).then(ipv6).otherwise(ipv4)
    is_ipv6 = pl.any_horizontal(pl.col("src_ipv6", "src_ipv6_low", "dst_ipv6", "dst_ipv6_low") != 0)
    return pl.when(is_ipv6).then(ipv6).otherwise(ipv4)


def _icmp() -> tuple[pl.Expr, pl.Expr]:
    """Where no field holds ICMP's type and code, the destination port does."""
    both = pl.coalesce(pl.col("icmp_type_code").replace(0, None), "dst_port", "icmp_type_code")
    return pl.col("icmp_type").fill_null(both // 256), pl.col("icmp_code").fill_null(both % 256)


def _problem() -> pl.Expr:
    counts = pl.col("src_packets", "src_bytes", "dst_packets", "dst_bytes")
    rate = pl.col("sampling_rate").fill_null(1)
    impossible = pl.any_horizontal(
        ~(counts.cast(pl.Float64) * rate).is_between(0, _MAX_BYTES),
        rate >= 1 << 32,
        ~pl.col("first", "last").is_between(0, LATEST),
        ~pl.col("src_port", "dst_port").is_between(0, 0xFFFF),
        ~pl.col("protocol").is_between(0, 0xFF),
    )
    return (
        pl.when(pl.col("src_ip").is_null() | pl.col("dst_ip").is_null())
        .then(pl.lit("record_without_addresses"))
        .when(impossible)
        .then(pl.lit("impossible_record"))
    )


def one_way(records: pl.DataFrame, sensors: pl.Series) -> pl.DataFrame:
    """Scale the counts, and give each reply a row of its own."""
    rate = pl.col("sampling_rate").fill_null(1)
    other = PROTOCOL.categories.len() - 1
    records = (
        records.lazy()
        .select(
            "src_ip",
            "dst_ip",
            "opened",
            "running_total",
            "final_total",
            "vantage",
            "serial",
            pl.col("src_port", "dst_port").cast(pl.UInt16),
            pl.col("src_flags", "dst_flags", "icmp_type", "icmp_code").cast(
                pl.UInt8, wrap_numerical=True
            ),
            pl.col("src_packets", "src_bytes", "dst_packets", "dst_bytes") * rate,
            pl.col("sampling_rate").cast(pl.UInt32),
            start=pl.col("first").cast(TIME),
            duration=(pl.col("last") - pl.col("first")) / 1e6,
            protocol=pl.lit(PROTOCOL.categories.cast(PROTOCOL)).gather(
                pl.col("protocol").fill_null(other)
            ),
            sensor=sensors,
        )
        .collect()
    )
    replies = records.filter(pl.coalesce("dst_packets", "dst_bytes") > 0).with_columns(
        *(pl.col(f"dst_{name}").alias(f"src_{name}") for name in _BOTH_SIDES),
        dst_ip="src_ip",
        dst_port="src_port",
        opened=~pl.col("opened"),
    )
    return pl.concat([records, replies]).drop("dst_packets", "dst_bytes", "dst_flags")
