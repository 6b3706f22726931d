"""What the first bytes of a channel's connections show, whatever their protocol."""

import polars as pl

from tocsin.detectors.channels.key import ChannelIndex, share
from tocsin.features.conversations import FTP_LOGINS, PAYLOADS
from tocsin.features.grouping import Grouping, left_join
from tocsin.features.merging import MAX, MIN, SUM, merge_by_key
from tocsin.features.outcomes import is_tcp
from tocsin.features.summary import Shard
from tocsin.verdict.scorecard import Signal, log_ramp, ramp

_service = pl.col("service")
# Anything may ride in these.
_ROOMY = ("http", "ssl", "socks", "irc", "stratum", "smtp", "ftp", "shell", "mux")


def measure(channels: ChannelIndex, shard: Shard) -> pl.DataFrame:
    rows = channels.rows_of(shard, PAYLOADS)
    groups = Grouping.by(rows, "channel")
    highest = ("service", "entropy", "printable", "timed_bursts", "burst_period")
    traits = rows["service"].is_null().alias("unknown"), rows["server_first"]
    measured = groups.first(rows[["channel"]]).hstack(
        groups.merge(rows, dict.fromkeys(highest, MAX) | {"payloads": SUM})
        + [share(groups, trait, rows["payloads"]) for trait in traits]
    )
    logins = channels.rows_of(shard, FTP_LOGINS)
    logins = logins.with_columns(pl.col("anonymous").fill_null(True))
    return left_join(measured, merge_by_key(logins, ["channel"], {"anonymous": MIN}), ["channel"])


# The start of a connection that was open already shows no protocol.
unknown = ramp(pl.col("unknown"), 0.5, 1) * (is_tcp & pl.col("opened"))
_unknown_outward = unknown * pl.col("outward")

SIGNALS = (
    Signal("unknown_protocol", 2.0, unknown, "it speaks no protocol that is known"),
    Signal(
        "unknown_on_web_port",
        1.0,
        _unknown_outward * pl.col("web_port"),
        "it does so on the web's port",
    ),
    Signal(
        "random_opening",
        0.7,
        unknown * ramp(pl.col("entropy"), 80, 95),
        "its first bytes look encrypted",
    ),
    Signal(
        "text_opening",
        1.0,
        _unknown_outward * ramp(pl.col("printable"), 80, 95),
        "it opens with text of its own making",
    ),
    Signal(
        "server_speaks_first",
        1.0,
        unknown * pl.col("server_first"),
        "the server speaks first, as to a shell or a loader",
    ),
    Signal(
        "inner_timer",
        1.6,
        log_ramp(pl.col("timed_bursts"), 4, 40) * is_tcp * (pl.col("burst_period") >= 1),
        "within one connection, it speaks about every {burst_period} s",
    ),
    Signal("mining", 7.0, _service == "stratum", "it speaks the protocol of mining pools"),
    Signal("irc", 2.5, _service == "irc", "it speaks IRC, as bots do"),
    Signal(
        "ftp_out",
        1.5,
        pl.col("outward") & (pl.col("port") == 21) & (pl.col("dialogues") > 0),
        "it uses an FTP server outside",
    ),
    Signal(
        "ftp_account",
        2.0,
        ~pl.col("anonymous") & pl.col("outward"),
        "it logs in there with an account, and not as to a mirror",
    ),
    Signal(
        "known_protocol",
        -1.5,
        _service.is_not_null() & ~_service.is_in(_ROOMY) & (pl.col("dialogues") > 0),
        "both ends speak {service}",
    ),
)
