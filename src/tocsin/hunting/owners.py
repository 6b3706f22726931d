"""The owner and country of addresses, from the user's own MMDB files."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.records.address import to_text

VARIABLE = "TOCSIN_MMDB"
# As MaxMind, DB-IP, IPinfo and ip-location-db name them.
_OWNER = ("autonomous_system_organization", "as_name", "organization", "isp", "name")
_COUNTRY = ("country_code", "country", "registered_country")


class Owners:
    """Looks addresses up in the files given, or else in $TOCSIN_MMDB. The first match wins."""

    def __init__(self, files: File | Iterable[File] = ()) -> None:
        given = [files] if isinstance(files, str | os.PathLike) else list(files)
        listed = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
        self.files = [Path(file) for file in given or listed]
        self._readers = [_opened(path) for path in self.files]

    def added(self, rows: pl.DataFrame, column: str, is_outside: pl.Expr) -> pl.DataFrame:
        """The rows with `owner` and `country` for the addresses of a column, if there are files."""
        if not self._readers or column not in rows.columns:
            return rows
        addresses = rows.filter(is_outside)[column].drop_nulls().unique()
        facts = [self._facts(to_text(address)) for address in addresses]
        known = pl.DataFrame(facts, {"owner": pl.String, "country": pl.String}, orient="row")
        return rows.join(known.with_columns(addresses), column, "left", maintain_order="left")

    def _facts(self, address: str) -> tuple[str | None, str | None]:
        import maxminddb

        records = []
        for path, reader in zip(self.files, self._readers, strict=True):
            try:
                if ":" not in address or reader.metadata().ip_version == 6:
                    records.append(reader.get(address))
            except maxminddb.InvalidDatabaseError:
                raise TocsinError(f"{path} is a damaged MMDB file.") from None
        known = [record for record in records if isinstance(record, Mapping)]
        return _first(known, _OWNER), _first(known, _COUNTRY)


def _first(records: list[Mapping[str, Any]], keys: tuple[str, ...]) -> str | None:
    values = (record.get(key) for record in records for key in keys)
    texts = (it.get("iso_code") if isinstance(it, Mapping) else it for it in values)
    return next((text for text in texts if text and isinstance(text, str)), None)


def _opened(path: Path) -> Any:
    import maxminddb

    try:
        return maxminddb.open_database(path)
    except OSError as error:
        raise TocsinError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (maxminddb.InvalidDatabaseError, ValueError):
        raise TocsinError(f"{path} is not an MMDB file. If it is an archive, unpack it.") from None
