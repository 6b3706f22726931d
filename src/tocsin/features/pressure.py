"""The unanswered or empty traffic that each target receives in each minute.

Pressure counts flows that lead to no conversation. A flow that goes on counts as more than one,
by its rate, since one record may stand for an hour.
"""

import polars as pl

from tocsin.features.merging import SUM
from tocsin.features.outcomes import (
    family,
    has_changing_content,
    has_unlike_echoes,
    is_icmp,
    is_one_way,
    is_tcp,
    is_udp,
    outcomes_of,
    sent_flag,
)
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.records.flow import TcpFlag

_TCP_RETRIES, _MIN_STREAM = 6, 500  # Packets.
# What one packet a second weighs. Media streams are fast and one-way; pings never are, nor are
# datagrams to a service's port.
_DATAGRAM, _REPLY, _TO_SERVICE, _PING = 0.5, 0.05, 5.0, 12.5
# Large replies from these count one by one. Others weigh by size, but it takes many reflectors.
_AMPLIFIER_PORTS = (17, 19, 53, 111, 123, 389, 1900, 3702, 11211)
_BYTES_PER_UNIT, _MAX_PER_REFLECTOR = 300, 25
_QUIC_PORT, _QUIC_ACK_BYTES = 443, (50, 120)
_FASTEST_TUNNEL = 200  # Pings a second, unless their echoes carry something else.
_MAX_PER_SAMPLE, _LARGE_REPLY = 10, 400

# `by_silence` marks flows that count only because no reply was seen.
_KEYS = ("target", "protocol", "unsolicited", "by_silence", "minute")
_unsolicited, _sent, _size = pl.col("unsolicited"), pl.col("sent"), pl.col("size")
_seconds = pl.col("duration").fill_null(0)
# In a sample every packet looks unanswered, so only those that are odd in themselves count.
_sampled = pl.col("sampling_rate").fill_null(1) > 1
_is_syn = is_tcp & (pl.col("state") == "S0")
_is_odd = is_icmp | _is_syn | (pl.col("is_reply") & (_size > _LARGE_REPLY * _sent))
_presses = pl.all_horizontal(
    pl.col("no_exchange") | pl.col("by_silence"), ~_sampled | _is_odd, pl.col("protocol") != "arp"
).fill_null(False)


def _as_sent(flows: pl.LazyFrame) -> pl.LazyFrame:
    """Flows from the side that sent, which is the called side where only replies were seen."""

    def senders(src: pl.Expr | str, dst: pl.Expr | str) -> pl.Expr:
        return pl.when(_unsolicited).then(dst).otherwise(src)

    port = senders("src_port", "dst_port")
    from_service = _unsolicited | (port < 1024).fill_null(True)  # Without a port, it is a fragment.
    is_slow = pl.col("src_count") < _FASTEST_TUNNEL * _seconds.clip(1)
    is_tunnel = (has_changing_content & (is_slow | has_unlike_echoes)).fill_null(False)
    no_exchange = pl.col("hollow") | (is_icmp & ~is_tunnel)
    # After a handshake, silence is the sensor's: it does not see the other direction.
    was_answered = _unsolicited | (sent_flag("src", TcpFlag.SYN) & sent_flag("src", TcpFlag.ACK))
    excused = no_exchange | pl.col("empty") | is_tunnel | (is_tcp & was_answered).fill_null(False)
    return flows.with_columns(
        protocol=family,
        target=senders("dst_ip", "src_ip"),
        sent=senders("src_count", "dst_count"),
        size=senders("src_bytes", "dst_bytes"),
        is_reply=is_udp & from_service & port.ne_missing(_QUIC_PORT),
        no_exchange=no_exchange,
        by_silence=is_one_way & ~excused,
    )


def _weight() -> pl.Expr:
    rate, minutes = _sent / _seconds.clip(1), (_seconds / 60).clip(1)
    amplified = (_size / _BYTES_PER_UNIT).clip(0, _MAX_PER_REFLECTOR)
    port = pl.col("dst_port")
    is_aimed_at_service = is_udp & (port < 1024) & (port != _QUIC_PORT)
    # Fragments show no port.
    from_amplifier = (_unsolicited & port.is_in(_AMPLIFIER_PORTS)) | port.is_null()
    is_amplified = is_udp & from_amplifier & (_size > _LARGE_REPLY * _sent)
    # One direction of a transfer is a long run of segments with ACK set, however fast.
    acks = pl.coalesce(
        sent_flag("src", TcpFlag.ACK) | sent_flag("dst", TcpFlag.ACK), pl.col("state") != "S0", True
    )
    is_quic_acks = (port == _QUIC_PORT) & (_size / _sent).is_between(*_QUIC_ACK_BYTES)
    weight = (
        pl.when(is_tcp & is_one_way & acks)
        .then(1)
        .when("empty")
        .then((_sent - _TCP_RETRIES) / minutes)
        .when(is_icmp & (_sent > 10))
        .then(pl.min_horizontal(rate * _PING, 2 * _sent))  # A traceroute is fast, but short.
        .when(is_amplified)
        .then(pl.max_horizontal(_sent / minutes, amplified))
        .when("is_reply")
        .then(pl.max_horizontal(rate * _REPLY, amplified))
        .when(is_aimed_at_service & (_sent >= _MIN_STREAM))
        .then(rate * _TO_SERVICE)
        .otherwise(rate * pl.when(_unsolicited | is_quic_acks).then(_REPLY).otherwise(_DATAGRAM))
    )
    return weight.cast(pl.Int64).clip(1)


def with_pressure(flows: pl.DataFrame) -> pl.LazyFrame:
    """Add the summary's columns to flows `with_outcomes`. Some have a `pressure` of 0."""
    return _weighed(_as_sent(flows.lazy())).with_columns(pl.col("pressure") * _presses)


def _weighed(flows: pl.LazyFrame) -> pl.LazyFrame:
    weight = pl.col("weight")
    return flows.with_columns(weight=_weight()).with_columns(
        minute=minute_of(pl.col("start")),
        pressure=pl.when(_sampled).then(weight.clip(0, _MAX_PER_SAMPLE)).otherwise(weight),
    )


def _rows(batch: Batch) -> pl.LazyFrame:
    pressing = _as_sent(outcomes_of(batch).lazy()).filter(_presses)
    return _weighed(pressing).select(*_KEYS, "pressure")


PRESSURE = Summary("pressure", _rows, _KEYS, {"pressure": SUM}, shard_by="target")
