"""Posts each change of an incident as JSON."""

import http.client
import json
import re
from base64 import b64encode
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from time import time
from typing import Any
from urllib.parse import unquote, urlsplit

from tocsin.errors import TocsinError
from tocsin.sensor.destinations import ANSWER_SECONDS, CONNECT_SECONDS, Refused, brief
from tocsin.state.incidents import Entry

_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)  # RFC 9110, section 5.


class Webhook:
    """Its address and headers may hold secrets, so no message repeats them."""

    name, at_once, is_for_people = "webhook", 1, False

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self._headers = {"Content-Type": "application/json"}
        try:
            self._url = parts = urlsplit(url)
            self._host, self._port = parts.hostname or "", parts.port
            is_plain = url.isascii() and url.isprintable() and " " not in url
            is_valid = is_plain and parts.scheme in ("http", "https") and self._host
        except ValueError:
            is_valid = False
        if not is_valid:
            raise TocsinError("The webhook is not an http:// or https:// address.")
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = f"Basic {b64encode(login).decode()}"
        for name, value in (headers or {}).items():
            if ":" in name or not _HEADER.fullmatch(f"{name}:{value}"):
                raise TocsinError('A webhook header is "Name: value", on one line and in ASCII.')
            self._headers[name.title()] = value

    def send(self, entries: Sequence[Entry], known: Collection[str] = ()) -> None:
        (entry,) = entries
        key = f"{entry.id}-{entry.revision}"
        status, retry_after = self._post(entry.to_dict(), key)
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            status, retry_after = self._post(brief(entry), f"{key}-brief")
        if not 200 <= status < 300:
            raise Refused.with_status(status, retry_after)

    def _post(self, body: dict[str, Any], key: str) -> tuple[int, float | None]:
        """Return the status and the seconds of `Retry-After`."""
        url = self._url
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        headers = self._headers | {"Idempotency-Key": key}
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        port = self._port or kind.default_port
        with closing(kind(self._host, port, timeout=CONNECT_SECONDS)) as server:
            server.connect()
            server.sock.settimeout(ANSWER_SECONDS)
            try:
                with suppress(BrokenPipeError, ConnectionResetError):  # It may have answered early.
                    server.request("POST", path, json.dumps(body).encode(), headers)
                answer = server.getresponse()
            except (OSError, http.client.HTTPException) as error:
                raise Refused(f"it gave no answer ({type(error).__name__})") from error
            return answer.status, _seconds(answer.getheader("Retry-After", "").strip())


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(retry_after):
            return max(mktime_tz(date) - time(), 0)
    return None
