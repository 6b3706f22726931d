"""The destinations on other machines. Importing this starts no thread."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.sensor.destinations import Destination


@dataclass(frozen=True, repr=False)
class Remotes:
    """Their addresses, which may hold secrets."""

    webhook: str | None = None
    webhook_headers: Mapping[str, str] = field(default_factory=dict)
    syslog: str | None = None
    notify: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, webhook: str | None, headers: Iterable[str], syslog: str | None, notify: Iterable[str]
    ) -> Self:
        """A value that is `@FILE` stands for that file's lines."""
        hooks = _values(filter(None, [webhook]))
        if len(hooks) > 1:
            raise TocsinError("There can be only one webhook.")
        pairs = [line.partition(":") for line in _values(headers)]
        if not all(colon for _, colon, _ in pairs):
            raise TocsinError('A webhook header is "Name: value".')
        if pairs and not hooks:
            raise TocsinError("--webhook-header applies only to --webhook.")
        named = {name.strip(): value.strip() for name, _, value in pairs}
        return cls(next(iter(hooks), None), named, syslog, tuple(_values(notify)))

    def destinations(self) -> "list[Destination]":
        from tocsin.sensor.destinations import Syslog
        from tocsin.sensor.webhook import Webhook

        found: list[Destination] = []
        if self.webhook:
            found.append(Webhook(self.webhook, self.webhook_headers))
        if self.syslog:
            found.append(Syslog(self.syslog))
        if self.notify:
            from tocsin.sensor.notifier import notifiers

            found += notifiers(self.notify)
        return found


def _values(given: Iterable[str]) -> list[str]:
    return [line for it in given for line in (_lines(Path(it[1:])) if it[:1] == "@" else [it])]


def _lines(path: Path) -> list[str]:
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", "it is not text in UTF-8")
        raise TocsinError(f"Cannot read {path}: {cause}.") from None
    if not (lines := [it for it in map(str.strip, text.splitlines()) if it and it[0] != "#"]):
        raise TocsinError(f"{path} is empty.")
    return lines
