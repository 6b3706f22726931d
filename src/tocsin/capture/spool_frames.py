"""Turns what was taken from the shards' spools into Polars frames."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.catalog import SERVICE_NAMES
from tocsin.capture.packets import ICMP, ICMP6, ICMP_TYPES, PORTS, TCP
from tocsin.capture.payloads import queries
from tocsin.capture.payloads.inspection import ECHO_REQUEST, ECHO_REQUEST_6
from tocsin.capture.shard import FIRST_PAYLOADS, FULL_ENTROPY
from tocsin.capture.spans import lines, texts
from tocsin.capture.spools import Finished, SpoolCopy
from tocsin.capture.wire import Bytes
from tocsin.records.address_text import from_words
from tocsin.records.batch import Batch
from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import END_REASON, FLOW, PROTOCOL, STATE, TIME
from tocsin.records.schema import Record

# A column that flows have if some are QUIC, whose names only a parser can read: their connections.
UNNAMED = "unnamed"
_QUIC = SERVICE_NAMES.index("quic")
_ECHO_TYPES = {ICMP: (ECHO_REQUEST, 0), ICMP6: (ECHO_REQUEST_6, 129)}
_AS_THEY_ARE = (
    "duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_payload",
    "dst_payload", "size_min", "size_max", "size_std",
)  # fmt: skip


@dataclass(frozen=True)
class Wanted:
    """What is made of the spools."""

    flows_only: bool = False
    origins: bool = False  # Flows, queries and ARP get an `origin`: the restarts before them.

    def frame(
        self, taken: SpoolCopy, make: Callable[[SpoolCopy], pl.DataFrame], record: Record
    ) -> pl.DataFrame:
        if not taken.height or (self.flows_only and record is not FLOW):
            return _nothing(record, self.origins)
        frame = make(taken)
        if self.origins and record is not HOST_NAME:
            frame.insert_column(frame.width, pl.Series("origin", taken["epoch"]))
        return frame


@cache
def _nothing(record: Record, with_origin: bool) -> pl.DataFrame:
    origin = {"origin": pl.UInt32()} if with_origin and record is not HOST_NAME else {}
    return pl.DataFrame(schema={**record.schema, **origin})


def batch_of(finished: Finished, wanted: Wanted) -> Batch:
    events = {
        DNS: wanted.frame(finished.queries, partial(_queries, finished.answers), DNS),
        ARP: wanted.frame(finished.arp, _arp, ARP),
        HOST_NAME: wanted.frame(finished.host_names, _host_names, HOST_NAME),
    }
    return Batch(wanted.frame(finished.flows, _flows, FLOW), events)


def _address(taken: SpoolCopy, prefix: str = "") -> pl.Series:
    return from_words(taken[prefix + "high"].view(np.uint64), taken[prefix + "low"].view(np.uint64))


def _frame(record: Record, height: int, columns: dict[str, pl.Series | None]) -> pl.DataFrame:
    """Built from whole columns, at a fraction of the fixed cost of `Record.conform`."""
    return pl.DataFrame(
        [
            (_nulls(dtype, height) if column is None else column).alias(name)
            for name, dtype in record.schema.items()
            for column in [columns.get(name)]
        ]
    )


def _nulls(dtype: pl.DataType, height: int) -> pl.Series:
    return _shared_nulls(dtype, 1 << height.bit_length()).slice(0, height)


@cache
def _shared_nulls(dtype: pl.DataType, height: int) -> pl.Series:
    return pl.Series(dtype=dtype).clear(height)


def _where(is_known: NDArray[np.bool_], values: NDArray[Any]) -> pl.Series | None:
    if is_known.all():
        return pl.Series(values)
    if not is_known.any():
        return None
    column = pl.Series(values)
    return column.zip_with(pl.Series(is_known), _nulls(column.dtype, len(column)))


def _coded(codes: NDArray[Any], dtype: pl.Enum) -> pl.Series:
    return pl.Series(codes).cat.to(dtype)


def _flows(taken: SpoolCopy) -> pl.DataFrame:
    columns: dict[str, pl.Series | None] = {name: pl.Series(taken[name]) for name in _AS_THEY_ARE}
    protocol, addressing, src_port = taken["protocol"], taken["addressing"], taken["src_port"]
    packets, src_flags = taken["src_packets"] + taken["dst_packets"], taken["src_flags"]
    has_ports, is_tcp, has_gaps = addressing == PORTS, protocol == TCP, packets > 1
    columns |= {
        "start": pl.Series(taken["start"]).cast(TIME),
        "src_ip": _address(taken, "src_"),
        "dst_ip": _address(taken, "dst_"),
        "src_port": _where(has_ports, src_port),
        "dst_port": _where(has_ports, taken["dst_port"]),
        "protocol": _coded(protocol.astype(np.uint16), PROTOCOL),
        "state": _coded(taken["state"], STATE),
        "end_reason": _coded(taken["end_reason"], END_REASON),
        "direction_known": pl.Series(taken["direction_known"].view(bool)),
        "packets": pl.Series(packets),
        "src_flags": _where(is_tcp, src_flags),
        "dst_flags": _where(is_tcp, taken["dst_flags"]),
        "gap_max": _where(has_gaps, taken["gap_max"]),
        "gap_std": _where(has_gaps, taken["gap_std"]),
    }
    if (service := taken["service"]).any():
        columns["service"] = pl.Series(SERVICE_NAMES, dtype=pl.Categorical).gather(service)
    if (is_named := taken["is_named"].view(bool)).any():
        positions = _where(is_named, np.cumsum(is_named, dtype=np.uint32) - is_named)
        columns["server_name"] = pl.select(pl.lit(lines(taken.text)).gather(positions)).to_series()
    if (is_icmp := addressing == ICMP_TYPES).any():
        is_echo = np.zeros_like(is_icmp)
        for number, types in _ECHO_TYPES.items():
            is_echo |= is_icmp & (protocol == number) & np.isin(src_port, types)
        columns["icmp_type"] = _where(is_icmp, src_port.astype(np.uint8))
        columns["icmp_code"] = _where(is_icmp, src_flags)
        columns["echo_data"] = _where(is_echo, taken["echo_data"])
    if (has_shape := taken["has_shape"].view(bool)).any():
        columns |= _shapes(taken, has_shape)
    flows = _frame(FLOW, taken.height, columns)
    if (is_quic := (service == _QUIC) & has_shape).any():
        flows.insert_column(flows.width, pl.Series(UNNAMED, taken["connection"] * is_quic))
    return flows


def _shapes(taken: SpoolCopy, has_shape: NDArray[np.bool_]) -> dict[str, pl.Series | None]:
    shapes, is_turned = taken["shape"], taken["src_side"] == 1
    bursts = shapes["bursts"] * has_shape
    period = shapes["gap_mean"].copy()
    deviation = np.sqrt(shapes["gap_spread"].clip(0) / np.maximum(bursts - 1, 1, dtype=np.float32))
    is_seen = taken["service_seen"] == 1
    columns = {
        "bursts": _where(has_shape, bursts.astype(np.uint32)),
        "burst_period": _where(bursts > 1, period),
        "burst_jitter": _where(bursts > 2, deviation / np.maximum(period, 1e-6)),
    }
    signs = (1 - 2 * is_turned.astype(np.int16)) * has_shape
    for index in range(FIRST_PAYLOADS):
        sizes = shapes["sizes"][:, index] * signs
        columns[f"payload_{index + 1}"] = _where(sizes != 0, sizes)
    was_captured = np.zeros_like(has_shape)
    for side, is_second in (("src", is_turned), ("dst", ~is_turned)):
        length, entropy, text = (
            np.where(is_second, shapes[name][:, 1], shapes[name][:, 0])
            for name in ("measured", "entropy", "printable")
        )
        length *= has_shape
        was_captured |= length > 0
        columns[f"{side}_entropy"] = _where(length > 1, entropy / np.float32(FULL_ENTROPY))
        share = text / np.maximum(length, 1, dtype=np.float32)
        columns[f"{side}_printable"] = _where(length > 0, share)
    return columns | {"service_seen": _where(was_captured, is_seen)}


def _queries(answers: list[Bytes], taken: SpoolCopy) -> pl.DataFrame:
    is_answered, answer_bytes = taken["is_answered"].view(bool), taken["answer_bytes"]
    columns = {
        "time": pl.Series(taken["time"]).cast(TIME),
        "src_ip": _address(taken, "src_"),
        "dst_ip": _address(taken, "dst_"),
        "src_port": pl.Series(taken["src_port"]),
        "dst_port": pl.Series(taken["dst_port"]),
        "transport": _coded(taken["transport"].astype(np.uint16), PROTOCOL),
        "answers": _answers(answers, taken, is_answered),
        "name": lines(taken.text),
        "query_type": pl.Series(taken["query_type"]),
        "response_code": _where(is_answered, taken["response_code"]),
        "answer_bytes": _where(is_answered & (answer_bytes != queries.UNKNOWN_SIZE), answer_bytes),
    }
    return _frame(DNS, taken.height, columns)


def _answers(parts: list[Bytes], taken: SpoolCopy, is_answered: NDArray[np.bool_]) -> pl.Series:
    text = np.concatenate(parts)
    text.flags.writeable = False
    shifts = np.repeat(np.cumsum([0, *map(len, parts[:-1])]), taken.counts)
    starts = np.where(is_answered, taken["answers_start"] + shifts, -1)
    return texts(text, starts, taken["answers_end"] + shifts)


def _arp(taken: SpoolCopy) -> pl.DataFrame:
    columns = {name: taken[name] for name in ARP.schema}
    return pl.DataFrame(columns).cast(ARP.schema)


def _host_names(taken: SpoolCopy) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "time": pl.Series(taken["time"]).cast(TIME),
            "address": _address(taken),
            "name": lines(taken.text),
            "origin": pl.Series(taken["origin"]).cat.to(HOST_NAME.schema["origin"]),
        }
    )
