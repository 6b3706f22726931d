"""What a channel's TLS hellos and certificates show."""

import polars as pl

from tocsin.detectors.channels.key import ChannelIndex, share
from tocsin.features.conversations import HANDSHAKES
from tocsin.features.grouping import Grouping, of_each_value
from tocsin.features.merging import MAX, SUM
from tocsin.features.summary import Shard
from tocsin.verdict.scorecard import Signal, ramp, requiring
from tocsin.verdict.tuning import Tuning

_subject, _ja4 = pl.col("subject"), pl.col("ja4")
_is_self_signed = pl.col("self_signed")


def measure(channels: ChannelIndex, shard: Shard, tuning: Tuning) -> pl.DataFrame:
    # JA4 begins with the transport, version, SNI, two counts, and the ALPN or else "00".
    no_alpn = pl.coalesce(_ja4.str.slice(8, 2) == "00", pl.col("alpn") == "")
    traits = {
        "placeholder": _subject.str.contains("^$|=,|=$")
        | (_subject.str.to_lowercase() + ",").str.contains_any(tuning.known("placeholder_words")),
        "wrong_name": ~pl.col("covers_name"),
        "from_authority": ~_is_self_signed & pl.col("covers_name").fill_null(True),
        "names_company": ~_is_self_signed & _subject.str.contains(r"(^|,) ?O="),
    }
    rows = channels.rows_of(shard, HANDSHAKES)
    rows = of_each_value(rows, ["subject", "self_signed", "covers_name"], **traits)
    rows = rows.with_columns(pl.col("self_signed", *traits).fill_null(False), no_alpn=no_alpn)
    groups = Grouping.by(rows, "channel")
    highest = ("self_signed", *traits, "subject", "ja4", "age_days")
    merged = groups.merge(rows, {"handshakes": SUM} | dict.fromkeys(highest, MAX))
    shares = share(groups, rows["no_alpn"], rows["handshakes"])
    return groups.first(rows[["channel"]]).hstack([*merged, shares])


_is_tls = pl.col("handshakes") > 0

SIGNALS = requiring(
    "handshakes",
    Signal("no_sni", 1.5, _is_tls & pl.col("name").is_null(), "its TLS hello names no server"),
    Signal("no_alpn", 1.0, pl.col("no_alpn"), "its TLS hello is not a browser's or an app's"),
    Signal("self_signed", 1.4, _is_self_signed, 'the certificate is self-signed: "{subject}"'),
    Signal(
        "no_owner",
        2.0,
        _is_self_signed & ~_subject.str.contains("(^|,) ?O=[^,]"),
        "the certificate names no organisation",
    ),
    Signal("placeholder", 2.0, pl.col("placeholder"), "the certificate's fields are placeholders"),
    Signal(
        "private_tls",
        1.0,
        (_is_self_signed & pl.col("web_port")) * pl.col("no_alpn"),
        "on the web's port, neither end is what the web has",
    ),
    Signal("wrong_name", 0.7, pl.col("wrong_name"), "the certificate is for another name"),
    Signal(
        "new_certificate",
        1.2,
        ramp(pl.col("age_days"), 30, 5) * ~pl.col("names_company"),
        "the certificate was {age_days} days old",
    ),
    Signal(
        "company_certificate",
        -1.0,
        pl.col("names_company") & pl.col("from_authority"),
        "another party issued the certificate to a company",
    ),
)
