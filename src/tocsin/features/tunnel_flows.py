"""The summary of connections whose first bytes or sizes have the shape of a tunnel."""

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.outcomes import classified
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.records.flow import TcpFlag, end

_OPEN_PORTS = (53, 80, 443)  # Firewalls let these out.
_REMOTE_ACCESS = ("ssh", "rdp", "smb", "socks", "rfb", "telnet")
# Zeek also names what the proxy carried, in either order.
_SOCKS = (
    "socks",
    *(form.format(it) for it in ("http", "ssl", "ssh") for form in ("socks,{}", "{},socks")),
)
_MAX_TYPED, _MAX_MEAN_SEGMENT, _MIN_BURSTS = 200, 600, 3

_col = pl.col
_port, _sent, _received = _col("dst_port"), _col("src_payload"), _col("dst_payload")
_first, _second = _col("payload_1"), _col("payload_2")
# What the content showed. A log gives nothing else.
_service = pl.when(_col("service_seen").fill_null(True)).then(_col("service").cast(pl.String))
_is_opened = (_col("src_flags") & int(TcpFlag.SYN)) > 0
_is_unknown = _col("service_seen").eq(False) & _is_opened
_is_text = (_col("src_printable") >= 0.9) & (_col("dst_printable") >= 0.95)
# The caller serves: it sends more than it gets, a little at a time, at a person's uneven pace.
_is_reversed = (
    (_sent >= 2 * _received)
    & (_sent < _MAX_MEAN_SEGMENT * _col("src_packets"))
    & (_col("bursts") >= _MIN_BURSTS)
    & (_col("burst_jitter") > 0.3)
)
_is_typed = _received < _MAX_TYPED * _col("bursts")

SHAPES = {
    "shell": _service == "shell",
    "mux": _service == "mux",
    "socks": _service.is_in(_SOCKS),
    # The called side offers its ways to log in, the caller picks one, and a request follows.
    "reverse_socks": _is_unknown
    & pl.any_horizontal(
        _col(f"payload_{n}").is_in([-3, -4])
        & (_col(f"payload_{n + 1}") == 2)
        & _col(f"payload_{n + 2}").is_between(-262, -10)
        & (_col(f"payload_{n + 3}") == 10)
        for n in (1, 2, 3)
    ),
    # A shell with no terminal has no prompt: it waits for a command, or writes in pieces.
    "typed": _is_unknown
    & _is_text
    & _is_reversed
    & _is_typed
    & (_first.is_between(-_MAX_TYPED, -2) | (_second > 0)),
    "reversed": _is_unknown & _is_reversed,
    "prefixed_tls": (_service == "ssl") & _first.is_between(1, 4) & (_second >= 100),
    "misplaced": _service.is_in(_REMOTE_ACCESS) & _port.is_in(_OPEN_PORTS),
    "not_dns": (_port == 53) & (_service.is_in(["http", "ssl", *_REMOTE_ACCESS]) | _is_unknown),
}


_may_be_tunnel = (
    _col("service_seen").eq(False)
    | _col("service").is_in(["shell", "mux", *_SOCKS])
    | _first.is_between(1, 4)
    | (_port == 53)
    | _col("service").is_in(_REMOTE_ACCESS) & _port.is_in(_OPEN_PORTS)
) & (_col("protocol") == "tcp")


def _candidates(batch: Batch) -> pl.DataFrame:
    """Nearly every flow ends here."""
    arrays = classified(batch).arrays
    has_exchange = (arrays.src.payload > 0) & (arrays.dst.payload > 0)
    if not has_exchange.any():
        return batch.flows.clear()
    may_be = batch.flows.select(_may_be_tunnel).to_series() & pl.Series(has_exchange)
    return batch.flows.filter(may_be) if may_be.any() else batch.flows.clear()


def _has_candidates(batch: Batch) -> bool:
    return batch.derived(_candidates).height > 0


def _rows(batch: Batch) -> pl.LazyFrame:
    flows = batch.derived(_candidates).lazy()
    return flows.select(
        "src_ip",
        "dst_ip",
        port=_port,
        minute=minute_of(_col("start")),
        service=_service,
        **{name: shape.fill_null(False) for name, shape in SHAPES.items()},
        flows=pl.lit(1, pl.Int64),
        first="start",
        last=end,
        seconds=_col("duration").cast(pl.Int64),
        sent=_sent,
        received=_received,
    ).filter(pl.any_horizontal(*SHAPES))


TUNNEL_FLOWS = Summary(
    "tunnel_flows",
    _rows,
    keys=("src_ip", "dst_ip", "port", "minute", "service", *SHAPES),
    values={
        **dict.fromkeys(("flows", "sent", "received"), SUM),
        "first": MIN,
        "last": MAX,
        "seconds": MAX,
    },
    shard_by="src_ip",
    applies=_has_candidates,
)
