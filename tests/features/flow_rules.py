"""The rules of the flow kernels as Polars expressions, whose nulls do the three-valued logic."""

import polars as pl

from tocsin.features.contacts import contact_name
from tocsin.features.outcomes import (
    family,
    has_changing_content,
    has_unlike_echoes,
    is_icmp,
    is_tcp,
    is_udp,
    packets,
    spoke,
)
from tocsin.features.summary import minute_of
from tocsin.records.flow import PROTOCOL, TcpFlag, end

_LARGEST_EMPTY_PACKET = 80
_MIN_EXCHANGE = 4
_MIN_PAYLOAD = 10
_RESETS = (int(TcpFlag.RST), int(TcpFlag.RST | TcpFlag.ACK))
_SYN_FIN_PSH = int(TcpFlag.SYN | TcpFlag.FIN | TcpFlag.PSH)
_ACK_RST_PSH = int(TcpFlag.ACK | TcpFlag.RST | TcpFlag.PSH)
_OTHER = pl.lit("other", PROTOCOL)
SIZE_STEPS = 16
_BULKY_SIZE = 14 * SIZE_STEPS
_LINGERING_SECONDS, _LINGERING_BYTES = 20, 4_000
_REFUSAL, _TLS_GREETING, _TLS_PORTS = 1_200, 8_000, (443, 8443)
_LOGIN_SERVICES = ("ssh", "ftp", "telnet", "rdp", "rfb", "pop3", "imap")
_MAX_PROBE_PACKETS = 30
_BITS = pl.Series([1 << bit for bit in range(60)], dtype=pl.UInt64)
_RETRIED, _DOUBTFUL = 1 << 14, 1 << 15


def sent_flag(side: str, flag: TcpFlag) -> pl.Expr:
    return (pl.col(f"{side}_flags") & int(flag)) > 0


is_state_known = spoke("src").is_not_null() | pl.col("state").is_not_null()
is_one_way = (spoke("src") & (pl.col("dst_count") * 1_000 <= pl.col("src_count"))) | ~spoke("src")


def sent_data(side: str) -> pl.Expr:
    count = pl.col(f"{side}_count")
    pushed = sent_flag(side, TcpFlag.PSH) & ~sent_flag(side, TcpFlag.URG)
    large = pl.col(f"{side}_bytes") > _LARGEST_EMPTY_PACKET * count
    has_payload = pl.col(f"{side}_payload") > count.clip(upper_bound=_MIN_PAYLOAD)
    measured = has_payload & (pushed | large | (pl.col("state") == "SF"))
    went_on = pl.min_horizontal("src_count", "dst_count") >= _MIN_EXCHANGE
    return pl.coalesce(measured, pushed | large, went_on) & spoke(side).fill_null(False)


def with_outcomes(flows: pl.DataFrame) -> pl.DataFrame:
    counted = flows.lazy().with_columns(src_count=packets("src"), dst_count=packets("dst"))
    counted = counted.with_columns(
        pl.col("protocol").fill_null(_OTHER), src_data=sent_data("src"), dst_data=sent_data("dst")
    )
    src_data, dst_data = pl.col("src_data"), pl.col("dst_data")
    only_reset = sent_flag("dst", TcpFlag.RST) & ~sent_flag("dst", TcpFlag.SYN | TcpFlag.FIN)
    is_padding = ~sent_flag("src", TcpFlag.ACK) | (only_reset & ~sent_flag("dst", TcpFlag.ACK))
    no_data = ~dst_data & (~src_data | is_padding.fill_null(False))
    empty = is_tcp & no_data & (spoke("src").is_not_null() | pl.col("state").is_in(["S0", "REJ"]))
    refused = empty & ((pl.col("state") == "REJ") | only_reset) & spoke("src").fill_null(True)
    unanswered = pl.coalesce(~spoke("dst"), pl.col("state") == "S0") & (empty | ~is_tcp)
    disowned = pl.col("src_flags").is_in(_RESETS) & sent_flag("dst", TcpFlag.SYN)
    unsolicited = (~spoke("src") | disowned.fill_null(False)) & spoke("dst")
    heard_both = spoke("src") & spoke("dst")
    opened = sent_flag("src", TcpFlag.SYN) | sent_flag("dst", TcpFlag.SYN)
    midstream = (is_tcp & ~pl.coalesce(opened, pl.col("state") != "OTH")).fill_null(False)
    shook_hands = sent_flag("src", TcpFlag.SYN) & sent_flag("src", TcpFlag.ACK)
    half_seen = shook_hands & src_data & ~spoke("dst") & (pl.col("src_count") >= _MIN_EXCHANGE)
    exchanged = (dst_data & (src_data | unsolicited)) | half_seen
    only_acknowledged = (pl.col("src_flags").fill_null(0) & _SYN_FIN_PSH == 0) & (
        pl.col("dst_flags") & _ACK_RST_PSH == int(TcpFlag.ACK)
    )
    outcomes = {
        "failed": refused | unanswered,
        "refused": refused,
        "midstream": midstream,
        "hollow": empty & (~midstream | refused | ~heard_both.fill_null(False)),
        "empty": empty,
        "dialogue": pl.when(is_tcp).then(exchanged).otherwise(heard_both),
        "unsolicited": unsolicited,
        "doubtful": unsolicited & empty & only_acknowledged,
    }
    return counted.with_columns(
        it.fill_null(False).alias(k) for k, it in outcomes.items()
    ).collect()


def as_contacts(flows: pl.DataFrame) -> pl.LazyFrame:
    dialogue, start = pl.col("dialogue"), pl.col("start")
    src_bytes, dst_bytes = (pl.col(name).fill_null(0) for name in ("src_bytes", "dst_bytes"))
    size = ((src_bytes + dst_bytes + 1).log(2) * SIZE_STEPS).cast(pl.Int64) * dialogue
    midstream = pl.col("midstream")
    was_reset = pl.col("unsolicited") & sent_flag("dst", TcpFlag.RST)
    dropped = pl.col("empty") & (~midstream | was_reset)
    no_answer = (
        pl.when(pl.col("dst_port").is_in(_TLS_PORTS)).then(_TLS_GREETING).otherwise(_REFUSAL)
    )
    counts = {
        "failed": pl.col("failed"),
        "refused": pl.col("refused"),
        "empty": pl.col("empty"),
        "dialogues": dialogue,
        "logins": dialogue & pl.col("service").is_in(_LOGIN_SERVICES),
        "unsolicited": pl.col("unsolicited"),
        "midstream": midstream,
        "probes": (pl.col("failed") | dropped) & (pl.col("src_count") <= _MAX_PROBE_PACKETS),
        "no_exchange": pl.col("hollow") | is_icmp | is_one_way,
        "lingering": is_tcp
        & ~(pl.col("failed") | midstream)
        & spoke("dst")
        & (pl.col("duration") >= _LINGERING_SECONDS)
        & (pl.coalesce("dst_payload", dst_bytes - 52 * pl.col("dst_count")) < no_answer)
        & (pl.coalesce("src_payload", src_bytes - 52 * pl.col("src_count")) < _LINGERING_BYTES),
    }
    counts = {name: value.fill_null(False).cast(pl.UInt32) for name, value in counts.items()}
    traits = [*counts.values(), (size > _BULKY_SIZE).cast(pl.UInt32)]
    outcome = pl.sum_horizontal(
        *(it * 2**bit for bit, it in enumerate(traits)),
        (is_tcp & pl.col("failed") & ~midstream & (pl.col("src_count") > 1)) * _RETRIED,
        pl.col("doubtful") * _DOUBTFUL,
    )
    return flows.lazy().select(
        "src_ip",
        "dst_ip",
        "protocol",
        port=pl.coalesce("dst_port", pl.col("icmp_type").cast(pl.UInt16)),
        name=contact_name(),
        minute=minute_of(start),
        flows=pl.lit(1, pl.UInt32),
        first=start,
        last=end,
        seconds=pl.lit(_BITS).gather(start.dt.epoch("s") % 60),
        **counts,
        outcome=outcome.cast(pl.UInt16),
        probe_flags=pl.when("empty").then("src_flags"),
        src_packets="src_count",
        dst_packets="dst_count",
        src_bytes=src_bytes,
        dst_bytes=dst_bytes,
        echo_data=pl.col("echo_data").fill_null(0),
        size_sum=size,
        size_squares=size * size,
    )


_TCP_RETRIES, _MIN_STREAM = 6, 500
_DATAGRAM, _REPLY, _TO_SERVICE, _PING = 0.5, 0.05, 5.0, 12.5
_AMPLIFIER_PORTS = (17, 19, 53, 111, 123, 389, 1900, 3702, 11211)
_BYTES_PER_UNIT, _MAX_PER_REFLECTOR = 300, 25
_QUIC_PORT, _QUIC_ACK_BYTES = 443, (50, 120)
_FASTEST_TUNNEL = 200
_MAX_PER_SAMPLE, _LARGE_REPLY = 10, 400
_KEYS = ("target", "protocol", "unsolicited", "by_silence", "minute")
_unsolicited, _sent, _size = pl.col("unsolicited"), pl.col("sent"), pl.col("size")
_seconds = pl.col("duration").fill_null(0)
_sampled = pl.col("sampling_rate").fill_null(1) > 1
_is_syn = is_tcp & (pl.col("state") == "S0")
_is_odd = is_icmp | _is_syn | (pl.col("is_reply") & (_size > _LARGE_REPLY * _sent))
_presses = pl.all_horizontal(
    pl.col("no_exchange") | pl.col("by_silence"), ~_sampled | _is_odd, pl.col("protocol") != "arp"
).fill_null(False)


def _as_sent(flows: pl.LazyFrame) -> pl.LazyFrame:

    def senders(src: pl.Expr | str, dst: pl.Expr | str) -> pl.Expr:
        return pl.when(_unsolicited).then(dst).otherwise(src)

    port = senders("src_port", "dst_port")
    from_service = _unsolicited | (port < 1024).fill_null(True)
    is_slow = pl.col("src_count") < _FASTEST_TUNNEL * _seconds.clip(1)
    is_tunnel = (has_changing_content & (is_slow | has_unlike_echoes)).fill_null(False)
    no_exchange = pl.col("hollow") | (is_icmp & ~is_tunnel)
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
    from_amplifier = (_unsolicited & port.is_in(_AMPLIFIER_PORTS)) | port.is_null()
    is_amplified = is_udp & from_amplifier & (_size > _LARGE_REPLY * _sent)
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
        .then(pl.min_horizontal(rate * _PING, 2 * _sent))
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
    return _weighed(_as_sent(flows.lazy())).with_columns(pl.col("pressure") * _presses)


def _weighed(flows: pl.LazyFrame) -> pl.LazyFrame:
    weight = pl.col("weight")
    return flows.with_columns(weight=_weight()).with_columns(
        minute=minute_of(pl.col("start")),
        pressure=pl.when(_sampled).then(weight.clip(0, _MAX_PER_SAMPLE)).otherwise(weight),
    )


def coverage(flows):
    talking = is_tcp & (pl.col("packets") > 3) & (pl.col("state") != "S0")
    heard_both = spoke("src") & spoke("dst")
    return flows.group_by(minute=minute_of(pl.col("start"))).agg(
        first=pl.min("start"),
        last=end.max(),
        flows=pl.len(),
        sized=pl.count("src_bytes"),
        with_state=is_state_known.sum(),
        sampled=(pl.col("sampling_rate") > 1).sum(),
        two_way=(talking & heard_both).sum(),
        one_way=(talking & ~heard_both.fill_null(False) & pl.col("src_data")).sum(),
    )
