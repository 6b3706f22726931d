"""The server: it has the model. Nothing here can take a secret key."""

from dataclasses import replace
from pathlib import Path

from tocsin.files import File, refuse_to_replace, whole_file
from tocsin.learning import archive
from tocsin.learning.model import Model
from tocsin.private.ckks import Scheme
from tocsin.private.client_form import split_model
from tocsin.private.message_file import REPLY, REQUEST, reading, writing


def write_form(model: Model, output: File) -> None:
    """Write what a client needs to use the model: its features, scaling and threshold."""
    archive.write(split_model(model)[0], Path(output))


def score(model: Model, request: File, output: File) -> int:
    """Write the encrypted reply to a request, and return its number of rows."""
    refuse_to_replace(Path(output), [Path(request)])
    scheme = Scheme()
    form, (first, *later) = split_model(model)
    with (
        whole_file(Path(output)) as draft,
        reading(Path(request), REQUEST, form.fingerprint) as (manifest, take),
        writing(draft, replace(manifest, role=REPLY)) as add,
    ):
        keys = scheme.load("RelinKeys", take()) if later else None
        for _ in range(manifest.batches):
            inputs = (scheme.load_column(take(), form.depth) for _ in first.weights)
            columns = scheme.affine(first, inputs)
            for layer in later:
                columns = scheme.affine(layer, [scheme.square(column, keys) for column in columns])
            for column in columns:
                add(column)
    return manifest.rows
