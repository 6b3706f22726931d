"""What became of a flow, from whatever its source could know."""

import polars as pl

from tocsin.records.batch import Batch
from tocsin.records.flow import PROTOCOL, TcpFlag

_LARGEST_EMPTY_PACKET = 80  # IPv6 and TCP headers with the usual options.
_MIN_EXCHANGE = 4  # Packets each way.
_MIN_PAYLOAD = 10  # Bytes. Less is what sequence numbers make of flags and keep-alives.
_MIN_ECHOES = 20
_RESETS = (int(TcpFlag.RST), int(TcpFlag.RST | TcpFlag.ACK))
_SYN_FIN_PSH = int(TcpFlag.SYN | TcpFlag.FIN | TcpFlag.PSH)
_ACK_RST_PSH = int(TcpFlag.ACK | TcpFlag.RST | TcpFlag.PSH)
_OTHER = pl.lit("other", PROTOCOL)

is_tcp = pl.col("protocol") == "tcp"
is_udp = pl.col("protocol") == "udp"
is_icmp = pl.col("protocol").is_in(["icmp", "icmp6"])
# The protocol, with all the rare ones as "other": a probe or a flood may draw them at random.
family = (
    pl.when(pl.col("protocol").is_in(["tcp", "udp", "sctp", "icmp", "icmp6", "arp"]))
    .then("protocol")
    .otherwise(_OTHER)
)
# Of pings. A true echo is as large as its ping.
has_changing_content = pl.col("echo_data") * 4 > pl.col("src_bytes")
ping_size, echo_size = (pl.col(f"{it}_bytes") / pl.col(f"{it}_packets") for it in ("src", "dst"))
has_unlike_echoes = (pl.col("dst_packets") >= _MIN_ECHOES) & (
    (ping_size - echo_size).abs() > 0.1 * ping_size
)


def sent_flag(side: str, flag: TcpFlag) -> pl.Expr:
    return (pl.col(f"{side}_flags") & int(flag)) > 0


def spoke(side: str) -> pl.Expr:
    """Whether `src` or `dst` sent anything. Null where the source cannot tell."""
    return pl.coalesce(f"{side}_packets", f"{side}_bytes") > 0


def packets(side: str) -> pl.Expr:
    """A side's packets. Where only the total is known, all or half; with no count, at least one."""
    other = "dst" if side == "src" else "src"
    share = pl.when(~spoke(side)).then(0).when(spoke(other)).then((pl.col("packets") + 1) // 2)
    return pl.coalesce(f"{side}_packets", share.otherwise(pl.col("packets")), spoke(side), 0)


# A table may say no more than who called whom, and then no flow is known to have failed.
is_state_known = spoke("src").is_not_null() | pl.col("state").is_not_null()
# Next to nothing came back, or only replies were seen.
is_one_way = (spoke("src") & (pl.col("dst_count") * 1_000 <= pl.col("src_count"))) | ~spoke("src")


def sent_data(side: str) -> pl.Expr:
    """Whether a side of a TCP flow sent more than headers."""
    count = pl.col(f"{side}_count")
    pushed = sent_flag(side, TcpFlag.PSH) & ~sent_flag(side, TcpFlag.URG)  # Not an Xmas probe.
    large = pl.col(f"{side}_bytes") > _LARGEST_EMPTY_PACKET * count
    # Zeek derives payload from sequence numbers, so reports some where packets had none.
    has_payload = pl.col(f"{side}_payload") > count.clip(upper_bound=_MIN_PAYLOAD)
    measured = has_payload & (pushed | large | (pl.col("state") == "SF"))
    # Without flags, short messages show only in more packets than opening and closing take.
    went_on = pl.min_horizontal("src_count", "dst_count") >= _MIN_EXCHANGE
    return pl.coalesce(measured, pushed | large, went_on) & spoke(side).fill_null(False)


def outcomes_of(batch: Batch) -> pl.DataFrame:
    """A batch's flows `with_outcomes`."""
    return batch.derived(_outcomes_of)


def _outcomes_of(batch: Batch) -> pl.DataFrame:
    return with_outcomes(batch.flows)


def with_outcomes(flows: pl.DataFrame) -> pl.DataFrame:
    """Add each side's count of `packets`, and a column of truth values for each outcome."""
    counted = flows.lazy().with_columns(src_count=packets("src"), dst_count=packets("dst"))
    counted = counted.with_columns(
        pl.col("protocol").fill_null(_OTHER), src_data=sent_data("src"), dst_data=sent_data("dst")
    )
    src_data, dst_data = pl.col("src_data"), pl.col("dst_data")
    only_reset = sent_flag("dst", TcpFlag.RST) & ~sent_flag("dst", TcpFlag.SYN | TcpFlag.FIN)
    # Data on a SYN, or on a segment that drew a bare reset, was never part of a connection.
    is_padding = ~sent_flag("src", TcpFlag.ACK) | (only_reset & ~sent_flag("dst", TcpFlag.ACK))
    no_data = ~dst_data & (~src_data | is_padding.fill_null(False))
    empty = is_tcp & no_data & (spoke("src").is_not_null() | pl.col("state").is_in(["S0", "REJ"]))
    refused = empty & ((pl.col("state") == "REJ") | only_reset) & spoke("src").fill_null(True)
    unanswered = pl.coalesce(~spoke("dst"), pl.col("state") == "S0") & (empty | ~is_tcp)
    # The target of a reflected flood resets the SYN-ACKs that it never asked for.
    disowned = pl.col("src_flags").is_in(_RESETS) & sent_flag("dst", TcpFlag.SYN)
    unsolicited = (~spoke("src") | disowned.fill_null(False)) & spoke("dst")
    heard_both = spoke("src") & spoke("dst")
    opened = sent_flag("src", TcpFlag.SYN) | sent_flag("dst", TcpFlag.SYN)
    midstream = (is_tcp & ~pl.coalesce(opened, pl.col("state") != "OTH")).fill_null(False)
    # A client that completed the handshake was answered, even if the sensor does not see that way.
    shook_hands = sent_flag("src", TcpFlag.SYN) & sent_flag("src", TcpFlag.ACK)
    half_seen = shook_hands & src_data & ~spoke("dst") & (pl.col("src_count") >= _MIN_EXCHANGE)
    exchanged = (dst_data & (src_data | unsolicited)) | half_seen
    only_acknowledged = (pl.col("src_flags").fill_null(0) & _SYN_FIN_PSH == 0) & (
        pl.col("dst_flags") & _ACK_RST_PSH == int(TcpFlag.ACK)
    )
    outcomes = {
        "failed": refused | unanswered,  # It was refused, or nothing came back.
        "refused": refused,
        "midstream": midstream,  # TCP whose handshake was not seen.
        # Empty, and not the keep-alives or the closing of an older connection.
        "hollow": empty & (~midstream | refused | ~heard_both.fill_null(False)),
        "empty": empty,  # TCP that delivered no data.
        "dialogue": pl.when(is_tcp).then(exchanged).otherwise(heard_both),
        "unsolicited": unsolicited,  # Only replies were seen.
        "doubtful": unsolicited & empty & only_acknowledged,  # See `direction_correction`.
    }
    return counted.with_columns(
        it.fill_null(False).alias(k) for k, it in outcomes.items()
    ).collect()
