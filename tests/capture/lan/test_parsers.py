"""The parsers of logins, SMB, DCE-RPC, LDAP and announcements, given messages directly."""

import random
from base64 import b64encode
from collections import Counter
from pkgutil import resolve_name

import numpy as np
import polars as pl
import pytest

from tests.capture.lan import wire_formats as w
from tests.capture.lan.dialogues import DIALOGUES, C, S, exchanges, lines, step
from tests.capture.lan.wire_formats import SECRET
from tocsin.capture import catalog
from tocsin.capture.messages import BYTES, END, MESSAGE, SIZE, Messages
from tocsin.capture.protocols import exchanges as memory
from tocsin.capture.protocols.decoding import united
from tocsin.capture.protocols.ntlm import read_authenticate
from tocsin.capture.protocols.registry import PARSERS
from tocsin.records.address import to_number
from tocsin.records.address_text import format_addresses
from tocsin.records.tally import Tally

NAMES = [name for name, dialogue in DIALOGUES.items() if dialogue.protocol != "http"]
LONE = {"dhcp", "dhcpv6", "ndp", "nbns", "llmnr", "mdns"}


def as_messages(protocol, connections, kept=None):
    """The connections' messages, taking turns. `kept` cuts them as a snap length would."""
    said = [
        (place, number, side, message)
        for number, turns in enumerate(connections, 1)
        for place, (side, message) in enumerate(turns if protocol in LONE else [*turns, (C, None)])
    ]
    rows, data, counts = np.zeros(len(said), MESSAGE), bytearray(), Counter()
    client = to_number("fe80::1" if protocol == "ndp" else "10.0.0.1")
    rows["src_high"], rows["src_low"] = np.array(divmod(client, 1 << 64), "u8").view("i8")
    rows["protocol"], rows["transport"] = catalog.number(protocol), 6
    for row, (place, number, side, message) in zip(rows, sorted(said), strict=True):
        row["connection"], row["src_port"] = number * (protocol not in LONE), number
        row["time"], row["from_client"], row["offset"] = place, side, len(data)
        row["number"] = counts[number, side]
        counts[number, side] += 1
        if isinstance(message, bytes):
            head = message[: kept(number, len(message)) if kept else None]
            row["part"], row["size"], row["length"] = BYTES, len(message), len(head)
            data += head
        else:
            row["part"], row["size"] = (END, 0) if message is None else (SIZE, message)
    return Messages(rows, np.frombuffer(bytes(data), np.uint8))


def parse(protocol, messages, cuts=(), tally=None):
    [parser] = [resolve_name(name)() for name, listed in PARSERS.items() if protocol in listed]
    batches = np.split(np.arange(len(messages.rows)), cuts)
    events = united(parser.parse(messages.where(part), tally or Tally()) for part in batches)
    return {type.name: frame.sort(pl.all()) for type, frame in events.items() if len(frame)}


def values(events, wanted):
    name, *columns = wanted.split()
    if name not in events:
        return Counter()
    chosen = (events[name][column] for column in columns)
    shown = (format_addresses(c) if c.dtype == pl.UInt128 else c for c in chosen)
    return Counter(zip(*shown, strict=True))


def holds_secret(events):
    text = repr([frame.rows() for frame in events.values()]).lower()
    part = SECRET[:6]
    forms = part.decode(), part.hex(), b64encode(part).decode(), part.decode("utf-16-le")
    return any(form.lower() in text for form in forms)


def same(one, other):
    return one.keys() == other.keys() and all(one[name].equals(other[name]) for name in one)


@pytest.mark.parametrize("name", NAMES)
def test_a_dialogue_gives_its_events_and_no_secret(name):
    protocol, _, turns, expected = DIALOGUES[name]
    tally = Tally()
    events = parse(protocol, as_messages(protocol, [turns]), tally=tally)
    for wanted, rows in expected.items():
        assert values(events, wanted) == Counter(rows)
    assert not holds_secret(events)
    assert not tally.skipped


@pytest.mark.parametrize("name", NAMES)
def test_events_do_not_depend_on_batches(name):
    protocol, _, turns, _ = DIALOGUES[name]
    # Each copy starts a turn later, so that few cuts fall at every place in the dialogue.
    messages = as_messages(protocol, [turns] * (len(turns) + 1))
    start = messages.rows["time"] + messages.rows["src_port"]
    messages = messages.where(np.argsort(start, kind="stable"))
    cuts = np.searchsorted(np.sort(start), len(turns) + np.arange(3))
    assert same(parse(protocol, messages, cuts), parse(protocol, messages))


@pytest.mark.parametrize("name", NAMES)
def test_cut_messages_are_not_damage_and_show_no_secret(name):
    protocol, _, turns, _ = DIALOGUES[name]
    tally = Tally()
    messages = as_messages(protocol, [turns] * 300, lambda number, _: number)
    assert not holds_secret(parse(protocol, messages, tally=tally))
    assert not tally.skipped


def damaged(message, draw):
    if not isinstance(message, bytes) or draw.random() < 0.5:
        return message
    changed = bytearray(message)
    for _ in range(draw.choice([1, 1, 2, 8])):
        at = draw.randrange(len(changed))
        changed[at : at + 1] = draw.choice(
            [b"\0", b"\xff", b"\x80", b"\x84\xff\xff\xff\xff", draw.randbytes(1), draw.randbytes(1)]
        )
    return bytes(changed[: draw.choice([None, None, None, draw.randrange(len(changed))])])


def hostile(name, seed, copies):
    protocol, _, turns, _ = DIALOGUES[name]
    draw = random.Random(seed)
    connections = [
        [(side ^ (draw.random() < 0.02), damaged(said, draw)) for side, said in chosen]
        for _ in range(copies)
        for chosen in [draw.choice([turns, draw.choices(turns, k=len(turns))])]
    ]
    return protocol, as_messages(protocol, connections)


@pytest.mark.parametrize("name", NAMES)
def test_hostile_messages_give_the_same_in_any_batches(name):
    protocol, messages = hostile(name, seed=1, copies=200)
    whole, in_parts = Tally(), Tally()
    events = parse(protocol, messages, tally=whole)
    assert events
    assert same(events, parse(protocol, messages, [len(messages.rows) // 2], in_parts))
    assert whole.skipped == in_parts.skipped


@pytest.mark.parametrize(
    ("protocol", "message", "reason"),
    [
        ("krb", w.tlv(0x6A, w.tagged(_1=w.number(5))), "kerberos"),
        ("smb", w.framed(b"\xfeSMB" + bytes(20)), "smb"),
        ("smb", w.smb1((0x2E, b"\x2e\0\x20\0", b"")), "smb"),  # A chain that leads to itself.
        ("smb", step(1, 1, w.session_setup(w.ntlm("bob")[:70]))[0], "ntlm"),
        ("dce_rpc", w.pdu(11, bytes(8) + b"\xff\0\0\0"), "dce_rpc"),
        ("ldap_tcp", w.ldap(1, 0x63, w.tlv(4)), "ldap"),
        ("tds", w.tds(0x10, bytes(9)), "database_login"),
        ("mdns", w.answers(0x8400, b"", (b"\xc0\x0c", 1, bytes(4))), "announcement"),
    ],
)
def test_damage_is_counted_by_reason(protocol, message, reason):
    tally = Tally()
    parse(protocol, as_messages(protocol, [[(C, message)]]), tally=tally)
    assert tally.skipped == {f"malformed_{reason}": 1}


def test_a_password_is_not_taken_for_the_user_whose_line_was_lost():
    turns = lines(b">AUTH LOGIN", b"<334 x", b"<334 y", b">" + b64encode(SECRET), b"<235 OK")
    messages = as_messages("smtp", [turns])
    messages.rows["after_gap"][3] = True
    assert values(parse("smtp", messages), "login user success") == {(None, True): 1}


def test_a_lost_reply_is_not_credited_with_the_next_one():
    asked = [(C, w.kerberos_request("krbtgt", user)) for user in ("eve", "bob")]
    turns = [*asked, (S, w.kerberos_reply(11, "bob", "krbtgt", 18))]
    events = parse("krb", as_messages("krb", [turns]))
    assert values(events, "login user success") == {("eve", None): 1, ("bob", True): 1}


def test_a_greedy_connection_loses_only_its_own_memory(monkeypatch):
    monkeypatch.setattr(memory, "MAX_HELD", 10)
    greedy = [(C, step(5, number, w.create("x"))[0]) for number in range(50)]
    modest = exchanges(step(5, 1, w.create("kept"), w.created(1)))
    modest[1:1] = [(C, b"\x85\0\0\0")] * 50
    events = parse("smb", as_messages("smb", [modest, greedy]), [100])
    assert values(events, "smb path success") == {("kept", True): 1, ("x", None): 50}


def test_ntlm_is_read_from_any_carrier():
    overlapping = bytearray(w.ntlm("bob"))
    overlapping[40:44] = overlapping[24:28]  # The user's name is where the response is.
    blobs = pl.Series([w.spnego(w.ntlm("bob")), None, SECRET, bytes(overlapping)], dtype=pl.Binary)
    assert read_authenticate(blobs)["user", "domain", "method"].rows() == [
        ("bob", "CORP", "ntlmv2"),
        (None, None, None),
        (None, None, None),
        (None, "CORP", "ntlmv2"),
    ]
