"""Sockets named by HOST:PORT."""

import errno
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

from tocsin.errors import TocsinError

_REMEDIES = {
    errno.EADDRINUSE: "Stop the program that holds the port, or choose another.",
    errno.EACCES: "Choose a port from 1024 up, or grant CAP_NET_BIND_SERVICE.",
}


def host_and_port(text: str, default_port: int | None = None) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        port = default_port if parts.port is None else parts.port
        if parts.hostname and port is not None:
            return parts.hostname, port
    raise TocsinError(f'"{text}" is not HOST:PORT, such as 127.0.0.1:2055 or [::1]:2055.')


def bound_socket(endpoint: str, kind: socket.SocketKind) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(*host_and_port(endpoint), type=kind)[0]
        bound = socket.socket(family, kind)
        try:
            # With UDP, or on Windows, this would let a second program take our traffic in silence.
            if kind == socket.SOCK_STREAM and sys.platform != "win32":
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            bound.bind(address)
        except OSError:
            bound.close()
            raise
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Name an address that this machine has.")
        raise TocsinError(f"Cannot listen on {endpoint}: {error.strerror}. {remedy}") from error
    return bound


def name_of(bound: socket.socket) -> str:
    host, port, *_ = bound.getsockname()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
