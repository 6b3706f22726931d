"""The flood scorecard. "Pressure" is the count of failed or one-way flows at a target."""

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, ramp, reaching
from tocsin.verdict.tuning import Option

MIN_PRESSURE = Option(
    "flood.min_pressure", 500, "Failed or one-way flows at one target in two minutes."
)
MIN_RISE = Option("flood.min_rise", 5, "Times a target's own steady level, where it has one.")
MIN_OUTAGE_PACKETS = Option("flood.min_outage_packets", 1_000_000, "Packets that make it `high`.")
MIN_OUTAGE_RATE = Option("flood.min_outage_rate", 10_000, "Packets a second that make it `high`.")
MANY_SOURCES = 50

_peak, _packets, _flows = pl.col("peak"), pl.col("packets"), pl.col("flows")
_seconds, _sources, _reflected = pl.col("seconds"), pl.col("source_count"), pl.col("unsolicited")
_is_udp = pl.col("protocol") == "udp"
# A UDP scan is slowed by ICMP rate limits, so it never reaches this rate.
_is_too_fast_for_scan = _is_udp & (_packets >= 2_500 * _seconds.clip(2))
_is_port_scan = pl.all_horizontal(
    ~_reflected & ~_is_too_fast_for_scan,
    _sources < MANY_SOURCES,
    pl.col("port").is_null(),
    _packets < 20 * pl.col("port_count"),
    pl.col("src_bytes") < 120 * _packets,
)
_is_dns_traffic = pl.all_horizontal(
    pl.col("is_dns") & (_reflected | pl.col("is_deaf")),
    _sources + pl.col("target_count") <= 4,
    pl.col("dst_bytes") < 600 * _flows,
    pl.col("src_packets") + pl.col("dst_packets") < 4 * _flows,
) * ramp(_flows / _seconds.clip(1), 200, 100)

FLOOD = Scorecard(
    "flood",
    -8,
    (
        Signal(
            "pressure",
            9,
            lambda tuning: reaching(_peak / tuning[MIN_PRESSURE]),
            "the equal of {peak:,} failed connections within two minutes",
        ),
        Signal(
            "torrent",
            8,
            lambda tuning: exceeding(_peak / tuning[MIN_PRESSURE]) * ~pl.col("is_arranged"),
            "far more than failing clients cause",
        ),
        Signal("steady", -5, pl.col("is_steady"), "the target gets about as much all the time"),
        Signal(
            "replies_unseen",
            -5,
            pl.col("is_steady") & pl.col("is_doubtful"),
            "the sensor sees no replies, so any busy service looks flooded",
        ),
        Signal(
            "busy_server",
            -8,
            ramp(pl.col("served") / pl.col("pressure"), 2, 5),
            "the target held {served:,} conversations meanwhile, and some clients always fail",
        ),
        Signal(
            "port_scan",
            -12,
            _is_port_scan,
            "a few small packets to each of many ports are a scan, and are judged as one",
        ),
        Signal(
            "own_look_ups",
            -8,
            _is_dns_traffic,
            "it looks like one side of a host's DNS look-ups",
        ),
        Signal(
            "data_in_pings",
            -11,
            pl.col("could_be_a_leak") & (_packets < 100_000),
            "pings to the outside whose content changes are judged as data leaving",
        ),
        Signal(
            "one_way_service",
            -8,
            ramp(pl.col("one_way_share"), 0.5, 0.9),
            "logs, traps and flow exports are never answered",
        ),
        Signal(
            "arranged_stream",
            -2,
            pl.col("is_arranged"),
            "the two ends also talk a protocol that arranges streams",
        ),
    ),
)
