"""Builds whole TCP connections, and the HTTP, TLS and QUIC messages that they carry."""

import hmac
from datetime import UTC, datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import Encoding

from tests.capture.frames import CLIENT, SERVER, in_turn, pcap, read, sized, tcp

VALIDITY = datetime(2023, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)


def connection(*turns, size=1460, client=CLIENT, server=SERVER, opens=True, closes=True):
    """The packets of a connection in which the client and the server take turns, client first."""
    ends, numbers, packets = (client, server), [2**32 - 100, 5000], []

    def send(side, flags, data=b""):
        packets.append(
            tcp(ends[side], ends[1 - side], flags, data, numbers[side], numbers[1 - side])
        )
        numbers[side] += len(data) + ("S" in flags or "F" in flags)

    for side, flags in [(0, "S"), (1, "SA"), (0, "A")] * opens:
        send(side, flags)
    for turn, data in enumerate(turns):
        for at in range(0, len(data), size):
            send(turn % 2, "PA", data[at : at + size])
    for side, flags in [(0, "FA"), (1, "FA"), (0, "A")] * closes:
        send(side, flags)
    return packets


def events(packets, type, *columns):
    return read(pcap(in_turn(*packets)))[0][type].select(columns).rows()


def _message(first, headers, body):
    length = [f"Content-Length: {len(body)}"] if body is not None else []
    return "\r\n".join([first, *headers, *length, "", ""]).encode() + (body or b"")


def request(target="/", *headers, method="GET", body=None):
    return _message(f"{method} {target} HTTP/1.1", ["Host: example.org", *headers], body)


def response(status=200, *headers, body=b""):
    return _message(f"HTTP/1.1 {status} Reason", headers, body)


def chunked(*chunks, trailer=b""):
    return b"".join(b"%x\r\n%s\r\n" % (len(it), it) for it in chunks) + b"0\r\n%s\r\n" % trailer


def words(*values):
    return b"".join(value.to_bytes(2) for value in values)


def _extensions(extensions):
    return sized(2, b"".join(words(kind) + sized(2, data) for kind, data in extensions))


def records(handshake, size=1 << 14):
    starts = range(0, len(handshake), size)
    return b"".join(b"\x16\3\3" + sized(2, handshake[at : at + size]) for at in starts)


def encrypted(data):
    return b"\x17\3\3" + sized(2, data)


def client_hello(name=b"example.org", alpn=(b"h2", b"http/1.1"), random=None):
    """The hello of JA4's specification. With `random` it is shuffled and greased, as Chrome's."""
    grease = [0x0A0A + 0x1010 * random.randrange(16)] if random else []
    ciphers = 0x1301, 0x1302, 0x1303, 0xC02B, 0xC02F, 0xC02C, 0xC030, 0xCCA9, 0xCCA8, 0xC013, 0xC014
    signatures = 0x0403, 0x0804, 0x0401, 0x0503, 0x0805, 0x0501, 0x0806, 0x0601
    extensions = [
        *[(0, sized(2, b"\0" + sized(2, name)))] * bool(name),
        (23, b""),
        (0xFF01, b"\0"),
        (10, sized(2, words(*grease, 29, 23, 24))),
        (11, b"\1\0"),
        (35, b""),
        *[(16, sized(2, b"".join(sized(1, it) for it in alpn)))] * bool(alpn),
        (5, b"\1\0\0\0\0"),
        (13, sized(2, words(*signatures))),
        (18, b""),
        (51, sized(2, words(29) + sized(2, bytes(32)))),
        (45, b"\1\1"),
        (43, sized(1, words(*grease, 0x0304, 0x0303))),
        (27, b"\2\0\2"),
        (0x4469, b"\0\3\2h2"),
        (21, bytes(200)),
        *((it, b"") for it in grease),
    ]
    if random:
        random.shuffle(extensions)
    body = b"\3\3" + (random.randbytes(32) if random else bytes(32)) + sized(1, bytes(32))
    body += sized(2, words(*grease, *ciphers, 0x9C, 0x9D, 0x2F, 0x35)) + b"\1\0"
    return b"\1" + sized(3, body + _extensions(extensions))


def server_flight(*certificates):
    """The records of TLS 1.2 with these certificates, or without any those of TLS 1.3."""
    cipher, extensions = (0xC02B, []) if certificates else (0x1301, [(43, b"\3\4")])
    body = b"\3\3" + bytes(32) + b"\0" + words(cipher) + b"\0" + _extensions(extensions)
    hello = records(b"\2" + sized(3, body))
    if not certificates:
        return hello + b"\x14\3\3\0\1\1" + encrypted(bytes(1200))
    chain = b"\x0b" + sized(3, sized(3, b"".join(sized(3, it) for it in certificates)))
    return hello + records(chain) + records(b"\x0e\0\0\0")


@cache
def certificate(subject="CN=example.org", issuer="CN=Authority,O=Trust", names=()):
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    issuer, subject = map(x509.Name.from_rfc4514_string, (issuer, subject))
    draft = x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *VALIDITY)
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), False)
    return draft.sign(key, None).public_bytes(Encoding.DER)


def crypto_frame(offset, data):
    return b"\6" + words(0x4000 | offset, 0x4000 | len(data)) + data


def quic_initial(frames, number=0, keyed_by=b"12345678", called=None):
    """A client's Initial packet of QUIC version 1."""

    def derive(secret, label, length):
        info = words(length) + sized(1, b"tls13 " + label) + b"\0\1"
        return hmac.digest(secret, info, "sha256")[:length]

    salt = bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a")
    secret = derive(hmac.digest(salt, keyed_by, "sha256"), b"client in", 32)
    frames = frames.ljust(1170, b"\0")
    header = b"\0\0\0\1" + sized(1, called or keyed_by) + b"\0\0" + words(0x4000 | len(frames) + 17)
    nonce = (int.from_bytes(derive(secret, b"quic iv", 12)) ^ number).to_bytes(12)
    sealed = AESGCM(derive(secret, b"quic key", 16)).encrypt(
        nonce, frames, b"\xc0" + header + bytes([number])
    )
    masking = Cipher(algorithms.AES(derive(secret, b"quic hp", 16)), modes.ECB()).encryptor()
    mask = masking.update(sealed[3:19])
    return bytes([0xC0 ^ mask[0] & 15]) + header + bytes([number ^ mask[1]]) + sealed


def visit(random, client, server, size=1460):
    """A short connection of HTTP or of TLS, each as likely."""
    name = b"www%d.example.org" % random.randrange(500)
    if random.random() < 0.5:
        flight = server_flight(*[certificate(names=("*.example.org",))] * random.choice([0, 0, 2]))
        asked, answered = (encrypted(random.randbytes(it)) for it in (300, 600))
        turns = records(client_hello(name, random=random)), flight, asked, answered
    else:
        target = f"/articles/{random.randrange(10**6)}" + random.choice(["", "?page=2&q=rain"])
        asked = request(
            target,
            "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
            "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
            "Accept-Language: en-US,en;q=0.5",
            "Accept-Encoding: gzip, deflate",
            f"Cookie: visitor={random.randbytes(16).hex()}",
        ).replace(b"example.org", name)
        headers = "Server: nginx", "Date: Tue, 14 Nov 2023 22:13:20 GMT", "Content-Type: text/html"
        turns = asked, response(200, *headers, body=b"<html>" + b"Some words. " * 50)
    return connection(*turns, size=size, client=client, server=server)
