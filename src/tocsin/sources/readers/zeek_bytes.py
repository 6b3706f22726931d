"""Zeek counts a TCP connection's bytes twice: from IP headers, and from sequence numbers.

Either count can be wrong. With segmentation offload an IP header gives a length of 0, and a reset
can carry any sequence number. The expressions read each side's `payload`, `bytes`, `packets` and
`flags`, with `missed_bytes` and the size of a packet's `headers`.
"""

import polars as pl

from tocsin.records.flow import TcpFlag

DISAGREEMENT = (
    "In some connections Zeek's two counts of bytes disagree: its sequence numbers show far more "
    "than its IP headers, as with offload or lost packets. Where the packets were seen, the larger "
    "count is used. Where they were missed, volumes are too low."
)
_MAX_PACKET_BYTES = 1 << 16
_MIN_DISAGREEMENT = 100_000  # Bytes, in one connection.


def ip_bytes(side: str) -> pl.Expr:
    """The headers' count, unless the data that Zeek saw in those packets cannot fit into it."""
    counted, packets = pl.col(f"{side}_bytes"), pl.col(f"{side}_packets")
    seen = _stated_payload(side) - pl.col("missed_bytes").fill_null(0)
    is_short = _sent_data(side) & (seen > counted) & (seen <= packets * _MAX_PACKET_BYTES)
    return (
        pl.when(is_short)
        .then(seen + packets * pl.col("headers"))
        .otherwise(counted)
        .cast(pl.Int64)
        .alias(f"{side}_bytes")
    )


def disagrees(side: str) -> pl.Expr:
    return _sent_data(side) & (
        _stated_payload(side) > 2 * pl.col(f"{side}_bytes") + _MIN_DISAGREEMENT
    )


def _stated_payload(side: str) -> pl.Expr:
    return pl.col(f"{side}_payload").clip(0, 1 << 48).cast(pl.Int64, strict=False)


def _sent_data(side: str) -> pl.Expr:
    """After a handshake, so that the first sequence number is known."""
    wanted = int(TcpFlag.SYN | TcpFlag.PSH)
    return (pl.col(f"{side}_flags") & wanted) == wanted
