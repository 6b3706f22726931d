"""Packets as rows, so that an expression can choose among them."""

import numpy as np
import polars as pl

from tocsin.capture.decoding.decode import decode
from tocsin.capture.packets import (
    ARP,
    ICMP,
    ICMP6,
    ICMP_TYPES,
    IP,
    MALFORMED_TRANSPORT,
    PACKET,
    PORTS,
    UDP,
    WHOLE,
    Block,
)
from tocsin.capture.payloads import dns
from tocsin.capture.shard import MAX_NAME_BYTES
from tocsin.capture.wire import Bytes, Rows, be16, byte
from tocsin.compilation import kernel
from tocsin.records.address import IPV4_BASE
from tocsin.records.address_text import from_words
from tocsin.records.flow import PROTOCOL, PROTOCOLS, TIME
from tocsin.records.selector import LAYERS
from tocsin.records.text_arrays import rows_as_text

_ERRORS = {ICMP: (3, 4, 5, 11, 12), ICMP6: (1, 2, 3, 4)}
_RAW_IP = 101
_ARP_ADDRESSES = {"src": 14, "dst": 24}
_DNS_PORTS = (53, 5353, 5355)
_PROTOCOLS = pl.Series(PROTOCOLS, dtype=PROTOCOL)


def packet_table(block: Block, with_dns: bool = False) -> pl.DataFrame:
    """A row for each IP or ARP packet, with its `index` in the block and its `time`.

    Addresses, ports, `protocol` and `is_fragment` are given for each of LAYERS. `with_dns` adds
    the `name` that a DNS datagram asks for, and a response's `response_code`.
    """
    headers = decode(block)
    (index,) = np.nonzero(_is_decoded(headers))
    headers = headers.take(index)
    quoting, quoted = _quoted_packets(block, headers)
    inner = _layer(block, quoted, LAYERS[1])
    table = _layer(block, headers, LAYERS[0]).with_columns(
        *(column.clear(len(headers)).scatter(quoting, column) for column in inner),
        index=index,
        time=pl.Series(headers["time"]).cast(TIME),
    )
    if with_dns:
        headers[quoting] = quoted
        table = table.hstack(_questions(block, headers))
    return table


def _is_decoded(headers: Rows) -> np.ndarray:
    return np.isin(headers["kind"], (IP, ARP, MALFORMED_TRANSPORT))


def _quoted_packets(block: Block, headers: Rows) -> tuple[np.ndarray, Rows]:
    """Which of the headers are of ICMP errors that quote a packet, and those packets' headers."""
    is_error = np.zeros(len(headers), np.bool_)
    for protocol, types in _ERRORS.items():
        is_error |= (headers["protocol"] == protocol) & np.isin(headers["src_port"], types)
    (errors,) = np.nonzero(
        is_error & (headers["kind"] == IP) & (headers["addressing"] == ICMP_TYPES)
    )
    quotes = np.zeros(len(errors), PACKET)
    quotes["offset"] = headers["payload_offset"][errors]
    quotes["length"], quotes["link_type"] = headers["payload_length"][errors], _RAW_IP
    quoted = decode(Block(block.data, quotes))
    return errors[_is_decoded(quoted)], quoted[_is_decoded(quoted)]


def _layer(block: Block, headers: Rows, prefix: str) -> pl.DataFrame:
    is_arp = headers["kind"] == ARP
    portless = pl.Series(is_arp | (headers["addressing"] != PORTS))
    columns = {
        "protocol": _PROTOCOLS.gather(
            np.where(is_arp, PROTOCOLS.index("arp"), headers["protocol"].astype(np.int64))
        ),
        "is_fragment": pl.Series(headers["fragment"] != WHOLE),
    }
    for side, at in _ARP_ADDRESSES.items():
        high, low = (headers[f"{side}_{word}"].astype(np.uint64) for word in ("high", "low"))
        claimed = block.data[headers["payload_offset"][is_arp, None] + np.arange(at, at + 4)]
        high[is_arp], low[is_arp] = 0, claimed.view(">u4").ravel() + np.uint64(IPV4_BASE)
        columns[f"{side}_ip"] = from_words(high, low)
        columns[f"{side}_port"] = pl.Series(headers[f"{side}_port"]).set(portless, None)
    return pl.DataFrame({prefix + name: column for name, column in columns.items()})


def _questions(block: Block, headers: Rows) -> pl.DataFrame:
    on_port = np.isin(headers["src_port"], _DNS_PORTS) | np.isin(headers["dst_port"], _DNS_PORTS)
    (rows,) = np.nonzero(on_port & (headers["kind"] == IP) & (headers["protocol"] == UDP))
    text = np.zeros((len(rows), MAX_NAME_BYTES + 1), np.uint8)
    lengths, codes = np.zeros(len(rows), np.uint8), np.full(len(rows), -1, np.int8)
    _read_questions(block.read_only(), headers.take(rows), text, lengths, codes)
    text[text > 0x7F] = ord("?")
    found = pl.DataFrame({"name": rows_as_text(text, lengths), "response_code": codes})
    return pl.DataFrame([column.clear(len(headers)).scatter(rows, column) for column in found])


@kernel
def _read_questions(data: Bytes, headers: Rows, text: Bytes, lengths: Bytes, codes: Rows) -> None:
    for row in range(len(headers)):
        start = headers[row].payload_offset
        end = start + headers[row].payload_length
        if start + 4 <= end and byte(data, start + 2) >> 7:
            codes[row] = byte(data, start + 3) & 15
        if start + 12 < end and be16(data, start + 4):
            lengths[row] = max(dns.copy_name(data, start + 12, (start, end), text[row]), 0)
