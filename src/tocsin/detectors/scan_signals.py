"""The signals of a scan. A miss is a port or host that a source tried and never talked to."""

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal, exceeding, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_HOSTS = Option("scan.min_hosts", 20, "Hosts missed on one port, less those reached.")
MIN_POPULAR_HOSTS = Option(
    "scan.min_popular_hosts", 100, "Hosts missed on one of the `popular_ports`."
)
MIN_NEIGHBOURS = Option("scan.min_neighbours", 20, "Hosts missed in one /24 or /64.")
MIN_ARP_NEIGHBOURS = Option("scan.min_arp_neighbours", 40, "Hosts missed by ARP in one /24.")
MIN_SERVICE_PORTS = Option("scan.min_service_ports", 15, "Service ports missed on one host.")
MIN_PORTS = Option("scan.min_ports", 150, "Ports missed on one host, less those reached.")
MIN_QUICK_PORTS = Option(
    "scan.min_quick_ports", 50, "TCP ports missed on one host within two minutes."
)
MIN_SCATTERED = Option(
    "scan.min_scattered", 40, "TCP ports missed in ten minutes at home, three or more on each host."
)
MIN_AIMED_PORTS = Option(
    "scan.min_aimed_ports", 500, "Ports that an outsider tries on one host within an hour."
)

_missed, _port, _protocol = pl.col("missed"), pl.col("port"), pl.col("protocol")
_is_sweep, _inbound, _seconds = pl.col("dst_ip").is_null(), pl.col("inbound"), pl.col("seconds")
# If four in five of a scanner's first contacts miss and one in five of a client's, each miss
# multiplies the odds of a scanner by 4 and each success divides them (threshold random walk).
_excess = _missed.cast(pl.Int64) - pl.col("reached")
_stray_share = pl.col("strays") / _missed
_minutes = pl.col("until") - pl.col("since")


def _dense(tuning: Tuning) -> pl.Expr:
    """Misses among neighbours, or on services' ports, count whatever else succeeded."""
    by_arp = pl.when(_protocol == "arp").then(tuning[MIN_ARP_NEIGHBOURS])
    neighbours = pl.col("neighbours") / by_arp.otherwise(tuning[MIN_NEIGHBOURS])
    return pl.coalesce(neighbours, pl.col("services") / tuning[MIN_SERVICE_PORTS])


def multiple(tuning: Tuning) -> pl.Expr:
    """How many times a row's misses meet the minimum that suits them best."""
    is_popular = _port.is_in(tuning.known("popular_ports"))
    is_quick = (_protocol == "tcp") & (_stray_share < 0.9) & (_minutes <= 1)
    minimum = (
        pl.when(_is_sweep & is_popular)
        .then(tuning[MIN_POPULAR_HOSTS])
        .when(_is_sweep & (_protocol != "arp"))
        .then(tuning[MIN_HOSTS])
        .when(~_is_sweep)
        .then(pl.when(is_quick).then(tuning[MIN_QUICK_PORTS]).otherwise(tuning[MIN_PORTS]))
    )
    scattered = pl.col("scattered") / tuning[MIN_SCATTERED]
    return pl.max_horizontal(_excess / minimum, _dense(tuning), scattered)


def _unless_dense(level: pl.Expr, tuning: Tuning) -> pl.Expr:
    return level * (1 - ramp(_dense(tuning), 0.75, 1))


_seeks_peers = pl.col("shares_files") & pl.when(_is_sweep).then(
    ~((_protocol == "tcp") & pl.col("is_service") & (_port != 443))
).otherwise(_protocol == "udp")

SCAN = Scorecard(
    "scan",
    -8,
    (
        Signal(
            "many_hosts",
            9,
            lambda tuning: reaching(multiple(tuning)) * _is_sweep,
            "missed {missed:,} of the {tried:,} hosts that it tried on one port",
        ),
        Signal(
            "many_ports",
            9,
            lambda tuning: reaching(multiple(tuning)) * ~_is_sweep,
            "missed {missed:,} of the {tried:,} ports that it tried on one host",
        ),
        Signal(
            "very_many",
            8,
            lambda tuning: exceeding(multiple(tuning)) * ~_inbound,
            "far more misses than a client or a monitor has",
        ),
        Signal(
            "aimed",
            2.5,
            lambda tuning: (
                ramp(_missed / tuning[MIN_AIMED_PORTS], 0.8, 1.3)
                * (_inbound & ~_is_sweep & (_minutes <= 60))
            ),
            "so many ports on one host, so quickly, are more than a passing interest",
        ),
        Signal("from_outside", -2, _inbound, "from outside, and the Internet probes every address"),
        Signal(
            "monitor",
            -2,
            ~_inbound
            & pl.any_horizontal(
                (pl.col("rounds") >= 4) & (_seconds >= 20),
                pl.col("open_share") >= 0.8,
                ((_protocol == "icmp") | (_port == 161)) & (_seconds >= 60),
            ),
            "like a monitor, it goes round and round, knows the open ports, or polls at leisure",
        ),
        Signal(
            "router",
            -3,
            (_protocol == "arp") & pl.col("is_gateway"),
            "it has a router's address, and a router asks for every address that others try",
        ),
        Signal(
            "file_sharer",
            -8,
            lambda tuning: _unless_dense(_seeks_peers, tuning),
            "it shares files, and most such peers are gone",
        ),
        Signal(
            "broken_ipv6",
            -6,
            lambda tuning: _unless_dense(
                pl.col("is_ipv6") & _port.is_in([53, 80, 123, 443]), tuning
            ),
            "a host whose IPv6 is broken misses every server",
        ),
        Signal(
            "late_answers",
            -7,
            lambda tuning: _unless_dense(
                ramp(_stray_share, 0.8, 0.9) * (_protocol == "udp"), tuning
            ),
            "these are a client's own ports, at which late answers arrive",
        ),
        Signal(
            "expected_misses",
            -7,
            pl.col("expected") / _missed,
            "traceroute and searches for update peers miss by design",
        ),
        Signal(
            "relay",
            -8,
            pl.col("is_relay") * ramp(pl.col("reached") / _missed, 0.05, 0.1),
            "it is a resolver or mail relay, which calls whatever servers its clients name",
        ),
    ),
)
