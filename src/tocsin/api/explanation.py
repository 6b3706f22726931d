"""`tocsin.explain`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tocsin.api.detection import plan
from tocsin.api.traffic import state_among
from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.hunting import overview
from tocsin.records.explanation import Explanation
from tocsin.runtime.explanation import explain_host, explain_stored
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.state.directory import State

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
    state: File | None = None,
    **options: Any,
) -> Explanation:
    """Show what a host did and how each detector scored it. The options are those of `detect`.

    `host` is an address, or a name that DHCP or DNS gave to one in the inputs. With `state`, the
    traffic is the last two days' that a state directory keeps.
    """
    judging = {"model": model, "home": home, "budget": budget, "config": config, "intel": intel}
    return explain_with(judging, host, inputs, Reading.of(options), state)


def explain_with(
    judging: dict[str, Any], host: str, inputs: Any, reading: Reading, state: File | None = None
) -> Explanation:
    """`judging` is the arguments of `plan`."""
    folder = state_among(inputs, state)
    pipeline = replace(plan(**judging, state=folder), threads=reading.threads)
    if folder is None:
        found = explain_host(pipeline, read_batches(inputs, reading), host)
        return replace(found, detection=replace(found.detection, tally=reading.tally))
    if reading.since or reading.until:
        raise TocsinError("A state directory is explained as a whole, without --since or --until.")
    with State(folder) as opened:
        home = pipeline.settings.home or overview.given_home(opened)
        pipeline = replace(pipeline, settings=replace(pipeline.settings, home=home))
        return explain_stored(pipeline, opened, host)
