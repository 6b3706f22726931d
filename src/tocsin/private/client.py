"""The client: it has the rows and the secret key."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.user_data import Data
from tocsin.files import File, refuse_to_replace, whole_file
from tocsin.learning import archive
from tocsin.private import message_file
from tocsin.private.ckks import LARGEST_RESULT, ROWS, KeyHolder, Scheme, new_secret_key
from tocsin.private.client_form import Form
from tocsin.sources.format import Reading
from tocsin.stored import require

# The last digits of a result are the scheme's noise, from which the key could be worked out.
_DECIMALS = 4


def make_key(path: File) -> None:
    """Write a new secret key that only its owner can read. It never replaces a file."""
    key = new_secret_key(Scheme())
    try:
        Path(path).touch(0o600, exist_ok=False)
    except FileExistsError as error:
        raise TocsinError(f"{path} exists, and may be a key in use. Name a new file.") from error
    key.save(os.fspath(path))


def encrypt(form: File, data: Any, key: File, output: File, reading: Reading | None = None) -> int:
    """Write a request for the rows of a table, and return their number."""
    refuse_to_replace(Path(output), [Path(form), Path(key)])
    reading = reading or Reading()
    holder, fingerprint = _open_key(Scheme(), Path(key))
    client_form = _open_form(Path(form))
    matrix = client_form.encoding.matrix(Data.open(data, reading).table(), reading.tally)
    if not len(matrix):
        raise TocsinError("The table has no rows to encrypt.")
    label = message_file.Manifest(
        message_file.REQUEST, client_form.fingerprint, fingerprint, len(matrix)
    )
    cut = 0
    with whole_file(Path(output)) as draft, message_file.writing(draft, label) as add:
        if client_form.depth > 1:
            add(holder.relinearisation_keys())
        for start in range(0, len(matrix), ROWS):
            scaled = np.nan_to_num(client_form.scaling.apply(matrix[start : start + ROWS]))
            cut += int((np.abs(scaled) > client_form.limit).sum())
            for column in scaled.clip(-client_form.limit, client_form.limit).T:
                add(holder.encrypt(column, client_form.depth))
    if cut:
        reading.tally.warn(f"Values too extreme to encrypt were brought into range: {cut:,}.")
    return label.rows


def decrypt(form: File, reply: File, key: File) -> pl.DataFrame:
    """For each row of the request, its `verdict`, `score`, `p_value` and `category`."""
    scheme = Scheme()
    holder, fingerprint = _open_key(scheme, Path(key))
    client_form = _open_form(Path(form))
    names = [feature.name for feature in client_form.conclusion.encoding.features]
    with message_file.reading(Path(reply), message_file.REPLY, client_form.fingerprint) as (
        label,
        take,
    ):
        if label.key != fingerprint:
            raise TocsinError(f"{reply} answers a request that was made with another key.")
        batches = [
            np.column_stack([holder.decrypt(scheme.load_column(take(), 0)) for _ in names])
            for _ in range(label.batches)
        ]
        outputs = np.vstack(batches)[: label.rows].round(_DECIMALS)
        require(np.abs(outputs).max() <= LARGEST_RESULT, "its results are out of range")
    return client_form.conclusion.score(pl.DataFrame(outputs, names, orient="row"))


def _open_form(path: Path) -> Form:
    try:
        return archive.read(path, Form)
    except TocsinError as error:
        raise TocsinError(f"{path} is no form from `tocsin private form`. ({error})") from error


def _open_key(scheme: Scheme, path: Path) -> tuple[KeyHolder, str]:
    """The key, and a fingerprint that tells nothing about it."""
    with path.open("rb") as file:
        if os.name == "posix" and os.fstat(file.fileno()).st_mode & 0o077:
            raise TocsinError(f"Others can read {path}. If it is your key, run: chmod 600 {path}")
        try:
            key = scheme.load("SecretKey", path)
        except (ValueError, RuntimeError) as error:
            raise TocsinError(f"{path} is no key from `tocsin private key`.") from error
        return KeyHolder(scheme, key), hashlib.file_digest(file, "sha256").hexdigest()
