"""Where incidents are sent: a stream, a file or syslog. Each accepts a whole batch or raises."""

import errno
import json
import os
import socket
import sys
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self, TextIO

from tocsin.errors import TocsinError
from tocsin.files import is_special, refuse_state_file
from tocsin.outputs import ocsf
from tocsin.outputs.formats import write_incidents
from tocsin.outputs.text import printable
from tocsin.sensor.endpoints import host_and_port
from tocsin.state.incidents import Entry
from tocsin.state.notes import Notes

CONNECT_SECONDS, ANSWER_SECONDS = 10, 60
_ABOUT_THE_MESSAGE = (400, 413, 422)  # Other statuses may pass, or be mended at the far end.
_TOO_MANY_REQUESTS = 429
_DAEMON_FACILITY = 3
_SYSLOG_LEVELS = {"low": 5, "medium": 4, "high": 3, "critical": 2}
_BRIEF_FIELDS = (
    "id", "revision", "status", "kind", "severity", "start", "end", "source_count", "target_count",
    "flows", "summary",
)  # fmt: skip
_BRIEF_HOSTS = 10


class Refused(Exception):
    """The receiver rejected this message, and may still accept the next."""

    def __init__(self, cause: str, is_final: bool = False, retry_after: float | None = None):
        """`is_final` if the same message would fail again. `retry_after` is in seconds."""
        super().__init__(cause)
        self.is_final, self.retry_after = is_final, retry_after

    @classmethod
    def with_status(cls, status: int, retry_after: float | None) -> Self:
        if status == _TOO_MANY_REQUESTS:
            retry_after = retry_after or 0
        return cls(f"it answered with status {status}", status in _ABOUT_THE_MESSAGE, retry_after)


class Destination(Protocol):
    name: str  # Its place in the outbox, which a corrected address keeps.
    at_once: int  # 1 if it may raise `Refused`.
    is_for_people: bool

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        """`known` are the ids that it has been sent before."""


def brief(entry: Entry) -> dict[str, Any]:
    """The main fields, for a receiver that takes only small messages."""
    whole = entry.to_dict()
    hosts = {side: whole[side][:_BRIEF_HOSTS] for side in ("sources", "targets")}
    return {name: whole[name] for name in _BRIEF_FIELDS} | hosts


def as_text(entries: Sequence[Entry], known: Collection[str], form: str, is_first: bool) -> str:
    if form == "text":
        return "".join(
            f"{it.end:%Y-%m-%d %H:%M:%S} {it.id} {it.status:9} {it.severity:8} {it.kind}: "
            f"{printable(it.summary)}\n"
            for it in entries
        )
    text = StringIO()
    if form == "ocsf":
        ocsf.write_changes(((it, it.status, it.id in known) for it in entries), text)
        return text.getvalue()
    if form != "jsonl":  # In a format that has no status, a withdrawal would read as an alert.
        entries = [entry for entry in entries if entry.status != "withdrawn"]
    write_incidents(entries, form, text)
    return text.getvalue().partition("\n")[2] if form == "csv" and not is_first else text.getvalue()


class StreamDestination:
    name, at_once, is_for_people = "standard output", 100, False

    def __init__(self, file: TextIO, form: str) -> None:
        self._file, self._form, self._is_first = file, form, True

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        self._file.write(as_text(entries, known, self._form, self._is_first))
        self._file.flush()
        self._is_first = False


class File:
    """Appends each change exactly once, with a write-ahead note of the text and its offset.

    The file is opened anew each time, so it may be rotated without a signal.
    """

    name, at_once, is_for_people = "file", 100, False

    def __init__(self, path: Path, form: str, notes: Notes) -> None:
        self._path, self._form, self._notes = path, form, notes
        refuse_state_file(path)
        try:
            self._open().close()
        except OSError as error:
            raise TocsinError(f"Cannot write {path}: {error.strerror}.") from error

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        intent = self._notes.get("file output", {"revision": 0})
        self._apply_write(**intent)
        if entries := [entry for entry in entries if entry.revision > intent["revision"]]:
            offset = self._path.stat().st_size if self._path.exists() else 0
            text = as_text(entries, known, self._form, is_first=not offset)
            intent = {"revision": entries[-1].revision, "offset": offset, "text": text}
            self._notes.put("file output", intent)
            self._apply_write(**intent)

    def _apply_write(self, revision: int, offset: int = 0, text: str = "") -> None:
        if content := text.encode():
            with self._open() as file:
                file.seek(offset)
                file.write(content.removeprefix(file.read(len(content))))
                file.flush()
                os.fsync(file)
            self._notes.put("file output", {"revision": revision})

    def _open(self) -> BinaryIO:
        if is_special(self._path):
            raise TocsinError(f"{self._path} is not a plain file. Leave out -o to write to a pipe.")
        return open(self._path, "a+b", opener=partial(os.open, mode=0o640))


class Syslog:
    """To `udp://HOST[:PORT]` or `tcp://HOST[:PORT]`, or to a local socket such as /dev/log."""

    name, at_once, is_for_people = "syslog", 1, False

    def __init__(self, address: str) -> None:
        self._address = address
        self._scheme, _, rest = address.rpartition("://")
        if self._scheme not in ("", "udp", "tcp"):
            raise TocsinError("Syslog goes to udp://HOST:PORT, tcp://HOST:PORT or a socket's path.")
        is_path = address.startswith("/") and sys.platform != "win32"
        self._remote = None if is_path else host_and_port(rest, 514)

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        (entry,) = entries
        text = json.dumps(brief(entry))
        priority = f"<{8 * _DAEMON_FACILITY + _SYSLOG_LEVELS[entry.severity]}>"
        kind = socket.SOCK_STREAM if self._scheme == "tcp" else socket.SOCK_DGRAM
        family: socket.AddressFamily
        if self._remote:  # RFC 5424.
            family, *_, address = socket.getaddrinfo(*self._remote, type=kind)[0]
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
            line = f"{priority}1 {now} {socket.gethostname()} tocsin {os.getpid()} - - {text}\n"
        elif sys.platform != "win32":  # Local daemons expect the older form, without the time.
            family, line = socket.AF_UNIX, f"{priority}tocsin[{os.getpid()}]: {text}\n"
        with socket.socket(family, kind) as connection:
            connection.settimeout(CONNECT_SECONDS)
            connection.connect(address if self._remote else self._address)
            try:
                connection.sendall(line.encode())
            except OSError as error:
                if error.errno == errno.EMSGSIZE:
                    raise Refused("it is too long for a datagram", is_final=True) from error
                raise
