"""The same dialogues as captures, through the whole meter."""

from collections import Counter
from itertools import count

import polars as pl
import pytest

from tests.capture import frames
from tests.capture.lan.dialogues import DIALOGUES
from tests.capture.lan.test_parsers import LONE, holds_secret, same, values
from tocsin.capture.meter import Meter
from tocsin.records.batch import concat_batches
from tocsin.records.tally import Tally


def packets(dialogue, client_port, segment_size):
    protocol, port, turns, _ = dialogue
    ends = {True: ("10.0.0.1", client_port), False: ("10.0.0.2", port)}
    if protocol == "ndp":
        return [frames.ip("fe80::1", "ff02::1", 58, message) for _, message in turns]
    if protocol in LONE or protocol == "krb":
        return [frames.udp(ends[side], ends[not side], message) for side, message in turns]
    sent = {True: 1, False: 1}
    found = [frames.tcp(ends[True], ends[False], "S"), frames.tcp(ends[False], ends[True], "SA")]
    for side, message in turns:
        is_encrypted = isinstance(message, int)
        data = b"\xa7" * message if is_encrypted else message
        # A protocol is recognised by a first segment of ordinary size.
        size = len(data) if is_encrypted or sent[side] == 1 else segment_size
        for at in range(0, len(data), size):
            piece = data[at : at + size]
            found.append(frames.tcp(ends[side], ends[not side], "PA", piece, sent[side]))
            sent[side] += len(piece)
    return found


def capture(segment_size=1460):
    ports = dict(zip(DIALOGUES, count(40000), strict=False))
    every = (
        p for name, port in ports.items() for p in packets(DIALOGUES[name], port, segment_size)
    )
    return frames.pcap(frames.in_turn(*every)), ports


def events_of(content, block_bytes=1 << 22, threads=1):
    tally = Tally()
    with Meter(tally, threads) as meter:
        batches = [b for block in frames.blocks(content, block_bytes) for b in meter.feed(block)]
        events = concat_batches([*batches, *meter.finish()]).events
    wanted = {"login", "smb", "rpc", "ldap", "announcement"}
    return {t.name: rows.sort(pl.all()) for t, rows in events.items() if t.name in wanted}, tally


@pytest.mark.parametrize("segment_size", [1460, 7])
def test_captured_dialogues_give_their_events_and_no_secret(segment_size):
    content, ports = capture(segment_size)
    events, tally = events_of(content)
    for name, dialogue in DIALOGUES.items():
        port = None if dialogue.protocol == "ndp" else ports[name]
        own = {
            type: rows.filter(pl.col("src_port").eq_missing(port)) for type, rows in events.items()
        }
        for wanted, rows in dialogue.expected.items():
            assert values(own, wanted) == Counter(rows), name
    assert not holds_secret(events)
    assert not tally.skipped


def test_events_depend_on_neither_blocks_nor_threads():
    content, _ = capture(segment_size=3)
    assert same(events_of(content)[0], events_of(content, 1 << 18, threads=3)[0])
