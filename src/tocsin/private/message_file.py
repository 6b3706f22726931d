"""Request and reply files: a ZIP archive of a manifest and SEAL's objects."""

import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from tocsin.errors import TocsinError
from tocsin.private.ckks import ROWS, SealObject
from tocsin.stored import Stored, pack, require, unpack

REQUEST, REPLY = "request", "reply"
_MANIFEST = "label.json"
_MAX_MEMBER_BYTES = 1 << 22  # The largest, a set of relinearisation keys, has about 1.3 MB.
# What the ZIP and JSON readers and SEAL raise on malformed content.
_PARSE_ERRORS = (ValueError, TypeError, LookupError, EOFError, RuntimeError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Manifest(Stored, kind="private-label"):
    """The only part of a request or reply that is not encrypted."""

    role: str
    form: str  # A fingerprint, as is the key's.
    key: str
    rows: int

    def __post_init__(self) -> None:
        require(self.role in (REQUEST, REPLY), "its role is unknown")
        require(self.rows > 0, "it has no rows")

    @property
    def batches(self) -> int:
        return -(-self.rows // ROWS)


@contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Callable[[SealObject], None]]:
    """Yield a function that adds the next object."""
    with zipfile.ZipFile(path, "w") as archive, TemporaryDirectory() as folder:
        archive.writestr(_MANIFEST, json.dumps(pack(manifest, str)))

        def add(sealed: SealObject) -> None:
            sealed.save(str(scratch := Path(folder, "object")))
            archive.writestr(str(len(archive.filelist)), scratch.read_bytes())

        yield add


@contextmanager
def reading(path: Path, role: str, form: str) -> Iterator[tuple[Manifest, Callable[[], Path]]]:
    """Yield the manifest, and a function that extracts the next object and returns its path.

    Whatever the content makes fail within the block is reported as damage.
    """
    try:
        with zipfile.ZipFile(path) as archive, TemporaryDirectory() as folder:
            members = archive.infolist()[::-1]

            def take() -> Path:
                require(members, "it ends too soon")
                member = members.pop()
                is_plain = member.compress_type == zipfile.ZIP_STORED and member.header_offset >= 0
                require(is_plain and member.file_size <= _MAX_MEMBER_BYTES, "a part is amiss")
                with archive.open(member) as file:
                    (scratch := Path(folder, "object")).write_bytes(file.read(_MAX_MEMBER_BYTES))
                return scratch

            require(members and members[-1].filename == _MANIFEST, "it has no label")
            manifest = unpack(json.loads(take().read_bytes()), Manifest, _no_array)
            if manifest.role != role:
                raise TocsinError(f"{path} is a {manifest.role}, and this step takes a {role}.")
            if manifest.form != form:
                raise TocsinError(f"{path} was made with the form of another model.")
            yield manifest, take
            require(not members, "it has more parts than its label says")
    except _PARSE_ERRORS as error:
        raise TocsinError(f"{path} is damaged or not a {role}: {error!s:.200}.") from error


def _no_array(name: str) -> NoReturn:
    raise KeyError(name)
