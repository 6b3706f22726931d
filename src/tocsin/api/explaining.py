"""`tocsin.explain`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tocsin.api.detection import plan
from tocsin.files import File
from tocsin.records.explanation import Explanation
from tocsin.runtime.explaining import explain_host
from tocsin.runtime.pipeline import Pipeline
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

if TYPE_CHECKING:
    from tocsin.learning.model import Model


def explain(
    host: str,
    *inputs: Any,
    model: "Model | File | None" = None,
    home: str | Iterable[str] = (),
    budget: float = 5,
    config: File | None = None,
    intel: File | Iterable[File] = (),
    **options: Any,
) -> Explanation:
    """Say what a host did and how each detector scored it. The options are those of `detect`.

    `host` is an address, or a name that DHCP or DNS gave to one in the inputs.
    """
    return explain_with(
        plan(model, home, budget, config, intel=intel), host, inputs, Reading.of(options)
    )


def explain_with(pipeline: Pipeline, host: str, inputs: Any, reading: Reading) -> Explanation:
    pipeline = replace(pipeline, threads=reading.threads)
    found = explain_host(pipeline, read_batches(inputs, reading), host)
    return replace(found, detection=replace(found.detection, tally=reading.tally))
