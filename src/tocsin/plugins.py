"""What other packages add to Tocsin, through entry points."""

from typing import Any

from tocsin.errors import TocsinError


def load_plugins(group: str) -> list[Any]:
    """In order of name, so that no result depends on the order of installing."""
    from importlib.metadata import entry_points

    found = []
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        try:
            found.append(point.load())
        except (ImportError, AttributeError) as error:
            raise TocsinError(f'Cannot load "{point.name}" of {group}: {error}.') from error
    return found
