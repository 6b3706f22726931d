"""Groups one-way records into connections, and cuts those into rows at the active timeout."""

from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.flow import FLOW, TcpFlag
from tocsin.sources.derived import real_ports

# Idle timeouts and the active timeout, in seconds.
TCP_IDLE = 300
OTHER_IDLE = 60
ACTIVE = 3600

_SECOND = 1_000_000
_MAX_DURATION = 1e9  # Seconds. More would overflow the arithmetic.
_TYPES = {
    **FLOW.schema,
    "opened": pl.Boolean(),
    "running_total": pl.Boolean(),
    "final_total": pl.Boolean(),
    "vantage": pl.UInt64(),
    "serial": pl.UInt64(),
    "since": pl.Int64(),  # When the connection began, if its first rows are gone.
}
_NEEDED = (
    "duration", "src_port", "dst_port", "src_packets", "src_bytes", "src_flags", "icmp_type",
    "icmp_code", "sensor", "opened", "running_total", "final_total", "vantage", "serial", "since",
)  # fmt: skip
_ICMP_REQUEST_OF = {
    "icmp": {0: 8, 9: 10, 14: 13, 16: 15, 18: 17},
    "icmp6": {129: 128, 131: 130, 134: 133, 136: 135, 140: 139, 145: 144},
}

Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]


def with_connection_key(records: pl.DataFrame) -> pl.DataFrame:
    """Add a `key` that both directions share, and `forward`, which tells them apart."""
    records = records.select(
        pl.col(name).cast(dtype) if name in records.columns else pl.lit(None, dtype).alias(name)
        for name, dtype in _TYPES.items()
        if name in records.columns or name in _NEEDED
    )
    is_icmp = pl.col("protocol").is_in(list(_ICMP_REQUEST_OF))
    records = records.with_columns(
        real_ports(),
        pl.when(is_icmp).then(pl.col("icmp_type", "icmp_code")),
        pl.when(pl.col("protocol") == "tcp").then("src_flags"),
        pl.col("duration").fill_nan(None).clip(0, _MAX_DURATION),
    )
    sender, receiver = (
        pl.col(f"{side}_ip").hash(1) ^ pl.col(f"{side}_port").hash(2) for side in ("src", "dst")
    )
    dialogue = pl.col("protocol").to_physical().cast(pl.UInt64) * 1024 + _icmp_pair_id()
    return (
        records.lazy()
        .with_columns(sender=sender, receiver=receiver)
        .with_columns(
            key=(pl.min_horizontal("sender", "receiver").hash(3) ^ dialogue).hash(4)
            ^ pl.max_horizontal("sender", "receiver"),
            forward=pl.col("sender") <= pl.col("receiver"),
        )
        .drop("sender", "receiver")
        .collect()
    )


def _icmp_pair_id() -> pl.Expr:
    """A request and its reply share a number. An error message has one of its own."""
    dialogue = pl.col("icmp_type").cast(pl.UInt64).fill_null(256)
    for protocol, requests in _ICMP_REQUEST_OF.items():
        request = pl.col("icmp_type").replace(requests)
        is_known = (pl.col("protocol") == protocol) & pl.col("icmp_type").is_not_null()
        dialogue = pl.when(is_known).then(request).otherwise(dialogue)
    return dialogue


def is_icmp_reply() -> pl.Expr:
    return pl.any_horizontal(
        (pl.col("protocol") == protocol) & pl.col("icmp_type").is_in(list(requests))
        for protocol, requests in _ICMP_REQUEST_OF.items()
    ).fill_null(False)


class Connections:
    """Deduplicated records, sorted by connection and time, with their fields as arrays."""

    def __init__(self, records: pl.DataFrame) -> None:
        self.records = _in_order(records)
        self.start = self.records["start"].to_physical().to_numpy()
        self.end = self.start + np.rint(self.column("duration") * _SECOND).astype(np.int64)
        self.forward = self.records["forward"].to_numpy()
        self.flags = self.column("src_flags")
        # A record for a direction that stayed silent is no reply.
        self.spoke = self.records["src_packets"].ne_missing(0).to_numpy()
        self.observer = self.records["observer"].to_numpy()
        is_tcp = (self.records["protocol"] == "tcp").to_numpy()
        self._idle = np.where(is_tcp, TCP_IDLE, OTHER_IDLE) * _SECOND

        opens = self._connection_starts()
        self.connection_heads = np.flatnonzero(opens)
        self.connection = np.cumsum(opens) - 1
        since = self.records["since"].fill_null(pl.Series(self.start)).to_numpy()
        self._since = np.minimum.reduceat(since, self.connection_heads)[self.connection]
        self._period = (self.start - self._since) // (ACTIVE * _SECOND)
        cuts = opens | changes(self._period)
        self.row_heads = np.flatnonzero(cuts)
        self.row = np.cumsum(cuts) - 1
        self.row_is_cut = ~np.append(opens[self.row_heads][1:], True)

    def column(self, name: str) -> NDArray[Any]:
        """A numeric column, with 0 for what is unknown."""
        return self.records[name].fill_null(0).to_numpy()

    def finished(self, complete_until: datetime) -> Flags:
        """The rows that later records cannot change. A last row waits for the idle timeout."""
        now = round(complete_until.timestamp() * _SECOND)
        quiet = np.maximum.reduceat(self.end + self._idle, self.row_heads) < now
        following = np.append(self.start[self.row_heads][1:], now)
        return np.where(self.row_is_cut, following < now, quiet)

    def remainder(self, finished: Flags, flows: pl.DataFrame) -> pl.DataFrame:
        """The records of unfinished rows, with the direction and start of finished ones."""
        continues = np.logical_or.reduceat(finished[self.row], self.connection_heads)
        opener = flows.select("src_ip", "src_port")[self.row]
        sent_by_opener = (self.records["src_ip"] == opener["src_ip"]) & self.records[
            "src_port"
        ].eq_missing(opener["src_port"])
        inherits = pl.when(pl.Series(continues[self.connection]))
        return self.records.with_columns(
            opened=inherits.then(sent_by_opener).otherwise("opened"),
            since=inherits.then(pl.Series(self._since)).otherwise("since"),
        ).filter(~finished[self.row])

    def _connection_starts(self) -> Flags:
        """Where a connection starts: at a new key, after the idle timeout, or on port reuse."""
        new_key = changes(self.records["key"].to_numpy())
        silence = self.start - np.roll(_running_maximum(self.end, new_key), 1)
        begins = new_key | (silence > self._idle)
        head = _latest(begins)

        def seen_before(marked: Flags) -> Flags:
            return np.roll(_latest(marked), 1) >= head

        # Only one observer may declare reuse, or another's late clock would look like it.
        leading = self.observer == self.observer[head]
        spoke_before = np.where(
            self.forward, seen_before(leading & self.forward), seen_before(leading & ~self.forward)
        )
        closed = seen_before((self.flags & (TcpFlag.FIN | TcpFlag.RST)) != 0)
        previous = np.roll(self.flags, 1)
        repeats_answer = (previous == TcpFlag.SYN | TcpFlag.ACK) & ~changes(self.forward)
        in_handshake = (previous == TcpFlag.SYN) | repeats_answer
        has_syn = (self.flags & TcpFlag.SYN) != 0
        reuses = has_syn & leading & spoke_before & closed & ~in_handshake & (silence > 0)
        return np.asarray(begins | reuses)


def _in_order(records: pl.DataFrame) -> pl.DataFrame:
    """Sort by key and time, with ties broken by content, and drop records that were given twice."""
    content = pl.col(
        "duration", "src_packets", "src_bytes", "src_flags", "forward", "observer", "serial",
        "final_total",
    )  # fmt: skip
    lacks_syn = (pl.col("src_flags") & int(TcpFlag.SYN)).eq_missing(0).cast(pl.UInt64)
    records = records.rechunk().with_columns(
        observer=pl.col("sensor").cast(pl.String).hash() ^ pl.col("vantage").hash(1)
    )
    tie = records.select(content).hash_rows() // 2 + records.select(lacks_syn).to_series() * (
        1 << 63
    )
    # NumPy sorts one column far faster, and Polars is quick to finish what is nearly in order.
    order = records.select("key", "start", tie=tie).with_row_index()
    order = order[np.argsort(order["key"].to_numpy())]
    order = order[order.select(pl.arg_sort_by("key", "start", "tie")).to_series()]
    identity = pl.col("key", "start", "tie")
    records = records[
        order.filter(pl.any_horizontal(identity.ne_missing(identity.shift())))["index"]
    ]
    return _without_subtotals(records)


def _without_subtotals(records: pl.DataFrame) -> pl.DataFrame:
    """Drop the records whose counts are included in another record with the same start."""
    session, size = ("key", "start", "forward", "observer"), pl.col("src_bytes").fill_null(0)
    if records["running_total"].any():
        is_largest = size.rank("ordinal", descending=True).over(session) == 1
        records = records.filter(is_largest | pl.col("running_total").ne_missing(True))
    if records["final_total"].any():
        claimed = pl.when("final_total").then(size)
        # One that is smaller than the others together holds only the last stretch.
        has_total = (2 * claimed.max() >= size.sum()).over(session).fill_null(False)
        is_total = claimed.rank("ordinal", descending=True).over(session).eq_missing(1)
        records = records.filter(is_total | ~has_total)
    return records


def changes(values: NDArray[Any]) -> Flags:
    """Whether each value differs from the one before. The first does."""
    return np.append(True, values[1:] != values[:-1])


def _latest(marked: Flags) -> Numbers:
    """The position of the last mark so far, or -1."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))


def _running_maximum(values: Numbers, restarts: Flags) -> Numbers:
    # Complex numbers compare by their real part first, so a new group beats all before it.
    return np.maximum.accumulate(np.cumsum(restarts) + 1j * values).imag.astype(np.int64)
