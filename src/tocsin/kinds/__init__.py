"""The kinds of incident, each declared once. Other code reads these, and knows none by name."""

from functools import cache

from tocsin.errors import TocsinError
from tocsin.kinds import access, control, discovery, learned, listed, loss
from tocsin.kinds.kind import Kind, RuleTemplate
from tocsin.plugins import load_plugins

__all__ = ["Kind", "RuleTemplate", "declared", "kind_of"]

_BUILT_IN = (
    *discovery.KINDS, *access.KINDS, *control.KINDS, *loss.KINDS, *listed.KINDS, *learned.KINDS,
)  # fmt: skip


@cache
def declared() -> dict[str, Kind]:
    """The built-in kinds, and those registered under the entry point `tocsin.kinds`."""
    kinds = {kind.name: kind for kind in _BUILT_IN}
    for kind in load_plugins("tocsin.kinds"):
        if not isinstance(kind, Kind) or kind.name in kinds:
            raise TocsinError(f"A plug-in's kind must be a Kind with a new name, not {kind!r:.60}.")
        kinds[kind.name] = kind
    return kinds


def kind_of(name: str) -> Kind:
    """The declaration, or a default one for a plug-in that has none."""
    return declared().get(name) or Kind(name, name.replace("_", " "))
