"""Application messages, complete enough for other tools to recognise and decode them."""

import struct
from random import Random

from tocsin.simulation.packets import Host

A, TXT = 1, 16
DHCP_REQUEST, DHCP_ACK = 3, 5

_TLS_RECORD_BYTES = 1 << 14
_SECONDS_FROM_1900_TO_1970 = 2_208_988_800


def _sized(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width) + data


def _question(name: str, query_type: int) -> bytes:
    labels = b"".join(_sized(1, label.encode()) for label in name.split("."))
    return labels + struct.pack("!BHH", 0, query_type, 1)


def dns_query(identifier: int, name: str, query_type: int) -> bytes:
    return struct.pack("!6H", identifier, 0x0100, 1, 0, 0, 0) + _question(name, query_type)


def dns_response(identifier: int, name: str, query_type: int, answer: bytes | None) -> bytes:
    """Without an answer, the response is that there is no such name."""
    if answer is None:
        return struct.pack("!6H", identifier, 0x8183, 1, 0, 0, 0) + _question(name, query_type)
    data = _sized(1, answer) if query_type == TXT else answer
    record = struct.pack("!HHHI", 0xC00C, query_type, 1, 300) + _sized(2, data)
    return struct.pack("!6H", identifier, 0x8180, 1, 1, 0, 0) + _question(name, query_type) + record


def _tls_hello(random: Random, kind: int, choices: bytes, extensions: dict[int, bytes]) -> bytes:
    listed = b"".join(code.to_bytes(2) + _sized(2, data) for code, data in extensions.items())
    body = b"\x03\x03" + random.randbytes(32) + b"\x00" + choices + _sized(2, listed)
    return b"\x16\x03\x03" + _sized(2, bytes([kind]) + _sized(3, body))


def tls_client_hello(random: Random, name: str) -> bytes:
    ciphers, no_compression = _sized(2, b"\x13\x01\x13\x02"), _sized(1, b"\x00")
    server_name, versions = _sized(2, b"\x00" + _sized(2, name.encode())), _sized(1, b"\x03\x04")
    return _tls_hello(random, 1, ciphers + no_compression, {0: server_name, 43: versions})


def tls_server_hello(random: Random) -> bytes:
    hello = _tls_hello(random, 2, b"\x13\x01\x00", {43: b"\x03\x04"})
    return hello + tls_data(random, random.randint(2_400, 2_600))


def tls_data(random: Random, size: int) -> bytes:
    return b"".join(
        b"\x17\x03\x03" + _sized(2, random.randbytes(min(left, _TLS_RECORD_BYTES)))
        for left in range(size, 0, -_TLS_RECORD_BYTES)
    )


def http_request(host: str, path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: Mozilla/5.0\r\n\r\n".encode()


def http_post(host: str, path: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def http_response(size: int) -> bytes:
    return http_file(b"." * size, "text/plain")


def http_file(body: bytes, media_type: str = "application/octet-stream") -> bytes:
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def dhcp(kind: int, transaction: int, client: Host) -> bytes:
    """A message in the renewal of a lease."""
    is_reply = kind == DHCP_ACK
    head = struct.pack("!4BI4x", 1 + is_reply, 1, 6, 0, transaction)
    addresses = (client.packed * (1 + is_reply)).ljust(16, b"\0") + client.mac.ljust(208, b"\0")
    lease, host_name = b"\x33" + _sized(1, (86_400).to_bytes(4)), _sized(1, client.name.encode())
    options = bytes([53, 1, kind]) + (lease if is_reply else b"\x0c" + host_name) + b"\xff"
    return head + addresses + b"\x63\x82\x53\x63" + options


def ntp(time: float, is_reply: bool) -> bytes:
    head = b"\x24\x02" if is_reply else b"\x23\x00"
    return head.ljust(40, b"\0") + int((time + _SECONDS_FROM_1900_TO_1970) * 2**32).to_bytes(8)
