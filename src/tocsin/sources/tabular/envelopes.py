"""Strips the wrappers that syslog, cloud consoles and log shippers put around each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

_TIME = (
    r"(?:\d{4}-\d\d-\d\d[T ]|[A-Z][a-z]{2} +\d\d? (?:\d{4} )?)\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"(?:Z|[-+]\d\d:?\d\d)?"
)
_STAMP = rf"^(?:\d+ )?(?:<\d{{1,3}}>(?:1 )?)?(?:{_TIME}|\d{{13}})"  # With syslog's priority.
_FIELD = r"[^ \n]+ "


@dataclass(frozen=True)
class Envelope:
    """A prefix before each line, or a JSON object that has the line under a key."""

    prefix: str = ""  # A regular expression.
    key: str = ""
    holds_json: bool = False  # Then lines that do not are other programs', and are passed over.

    def may_fit(self, head: bytes) -> bool:
        """A quick test, which spares most other files the unwrapping."""
        pattern = rf'"{self.key}"\s*:\s*"' if self.key else "(?m)" + self.prefix
        return re.search(pattern.encode(), head) is not None

    def unwrap(self, text: bytes) -> bytes:
        """One line for each line of the text. Those that are not wrapped stay as they are."""
        line = pl.first()
        if self.key:
            inner = line.str.json_path_match(f"$['{self.key}']").str.strip_chars_end("\r\n")
            inner = inner.str.replace_all("\n", " ", literal=True).fill_null(line)
        else:
            # Syslog servers write a tab as its octal code.
            inner = line.str.replace(self.prefix, "").str.replace_all("#011", "\t", literal=True)
        if self.holds_json:
            message = inner.str.extract(r'(\{\s*".*)')
            inner = message.fill_null(pl.when(inner == line).then(line).otherwise(pl.lit("")))
        lines = pl.read_lines(b"\n" + text.decode("utf-8-sig", errors="replace").encode())[1:]
        return bytes(lines.select((inner + "\n").str.join().cast(pl.Binary)).item())


_PREFIXES = (
    _STAMP + rf" (?:{_FIELD}){{4}}(?:-|(?:\[[^\]\n]*\])+) ",  # RFC 5424.
    _STAMP + rf" (?:{_FIELD}){{0,2}}[^ \n]+: ",  # RFC 3164, and journalctl.
    _STAMP + r" std(?:out|err) [FP] ",  # A container's log.
    _STAMP + r"[ \t,]",  # CloudWatch's exports.
    _STAMP + rf" {_FIELD}",  # `aws logs tail`, which names the stream.
)
_KEYS = ("message", "@message", "MESSAGE", "log", "_raw")
_ENVELOPES = (
    Envelope(_STAMP + r"[ \t,]", holds_json=True),
    *(Envelope(key=key, holds_json=holds) for holds in (True, False) for key in _KEYS),
    *map(Envelope, _PREFIXES),
    Envelope(r'^[^{"\n]*: ', holds_json=True),  # A tag without a time.
)


def is_stamped(text: str) -> bool:
    return re.match(_STAMP, text) is not None


def possible_envelopes(head: bytes) -> Iterator[Envelope]:
    if b"\0" not in head[:256]:
        yield from (envelope for envelope in _ENVELOPES if envelope.may_fit(head))
