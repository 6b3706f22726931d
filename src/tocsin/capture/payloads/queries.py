"""Keeps DNS queries, and matches responses to them."""

from tocsin.capture.shard import MAX_SPOOLED, OPEN_QUERIES
from tocsin.capture.wire import SECOND, Row, mix
from tocsin.compilation import subroutine

RESPONSE_TIMEOUT = 30 * SECOND
UNKNOWN_SIZE = -1
_MAX_CHAIN = 32


@subroutine
def ask(shard: Row, header: Row, identifier: int, query_type: int, name_length: int) -> None:
    """Record a query, whose name has already been appended to the spool's text."""
    spool = shard.queries
    row = spool.count
    spool.time[row], spool.clock[row] = header.time, header.clock
    spool.src_high[row], spool.src_low[row] = header.src_high, header.src_low
    spool.dst_high[row], spool.dst_low[row] = header.dst_high, header.dst_low
    spool.src_port[row], spool.dst_port[row] = header.src_port, header.dst_port
    spool.identifier[row], spool.query_type[row] = identifier, query_type
    spool.name_length[row], spool.is_answered[row] = name_length, False
    spool.epoch[row], spool.transport[row] = shard.epoch, header.protocol
    spool.text[spool.text_used + name_length] = 0x0A
    spool.text_used += name_length + 1
    spool.count += 1
    bucket = _bucket(shard, header, identifier)
    spool.earlier[row] = shard.query_index[bucket]
    shard.query_index[bucket] = shard.queries_taken + spool.count
    shard.is_full |= spool.count >= OPEN_QUERIES + MAX_SPOOLED


@subroutine
def answer(
    shard: Row, header: Row, identifier: int, code: int, answer_bytes: int, text_length: int
) -> None:
    """Match a response whose answers have been written to the end of `shard.answers`.

    A query that was repeated before the response came counts as answered each time.
    """
    spool, text_start = shard.queries, shard.answers_used
    number = shard.query_index[_bucket(shard, header, identifier)]
    for _ in range(_MAX_CHAIN):
        row = number - 1 - shard.queries_taken
        if (
            row < max(spool.count - OPEN_QUERIES, 0)
            or header.clock - spool.clock[row] > RESPONSE_TIMEOUT
        ):
            return
        if spool.identifier[row] == identifier and _is_reply(spool, row, header):
            if spool.is_answered[row]:
                return
            spool.is_answered[row] = True
            spool.response_code[row], spool.answer_bytes[row] = code, answer_bytes
            spool.answers_start[row] = text_start
            spool.answers_end[row] = shard.answers_used = text_start + text_length
        number = spool.earlier[row]


@subroutine
def _bucket(shard: Row, header: Row, identifier: int) -> int:
    return mix(header.flow_hash, identifier) & (len(shard.query_index) - 1)


@subroutine
def _is_reply(spool: Row, row: int, header: Row) -> bool:
    client = spool.src_high[row], spool.src_low[row], spool.src_port[row]
    server = spool.dst_high[row], spool.dst_low[row], spool.dst_port[row]
    is_to_client = client == (header.dst_high, header.dst_low, header.dst_port)
    return is_to_client and server == (header.src_high, header.src_low, header.src_port)
