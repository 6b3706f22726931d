"""Opens the sockets that may need privileges. It starts no thread, so they can then be dropped."""

import socket
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from tocsin.errors import TocsinError
from tocsin.sensor.endpoints import bound_socket
from tocsin.sensor.live.packet_socket import PacketSocket


@dataclass(frozen=True)
class SourceSpec:
    """Where traffic comes from: one of the first four."""

    interface: str | None = None
    follow: Path | None = None
    listen: str | None = None
    pipe: int | None = None  # A file descriptor.
    capture_filter: str | None = None
    exporters: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if [self.interface, self.follow, self.listen, self.pipe].count(None) != 3:
            raise TocsinError("Name one source: --interface, --follow, --listen or -.")
        if self.capture_filter and not self.interface:
            raise TocsinError("--filter applies only to --interface.")
        if self.exporters and not self.listen:
            raise TocsinError("--exporter applies only to --listen.")


@dataclass(frozen=True)
class OpenSockets:
    options: SourceSpec
    capture: PacketSocket | None
    collector: socket.socket | None
    metrics: socket.socket | None


def open_sockets(options: SourceSpec, metrics: str | None, resources: ExitStack) -> OpenSockets:
    """Metrics are on loopback unless a host is named."""
    capture = collector = listener = None
    if options.interface is not None:
        capture = resources.enter_context(
            closing(PacketSocket(options.interface, options.capture_filter))
        )
    if options.listen is not None:
        collector = resources.enter_context(bound_socket(options.listen, socket.SOCK_DGRAM))
    if metrics is not None:
        port = metrics.removeprefix(":")
        endpoint = f"127.0.0.1:{port}" if port.isdigit() else metrics
        listener = resources.enter_context(bound_socket(endpoint, socket.SOCK_STREAM))
    return OpenSockets(options, capture, collector, listener)
