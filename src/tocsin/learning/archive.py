"""The model file: a ZIP archive of one JSON document and the plain arrays that it names."""

import json
import pkgutil
import zipfile
import zlib
from importlib import import_module
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar, cast

import numpy as np

from tocsin.errors import TocsinError
from tocsin.files import whole_file
from tocsin.learning import scorers
from tocsin.stored import Array, Stored, pack, require, unpack

FORMAT = "tocsin-model"
VERSION = 1
MAX_BYTES = 1 << 30  # Unpacked.
MAX_DOCUMENT_BYTES = 1 << 26
_DOCUMENT = "model.json"
# What the ZIP, JSON and NumPy readers, and the parts' own checks, raise on malformed content.
_PARSE_ERRORS = (
    ValueError, TypeError, LookupError, ArithmeticError, EOFError, MemoryError, RuntimeError,
    SyntaxError, OSError, TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip

Content = TypeVar("Content", bound=Stored)


def write(content: Stored, path: Path) -> None:
    """Save deterministically: equal content gives equal bytes."""
    with whole_file(path, private=True) as draft, zipfile.ZipFile(draft, "w") as archive:

        def keep(array: Array) -> str:
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(_member(name), "w") as file:
                np.save(file, array, allow_pickle=False)
            return name

        document = {"format": FORMAT, "version": VERSION, "model": pack(content, keep)}
        archive.writestr(_member(_DOCUMENT), json.dumps(document, indent=1))
        if sum(member.file_size for member in archive.filelist) > MAX_BYTES:
            raise TocsinError("The model is over the limit of 1 GiB. Train it on fewer rows.")


def read(path: Path, expected: type[Content]) -> Content:
    try:
        file = path.open("rb")
    except OSError as error:
        raise TocsinError(f"Cannot read the model {path}: {error.strerror}.") from error
    for module in pkgutil.iter_modules(scorers.__path__):  # Importing one makes its kinds known.
        import_module(f"{scorers.__name__}.{module.name}")
    with file:
        if file.read(2) != b"PK":
            raise TocsinError(f"{path} is not a Tocsin model. `tocsin train` makes one.")
        try:
            with zipfile.ZipFile(file) as archive:
                return cast("Content", _unpacked(archive, path, expected))
        except _PARSE_ERRORS as error:
            cause = f"{error} is missing" if type(error) is KeyError else str(error)
            raise TocsinError(f"{path} is damaged or not a Tocsin model: {cause:.200}.") from error


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_DEFLATED
    return member


def _unpacked(archive: zipfile.ZipFile, path: Path, expected: type[Stored]) -> Any:
    members = {member.filename: member for member in archive.filelist}
    require(sum(m.file_size for m in members.values()) <= MAX_BYTES, "it unpacks to over 1 GiB")
    methods = {member.compress_type for member in members.values()}
    require(methods <= {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}, "its compression is unknown")
    require(members[_DOCUMENT].file_size <= MAX_DOCUMENT_BYTES, f"{_DOCUMENT} is over 64 MiB")
    with archive.open(_DOCUMENT) as file:
        document = json.loads(file.read(MAX_DOCUMENT_BYTES))
    require(document["format"] == FORMAT, "it is of another format")
    if document["version"] != VERSION:
        raise TocsinError(
            f"{path} is a model of version {document['version']!s:.20}, and this Tocsin reads "
            f"version {VERSION}. Upgrade Tocsin, or train the model again."
        )

    def fetch(name: str) -> Array:
        # Popped, so that a small file cannot fill memory by naming one array many times.
        with archive.open(members.pop(name)) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    return unpack(document["model"], expected, fetch)
