"""Builds the messages of Windows networks and of logins byte by byte, from their specifications."""

import struct
from ipaddress import ip_address
from uuid import UUID

SECRET = b"hunter2-Planted!"


def wide(text):
    return text.encode("utf-16-le")


def tlv(tag, *parts):
    body = b"".join(parts)
    return bytes([tag, len(body)]) + body if len(body) < 128 else _long(tag, body)


def _long(tag, body):
    return bytes([tag, 0x82]) + len(body).to_bytes(2) + body


def number(value, tag=2):
    return tlv(tag, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def tagged(**parts):
    """A sequence whose field `_3` has the explicit tag 3."""
    return tlv(0x30, *(tlv(0xA0 | int(name[1:]), part) for name, part in parts.items()))


def _principal(name):
    return tagged(_0=number(1), _1=tlv(0x30, *(tlv(0x1B, p.encode()) for p in name.split("/"))))


def _encrypted(cipher):
    return tagged(_0=number(cipher), _2=tlv(4, SECRET * 20))


def kerberos_request(service, user=None, ciphers=(18, 23), proof=False):
    """For a first ticket if it names the user."""
    kinds = [128, *[2] * proof] if user else [1]
    proofs = tlv(0x30, *(tagged(_1=number(kind), _2=tlv(4, _encrypted(18))) for kind in kinds))
    body = tagged(
        _0=tlv(3, bytes(5)),
        **({"_1": _principal(user)} if user else {}),
        _2=tlv(0x1B, b"CORP.EXAMPLE"),
        _3=_principal(service),
        _7=number(7),
        _8=tlv(0x30, *map(number, ciphers)),
    )
    kind = 10 if user else 12
    return tlv(0x60 | kind, tagged(_1=number(5), _2=number(kind), _3=proofs, _4=body))


def kerberos_reply(kind, user, service, cipher):
    realm = tlv(0x1B, b"CORP.EXAMPLE")
    ticket = tlv(
        0x61, tagged(_0=number(5), _1=realm, _2=_principal(service), _3=_encrypted(cipher))
    )
    parts = {"_3": realm, "_4": _principal(user), "_5": ticket, "_6": _encrypted(18)}
    return tlv(0x60 | kind, tagged(_0=number(5), _1=number(kind), **parts))


def kerberos_error(code):
    return tlv(0x7E, tagged(_0=number(5), _1=number(30), _6=number(code)))


def framed(message):
    """Behind four bytes of length, as Kerberos, SASL and SMB have it over TCP."""
    return len(message).to_bytes(4) + message


def ntlm(user, version=2):
    pairs = [(1, wide("FS1")), (9, wide("cifs/fs1")), (0, b"")]
    blob = bytes(28) + b"".join(struct.pack("<HH", kind, len(v)) + v for kind, v in pairs)
    response = SECRET + (blob if version == 2 else SECRET[:8]) if user else b""
    head, payload = b"NTLMSSP\0\3\0\0\0", b""
    for part in (b"\0", response, wide("CORP"), wide(user), wide("WS7"), SECRET):
        head += struct.pack("<HHI", len(part), len(part), 64 + len(payload))
        payload += part
    return head + b"\1\0\0\0" + payload


def spnego(token):
    return tlv(0xA1, tagged(_2=tlv(4, token)))


def smb2(command, identifier, body, *, tree=1, status=None, related=False):
    """A response if it has a status."""
    flags = (status is not None) | related << 2
    fields = (64, 0, status or 0, command, 1, flags, 0, identifier, 0, tree, 9)
    return b"\xfeSMB" + struct.pack("<HHIHHIIQIIQ16x", *fields) + body


def compound(*parts):
    padded = [part + bytes(-len(part) % 8) for part in parts[:-1]]
    linked = (part[:20] + struct.pack("<I", len(part)) + part[24:] for part in padded)
    return framed(b"".join(linked) + parts[-1])


def file_id(handle):
    return b"\xff" * 16 if handle is None else struct.pack("<QQ", handle, handle)


def session_setup(token):
    return struct.pack("<H10xHH8x", 25, 88, len(token)) + token


def tree_connect(share):
    path = wide(rf"\\fs1\{share}")
    return struct.pack("<HHHH", 9, 0, 72, len(path)) + path


def create(path, options=0):
    return struct.pack("<H38xIHH8x", 57, options, 120, len(wide(path))) + wide(path)


def created(handle):
    return struct.pack("<H62x", 89) + file_id(handle) + bytes(8)


def write(handle, data, offset=0):
    return struct.pack("<HHIQ", 49, 112, len(data), offset) + file_id(handle) + bytes(16) + data


def read(handle):
    return struct.pack("<HHIQ", 49, 0, 1024, 0) + file_id(handle) + bytes(17)


def was_read(data):
    return struct.pack("<HHI8x", 17, 80, len(data)) + data


def close(handle):
    return struct.pack("<H6x", 24) + file_id(handle)


def set_info(handle, level, data):
    return struct.pack("<HBBIH6x", 33, 1, level, len(data), 96) + file_id(handle) + data


def renaming(path):
    return struct.pack("<16xI", len(wide(path))) + wide(path)


def transceive(handle, data):
    head = struct.pack("<HHI", 57, 0, 0x11C017) + file_id(handle)
    return head + struct.pack("<II24x", 120, len(data)) + data


def smb1(*commands, identifier=1, tree=1, status=None):
    """Each command is a number, its words and its bytes. Several make an AndX chain."""
    flags = 0 if status is None else 0x80
    fields = (commands[0][0], status or 0, flags, 0x4000, tree, 7, 1, identifier)
    message = b"\xffSMB" + struct.pack("<BIBH12xHHHH", *fields)
    for (_, words, rest), following in zip(commands, [*commands[1:], None], strict=True):
        if following:
            after = len(message) + 3 + len(words) + len(rest)
            words = struct.pack("<BxH", following[0], after) + words[4:]
        message += bytes([len(words) // 2]) + words + struct.pack("<H", len(rest)) + rest
    return framed(message)


def andx(layout="", *values):
    return b"\xff\0\0\0" + struct.pack("<" + layout, *values)


def transaction(command, *setup, data=b""):
    at = 32 + 1 + 28 + 2 * len(setup) + 2
    words = struct.pack(f"<22xHHBx{len(setup)}H", len(data), at, len(setup), *setup)
    return command, words, data


def pdu(kind, body, token=b"", level=6, flags=3):
    trailer = struct.pack("<BB6x", 10, level) + token if token else b""
    size = 16 + len(body) + len(trailer)
    return struct.pack("<4BIHHI", 5, 0, kind, flags, 0x10, size, len(token), 1) + body + trailer


def bind(*uuids, kind=11, first=0, **options):
    contexts = (
        struct.pack("<HH", first + place, 1) + UUID(uuid).bytes_le + bytes(24)
        for place, uuid in enumerate(uuids)
    )
    return pdu(kind, struct.pack("<8xI", len(uuids)) + b"".join(contexts), **options)


def call(operation, stub=SECRET, context=0, **options):
    return pdu(0, struct.pack("<IHH", len(stub), context, operation) + stub, **options)


def verification(uuid):
    commands = struct.pack("<HHIHH", 1, 4, 1, 0x4002, 40) + UUID(uuid).bytes_le + bytes(24)
    return bytes.fromhex("8ae3137102f43671") + commands


def ndr(*parts, word=4):
    """A string for each text. Bytes go in as they are."""
    stub, layout = b"", "<3I" if word == 4 else "<3Q"
    for part in parts:
        if isinstance(part, str):
            counts = struct.pack(layout, len(part) + 1, 0, len(part) + 1)
            part = bytes(-len(stub) % word) + counts + wide(part + "\0")
        stub += part
    return stub


def ldap(identifier, tag, *parts):
    return tlv(0x30, number(identifier), tlv(tag, *parts))


def ldap_bind(identifier, name, proof):
    return ldap(identifier, 0x60, number(3), tlv(4, name), proof)


def ldap_result(identifier, tag, code):
    return ldap(identifier, tag, number(code, 10), tlv(4), tlv(4))


def ldap_search(identifier, test, *attributes):
    limits = number(2, 10), number(0, 10), number(0), number(0), number(0, 1)
    wanted = tlv(0x30, *(tlv(4, name) for name in attributes))
    return ldap(identifier, 0x63, tlv(4, b"DC=corp"), *limits, test, wanted)


def equals(attribute, value, tag=0xA3):
    return tlv(tag, tlv(4, attribute), tlv(4, value))


def ssh_packet(kind, size=12):
    return framed(bytes([10, kind]) + bytes(size - 2))


def mysql(sequence, body):
    return len(body).to_bytes(3, "little") + bytes([sequence]) + body


def postgresql(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


def tds(kind, body):
    return struct.pack(">BBH4x", kind, 1, len(body) + 8) + body


def tds_login(user):
    head, payload = bytes(36), b""
    for part in (wide("WS7"), wide(user), SECRET, wide("sqlcmd")):
        head += struct.pack("<HH", 94 + len(payload), len(part) // 2)
        payload += part
    return tds(0x10, head.ljust(94, b"\0") + payload)


def tds_error(code, text):
    body = struct.pack("<IBBH", code, 1, 14, len(text)) + wide(text) + bytes(6)
    return tds(4, b"\xaa" + struct.pack("<H", len(body)) + body)


def packed(address):
    return ip_address(address).packed


def dhcp(step, given, **options):
    """Option 3 is `_3`."""
    head = b"\2\1\6\0" + bytes(12) + packed(given) + bytes(8) + bytes.fromhex("02000000000a")
    listed = (bytes([int(name[1:]), len(value)]) + value for name, value in options.items())
    return head.ljust(236, b"\0") + b"\x63\x82\x53\x63\x35\1" + bytes([step]) + b"".join(listed)


def option6(code, value):
    return struct.pack(">HH", code, len(value)) + value


def labels(name):
    return b"".join(bytes([len(label)]) + label for label in name.split(b".")) + b"\0"


def netbios(name):
    halves = (half for byte in name.ljust(16) for half in divmod(byte, 16))
    return labels(bytes(65 + half for half in halves))


def answers(flags, question, *records):
    """Records are a name, a type and data."""
    head = struct.pack(">6H", 1, flags, bool(question), len(records), 0, 0)
    listed = (name + struct.pack(">HHIH", kind, 1, 30, len(d)) + d for name, kind, d in records)
    return head + (question and question + b"\0\1\0\1") + b"".join(listed)
