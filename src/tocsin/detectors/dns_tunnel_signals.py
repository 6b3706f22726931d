"""The signals of a DNS tunnel, for one client, domain and day."""

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_NAMES = Option("dns_tunnel.min_names", 10, "Different names under one domain in a day.")
MIN_DATA = Option(
    "dns_tunnel.min_data",
    800,
    "Encoded-looking characters in a domain's names, beyond an ordinary length.",
)
MIN_ROOMY = Option(
    "dns_tunnel.min_roomy", 40, "Names of types such as TXT and NULL that count without such data."
)
MIN_BULK = Option(
    "dns_tunnel.min_bulk", 15_000, "Encoded characters that are `medium` by themselves."
)
MIN_HIGH_DATA = Option(
    "dns_tunnel.min_high_data", 75_000, "Encoded characters that make it `high`."
)
MAX_REPEATS = Option(
    "dns_tunnel.max_repeats", 8, "A name asked for more often is taken to carry nothing new."
)

_names, _data, _roomy = pl.col("names"), pl.col("data"), pl.col("roomy")
_share = _names / pl.col("all_names")
# Names sent straight to the attacker's server can end in anybody's domain.
_reaches_owner = 1 - pl.col("is_direct") * ramp(_share, 0.7, 0.9)


def multiple(tuning: Tuning) -> pl.Expr:
    by_data = pl.min_horizontal(_data / tuning[MIN_DATA], _names / tuning[MIN_NAMES])
    return pl.max_horizontal(by_data, _roomy / tuning[MIN_ROOMY])


def _unlike_a_tracker(name: str, level: pl.Expr, sentence: str) -> Signal:
    """Trackers and content networks put identifiers in names too."""
    return Signal(name, 2, lambda tuning: level * ramp(multiple(tuning), 0.7, 1), sentence)


DNS_TUNNEL = Scorecard(
    "dns_tunnel",
    -10,
    (
        Signal(
            "room_for_data",
            9,
            lambda tuning: reaching(multiple(tuning)),
            "{names:,} new names in a day, with {data:,} characters that look encoded",
        ),
        Signal(
            "bulk",
            7,
            lambda tuning: log_ramp(_data / tuning[MIN_BULK], 0.5, 64),
            "more data than identifiers take",
        ),
        _unlike_a_tracker(
            "main_traffic", ramp(_share, 0.2, 0.4), "they are much of all that the host looks up"
        ),
        _unlike_a_tracker(
            "roomy_types", ramp(_roomy, 5, 15), "{roomy:,} ask for answers with room for data"
        ),
        _unlike_a_tracker(
            "long_names",
            ramp(pl.col("characters") / _names.clip(80), 40, 50),
            "the names are unusually long",
        ),
        Signal(
            "many_hosts",
            -4,
            ramp(pl.col("hosts"), 3, 6),
            "{hosts:,} hosts here use the domain alike, as for a product's look-up service",
        ),
        Signal(
            "servers_names",
            -4,
            ramp(pl.col("called_share"), 0.5, 1),
            "connections then asked for these names, so they are servers'",
        ),
        Signal(
            "vendor",
            -13,
            pl.max_horizontal("is_security", pl.col("is_vendor") * (1 - _roomy / _names))
            * _reaches_owner,
            "only a known vendor's name servers get to see them",
        ),
        Signal(
            "look_up_form",
            -8,
            pl.col("look_ups") / _names,
            "they have the form of block-list, service or directory look-ups",
        ),
        Signal(
            "unlisted_hashes",
            -4,
            ramp(pl.col("unlisted_hashes") / _names, 0.6, 0.9),
            "each is one hash that was not found, as when a filter asks a list",
        ),
        Signal(
            "mail_filter",
            -4,
            ramp(pl.col("listings"), 5, 20) * ramp(pl.col("hashes") / _names, 0.6, 0.9),
            "the host also asks block lists about addresses, as a mail filter does",
        ),
    ),
)
